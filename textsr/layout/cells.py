"""Table cells that the detector missed, which are mostly single digits and dashes."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from textsr.imaging.geometry import Quad, box_to_quad, expand_quad
from textsr.imaging.transforms import Pixels, compute_contrast
from textsr.layout.columns import split_overlapping
from textsr.layout.foreground import find_bounds, sample_quad
from textsr.layout.rows import Extents

_MIN_CONTRAST_FRACTION = 0.25  # of the row's text; a thin stroke loses contrast at low resolution
_MIN_GLYPH_SIZE = 0.1  # line heights; smaller marks are noise
_MAX_DASH_THICKNESS, _MAX_DASH_OFFSET = 0.26, 0.2  # line heights; the offset is from the center of its row
_MIN_DASH_ELONGATION = 1.3  # the ratio of its standard deviations in x and y


def _isolate_glyphs(image: Pixels, window: Quad, min_contrast: float = 0) -> Pixels:
    """Return the contrast in `window`, zeroed outside its glyphs. What touches its border is a rule or a neighbor."""
    contrast = compute_contrast(sample_quad(image, window))
    foreground = contrast > max(min_contrast, _MIN_CONTRAST_FRACTION * contrast.max())
    labels = cv2.connectedComponents(np.pad(foreground, 1, constant_values=True).astype(np.uint8))[1]
    return np.asarray(contrast * (foreground & (labels[1:-1, 1:-1] != labels[0, 0])), np.uint8)


def is_dash(image: Pixels, quad: Quad, line_height: float, *, is_likely: bool) -> bool:
    """Whether the only glyph in `quad` is a short horizontal stroke near its center.

    At low resolution a hyphen is almost a dot, so one that `is_likely` on other evidence need not be elongated.
    """
    glyphs = _isolate_glyphs(image, quad)
    if not (bounds := find_bounds(glyphs > 0)):
        return False
    left, top, right, bottom = np.divide(bounds, line_height)
    min_elongation = 1 if is_likely else _MIN_DASH_ELONGATION
    moments = cv2.moments(glyphs.astype(np.float32))
    return bool(
        abs(top + bottom - len(glyphs) / line_height) / 2 < _MAX_DASH_OFFSET
        and bottom - top < _MAX_DASH_THICKNESS
        and _MIN_GLYPH_SIZE <= right - left < 1
        and moments["mu20"] > min_elongation**2 * moments["mu02"]
    )


def find_missed_cells(image: Pixels, extents: Extents, rows: Sequence[list[int]], line_height: float) -> Iterator[Quad]:
    """Yield a quad for each empty cell of a table that has isolated foreground, with the contrast of its row's text."""
    max_cell_count = max(map(len, rows))
    full_rows = [row for row in rows if len(row) > max_cell_count / 2]
    columns = split_overlapping(extents, np.concatenate(full_rows))
    padding = 0.3 * line_height
    intervals = [(extents[column, 0].min() - padding, extents[column, 2].max() + padding) for column in columns]
    for row in rows:
        cells = extents[row]
        for left, right in intervals:
            if np.any((cells[:, 0] < right) & (cells[:, 2] > left)):
                continue
            neighbor = cells[np.abs(cells[:, 0] - left).argmin()]
            y = neighbor[[1, 3]].mean()
            text_contrast = compute_contrast(
                sample_quad(image, expand_quad(box_to_quad(tuple(neighbor)), padding, padding))
            ).max()
            window = box_to_quad((left, y - line_height / 2, right, y + line_height / 2))
            bounds = find_bounds(_isolate_glyphs(image, window, _MIN_CONTRAST_FRACTION * text_contrast) > 0)
            if not bounds or max(bounds[2] - bounds[0], bounds[3] - bounds[1]) < _MIN_GLYPH_SIZE * line_height:
                continue
            start, end = np.reshape(bounds, (2, 2)) + window[0]
            if not np.any(((extents[:, :2] < end) & (extents[:, 2:] > start)).all(1)):  # no other box holds it
                yield box_to_quad((start[0] - padding, window[0, 1], end[0] + padding, window[3, 1]))
