"""Reading order of regions: an XY-cut that cuts only at gutters between columns of prose, the tallest first.

Lengths are in line heights unless a name says otherwise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textsr.layout.rows import Extents, Indices
from textsr.layout.skew import compute_profile_sharpness

_MIN_PROSE_LINE_COUNT = 3
_MIN_INDEPENDENT_LINE_COUNT = 6  # on each side, for their misalignment to be evidence
_MIN_PROSE_WIDTH = 5
_FULL_LINE_FRACTION = 0.75  # of its column's width
_EDGE_TOLERANCE = 0.5  # by which a line may overhang a gutter
_MAX_SHEAR = 0.05
_ROW_TOLERANCE = 0.25  # between the centers of aligned cells
_ALIGNED_FRACTION = 0.8  # of the lines on one side that share a row with the other side, in a table
_UNALIGNED_FRACTION = 0.5
_MIN_TABLE_PITCH = 1.05  # between rows; prose is set tighter
_LOWERCASE_FRACTION = 0.3  # of the lines of running text, which begin within a sentence
_MIN_HEADER_GAP = 0.9
_MIN_SECTION_GAP = 3


class _Cut(NamedTuple):
    left: Indices
    right: Indices
    top: float
    bottom: float


def _remove_shear(extents: Extents, rules: Extents, line_height: float) -> tuple[Extents, Extents]:
    """Make the edges of columns vertical. On a warped page they are not perpendicular to the lines."""
    long_lines = extents[extents[:, 2] - extents[:, 0] >= _MIN_PROSE_WIDTH * line_height]
    if len(long_lines) < 4 * _MIN_PROSE_LINE_COUNT:
        return extents, rules
    shear = max(
        sorted(np.linspace(-_MAX_SHEAR, _MAX_SHEAR, 41), key=abs),
        key=lambda shear: sum(
            compute_profile_sharpness(long_lines[:, edge] - shear * long_lines[:, 1], line_height / 4)
            for edge in (0, 2)
        ),
    )
    return extents - shear * extents[:, 1:2] * [1, 0, 1, 0], rules - shear * rules[:, 1:2] * [1, 0, 1, 0]


@dataclass(frozen=True)
class _ColumnFinder:
    extents: Extents
    texts: Sequence[str]
    horizontal_rules: Extents
    vertical_rules: Extents
    line_height: float

    def get_widths(self, indices: Indices) -> NDArray[np.float64]:
        return np.asarray((self.extents[indices, 2] - self.extents[indices, 0]) / self.line_height)

    def get_centers(self, indices: Indices) -> NDArray[np.float64]:
        return np.asarray((self.extents[indices, 1] + self.extents[indices, 3]) / 2 / self.line_height)

    def find_cut(self, indices: Indices) -> _Cut | None:
        """Return the tallest gutter that separates columns, as opposed to the cells of a table."""
        cuts = [self.trim_cut(cut) for x in self.find_left_edges(indices) for cut in self.find_gutters(indices, x)]
        cuts.sort(key=lambda cut: (round((cut.top - cut.bottom) / self.line_height), len(cut.left)))
        return next((cut for cut in cuts if self.is_column_boundary(cut)), None)

    def find_left_edges(self, indices: Indices) -> list[float]:
        """Return the x at which long lines begin, one for each cluster."""
        lefts = np.sort(self.extents[indices[self.get_widths(indices) >= _MIN_PROSE_WIDTH], 0])
        bins = np.round(lefts / (_EDGE_TOLERANCE * self.line_height))
        return [float(np.median(lefts[bins == value])) for value in np.unique(bins)]

    def find_gutters(self, indices: Indices, x: float) -> Iterator[_Cut]:
        """Yield the boxes on each side of `x`, for each interval between the boxes and rules that cross it."""
        tolerance = _EDGE_TOLERANCE * self.line_height
        boxes = np.concatenate([self.extents[indices], self.horizontal_rules])
        crossing = boxes[(boxes[:, 0] < x - 2 * tolerance) & (boxes[:, 2] > x + tolerance)]
        crossing_ys = np.sort(crossing[:, [1, 3]].mean(1))
        is_left = self.extents[indices][:, [0, 2]].mean(1) < x
        is_free = (self.extents[indices, 0] >= x - 2 * tolerance) | (self.extents[indices, 2] <= x + tolerance)
        intervals = np.searchsorted(crossing_ys, self.get_centers(indices) * self.line_height)
        for interval in np.intersect1d(intervals[is_free & is_left], intervals[is_free & ~is_left]):
            is_inside = is_free & (intervals == interval)
            if is_inside.sum() > _MIN_PROSE_LINE_COUNT:
                yield self.make_cut(indices[is_inside & is_left], indices[is_inside & ~is_left])

    def make_cut(self, left: Indices, right: Indices) -> _Cut:
        ys = self.get_centers(np.concatenate([left, right])) * self.line_height
        return _Cut(left, right, float(ys.min()), float(ys.max()))

    def trim_cut(self, cut: _Cut) -> _Cut:
        """Exclude a title, header or footer that does not cross the gutter, but that background sets off."""
        indices = np.concatenate([cut.left, cut.right])
        indices = indices[np.argsort(self.extents[indices, 1])]
        gaps = (self.extents[indices[1:], 1] - np.maximum.accumulate(self.extents[indices[:-1], 3])) / self.line_height
        row_groups = np.split(indices, np.flatnonzero(gaps >= _MIN_HEADER_GAP) + 1)
        for end in (0, -1):
            while len(row_groups) > 1 and self.is_header(row_groups[end], cut):
                row_groups.pop(end)
        kept = np.concatenate(row_groups)
        left, right = cut.left[np.isin(cut.left, kept)], cut.right[np.isin(cut.right, kept)]
        return self.make_cut(left, right) if len(left) and len(right) else cut

    def is_header(self, indices: Indices, cut: _Cut) -> bool:
        """Headings above both columns belong to them, unless they hold a page number or a date."""
        if np.ptp(self.get_centers(indices)) > 1.5:
            return False
        is_one_sided = len(set(np.isin(indices, cut.left))) == 1
        has_number = any(word.strip(".,-").isdigit() for index in indices for word in self.texts[index].split()[-1:])
        return is_one_sided or has_number

    def get_adjacent_column(self, side: Indices, *, is_left: bool) -> Indices:
        """Return the boxes of `side` that have no other box of their row between them and the gutter."""
        order = side[np.argsort(self.get_centers(side), kind="stable")]
        rows = np.split(order, np.flatnonzero(np.diff(self.get_centers(order)) > 2 * _ROW_TOLERANCE) + 1)
        edge = self.extents[side, 2].max() if is_left else self.extents[side, 0].min()
        distances = np.abs(self.extents[:, 2 if is_left else 0] - edge)
        return np.array([row[distances[row].argmin()] for row in rows])

    def select_full_lines(self, indices: Indices) -> Indices:
        widths = self.get_widths(indices)
        return indices[widths >= max(_MIN_PROSE_WIDTH, _FULL_LINE_FRACTION * np.percentile(widths, 80))]

    def is_prose(self, side: Indices) -> bool:
        """Most of its text is in long lines. Their widths may differ, as `side` may hold several columns."""
        widths = self.get_widths(side)
        is_long = widths >= _MIN_PROSE_WIDTH
        return bool(is_long.sum() >= _MIN_PROSE_LINE_COUNT and widths[is_long].sum() > 0.6 * widths.sum())

    def is_running_text(self, indices: Indices) -> bool:
        initials = [self.texts[index][:1] for index in indices]
        return sum(initial.islower() for initial in initials) >= _LOWERCASE_FRACTION * len(initials)

    def compute_aligned_fraction(self, indices: Indices, others: Indices) -> float:
        """Return the fraction of `indices` that share a row with one of `others`."""
        centers, other_centers = self.get_centers(indices), np.sort(self.get_centers(others))
        firsts, lasts = (np.searchsorted(other_centers, centers + sign * _ROW_TOLERANCE) for sign in (-1, 1))
        return float(np.mean(lasts > firsts))

    def has_short_column(self, cut: _Cut, lines: Indices) -> bool:
        """Whether most of `lines` share a row with a cell of one column of short cells, such as dates or amounts."""
        indices = np.concatenate([cut.left, cut.right])
        short = indices[self.get_widths(indices) < _MIN_PROSE_WIDTH]
        return any(
            self.compute_aligned_fraction(lines, column) >= 0.7 for column in split_overlapping(self.extents, short)
        )

    def has_rule(self, cut: _Cut) -> bool:
        """Whether a vertical rule runs along most of the gutter."""
        _, tops, _, bottoms = self.vertical_rules.T
        xs, tolerance = self.vertical_rules[:, [0, 2]].mean(1), _EDGE_TOLERANCE * self.line_height
        is_between = (xs > self.extents[cut.left, 2].max() - tolerance) & (
            xs < self.extents[cut.right, 0].min() + tolerance
        )
        lengths = np.minimum(bottoms, cut.bottom) - np.maximum(tops, cut.top)
        return bool(lengths[is_between].clip(0).sum() > (cut.bottom - cut.top) / 2)

    def is_column_boundary(self, cut: _Cut) -> bool:
        (left_top, left_bottom), (right_top, right_bottom) = (
            np.percentile(self.get_centers(side), [0, 100]) for side in (cut.left, cut.right)
        )
        if min(left_bottom, right_bottom) - max(left_top, right_top) < -_ROW_TOLERANCE:
            return False
        sides = cut.left, cut.right
        prose_sides = [side for side in sides if self.is_prose(side)]
        left, right = (self.get_adjacent_column(side, is_left=side is cut.left) for side in sides)
        fewer, more = sorted((left, right), key=len)
        aligned_fraction = self.compute_aligned_fraction(fewer, more)
        if aligned_fraction < _ALIGNED_FRACTION and len(fewer) >= _MIN_PROSE_LINE_COUNT and self.has_rule(cut):
            return True
        if not prose_sides:
            return False
        is_running_text = self.is_running_text(np.concatenate([left, right]))
        if len(prose_sides) == 1:
            if prose_sides[0] is cut.left and len(right) < _MIN_PROSE_LINE_COUNT:  # the last column is nearly empty
                is_top_aligned = abs(left_top - right_top) < _ROW_TOLERANCE
                return bool(
                    is_top_aligned
                    and is_running_text
                    and len(self.select_full_lines(left)) > 0.6 * len(left)
                    and self.get_widths(right).max() > 0.6 * np.median(self.get_widths(left))
                )
            prose = left if prose_sides[0] is cut.left else right
            has_enough_lines = len(fewer) >= max(_MIN_INDEPENDENT_LINE_COUNT, 0.6 * len(more))
            return aligned_fraction < _UNALIGNED_FRACTION and has_enough_lines and self.is_running_text(prose)
        if aligned_fraction < _ALIGNED_FRACTION:
            return True
        if self.has_short_column(cut, more):
            return False
        if is_running_text:
            return True
        is_ragged = min(len(self.select_full_lines(side)) / len(side) for side in (left, right)) < 0.5
        is_widely_spaced = np.median(np.diff(self.get_centers(more))) >= _MIN_TABLE_PITCH if len(more) > 1 else False
        return not (is_ragged or (is_widely_spaced and len(fewer) == len(more)))


def split_overlapping(extents: Extents, indices: Indices) -> list[Indices]:
    """Partition `indices` into groups whose horizontal intervals overlap, from left to right."""
    order = indices[np.argsort(extents[indices, 0], kind="stable")]
    is_start = extents[order[1:], 0] > np.maximum.accumulate(extents[order[:-1], 2])
    return np.split(order, np.flatnonzero(is_start) + 1) if len(order) else []


def order_regions(extents: Extents, texts: Sequence[str], rules: Extents, line_height: float) -> Iterator[Indices]:
    """Partition the boxes into regions in reading order. Each region is to be read row by row."""
    extents, rules = _remove_shear(extents, rules, line_height)
    is_horizontal = rules[:, 2] - rules[:, 0] > rules[:, 3] - rules[:, 1]
    finder = _ColumnFinder(extents, texts, rules[is_horizontal], rules[~is_horizontal], line_height)
    stack = [np.arange(len(extents))]
    while stack:
        indices = stack.pop()
        if cut := finder.find_cut(indices):
            others = np.setdiff1d(indices, np.concatenate([cut.left, cut.right]))
            is_above = finder.get_centers(others) * line_height <= cut.top
            stack += [others[~is_above], cut.right, cut.left, others[is_above]]
        elif len(indices):
            yield indices
