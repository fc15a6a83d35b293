"""Recognizing a page with any line recognizer, through layout analysis."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

from textsr.imaging.geometry import Corners, bounds, corners_of, within
from textsr.imaging.pixels import Pixels
from textsr.layout.pipeline import LayoutLine, recognize_page
from textsr.layout.segmentation import Segmentation
from textsr.ocr.text import Line, Token

RecognizeLine = Callable[[Pixels, Corners], Line]  # from an upright crop of one line, and its quad on the page

_DASH_CONFIDENCE = 0.9  # of a dash that is identified by its shape
_DASH_BOUNDS = (0.25, 0.4, 0.75, 0.6)  # as fractions of its quad


def _convert_line(layout_line: LayoutLine[Line]) -> Line:
    line = layout_line.prediction
    if layout_line.is_dash:
        box = bounds(within(line.corners, corners_of(_DASH_BOUNDS)))
        line = Line((Token("-", box, _DASH_CONFIDENCE),), line.corners)
    elif not layout_line.is_accepted:
        line = Line((), line.corners)
    return replace(
        line,
        block=layout_line.block,
        block_kind=layout_line.block_kind,
        paragraph=layout_line.paragraph,
        row=layout_line.row,
        is_unread=layout_line.is_unread,
    )


def _exclude_last_word(line: Line) -> Corners:
    """Return the quad of `line` up to its last word, so that no other engine sees that word."""
    axis = line.corners[1] - line.corners[0]
    previous, last = ((corners_of(token.box) - line.corners[0]) @ axis / (axis @ axis) for token in line.tokens[-2:])
    return within(line.corners, corners_of((0, 0, min(1, max(previous.max(), last.min())), 1)))


def _remove_dot_leaders(lines: list[Line]) -> list[Line]:
    """The detector stops within a dot leader, and so leaves a few dots at the end of an entry that a number follows."""
    for index, (line, following) in enumerate(pairwise(lines)):
        if line.row == following.row and line.lattice and len(line.tokens) > 1 and not line.tokens[-1].text.strip("."):
            frames = line.lattice.character_frames[: len(line.text) - len(line.tokens[-1].text) - 1]
            lattice = replace(line.lattice, character_frames=frames)
            lines[index] = replace(line, tokens=line.tokens[:-1], corners=_exclude_last_word(line), lattice=lattice)
    return lines


def recognize_lines(page: Pixels, segmentation: Segmentation | None, recognize_line: RecognizeLine) -> list[Line]:
    """Return the lines of `page` in reading order. `segmentation` comes from `segment_page`, and can be reused."""
    if segmentation is None:
        return []
    return _remove_dot_leaders([_convert_line(line) for line in recognize_page(page, segmentation, recognize_line)])
