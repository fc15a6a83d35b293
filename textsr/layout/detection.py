"""Text detection with a DBNet, up to its probability map."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from textsr.imaging.text_statistics import measure_text
from textsr.imaging.tiling import apply_in_tiles
from textsr.imaging.transforms import Pixels, add_margin, compute_contrast, resize_image, to_gray
from textsr.layout.frame import Matrix

BINARIZATION_THRESHOLD = 0.3  # minimum probability for a pixel to count as text
DEFAULT_X_HEIGHT_PX = 9  # at the network's input
_MIN_SCALE, _MAX_SCALE = 0.25, 3.0
_MIN_DOWNSCALED_SIDE_PX = 1200  # of the longer side, so that fine print survives downscaling
_MAX_UPSCALED_AREA_PX = 6_000_000
_STRIDE_PX = 32  # the network's input must be a multiple of this
_PADDING_PX = 8  # around the image, for text that touches its border
_TILE_PX, _TILE_OVERLAP_PX = 1536, 96

# DBNet pools features globally, so it responds weakly to an almost empty image.
_SPARSE_AREA_FRACTION = 0.2  # maximum area of the foreground regions of a sparse image
_SPARSE_TEXT_FRACTION = 0.01  # maximum area of the detected text of a sparse image
_MIN_REGION_CONTRAST = 60  # gray levels
_MIN_REGION_FOREGROUND_PX = 60
_MAX_REGION_COUNT = 16


@dataclass(frozen=True)
class ProbabilityMap:
    """For each pixel, the probability that it lies in a kernel: a text line's polygon as DBNet shrinks it."""

    values: NDArray[np.float32]
    to_page: Matrix
    scale: float  # map pixels per page pixel


Network = Callable[[Pixels], NDArray[np.float32]]  # from an image to a map of the same size
Detector = Callable[[Pixels], ProbabilityMap]


def _choose_scale(image: Pixels, x_height_px: float) -> float:
    height, width = image.shape[:2]
    target_scale = x_height_px / (measure_text(image).x_height or x_height_px / 2)
    min_scale = max(_MIN_SCALE, min(1, _MIN_DOWNSCALED_SIDE_PX / max(height, width)))
    max_scale = np.clip((_MAX_UPSCALED_AREA_PX / (height * width)) ** 0.5, 1, _MAX_SCALE)
    return float(np.clip(target_scale, min_scale, max_scale))


def _find_sparse_regions(image: Pixels) -> list[tuple[slice, slice]]:
    """Return windows around the foreground of an almost empty `image`, largest first; none for any other image."""
    height, width = image.shape[:2]
    foreground = compute_contrast(to_gray(image)) > _MIN_REGION_CONTRAST
    counts = foreground.reshape(height // _STRIDE_PX, _STRIDE_PX, width // _STRIDE_PX, _STRIDE_PX).sum((1, 3))
    cells = cv2.dilate((counts > 0).astype(np.uint8), np.ones((3, 3), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(cells)
    pixel_counts = np.bincount(labels.ravel().astype(np.intp), weights=counts.ravel().astype(np.float64))
    return [
        (slice(top, top + region_height), slice(left, left + region_width))
        for label in np.argsort(-pixel_counts)[:_MAX_REGION_COUNT]
        for left, top, region_width, region_height in [statistics[label, :4] * _STRIDE_PX]
        if pixel_counts[label] >= _MIN_REGION_FOREGROUND_PX
        and region_width * region_height < _SPARSE_AREA_FRACTION * height * width
    ]


def detect_text(network: Network, image: Pixels, x_height_px: float = DEFAULT_X_HEIGHT_PX) -> ProbabilityMap:
    """Run `network` on `image`, scaled so that its text has about `x_height_px`. The time is quadratic in that."""
    scale = _choose_scale(image, x_height_px)
    padding = round(_PADDING_PX / scale)
    padded = add_margin(image, padding)
    height, width = (max(1, round(side * scale / _STRIDE_PX)) * _STRIDE_PX for side in padded.shape[:2])
    network_input = resize_image(padded, height, width)
    run_tiles = partial(apply_in_tiles, network, tile_px=_TILE_PX, overlap_px=_TILE_OVERLAP_PX, alignment_px=_STRIDE_PX)
    values = run_tiles(network_input)
    if np.mean(values > BINARIZATION_THRESHOLD) < _SPARSE_TEXT_FRACTION:
        for region in _find_sparse_regions(network_input):
            values[region] = np.maximum(values[region], run_tiles(network_input[region]))
    to_page = np.array([[padded.shape[1] / width, 0, -padding], [0, len(padded) / height, -padding], [0, 0, 1]])
    return ProbabilityMap(values, to_page, scale)
