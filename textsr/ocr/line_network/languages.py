"""The languages of textsr's recognizer, by their Tesseract names."""

from collections.abc import Sequence

from textsr.ocr.language_codes import ISO_CODES

# The recognizer has every letter of these languages, but was not trained on their text.
_UNTRAINED_LANGUAGES = {"afr", "bel", "cym", "est", "eus", "gle", "glg", "sqi", "srp", "swa"}


def is_language_supported(lang: str) -> bool:
    """Return whether the recognizer has the letters of every language in `lang`."""
    return all(name in ISO_CODES or name in _UNTRAINED_LANGUAGES for name in lang.split("+"))


def get_language_index(lang: str, languages: Sequence[str]) -> int:
    """Return the index in a model's `languages` of the hint for `lang`. It is 0, no hint, for a mixture."""
    codes = {ISO_CODES.get(name, "") for name in lang.split("+")}
    code = "grc" if "grc" in codes else codes.pop() if len(codes) == 1 else ""  # it is trained among Latin text
    return languages.index(code) if code in languages else 0
