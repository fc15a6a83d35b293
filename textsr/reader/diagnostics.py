"""Warnings about text that is missing from a page's result, or that may be wrong."""

import logging
from collections.abc import Sequence

import numpy as np

from textsr.imaging.geometry import get_quad_size
from textsr.ocr.text import Line
from textsr.reader.results import PageText

logger = logging.getLogger(__name__)

_MIN_LINE_HEIGHT_PX = 13.5  # the height of a line's box, which is about 1.4 em
_MIN_SMALL_TEXT_CONFIDENCE = 0.8  # the length-weighted mean, over the small lines, of their mean word confidence
_MIN_SMALL_TEXT_FRACTION = 0.25  # a fraction of the total line length


def _describe_unread_lines(line_count: int, lang: str) -> str:
    noun = "lines" if line_count > 1 else "line"
    return (
        f"{line_count} detected {noun} could not be read, in whole or in part. "
        f"If the script is not that of --lang {lang}, name its language, as in --lang heb."
    )


def _describe_small_text(lines: Sequence[Line]) -> str | None:
    """Return a warning if much of `lines` is both small and low-confidence, and otherwise None.

    Size alone is not enough, because unblurred text is recognized at sizes at which blurred text is not.
    """
    widths, heights = np.reshape([get_quad_size(line.corners) for line in lines], (-1, 2)).T
    lengths = widths / np.maximum(1, heights)  # proportional to the character counts, whether read or not
    small_lengths = lengths * (heights < _MIN_LINE_HEIGHT_PX)
    if small_lengths.sum() <= _MIN_SMALL_TEXT_FRACTION * lengths.sum():
        return None
    confidences = [np.mean([token.confidence for token in line.tokens] or 0) for line in lines]
    if np.average(confidences, weights=small_lengths) >= _MIN_SMALL_TEXT_CONFIDENCE:
        return None
    height = np.median(heights[small_lengths > 0])
    return (
        f"The text is too small to read reliably: its lines are {height:.0f} pixels high. "
        "Check the result, or scan at a higher resolution."
    )


def build_warnings(lines: Sequence[Line], unread_lines: Sequence[Line], lang: str) -> list[str]:
    """Return the warnings for a page's recognized `lines`, and its `unread_lines`, which were not fully recognized."""
    warnings = [_describe_unread_lines(len(unread_lines), lang)] if unread_lines else []
    small_text_warning = _describe_small_text([*lines, *(line for line in unread_lines if not line.tokens)])
    return warnings + ([small_text_warning] if small_text_warning else [])


def log_warnings(page: PageText) -> None:
    """Log the warnings of `page`. Only user-facing interfaces call this, since scoring reads each page many times."""
    prefix = f"{page.source}, page {page.page}: " if page.source else ""
    for warning in page.warnings:
        logger.warning("%s%s", prefix, warning)
