"""How well the bundled readers' confidences predict which words, and which pages, are wrong."""

import re
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from harness import BenchmarkConfig
from scipy.stats import spearmanr
from suites import SuiteEvaluator, compare_words, iter_labeled_suites

from textsr.data.dataset import Sample
from textsr.evaluation.confidence import compute_calibration_error, mark_correct_words
from textsr.reader.loading import load_reader_bundle
from textsr.reader.reader import Reader
from textsr.utils.concurrency import map_in_threads

PAGE_SUITES = ("typewritten-deu", "receipts", "forms", "books", "office")


class ScoredPage(NamedTuple):
    words: list[tuple[float, bool]]  # the confidence of each, and whether it is correct
    expected_word_error: float
    word_error: float


def score_page(evaluator: SuiteEvaluator, reader: Reader, sample: Sample) -> ScoredPage:
    """A suite that is scored by tokens ignores case and punctuation here too."""

    def normalize_text(text: str) -> str:
        text = evaluator.context.normalize_text(text)
        return " ".join(re.findall(r"[^\W_]+", text.lower())) if "tokens" in evaluator.suite.metric_names else text

    page = reader.recognize_page(sample.lr_image)
    flags = mark_correct_words([word.text for word in page.words], sample.text, normalize_text)
    words = [(word.confidence / 100, flag) for word, flag in zip(page.words, flags, strict=True) if flag is not None]
    error_count, word_count = compare_words(normalize_text(page.text), normalize_text(sample.text))
    return ScoredPage(words, page.expected_word_error, error_count / max(1, word_count))


def format_figures(pages: list[ScoredPage]) -> str:
    confidences, is_correct = map(np.array, zip(*(word for page in pages for word in page.words), strict=True))
    is_flagged_correct = is_correct[np.argsort(confidences)[: len(confidences) // 10]]
    correlation = spearmanr([page.expected_word_error for page in pages], [page.word_error for page in pages])
    return (
        f"{len(confidences)} words, {100 * np.mean(~is_correct):.1f} % wrong | "
        f"calibration error {compute_calibration_error(confidences, is_correct):.3f} | "
        f"{100 * np.sum(~is_flagged_correct) / np.sum(~is_correct):.0f} % of them in the least confident tenth | "
        f"rank correlation over {len(pages)} pages {correlation.statistic:.2f}"
    )


def measure_confidences(config: BenchmarkConfig) -> None:
    """Print the default reader's calibration on each page suite, and on all of them together."""
    all_pages = []
    for evaluator in iter_labeled_suites(replace(config, suite_names=config.suite_names or list(PAGE_SUITES))):
        reader = Reader(load_reader_bundle(lang=evaluator.suite.lang))
        pages = list(map_in_threads(partial(score_page, evaluator, reader), evaluator.samples))
        print(f"{evaluator.name}: {format_figures(pages)}", flush=True)
        all_pages += pages
    print(f"All: {format_figures(all_pages)}")
