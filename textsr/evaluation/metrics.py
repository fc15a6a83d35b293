"""Text metrics based on edit distance, and image fidelity metrics."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import Any, Self

import numpy as np
from rapidfuzz.distance import Levenshtein
from skimage.metrics import structural_similarity

from textsr.imaging.transforms import Layout, Pixels, resize_image, to_gray
from textsr.ocr.settings import Metric
from textsr.settings import Settings

ERROR_METRIC_NAMES = {"characters": "cer", "words": "word_error"}  # keys of `Score.to_metrics`, by `Metric`
_TOKENS_PER_PASSAGE = {"characters": 60, "words": 10}  # about one line of text
_SSIM_WINDOW_PX = 11
_IDENTICAL_PSNR_DB = 100.0  # replaces infinity, which JSON and means cannot represent


def count_character_errors(prediction: str, reference: str) -> int:
    """Return the Levenshtein distance between `prediction` and `reference`."""
    return Levenshtein.distance(prediction, reference)


def count_unavoidable_errors(reference: str, alphabet: Set[str]) -> int:
    """Return a lower bound on the character errors in `reference` of any prediction made from `alphabet`."""

    def is_producible(character: str) -> bool:
        # A combining mark that is predicted separately may compose into `character` under NFC.
        combining_marks = unicodedata.normalize("NFD", character)[1:]
        return character.isspace() or character in alphabet or not alphabet.isdisjoint(combining_marks)

    return sum(not is_producible(character) for character in reference)


def _locate_errors(prediction: Sequence[str], reference: Sequence[str], is_ordered: bool) -> list[int]:
    """Return an index into `reference` for each error. Unless `is_ordered`, tokens are compared as multisets."""
    if is_ordered:
        return [edit.src_pos for edit in Levenshtein.editops(reference, prediction)]
    unmatched_counts = Counter(prediction)
    missing_indices = []
    for index, token in enumerate(reference):
        unmatched_counts[token] -= 1
        if unmatched_counts[token] < 0:
            missing_indices.append(index)
    insertion_count = max(0, len(prediction) - len(reference))
    return missing_indices + [len(reference)] * insertion_count


def count_word_errors(prediction: str, reference: str, layout: Layout) -> int:
    """Return the number of word errors in `prediction` against `reference`.

    Word order is ignored if `layout` is "page", because engines and labels traverse columns in different orders.
    """
    return len(_locate_errors(prediction.split(), reference.split(), is_ordered=layout == "line"))


def _count_passage_errors(prediction: str, reference: str, layout: Layout, metric: Metric) -> list[tuple[int, int]]:
    """Split `reference` into passages, and return the error count and the length of each."""
    predicted_tokens = prediction.split() if metric == "words" else prediction
    reference_tokens = reference.split() if metric == "words" else reference
    passage_count = max(1, len(reference_tokens) // _TOKENS_PER_PASSAGE[metric])

    def count_per_passage(token_indices: Sequence[int]) -> list[int]:
        passage_indices = np.minimum(np.array(token_indices, int) // _TOKENS_PER_PASSAGE[metric], passage_count - 1)
        return list(np.bincount(passage_indices, minlength=passage_count).tolist())

    error_indices = _locate_errors(predicted_tokens, reference_tokens, metric == "characters" or layout == "line")
    return list(zip(count_per_passage(error_indices), count_per_passage(range(len(reference_tokens))), strict=True))


class Score(Settings):
    """The results of one evaluation target on one set of images."""

    errors: tuple[int, ...]  # character errors, per image
    lengths: tuple[int, ...]  # reference characters, per image
    word_error: float  # word error rate, in percent
    word_errors: tuple[int, ...] = ()  # per image; absent in format 1
    metric: Metric = "characters"  # the error rate that the search minimizes
    # The units of paired tests: each passage's error count and length in `metric`, and the index of its document.
    passages: tuple[tuple[int, int, int], ...] = ()
    psnr: float | None = None
    mssim: float | None = None
    rmse: float | None = None
    failures: tuple[str, ...] = ()  # a message for each image on which the engine hung or crashed

    @classmethod
    def from_texts(
        cls,
        predictions: Sequence[str],
        references: Sequence[str],
        layout: Layout | list[Layout],
        metric: Metric = "characters",
        documents: Sequence[str] = (),
        **fields: Any,
    ) -> Self:
        """Score predicted texts against their references.

        Args:
            predictions: The normalized OCR text of each image.
            references: The normalized reference text of each image.
            layout: Whether the images are lines or pages: one value for all, or one for each.
            metric: The error rate that the search minimizes.
            documents: The name of each image's document. By default, each image is a document.
            **fields: Values for `failures` and the fidelity fields.
        """
        text_pairs = list(zip(predictions, references, strict=True))
        layouts = layout if isinstance(layout, list) else [layout] * len(text_pairs)
        document_names = documents or range(len(text_pairs))
        document_indices = {name: index for index, name in enumerate(dict.fromkeys(document_names))}
        passages = [
            (error_count, length, document_indices[name])
            for name, pair, image_layout in zip(document_names, text_pairs, layouts, strict=True)
            for error_count, length in _count_passage_errors(*pair, image_layout, metric)
        ]
        word_count = sum(len(reference.split()) for reference in references)
        word_errors = tuple(count_word_errors(*pair, it) for pair, it in zip(text_pairs, layouts, strict=True))
        return cls(
            errors=tuple(count_character_errors(*pair) for pair in text_pairs),
            lengths=tuple(map(len, references)),
            word_error=100 * sum(word_errors) / max(1, word_count),
            word_errors=word_errors,
            metric=metric,
            passages=tuple(passages),
            **fields,
        )

    @property
    def cer(self) -> float:
        """The character error rate over all images, in percent."""
        return 100 * sum(self.errors) / max(1, sum(self.lengths))

    @property
    def accuracy(self) -> float:
        """The character accuracy, in percent."""
        return 100 - self.cer

    @property
    def error(self) -> float:
        """The error rate in `metric`, in percent."""
        return self.word_error if self.metric == "words" else self.cer

    @property
    def error_metric_name(self) -> str:
        """The key of `error` in `to_metrics`."""
        return ERROR_METRIC_NAMES[self.metric]

    @property
    def errors_per_image(self) -> tuple[int, ...]:
        """The error count of each image, in `metric`."""
        return self.word_errors if self.metric == "words" and self.word_errors else self.errors

    def to_metrics(self) -> dict[str, float]:
        """Return the aggregate metrics by name, rounded for reports."""
        metrics = {"accuracy": self.accuracy, "cer": self.cer}
        metrics |= self.model_dump(include={"word_error", "psnr", "mssim", "rmse"}, exclude_none=True)
        return {name: round(value, 4 if name == "mssim" else 2) for name, value in metrics.items()}


def compute_fidelity(image: Pixels, hr_image: Pixels) -> dict[str, float]:
    """Return the RMSE, PSNR and MSSIM (Wang et al.) of `image`, on luminance and at the size of `hr_image`."""
    reference = to_gray(hr_image).astype(np.float32)
    candidate = resize_image(to_gray(image), *hr_image.shape[:2]).astype(np.float32)
    rmse = float(np.sqrt(np.mean(np.square(candidate - reference), dtype=np.float64)))
    psnr = float(20 * np.log10(255 / rmse)) if rmse else _IDENTICAL_PSNR_DB
    padding = [(0, max(0, _SSIM_WINDOW_PX - side)) for side in reference.shape]
    candidate, reference = (np.pad(plane, padding, mode="edge") for plane in (candidate, reference))
    mssim = structural_similarity(
        candidate, reference, data_range=255, gaussian_weights=True, use_sample_covariance=False
    )
    return {"rmse": rmse, "psnr": psnr, "mssim": float(mssim)}


def average_fidelity(image_metrics: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each metric over `image_metrics`, as papers report it. Empty entries are skipped."""
    measured = [metrics for metrics in image_metrics if metrics]
    if not measured:
        return {}
    return {name: float(np.mean([metrics[name] for metrics in measured])) for name in measured[0]}
