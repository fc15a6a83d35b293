"""The output of every engine: lines of words, with their bounding boxes and confidences."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Box, Quad, box_to_quad, quad_to_box
from textsr.layout.blocks import BlockKind
from textsr.ocr.ctc import CtcPosteriors

MIN_MEAN_CONFIDENCE = 0.8  # over the words of a confident line
_MIN_CONFIDENT_CHARACTER_COUNT = 4  # the confidence of a shorter line is unreliable


class Token(NamedTuple):
    """A recognized word and its bounding box."""

    text: str  # with no white space
    box: Box  # left, top, right, bottom, in pixels
    confidence: float  # 0..1


@dataclass(frozen=True)
class Line:
    """A sequence of words with no wide gap. Lines with the same `row`, such as table cells, are output as one line."""

    tokens: tuple[Token, ...]  # in reading order
    corners: Quad  # (4, 2) as x, y, clockwise from the top left of the text
    paragraph: int = 1  # counted from 1 on each page
    row: int = 1  # counted from 1 on each page
    posteriors: CtcPosteriors | None = None  # of a CTC recognizer, for the decoder
    block: int | None = None  # None makes each paragraph a block
    block_kind: BlockKind = "text"  # "text" or "table"
    baseline: NDArray[np.float64] | None = None  # (2, 2): its start and end as x, y; if None, the reader estimates it
    is_unread: bool = False  # it was detected as text, but all or much of it is missing from `tokens`
    identifier: str | None = None  # the id of the line in a given segmentation, such as an ALTO or PAGE file
    block_identifier: str | None = None  # the id of its region there

    @property
    def text(self) -> str:
        return " ".join(token.text for token in self.tokens)

    @property
    def confidence(self) -> float:
        """The minimum confidence of the words."""
        return min((token.confidence for token in self.tokens), default=0.0)

    @property
    def mean_confidence(self) -> float:
        """The mean confidence of the glyphs if there are `posteriors`, and otherwise of the words."""
        if self.posteriors:
            return self.posteriors.confidence
        return float(np.mean([token.confidence for token in self.tokens])) if self.tokens else 0.0

    @property
    def unread_fraction(self) -> float:
        """The fraction of the glyph columns that no character accounts for; 0 without `posteriors`."""
        return self.posteriors.unread_fraction if self.posteriors else 0.0

    @property
    def is_confident(self) -> bool:
        """Whether the line is long enough and confident enough to be a pseudo-label."""
        return (
            len(self.text) >= _MIN_CONFIDENT_CHARACTER_COUNT
            and float(np.mean([token.confidence for token in self.tokens])) >= MIN_MEAN_CONFIDENCE
        )

    def transform_coordinates(self, to_page: Callable[[Quad], Quad]) -> Self:
        """Return a copy with the word boxes, corners and baseline mapped through `to_page`."""
        tokens = tuple(token._replace(box=quad_to_box(to_page(box_to_quad(token.box)))) for token in self.tokens)
        baseline = None if self.baseline is None else to_page(self.baseline)
        return replace(self, tokens=tokens, corners=to_page(self.corners), baseline=baseline)
