"""Tesseract's line preprocessing as a differentiable function, with random variation for training."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.line_extraction import LINE_PADDING_PX, TrainingLine
from textsr.training.line_batches import resize_line
from textsr.training.polarity import estimate_contrast
from textsr.training.recognizers.protocol import RecognizerBatch

_TESSERACT_PADDING_PX = 4  # added by Tesseract around a line's bounding box
_LINE_GAP_FRACTION = 0.04  # of the projection profile's maximum; a row below it may lie between two lines
_MIN_BOX_HEIGHT_FRACTION = 0.3  # of the labeled box; a lower foreground box is discarded
_MIN_CONTRAST = 0.1
_DESCENDER_CHARACTERS = set("gjpqyQ,;()[]{}/@çµ_")
_DESCENDER_FRACTION = 0.25  # of the text height; Tesseract reserves this space even if the line has no descender


def prepare_tesseract_batch(
    images: Sequence[Tensor], lines: Sequence[TrainingLine], height: int, rng: np.random.Generator
) -> RecognizerBatch:
    """Normalize, crop and resize `images`, the grayscale tensors of `lines`, as Tesseract would.

    Returns:
        Inputs of shape (N, `height`, W), with black at -1 and white at 1, padded on the right with white.
    """
    crops = []
    for image, line in zip(images, lines, strict=True):
        image = _normalize_contrast(image)
        left, top, right, bottom = _find_foreground_box(image, len(image) // len(line.pixels))
        descender_space = _DESCENDER_FRACTION * (bottom - top) * rng.uniform(0.3, 1.1)
        if not _DESCENDER_CHARACTERS.isdisjoint(line.text):
            descender_space = 0  # the foreground box includes it
        pad_left, pad_top, pad_right, pad_bottom = (_TESSERACT_PADDING_PX + rng.normal(0, 1.5, 4)).clip(0)
        # Tesseract gives a skewed line a taller box.
        skew_top, skew_bottom = rng.exponential(0.04) * (bottom - top) * rng.dirichlet((1, 1))
        crop = image[
            max(0, round(top - pad_top - skew_top)) : round(bottom + descender_space + pad_bottom + skew_bottom),
            max(0, round(left - pad_left)) : round(right + pad_right),
        ]
        width = max(8, round(crop.shape[1] * height / len(crop) * rng.uniform(0.94, 1.06)))
        crops.append(2 * resize_line(crop, height, width) - 1)
    max_width = max(crop.shape[1] for crop in crops)
    width_fractions = torch.tensor([crop.shape[1] / max_width for crop in crops], device=crops[0].device)
    inputs = torch.stack([F.pad(crop, (0, max_width - crop.shape[1]), value=1) for crop in crops])
    return RecognizerBatch(inputs, width_fractions)


def _normalize_contrast(image: Tensor) -> Tensor:
    """Make `image` dark on light, with the text near 0 and the background near 1."""
    contrast = estimate_contrast(image.detach()[::2, ::2].cpu().double().flatten(), 0.01, 0.9)
    dark_level, light_level = contrast.dark_level.item(), contrast.light_level.item()
    normalized: Tensor = (image - dark_level) / max(light_level - dark_level, _MIN_CONTRAST)
    return normalized if contrast.is_dark_on_light else 1 - normalized


def _find_foreground_box(image: Tensor, scale: int) -> tuple[int, int, int, int]:
    """Return (left, top, right, bottom) of the central line in the dark-on-light `image`, excluding adjacent lines.

    The box grows from the peak of the horizontal projection profile. `scale` is the upscaling factor of `image`.
    """
    padding = LINE_PADDING_PX * scale
    foreground = (image.detach() < 0.5).cpu().numpy()[:, padding:-padding]
    profile = foreground.sum(1)
    top = bottom = padding + int(profile[padding:-padding].argmax())
    while top > padding - scale and profile[top - 1] > 0 and not _is_line_gap(profile, top - 1, -1):
        top -= 1
    while bottom < len(profile) - padding + scale and profile[bottom] > 0 and not _is_line_gap(profile, bottom, 1):
        bottom += 1
    columns = np.flatnonzero(foreground[top:bottom].any(0))
    if bottom - top < _MIN_BOX_HEIGHT_FRACTION * (len(profile) - 2 * padding) or not len(columns):
        return padding, padding, image.shape[1] - padding, len(profile) - padding
    return padding + int(columns[0]), top, padding + int(columns[-1]) + 1, bottom


def _is_line_gap(profile: np.ndarray, row: int, direction: int) -> bool:
    """Return whether `profile` is low at `row` and rises again in `direction` (-1 or 1)."""
    return bool(profile[row] < _LINE_GAP_FRACTION * profile.max() and profile[row + direction] > profile[row] + 2)
