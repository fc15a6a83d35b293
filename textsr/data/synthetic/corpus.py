"""The words of synthetic text: prose, and numbers and codes that a language model cannot predict."""

import functools
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from importlib.metadata import distribution
from pathlib import Path
from random import Random
from typing import Literal

from textsr.data.synthetic.tokens import sample_code, sample_number
from textsr.errors import TextsrError
from textsr.markup.encoding import read_text

TextKind = Literal["prose", "numbers", "codes"]

# The probabilities that a word is a number and that it is a code. The other words come from the corpus.
_WORD_PROBABILITIES: dict[TextKind, tuple[float, float]] = {
    "prose": (0.03, 0.01),
    "numbers": (0.7, 0.05),
    "codes": (0.15, 0.75),
}
_MAX_WORD_LENGTH = 24
_TORCH_PROSE_PACKAGES = ("autograd", "distributed", "nn", "optim", "utils")
_PROSE_LINE = re.compile(r"^[ #]*+((?:[A-Za-z][a-z]{0,15}+[,.;:]?(?: |$)){8,}+)$", re.MULTILINE)
_CODE_LETTERS = 3 * string.ascii_lowercase + "àâäáãåçéèêëíîïìñóôöòõøúùûüßœæšžčřłąęőşğ"
# In these three strings, an entry is repeated to raise its probability.
_OPERATORS = "= = = - - + * / _ <= >= == != += -= -> :: ... | \\ ~ ^ ` ' \" , . ; : { } [] () -1 --"
_IDENTIFIER_TEMPLATES = (
    "{} {} {} _{} __{}__ {}_ {}( {}): {}, {}; self.{} .{} -{} --{} '{}' \"{}\" [{}] {}[:-1] {}=0 *{}"
)
_COMBINING_MARKS = "\u0323\u0323\u0323\u0300\u0301\u0302\u0303\u0307\u0308\u0309\u0327\u0328"


class Corpus:
    """A source of word sequences. Each file is sampled in proportion to its word count.

    Args:
        paths: Text files; by default, the English sentences in PyTorch's source files.

    Raises:
        TextsrError: A file cannot be read or contains no words.
    """

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._documents = [_read_words(path) for path in paths] or [_load_default_words()]
        self._word_counts = [len(words) for words in self._documents]

    def generate_words(self, kind: TextKind, random: Random) -> Iterator[str]:
        """Yield an infinite sequence of words, most of which are of `kind`."""
        words = random.choices(self._documents, self._word_counts)[0]
        index = random.randrange(len(words))
        number_probability, code_probability = _WORD_PROBABILITIES[kind]
        while True:
            selector = random.random()
            if selector < number_probability:
                yield from sample_number(random).split()
            elif selector < number_probability + code_probability:
                yield from sample_code(random, _CODE_LETTERS).split()
            else:
                index = (index + 1) % len(words)
                yield words[index]


def _read_words(path: Path) -> list[str]:
    words = [word for word in unicodedata.normalize("NFC", read_text(path)).split() if len(word) <= _MAX_WORD_LENGTH]
    if not words:
        raise TextsrError(f"The corpus {path} contains no words.")
    return words


@functools.cache
def _load_default_words() -> list[str]:
    """Extract the English prose from PyTorch's sources. PyTorch is pinned, so a seed gives the same text everywhere."""
    root = Path(str(distribution("torch").locate_file("torch")))
    paths = (path for package in _TORCH_PROSE_PACKAGES for path in (root / package).rglob("*.py"))
    lines = {line for path in paths for line in _PROSE_LINE.findall(path.read_text("utf-8"))}
    # Sorting by the reversed line keeps the lines that start with a capital from clustering.
    return " ".join(sorted(lines, key=lambda line: line[::-1])).split()


# These transforms add small marks that a network could mistake for rules or dirt: underscores, dots and minus signs.


def convert_to_source_code(words: Iterator[str], random: Random) -> Iterator[str]:
    """Yield operators, and snake_case identifiers built from `words`."""
    while True:
        if random.random() < 0.3:
            yield random.choice(_OPERATORS.split())
        else:
            parts = [next(words).lower().strip(".,;:")[: random.randint(1, 7)] for _ in range(random.randint(1, 3))]
            yield random.choice(_IDENTIFIER_TEMPLATES.split()).format("_".join(parts))


def add_diacritics(words: Iterator[str], random: Random) -> Iterator[str]:
    """Yield `words` with diacritics on their vowels, about as frequent as in Vietnamese."""

    def accent_vowel(vowel: str) -> str:
        composed = unicodedata.normalize("NFC", vowel + random.choice(_COMBINING_MARKS))
        return composed if len(composed) == 1 and random.random() < 0.5 else vowel

    return ("".join(accent_vowel(letter) if letter in "aeiouy" else letter for letter in word) for word in words)


def add_minus_signs(words: Iterator[str], random: Random) -> Iterator[str]:
    """Yield `words` with a minus sign before some of the numbers."""
    return ("-" + word if word[0].isdigit() and random.random() < 0.4 else word for word in words)
