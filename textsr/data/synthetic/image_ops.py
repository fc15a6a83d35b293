"""Batched tensor operations for degrading images.

Images have the shape (N, 1, height, width) and values in 0..1. A per-image parameter has the shape (N, 1, 1, 1). No
operation branches on a tensor's value, so a GPU never synchronizes with the host.
"""

import importlib.util
import math
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

# Public-domain and CC0 photographs in scikit-image's wheel.
_PHOTOGRAPH_FILES = [
    "astronaut.png",
    "brick.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "coins.png",
    "grass.png",
    "gravel.png",
    "rocket.jpg",
]
_PHOTOGRAPH_SIZE_PX = 448
# The luminance quantization table of ITU-T T.81, annex K.
_JPEG_QUANTIZATION_TABLE = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]


class BatchRandom:
    """Draws independent random values from `generator` for each of `batch_size` images."""

    def __init__(self, batch_size: int, generator: torch.Generator) -> None:
        self.batch_size = batch_size
        self.generator = generator
        self.device = generator.device

    def sample_uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Return one value per image, uniform between `low` and `high`."""
        return torch.empty(self.batch_size, 1, 1, 1, device=self.device).uniform_(low, high, generator=self.generator)

    def sample_bernoulli(self, probability: float | Tensor) -> Tensor:
        """Return one boolean per image, true with `probability`."""
        return self.sample_uniform() < probability

    def sample_noise(self, height: int, width: int) -> Tensor:
        """Return images of standard normal noise, `height` by `width` pixels."""
        return torch.randn(self.batch_size, 1, height, width, generator=self.generator, device=self.device)

    def sample_field(self, template: Tensor, cell_size_px: int) -> Tensor:
        """Return value noise of the size of `template`, with features about `cell_size_px` wide."""
        height, width = template.shape[-2:]
        coarse_noise = self.sample_noise(height // cell_size_px + 2, width // cell_size_px + 2)
        return F.interpolate(coarse_noise, (height, width), mode="bilinear")


def evaluate_cubic_kernel(distance: Tensor) -> Tensor:
    """Evaluate Keys' cubic convolution kernel (a = -0.5) at the absolute `distance`."""
    inner_lobe = (1.5 * distance - 2.5) * distance * distance + 1
    outer_lobe = ((2.5 - 0.5 * distance) * distance - 4) * distance + 2
    return torch.where(distance < 1, inner_lobe, outer_lobe) * (distance < 2)


def evaluate_lanczos_kernel(distance: Tensor) -> Tensor:
    """Evaluate the three-lobed Lanczos kernel at the absolute `distance`."""
    return distance.sinc() * (distance / 3).sinc() * (distance < 3)


def compute_pixel_offsets(output_size: int, input_size: int, device: torch.device) -> Tensor:
    """Return the (`output_size`, `input_size`) matrix of signed distances between pixel centers, in output pixels."""
    input_centers = (torch.arange(input_size, device=device) + 0.5) * output_size / input_size
    return input_centers - (torch.arange(output_size, device=device)[:, None] + 0.5)


def apply_separable_filter(images: Tensor, y_weights: Tensor, x_weights: Tensor) -> Tensor:
    """Filter `images` with one (output, input) weight matrix per image and axis. Each row is normalized to sum to 1."""
    y_weights, x_weights = (weights / weights.sum(-1, keepdim=True) for weights in (y_weights, x_weights))
    return y_weights @ images @ x_weights.mT


def _compute_gaussian_weights(size: int, sigma: Tensor) -> Tensor:
    exponents = compute_pixel_offsets(size, size, sigma.device).square() * (-0.5 / sigma.clamp(min=0.05).square())
    return exponents.clamp_(min=-20).exp_()  # the clamp avoids denormal numbers, which are very slow on a CPU


def apply_gaussian_blur(images: Tensor, sigma: Tensor, sigma_x: Tensor | None = None) -> Tensor:
    """Blur `images` with a standard deviation of `sigma` pixels, or of `sigma_x` horizontally if that is given."""
    height, width = images.shape[-2:]
    y_weights = _compute_gaussian_weights(height, sigma)
    x_weights = _compute_gaussian_weights(width, sigma if sigma_x is None else sigma_x)
    return apply_separable_filter(images, y_weights, x_weights)


def apply_motion_blur(images: Tensor, radius_px: Tensor, random: BatchRandom) -> Tensor:
    """Blur `images` along a line of random direction that extends `radius_px` to either side."""
    angle = random.sample_uniform(0, math.pi)
    y_offsets, x_offsets = (compute_pixel_offsets(size, size, images.device) for size in images.shape[-2:])

    def shift_images(distance_px: Tensor) -> Tensor:
        y_weights = (1 - (y_offsets - distance_px * angle.sin()).abs()).clamp(min=1e-6)
        x_weights = (1 - (x_offsets - distance_px * angle.cos()).abs()).clamp(min=1e-6)
        return apply_separable_filter(images, y_weights, x_weights)

    return torch.stack([shift_images(fraction * radius_px) for fraction in (-1, -0.5, 0, 0.5, 1)]).mean(0)


@cache
def _get_jpeg_constants(device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the 64 x 64 matrix of the two-dimensional DCT, and the flattened quantization table."""
    indices = torch.arange(8.0)
    dct_basis = torch.cos((2 * indices + 1) * indices[:, None] * math.pi / 16) / 2
    dct_basis[0] /= math.sqrt(2)
    quantization_table = torch.tensor(_JPEG_QUANTIZATION_TABLE).flatten().float()
    return torch.kron(dct_basis, dct_basis).to(device), quantization_table.to(device)


def compress_jpeg(images: Tensor, quality: Tensor) -> Tensor:
    """Simulate JPEG compression of `images` at libjpeg's `quality` (1 to 100). The result is not clamped to 0..1."""
    height, width = images.shape[-2:]
    dct_matrix, quantization_table = _get_jpeg_constants(images.device)
    scale_percent = torch.where(quality < 50, 5000 / quality, 200 - 2 * quality)
    step_sizes = (quantization_table * scale_percent / 100).round().clamp(1, 255)
    padded_images = F.pad(images, (0, -width % 8, 0, -height % 8), mode="replicate")
    blocks = F.pixel_unshuffle(padded_images * 255 - 128, 8).permute(0, 2, 3, 1)
    blocks = ((blocks @ dct_matrix.T / step_sizes).round() * step_sizes) @ dct_matrix
    return (F.pixel_shuffle(blocks.permute(0, 3, 1, 2), 8)[..., :height, :width] + 128) / 255


@cache
def _load_photograph_mosaic(device: torch.device) -> Tensor:
    spec = importlib.util.find_spec("skimage")
    assert spec and spec.origin
    directory = Path(spec.origin).parent / "data"
    tile_size = _PHOTOGRAPH_SIZE_PX, _PHOTOGRAPH_SIZE_PX
    tiles = [np.asarray(Image.open(directory / name).convert("L").resize(tile_size)) for name in _PHOTOGRAPH_FILES]
    return torch.from_numpy(np.block([tiles[:3], tiles[3:6], tiles[6:]]) / np.float32(255))[None, None].to(device)


def sample_photograph(template: Tensor, random: BatchRandom) -> Tensor:
    """Return randomly rotated and scaled crops of natural photographs, with the size and the device of `template`."""
    height, width = template.shape[-2:]
    mosaic = _load_photograph_mosaic(template.device)
    angle = random.sample_uniform(0, 2 * math.pi)
    zoom = random.sample_uniform(-2.2, 0.7).exp() * 2 / mosaic.shape[-1]
    y = torch.arange(0, height, 2, device=template.device)[:, None] * zoom
    x = torch.arange(0, width, 2, device=template.device) * zoom
    grid_x = x * angle.cos() - y * angle.sin() + random.sample_uniform(-1, 1)
    grid_y = x * angle.sin() + y * angle.cos() + random.sample_uniform(-1, 1)
    half_size_crops = F.grid_sample(
        mosaic.expand(random.batch_size, -1, -1, -1),
        torch.stack([grid_x, grid_y], -1)[:, 0],
        padding_mode="reflection",
        align_corners=False,
    )
    return F.interpolate(half_size_crops, (height, width), mode="bilinear")
