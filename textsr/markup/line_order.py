"""The reading order of a region's lines. Editors append a line that is drawn later, wherever it lies in the region."""

import heapq
from collections.abc import Sequence

import numpy as np

from textsr.markup.types import MarkupLine

_MAX_SORTED_LINES = 3000  # the comparison takes quadratic memory
_MIN_HORIZONTAL_OVERLAP = 0.5  # of the narrower line's width
_MIN_VERTICAL_DISTANCE = 0.5  # between centers, as a fraction of the smaller height


def sort_lines(lines: Sequence[MarkupLine]) -> tuple[MarkupLine, ...]:
    """Return `lines` with each after all those directly above it, and otherwise in the given order.

    This is a stable topological sort, so columns and table rows stay as they are listed. Lines that mostly run
    upward, as on an inverted page, or vertically are not reordered.
    """
    if not 1 < len(lines) <= _MAX_SORTED_LINES or not all(line.box for line in lines):
        return tuple(lines)
    left, top, right, bottom = np.array([line.box for line in lines]).T
    width, height, center = abs(right - left), abs(bottom - top), (top + bottom) / 2
    overlap = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    # `is_above[i, j]` means that line i must precede line j.
    is_above = (overlap > _MIN_HORIZONTAL_OVERLAP * np.minimum.outer(width, width)) & (
        center - center[:, None] > _MIN_VERTICAL_DISTANCE * np.minimum.outer(height, height)
    )
    if width.sum() < height.sum() or is_above.diagonal(-1).sum() > is_above.diagonal(1).sum():
        return tuple(lines)
    predecessor_counts = is_above.sum(0)
    ready_indices = np.flatnonzero(predecessor_counts == 0).tolist()
    sorted_lines = []
    while ready_indices:
        index = heapq.heappop(ready_indices)
        sorted_lines.append(lines[index])
        predecessor_counts -= is_above[index]
        for successor in np.flatnonzero(is_above[index] & (predecessor_counts == 0)).tolist():
            heapq.heappush(ready_indices, successor)
    return tuple(sorted_lines)
