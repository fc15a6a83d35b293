"""The batch of a pixel-loss training step, and operations on its target images."""

from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.typesetting import TextSpan


@dataclass
class Batch:
    """The tensors of one step, each of shape (N, C, H, W).

    Attributes:
        inputs: The input of `SuperResolutionModel.network`, in 0..1.
        target: The expected output, in 0..1.
        edge_map: The target's Sobel magnitude in 1/255..1, or 0 where the target is padding.
        text_spans: Text with a known box in the target, as (image index, span).
    """

    inputs: Tensor
    target: Tensor
    edge_map: Tensor
    text_spans: list[tuple[int, TextSpan]] = field(default_factory=list)


def compute_edge_map(image: Tensor) -> Tensor:
    """Return Zhang et al.'s gradient map of `image`: the Sobel magnitude, 0 on the border, then clamped to 1/255..1."""
    gray = F.pad(image.mean(1, keepdim=True), (1, 1, 1, 1))
    smoothed_y = gray[..., :-2, :] + 2 * gray[..., 1:-1, :] + gray[..., 2:, :]
    smoothed_x = gray[..., :-2] + 2 * gray[..., 1:-1] + gray[..., 2:]
    magnitude = torch.hypot(
        smoothed_y[..., 2:] - smoothed_y[..., :-2], smoothed_x[..., 2:, :] - smoothed_x[..., :-2, :]
    )
    magnitude[..., :1] = magnitude[..., -1:] = magnitude[..., :1, :] = magnitude[..., -1:, :] = 0
    return magnitude.clamp(1 / 255, 1)


def adjust_stroke_width(clean_image: Tensor, offset_px: float) -> Tensor:
    """Widen the black strokes of `clean_image` by `offset_px`, in -1..1, on each side. A negative value thins them."""
    if not offset_px:
        return clean_image
    sign = -1 if offset_px > 0 else 1
    return torch.lerp(clean_image, sign * F.max_pool2d(sign * clean_image, 3, 1, 1), abs(offset_px))
