#!/usr/bin/env python
"""Download the fonts and build the corpus on which the bundled models are trained, in `assets/`.

Requires `apt-get` and `dpkg` (Debian 12; nothing is installed) and `pip install wordfreq`.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random

import wordfreq
from fontTools import subset
from fontTools.ttLib import TTFont

# `recipes/shipped.py` samples these common office and book fonts more often.
COMMON_FONT_PACKAGES = "croscore crosextra-caladea crosextra-carlito liberation oldstandard texgyre urw-base35"
VARIED_FONT_PACKAGES = """
3270 adf-accanthis adf-baskervald adf-berenis adf-gillius adf-romande adf-switzera adf-tribun
adf-universalis adf-verana anonymous-pro b612 bebas-neue cabin cantarell cardo century-catalogue clear-sans cmu
comic-neue courier-prime dancingscript dejavu-core dejavu-extra dosis dotgothic16 ebgaramond fanwood freefont-ttf
gnutypewriter go goudybookletter hack inconsolata inter junicode karla lato league-spartan lindenhill linuxlibertine
manrope ocr-a ocr-b open-sans opendin oxygen paratype play quicksand roboto-slab roboto-unhinted routed-gothic
sil-charis sil-gentium-basic stix tiresias tuffy vollkorn wqy-microhei yanone-kaffeesatz"""
# Fonts whose glyphs do not match their code points, or are too thin to remain legible after downscaling.
EXCLUDED_FONT_PATTERN = re.compile(
    r"thin|hair|extra-?light|ultra-?light|math|symbol|D050000L|initials|keyboard|LinBiolinum_K|LinLibertine_I\."
    r"|(?-i:SC)|outline|OCRB[EFX]|STIX(?!General)|cmunci|cmunui",
    re.IGNORECASE,
)
WORD_COUNTS_IN_THOUSANDS = {
    "en": 900, "fr": 230, "de": 90, "es": 70, "it": 40, "pt": 30, "nl": 20, "pl": 15, "cs": 10, "sv": 10, "tr": 10,
    "ru": 30, "el": 10, "he": 8, "ar": 20, "zh": 15,
}  # fmt: skip
PUNCTUATION_TEMPLATE_WEIGHTS = {
    "{}": 160, "{},": 13, "{}.": 10, "{};": 1.5, "{}:": 1.5, "{}?": 0.7, "{}!": 0.7, "({})": 1, "“{}": 1, "{}”": 0.6,
    "{}.”": 0.6, '"{}"': 0.4, "‘{}’": 0.3, "{}-": 1, "{}—": 0.3, "{} ;": 0.5, "{} :": 0.4, "«{}»": 0.1,
}  # fmt: skip
FORTUNE_FILES = "art education fortunes humorists law literature medicine people politics science wisdom work"


def extract_packages(package_names: list[str], directory: Path) -> None:
    """Download the Debian packages `package_names`, and extract each into a subdirectory of `directory`."""
    subprocess.run(["apt-get", "download", "-qq", *package_names], cwd=directory, check=True)
    for archive in directory.glob("*.deb"):
        subprocess.run(["dpkg", "-x", archive, directory / archive.name.split("_")[0]], check=True)


def generate_text(language: str, word_count: int, rng: Random) -> str:
    """Sample `word_count` words of `language`, and add capitalization and punctuation.

    Word frequencies are raised to the power 0.85, so that rare words and names occur more often.
    """
    frequencies = list(wordfreq.get_frequency_dict(language).items())[: 3000 if language == "zh" else 80000]
    weights = {
        word: frequency**0.85 for word, frequency in frequencies if not re.search(r"[\d\W]", word.replace("'", ""))
    }
    templates = rng.choices(
        list(PUNCTUATION_TEMPLATE_WEIGHTS), list(PUNCTUATION_TEMPLATE_WEIGHTS.values()), k=word_count
    )
    words = rng.choices(list(weights), list(weights.values()), k=word_count)
    tokens, starts_sentence = [], True
    for word, template in zip(words, templates, strict=True):
        word = word.capitalize() if starts_sentence or rng.random() < 0.08 else word
        word = word.replace("'", rng.choice("'’"))
        if language == "fr" and word[0] in "aeéiou" and rng.random() < 0.25:
            word = rng.choice("ldL") + rng.choice("'’") + word
        tokens.append(template.format(word))
        starts_sentence = "." in template
    return re.sub(r"(?<=\w)([-—]) (?=[a-m])", r"\1", " ".join(tokens))


def read_english_prose(package_directory: Path) -> str:
    """Return the `fortunes` quotations and WordNet's example sentences, extracted in `package_directory`."""
    quotations = [
        next(package_directory.glob(f"fortunes*/usr/share/games/fortunes/{name}")).read_text("latin-1")
        for name in FORTUNE_FILES.split()
    ]
    wordnet_paths = sorted(package_directory.glob("wordnet-base/usr/share/wordnet/data.*"))
    examples = re.findall(r'"[^"\n]{30,}"', "".join(path.read_text() for path in wordnet_paths))
    text = " ".join([*quotations, *(example[1].upper() + example[2:-1] + "." for example in examples)])
    return " ".join(word for word in text.split() if word.isprintable() and re.search("[A-Za-z]", word))


def write_font_subset(source_path: Path, output_path: Path, code_points: set[int]) -> None:
    """Copy a font with only `code_points`, which makes it small. Skip a font that lacks basic Latin characters."""
    font = TTFont(source_path, fontNumber=0)
    if not set(map(ord, "AZaz09.,")) <= set(font.getBestCmap() or ()):
        return
    subsetter = subset.Subsetter(subset.Options(layout_features=[], name_IDs=["*"], notdef_outline=True))
    subsetter.populate(unicodes=code_points)
    subsetter.subset(font)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    font.save(output_path)


def main(output_directory: Path) -> None:
    font_groups = {"common": COMMON_FONT_PACKAGES.split(), "varied": VARIED_FONT_PACKAGES.split()}
    (output_directory / "corpus").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        package_directory = Path(temporary_directory)
        font_packages = [f"fonts-{name}" for names in font_groups.values() for name in names]
        extract_packages([*font_packages, "fortunes", "fortunes-min", "wordnet-base"], package_directory)
        texts = {
            language: generate_text(language, 1000 * thousands, Random(0))
            for language, thousands in WORD_COUNTS_IN_THOUSANDS.items()
        }
        texts["prose"] = read_english_prose(package_directory)
        for name, text in texts.items():
            (output_directory / "corpus" / f"{name}.txt").write_text(text, "utf-8")
        corpus = "".join(texts.values())
        code_points = {*range(0x20, 0x180), *range(0x1E00, 0x1F00), *map(ord, {*corpus, *corpus.upper(), *"ﬁﬂ€–•"})}
        for group, names in font_groups.items():
            for name in names:
                for path in sorted((package_directory / f"fonts-{name}").rglob("*.[ot]t[fc]")):
                    if not path.is_symlink() and not EXCLUDED_FONT_PATTERN.search(path.name):
                        output_path = output_directory / "fonts" / group / path.name.replace(".ttc", ".ttf")
                        write_font_subset(path, output_path, code_points)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "assets"))
