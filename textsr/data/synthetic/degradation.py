"""The degradation pipeline: printing, compositing, optics, dirt, sensor noise and compression.

Each stage processes a whole batch and selects effects per image with `torch.where`, so a GPU never synchronizes with
the host. `font_size` is the em size of each scene's body text in LR pixels. The output for a seed depends on the order
of the random draws.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from textsr.data.synthetic.image_ops import (
    BatchRandom,
    apply_gaussian_blur,
    apply_motion_blur,
    apply_separable_filter,
    compress_jpeg,
    compute_pixel_offsets,
    evaluate_cubic_kernel,
    evaluate_lanczos_kernel,
    sample_photograph,
)
from textsr.data.synthetic.layouts import Scene
from textsr.data.synthetic.typesetting import OVERSAMPLING_FACTOR, Plane, RegionStyle, TextSpan

_THIN_STROKE_GAIN = 1.4  # darkens target strokes thinner than a pixel, such as the bar that distinguishes e from c


@dataclass
class SceneBatch:
    """Scenes of equal size, stacked into tensors."""

    planes: Tensor  # uint8 (N, 3, 4H, 4W), indexed by `Plane`
    attributes: Tensor  # float32 (N, 7): `font_size_px`, `is_caption`, `is_screen` and `window` of each scene
    spans: list[list[TextSpan]]

    @classmethod
    def from_scenes(cls, scenes: list[Scene]) -> Self:
        """Stack `scenes` on the CPU."""
        planes = torch.from_numpy(np.stack([scene.canvas.planes for scene in scenes]))
        attributes = [[scene.font_size_px, scene.is_caption, scene.is_screen, *scene.window] for scene in scenes]
        return cls(planes, torch.tensor(attributes, dtype=torch.float32), [scene.canvas.spans for scene in scenes])

    def pin_memory(self) -> Self:
        """Return a copy in page-locked memory. `DataLoader` calls this method."""
        return replace(self, planes=self.planes.pin_memory(), attributes=self.attributes.pin_memory())

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`, without blocking."""
        planes, attributes = (tensor.to(device, non_blocking=True) for tensor in (self.planes, self.attributes))
        return replace(self, planes=planes, attributes=attributes)


@dataclass
class DegradedBatch:
    """Network inputs and targets, each of shape (N, 1, height, width) with values in 0..1."""

    lr_images: Tensor
    hr_images: Tensor  # `OVERSAMPLING_FACTOR` times as large, before optics, noise and compression
    clean_images: Tensor  # of the same size as `hr_images`: the text alone, black on white
    window_masks: Tensor  # of the same size as `lr_images`: 1 inside each scene's window


def degrade_scenes(scenes: SceneBatch, generator: torch.Generator) -> DegradedBatch:
    """Apply random degradations to `scenes`. `generator` must be on the same device."""
    random = BatchRandom(len(scenes.planes), generator)
    font_size, caption_flags, screen_flags, *window = scenes.attributes[:, :, None, None, None].unbind(1)
    is_caption, is_screen = caption_flags > 0, screen_flags > 0
    target, foreground, styles = (scenes.planes[:, plane, None] for plane in Plane)
    # Small text gets weaker degradation, because illegible text gives no training signal.
    severity = random.sample_uniform() * (font_size / 11).clamp(max=1.3)
    foreground = _simulate_printing(foreground / 255, font_size, ~(is_caption | is_screen), random)
    hr_images, contrast = _composite_layers(foreground, styles, font_size, is_caption, random)
    lr_images = _simulate_optics(hr_images, font_size, severity, is_screen, random)
    lr_images = _add_dirt(lr_images, contrast, target.amax((2, 3), keepdim=True) == 0, random)
    lr_images = _simulate_sensor(lr_images, font_size, severity, contrast, random)
    lr_images, window_masks = _replicate_window_edges(lr_images, *window)
    clean_images = 1 - (target * (_THIN_STROKE_GAIN / 255)).clamp_(max=1)
    return DegradedBatch(lr_images, hr_images, clean_images, window_masks)


def _simulate_printing(foreground: Tensor, font_size: Tensor, is_printed: Tensor, random: BatchRandom) -> Tensor:
    """Thicken, thin, break up and fade the strokes of `foreground`, and add specks and show-through."""
    uniform, bernoulli, field = random.sample_uniform, random.sample_bernoulli, random.sample_field
    blurred = apply_gaussian_blur(foreground, font_size * OVERSAMPLING_FACTOR * uniform(0.008, 0.024))
    grain = field(foreground, 2) * uniform(0, 0.09) + field(foreground, 24) * uniform(0, 0.06)
    thresholded = (blurred * (1 + 2 * grain) - uniform(0.17, 0.52)) * uniform(3, 9) + 0.5
    foreground = torch.where(is_printed & bernoulli(0.5), thresholded.clamp_(0, 1), foreground)
    fading = field(foreground, 20).sigmoid_() * uniform(0, 0.7) * (is_printed & bernoulli(0.15))
    specks = ((field(foreground, 4) - uniform(2.1, 3.2)) * 6).clamp_(0, 1) * (is_printed & bernoulli(0.12))
    show_through = blurred.roll(1, 0).flip(-1) * uniform(0.03, 0.2) * (is_printed & bernoulli(0.06))
    return (foreground * (1 - fading) + specks + show_through).clamp_(0, 1)


def _composite_layers(
    foreground: Tensor, styles: Tensor, font_size: Tensor, is_caption: Tensor, random: BatchRandom
) -> tuple[Tensor, Tensor]:
    """Return the HR images and the contrast of their text. They are built dark on light, and some are then inverted."""
    uniform, bernoulli = random.sample_uniform, random.sample_bernoulli
    hr_font_size = font_size * OVERSAMPLING_FACTOR
    is_clean = ~is_caption & bernoulli(0.45)
    contrast = torch.where(is_clean, uniform(0.8, 1.15).clamp(max=1), 1 - 0.86 * uniform().pow(1.7))
    dark_level = (1 - contrast) * torch.where(is_clean, 1.0, uniform())
    light_level = dark_level + contrast

    photograph = sample_photograph(foreground, random)
    has_photograph = bernoulli(torch.where(is_caption, 0.5, 0.06)) & ~is_clean
    has_halo = is_caption & bernoulli(0.35)
    # Text with a halo stays legible even if part or all of the background is as dark as the text.
    texture_amplitude = torch.where(has_halo, uniform(0.3, 1.1), uniform(0.05, 0.9)) * contrast
    photograph_texture = ((photograph - uniform(0.25, 0.6)) * uniform(1, 3.5) + 0.5).clamp_(0, 1)
    y_em = torch.arange(foreground.shape[-2], device=foreground.device)[:, None] / hr_font_size
    gradient = (0.5 + 0.5 * torch.sin(y_em * uniform(1, 5) + uniform(0, 7))) * (is_caption & bernoulli(0.3))
    plain_texture = torch.where(has_halo & bernoulli(0.5), 1.0, 0.8 * gradient)
    background = light_level - texture_amplitude * torch.where(has_photograph, photograph_texture, plain_texture)
    background = torch.where(styles == RegionStyle.SHADED, background - contrast * uniform(0.06, 0.45), background)
    background = torch.where(styles == RegionStyle.PHOTOGRAPH, photograph, background)
    reduced_opacity = torch.maximum(uniform(0.15, 0.7), 0.12 / contrast).clamp(max=1)

    # A halo is an outline (narrow and strong) or a glow (wide and soft). A drop shadow is a halo with an offset.
    is_glow = bernoulli(0.45)
    halo_sigma = hr_font_size * torch.where(is_glow, uniform(0.07, 0.25), uniform(0.02, 0.07))
    halo = apply_gaussian_blur(foreground, halo_sigma)
    halo = torch.where(bernoulli(0.35), halo.roll((2, 2), (2, 3)), halo)
    halo = halo * torch.where(is_glow, uniform(1.5, 3), uniform(2, 6))
    background = torch.lerp(background, (light_level + uniform(0, 0.3)).clamp(max=1), halo.clamp_(max=1) * has_halo)

    opacity = torch.where(styles == RegionStyle.LOW_CONTRAST, foreground * reduced_opacity, foreground)
    images = torch.lerp(background, dark_level, opacity)
    light_on_dark = torch.lerp(dark_level + contrast * uniform(-0.1, 0.45), light_level, foreground)
    images = torch.where(styles == RegionStyle.INVERTED, light_on_dark, images)
    shadow = random.sample_field(images, 160).sigmoid_() * uniform(0, 0.7) * (~is_clean & bernoulli(0.3))
    images = (images * (1 - shadow)).clamp_(0, 1)
    return torch.where(bernoulli(torch.where(is_caption, 0.65, 0.1)), 1 - images, images), contrast


def _simulate_optics(
    hr_images: Tensor, font_size: Tensor, severity: Tensor, is_screen: Tensor, random: BatchRandom
) -> Tensor:
    """Downscale with one of five kernels, then apply defocus blur, motion blur or an unsharp mask."""
    uniform, bernoulli = random.sample_uniform, random.sample_bernoulli
    kernel_selector = torch.where(is_screen, 0.0, uniform())
    # A kernel wider than a pixel imitates an image that was downscaled further and upscaled again.
    kernel_width = torch.where(bernoulli(0.15), (font_size / 7).clamp(min=1).pow(uniform()), uniform(0.92, 1.1))
    kernel_width = torch.where(is_screen, 1.0, kernel_width)

    def compute_weights(hr_size: int) -> Tensor:
        distance = compute_pixel_offsets(hr_size // OVERSAMPLING_FACTOR, hr_size, hr_images.device).abs() / kernel_width
        weights = evaluate_lanczos_kernel(distance)
        for cumulative_probability, kernel in (
            (0.78, evaluate_cubic_kernel(distance)),
            (0.44, (1 - 2.5 * distance).clamp(min=0)),  # a narrow triangle, which aliases
            (0.38, (1 - distance).clamp(min=0)),  # triangle
            (0.22, (distance < 0.5).float()),  # box
        ):
            weights = torch.where(kernel_selector < cumulative_probability, kernel, weights)
        return weights

    gamma = torch.where(bernoulli(0.25), uniform(-0.5, 0.6).exp(), 1.0)
    y_weights, x_weights = map(compute_weights, hr_images.shape[-2:])
    images = apply_separable_filter(hr_images.clamp(min=1e-4).pow_(gamma), y_weights, x_weights)
    images = images.clamp(1e-4, 1).pow(1 / gamma)
    is_defocused = bernoulli(0.35) & ~is_screen & (kernel_width < 1.2)
    sigma = (0.25 + severity * font_size.clamp(max=30) * 0.075) * is_defocused
    images = apply_gaussian_blur(images, sigma * uniform(0.6, 1.15), sigma * uniform(0.6, 1.15))
    has_motion_blur = bernoulli(0.06) & ~is_screen & ~is_defocused
    images = torch.where(has_motion_blur, apply_motion_blur(images, font_size * severity * 0.1, random), images)
    high_frequencies = images - apply_gaussian_blur(images, uniform(0.6, 1.5))
    return images + high_frequencies * uniform(0.2, 1.2) * bernoulli(0.1)


def _add_dirt(images: Tensor, contrast: Tensor, is_blank: Tensor, random: BatchRandom) -> Tensor:
    """Add correlated noise or dark spots. Blank images get much more, which teaches a network that dirt is not text."""
    uniform, bernoulli = random.sample_uniform, random.sample_bernoulli
    dirt = apply_gaussian_blur(random.sample_noise(*images.shape[-2:]), uniform(-1.5, 1.3).exp())
    dirt = dirt / dirt.std((2, 3), keepdim=True)
    dirt = torch.where(bernoulli(0.3), -4.0 * (dirt > uniform(1.6, 3)), dirt)
    amplitude = torch.where(is_blank, uniform(0, 0.22) * bernoulli(0.7), contrast * uniform(0, 0.07) * bernoulli(0.1))
    return images + amplitude * dirt


def _simulate_sensor(
    images: Tensor, font_size: Tensor, severity: Tensor, contrast: Tensor, random: BatchRandom
) -> Tensor:
    """Apply Gaussian and salt-and-pepper noise, fax-like binarization, JPEG compression and 8-bit quantization."""
    uniform, bernoulli = random.sample_uniform, random.sample_bernoulli
    height, width = images.shape[-2:]
    noise = random.sample_noise(height, width)
    noise = torch.where(bernoulli(0.35), apply_gaussian_blur(noise, uniform(0.4, 1.2)) * 2, noise)
    images = images + noise * contrast * severity * uniform(0.005, 0.14) * bernoulli(0.45)
    impulses = random.sample_noise(height, width)
    images = torch.where((impulses.abs() > uniform(2.3, 3.6)) & bernoulli(0.03), (impulses > 0).float(), images)
    midrange = (images.amin((2, 3), keepdim=True) + images.amax((2, 3), keepdim=True)) / 2
    threshold = torch.lerp(images.mean((2, 3), keepdim=True), midrange, uniform(0.5, 0.9))
    is_binarized = (font_size > 11) & (contrast > 0.6) & bernoulli(0.1)
    images = torch.where(is_binarized, (images > threshold).float(), images).clamp(0, 1)
    jpeg_quality = 97 - (22 + 55 * severity * contrast.sqrt()) * uniform()
    images = torch.where(bernoulli(0.5), compress_jpeg(images, jpeg_quality), images)
    return (images.clamp(0, 1) * 255).round() / 255


def _replicate_window_edges(
    images: Tensor, left: Tensor, top: Tensor, right: Tensor, bottom: Tensor
) -> tuple[Tensor, Tensor]:
    """Fill each image outside its window with replicate padding, as at inference. Also return the window masks."""
    y = torch.arange(images.shape[-2], device=images.device)[:, None].float()
    x = torch.arange(images.shape[-1], device=images.device).float()
    rows, columns = y.clamp(top, bottom - 1), x.clamp(left, right - 1)
    images = images.gather(2, rows.long().expand_as(images)).gather(3, columns.long().expand_as(images))
    return images, ((rows == y) & (columns == x)).float()
