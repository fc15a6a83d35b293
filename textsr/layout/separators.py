"""Rules and gutters in the deskewed frame, and splitting text boxes at them.

Lengths are in line heights unless a name says otherwise. A line height, that of a text box, is about 1.4 em.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Quad, box_to_quad, get_quad_size, map_to_page
from textsr.imaging.transforms import Pixels
from textsr.layout.boxes import TextBox
from textsr.layout.foreground import LOW_CONTRAST_FRACTION, compute_foreground, find_runs, sample_quad
from textsr.layout.frame import Matrix, transform_points

SeparatorMap = NDArray[np.uint16]  # for each pixel, the length in pixels of the separator through it, or 0

_MIN_RULE_LENGTH = 2.5  # also relative to the height of a box that it splits
_MAX_RULE_THICKNESS = 0.4
_MIN_RULE_CONTRAST = 24  # gray levels
_MAX_CROSSED_FRACTION = 0.6  # of the lines beside a rule
_MIN_WORD_GAP = 0.2
_ALIGNMENT_TOLERANCE = 0.25  # between the left edges of the lines beside a gutter
_GUTTER_OVERHANG = 1.3  # beyond the first and last of those lines
_MIN_COLUMN_WIDTH = 3  # of the text on each side of a narrow gutter
_END_ZONE = 1.0  # a separator this near an end of a box clips it; any other splits it


class _GutterClass(NamedTuple):
    """The narrower a gutter, the more lines must confirm it, since word gaps also align by chance."""

    min_width: float
    min_word_gaps: float  # its width, relative to the page's median word gap
    min_line_count: int
    min_clearance: float = 0  # of background beyond its first and last lines; a river within a paragraph has none


_GUTTER_CLASSES = (
    _GutterClass(0.9, 2.5, 3),
    _GutterClass(0.55, 1.6, 5),
    _GutterClass(0.55, 1.1, 4, 1.2),
    _GutterClass(0.35, 1.0, 12),
)


def find_rules(image: Pixels, line_height: float, *, vertical: bool) -> SeparatorMap:
    """Find thin, straight ridges that are darker than their surroundings, by black top-hat and opening."""

    def make_kernel(length: float, thickness: float) -> NDArray[np.uint8]:
        return np.ones([int(side) | 1 for side in ((length, thickness) if vertical else (thickness, length))], np.uint8)

    ridges = cv2.morphologyEx(image, cv2.MORPH_BLACKHAT, make_kernel(1, max(3, _MAX_RULE_THICKNESS * line_height)))
    mask = cv2.morphologyEx(
        (ridges > _MIN_RULE_CONTRAST).astype(np.uint8),
        cv2.MORPH_OPEN,
        make_kernel(_MIN_RULE_LENGTH * line_height, 1),
        borderType=cv2.BORDER_CONSTANT,
        borderValue=0,
    )
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, make_kernel(line_height, 1))
    separators = np.zeros(image.shape, np.uint16)
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        length = cv2.boundingRect(contour)[3 if vertical else 2]
        cv2.drawContours(separators, [contour], 0, min(length, 2**16 - 1), cv2.FILLED)
    return separators


def remove_creases(rules: SeparatorMap, kernel_mask: NDArray[np.uint8], line_height: float) -> None:
    """Erase each vertical rule that most of the text beside it runs through: a fold, or a scanner's streak."""
    offset = round(line_height)
    for left, top, right, bottom in list_rules(rules).astype(int):
        window = slice(top, bottom + 1), slice(left, right + 1)
        ys, xs = np.nonzero(rules[window])
        on_left, on_rule, on_right = (
            kernel_mask[top + ys, np.clip(left + xs + shift, 0, rules.shape[1] - 1)].sum()
            for shift in (-offset, 0, offset)
        )
        if on_rule > _MAX_CROSSED_FRACTION * max(on_left, on_right):
            rules[window] = 0


def list_rules(rules: SeparatorMap) -> NDArray[np.float64]:
    """Return the left, top, right and bottom of each rule."""
    contours = cv2.findContours((rules > 0).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    return np.array([[*contour.min(0)[0], *contour.max(0)[0]] for contour in contours], float).reshape(-1, 4)


def _get_center_strip(quad: Quad, left: float = 0, right: float = 1) -> Quad:
    return map_to_page(quad, box_to_quad((left, 0.25, right, 0.75)))


def add_gutters(separators: SeparatorMap, image: Pixels, boxes: Sequence[TextBox], line_height: float) -> None:
    """Draw into `separators` each vertical strip of background that crosses a box and has aligned text on its right."""
    occupancy = np.zeros(image.shape, np.uint8)
    words, gaps = [], []  # a word is its left edge's x and y, and the width of its line on each side of that edge
    for quad, _ in boxes:
        width, height = get_quad_size(quad)
        foreground = compute_foreground(sample_quad(image, quad), LOW_CONTRAST_FRACTION)
        margin = len(foreground) // 4
        runs = find_runs(foreground[margin : len(foreground) - margin].any(0), _MIN_WORD_GAP * height)
        gaps += (runs[1:, 0] - runs[:-1, 1]).tolist()
        for start, end in runs:
            strip = _get_center_strip(quad, start / width, (end - 1) / width)
            cv2.fillConvexPoly(occupancy, strip.round().astype(np.int32), 1)
            words.append((*strip[[0, 3]].mean(0), start - runs[0, 0], runs[-1, 1] - start))
    if not gaps:
        return
    xs, ys, left_widths, right_widths = np.array(sorted(words)).T
    tolerance = _ALIGNMENT_TOLERANCE * line_height
    firsts, lasts = np.searchsorted(xs, xs - tolerance), np.searchsorted(xs, xs + tolerance)
    for gutter_class in _GUTTER_CLASSES:
        width = max(gutter_class.min_width * line_height, gutter_class.min_word_gaps * float(np.median(gaps)))
        blocked = cv2.dilate(occupancy, np.ones((1, max(1, round(width - tolerance / 2))), np.uint8))
        min_side_width = 0 if gutter_class is _GUTTER_CLASSES[0] else _MIN_COLUMN_WIDTH * line_height
        for index in np.flatnonzero(np.minimum(left_widths, right_widths) > min_side_width):
            x, y = np.clip(
                (xs[index] - width / 2 - tolerance / 4, ys[index]), 0, np.array(image.shape[::-1]) - 1
            ).astype(int)
            if blocked[y, x] or separators[y, x]:
                continue
            obstacles = np.concatenate([[0], np.flatnonzero(blocked[:, x]), [len(blocked)]])
            top, bottom = obstacles[np.searchsorted(obstacles, y, "right") - 1 :][:2]
            aligned_ys = ys[firsts[index] : lasts[index]]
            aligned_ys = aligned_ys[(aligned_ys > top) & (aligned_ys < bottom)]
            if len(aligned_ys) < gutter_class.min_line_count:
                continue
            clearance = min(
                aligned_ys.min() - top if top else np.inf,
                bottom - aligned_ys.max() if bottom < len(blocked) else np.inf,
            )
            if clearance >= gutter_class.min_clearance * line_height:
                top = int(max(top, aligned_ys.min() - _GUTTER_OVERHANG * line_height))
                bottom = int(min(bottom, aligned_ys.max() + _GUTTER_OVERHANG * line_height))
                length = np.clip(bottom - top, 1.5 * _MIN_RULE_LENGTH * line_height, 2**16 - 1)
                separators[top:bottom, max(0, x - 1) : x + 1] = length


def _find_crossings(separators: SeparatorMap, quad: Quad) -> NDArray[np.float64]:
    """Return the (start, end) of each separator that crosses `quad`, in pixels from its left edge."""
    width, height = get_quad_size(quad)
    lengths = sample_quad(separators, quad, (1, max(1, round(width))))[0]
    return find_runs(lengths >= _MIN_RULE_LENGTH * height).astype(np.float64)


def erase_crossings(mask: NDArray[np.uint8], to_mask: Matrix, separators: SeparatorMap, quad: Quad) -> None:
    """Erase the kernel `mask` where a separator crosses `quad`, which splits its kernel in two."""
    width, height = get_quad_size(quad)
    for x in _find_crossings(separators, quad).mean(1):
        if _END_ZONE * height < x < width - _END_ZONE * height:
            segment = map_to_page(quad, np.array([[x / width, 0.1], [x / width, 0.9]]))
            start, end = transform_points(to_mask, segment).round().astype(int).tolist()
            cv2.line(mask, start, end, 0, 2)


def clip_box(separators: SeparatorMap, box: TextBox) -> TextBox:
    """Shorten `box` so that it excludes the separators in its padding."""
    width, height = get_quad_size(box.quad)
    end_zone = min(_END_ZONE * height, width / 3)
    crossings = _find_crossings(separators, box.quad)
    left = max((end + 0.5 for start, end in crossings if start < end_zone and end < width / 2), default=0)
    right = min(
        (start - 0.5 for start, end in crossings if end > width - end_zone and start > width / 2), default=width
    )
    return box._replace(quad=map_to_page(box.quad, box_to_quad((left / width, 0, right / width, 1))))
