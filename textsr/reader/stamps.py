"""Small vector text on a low-resolution scan in a PDF, which is illegible at the scan's own resolution."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from textsr.imaging.geometry import box_to_quad, quad_to_box, union_boxes
from textsr.imaging.transforms import Pixels, to_gray
from textsr.reader.results import Block, PageText, TextLine

_MAX_STAMP_HEIGHT_PX = 14  # on the scan; higher text is legible there
_CROP_MARGIN_PX = 40
_MAX_FOREGROUND_LEVEL = 200
_MAX_ROW_GAP = 8  # in line heights, between a filled field and its label


def _recognize_overlay(overlay: Pixels, scale: float, recognize_page: Callable[[Pixels], PageText]) -> list[TextLine]:
    """Return the small lines of `overlay`, with their coordinates multiplied by `scale`."""
    foreground = to_gray(overlay) <= _MAX_FOREGROUND_LEVEL
    if not foreground.any():
        return []
    xs, ys = np.flatnonzero(foreground.any(0)), np.flatnonzero(foreground.any(1))
    origin = np.maximum(0, np.array([xs[0], ys[0]]) - _CROP_MARGIN_PX)
    crop = np.ascontiguousarray(overlay[origin[1] : ys[-1] + _CROP_MARGIN_PX, origin[0] : xs[-1] + _CROP_MARGIN_PX])
    lines = []
    for line in recognize_page(crop).lines:
        words = [replace(word, box=quad_to_box((box_to_quad(word.box) + origin) * scale)) for word in line.words]
        start, end = ((x, y) for x, y in ((line.baseline + origin) * scale).round(1).tolist())
        left, top, right, bottom = box = union_boxes(word.box for word in words)
        if min(right - left, bottom - top) <= _MAX_STAMP_HEIGHT_PX:
            lines.append(TextLine(line.text, box, (start, end), words))
    return lines


def _erase_words(pixels: Pixels, lines: Sequence[TextLine]) -> Pixels:
    erased = pixels.copy()
    for left, top, right, bottom in (word.box for line in lines for word in line.words):
        window = slice(max(0, top - 1), bottom + 1), slice(max(0, left - 1), right + 1)
        surroundings = pixels[max(0, top - 4) : bottom + 4, max(0, left - 4) : right + 4]
        if surroundings.size:
            erased[window] = np.median(surroundings, (0, 1))
    return erased


def _get_row_gap(line: TextLine, stamp: TextLine) -> float:
    """Return the horizontal gap between `line` and `stamp` in line heights, or infinity for another row."""
    left, top, right, bottom = line.box
    if right - left < bottom - top or not top <= (stamp.box[1] + stamp.box[3]) / 2 <= bottom:
        return np.inf
    return max(0, stamp.box[0] - right, left - stamp.box[2]) / max(1, bottom - top)


def _insert_line(blocks: list[Block], stamp: TextLine) -> None:
    """Add the words of `stamp` to the line that is beside it, or else add it to `blocks` as a block."""
    lines = [line for block in blocks for line in block.lines]
    nearest = min(lines, key=lambda line: _get_row_gap(line, stamp), default=None)
    if nearest is None or _get_row_gap(nearest, stamp) > _MAX_ROW_GAP:
        number = 1 + max((max(line.words[0].line, line.words[0].paragraph) for line in lines), default=0)
        stamp = replace(stamp, words=[replace(word, paragraph=number, line=number) for word in stamp.words])
        index = next((index for index, block in enumerate(blocks) if block.box[1] > stamp.box[1]), len(blocks))
        blocks.insert(index, Block("text", stamp.box, [stamp]))
        return
    first_word, words = nearest.words[0], list(nearest.words)
    index = sum(word.box[0] < stamp.box[0] for word in words)
    words[index:index] = [replace(word, paragraph=first_word.paragraph, line=first_word.line) for word in stamp.words]
    box = union_boxes([nearest.box, stamp.box])
    merged = replace(nearest, text=" ".join(word.text for word in words), box=box, words=words)
    blocks[:] = [
        replace(block, box=union_boxes([block.box, box]), lines=[merged if it is nearest else it for it in block.lines])
        if any(line is nearest for line in block.lines)
        else block
        for block in blocks
    ]


def recognize_stamped_page(pixels: Pixels, overlay: Pixels, recognize_page: Callable[[Pixels], PageText]) -> PageText:
    """Return the text of `pixels`, taking its small vector text from `overlay`, a sharper rendering of that alone."""
    stamps = _recognize_overlay(overlay, len(pixels) / len(overlay), recognize_page)
    page = recognize_page(_erase_words(pixels, stamps))
    blocks = list(page.blocks)
    for stamp in stamps:
        _insert_line(blocks, stamp)
    return replace(page, blocks=blocks, words=[word for block in blocks for line in block.lines for word in line.words])
