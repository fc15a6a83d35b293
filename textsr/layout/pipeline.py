"""Recognizing a segmented page: every box is recognized, classified as read, unread or noise, and ordered."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from textsr.imaging.geometry import Quad, get_quad_size
from textsr.imaging.transforms import Pixels
from textsr.layout.blocks import BlockKind, OrderedBlock
from textsr.layout.cells import find_missed_cells, is_dash
from textsr.layout.foreground import is_text_like
from textsr.layout.ordering import order_boxes
from textsr.layout.orientation import correct_inverted_lines
from textsr.layout.recognition import CONFIDENT, BoxRecognizer, Prediction
from textsr.layout.rows import Extents, compute_extents
from textsr.layout.segmentation import Segmentation

MIN_CONFIDENCE = 0.5  # below this, a box is taken for a picture or noise unless it clearly holds text
# Any spot in a photograph resembles a character or two, so a page with no longer text needs this confidence.
_MAX_SPOT_LENGTH, _MIN_SPOT_CONFIDENCE = 2, 0.8
_MIN_UNREAD_FRACTION = 0.3  # of a line's glyphs, from which the line is reported
_MAX_ACCEPTED_UNREAD_FRACTION = 0.6
_DASHES = frozenset("-–—−")


@dataclass(frozen=True)
class LayoutLine[Result: Prediction]:
    """A line, or a cell of a table, and its position in the reading order. The numbers count from 1."""

    quad: Quad  # in the deskewed frame
    prediction: Result
    is_accepted: bool  # otherwise the prediction is to be discarded
    is_unread: bool = False  # it is text, of which all or much was not recognized
    is_dash: bool = False  # it is a lone dash, which the prediction is not
    block: int = 1
    block_kind: BlockKind = "text"
    paragraph: int = 1
    row: int = 1


def _classify_line[Result: Prediction](
    segmentation: Segmentation, quad: Quad, prediction: Result, score: float
) -> LayoutLine[Result]:
    """A low-confidence prediction is kept, and reported, if the box clearly holds text and most glyphs were decoded."""
    is_confident = prediction.mean_confidence >= MIN_CONFIDENCE
    is_incomplete = not is_confident or prediction.unread_fraction >= _MIN_UNREAD_FRACTION
    is_unread = is_incomplete and is_text_like(segmentation.image, quad, score)
    is_decoded = bool(prediction.text) and prediction.unread_fraction < _MAX_ACCEPTED_UNREAD_FRACTION
    return LayoutLine(quad, prediction, is_confident or (is_unread and is_decoded), is_unread)


def _may_be_spot[Result: Prediction](line: LayoutLine[Result]) -> bool:
    is_short = len(line.prediction.text) <= _MAX_SPOT_LENGTH
    return is_short and not line.is_unread and line.prediction.mean_confidence < _MIN_SPOT_CONFIDENCE


def _order_lines[Result: Prediction](
    segmentation: Segmentation, lines: Sequence[LayoutLine[Result]]
) -> list[OrderedBlock]:
    quads, texts = np.array([line.quad for line in lines]), [line.prediction.text for line in lines]
    return list(order_boxes(quads, texts, segmentation.rules, segmentation.line_height))


def _recover_cells[Result: Prediction](
    segmentation: Segmentation, recognizer: BoxRecognizer[Result], extents: Extents, table: OrderedBlock
) -> Iterator[LayoutLine[Result]]:
    for quad in find_missed_cells(segmentation.image, extents, table.rows, segmentation.line_height):
        prediction = recognizer.recognize_quad(quad)
        is_accepted = prediction.mean_confidence >= CONFIDENT and any(map(str.isalnum, prediction.text))
        line = _mark_dash(segmentation, LayoutLine(quad, prediction, is_accepted))
        if line.is_accepted:
            yield line


def _mark_dash[Result: Prediction](segmentation: Segmentation, line: LayoutLine[Result]) -> LayoutLine[Result]:
    """Without the context of a word, recognizers confuse a dash with an underscore, a period or nothing."""
    text, line_height = line.prediction.text, segmentation.line_height
    if (
        len(text) > 1
        or get_quad_size(line.quad)[0] > 2 * line_height
        or not is_dash(segmentation.image, line.quad, line_height, is_likely=text in _DASHES)
    ):
        return line
    return replace(line, is_accepted=True, is_dash=text not in _DASHES or line.prediction.mean_confidence < CONFIDENT)


def recognize_page[Result: Prediction](
    page: Pixels, segmentation: Segmentation, recognize_crop: Callable[[Pixels, Quad], Result]
) -> list[LayoutLine[Result]]:
    """Return the accepted and the unread lines in reading order. Other boxes hold pictures or noise, and are omitted.

    `recognize_crop` is given an upright crop of one line, and the crop's quad on `page`.
    """
    recognizer = BoxRecognizer(page, segmentation.frame, recognize_crop)
    by_box = [recognizer.recognize_box(box.quad, segmentation.line_height) for box in segmentation.boxes]
    scores = [box.score for box, results in zip(segmentation.boxes, by_box, strict=True) for _ in results]
    results = correct_inverted_lines(recognizer, [result for results in by_box for result in results])
    lines = [_classify_line(segmentation, *result, score) for result, score in zip(results, scores, strict=True)]
    lines = [line for line in lines if line.is_accepted or line.is_unread]
    if all(map(_may_be_spot, lines)):
        return []
    blocks = _order_lines(segmentation, lines)
    if tables := [block for block in blocks if block.kind == "table"]:
        for index in (index for table in tables for row in table.rows for index in row):
            lines[index] = _mark_dash(segmentation, lines[index])
        extents = compute_extents(np.array([line.quad for line in lines]))
        if cells := [cell for table in tables for cell in _recover_cells(segmentation, recognizer, extents, table)]:
            lines += cells
            blocks = _order_lines(segmentation, lines)
    ordered, paragraph_number, row_number = [], 0, 0
    for block_number, block in enumerate(blocks, 1):
        for paragraph in block.paragraphs:
            paragraph_number += 1
            for row in paragraph:
                row_number += 1
                ordered += [
                    replace(
                        lines[index],
                        block=block_number,
                        block_kind=block.kind,
                        paragraph=paragraph_number,
                        row=row_number,
                    )
                    for index in row
                ]
    return ordered
