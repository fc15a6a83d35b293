"""The effect of the word prior: on the public suites, and on text that no word list can predict."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
from harness import SEED, BenchmarkConfig
from PIL import Image, ImageDraw, ImageFont
from suites import iter_labeled_suites

from textsr.data.downscaling import downscale_image
from textsr.data.synthetic.fonts import list_bundled_fonts
from textsr.data.synthetic.tokens import sample_code, sample_string
from textsr.decoding.decoder import PageDecoder
from textsr.evaluation.metrics import count_character_errors
from textsr.imaging.transforms import Pixels
from textsr.reader.loading import load_bundled_reader
from textsr.reader.reader import Reader
from textsr.utils.concurrency import map_in_threads

_LINE_COUNT = 200  # of each kind
_FONT_SIZE_RANGE_PX = (6, 8)  # small enough for the recognizer to make errors
_OVERSAMPLING = 4


def create_primary_reader(lang: str) -> Reader:
    """Return the default reader without its secondary branch."""
    bundle = load_bundled_reader("default", lang)
    return Reader(bundle.edit_spec(branches=bundle.spec.branches[:1]))


def read_without_and_with_prior(reader: Reader, image: Pixels) -> tuple[str, str]:
    """Decode the same posteriors by beam search twice: with no bonus for any word, and with the prior."""
    outputs = reader.run_branches(image)
    without_prior = replace(outputs, decoder=PageDecoder(lambda word: 0.0))
    return reader.build_page_result(without_prior).text, reader.build_page_result(outputs).text


def generate_token(kind: str, random: Random) -> str:
    if kind == "amounts":
        return f"{random.choice(['', '$', '-'])}{10 ** random.uniform(0, 5):,.2f}"
    if kind == "serial numbers":
        return sample_code(random, "0123456789")
    syllables = (random.choice("bdfgklmnprstvz") + random.choice("aeiou") for _ in range(random.randint(2, 4)))
    return ("".join(syllables) + sample_string(random, "klnrst", 0, 1)).capitalize()


def render_line(text: str, random: Random) -> Pixels:
    font = ImageFont.truetype(random.choice(list_bundled_fonts()), _OVERSAMPLING * random.uniform(*_FONT_SIZE_RANGE_PX))
    image = Image.new("L", (round(font.getlength(text) + font.size), round(1.6 * font.size)), 255)
    ImageDraw.Draw(image).text((font.size / 2, image.height / 2), text, 0, font, anchor="lm")
    return downscale_image(np.asarray(image), _OVERSAMPLING, 75)


def measure_unpredictable_text() -> None:
    reader, random = create_primary_reader("eng"), Random(SEED)
    totals = np.zeros(2, int)
    for kind in ("amounts", "serial numbers", "invented names"):
        texts = [" ".join(generate_token(kind, random) for _ in range(3)) for _ in range(_LINE_COUNT)]
        predictions = [read_without_and_with_prior(reader, render_line(text, random)) for text in texts]
        errors = np.sum(
            [[count_character_errors(it, text) for it in pair] for pair, text in zip(predictions, texts, strict=True)],
            0,
        )
        totals += errors
        print(f"{kind}: {errors[0]} character errors without the prior, {errors[1]} with it", flush=True)
    print(f"Change in errors on unpredictable text: {100 * (totals[1] / totals[0] - 1):+.1f} %")


def measure_corrected_words(config: BenchmarkConfig) -> None:
    totals: Counter[str] = Counter()
    for evaluator in iter_labeled_suites(config):
        reader, counts = create_primary_reader(evaluator.suite.lang), Counter()
        predictions = map_in_threads(
            lambda sample, reader=reader: read_without_and_with_prior(reader, sample.lr_image), evaluator.samples
        )
        for pair, sample in zip(predictions, evaluator.samples, strict=True):
            reference, before, after = (
                Counter(evaluator.context.normalize_text(text).split()) for text in (sample.text, *pair)
            )
            before, after = before & reference, after & reference
            counts.update(fixed=(after - before).total(), broken=(before - after).total())
        totals.update(counts)
        print(f"{evaluator.name}: {counts['fixed']} words fixed, {counts['broken']} broken", flush=True)
    print(f"In all: {totals['fixed']} words fixed, {totals['broken']} broken")


def measure_word_prior(config: BenchmarkConfig) -> None:
    """Print the errors that the prior adds to amounts, codes and names; with data, the words it fixes and breaks."""
    measure_unpredictable_text()
    if config.data_directory:
        measure_corrected_words(config)
