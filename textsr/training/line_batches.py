"""Batching and augmentation of labeled text lines, and the image operations that recognizers share."""

import io
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from textsr.data.line_extraction import LINE_PADDING_PX, TrainingLine
from textsr.imaging.transforms import Pixels, to_gray

_MAX_LINES_PER_BATCH = 32
_BOX_JITTER_STD = np.array([0.08, 0.05, 0.08, 0.05])  # left, top, right and bottom, as fractions of the line height


def get_aspect_ratio(line: TrainingLine) -> float:
    """Return the width of the box of `line` divided by its height."""
    height, width = line.box_size
    return width / height


class LineBatches:
    """An infinite sequence of batches, bucketed by aspect ratio. Each depends only on `seed` and its index.

    Args:
        real_lines: The dataset's lines. Each occurs once per epoch.
        synthetic_lines: Lines that are sampled with replacement.
        synthetic_fraction: The fraction of each epoch's total width that is synthetic.
        batch_width: The total width of a batch's lines, in line heights.
        seed: Seeds the sampling and shuffling.
    """

    def __init__(
        self,
        real_lines: Sequence[TrainingLine],
        synthetic_lines: Sequence[TrainingLine],
        synthetic_fraction: float,
        batch_width: float,
        seed: int,
    ) -> None:
        self._real_lines, self._synthetic_lines = real_lines, synthetic_lines
        self._batch_width, self._seed = batch_width, seed
        self._synthetic_count = 0
        if synthetic_lines:
            synthetic_width = synthetic_fraction / (1 - synthetic_fraction) * sum(map(get_aspect_ratio, real_lines))
            mean_width = np.mean([get_aspect_ratio(line) for line in synthetic_lines])
            self._synthetic_count = round(synthetic_width / mean_width)
        self._batches: list[list[TrainingLine]] = []
        self._epoch_count = 0

    def __getitem__(self, batch_index: int) -> list[TrainingLine]:
        while batch_index >= len(self._batches):
            self._add_epoch()
        return self._batches[batch_index]

    def _add_epoch(self) -> None:
        rng = np.random.default_rng([self._seed, self._epoch_count])
        synthetic_indices = rng.integers(len(self._synthetic_lines) or 1, size=self._synthetic_count)
        lines = [*self._real_lines, *(self._synthetic_lines[index] for index in synthetic_indices.tolist())]
        batches: list[list[TrainingLine]] = []
        for index in np.argsort([get_aspect_ratio(line) * rng.uniform(0.9, 1.1) for line in lines]):
            if not (batches and self._fits_batch(lines[index], batches[-1])):
                batches.append([])
            batches[-1].append(lines[index])
        self._batches += [batches[index] for index in rng.permutation(len(batches))]
        self._epoch_count += 1

    def _fits_batch(self, line: TrainingLine, batch: Sequence[TrainingLine]) -> bool:
        aspect_ratio = get_aspect_ratio(line)
        is_full = (len(batch) + 0.5) * aspect_ratio > self._batch_width or len(batch) == _MAX_LINES_PER_BATCH
        return not is_full and aspect_ratio <= 1.5 * get_aspect_ratio(batch[0]) + 0.5


def augment_line(pixels: Pixels, strength: float, rng: np.random.Generator) -> Pixels:
    """Simulate another scan of `pixels` with a random affine warp, blur, contrast change, noise and JPEG compression.

    `strength`, in 0..1, scales the probability of each. The size is unchanged, and text moves by about a pixel at most.
    """
    height, width = pixels.shape[:2]

    def should_apply(probability: float) -> bool:
        return rng.random() < probability * strength

    if should_apply(1):
        slope, shear, stretch = rng.normal(0, (0.8 / width, 0.04, 0.03))
        shift_x, shift_y = rng.uniform(-0.5, 0.5, 2)
        matrix = [
            [1, shear, shift_x - shear * height / 2],
            [slope, 1 + stretch, shift_y - slope * width / 2 - stretch * height / 2],
        ]
        pixels = np.asarray(
            cv2.warpAffine(
                pixels, np.array(matrix), (width, height), flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE
            )
        )
    values: NDArray[Any] = pixels.astype(np.float32)
    if should_apply(0.6):
        values = np.asarray(cv2.GaussianBlur(values, (0, 0), rng.uniform(0.3, 0.6)))
    if should_apply(1.2):
        mean = values.mean()
        values = mean + (values - mean) * np.exp(rng.normal(0, 0.25)) + rng.normal(0, 12)
    if should_apply(0.6):
        noise = rng.normal(0, rng.uniform(0.03, 0.2) * values.std(), (height, width))
        values = values + (noise[..., None] if values.ndim == 3 else noise)
    pixels = values.round().clip(0, 255).astype(np.uint8)
    if should_apply(0.4):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG", quality=int(rng.integers(55, 92)))
        pixels = np.asarray(Image.open(buffer))
    return pixels


def sample_batch_width(
    lines: Sequence[TrainingLine], height: int, multiple: int, rng: np.random.Generator, jitter: float = 0.12
) -> int:
    """Return a width within the fraction `jitter` of the mean of `lines` at `height`. One width avoids padding."""
    mean_width = height * np.mean([get_aspect_ratio(line) for line in lines]) * rng.uniform(1 - jitter, 1 + jitter)
    return multiple * max(2, round(mean_width / multiple))


def crop_with_jitter(image: Pixels | Tensor, line: TrainingLine, rng: np.random.Generator) -> Pixels | Tensor:
    """Crop `image` to the box of `line`, with each edge moved randomly to simulate a text detector's error.

    `image` is `line.pixels`, or an upscaled version of it.
    """
    height, width = line.box_size
    offsets = rng.normal(0, _BOX_JITTER_STD * height).round().clip(-LINE_PADDING_PX, LINE_PADDING_PX)
    left, top, right, bottom = (LINE_PADDING_PX + offsets + (0, 0, width, height)).astype(int).tolist()
    box = left, top, max(right, left + 1), max(bottom, top + 1)
    left, top, right, bottom = (coordinate * len(image) // len(line.pixels) for coordinate in box)
    return image[top:bottom, left:right]


def to_gray_tensor(image: Pixels | Tensor, device: torch.device) -> Tensor:
    """Convert a uint8 `image` to a tensor of shape (H, W) in 0..1 on `device`. A tensor is returned unchanged."""
    return image if isinstance(image, Tensor) else torch.tensor(to_gray(image), device=device) / 255


def resize_line(image: Tensor, height: int, width: int) -> Tensor:
    """Resize the 2-D tensor `image` to (`height`, `width`) bilinearly, with antialiasing if it is downscaled."""
    return F.interpolate(image[None, None], (height, width), mode="bilinear", antialias=len(image) > height)[0, 0]
