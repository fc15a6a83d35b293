"""The classes, glyphs and languages of synthetic text. Class 0 is the CTC blank."""

import string
import unicodedata
from itertools import product

_LATIN = "àáâãäåæçèéêëìíîïðñòóôõöøùúûüýþÿāăąćčďđēėęěğģīįķĺļľłńņňōőœŕřśşšţťūůűųźżžșțŭŵŷ"
_VIETNAMESE = "ĩũơư" + "".join(chr(code) for code in range(0x1EA1, 0x1EFA, 2))
_CYRILLIC = "абвгдежзийклмнопрстуфхцчшщъыьэюяёєіїґўјљњћђџѓќѕ"
_GREEK = "αβγδεζηθικλμνξοπρστυφχψωάέήίόύώϊϋ"
_CASED = _LATIN + _VIETNAMESE + _CYRILLIC + _GREEK
POLYTONIC = "".join(
    letter
    for letter in map(chr, range(0x1F00, 0x2000))
    if unicodedata.category(letter) in ("Ll", "Lu")
    and unicodedata.normalize("NFC", letter) == letter
    and not any(mark in unicodedata.name(letter) for mark in ("VRACHY", "MACRON"))
    and (letter.islower() or "PSILI" in unicodedata.name(letter) or "DASIA" in unicodedata.name(letter))
)
SUPERSCRIPTS, SUBSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹", "₀₁₂₃₄₅₆₇₈₉"
SYMBOLS = "¡¿¢£¥€₹₽₩₺§©®™°±×÷·•«»‹›‘’‚“”„–—†‡¶½¼¾⅓⅔⅛ºªµ№≤≥≠≈∞√‰←↑→↓↔⇒♪♫☐☑☒✓✗★■►"

CLASSES = [
    "",
    " ",
    *string.ascii_letters,
    *string.digits,
    *string.punctuation,
    *_CASED,
    *_CASED.upper(),
    *"ßıİſςΐ",
    *POLYTONIC,
    *SYMBOLS,
    *SUPERSCRIPTS,
    *SUBSCRIPTS,
]
SPACE_CLASS = 1

# The pairs of characters that nearly every proportional font kerns.
KERNED_PAIRS = {
    first + second
    for firsts, seconds in (("TVWYPFТГ", "Aaeoru.,ае"), ("AL", "TVWY"), ("fſ", "fil"))
    for first, second in product(firsts, seconds)
}
# Pairs that a font may draw as one glyph. The prepared fonts map each such glyph to a private-use code point.
_LIGATURE_PAIRS = ["ff", "fi", "fl", "ch", "ck", "ll", "tz", "ſſ", "ſi", "ſt"]
LIGATURES = {pair: chr(0xE000 + index) for index, pair in enumerate(_LIGATURE_PAIRS)}
# Umlauts as early German printers set them, with a small e above the vowel.
ARCHAIC_UMLAUTS = {"ä": "\ue100", "ö": "\ue101", "ü": "\ue102"}
GLYPHS = [*CLASSES, *LIGATURES.values(), *ARCHAIC_UMLAUTS.values()]

# Relative amount of training text, by wordfreq's language code; `la` is Latin and `grc` polytonic Greek.
LANGUAGE_WEIGHTS = {
    "en": 44, "de": 10, "fr": 7, "es": 3.5, "it": 2.2, "pt": 2.2, "nl": 1.4, "pl": 1.6, "cs": 1.5, "sv": 0.8, "tr": 1.2,
    "ru": 6, "uk": 1.3, "bg": 0.6, "mk": 0.3, "el": 2.4, "grc": 3.5, "la": 1, "vi": 2, "da": 0.5, "nb": 0.5, "fi": 0.6,
    "hu": 0.8, "ro": 0.7, "sh": 0.6, "sk": 0.6, "sl": 0.4, "lt": 0.5, "lv": 0.5, "ca": 0.4, "id": 0.7, "is": 0.3,
}  # fmt: skip
LANGUAGES = ["", *LANGUAGE_WEIGHTS]  # index 0 means that the language is not given


def is_greek(character: str) -> bool:
    return bool(character) and unicodedata.name(character, "").startswith("GREEK")
