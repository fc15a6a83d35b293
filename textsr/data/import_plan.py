"""Classifying each source image as half of a pair, as LR, or as HR to be downscaled; and converting it to a sample."""

import hashlib
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

import numpy as np

from textsr.data.characters import normalize_label
from textsr.data.dataset import LabeledLine, Sample
from textsr.data.downscaling import downscale_image
from textsr.data.settings import DataSettings
from textsr.data.sources.label_formats import Transcript
from textsr.data.sources.types import SourceItem
from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.geometry import Box, crop_line
from textsr.imaging.image_io import read_page
from textsr.imaging.text_statistics import TextStatistics, measure_text
from textsr.imaging.transforms import Layout, Pixels, encode_png, resize_image
from textsr.utils.concurrency import map_in_threads
from textsr.utils.logging import track_progress

_REPRESENTATIVE_ITEM_COUNT = 15  # from which the layout, the median x-height and the scale are estimated
_MIN_HR_X_HEIGHT_PX = 12  # about 200 dpi for office documents
# The default target of downscaling: a book at 50 dpi. At 75 dpi, OCR after bicubic upscaling is nearly as accurate as
# on the original.
_LR_X_HEIGHT_PX = 3.6
_LR_DPI = 50
_MAX_HR_EDGE_WIDTH_PX = 2.6  # large text with wider edges was upscaled or is out of focus
# An x-height within this ratio of the median is treated as the median. The estimate for a line is noisier, because it
# has few letters and they may be uppercase.
_X_HEIGHT_TOLERANCE_RATIO: dict[Layout, float] = {"page": 1.2, "line": 1.6}
_OUTLIER_X_HEIGHT_RATIO = 2  # to the median, from which an image may be HR among LR images, or the reverse
# Among line images, one that appears to have several lines is a page from this multiple of their median height on.
_MIN_PAGE_LINE_HEIGHTS = 3


class _ImageStatistics(NamedTuple):
    text_statistics: TextStatistics
    dpi: float | None
    pixel_digest: str
    height: int


@dataclass(frozen=True)
class ImportPlan:
    """The decisions of an import that depend on the whole source. The dicts are keyed by item id."""

    layouts: dict[str, Layout]
    scale: Literal[2, 4]
    downscale_factors: dict[str, float]  # has an entry for each unpaired HR image
    pixel_digests: dict[str, str]

    @property
    def layout(self) -> Layout:
        """The layout of the dataset: "page" if any item is one."""
        return "page" if "page" in self.layouts.values() else "line"

    def is_lr_only(self, item: SourceItem) -> bool:
        """Return whether `item` has no HR image."""
        return item.hr_path is None and item.id not in self.downscale_factors

    def describe_images(self, items: Sequence[SourceItem]) -> str:
        """Return a phrase that names the kinds of image among `items`."""
        descriptions = []
        if any(item.hr_path for item in items):
            descriptions.append("low/high pairs")
        if factors := [round(factor, 1) for factor in self.downscale_factors.values()]:
            factor_range = " to ".join(f"{factor:g}" for factor in sorted({min(factors), max(factors)}))
            descriptions.append(f"high-resolution images downscaled {factor_range}x")
        if any(map(self.is_lr_only, items)):
            descriptions.append("low-resolution images")
        return " and ".join(descriptions)


def plan_import(items: Sequence[SourceItem], settings: DataSettings) -> ImportPlan:
    """Measure the text in each of `items`, and decide whatever `settings` leave open.

    Raises:
        TextsrError: No image can be decoded, or the HR images of the pairs are smaller than the LR images.
    """
    results = list(track_progress(map_in_threads(_measure_image, items), len(items), "Measuring"))
    statistics_by_id = {
        item.id: result for item, result in zip(items, results, strict=True) if isinstance(result, _ImageStatistics)
    }
    if not statistics_by_id:
        raise TextsrError(f"The images cannot be read. {results[0]}")
    representative_ids = [item.id for item in _sample_items(items) if item.id in statistics_by_id]
    representatives = [
        statistics_by_id[item_id].text_statistics for item_id in representative_ids or [next(iter(statistics_by_id))]
    ]
    layout = statistics.mode(text.layout for text in representatives) if settings.layout == "auto" else settings.layout
    layouts = _classify_layouts(items, statistics_by_id if settings.layout == "auto" else {}, layout)
    median_x_height = statistics.median([text.x_height for text in representatives if text.x_height] or [0])
    # An undecodable image is treated as a typical one, so that repairing it does not change the splits.
    default_statistics = _ImageStatistics(TextStatistics(0, 1, layout), None, "", 0)
    downscale_factors = {}
    for item in items:
        if item.hr_path:
            continue
        image = statistics_by_id.get(item.id, default_statistics)
        image_kind = item.image_kind if settings.images == "auto" else settings.images
        if image_kind == "sharp" or (image_kind == "auto" and _is_hr_image(image, median_x_height, settings)):
            downscale_factors[item.id] = _choose_downscale_factor(image, median_x_height, layouts[item.id], settings)
    pair_scale = _estimate_pair_scale([item for item in items if item.hr_path])
    scale = settings.scale or pair_scale or (4 if statistics.median(downscale_factors.values() or [4]) >= 3 else 2)
    pixel_digests = {item_id: image.pixel_digest for item_id, image in statistics_by_id.items()}
    return ImportPlan(layouts, scale, downscale_factors, pixel_digests)


def _classify_layouts(
    items: Sequence[SourceItem], statistics_by_id: dict[str, _ImageStatistics], default_layout: Layout
) -> dict[str, Layout]:
    """Return the layout of each item, which is `default_layout` unless its image and its label agree on the other."""
    line_heights = [image.height for image in statistics_by_id.values() if image.text_statistics.layout == "line"]
    min_page_height = _MIN_PAGE_LINE_HEIGHTS * statistics.median(line_heights or [0])

    def classify_item(item: SourceItem) -> Layout:
        image = statistics_by_id.get(item.id)
        if item.corrections or image is None:
            return "page" if item.corrections else default_layout
        if "\n" in (item.text or "").strip():
            return "page" if image.text_statistics.layout == "page" else default_layout
        # A line's crop may include parts of its neighbors, and then measures as a page.
        return "page" if image.text_statistics.layout == "page" and image.height >= min_page_height else "line"

    return {item.id: classify_item(item) for item in items}


def _sample_items(items: Sequence[SourceItem]) -> list[SourceItem]:
    return Random(0).sample(items, min(_REPRESENTATIVE_ITEM_COUNT, len(items)))


def _measure_image(item: SourceItem) -> _ImageStatistics | InvalidImageError:
    try:
        pixels, dpi = item.read_image()
    except InvalidImageError as error:
        return error
    pixel_digest = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:24]
    return _ImageStatistics(measure_text(pixels), dpi, pixel_digest, len(pixels))


def _is_hr_image(image: _ImageStatistics, median_x_height: float, settings: DataSettings) -> bool:
    x_height = image.text_statistics.x_height or median_x_height
    if settings.dpi:
        return _estimate_dpi(image, x_height) > settings.dpi
    if settings.reduce:
        return True
    if median_x_height >= _MIN_HR_X_HEIGHT_PX:
        return x_height >= min(_MIN_HR_X_HEIGHT_PX, median_x_height / _OUTLIER_X_HEIGHT_RATIO)
    is_large = x_height >= max(_MIN_HR_X_HEIGHT_PX, median_x_height * _OUTLIER_X_HEIGHT_RATIO)
    return is_large and image.text_statistics.edge_width < _MAX_HR_EDGE_WIDTH_PX


def _estimate_dpi(image: _ImageStatistics, x_height: float) -> float:
    """Return the resolution in the image's metadata, or else the one at which a book's text has `x_height`."""
    return image.dpi or _LR_DPI * x_height / _LR_X_HEIGHT_PX


def _choose_downscale_factor(
    image: _ImageStatistics, median_x_height: float, layout: Layout, settings: DataSettings
) -> float:
    x_height = image.text_statistics.x_height or median_x_height
    tolerance = _X_HEIGHT_TOLERANCE_RATIO[layout]
    if median_x_height / tolerance <= x_height <= median_x_height * tolerance:
        x_height = median_x_height
    if settings.dpi:
        return max(1, round(_estimate_dpi(image, x_height) / settings.dpi, 2))
    return settings.reduce or settings.scale or max(2, round(x_height / _LR_X_HEIGHT_PX))


def _estimate_pair_scale(pairs: Sequence[SourceItem]) -> Literal[2, 4] | None:
    width_ratios = []
    for item in _sample_items(pairs):
        assert item.hr_path
        try:
            lr_width = read_page(item.image_path, item.page_index).pixels.shape[1]
            hr_width = read_page(item.hr_path, item.page_index).pixels.shape[1]
        except InvalidImageError:  # it is reported when the item is converted to a sample
            continue
        width_ratios.append(hr_width / lr_width)
    if not width_ratios:
        return None
    median_ratio = statistics.median(width_ratios)
    if median_ratio < 0.95:
        raise TextsrError(
            "The high-resolution images are smaller than the low-resolution ones; the two may be swapped."
        )
    return 4 if median_ratio > 3 else 2


def create_sample(item: SourceItem, plan: ImportPlan, settings: DataSettings) -> tuple[Sample, Pixels]:
    """Convert `item` to a sample whose HR image, if it has one, is exactly `plan.scale` times as large as its LR image.

    Returns:
        The sample, and the image with the highest resolution among those decoded, to read a pseudo-label from.

    Raises:
        InvalidImageError: An image is undecodable, too small to downscale, or unlike its pair in aspect ratio.
    """
    assert item.split
    image = item.read_image().pixels
    lr_image = original_image = image
    # The label's boxes refer to `annotated_image`, and `visible_region` is the part of it that `lr_image` covers.
    annotated_image = visible_region = image
    if item.hr_path:
        original_image = read_page(item.hr_path, item.page_index).pixels
        expected_height = original_image.shape[0] * lr_image.shape[1] / original_image.shape[1]
        if abs(expected_height - lr_image.shape[0]) > 1 + 0.02 * lr_image.shape[0]:
            raise InvalidImageError(f"{item.id}: its low- and high-resolution images have different aspect ratios.")
        if item.annotated_path == item.hr_path:
            annotated_image = visible_region = original_image
    elif factor := plan.downscale_factors.get(item.id):
        # Crop to a whole number of LR pixels, so that the two images align exactly.
        height, width = (round(int(length / factor) * factor) for length in image.shape[:2])
        if not (height and width):
            raise InvalidImageError(f"{item.id}: it is too small to downscale by {factor:g}.")
        original_image = visible_region = image[:height, :width]
        lr_image = downscale_image(original_image, factor, settings.jpeg)
    hr_png = None
    if not plan.is_lr_only(item):
        hr_image = resize_image(
            original_image, plan.scale * lr_image.shape[0], plan.scale * lr_image.shape[1], "lanczos"
        )
        hr_png = encode_png(hr_image)
        if settings.stretch_back and item.split != "train":
            lr_image = resize_image(lr_image, *hr_image.shape[:2])
    boxes = _scale_boxes(item.transcript, annotated_image, visible_region, lr_image) if item.transcript else ()
    lines = tuple(
        LabeledLine(" ".join((normalize_label(text, settings.character_map) or "").split()), box) for text, box in boxes
    )
    sample = Sample(
        item.id, item.group, item.split, encode_png(lr_image), hr_png, item.text, False, lines, plan.layouts[item.id]
    )
    return sample, original_image


def crop_corrected_lines(item: SourceItem, page: Sample, settings: DataSettings) -> Iterator[Sample]:
    """Yield a line sample for each correction of `item`, cropped from its sample `page` and in the same document."""
    if not item.corrections:
        return
    lr_image = page.lr_image
    for number, correction in enumerate(item.corrections, 1):
        corners = np.clip(correction.scale_corners(lr_image), -len(lr_image), 2 * max(lr_image.shape))
        if text := normalize_label(correction.text, settings.character_map):
            line_png = encode_png(crop_line(lr_image, corners))
            yield Sample(f"{page.id}@line{number}", page.group, page.split, line_png, text=text, layout="line")


def _scale_boxes(
    transcript: Transcript, annotated_image: Pixels, visible_region: Pixels, lr_image: Pixels
) -> Iterator[tuple[str, Box]]:
    """Yield the lines of `transcript` with their boxes in the pixels of `lr_image`, omitting any box outside it."""
    # Each size is (width, height, width, height), to match a box.
    annotated_size, visible_size, lr_size = (
        np.tile(image.shape[1::-1], 2) for image in (annotated_image, visible_region, lr_image)
    )
    coordinate_size = np.tile(transcript.page_size, 2) if transcript.page_size else annotated_size
    box_scale = annotated_size / coordinate_size * lr_size / visible_size
    for text, box in transcript.lines:
        left, top, right, bottom = (round(edge) for edge in np.clip(box * box_scale, 0, lr_size).tolist())
        if left < right and top < bottom:
            yield text, (left, top, right, bottom)
