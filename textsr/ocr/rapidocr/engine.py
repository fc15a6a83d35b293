"""The engine of RapidOCR's two networks: its detector, and its pretrained or fine-tuned recognizer."""

import math
from functools import lru_cache, partial

import numpy as np

from textsr.imaging.geometry import box_to_quad, get_image_box
from textsr.imaging.transforms import Layout, Pixels
from textsr.layout.recognition import recognize_with_glyph_retry
from textsr.layout.segmentation import segment_page
from textsr.ocr.page_recognition import recognize_lines
from textsr.ocr.rapidocr.detection import get_shared_detector
from textsr.ocr.rapidocr.model_io import MODEL_SHA256
from textsr.ocr.rapidocr.recognition import LineRecognizer
from textsr.ocr.settings import OcrSettings
from textsr.ocr.text import Line

# CTC needs a blank frame between two equal characters, so a page with fewer frames per character is stretched.
_MIN_FRAMES_PER_CHARACTER, _STRETCH_FACTOR = 1.9, 1.4
_MIN_MEASURED_LENGTH = 12  # in characters, of a line image; a shorter one gives no reliable pitch

_get_shared_recognizer = lru_cache(maxsize=8)(LineRecognizer)  # thread-safe, so the engines of a pool share it


def _measure_character_pitch(line: Line) -> float:
    """Return the frames from one character to the next, ignoring the wide gaps between columns."""
    gaps = np.diff(line.posteriors.character_frames if line.posteriors else [])
    return float(gaps[gaps <= np.median(gaps) + 1].mean()) if len(gaps) else math.inf


def _is_condensed(lines: list[Line]) -> bool:
    return bool(lines and np.median([_measure_character_pitch(line) for line in lines]) < _MIN_FRAMES_PER_CHARACTER)


class RapidOcrEngine:
    """An engine that recognizes a line directly, and a page through detection and layout analysis."""

    def __init__(self, settings: OcrSettings, fine_tuned_model: bytes | None = None, thread_count: int = 1) -> None:
        """Load the ONNX recognizer `fine_tuned_model`, or the pretrained one if that is None."""
        self._recognize_line = _get_shared_recognizer(settings.lang, settings.whitelist, fine_tuned_model, thread_count)
        self._thread_count, self._is_fine_tuned = thread_count, fine_tuned_model is not None

    @property
    def identity(self) -> dict[str, str]:
        return {"models": "+".join(digest[:16] for digest in MODEL_SHA256.values())}

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Return the lines of `image`, which is a `layout`, in reading order."""
        if layout == "line":
            line = recognize_with_glyph_retry(self._recognize_line, image, box_to_quad(get_image_box(image)))
            if self._is_fine_tuned and len(line.text) >= _MIN_MEASURED_LENGTH and _is_condensed([line]):
                return [self._recognize_line(image, line.corners, _STRETCH_FACTOR)]
            return [line]
        segmentation = segment_page(image, get_shared_detector(self._thread_count), self._recognize_line)
        lines = recognize_lines(image, segmentation, self._recognize_line)
        # The pretrained recognizer reads small print worse when it is stretched.
        if self._is_fine_tuned and _is_condensed(lines):
            return recognize_lines(image, segmentation, partial(self._recognize_line, stretch=_STRETCH_FACTOR))
        return lines
