"""The character sets of RapidOCR's recognizer, for each of Tesseract's language names.

A language's alphabet is what a recognizer is fine-tuned on. Reading adds the supplementary characters: symbols,
and other Latin letters at a lower prior. The language therefore decides between look-alikes, but deletes nothing.
"""

import string
import unicodedata

COMMON_CHARACTERS = string.digits + string.ascii_letters + string.punctuation + "‘’“”«»–—•§°©®™€£¥¢±×½¼¾"
_LETTERS = {
    "afr": "èéêëîïôû", "cat": "àçèéíïòóúü·", "ces": "áčďéěíňóřšťúůýž", "cym": "âêîôûŵŷï", "dan": "åæéø",
    "deu": "äöüßé", "eng": "", "epo": "ĉĝĥĵŝŭ", "est": "äõöüšž", "eus": "ñü", "fil": "ñ", "fin": "åäöšž",
    "fra": "àâæçèéêëîïôœùûüÿ", "gle": "áéíóú", "glg": "áéíñóúü", "hrv": "čćđšž", "hun": "áéíóöőúüű", "ind": "",
    "isl": "áæðéíóöþúý", "ita": "àèéìòù", "lat": "æœ", "lav": "āčēģīķļņšūž", "lit": "ąčėęįšųūž", "msa": "",
    "nld": "áèéëíïóöü", "nor": "åæéø", "pol": "ąćęłńóśźż", "por": "àáâãçéêíóôõúªº", "ron": "ăâîșț",
    "slk": "áäčďéíĺľňóôŕšťúýž", "slv": "čšž", "spa": "áéíñóúü¡¿ªº", "sqi": "çë", "swa": "", "swe": "åäéö",
    "tur": "âçğıİîöşûü",
}  # fmt: skip
# English is the default language, so its alphabet includes the letters of common loanwords and names.
_LOANWORD_LETTERS = "".join(_LETTERS[name] for name in ("deu", "fra", "ita", "por", "spa", "dan"))
_CJK_LANGUAGES = {"chi_sim", "chi_tra", "jpn"}
UNRESTRICTED_LANGUAGE = "chi_sim"  # a language for which the recognizer keeps every class


def _expand_ranges(*ranges: str) -> str:
    """Return the characters of the inclusive `ranges`, each given as its first and last character."""
    return "".join(chr(code) for first, last in map(tuple, ranges) for code in range(ord(first), ord(last) + 1))


# Look-alikes of other characters or of pairs of them. They could only split the posterior of the usual spelling.
_HOMOGLYPHS = "ĲĳĸĿŀŉ−∕∖∗∙∣∶∼∟∧∨∪≪≫"
LATIN_LETTERS = frozenset(filter(str.isalpha, _expand_ranges("Àſ", "Șț") + "ƠơƯưƏə")) - set(_HOMOGLYPHS)
SYMBOLS = frozenset(
    "¡¿¤¶¬÷†‡‰※¹²³ªº"
    + "ΓΔΘΛΞΠΣΦΨΩαβγδεζηθλμξπρστφχψω"  # the Greek letters that no Latin letter resembles
    + _expand_ranges("⁰₎", "₠₿")  # superscripts, subscripts and currency signs
    + _expand_ranges("←↙", "⇄⇔", "∀⊥")  # arrows and mathematical operators
    + _expand_ranges("①⑳", "■◐", "☀♯", "✂➔")  # enclosed numbers, shapes and dingbats
) - set(_HOMOGLYPHS)
# The recognizer has two classes for each of these glyphs. The posterior of the key is added to that of the value.
CANONICAL_FORMS = {"µ": "μ", "∆": "Δ", "□": "☐", "⊠": "☒"}


def is_language_supported(lang: str) -> bool:
    """Return whether the recognizer has the script of every language in `lang`."""
    return all(name in _LETTERS or name in _CJK_LANGUAGES for name in lang.split("+"))


def is_cjk(character: str) -> bool:
    """Return whether `character` is a Chinese or Japanese letter."""
    return character.isalpha() and unicodedata.east_asian_width(character) == "W"


def _add_uppercase(letters: str) -> str:
    return letters + letters.upper()


def get_native_characters(lang: str) -> str:
    """Return the letters of the languages in `lang`, and the characters that all languages share."""
    return COMMON_CHARACTERS + _add_uppercase("".join(_LETTERS.get(name, "") for name in lang.split("+")))


def get_alphabet(lang: str) -> str | None:
    """Return the native and loanword characters of `lang`, or None if it needs every class of the recognizer."""
    if not all(name in _LETTERS for name in lang.split("+")):
        return None
    return "".join(dict.fromkeys(get_native_characters(lang) + get_loanword_letters(lang)))


def get_loanword_letters(lang: str) -> str:
    """Return the letters in the alphabet of `lang` that are not native to it."""
    if "eng" not in lang.split("+"):
        return ""
    native_characters = get_native_characters(lang)
    return "".join(letter for letter in _add_uppercase(_LOANWORD_LETTERS) if letter not in native_characters)
