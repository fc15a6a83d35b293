"""Low-resolution pages in font families that the recognizer's pretraining leaves out."""

import re
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
import wordfreq
from PIL import Image, ImageDraw, ImageFont

from textsr.data.dataset import Sample, Split
from textsr.data.downscaling import downscale_image
from textsr.imaging.transforms import encode_png
from textsr.ocr.language_codes import ISO_CODES

# npm packages of Google Fonts, whose files have every script of a family.
_FONT_PACKAGES = {"validation": ["piazzolla@0.4.2"], "test": ["literata@0.4.3", "commissioner@0.4.1"]}
_FONT_SIZES_PX = (7, 8, 9, 11)
_PAGE_WIDTH_PX, _LINE_COUNT = 400, 20
_OVERSAMPLING, _JPEG_QUALITY = 4, 70
_VOCABULARY_SIZE = 50_000
_PUNCTUATION_WEIGHTS = {"": 85, ",": 9, ".": 6}


def download_font(package: str, cache_directory: Path) -> Path:
    """Return the path of the regular style in the npm package `@expo-google-fonts/{package}`."""
    font_path = cache_directory / f"{package}.ttf"
    if not font_path.exists():
        command = ["npm", "pack", "--silent", f"@expo-google-fonts/{package}"]
        archive_name = subprocess.check_output(command, cwd=cache_directory, text=True).strip()
        with tarfile.open(cache_directory / archive_name) as archive:
            member = next(it for it in archive if it.name.endswith("_400Regular.ttf"))
            font_path.write_bytes(archive.extractfile(member).read())
    return font_path


def generate_words(lang: str, random: Random) -> Iterator[str]:
    """Yield punctuated words of `lang`, each with the probability that it has in real text."""
    frequencies = wordfreq.get_frequency_dict(ISO_CODES[lang])
    words = [word for word in wordfreq.top_n_list(ISO_CODES[lang], _VOCABULARY_SIZE) if word.isalpha()]
    words = [word for word in words if not word.isascii()]
    punctuation = "."
    while True:
        for word in random.choices(words, [frequencies[word] for word in words], k=1000):
            spelling = re.sub("σ$", "ς", word)  # wordfreq's words are case-folded
            spelling = spelling.capitalize() if punctuation == "." else spelling
            (punctuation,) = random.choices(list(_PUNCTUATION_WEIGHTS), list(_PUNCTUATION_WEIGHTS.values()))
            yield spelling + punctuation


def render_samples(lang: str, split: Split, cache_directory: Path) -> list[Sample]:
    """Return one page of `lang` for each font of `split` and each size."""
    words, samples = generate_words(lang, Random(f"{lang} {split}")), []
    for package in _FONT_PACKAGES[split]:
        for size_px in _FONT_SIZES_PX:
            font = ImageFont.truetype(download_font(package, cache_directory), _OVERSAMPLING * size_px)
            margin, pitch = 3 * font.size, round(1.35 * font.size)
            image = Image.new("L", (_OVERSAMPLING * _PAGE_WIDTH_PX, _LINE_COUNT * pitch + 2 * margin), 255)
            lines, word = [], next(words)
            for index in range(_LINE_COUNT):
                line, word = word, next(words)
                while font.getlength(f"{line} {word}") < image.width - 2 * margin:
                    line, word = f"{line} {word}", next(words)
                ImageDraw.Draw(image).text((margin, margin + index * pitch), line, 0, font)
                lines.append(line)
            pixels, sample_id = downscale_image(np.asarray(image), _OVERSAMPLING, _JPEG_QUALITY), f"{package}/{size_px}"
            samples.append(Sample(sample_id, sample_id, split, encode_png(pixels), text="\n".join(lines)))
    return samples
