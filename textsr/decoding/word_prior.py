"""The word prior: how much likelier a spelling is as a known word than as an arbitrary string."""

import gzip
import importlib.util
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import islice
from pathlib import Path

import msgpack

from textsr.ocr.language_codes import ISO_CODES

MAX_BONUS_NATS = 6.0
_SPELLING_NATS_PER_LETTER = 2.8  # the cost of a letter of an unknown word
_UNKNOWN_WORD_NATS = 2.5  # the cost of a word being unknown at all
_FULL_BONUS_LENGTH = 4  # a shorter word gets a proportionally smaller bonus, since a misreading often spells one
_MAX_CENTIBELS = 700  # words rarer than 10^(-_MAX_CENTIBELS / 100) are not loaded
_CUSTOM_WORD_CENTIBELS = 400  # the frequency assumed for a user's or a collection's word
_MIN_COLLECTION_WORD_COUNT = 2  # a word that occurs once may be a typing error
_COMPOUND_FACTOR = 0.7  # of the bonus of a compound's rarer part
_MIN_COMPOUND_PART_LENGTH = 4
_COMPOUNDING_LANGUAGES = {"da", "de", "fi", "hu", "is", "nb", "nl", "sv"}
_PUNCTUATION = ".,;:!?¡¿()[]\"“”„‚‘’'«»‹›-⸗¬–—*·"
_PART_SEPARATOR = re.compile(r"[-⸗–—/._]|(?<=^[cdjlmnstCDJLMNST])'(?=\w{3})")  # the second is a Romance elision
# German as typewriters without umlauts spell it, and as it was spelled before 1901. "au", "eu" and "qu" take no umlaut.
_GERMAN_VARIANT_PATTERN = re.compile("ae|oe|(?<![aeq])ue|th|ey")
_GERMAN_MODERN_SPELLINGS = {"ae": "ä", "oe": "ö", "ue": "ü", "th": "t", "ey": "ei"}


@cache
def _load_centibels(iso_code: str) -> Mapping[str, int]:
    """Return -100 log10 of the frequency of each case-folded word, or nothing if wordfreq lacks the language.

    wordfreq's files are read directly, because importing the package takes longer than loading a language. A file is
    a MessagePack array of a header, then the list of words for each whole number of centibels.
    """
    spec = importlib.util.find_spec("wordfreq")
    assert spec and spec.origin
    centibels: dict[str, int] = {}
    for path in sorted(Path(spec.origin).parent.glob(f"data/*_{iso_code}.msgpack.gz"))[:1]:  # large before small
        with gzip.open(path) as file:
            unpacker = msgpack.Unpacker(file, read_size=1 << 18)
            unpacker.read_array_header()
            for value, words in enumerate(islice(unpacker, 1, _MAX_CENTIBELS + 1)):
                centibels.update(dict.fromkeys(words, value))
    return centibels


def fold_word(token: str) -> str:
    """Return `token` as the word lists spell it: case-folded, and without surrounding punctuation."""
    return unicodedata.normalize("NFC", token).strip(_PUNCTUATION).replace("’", "'").casefold()


def select_collection_words(labels: Iterable[str]) -> list[str]:
    """Return the words that recur in `labels`, case-folded and sorted. Numbers and codes are left out."""
    counts = Counter(fold_word(token) for label in labels for token in label.split())
    return sorted(word for word, count in counts.items() if count >= _MIN_COLLECTION_WORD_COUNT and word.isalpha())


class WordPrior:
    """Scores tokens by the word frequencies of `lang`, which are loaded on first use, and by `custom_words`."""

    def __init__(self, lang: str, custom_words: Iterable[str] = (), weight: float = 1.0) -> None:
        self._iso_codes = [ISO_CODES[name] for name in lang.split("+") if name in ISO_CODES]
        self._custom_words = {
            part: _CUSTOM_WORD_CENTIBELS for word in custom_words for part in _PART_SEPARATOR.split(fold_word(word))
        }
        self._has_compounds = not _COMPOUNDING_LANGUAGES.isdisjoint(self._iso_codes)
        self._weight = weight
        self.score_token = lru_cache(maxsize=1 << 16)(self._score_token)

    @cached_property
    def _word_lists(self) -> list[Mapping[str, int]]:
        return [self._custom_words, *map(_load_centibels, self._iso_codes)]

    def _score_token(self, token: str) -> float:
        """Return the bonus of `token` in nats. Numbers, codes and words in mixed case get none."""
        parts = [part for part in _PART_SEPARATOR.split(token.strip(_PUNCTUATION).replace("’", "'")) if part]
        letter_count = sum(map(len, parts))
        if not (letter_count and self._weight):
            return 0.0
        # The mean over the parts' letters, so that inserting or removing a separator gains nothing.
        return self._weight * sum(len(part) * self._score_part(part) for part in parts) / letter_count

    def _score_part(self, part: str) -> float:
        if not (part.replace("'", "").isalpha() and (part.isupper() or part[1:].islower())):
            return 0.0
        word = part.casefold()
        bonus = self._score_known_word(word)
        if bonus or not self._has_compounds:
            return bonus
        split_indices = range(_MIN_COMPOUND_PART_LENGTH, len(word) - _MIN_COMPOUND_PART_LENGTH + 1)
        bonuses = (min(self._score_known_word(word[:i]), self._score_known_word(word[i:])) for i in split_indices)
        return _COMPOUND_FACTOR * max(bonuses, default=0.0)

    def _list_spellings(self, word: str) -> set[str]:
        if "de" not in self._iso_codes:
            return {word}
        return {word, _GERMAN_VARIANT_PATTERN.sub(lambda match: _GERMAN_MODERN_SPELLINGS[match[0]], word)}

    def _score_known_word(self, word: str) -> float:
        spellings = self._list_spellings(word)
        centibels = min((words[it] for words in self._word_lists for it in spellings if it in words), default=None)
        if centibels is None or len(word) < 2:
            return 0.0
        log_odds = -centibels * math.log(10) / 100 + _SPELLING_NATS_PER_LETTER * len(word) + _UNKNOWN_WORD_NATS
        return min(MAX_BONUS_NATS, max(0.0, log_odds)) * min(1, len(word) / _FULL_BONUS_LENGTH)
