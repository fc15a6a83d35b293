"""The wrapper that gives every network the same interface: padding, output activation and cropping."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.imaging.transforms import LINE_CONTEXT_PX
from textsr.models.interpolation import KERNEL_RADIUS_PX, Interpolation
from textsr.models.networks import NETWORKS
from textsr.models.settings import ModelSettings, Padding

_VDSR_PADDING_PX = 10  # of the upscaled input, as in Zhang et al.
_RECURSIVE_PADDING_RADIUS_PX = 5
_NEIGHBORHOOD_RADIUS_PX = 7  # in input pixels
_DENSITY_RADIUS_PX = 10  # horizontal, in input pixels
# Each range maps a foreground intensity in 0..1 linearly to a gate value from 0 to 1.
_DENSE_FOREGROUND_RANGE = (0.5, 0.53)
_CONFIDENT_FOREGROUND_RANGE = (0.9, 0.97)


class SuperResolutionModel(nn.Module):
    """Maps (N, C, H, W) in 0..1, of any size, to (N, C, scale * H, scale * W) in 0..1.

    Training calls the stages separately: `prepare_input` and `pad_input` on whole images, then `network` and
    `to_image` on patches.

    Attributes:
        network_scale: The ratio of the network's output size to its input size.
        padding_px: The padding on each side, in pixels of the network's input.
    """

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        self.network = NETWORKS[settings.network.kind](settings.network, settings.scale, settings.channels)
        self.bicubic = Interpolation(settings.scale, settings.channels)
        if self.network.takes_upscaled_input:
            self.network_scale, padding_px = 1, _VDSR_PADDING_PX
        else:
            self.network_scale, padding_px = settings.scale, LINE_CONTEXT_PX
        self.padding_px = 0 if settings.padding == "none" else padding_px

    @property
    def receptive_radius(self) -> int:
        """The tile overlap, in input pixels, at which tiled output equals the output for the whole image."""
        network_radius = self.network.receptive_radius
        if self.settings.padding == "recursive":
            network_radius += _RECURSIVE_PADDING_RADIUS_PX * self.padding_px
        fixed_radius = _NEIGHBORHOOD_RADIUS_PX + _DENSITY_RADIUS_PX + KERNEL_RADIUS_PX
        return fixed_radius + math.ceil(network_radius * self.network_scale / self.settings.scale)

    def prepare_input(self, lr_images: Tensor) -> Tensor:
        """Return `lr_images` at the resolution that the network takes."""
        return self.bicubic(lr_images).clamp(0, 1) if self.network.takes_upscaled_input else lr_images

    def pad_input(self, inputs: Tensor) -> Tensor:
        """Pad the result of `prepare_input` by `padding_px` on each side."""
        return pad_image(inputs, self.settings.padding, self.padding_px)

    def to_image(self, network_output: Tensor, inputs: Tensor) -> Tensor:
        """Convert the `network_output` for `inputs` to an image, by a sigmoid or by adding the bicubic upscaling."""
        if self.settings.target == "clean" or not self.network.predicts_residual:
            return network_output.sigmoid()
        return network_output + (inputs if self.network.takes_upscaled_input else self.bicubic(inputs))

    def forward(self, lr_images: Tensor) -> Tensor:
        inputs = self.pad_input(self.prepare_input(lr_images))
        multiple, scale = self.network.size_multiple, self.settings.scale
        if multiple > 1:
            inputs = F.pad(inputs, (0, multiple - 1, 0, multiple - 1), mode="replicate")
            inputs = inputs[..., : inputs.shape[2] // multiple * multiple, : inputs.shape[3] // multiple * multiple]
        image = self.to_image(self.network(inputs), inputs)
        if self.settings.target == "clean":
            image = _suppress_low_confidence_foreground(image, scale)
        start = self.padding_px * self.network_scale
        image = image[..., start : start + scale * lr_images.shape[2], start : start + scale * lr_images.shape[3]]
        return image.clamp(0, 1)


def pad_image(image: Tensor, method: Padding, padding_px: int) -> Tensor:
    """Pad `image`, of shape (N, C, H, W), by `padding_px` on each side. The method `"none"` returns it unchanged."""
    if method == "recursive":
        for _ in range(padding_px):
            image = _pad_with_edge_mean(_pad_with_edge_mean(image, 3), 2)
        return image
    return F.pad(image, (padding_px,) * 4, mode="replicate") if method == "duplicate" else image


def _pad_with_edge_mean(image: Tensor, axis: int) -> Tensor:
    """Add one pixel at both ends of `axis`, equal to the moving average of the edge pixels (Zhang et al.)."""
    radii = (_RECURSIVE_PADDING_RADIUS_PX, 0) if axis == 3 else (0, _RECURSIVE_PADDING_RADIUS_PX)
    window = [2 * radius + 1 for radius in radii]
    edges = (image[..., :1], image[..., -1:]) if axis == 3 else (image[..., :1, :], image[..., -1:, :])
    leading, trailing = (F.avg_pool2d(edge, window, 1, radii, count_include_pad=False) for edge in edges)
    return torch.cat([leading, image, trailing], axis)


def _suppress_low_confidence_foreground(image: Tensor, scale: int) -> Tensor:
    """Whiten foreground that is neither near confident foreground nor in a dense region, such as a low-contrast word.

    Otherwise an engine's binarization would find text in the residue on an empty page.
    """

    def compute_gate(intensity: Tensor, lower: float, upper: float) -> Tensor:
        radius = _NEIGHBORHOOD_RADIUS_PX
        window = 2 * radius + 1
        row_maximum = F.max_pool2d(intensity, (1, window), 1, (0, radius))
        local_maximum = F.max_pool2d(row_maximum, (window, 1), 1, (radius, 0))
        return ((local_maximum - lower) / (upper - lower)).clamp(0, 1)

    foreground = F.max_pool2d(1 - image, scale)
    density = F.avg_pool2d(foreground, (3, 2 * _DENSITY_RADIUS_PX + 1), 1, (1, _DENSITY_RADIUS_PX))
    gate = torch.maximum(
        compute_gate(foreground, *_CONFIDENT_FOREGROUND_RANGE), compute_gate(density, *_DENSE_FOREGROUND_RANGE)
    )
    return 1 - (1 - image) * F.interpolate(gate, scale_factor=scale)
