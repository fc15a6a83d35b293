"""Training text as class ids, in chunks that each have one language and one genre."""

import re
import string
import unicodedata
from collections.abc import Mapping
from itertools import accumulate
from random import Random
from typing import NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from textsr.data.synthetic.charset import CLASSES, LANGUAGE_WEIGHTS, LANGUAGES, SPACE_CLASS
from textsr.data.synthetic.tokens import sample_code, sample_number

CHUNK_LENGTH = 2000  # characters
GENRE_WEIGHTS = {
    "prose": 45, "upper": 9, "title": 4, "fields": 22, "codes": 4, "source": 2.5, "fraktur": 10.5, "commentary": 3,
}  # fmt: skip
GENRES = list(GENRE_WEIGHTS)

_FREQUENCY_EXPONENT = 0.82  # flattens the word distribution, so that names and rare words appear
_JOIN = "\0"  # in a template, removes the space that would follow
_PUNCTUATION_WEIGHTS = {
    "{}": 170, "{},": 13, "{}.": 10, "{};": 1.2, "{}:": 1.5, "{}?": 0.6, "{}!": 0.6, "({})": 0.7, "({}": 0.5,
    "{})": 0.5, "“{}": 0.7, "{}”": 0.4, "{}.”": 0.4, "{},”": 0.2, '"{}"': 0.4, '"{}': 0.4, '{}."': 0.3, "‘{}’": 0.3,
    "{}-\0": 2.2, "{}—\0": 0.4, "{} —": 0.2, "{} –": 0.3, "{} -": 0.4, "{} ;": 0.1, "{} :": 0.2, "{}/\0": 0.4,
    "«{}»": 0.15, "„{}“": 0.15, "[{}]": 0.15, "{}]": 0.1, "{}...": 0.15, "{},\0": 0.3, "{}.\0": 0.3, "{}*": 0.05,
    "{}¹": 0.05, "{}.²": 0.05, "{},³": 0.03, "{}⁴": 0.02, "{}.⁵": 0.02, "¿{}": 0.02, "{}®": 0.03, "♪ {}": 0.02,
    "{}*)": 0.1, "{}**)": 0.05, "*) {}": 0.05, "{}†": 0.04, "‘{}": 0.15, "{}.’": 0.1, "{},’": 0.05, "{}_\0": 0.3,
}  # fmt: skip
_FORM_LABELS = """total subtotal cash change tax vat amount qty price item date time no. invoice receipt tel fax phone
name address from to cc subject page code description discount balance due paid card rounding rate net gross unit ref
account order number company city state zip signature approved yes no other comments thank you incl. excl. inc. ltd.
co. dept. mr. mrs. dr. st. p.o. box n/a jan feb mar apr may june july aug sept oct nov dec kg ml pcs usd eur"""
# German spellings from before 1901, as (pattern, replacement).
_ARCHAIC_SPELLINGS = [(r"\b([Tt])(?=eil|at|ür|un|ier|or|al)", r"\1h"), (r"(?<=[aeou])t\b", "th"), ("ieren", "iren"),
                      (r"(?<=[bsr])ei\b", "ey"), (r"\bK(?=o)", "C"), (r"nis\b", "niß")]  # fmt: skip
_SYLLABLE_BOUNDARY = r"(?<=\w[aeiouäöülnr])(?=[bdfgklmnrstwz][aeiouäöü]\w)"
_UMLAUT_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "Ä": "Ae", "Ö": "Oe", "Ü": "Ue"})
_CLASS_BY_CODE_POINT = np.zeros(0x110000, np.int16)
_CLASS_BY_CODE_POINT[[ord(character) for character in CLASSES[1:]]] = range(1, len(CLASSES))


class TextSources(TypedDict):
    """What `recipes/recognizer/prepare_text.py` collects. Keys of the mappings are languages."""

    words: Mapping[str, tuple[str, list[float]]]  # space-separated words, and the frequency of each
    prose: Mapping[str, str]
    fields: Mapping[str, list[str]]  # invented names, addresses and the like
    code: str


class Chunk(NamedTuple):
    class_ids: NDArray[np.int16]  # (CHUNK_LENGTH,)
    language_index: int
    genre_index: int


def encode_text(text: str) -> NDArray[np.int16]:
    """Return the class ids of `text`, without unknown characters and repeated spaces."""
    class_ids = _CLASS_BY_CODE_POINT[np.frombuffer(text.encode("utf-32-le"), np.uint32)]
    class_ids = class_ids[class_ids > 0]
    is_space = class_ids == SPACE_CLASS
    return class_ids[~(is_space & np.r_[False, is_space[:-1]])]


class LineCorpus:
    def __init__(self, sources: TextSources) -> None:
        self._sources = sources
        self._words = {language: words.split() for language, (words, _) in sources["words"].items()}
        self._cumulative_weights = {
            language: list(accumulate(frequency**_FREQUENCY_EXPONENT for frequency in frequencies))
            for language, (_, frequencies) in sources["words"].items()
        }

    def sample_chunk(self, random: Random) -> Chunk:
        (genre,) = random.choices(GENRES, list(GENRE_WEIGHTS.values()))
        (language,) = random.choices(list(self._words), [LANGUAGE_WEIGHTS[language] for language in self._words])
        if genre == "fields" and random.random() < 0.5:
            language = "en"
        language = {"fraktur": "de", "source": "en", "commentary": random.choice(["en", "de", "la"])}.get(
            genre, language
        )
        text = self._sample_genre(random, genre, language)
        if genre == "commentary" and random.random() < 0.5:
            language = "grc"
        return Chunk(np.resize(encode_text(text), CHUNK_LENGTH), LANGUAGES.index(language), GENRES.index(genre))

    def _sample_genre(self, random: Random, genre: str, language: str) -> str:
        match genre:
            case "fields":
                return self._sample_fields(random, language)
            case "codes":
                letters = [letter for letter in "".join(self._sample_words(random, language, 300)) if letter.isalpha()]
                alphabet = "".join([*sorted(set(letters)), *letters[:30]])
                return " ".join(sample_code(random, alphabet) for _ in range(CHUNK_LENGTH // 5))
            case "source":
                return _sample_slice(random, self._sources["code"])
            case "fraktur":
                return _to_fraktur_spelling(random, self._sample_prose(random, language))
            case "commentary":  # runs of polytonic Greek alternate with runs of `language`
                sources = [self._sample_prose(random, name).split() for name in (language, "grc")]
                runs = (sources[index % 2][5 * index :][: random.randint(1, 7)] for index in range(CHUNK_LENGTH // 20))
                return " ".join(word for run in runs for word in run)
        text = self._sample_prose(random, language)
        if language == "de" and random.random() < 0.25:  # as typed on keyboards that lack these letters
            text = text.replace("ß", "ss").translate(_UMLAUT_DIGRAPHS if random.random() < 0.4 else {})
        if genre == "upper" and language in ("el", "grc"):  # Greek capitals carry no accents
            text = "".join(filter(lambda mark: not unicodedata.combining(mark), unicodedata.normalize("NFD", text)))
        return text.upper() if genre == "upper" else string.capwords(text) if genre == "title" else text

    def _sample_words(self, random: Random, language: str, count: int) -> list[str]:
        return random.choices(self._words[language], cum_weights=self._cumulative_weights[language], k=count)

    def _sample_prose(self, random: Random, language: str) -> str:
        """Return natural text where there is enough of it, and otherwise punctuated unigram samples."""
        natural_text = self._sources["prose"].get(language, "")
        apostrophe = random.choice("'’")
        if len(natural_text) > 20 * CHUNK_LENGTH and random.random() < min(0.5, len(natural_text) / 6e6):
            return _sample_slice(random, natural_text).replace("'", apostrophe)
        words = self._sample_words(random, language, CHUNK_LENGTH // 6)
        templates = random.choices(list(_PUNCTUATION_WEIGHTS), list(_PUNCTUATION_WEIGHTS.values()), k=len(words))
        tokens, starts_sentence = [], True
        for word, template in zip(words, templates, strict=True):
            draw = random.random()
            if draw < 0.04:
                word = sample_number(random)
            elif draw < 0.065 and len(word) > 4:  # half of a word that is hyphenated at a line break
                cut = random.randint(2, len(word) - 2)
                word = random.choice([word[:cut] + "-", word[cut:]])
            elif draw < 0.08:  # an unknown name
                word = (word[: len(word) // 2 + 1] + random.choice(words)[-4:]).capitalize()
            elif draw < 0.088:  # an initial or an abbreviation
                word = random.choice([word[0].upper(), word[: random.randint(1, 4)]]) + "."
            elif (starts_sentence or draw < 0.16) and (language != "grc" or draw < 0.11):
                word = word[0].upper() + word[1:]
            elif language in ("fr", "it", "ca") and word[0] in "aeéiou" and draw < 0.4:
                word = random.choice("ldL") + "'" + word
            elif language == "de" and len(word) > 4 and draw < 0.2:  # a compound
                word = word.capitalize() + random.choice(words).lower()
            elif language == "grc" and draw < 0.14:
                word += "·"
            elif language == "grc" and draw < 0.24 and 1 < len(word) < 6:  # an elided vowel
                word = word[:-1] + "’"
            tokens.append(template.format(word.replace("'", apostrophe)))
            starts_sentence = "." in template
        text = " ".join(tokens).replace(f"{_JOIN} ", "")
        return text.replace("“", "„").replace("”", "“") if language in ("de", "cs") else text

    def _sample_fields(self, random: Random, language: str) -> str:
        """Return the text of forms, receipts and tables: labels, numbers, names and codes."""
        fields, words = self._sources["fields"].get(language), self._sample_words(random, language, CHUNK_LENGTH // 6)
        labels = _FORM_LABELS.split() if language == "en" else words
        number_fraction = random.choice([0.25, 0.4, 0.6, 0.95])
        case_weights = random.choice([(1.0, 3.0, 3.0), (1.0, 3.0, 0.3), (0.0, 0.0, 1.0)])
        tokens = []
        for word in words:
            if random.random() < number_fraction:
                tokens.append(_sample_cell_number(random))
                continue
            draw = random.random()
            if draw < 0.25:
                word = random.choice(labels)
            elif fields and draw < 0.45:
                word = random.choice(fields)
            elif draw > 0.88:
                word = sample_code(random, string.ascii_lowercase)
            (cased,) = random.choices([word, word[:1].upper() + word[1:], word.upper()], case_weights)
            templates = [
                "{}",
                "{}:",
                "{} :",
                "{},",
                "{}.",
                "{})",
                "({})",
                "{}" + "." * random.randint(3, 14),
                "{} . . . .",
            ]
            tokens.append(random.choices(templates, [30, 5, 1, 2, 1, 0.3, 0.8, 0.3, 0.1])[0].format(cased))
        return " ".join(tokens)


def _sample_cell_number(random: Random) -> str:
    """Return a number as tables have it: often with one or two decimals, negative, or with a letter after it."""
    decimal = f"{10 ** random.uniform(-1.5, 3):.{random.choice([1, 1, 2])}f}"
    number = decimal if random.random() < 0.2 else sample_number(random)
    templates = ["{}", "-{}", "({})", "{}" + random.choice(string.ascii_uppercase)]
    return random.choices(templates, [30, 3, 2, 1] if number[0].isdigit() else [30, 0, 2, 0])[0].format(number)


def _sample_slice(random: Random, text: str) -> str:
    start = random.randrange(max(1, len(text) - CHUNK_LENGTH))
    return text[start : start + CHUNK_LENGTH]


def _to_fraktur_spelling(random: Random, text: str) -> str:
    """Use the long s except where a word ends or, judging by the next letter, a part of a compound does."""
    for pattern, replacement in _ARCHAIC_SPELLINGS:
        if random.random() < 0.4:
            text = re.sub(pattern, replacement, text)
    text = re.sub(r"ss\b", "ß", text)
    text = re.sub(_SYLLABLE_BOUNDARY, lambda _: "- " * (random.random() < 0.12), text)  # narrow columns hyphenate often
    if random.random() < 0.25:  # dialogue
        text = re.sub(r"(?<=[.!?:]) (?=\w)", lambda _: random.choice([" ", " „", "“ ", "“ „", " — "]), text)
    return re.sub(r"s(?=[aeiouäöüyctps])", lambda _: "ſ" if random.random() < 0.96 else "s", text)
