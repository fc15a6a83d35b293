"""RapidOCR's recognizer on one line: its words, their boxes and its posteriors."""

from functools import cached_property

import numpy as np

from textsr.imaging.geometry import Quad
from textsr.imaging.tiling import split_axis
from textsr.imaging.transforms import Pixels
from textsr.ocr.ctc import (
    BLANK_INDEX,
    Probabilities,
)
from textsr.ocr.ctc_lines import ClassSet, build_line
from textsr.ocr.glyphs import LineProfile, UnreadText
from textsr.ocr.rapidocr import charsets
from textsr.ocr.rapidocr.decoding import LineDecoder
from textsr.ocr.rapidocr.model_io import (
    CHARACTERS_METADATA_KEY,
    FRAME_WIDTH_PX,
    INPUT_HEIGHT_PX,
    INPUT_NAME,
    parse_class_list,
    resize_line,
    to_input_tensor,
)
from textsr.ocr.rapidocr.session import open_recognizer_session
from textsr.ocr.text import Line

_TILE_FRAMES, _TILE_OVERLAP_FRAMES = 600, 24  # a longer line is read in tiles
# A line is read again with every class if it has this many unread glyphs, or this many line heights of unread text.
_MIN_UNREAD_GLYPH_COUNT, _MIN_UNREAD_LENGTH = 2, 4
_MIN_CJK_COUNT, _MIN_CJK_CONFIDENCE = 2, 0.9  # the second reading is used if it has this many such characters


class LineRecognizer:
    """The recognizer. It is safe to share between threads."""

    def __init__(self, lang: str, whitelist: str | None, fine_tuned_model: bytes | None, thread_count: int) -> None:
        """Open `fine_tuned_model`, or the pretrained one for `lang`. Only `whitelist` excludes characters."""
        self._session = open_recognizer_session(lang, whitelist, fine_tuned_model, thread_count)
        labels = parse_class_list(self._session.get_modelmeta().custom_metadata_map[CHARACTERS_METADATA_KEY])
        self._decoder = LineDecoder(labels, lang, is_pretrained=not fine_tuned_model, whitelist=whitelist)
        self._has_cjk_fallback = not whitelist and charsets.get_alphabet(lang) is not None
        self._thread_count = thread_count

    def __call__(self, crop: Pixels, corners: Quad, stretch: float = 1) -> Line:
        """Read `crop`, which lies at `corners` on its page, widened by the factor `stretch`."""
        line, unread = self._read_line(crop, corners, stretch)
        has_unread_words = len(unread.glyphs) >= _MIN_UNREAD_GLYPH_COUNT or unread.length >= _MIN_UNREAD_LENGTH
        # The CJK classes would slow every line down, so they are tried only where glyphs were left unread.
        if self._has_cjk_fallback and has_unread_words:
            cjk_line = self._cjk_recognizer(crop, corners)
            if _count_confident_cjk_characters(cjk_line) >= _MIN_CJK_COUNT:
                return cjk_line
        return line

    @cached_property
    def _cjk_recognizer(self) -> "LineRecognizer":
        return LineRecognizer(charsets.UNRESTRICTED_LANGUAGE, None, None, self._thread_count)

    def _read_line(self, crop: Pixels, corners: Quad, stretch: float) -> tuple[Line, UnreadText]:
        profile, decoder = LineProfile(crop), self._decoder
        image = resize_line(crop, stretch * crop.shape[1] * INPUT_HEIGHT_PX / len(crop))
        probabilities = decoder.correct_posteriors(self._run_network(image), profile)
        class_set = ClassSet(decoder.characters, decoder.classes, decoder.supplementary_characters)
        return build_line(probabilities, class_set, profile, corners)

    def _run_network(self, image: Pixels) -> Probabilities:
        """Return the posteriors of `image`, joined from overlapping tiles if it is long."""
        parts: list[Probabilities] = []
        previous_stop = 0
        for _, frames in split_axis(image.shape[1] // FRAME_WIDTH_PX, _TILE_FRAMES, _TILE_OVERLAP_FRAMES):
            tile = image[:, frames.start * FRAME_WIDTH_PX : frames.stop * FRAME_WIDTH_PX]
            probabilities = self._session.run(None, {INPUT_NAME: to_input_tensor(tile)})[0][0]
            if parts:
                overlap = previous_stop - frames.start
                split_index = _find_split_index(parts[-1][-overlap:], probabilities[:overlap])
                parts[-1], probabilities = parts[-1][: split_index - overlap], probabilities[split_index:]
            parts.append(probabilities)
            previous_stop = frames.stop
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _find_split_index(first: Probabilities, second: Probabilities) -> int:
    """Return the frame at which to change from `first` to `second`, two tiles' posteriors of the same frames.

    The tiles may emit a character one frame apart, so the split is where they agree best on both sides. It is in the
    middle half, where both have context.
    """
    agreement = (first * second).sum(1) + first[:, BLANK_INDEX] * second[:, BLANK_INDEX] / 2
    margin = len(agreement) // 4
    return margin + 1 + int(np.minimum(agreement[:-1], agreement[1:])[margin:-margin].argmax())


def _count_confident_cjk_characters(line: Line) -> int:
    assert line.posteriors
    confidences = line.posteriors.probabilities[list(line.posteriors.character_frames), 0]
    return sum(
        charsets.is_cjk(character) and bool(confidence >= _MIN_CJK_CONFIDENCE)
        for character, confidence in zip(line.text, confidences, strict=True)
    )
