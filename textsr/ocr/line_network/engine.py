"""The engine of textsr's own recognizer, pretrained or fine-tuned."""

import hashlib
import json
from dataclasses import replace
from functools import lru_cache

import numpy as np

from textsr.imaging.geometry import Quad, box_to_quad, get_image_box
from textsr.imaging.transforms import Layout, Pixels
from textsr.layout.detection import DEFAULT_X_HEIGHT_PX
from textsr.layout.recognition import recognize_with_glyph_retry
from textsr.layout.segmentation import segment_page
from textsr.ocr.ctc import Probabilities
from textsr.ocr.ctc_lines import ClassSet, build_line
from textsr.ocr.glyphs import LineProfile
from textsr.ocr.line_network.homoglyphs import resolve_cyrillic_case, resolve_homoglyphs
from textsr.ocr.line_network.languages import get_language_index
from textsr.ocr.line_network.model_io import (
    CLASSES_METADATA_KEY,
    LANGUAGES_METADATA_KEY,
    PRETRAINED_MODEL_PATH,
    prepare_line_input,
)
from textsr.ocr.page_recognition import recognize_lines
from textsr.ocr.rapidocr.detection import get_shared_detector
from textsr.ocr.settings import OcrSettings
from textsr.ocr.text import Line
from textsr.utils.onnx_session import create_session

# The detector takes over a third of this engine's time, so the pretrained engine gives it smaller text. A fine-tuned
# one keeps the default, and so has the same lines as RapidOCR's engine, which lets a search reuse their posteriors.
_PRETRAINED_X_HEIGHT_PX = 7.5
_MIN_LONE_LINE_CONFIDENCE = 0.3  # an image whose only line has a lower mean confidence shows a texture


class LineRecognizer:
    """The recognizer. It is safe to share between threads."""

    def __init__(self, lang: str, whitelist: str | None, fine_tuned_model: bytes | None, thread_count: int) -> None:
        """Open `fine_tuned_model`, or the pretrained one. `lang` is a hint; only `whitelist` excludes characters."""
        model_bytes = fine_tuned_model or PRETRAINED_MODEL_PATH.read_bytes()
        self._session = create_session(model_bytes, "textsr's recognizer", thread_count)
        metadata = self._session.get_modelmeta().custom_metadata_map
        characters = json.loads(metadata[CLASSES_METADATA_KEY])
        self._class_set = ClassSet(characters, {character: index for index, character in enumerate(characters)})
        self._language = np.array([get_language_index(lang, json.loads(metadata[LANGUAGES_METADATA_KEY]))])
        self._is_allowed = np.isin(characters, ["", " ", *whitelist]) if whitelist else None

    def __call__(self, crop: Pixels, corners: Quad) -> Line:
        """Read `crop`, which lies at `corners` on its page."""
        profile = LineProfile(crop)
        return build_line(self._compute_posteriors(crop, profile), self._class_set, profile, corners)[0]

    def _compute_posteriors(self, crop: Pixels, profile: LineProfile) -> Probabilities:
        inputs = {"image": prepare_line_input(crop), "language": self._language}
        probabilities: Probabilities = self._session.run(None, inputs)[0]
        resolve_homoglyphs(probabilities, self._class_set)
        resolve_cyrillic_case(probabilities, self._class_set, profile)
        if self._is_allowed is not None:
            probabilities = np.maximum(probabilities, np.finfo(np.float32).tiny) * self._is_allowed
            probabilities /= probabilities.sum(1, keepdims=True)
        return probabilities


_get_shared_recognizer = lru_cache(maxsize=8)(LineRecognizer)  # thread-safe, so the engines of a pool share it


class LineNetworkEngine:
    """An engine that recognizes a line directly, and a page through detection and layout analysis."""

    def __init__(self, settings: OcrSettings, fine_tuned_model: bytes | None = None, thread_count: int = 1) -> None:
        """Load the ONNX recognizer `fine_tuned_model`, or the pretrained one if that is None."""
        self._recognize_line = _get_shared_recognizer(settings.lang, settings.whitelist, fine_tuned_model, thread_count)
        self._thread_count = thread_count
        self._x_height_px = DEFAULT_X_HEIGHT_PX if fine_tuned_model else _PRETRAINED_X_HEIGHT_PX

    @property
    def identity(self) -> dict[str, str]:
        return {"models": hashlib.sha256(PRETRAINED_MODEL_PATH.read_bytes()).hexdigest()[:16]}

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Return the lines of `image`, which is a `layout`, in reading order."""
        if layout == "line":
            lines = [recognize_with_glyph_retry(self._recognize_line, image, box_to_quad(get_image_box(image)))]
        else:
            detector = get_shared_detector(self._thread_count, self._x_height_px)
            segmentation = segment_page(image, detector, self._recognize_line)
            lines = recognize_lines(image, segmentation, self._recognize_line)
            # A detail of a photograph can pass for a symbol, such as a cross for a plus sign.
            if not any(line.is_unread or any(map(str.isalnum, line.text)) for line in lines):
                return []
        if len(lines) == 1 and lines[0].mean_confidence < _MIN_LONE_LINE_CONFIDENCE:
            return [replace(lines[0], tokens=(), posteriors=None)]
        return lines
