"""Geometric augmentation of image pairs, which keeps a long run from memorizing a small dataset."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from textsr.data.training_pairs import TrainingPair
from textsr.imaging.transforms import Pixels, resize_image

_MAX_RESIDUAL_STD = 3  # in gray levels, between a low-resolution image and the fitted filter's output
_FIT_PAIR_COUNT = 100
_FIT_PIXELS_PER_PAIR = 500
_HALF_PIXEL_SHIFTS = [(0, 1), (1, 0), (1, 1)]  # (y, x)
_ZOOM_RANGE = (0.85, 1.1)
_STRETCH_RANGE = (0.85, 1.15)


def add_pair_variants(pairs: Sequence[TrainingPair], variant_count: int) -> list[TrainingPair]:
    """Return `pairs`, followed by up to `variant_count` variants of each.

    A variant's high-resolution image is shifted or resized, and then downscaled with a filter fitted to `pairs`. A pair
    whose low-resolution image has other degradation, such as noise or JPEG artifacts, gets no variants, because they
    would lack that degradation.
    """
    all_pairs = list(pairs)
    if not (variant_count and pairs):
        return all_pairs
    rng = Random(0)
    kernel = _fit_downscaling_kernel(rng.sample(pairs, min(len(pairs), _FIT_PAIR_COUNT)))
    for pair in pairs:
        if min(pair.lr_image.shape[:2]) <= 1:
            continue
        if np.std(_downscale_hr_image(pair, kernel) - pair.lr_image.astype(int)) < _MAX_RESIDUAL_STD:
            all_pairs += [
                replace(variant, lr_image=_downscale_hr_image(variant, kernel))
                for variant in _transform_pair(pair, variant_count, rng)
            ]
    return all_pairs


def _downscale_hr_image(pair: TrainingPair, kernel: NDArray[np.float32]) -> Pixels:
    lr_image: Pixels = (_extract_windows(pair) @ kernel).round().clip(0, 255).astype(np.uint8)
    return lr_image


def _extract_windows(pair: TrainingPair) -> NDArray[np.float32]:
    """Return, on a new last axis, the high-resolution pixels in the 4 x 4 area around each low-resolution pixel."""
    scale = len(pair.hr_image) // len(pair.lr_image)
    padding = [(3 * scale // 2,) * 2] * 2 + [(0, 0)] * (pair.hr_image.ndim - 2)
    padded = np.pad(pair.hr_image, padding, "symmetric").astype(np.float32)
    windows = sliding_window_view(padded, (4 * scale,) * 2, (0, 1))[::scale, ::scale]
    return windows.reshape(*pair.lr_image.shape, -1)


def _fit_downscaling_kernel(pairs: Sequence[TrainingPair]) -> NDArray[np.float32]:
    """Fit, by least squares, the linear filter that maps the high-resolution images to the low-resolution ones."""
    hr_windows, lr_values = [], []
    for pair in pairs:
        indices = np.random.default_rng(0).integers(pair.lr_image.size, size=_FIT_PIXELS_PER_PAIR)
        hr_windows.append(_extract_windows(pair).reshape(pair.lr_image.size, -1)[indices])
        lr_values.append(pair.lr_image.ravel()[indices])
    kernel = np.linalg.lstsq(np.concatenate(hr_windows).astype(float), np.concatenate(lr_values))[0]
    return np.asarray(kernel, np.float32)


def _transform_pair(pair: TrainingPair, variant_count: int, rng: Random) -> Iterator[TrainingPair]:
    """Yield `variant_count` transformed copies of `pair`. Only the size of their `lr_image` is meaningful."""
    height, width = pair.lr_image.shape[:2]
    transforms = [partial(_shift_image, *shift) for shift in _HALF_PIXEL_SHIFTS]
    while len(transforms) < variant_count:
        zoom, stretch = rng.uniform(*_ZOOM_RANGE), rng.uniform(*_STRETCH_RANGE)
        transforms.append(partial(_resize_image, round(height * zoom), round(width * zoom * stretch)))
    for transform in transforms[:variant_count]:
        hr_image, clean_image = (
            None if image is None else transform(image, len(image) // height)
            for image in (pair.hr_image, pair.clean_image)
        )
        assert hr_image is not None
        yield TrainingPair(transform(pair.lr_image, 1), hr_image, pair.text, clean_image)


def _shift_image(shift_y: int, shift_x: int, image: Pixels, scale: int) -> Pixels:
    """Crop `image` so that it moves by half a low-resolution pixel, which needs no resampling at `scale` 2 or 4."""
    top, left = shift_y * scale // 2, shift_x * scale // 2
    return image[top:, left:][: len(image) - shift_y * scale, : image.shape[1] - shift_x * scale]


def _resize_image(lr_height: int, lr_width: int, image: Pixels, scale: int) -> Pixels:
    return resize_image(image, scale * lr_height, scale * lr_width, "lanczos")
