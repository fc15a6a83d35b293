"""Grouping the boxes of one region into rows, and the rows into text blocks and tables."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from textsr.layout.blocks import BlockKind
from textsr.layout.boxes import measure_quads
from textsr.layout.frame import Points

Extents = NDArray[np.float64]  # (box, 4): left, top, right and bottom of the glyphs, in the deskewed frame
Indices = NDArray[np.intp]

GLYPH_HEIGHT_FRACTION = 0.6  # of a text box's height; the rest is padding
_MAX_ROW_OFFSET = 0.5  # line heights between the centers of two boxes in a row
_MIN_TABLE_ROW_COUNT = 3
_MAX_ROW_PITCH = 2.2  # line heights
_MIN_CELL_GAP = 0.2  # line heights


def compute_extents(quads: Points) -> Extents:
    """Return axis-aligned extents without the detector's padding. A line's slope does not add to its height."""
    sizes = measure_quads(list(quads))
    directions = np.abs(quads[:, 1] - quads[:, 0])
    sizes = np.where(directions[:, :1] >= directions[:, 1:], sizes, sizes[:, ::-1])
    radii = (sizes - (1 - GLYPH_HEIGHT_FRACTION) * sizes.min(1, keepdims=True)) / 2
    return np.concatenate([quads.mean(1) - radii, quads.mean(1) + radii], 1)


def group_rows(extents: Extents, indices: Indices) -> list[list[int]]:
    """Sweep from top to bottom. Each row is sorted from left to right."""
    lefts, tops, rights, bottoms = extents[indices].T
    centers, heights = (tops + bottoms) / 2, (bottoms - tops) / GLYPH_HEIGHT_FRACTION
    rows: list[list[int]] = []
    for index in np.argsort(centers, kind="stable").tolist():
        row = rows[-1] if rows else []
        if (
            row
            and centers[index] - centers[row].mean() < _MAX_ROW_OFFSET * min(heights[index], heights[row].max())
            and (np.minimum(rights[row], rights[index]) - np.maximum(lefts[row], lefts[index])).max() <= heights[index]
        ):
            row.append(index)
        else:
            rows.append([index])
    return [indices[sorted(row, key=lambda index: lefts[index])].tolist() for row in rows]


def _find_shared_gaps(upper: Extents, lower: Extents, min_width: float) -> NDArray[np.float64]:
    """Return the center x of each vertical strip of background that lies between cells in both rows."""
    cells = np.concatenate([upper, lower])
    cells = cells[np.argsort(cells[:, 0])]
    starts, ends = np.maximum.accumulate(cells[:-1, 2]), cells[1:, 0]
    is_interior = (starts >= max(upper[0, 2], lower[0, 2])) & (ends <= min(upper[-1, 0], lower[-1, 0]))
    return np.asarray((starts + ends)[is_interior & (ends - starts >= min_width)] / 2)


def _is_sparse_row(cells: Extents, neighbor: Extents, full_row: Extents, line_height: float) -> bool:
    """Whether `cells` continues the table of its `neighbor` row: it is near, and lies in one column of `full_row`."""
    overlap_count = np.sum((full_row[:, 0] < cells[:, 2].max()) & (full_row[:, 2] > cells[:, 0].min()))
    return bool(overlap_count == 1 and abs(cells[0, 1] - neighbor[0, 1]) < _MAX_ROW_PITCH * line_height)


def group_blocks(
    extents: Extents, rows: Sequence[list[int]], line_height: float
) -> Iterator[tuple[BlockKind, Sequence[list[int]]]]:
    """Partition `rows`. A table is a run of rows whose gaps align, with the rows of one cell among and beside them."""
    cells = [extents[row] for row in rows]

    def extend_run(index: int, step: int, limit: int) -> int:
        """Return the index of the farthest row that continues the table from row `index`."""
        end = index
        while (
            end + step != limit
            and len(rows[end + step]) == 1
            and _is_sparse_row(cells[end + step], cells[end], cells[index], line_height)
        ):
            end += step
        return end

    runs: list[list[int]] = []
    for index in (index for index, row in enumerate(rows) if len(row) > 1):
        is_near = runs and (index - runs[-1][-1] <= 2 or extend_run(runs[-1][-1], 1, index) == index - 1)
        if is_near and len(_find_shared_gaps(cells[runs[-1][-1]], cells[index], _MIN_CELL_GAP * line_height)):
            runs[-1].append(index)
        else:
            runs.append([index])
    edges = [0]
    for run in (run for run in runs if len(run) > 1):
        start, end = extend_run(run[0], -1, edges[-1] - 1), extend_run(run[-1], 1, len(rows)) + 1
        edges += [start, end] * (end - start >= _MIN_TABLE_ROW_COUNT)
    for index, (start, end) in enumerate(pairwise([*edges, len(rows)])):
        if start < end:
            yield "table" if index % 2 else "text", rows[start:end]
