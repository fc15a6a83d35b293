"""Recovery of the lines that Tesseract's layout analysis misses."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from textsr.imaging.geometry import Quad, compute_intersection_area, get_quad_size, quad_to_box
from textsr.ocr.text import Line

# On a shorter page, automatic segmentation mistakes the gaps between words for gaps between columns.
_MAX_SHORT_PAGE_LINE_HEIGHTS = 14
_LINE_HEIGHT_PERCENTILE = 75
_MIN_BLOCK_SCORE_RATIO = 1.1
_MIN_COVERED_FRACTION = 0.3  # of a detected line's box, by the boxes of recognized lines
_MIN_MEAN_CONFIDENCE = 0.6  # over the words of a line that is counted or added


def _is_confident(line: Line) -> bool:
    return bool(line.tokens) and float(np.mean([token.confidence for token in line.tokens])) >= _MIN_MEAN_CONFIDENCE


def _count_weighted_characters(lines: Sequence[Line]) -> float:
    """Return the number of characters in the confident `lines`, each weighted by the confidence of its word."""
    return sum(len(token.text) * token.confidence for line in lines if _is_confident(line) for token in line.tokens)


def is_short_page(lines: Sequence[Line], page_height_px: int) -> bool:
    """Return whether `lines` is empty, or `page_height_px` holds too few of them for automatic segmentation."""
    if not lines:
        return True
    line_height_px = float(np.percentile([get_quad_size(line.corners)[1] for line in lines], _LINE_HEIGHT_PERCENTILE))
    return page_height_px <= _MAX_SHORT_PAGE_LINE_HEIGHTS * line_height_px


def select_segmentation(auto_lines: list[Line], block_lines: list[Line]) -> list[Line]:
    """Choose between Tesseract's output for one page in PSM 3 (`auto_lines`) and PSM 6 (`block_lines`).

    Return `block_lines` if its confidence-weighted character count exceeds that of `auto_lines` by a factor of
    `_MIN_BLOCK_SCORE_RATIO`; otherwise return `auto_lines`.
    """
    required_score = _MIN_BLOCK_SCORE_RATIO * _count_weighted_characters(auto_lines)
    return block_lines if _count_weighted_characters(block_lines) > required_score else auto_lines


def is_covered(quad: Quad, lines: Sequence[Line]) -> bool:
    """Return whether the recognized `lines` overlap at least `_MIN_COVERED_FRACTION` of the detected `quad`."""
    box = quad_to_box(quad)
    covered_area = sum(compute_intersection_area(box, quad_to_box(line.corners)) for line in lines)
    return covered_area >= _MIN_COVERED_FRACTION * compute_intersection_area(box, box)


def _find_insertion_index(quad: Quad, lines: Sequence[Line]) -> int:
    """Return the index after the nearest of `lines` above `quad` that overlaps it horizontally, or 0 if none does."""
    left, top, right, _ = quad_to_box(quad)
    tops_above = {}
    for index, line in enumerate(lines):
        line_left, line_top, line_right, _ = quad_to_box(line.corners)
        if line_top < top and line_left < right and left < line_right:
            tops_above[index] = line_top
    return 1 + max(tops_above, key=tops_above.__getitem__, default=-1)


def recover_missed_lines(
    lines: list[Line], detected_quads: Sequence[Quad], recognize_line: Callable[[Quad], Line | None]
) -> list[Line]:
    """Return `lines` with the confident result of `recognize_line` for each of `detected_quads` that they miss.

    A recovered line follows the nearest line above it and joins its paragraph. The rows are renumbered.
    """
    lines = list(lines)
    for quad in sorted(detected_quads, key=lambda quad: quad[:, 1].mean()):
        recovered_line = None if is_covered(quad, lines) else recognize_line(quad)
        if recovered_line and _is_confident(recovered_line):
            index = _find_insertion_index(quad, lines)
            paragraph = lines[max(0, index - 1)].paragraph if lines else 1
            lines.insert(index, replace(recovered_line, paragraph=paragraph))
    return [replace(line, row=row) for row, line in enumerate(lines, 1)]
