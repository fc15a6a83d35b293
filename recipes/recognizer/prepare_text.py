#!/usr/bin/env python
"""Collect word frequencies, prose and form fields. Usage: prepare_text.py PACKAGE_DIRECTORY ASSET_DIRECTORY.

Needs `wordfreq` and `faker`, and Tesseract's `combine_tessdata` and `dawg2wordlist` programs.
"""

import gzip
import html
import json
import lzma
import math
import re
import subprocess
import sys
import sysconfig
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path

import wordfreq
from faker import Faker

from textsr.data.synthetic.charset import CLASSES, LANGUAGE_WEIGHTS
from textsr.data.synthetic.lines.assets import TEXT_FILE

KNOWN_CHARACTERS = set(CLASSES)
SPELLING_DICTIONARIES = {
    "de": "wngerman/usr/share/dict/ngerman",
    "en": "wamerican-large/usr/share/dict/american-english-large",
}
# wordfreq lacks the classical languages. For each: Tesseract's name, a filter for its word list, and function words.
CLASSICAL_LANGUAGES = {
    "grc": (
        "grc",
        r"[^\x00-\x7f]+",
        "καὶ δὲ τὸ τοῦ τῶν τὴν τῆς ὁ ἐν γὰρ τὸν τὰ μὲν ἡ τῷ οὐ ὡς πρὸς εἰς ἐπὶ τοῖς τε τοὺς ἢ οὐκ μὴ τῇ οἱ ἂν δ' ἀλλ' "
        "ἐκ ὅτι εἰ τις τί οὖν ἀλλὰ ὦ τ' γε σὺ ἐγὼ νῦν ὑπὸ ἐξ ἦν ὅπως ὃς",
    ),
    "la": (
        "lat",
        r"[a-z]+(us|um|ae|is|em|am|it|nt|ur|que|ibus|as|os|re|io|ia)",
        "et in est non ad ut cum quod qui sed de si quae ex a per esse ab nec enim etiam quam hoc aut sunt autem vel",
    ),
}
FIELD_LOCALES = {"en": ["en_US", "en_GB", "en_IN", "en_AU", "id_ID"], "de": ["de_DE", "de_AT"], "fr": ["fr_FR"],
                 "es": ["es_ES"], "ru": ["ru_RU"]}  # fmt: skip
FIELD_PROVIDERS = ["name", "name", "address", "company", "phone_number", "job", "city", "email", "url"]
FIELDS_PER_LOCALE = 1200  # of each provider


def clean_text(text: str) -> str:
    words = unicodedata.normalize("NFC", text).split()
    return " ".join(word for word in words if len(word) <= 30 and KNOWN_CHARACTERS.issuperset(word))


def load_modern_words(packages: Path, language: str) -> dict[str, float]:
    """Return wordfreq's frequencies, which are case-folded, with capitals, sharp s and final sigma restored."""
    weight, spellings = LANGUAGE_WEIGHTS[language], {}
    limit = 200_000 if language == "en" else 120_000 if weight > 3 else 50_000 if weight > 1 else 25_000
    if language in SPELLING_DICTIONARIES:
        dictionary = (packages / SPELLING_DICTIONARIES[language]).read_text().split()
        spellings = {word.casefold(): word for word in sorted(dictionary, key=str.islower)}
    return {
        re.sub("σ$", "ς", spellings.get(word, word)): frequency
        for word, frequency in list(wordfreq.get_frequency_dict(language).items())[:limit]
        if word.replace("'", "").isalpha() and KNOWN_CHARACTERS.issuperset(word)
    }


def load_classical_words(packages: Path, language: str) -> dict[str, float]:
    """Return the words of Tesseract's dictionary, weighted so that their lengths are distributed as in prose."""
    name, pattern, function_words = CLASSICAL_LANGUAGES[language]
    with tempfile.TemporaryDirectory() as directory:
        language_file = next(packages.resolve().glob(f"tesseract-ocr-{name}/**/{name}.traineddata"))
        for command in (
            ["combine_tessdata", "-u", language_file, "data."],
            ["dawg2wordlist", "data.lstm-unicharset", "data.lstm-word-dawg", "words"],
        ):
            subprocess.run(command, cwd=directory, check=True, capture_output=True)
        candidates = clean_text(Path(directory, "words").read_text()).split()
    words = [word for word in candidates if re.fullmatch(pattern, word) and word.isalpha() and word[1:].islower()]
    length_counts = Counter(map(len, words))
    weights = {word: math.exp(-(((len(word) - 6) / 4) ** 2)) / max(500, length_counts[len(word)]) for word in words}
    return weights | {word: 2.5 / rank for rank, word in enumerate(function_words.split(), 3)}


def read_prose(packages: Path, language: str) -> str:
    fortunes = packages / {"pt": "fortunes-br", "en": "fortunes"}.get(language, f"fortunes-{language}")
    texts = [
        path.read_text(errors="ignore").replace("\n%\n", " ")
        for path in sorted(fortunes.glob("usr/share/games/fortunes/**/*"))
        if path.is_file() and not path.is_symlink() and not re.search(r"/off/|ascii|/sk/|\.dat$", str(path))
    ]
    for page in sorted(packages.glob(f"debian-handbook/usr/share/doc/debian-handbook/html/{language}-*/*.html")):
        for paragraph in re.findall(r'<div class="para">(.*?)</div>', page.read_text(), re.S):
            if language == "en" or not re.search(r"\b(the|and|with|this)\b", paragraph):  # skip untranslated ones
                texts.append(html.unescape(re.sub("<[^>]+>", "", paragraph)))
    if language == "en":
        for path in sorted(packages.glob("wordnet-base/usr/share/wordnet/data.*")):
            texts += [gloss.replace('"', "") for gloss in re.findall(r"\| (.*)", path.read_text())[::2]]
        dictionary = gzip.decompress((packages / "dict-gcide/usr/share/dictd/gcide.dict.dz").read_bytes())
        quotations = re.findall(r"(?:^ {10,}[A-Za-z][^\n\[{\\]*\n)+", dictionary.decode("latin-1"), re.M)
        texts += [quotation.replace("--", "— ") for quotation in quotations]
    return clean_text(" ".join(texts))


def invent_fields(locales: list[str]) -> list[str]:
    Faker.seed(0)
    return [
        clean_text(getattr(faker, provider)())
        for faker in (Faker(locale, use_weighting=False) for locale in locales)
        for _ in range(FIELDS_PER_LOCALE)
        for provider in FIELD_PROVIDERS
    ]


def main(packages: Path, asset_directory: Path) -> None:
    words = {}
    for language in LANGUAGE_WEIGHTS:
        frequencies = (load_classical_words if language in CLASSICAL_LANGUAGES else load_modern_words)(
            packages, language
        )
        words[language] = " ".join(frequencies), [float(f"{frequency:.2g}") for frequency in frequencies.values()]
    source_files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))[::3]
    sources = {
        "words": words,
        "prose": {language: read_prose(packages, language) for language in LANGUAGE_WEIGHTS},
        "fields": {language: invent_fields(locales) for language, locales in FIELD_LOCALES.items()},
        "code": clean_text(" ".join(path.read_text(errors="ignore") for path in source_files)),
    }
    asset_directory.mkdir(parents=True, exist_ok=True)
    with lzma.open(asset_directory / TEXT_FILE, "wt", preset=2, encoding="utf-8") as file:
        json.dump(sources, file, ensure_ascii=False)
    print({language: len(text) for language, text in sources["prose"].items() if text})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
