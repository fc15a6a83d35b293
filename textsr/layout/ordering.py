"""Reading order: blocks, their rows and the cells of each row."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from textsr.layout.blocks import OrderedBlock
from textsr.layout.columns import order_regions
from textsr.layout.frame import Points
from textsr.layout.rows import Extents, compute_extents, group_blocks, group_rows

_PARAGRAPH_PITCH = 1.6  # relative to the median distance between the rows of a region


def _reverse_inverted_rows(rows: Sequence[list[int]], quads: Points) -> Iterator[list[int]]:
    """Text that is upside down in the frame runs from the bottom right."""
    widths = quads[:, 1, 0] - quads[:, 0, 0]
    for is_inverted, group in groupby(rows, lambda row: widths[row].sum() < -np.abs(widths[row]).max() / 2):
        step = -1 if is_inverted else 1
        yield from [row[::step] for row in group][::step]


def order_boxes(quads: Points, texts: Sequence[str], rules: Extents, line_height: float) -> Iterator[OrderedBlock]:
    """Yield blocks that hold each index of `quads` exactly once. `quads` are in the deskewed frame."""
    if not len(quads):
        return
    extents = compute_extents(quads)
    for region in order_regions(extents, texts, rules, line_height):
        region_rows = group_rows(extents, region)
        pitches = np.diff([extents[row, 1].mean() for row in region_rows])
        max_pitch = _PARAGRAPH_PITCH * np.median(pitches) if len(pitches) else 0
        for kind, block_rows in group_blocks(extents, region_rows, line_height):
            paragraphs: list[list[list[int]]] = []
            for row in block_rows:
                if not paragraphs or extents[row, 1].mean() - extents[paragraphs[-1][-1], 1].mean() > max_pitch:
                    paragraphs.append([])
                paragraphs[-1].append(row)
            yield OrderedBlock(kind, [list(_reverse_inverted_rows(rows, quads)) for rows in paragraphs])
