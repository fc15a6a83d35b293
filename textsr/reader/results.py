"""The result of reading a page: its blocks, lines and words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Box, get_quad_size, quad_to_box, union_boxes
from textsr.markup.types import RegionKind
from textsr.ocr.text import Line

Point = tuple[float, float]  # x, y

_DEFAULT_WORD_LENGTH = 2.2  # in line heights, with the space after it


@dataclass(frozen=True)
class Word:
    """A recognized word.

    Attributes:
        text: The word's characters.
        box: Left, top, right and bottom, in the pixels of the input after its EXIF orientation is applied.
        confidence: The engine's confidence, from 0 to 100.
        paragraph: The number of the word's paragraph.
        line: The number of the word's line. The words of one line share both numbers.
    """

    text: str
    box: Box
    confidence: float
    paragraph: int
    line: int


@dataclass(frozen=True)
class TextLine:
    """A line of a text block, or a row of a table.

    Attributes:
        text: The words, joined by spaces.
        box: The union of the words' boxes, or the bounding box of `polygon`.
        baseline: The (x, y) points at the start and the end of the text.
        words: The words, in reading order. Only a line of a given segmentation can have none.
        identifier: The line's id in a given segmentation.
        polygon: Its outline there, as (x, y) points.
        baseline_points: Its baseline there, which may have more than two points.
    """

    text: str
    box: Box
    baseline: tuple[Point, Point]
    words: list[Word]
    identifier: str | None = None
    polygon: tuple[Point, ...] = ()
    baseline_points: tuple[Point, ...] = ()


@dataclass(frozen=True)
class Block:
    """A region of a page whose lines are read consecutively.

    Attributes:
        kind: `"text"` or `"table"`. A given segmentation can also have `"image"` and `"separator"`.
        box: The union of the lines' boxes, or the bounding box of `polygon`.
        lines: The lines, in reading order.
        identifier: The region's id in a given segmentation.
        polygon: Its outline there, as (x, y) points.
        role: Its type there, such as `"heading"`.
        parent_identifier: The id of the region that contains it there.
    """

    kind: RegionKind
    box: Box
    lines: list[TextLine]
    identifier: str | None = None
    polygon: tuple[Point, ...] = ()
    role: str = ""
    parent_identifier: str | None = None


@dataclass(frozen=True)
class PageText:
    """The recognized text of one page.

    Attributes:
        source: The path of the input file, or an empty string for an in-memory image.
        page: The page number, from 1.
        width: The page's width in pixels.
        height: The page's height in pixels.
        words: The words, in reading order.
        steps: How the page was processed: its `layout`; the primary branch's use of the enhancer's `network` and its
            `scale`; the text's rotation in degrees (`turned`); the `engines`; the number of `lines`; and how many of
            them a secondary branch read (`read_again`) and fusion altered (`changed`).
        blocks: The same words in the same order, grouped into blocks and lines.
        unread_lines: The boxes of lines that were detected but not recognized, or only in part.
        warnings: Messages about text that is missing or unreliable.
        missing_word_count: An estimate, from their lengths, of the words that are missing from `unread_lines`.
        model_hash: A hash of the reader and of the options that affect its text.
    """

    source: str
    page: int
    width: int
    height: int
    words: list[Word]
    steps: dict[str, Any] = field(default_factory=dict)
    blocks: list[Block] = field(default_factory=list)
    unread_lines: list[Box] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    missing_word_count: int = 0
    model_hash: str = ""

    @property
    def expected_word_error(self) -> float:
        """The expected fraction of wrong or missing words, from 0 to 1.

        It is the mean of 1 - `confidence` / 100, in which each of `missing_word_count` has the confidence 0.
        """
        error_count = sum(1 - word.confidence / 100 for word in self.words) + self.missing_word_count
        return round(error_count / max(1, len(self.words) + self.missing_word_count), 6)

    @property
    def lines(self) -> list[TextLine]:
        """The lines of all blocks, in reading order."""
        return [line for block in self.blocks for line in block.lines]

    @property
    def paragraphs(self) -> list[list[list[Word]]]:
        """The words, grouped by paragraph and then by line."""
        return [
            [list(line) for _, line in groupby(words, lambda word: word.line)]
            for _, words in groupby(self.words, lambda word: word.paragraph)
        ]

    @property
    def text(self) -> str:
        """The page's text, with a newline between lines and a blank line between paragraphs."""
        return "\n\n".join(
            "\n".join(" ".join(word.text for word in line) for line in lines) for lines in self.paragraphs
        )


def _clip_box(box: Box, size: tuple[int, int]) -> Box:
    left, top, right, bottom = (min(max(0, value), limit) for value, limit in zip(box, size * 2, strict=True))
    return left, top, right, bottom


def _find_baseline(cells: Sequence[Line]) -> NDArray[np.float64]:
    """Return the baseline of the longest of `cells`, extended along the row. That of a short cell is unreliable."""
    baselines = [cell.corners[[3, 2]] if cell.baseline is None else cell.baseline for cell in cells]
    start, end = baselines[max(range(len(cells)), key=lambda index: sum(map(str.isalnum, cells[index].text)))]
    fractions = (np.concatenate(baselines) - start) @ (end - start) / max(1e-9, np.sum((end - start) ** 2))
    return np.asarray(start + np.outer([fractions.min(), fractions.max()], end - start), np.float64)


def _build_text_line(cells: Sequence[Line], size: tuple[int, int]) -> TextLine:
    words = [
        Word(token.text, _clip_box(token.box, size), round(100 * token.confidence, 2), cell.paragraph, cell.row)
        for cell in cells
        for token in cell.tokens
    ]
    start, end = ((round(x, 1), round(y, 1)) for x, y in _find_baseline(cells).tolist())
    return TextLine(" ".join(word.text for word in words), union_boxes(word.box for word in words), (start, end), words)


def _build_blocks(lines: Iterable[Line], size: tuple[int, int]) -> list[Block]:
    """Group `lines` into blocks. If the engine does not number its blocks, each paragraph becomes one."""
    blocks = []
    for (_, kind), block_lines in groupby(lines, lambda line: (line.block or -line.paragraph, line.block_kind)):
        rows = groupby(block_lines, lambda line: (line.paragraph, line.row))
        text_lines = [_build_text_line(list(cells), size) for _, cells in rows]
        blocks.append(Block(kind, union_boxes(line.box for line in text_lines), text_lines))
    return blocks


def _get_relative_length(line: Line) -> float:
    width, height = get_quad_size(line.corners)
    return width / max(1, height)


def _estimate_missing_words(lines: Sequence[Line], unread_lines: Sequence[Line]) -> int:
    """Return how many more words would fit in `unread_lines`, at the density of the fully read `lines`."""
    read_lines = [line for line in lines if line.tokens and not line.is_unread]
    total_length = sum(map(_get_relative_length, read_lines)) + _DEFAULT_WORD_LENGTH
    word_length = total_length / (sum(len(line.tokens) for line in read_lines) + 1)
    return sum(
        max(0 if line.tokens else 1, round(_get_relative_length(line) / word_length) - len(line.tokens))
        for line in unread_lines
    )


def build_page(
    source: str, page_number: int, size: tuple[int, int], lines: Sequence[Line], unread_lines: Sequence[Line]
) -> PageText:
    """Return the `PageText` for `lines`, which are in reading order. `size` is the page's width and height."""
    blocks = _build_blocks((line for line in lines if line.tokens), size)
    words = [word for block in blocks for line in block.lines for word in line.words]
    unread_boxes = [_clip_box(quad_to_box(line.corners), size) for line in unread_lines]
    missing_word_count = _estimate_missing_words(lines, unread_lines)
    return PageText(
        source,
        page_number,
        *size,
        words,
        blocks=blocks,
        unread_lines=unread_boxes,
        missing_word_count=missing_word_count,
    )


def describe_steps(steps: dict[str, Any]) -> str:
    """Return a one-line description of `steps`, the `PageText.steps` of a page, for `--verbose`."""
    if steps["network"] or steps["scale"] > 1:
        upscaling = f"{'network' if steps['network'] else 'interpolation'} at {steps['scale']}x"
    else:
        upscaling = "no upscaling"
    clauses = [steps["layout"], upscaling]
    if steps["turned"]:
        clauses.append(f"rotated by {steps['turned']} degrees")
    primary_engine, *secondary_engines = steps["engines"]
    clauses.append(f"{steps['lines']} {'line' if steps['lines'] == 1 else 'lines'} read by {primary_engine}")
    if secondary_engines:
        methods = dict.fromkeys(
            "with different preprocessing" if engine == primary_engine else f"by {engine}"
            for engine in secondary_engines
        )
        clauses.append(f"{steps['read_again']} read again {' and '.join(methods)}, and {steps['changed']} changed")
    return "; ".join(clauses)
