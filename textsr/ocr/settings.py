"""The settings of an OCR engine, and of the text normalization that precedes scoring."""

import unicodedata
from itertools import filterfalse
from typing import Literal

from pydantic import Field, PositiveFloat

from textsr.imaging.transforms import Layout
from textsr.settings import Settings

Metric = Literal["characters", "words"]
TESSEROCR_ENGINE, RAPIDOCR_ENGINE, TEXTSR_ENGINE = "tesserocr", "rapidocr", "textsr"  # the built-in engines
_DEFAULT_TIMEOUT_SECONDS: dict[Layout, float] = {"line": 20, "page": 300}
_PLAIN_QUOTES = str.maketrans(dict.fromkeys("‘’‚‛", "'") | dict.fromkeys("“”„‟", '"'))


def is_separator(character: str) -> bool:
    """Return whether `character` is neither a letter, a combining mark nor a digit."""
    return unicodedata.category(character)[0] not in "LMN"


class TextNormalization(Settings):
    """The normalization that is applied to both the reference text and the prediction before they are compared."""

    collapse_space: bool = False  # treat a run of whitespace as one space; always on for pages
    strip_accents: bool = False  # remove combining marks
    plain_quotes: bool = False  # replace typographic quotation marks with ASCII ones
    ignore_case: bool = False  # convert to lowercase
    ignore_punctuation: bool = False  # treat punctuation as a space, so that only letters and digits are compared

    def normalize_text(self, text: str, layout: Layout) -> str:
        """Return `text`, the content of a `layout`, in Unicode NFC with the enabled normalizations applied."""
        text = unicodedata.normalize("NFC", text)
        if self.strip_accents:
            text = "".join(filterfalse(unicodedata.combining, unicodedata.normalize("NFD", text)))
        if self.ignore_case:
            text = text.lower()
        if self.plain_quotes:
            text = text.translate(_PLAIN_QUOTES)
        if self.ignore_punctuation:
            return " ".join("".join(" " if is_separator(character) else character for character in text).split())
        return " ".join(text.split()) if self.collapse_space or layout == "page" else text


class OcrSettings(Settings):
    """The OCR engine, its options, and the metric by which its output is scored."""

    # textsr, tesserocr, rapidocr, pytesseract, pytesseract:PROGRAM, or package.module:Class for a custom engine
    engine: str = TESSEROCR_ENGINE
    lang: str = Field(default="eng", pattern=r"^\w+(\+\w+)*$")  # Tesseract language codes, such as "eng+fra"
    whitelist: str | None = None  # the only characters that the engine may output
    page_mode: int = Field(default=3, ge=3, le=13)  # Tesseract's page segmentation mode (PSM); lines always use 7
    timeout: PositiveFloat | None = None  # seconds for one image; by default 20 for a line and 300 for a page
    normalisation: TextNormalization = TextNormalization()
    metric: Metric = "characters"  # the error rate that a search minimizes

    def get_timeout_seconds(self, layout: Layout) -> float:
        """Return the timeout for one image with `layout`."""
        return self.timeout or _DEFAULT_TIMEOUT_SECONDS[layout]
