"""One run of `textsr review`: reading pages in the background, offering their lines and saving the answers."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from textsr.data.corrections import Correction
from textsr.errors import TextsrError
from textsr.imaging.geometry import Quad, compute_intersection_area, quad_to_box
from textsr.imaging.image_io import read_page
from textsr.imaging.text_statistics import measure_text
from textsr.imaging.transforms import Pixels
from textsr.ocr.text import Token
from textsr.reader.reader import Reader
from textsr.review.pages import PageSource, ReviewPage
from textsr.review.selection import LineSelector
from textsr.review.store import CorrectionStore

logger = logging.getLogger(__name__)

_OPEN_LINE_COUNT = 3  # offered and not yet answered
_MIN_POOL_SIZE = 60  # lines that are read before the first is offered
# Reading pauses when the pool has this many lines, plus this many for each line that was offered.
_BASE_POOL_SIZE, _POOL_SIZE_PER_OFFER = 3000, 20
_MIN_SAME_LINE_OVERLAP = 0.5  # of the smaller box


@dataclass
class ReviewLine:
    """A line that may be offered. `correction.text` is valid once `is_answered` is set."""

    page: ReviewPage
    tokens: Sequence[Token]
    correction: Correction
    is_answered: bool = False


class ReviewSession:
    """The state of a review. It is thread-safe.

    Args:
        pages: The pages to draw lines from.
        reader: The reader whose output is corrected.
        store: Where answers are saved. The lines that it has already are not offered again.
    """

    def __init__(self, pages: PageSource, reader: Reader, store: CorrectionStore) -> None:
        self._pages, self._reader, self._store = pages, reader, store
        self._condition = threading.Condition()
        self._selector: LineSelector[ReviewLine] = LineSelector()
        self._offered_lines: list[ReviewLine] = []
        self._read_page_count = 0
        self._is_reading = True
        self._error_message: str | None = None
        self._earlier_saved_count = 0
        for image_path, correction in store.iter_corrections():
            self._selector.record_offered_line(correction.prediction.split(), (image_path, correction.page - 1))
            self._earlier_saved_count += correction.text is not None

    @property
    def saved_count(self) -> int:
        """The number of lines that have a text, including those of earlier runs."""
        return self._earlier_saved_count + sum(line.correction.text is not None for line in self._offered_lines)

    def read_pages(self) -> None:
        """Fill the pool until every page is read or `stop_reading` is called, pausing while the pool is full."""
        try:
            for page in self._pages.iter_pages():
                with self._condition:
                    self._condition.wait_for(lambda: not self._is_reading or self._needs_lines())
                    if not self._is_reading:
                        return
                self._add_page(page)
        except Exception as error:  # otherwise the page would report that no line is left
            self._error_message = f"Reading stopped: {error}"
            logger.error(self._error_message, exc_info=not isinstance(error, TextsrError))
        finally:
            self.stop_reading()

    def stop_reading(self) -> None:
        """Make `read_pages` return after its current page."""
        with self._condition:
            self._is_reading = False
            self._condition.notify_all()

    def get_line(self, index: int) -> ReviewLine:
        """Return the offered line at `index`, or raise `IndexError`."""
        return self._offered_lines[index]

    def answer_line(self, index: int, text: str | None) -> None:
        """Save `text` for the offered line at `index`. A blank text or None skips the line."""
        with self._condition:
            line = self.get_line(index)
            correction = line.correction.edited(text=" ".join((text or "").split()) or None)
            self._store.save_correction(line.page.path, correction)
            line.correction, line.is_answered = correction, True

    def offer_lines(self) -> dict[str, Any]:
        """Offer lines until enough are open, and return the state of the review as JSON values."""
        with self._condition:
            open_count = sum(not line.is_answered for line in self._offered_lines)
            is_pool_ready = self._offered_lines or len(self._selector) >= _MIN_POOL_SIZE or not self._is_reading
            for _ in range(min(_OPEN_LINE_COUNT - open_count, len(self._selector)) if is_pool_ready else 0):
                self._offered_lines.append(self._selector.pop_line())
            self._condition.notify_all()
            return {
                "lines": [_describe_line(line) for line in self._offered_lines],
                "savedCount": self.saved_count,
                "readPageCount": self._read_page_count,
                "isReading": self._is_reading,
                "error": self._error_message,
            }

    def _needs_lines(self) -> bool:
        return len(self._selector) < _BASE_POOL_SIZE + _POOL_SIZE_PER_OFFER * len(self._offered_lines)

    def _add_page(self, page: ReviewPage) -> None:
        try:
            lines = self._read_lines(page)
        except (TextsrError, OSError) as error:
            logger.warning("Skipped: %s", error)
            return
        with self._condition:
            self._read_page_count += 1
            for line in lines:
                self._selector.add_line(line, line.tokens, (page.path, page.index))

    def _read_lines(self, page: ReviewPage) -> list[ReviewLine]:
        """Return the lines of `page` that no earlier run has an answer for."""
        answers = [line for line in self._store.load_corrections(page.path).lines if line.page == page.index + 1]
        if any(answer.corners is None for answer in answers):
            return []
        pixels = read_page(page.path, page.index).pixels
        outputs = self._reader.run_branches(pixels)
        lines = [line for line in outputs.fuse_lines(self._reader.spec.branch_weights) if line.tokens]
        is_line_image = len(lines) == 1 and (outputs.layout == "line" or measure_text(pixels).layout == "line")
        return [
            ReviewLine(
                page,
                line.tokens,
                Correction(
                    page=page.index + 1,
                    page_size=(pixels.shape[1], pixels.shape[0]),
                    corners=None if is_line_image else np.round(line.corners, 1).tolist(),
                    prediction=line.text,
                    text=None,
                ),
            )
            for line in lines
            if not any(_is_same_line(line.corners, answer, pixels) for answer in answers)
        ]


def _is_same_line(corners: Quad, answer: Correction, pixels: Pixels) -> bool:
    """Return whether `corners` overlap `answer`, which another reader may have given a slightly different box."""
    boxes = quad_to_box(corners), quad_to_box(answer.scale_corners(pixels))
    smaller_area = min(compute_intersection_area(box, box) for box in boxes)
    return compute_intersection_area(*boxes) >= _MIN_SAME_LINE_OVERLAP * smaller_area


def _describe_line(line: ReviewLine) -> dict[str, Any]:
    text = line.correction.text
    return {
        "page": line.page.id,
        "words": [{"text": token.text, "confidence": float(token.confidence)} for token in line.tokens],
        "text": text or line.correction.prediction,
        "status": "saved" if text else "skipped" if line.is_answered else "open",
    }
