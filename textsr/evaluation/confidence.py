"""Fitting a reader's word confidences to labeled images, and measuring their calibration."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from textsr.decoding.confidence import Coefficients, WordFeatures
from textsr.reader.branch_outputs import BranchOutputs
from textsr.reader.spec import ReaderBundle

_PRIOR_PRECISION = 10.0  # of each coefficient around its initial value, so that few words change it little
_MAX_ITERATION_COUNT = 100
_TOLERANCE = 1e-5
_BIN_COUNT = 10


class LabeledWord(NamedTuple):
    features: WordFeatures
    is_correct: bool


def mark_correct_words(words: Sequence[str], reference: str, normalize: Callable[[str], str]) -> list[bool | None]:
    """Return whether each of `words` is in `reference`, or None for one that `normalize` reduces to nothing.

    A word of the reference confirms one word only: the one aligned with it, or else any, since line order may differ.
    """
    parts_by_word = [normalize(word).split() for word in words]
    predicted, expected = [part for parts in parts_by_word for part in parts], normalize(reference).split()
    blocks = Levenshtein.editops(predicted, expected).as_matching_blocks()
    matched_indices = {block.a + offset for block in blocks for offset in range(block.size)}
    unmatched = Counter(expected) - Counter(predicted[index] for index in matched_indices)
    for index, part in enumerate(predicted):
        if index not in matched_indices and unmatched[part]:
            unmatched[part] -= 1
            matched_indices.add(index)
    indices = iter(range(len(predicted)))
    matches = [[next(indices) in matched_indices for _ in parts] for parts in parts_by_word]
    return [all(flags) if flags else None for flags in matches]


def label_words(
    bundle: ReaderBundle, outputs: BranchOutputs, reference: str, normalize: Callable[[str], str]
) -> list[LabeledWord]:
    """Return the words that `bundle` makes of `outputs`, each with whether it is in the image's `reference`."""
    lines = outputs.fuse_lines(bundle.spec.branch_weights)
    flags = mark_correct_words([token.text for line in lines for token in line.tokens], reference, normalize)
    pairs = zip(outputs.extract_word_features(lines), flags, strict=True)
    return [LabeledWord(features, is_correct) for features, is_correct in pairs if is_correct is not None]


def fit_coefficients(
    words: Sequence[LabeledWord], initial: Coefficients, prior_precision: float = _PRIOR_PRECISION
) -> dict[str, float]:
    """Fit a logistic regression to `words` by Newton's method, with a Gaussian prior around `initial`."""
    if not words:
        return dict(initial)
    names = list(words[0].features)
    features = np.array([[word.features[name] for name in names] for word in words], float)
    targets = np.array([word.is_correct for word in words])
    prior_mean = np.array([initial.get(name, 0.0) for name in names])

    def compute_loss(values: NDArray[np.float64]) -> float:
        log_odds = features @ values
        penalty = prior_precision / 2 * np.sum((values - prior_mean) ** 2)
        return float(np.sum(np.logaddexp(0, log_odds) - targets * log_odds) + penalty)

    coefficients = prior_mean.copy()
    for _ in range(_MAX_ITERATION_COUNT):
        probabilities = 0.5 + 0.5 * np.tanh(features @ coefficients / 2)
        gradient = features.T @ (probabilities - targets) + prior_precision * (coefficients - prior_mean)
        hessian = (features.T * probabilities * (1 - probabilities)) @ features + prior_precision * np.eye(len(names))
        step = np.linalg.solve(hessian, gradient)
        loss = compute_loss(coefficients)
        while np.abs(step).max() >= _TOLERANCE and compute_loss(coefficients - step) > loss:
            step /= 2  # from a saturated start, a full step overshoots
        coefficients -= step
        if np.abs(step).max() < _TOLERANCE:
            break
    return dict(zip(names, coefficients.round(4).tolist(), strict=True))


def calibrate_reader(bundle: ReaderBundle, words: Iterable[LabeledWord]) -> ReaderBundle:
    """Return `bundle` with its confidences fitted to `words`, which `label_words` gave for validation images."""
    coefficients = fit_coefficients(list(words), bundle.spec.get_confidence_coefficients() or {})
    return bundle.edit_spec(confidence_coefficients=coefficients, format=2) if coefficients else bundle


def compute_calibration_error(confidences: NDArray[np.float64], is_correct: NDArray[np.bool_]) -> float:
    """Return the expected calibration error, over ten bins of equal width."""
    bins = np.minimum((confidences * _BIN_COUNT).astype(int), _BIN_COUNT - 1)
    return float(np.abs(np.bincount(bins, confidences - is_correct)).sum() / len(confidences))
