"""Plain text that keeps a page's indentation, columns and vertical spacing, for a monospaced font."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median, median_low

import numpy as np

from textsr.reader.results import PageText
from textsr.reader.writers.placement import (
    MIN_COLUMN_GAP,
    PlacedLine,
    estimate_rotation,
    find_main_axis,
    is_right_to_left,
    place_lines,
)

_MIN_ALIGNED_GAP = 0.5  # in line heights, before a word that is aligned with a column
_ALIGNMENT_TOLERANCE = 0.3  # in line heights
_MIN_COLUMN_SPACES = 2
_MAX_ROW_OFFSET = 0.5  # between the centers of one row, in line heights
_MAX_LINE_PITCH = 2.2  # in line heights; more than that includes a blank line


@dataclass
class _Segment:
    """Consecutive words with no wide gap, in the coordinates of the upright, deskewed page."""

    text: str
    left: float
    right: float
    center_y: float
    column: int = 0

    @property
    def cell_count(self) -> int:
        """The width of `text` in a terminal."""
        return sum(
            2 if unicodedata.east_asian_width(character) in "WF" else unicodedata.category(character) != "Mn"
            for character in self.text
        )


def _locate_words(line: PlacedLine, rotation: complex, is_mirrored: bool) -> list[_Segment]:
    """Return one segment for each word of `line`, all at the same height."""
    centers = [complex(*word.box[:2]) / 2 + complex(*word.box[2:]) / 2 for word, _, _ in line.words]
    center_y = median((center / rotation).imag for center in centers)
    segments = []
    for word, start, end in line.words:
        xs = (((line.origin + line.direction * offset) / rotation).real for offset in (start, end))
        left, right = sorted(-x if is_mirrored else x for x in xs)
        segments.append(_Segment(word.text, left, right, center_y))
    return segments


def _join_words(lines: Sequence[PlacedLine], words_by_line: Sequence[Sequence[_Segment]]) -> list[_Segment]:
    """Join the words of each line, except across a wide gap or at the left edge of a column of other lines."""
    column_edges = np.array(
        [
            word.left
            for line, words in zip(lines, words_by_line, strict=True)
            for word, gap in zip(words[1:], line.gaps, strict=True)
            if gap > MIN_COLUMN_GAP * line.height
        ]
    )
    segments: list[_Segment] = []
    for line, (first_word, *words) in zip(lines, words_by_line, strict=True):
        segments.append(first_word)
        for word, gap in zip(words, line.gaps, strict=True):
            is_aligned = np.count_nonzero(np.abs(column_edges - word.left) < _ALIGNMENT_TOLERANCE * line.height) > 1
            if gap > (_MIN_ALIGNED_GAP if is_aligned else MIN_COLUMN_GAP) * line.height:
                segments.append(word)
            else:
                last = segments[-1]
                last.text, last.left, last.right = (
                    f"{last.text} {word.text}",
                    min(last.left, word.left),
                    max(last.right, word.right),
                )
    return segments


def _group_rows(segments: Sequence[_Segment], line_height: float) -> list[list[_Segment]]:
    rows: list[list[_Segment]] = []
    for segment in sorted(segments, key=lambda segment: segment.center_y):
        if not rows or segment.center_y - rows[-1][0].center_y > _MAX_ROW_OFFSET * line_height:
            rows.append([])
        rows[-1].append(segment)
    return [sorted(row, key=lambda segment: segment.left) for row in rows]


def _assign_columns(rows: Sequence[Sequence[_Segment]]) -> None:
    """Set each segment's `column`. Segments whose left edges are aligned get the same one, clear of earlier text."""
    pairs = [(segment, row_index) for row_index, row in enumerate(rows) for segment in row]
    pairs.sort(key=lambda pair: pair[0].left)
    total_width = sum(segment.right - segment.left for segment, _ in pairs)
    cell_width = max(1, total_width / max(1, sum(segment.cell_count for segment, _ in pairs)))
    groups = [[pairs[0]]]
    for segment, row_index in pairs[1:]:
        first_segment = groups[-1][0][0]
        if segment.left - first_segment.left > 0.75 * cell_width or row_index in (index for _, index in groups[-1]):
            groups.append([])
        groups[-1].append((segment, row_index))
    free_columns = [0] * len(rows)
    shift = 0  # text that needs more cells than its width gives moves everything to its right
    for group in groups:
        natural_column = round((group[0][0].left - pairs[0][0].left) / cell_width)
        column = max(natural_column + shift, *(free_columns[row_index] for _, row_index in group))
        shift = column - natural_column
        for segment, row_index in group:
            segment.column = column
            free_columns[row_index] = column + segment.cell_count + _MIN_COLUMN_SPACES


def _format_row(row: Sequence[_Segment]) -> str:
    text, column = "", 0
    for segment in row:
        text += " " * (segment.column - column) + segment.text
        column = segment.column + segment.cell_count
    return text


def format_text_layout(page: PageText) -> str:
    """Return the text of `page` with each word near its position. A right-to-left page is indented from its start."""
    if not (lines := place_lines(page)):
        return ""
    axis = find_main_axis(lines)
    rotation = axis * estimate_rotation(lines, axis)
    is_mirrored = 2 * sum(is_right_to_left(word.text) for word in page.words) > len(page.words)
    line_height = median(line.height for line in lines)
    rows = _group_rows(_join_words(lines, [_locate_words(line, rotation, is_mirrored) for line in lines]), line_height)
    _assign_columns(rows)
    gaps = [lower[0].center_y - upper[0].center_y for upper, lower in pairwise(rows)]
    line_pitch = min(max(median_low(gaps or [0]), line_height), _MAX_LINE_PITCH * line_height)
    separators = ["", *("\n" * max(1, round(gap / line_pitch)) for gap in gaps)]
    return "".join(separator + _format_row(row) for separator, row in zip(separators, rows, strict=True)) + "\n"
