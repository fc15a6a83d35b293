"""PNG previews of samples, and grids that show images side by side."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from textsr.data.dataset import Sample
from textsr.imaging.text_statistics import measure_text
from textsr.imaging.transforms import Pixels, encode_png, rescale_image
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle

_CROP_HEIGHT_PX = 96  # in the low-resolution image
_CROP_WIDTH_PX = 160
_GRID_GAP_PX = 8
_GRID_COLOR = (200, 210, 225)
_HEADING_SIZE_PX = (200, 24)
_HEADING_FONT_PX = 18
_PREVIEW_LINE_HEIGHT_PX = 64
_MAX_PREVIEW_SIDE_PX = 900
_DISPLAY_SCALE = 4
_MAX_PREPROCESSING_SAMPLES = 6


def _crop_text_region(image: Pixels, lr_image: Pixels) -> Pixels:
    """Crop `image` to the window in which `lr_image` has the largest horizontal gradient. A line is not cropped."""
    lr_height, lr_width = lr_image.shape[:2]
    if lr_height <= _CROP_HEIGHT_PX:
        return image

    def sum_gradients(corner: tuple[int, int]) -> int:
        top, left = corner
        window = lr_image[top : top + _CROP_HEIGHT_PX, left : left + _CROP_WIDTH_PX]
        return int(np.abs(np.diff(window.astype(np.int16), axis=1)).sum())

    corners = [
        (top, left)
        for top in range(0, lr_height - _CROP_HEIGHT_PX, _CROP_HEIGHT_PX // 2)
        for left in range(0, max(1, lr_width - _CROP_WIDTH_PX), _CROP_WIDTH_PX // 2)
    ]
    top, left = max(corners, key=sum_gradients)
    scale = image.shape[0] / lr_height
    rows = slice(round(scale * top), round(scale * (top + _CROP_HEIGHT_PX)))
    columns = slice(round(scale * left), round(scale * (left + _CROP_WIDTH_PX)))
    return image[rows, columns]


def encode_preview(image: Pixels) -> bytes:
    """Return `image` as a PNG for the report. A line is upscaled, and a large page is downscaled."""
    line_scale = max(1, _PREVIEW_LINE_HEIGHT_PX // len(image))
    return encode_png(rescale_image(image, min(line_scale, _MAX_PREVIEW_SIDE_PX / max(image.shape))))


def encode_image_grid(rows: Sequence[Sequence[Pixels]]) -> bytes:
    """Return a PNG that shows the images of `rows` in a grid. A row may have fewer images than another."""
    column_count = max(map(len, rows))
    widths = [
        max(row[column].shape[1] for row in rows if column < len(row)) + _GRID_GAP_PX for column in range(column_count)
    ]
    heights = [max(image.shape[0] for image in row) + _GRID_GAP_PX for row in rows]
    grid = Image.new("RGB", (sum(widths) + _GRID_GAP_PX, sum(heights) + _GRID_GAP_PX), _GRID_COLOR)
    for row_index, row in enumerate(rows):
        for column, image in enumerate(row):
            position = _GRID_GAP_PX + sum(widths[:column]), _GRID_GAP_PX + sum(heights[:row_index])
            grid.paste(Image.fromarray(image), position)
    return encode_png(np.asarray(grid))


def _render_heading(text: str) -> Pixels:
    image = Image.new("RGB", _HEADING_SIZE_PX, _GRID_COLOR)
    ImageDraw.Draw(image).text((0, 0), text, "black", font_size=_HEADING_FONT_PX)
    return np.asarray(image)


def _preprocess_for_display(lr_image: Pixels, bundle: ReaderBundle) -> Pixels:
    """Return the primary engine's input, upscaled for display if the preprocessor does not upscale it."""
    preprocessed = Reader(bundle).preprocess_image(lr_image, measure_text(lr_image).layout, bundle.spec.primary_branch)
    if preprocessed.scale > 1:
        return preprocessed.image
    return rescale_image(preprocessed.image, _DISPLAY_SCALE, "bilinear")


def encode_preprocessing_grid(samples: Sequence[Sample], bundle: ReaderBundle) -> bytes:
    """Return a PNG of the first few `samples`, each beside the image that the primary engine of `bundle` receives."""
    rows = [[_render_heading("Input, upscaled"), _render_heading("After the enhancer")]]
    for sample in samples[:_MAX_PREPROCESSING_SAMPLES]:
        lr_image = sample.lr_image
        crop = _crop_text_region(lr_image, lr_image)
        rows.append([rescale_image(crop, _DISPLAY_SCALE), _preprocess_for_display(crop, bundle)])
    return encode_image_grid(rows)


def encode_dataset_grid(samples: Sequence[Sample], scale: int) -> bytes:
    """Return a PNG of `samples` upscaled by `scale`, each beside its high-resolution image if it has one."""
    rows = []
    for sample in samples:
        lr_image, hr_image = sample.lr_image, sample.hr_image
        row = [rescale_image(_crop_text_region(lr_image, lr_image), scale)]
        if hr_image is not None:
            row.append(_crop_text_region(hr_image, lr_image))
        rows.append(row)
    return encode_image_grid(rows)
