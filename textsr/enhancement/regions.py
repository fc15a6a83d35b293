"""Finding the regions of a page that need the network, and preparing inverted ones for it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Box, get_image_box
from textsr.imaging.transforms import (
    Pixels,
    compute_contrast,
    estimate_background_level,
    is_light_on_dark,
    to_high_contrast_gray,
)


@dataclass(frozen=True)
class RegionThresholds:
    """The thresholds of this module. A name ends in its unit; levels are gray levels out of 255."""

    # Regions that are not blank
    min_mark_levels: int = 16  # the range within a block
    block_size_px: int = 4
    mark_padding_px: int = 3
    min_gap_blocks: tuple[int, int] = (2, 6)  # in y and x; skipping less saves less than a box's own border costs

    # Inverted panels
    min_panel_contrast_levels: int = 110
    min_panel_height_x_heights: float = 1.3
    min_panel_width_x_heights: float = 4
    min_panel_solidity: float = 0.5  # the fraction of a component's box, row or column that is panel
    min_panel_flat_fraction: float = 0.5  # of its pixels, within `min_mark_levels` of its own background
    max_panel_fill_fraction: float = 0.995  # a fuller panel has no text
    min_dark_fraction: float = 0.68  # of a panel, its border or a highlighted cell; even bold text covers less

    # Text that global binarization would lose
    min_cell_height_px: int = 4  # otherwise a cell is one x-height high
    cell_aspect_ratio: int = 2
    min_text_contrast_levels: int = 45  # less is show-through
    min_edges_per_row: float = 1.5  # in a cell that has text
    foreground_percentile: float = 10  # of the darkest levels of those cells
    binarization_fraction: float = 0.45  # of the page's contrast; about where an engine puts its threshold
    max_low_contrast_fraction: float = 0.54  # of the page's contrast; that threshold breaks up lighter strokes
    min_run_cells: int = 2
    region_dilation_cells: tuple[int, int] = (3, 5)  # the kernel's rows and columns

    # Small print
    min_small_print_contrast_levels: int = 90
    small_print_word_gap_px: int = 7
    small_print_height_px: tuple[int, int] = (5, 14)  # from ascenders to descenders
    max_small_print_x_heights: float = 0.85  # the same height, relative to the main text
    min_small_print_aspect_ratio: float = 8
    min_column_variation: float = 0.55  # the coefficient of variation of its column sums; a rule is uniform
    min_column_fill_fraction: float = 0.15  # of its height; a rule is thin
    small_print_padding_heights: float = 0.5


THRESHOLDS = RegionThresholds()


def find_nonblank_regions(gray: Pixels) -> list[Box]:
    """Return boxes that cover `gray` except for its margins, line gaps, empty columns and long rules."""
    import cv2

    block_px = THRESHOLDS.block_size_px
    if min(gray.shape) < block_px:
        return [get_image_box(gray)]

    def find_edges(row_count: int, column_count: int) -> NDArray[np.bool_]:
        ranges = cv2.morphologyEx(gray, cv2.MORPH_GRADIENT, np.ones((row_count, column_count), np.uint8))
        return np.asarray(ranges >= THRESHOLDS.min_mark_levels)

    # A rule varies in one direction only, and a letter in both.
    marks = (find_edges(1, block_px + 1) & find_edges(block_px + 1, 1)).astype(np.uint8)
    padded_marks = cv2.dilate(marks, np.ones((2 * THRESHOLDS.mark_padding_px + 1,) * 2, np.uint8))
    center_px = block_px // 2
    blocks = padded_marks[center_px::block_px, center_px::block_px] > 0
    row_gap, column_gap = THRESHOLDS.min_gap_blocks
    return [
        (block_px * left, block_px * top, block_px * right + center_px, block_px * bottom + center_px)
        for top, bottom in _find_runs(np.max(blocks, 1), row_gap)
        for left, right in _find_runs(np.max(blocks[top:bottom], 0), column_gap)
    ]


def _find_runs(mask: NDArray[np.bool_], min_gap: int) -> list[tuple[int, int]]:
    """Return the start and stop of each run in `mask`, bridging gaps shorter than `min_gap`."""
    indices = np.flatnonzero(mask)
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > min_gap) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if run.size]


def invert_panels(gray: Pixels, x_height: float) -> Pixels:
    """Give the flat, inverted rectangles in `gray` the page's polarity and background.

    The network would otherwise merge a panel's edge with any letter that touches it.
    """
    import cv2

    page_background = estimate_background_level(gray)
    foreground = (compute_contrast(gray) > THRESHOLDS.min_panel_contrast_levels).astype(np.uint8)
    components = cv2.connectedComponentsWithStats(foreground, connectivity=4)[2][1:]
    widths, heights, areas = components.T[2:]
    is_candidate = (
        (heights >= THRESHOLDS.min_panel_height_x_heights * x_height)
        & (widths >= THRESHOLDS.min_panel_width_x_heights * x_height)
        & (areas > THRESHOLDS.min_panel_solidity * widths * heights)
    )
    result = gray.copy()
    for x, y, width, height, _ in components[is_candidate].tolist():
        # Trim the letters that touch the panel from outside.
        component = foreground[y : y + height, x : x + width]
        rows, columns = (np.flatnonzero(component.mean(axis) > THRESHOLDS.min_panel_solidity) for axis in (1, 0))
        box = np.s_[y + rows[0] : y + rows[-1] + 1, x + columns[0] : x + columns[-1] + 1]
        offsets = gray[box].astype(np.int16) - estimate_background_level(gray[box])
        border = np.concatenate([*foreground[box][[0, -1]], *foreground[box].T[[0, -1]]])
        is_flat = np.mean(np.abs(offsets) < THRESHOLDS.min_mark_levels) > THRESHOLDS.min_panel_flat_fraction
        has_text = THRESHOLDS.min_dark_fraction < foreground[box].mean() < THRESHOLDS.max_panel_fill_fraction
        if is_flat and has_text and border.mean() > THRESHOLDS.min_dark_fraction:
            result[box] = (page_background - offsets).clip(0, 255)
    return result


def _split_cells(plane: Pixels, cell_height: int, cell_width: int) -> Pixels:
    """Return `plane` as (cell row, pixel row, cell column, pixel column)."""
    padded = np.pad(plane, ((0, -plane.shape[0] % cell_height), (0, -plane.shape[1] % cell_width)), "edge")
    return padded.reshape(len(padded) // cell_height, cell_height, -1, cell_width)


def _sum_cells(cells: NDArray[np.uint8] | NDArray[np.bool_]) -> NDArray[np.int32]:
    return np.asarray(cells.sum(1, dtype=np.int32).sum(2), np.int32)


def find_binarization_losses(pixels: Pixels, x_height: float) -> list[Box]:
    """Return the boxes of low-contrast, highlighted or inverted text in `pixels`, which one global threshold loses."""
    import cv2

    gray = to_high_contrast_gray(pixels)
    if is_light_on_dark(gray):
        pixels, gray = 255 - pixels, 255 - gray
    cell_height = max(THRESHOLDS.min_cell_height_px, round(x_height))
    cell_width = THRESHOLDS.cell_aspect_ratio * cell_height
    cells = _split_cells(gray, cell_height, cell_width)
    darkest = cells.min(1).min(2).astype(np.int32)
    cell_contrast = cells.max(1).max(2) - darkest
    gradients = np.asarray(cv2.absdiff(gray, np.roll(gray, 1, 1)), np.uint8)
    gradient_sums = _sum_cells(_split_cells(gradients, cell_height, cell_width))
    has_text = (cell_contrast >= THRESHOLDS.min_text_contrast_levels) & (
        gradient_sums >= THRESHOLDS.min_edges_per_row * cell_height * cell_contrast
    )
    if not has_text.any():
        return []

    background = estimate_background_level(gray)
    page_contrast = background - np.percentile(darkest[has_text], THRESHOLDS.foreground_percentile)
    is_low_contrast = background - darkest < THRESHOLDS.max_low_contrast_fraction * page_contrast
    # Tesseract binarizes each channel, and takes as foreground what is dark in any.
    channel_minimum = (
        gray if pixels.ndim == 2 else np.minimum(np.minimum(pixels[..., 0], pixels[..., 1]), pixels[..., 2])
    )
    threshold = estimate_background_level(channel_minimum) - THRESHOLDS.binarization_fraction * page_contrast
    dark_counts = _sum_cells(_split_cells(channel_minimum, cell_height, cell_width) < threshold)
    is_dark = dark_counts > THRESHOLDS.min_dark_fraction * cell_height * cell_width

    run_kernel = np.ones((1, THRESHOLDS.min_run_cells), np.uint8)
    is_lost = cv2.erode((has_text & (is_low_contrast | is_dark)).astype(np.uint8), run_kernel, borderValue=(0,)) > 0
    # A panel is included whole, or its dark border would remain around the text.
    dilated = cv2.dilate((is_lost | is_dark).astype(np.uint8), np.ones(THRESHOLDS.region_dilation_cells, np.uint8))
    _, labels, components, _ = cv2.connectedComponentsWithStats(dilated)
    return [
        (cell_width * x, cell_height * y, cell_width * (x + width), cell_height * (y + height))
        for x, y, width, height, _ in components[np.unique(labels[is_lost])].tolist()
    ]


def find_small_print(pixels: Pixels, x_height: float) -> list[Box]:
    """Return the boxes of the lines in `pixels` that are too small to read at the scale that suits `x_height`."""
    import cv2

    gray = to_high_contrast_gray(pixels)
    foreground = (compute_contrast(gray) > THRESHOLDS.min_small_print_contrast_levels).astype(np.uint8)
    lines = cv2.morphologyEx(foreground, cv2.MORPH_CLOSE, np.ones((1, THRESHOLDS.small_print_word_gap_px), np.uint8))
    min_height = min(THRESHOLDS.small_print_height_px)
    max_height = min(max(THRESHOLDS.small_print_height_px), THRESHOLDS.max_small_print_x_heights * x_height)
    boxes = []
    for x, y, width, height, _ in cv2.connectedComponentsWithStats(lines)[2][1:].tolist():
        if min_height <= height <= max_height and width >= THRESHOLDS.min_small_print_aspect_ratio * height:
            column_sums = foreground[y : y + height, x : x + width].sum(0)
            is_varied = column_sums.std() > THRESHOLDS.min_column_variation * column_sums.mean()
            if is_varied and column_sums.mean() > THRESHOLDS.min_column_fill_fraction * height:
                # The box spans the page, since separate words on the same line are too short to be found.
                padding = int(THRESHOLDS.small_print_padding_heights * height)
                boxes.append((0, max(0, y - padding), gray.shape[1], y + height + padding))
    return boxes
