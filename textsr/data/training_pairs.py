"""Sampling LR/HR image pairs from a dataset, to train enhancers on."""

import math
from dataclasses import dataclass

import numpy as np

from textsr.data.dataset import Dataset, Sample
from textsr.imaging.transforms import Pixels, resize_image, to_gray
from textsr.utils.concurrency import map_in_threads

CROP_SIZE_PX = 72  # at low resolution; larger than the GAN paper's 56-pixel patches, so that their offset can vary
_LINE_PIXEL_MULTIPLIER = 20  # lines get this multiple of `max_pixels`: they are all text, and their datasets are small
_LINE_SIZE_SAMPLE_COUNT = 50
_MIN_CROPS_PER_PAGE = 4  # fewer do not justify decoding the page
_EDGE_THRESHOLD_GRAY_LEVELS = 24
_BLANK_CROP_WEIGHT = 0.005  # added to each crop's edge density, so that some blank background is sampled too


@dataclass(frozen=True)
class TrainingPair:
    """A line, or a crop of a page. The sizes of `hr_image` and `clean_image` are multiples of that of `lr_image`."""

    lr_image: Pixels
    hr_image: Pixels
    text: str | None = None  # set only if the image is exactly one line
    clean_image: Pixels | None = None  # the text alone, black on white


def load_training_pairs(dataset: Dataset, max_pixels: int, require_hr: bool = True) -> list[TrainingPair]:
    """Sample pairs from the training split of `dataset`, with a fixed seed.

    Args:
        dataset: Its lines are used whole, and its pages are cropped.
        max_pixels: The approximate total of LR pixels in page crops. Lines get `_LINE_PIXEL_MULTIPLIER` times as many.
        require_hr: Whether to use only samples that have an HR image. For the others, `hr_image` is the upscaled LR
            image, a placeholder for a teacher's output.
    """
    return [*_load_line_pairs(dataset, max_pixels, require_hr), *_load_page_crops(dataset, max_pixels, require_hr)]


def _load_line_pairs(dataset: Dataset, max_pixels: int, require_hr: bool) -> list[TrainingPair]:
    measured_samples = dataset.iter_samples("train", limit=_LINE_SIZE_SAMPLE_COUNT, layout="line")
    mean_pixels = np.mean([math.prod(sample.lr_image.shape[:2]) for sample in measured_samples] or [1])
    line_count = max(1, int(_LINE_PIXEL_MULTIPLIER * max_pixels / mean_pixels))
    lines = dataset.iter_samples("train", limit=line_count, with_hr=require_hr, layout="line")
    return [TrainingPair(*_decode_images(line, dataset.info.scale), line.text) for line in lines]


def _load_page_crops(dataset: Dataset, max_pixels: int, require_hr: bool) -> list[TrainingPair]:
    scale = dataset.info.scale
    crop_count = max(1, max_pixels // CROP_SIZE_PX**2)
    max_page_count = max(1, crop_count // _MIN_CROPS_PER_PAGE)
    page_count = min(dataset.count_samples("train", with_hr=require_hr, layout="page"), max_page_count)
    pages = dataset.iter_samples("train", limit=page_count, with_hr=require_hr, layout="page")
    crops_by_page = map_in_threads(lambda page: _sample_crops(page, scale, crop_count // page_count), pages)
    return [pair for crops in crops_by_page for pair in crops]


def _decode_images(sample: Sample, scale: int) -> tuple[Pixels, Pixels]:
    lr_image, hr_image = sample.lr_image, sample.hr_image
    if hr_image is None:
        hr_image = resize_image(lr_image, scale * lr_image.shape[0], scale * lr_image.shape[1])
    return lr_image, hr_image


def _sample_crops(page: Sample, scale: int, max_count: int) -> list[TrainingPair]:
    """Sample up to `max_count` cells of a grid over `page`, and at most two thirds, weighted by edge density."""
    size = CROP_SIZE_PX
    lr_image, hr_image = _decode_images(page, scale)
    is_edge = np.abs(np.diff(to_gray(lr_image).astype(np.int16), append=0)) > _EDGE_THRESHOLD_GRAY_LEVELS
    tops, lefts = (
        np.linspace(0, max(0, length - size), math.ceil(length / size)).astype(int) for length in lr_image.shape[:2]
    )
    origins = [(top, left) for top in tops for left in lefts]
    weights = np.array([is_edge[top : top + size, left : left + size - 1].mean() for top, left in origins])
    weights += _BLANK_CROP_WEIGHT
    count = min(max_count, math.ceil(2 * len(origins) / 3))
    indices = np.random.default_rng(0).choice(len(origins), count, replace=False, p=weights / weights.sum())
    return [
        TrainingPair(
            lr_image[top : top + size, left : left + size].copy(),
            hr_image[scale * top : scale * (top + size), scale * left : scale * (left + size)].copy(),
        )
        for top, left in (origins[index] for index in indices)
    ]
