"""The crops for labels that have line boxes, found with the text detector and no recognition."""

from collections.abc import Sequence

import numpy as np

from textsr.data.dataset import LabeledLine
from textsr.imaging.geometry import Quad, box_to_quad, get_quad_size, map_to_page

_MIN_COVERED_FRACTION = 0.5  # of a label's width, for a detected line to give its height and slope
# In detected line heights.
_MAX_CENTER_DISTANCE = 0.5
_MAX_END_DISTANCE = 0.7  # within which the detected end of a line is kept


def is_horizontal(line: LabeledLine) -> bool:
    """Return whether the box of `line` can hold its text in one horizontal line."""
    left, top, right, bottom = line.box
    return bottom > top and right > left and (len(line.text) <= 2 or right - left > bottom - top)


def fit_label_quad(line: LabeledLine, detected_quads: Sequence[Quad]) -> Quad:
    """Return the quad in which to crop `line`: its box, with the height and slope of the detected line there, if any.

    A recognizer is trained on the detector's geometry because inference uses it. The label decides where the line
    ends, since the detector may split a line or join two.
    """
    left, top, right, bottom = line.box
    best_quad, best_distance = box_to_quad(line.box), _MAX_CENTER_DISTANCE
    for quad in detected_quads:
        (start_x, start_y), (end_x, end_y) = quad[[0, 3]].mean(0), quad[[1, 2]].mean(0)
        if min(right, end_x) - max(left, start_x) < _MIN_COVERED_FRACTION * (right - left):
            continue
        height = get_quad_size(quad)[1]
        center_y = start_y + (end_y - start_y) * ((left + right) / 2 - start_x) / (end_x - start_x)
        if (distance := abs(center_y - (top + bottom) / 2) / height) < best_distance:
            detected_ends, label_ends = np.array([start_x, end_x]), np.array([left, right])
            ends = np.where(abs(detected_ends - label_ends) < _MAX_END_DISTANCE * height, detected_ends, label_ends)
            start, end = (ends - start_x) / (end_x - start_x)
            best_quad, best_distance = map_to_page(quad, box_to_quad((start, 0, end, 1))), distance
    return best_quad
