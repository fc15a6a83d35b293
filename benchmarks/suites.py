"""The public evaluation suites, each with the error metrics that suit its labels."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

from harness import BenchmarkConfig, render_page
from rendered_pages import render_samples

from textsr.data.dataset import Dataset, Sample, Split
from textsr.data.downscaling import downscale_image
from textsr.data.importer import build_dataset
from textsr.data.settings import DataSettings
from textsr.data.sources.discovery import open_source
from textsr.evaluation.baselines import RAPIDOCR, create_main_baselines
from textsr.evaluation.cache import PredictionCache
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Prediction
from textsr.evaluation.metrics import count_character_errors, count_word_errors
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings, TextNormalization
from textsr.reader.spec import ResizeSpec
from textsr.utils.concurrency import get_cpu_count

_OFFICE_VALIDATION_PAGES = ("table_02", "multicol_07", "filing_01")
_OFFICE_WIDTH_PX = 500
_OFFICE_JPEG_QUALITY = 80
# Tesseract's Greek model outputs the micro sign for the letter mu.
_FOLDING = str.maketrans({"ſ": "s", "\N{MICRO SIGN}": "μ"} | dict.fromkeys("⸗¬‐‑\N{SOFT HYPHEN}", "-"))


class ErrorCount(NamedTuple):
    error_count: int
    reference_length: int


def compare_characters(prediction: str, reference: str) -> ErrorCount:
    return ErrorCount(count_character_errors(prediction, reference), len(reference))


def compare_words(prediction: str, reference: str) -> ErrorCount:
    return ErrorCount(count_word_errors(prediction, reference, "page"), len(reference.split()))


def compare_tokens(prediction: str, reference: str) -> ErrorCount:
    """Compare the lowercased alphanumeric runs of `prediction` and `reference`, ignoring their order."""
    return compare_words(*(" ".join(re.findall(r"[^\W_]+", text.lower())) for text in (prediction, reference)))


def compare_folded_words(prediction: str, reference: str) -> ErrorCount:
    """Compare words, taking the long s for s, the micro sign for mu, and every kind of hyphen for the ASCII one."""
    return compare_words(prediction.translate(_FOLDING), reference.translate(_FOLDING))


def compare_amounts(prediction: str, reference: str) -> ErrorCount:
    """Count the numbers with two decimals in `reference` that are missing from `prediction`."""
    predicted, expected = (Counter(re.findall(r"\d+\.\d\d(?!\d)", text)) for text in (prediction, reference))
    return ErrorCount((expected - predicted).total(), expected.total())


METRICS: dict[str, Callable[[str, str], ErrorCount]] = {
    "characters": compare_characters,
    "words": compare_words,
    "folded words": compare_folded_words,
    "tokens": compare_tokens,
    "amounts": compare_amounts,
}


@dataclass(frozen=True)
class Suite:
    source: str  # relative to --data
    metric_names: tuple[str, ...]  # keys of `METRICS`, the primary metric first
    lang: str = "eng"
    data_settings: DataSettings = field(default_factory=DataSettings)
    normalization: TextNormalization = field(default_factory=TextNormalization)


SUITES = {
    "typewritten-deu": Suite("collections/typewritten-deu.zip", ("words",), "deu"),
    "receipts": Suite(
        "collections/receipts.zip", ("tokens", "amounts"), normalization=TextNormalization(ignore_case=True)
    ),
    "forms": Suite("collections/forms.zip", ("tokens",)),
    "books": Suite("books", ("characters",), data_settings=DataSettings(group_by="^.", dpi=50)),
    "office": Suite("office", ("words",)),
    "signs": Suite("collections/signs.zip", ("characters",)),
    "icdar": Suite("icdar2015-textsr.zip", ("characters",), "fra", normalization=TextNormalization(strip_accents=True)),
}

# Collections that need a search. They are evaluated only if a section or --suite names them.
SEARCH_SUITES = {
    "fraktur": Suite("collections/fraktur.zip", ("folded words", "characters"), "deu"),
    "greek": Suite("collections/greek.zip", ("words", "characters"), "grc+eng"),
}

# Pages in fonts that the recognizer was not trained on. They have no source file.
RENDERED_SUITES = {
    "rendered-russian": Suite("", ("words", "characters"), "rus"),
    "rendered-greek": Suite("", ("folded words", "characters"), "ell"),
}


class SuiteResult(NamedTuple):
    error_rates: dict[str, float]  # in percent, by metric name
    cpu_seconds: float  # summed over the images


def format_error_rates(error_rates: dict[str, float]) -> str:
    return ", ".join(f"{metric_name} {error_rate:.2f}" for metric_name, error_rate in error_rates.items())


def load_office_samples(directory: Path, split: Split = "test") -> list[Sample]:
    """Return the office pages of `split` in `directory`, downscaled and JPEG-compressed."""
    samples = []
    with open_source(directory) as source:
        for item in source.items:
            if split == ("validation" if item.id.startswith(_OFFICE_VALIDATION_PAGES) else "test"):
                hr_image = read_page(item.image_path).pixels
                lr_image = downscale_image(hr_image, hr_image.shape[1] / _OFFICE_WIDTH_PX, _OFFICE_JPEG_QUALITY)
                samples.append(Sample(item.id, item.id, split, encode_png(lr_image), text=item.text))
    return samples


@cache
def _get_process_pool() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(get_cpu_count(), get_context("spawn"))


def _predict_with_cpu_time(
    context: EvaluationContext, target: EvaluationTarget, samples: Sequence[Sample]
) -> list[tuple[str, str, Prediction]]:
    """Run `target` on `samples` in sequence, and return cache entries whose `engine_seconds` is the total CPU time.

    An engine runs in a thread of its own, so a thread's clock would miss it. This function reads the process's clock,
    and must therefore be the only work in its process.
    """
    warmup_image = render_page(0, height=150) if context.layout == "page" else samples[0].lr_image
    context.predict_sample(target, samples[0], warmup_image)  # loads the models before the timing starts
    reader = context.open_reader(target.bundle)
    for branch in reader.spec.branches:
        reader.get_engine(branch)
    entries = []
    for sample in samples:
        image = sample.lr_image
        start_time = time.process_time()
        prediction = context.predict_sample(target, sample, image)
        cpu_seconds = time.process_time() - start_time
        entries.append((target.key, sample.id, Prediction(prediction.text, cpu_seconds, failure=prediction.failure)))
    return entries


class SuiteEvaluator:
    """Evaluates readers on one split of a suite. Predictions are cached with their times, so sections share them."""

    def __init__(self, config: BenchmarkConfig, name: str) -> None:
        assert config.data_directory
        self.name, self.suite = name, (SUITES | SEARCH_SUITES | RENDERED_SUITES)[name]
        self.source_path = config.data_directory / self.suite.source
        if name == "office":
            self.samples, layout = load_office_samples(self.source_path, config.split), "page"
        elif name in RENDERED_SUITES:
            self.samples, layout = render_samples(self.suite.lang, config.split, config.cache_directory), "page"
        else:
            dataset_path = config.cache_directory / f"{name}-{config.split}.parquet"
            if not dataset_path.exists():
                build_dataset(self.source_path, dataset_path, self.suite.data_settings, [config.split])
            dataset = Dataset(dataset_path)
            self.samples, layout = list(dataset.iter_samples(config.split, with_text=True)), dataset.info.layout
        settings = OcrSettings(lang=self.suite.lang, normalisation=self.suite.normalization)
        self.context = EvaluationContext(settings, layout)
        self._cache = PredictionCache(config.cache_directory / f"{name}-{config.split}-predictions.db")

    @property
    def has_labels(self) -> bool:
        """Whether any sample has a label. Pseudo-labels do not count, because they favor the engine that made them."""
        return any(not sample.is_pseudo_labeled for sample in self.samples)

    @property
    def rapidocr_baseline(self) -> EvaluationTarget:
        return create_main_baselines(self.context, ResizeSpec())[RAPIDOCR]

    def compute_error_rates(self, texts: Sequence[str]) -> dict[str, float]:
        """Return the error rates of `texts`, one text per sample, in percent and by metric name."""
        text_pairs = [
            (self.context.normalize_text(text), self.context.normalize_text(sample.text))
            for text, sample in zip(texts, self.samples, strict=True)
        ]
        error_rates = {}
        for metric_name in self.suite.metric_names:
            error_counts, reference_lengths = zip(*(METRICS[metric_name](*pair) for pair in text_pairs), strict=True)
            error_rates[metric_name] = 100 * sum(error_counts) / sum(reference_lengths)
        return error_rates

    def evaluate_target(self, target: EvaluationTarget) -> SuiteResult:
        """Run `target` on every sample that is not cached, in one process per core, and score all samples."""
        predictions_by_id = self._cache.get_predictions(target.key)
        # Without its high-resolution image, a sample spends no time on fidelity metrics.
        uncached = [replace(sample, hr_png=None) for sample in self.samples if sample.id not in predictions_by_id]
        shard_count = min(get_cpu_count(), len(uncached))
        shards = [uncached[index::shard_count] for index in range(shard_count)]
        for entries in _get_process_pool().map(partial(_predict_with_cpu_time, self.context, target), shards):
            self._cache.add_predictions(entries)
        predictions = [predictions_by_id[sample.id] for sample in self.samples]
        return SuiteResult(
            self.compute_error_rates([prediction.text for prediction in predictions]),
            sum(prediction.engine_seconds for prediction in predictions),
        )


def iter_labeled_suites(config: BenchmarkConfig) -> Iterator[SuiteEvaluator]:
    """Yield an evaluator for each suite that `config` selects, skipping those with no labels in `config.split`."""
    for name in config.suite_names or SUITES:
        evaluator = SuiteEvaluator(config, name)
        if evaluator.has_labels:
            yield evaluator
        else:
            print(f"{name}: skipped, because its {config.split} split has no labels", flush=True)
