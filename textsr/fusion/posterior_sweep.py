"""The sweep of branch weights and the word prior's weight over posteriors, at step 0.01.

Each segment's hypotheses are scored once under every source, and each is charged the errors that it adds to its image.
The errors of any weights are then one matrix product and an argmax.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein

from textsr.decoding.beam_search import ScoreWord
from textsr.decoding.decoder import MIN_SIMILARITY
from textsr.decoding.segments import Source, split_segments
from textsr.decoding.selection import score_hypotheses
from textsr.fusion.error_matrix import WEIGHT_TOTAL, Weights
from textsr.reader.branch_outputs import BranchOutputs

MAX_PRIOR_WEIGHT = 300  # in hundredths
_DEFAULT_PRIOR_WEIGHT = 100
_MAX_HYPOTHESIS_COUNT = 8  # per segment
# A validation split has few errors, so the minimum of a raw curve is noise. Curves are smoothed over these radii.
_WEIGHT_RADIUS, _PRIOR_WEIGHT_RADIUS = 12, 40
# The penalties are in errors per squared distance from the initial weights, so they matter less with more images.
_WEIGHT_PENALTY, _PRIOR_WEIGHT_PENALTY = 100, 5
_SOURCE_PENALTY = 0.01  # of the errors, for each source, because it costs time at inference
_INITIAL_SOURCE_COUNT = 5

FloatArray = NDArray[np.float64]
WeightFilter = Callable[[Weights], bool]


class SegmentScores(NamedTuple):
    """The hypotheses of one segment that some weights would choose."""

    log_likelihoods: FloatArray  # (hypothesis, source); 0 for a source that did not read the line
    has_source: NDArray[np.bool_]  # (source,)
    bonuses: FloatArray  # (hypothesis,), from the word prior at weight 1
    added_errors: FloatArray  # (hypothesis,), relative to the first


class ImageScores(NamedTuple):
    error_count: int  # with the first hypothesis of every segment
    segments: list[SegmentScores]  # only those with a choice


def _select_hypotheses(log_likelihoods: FloatArray, bonuses: FloatArray) -> list[int]:
    """Return the indices of the hypotheses that no other beats under all weights, the best at equal weights first."""
    order = np.argsort(-(log_likelihoods.mean(1) + bonuses), kind="stable")
    extremes = np.hstack([log_likelihoods, log_likelihoods + MAX_PRIOR_WEIGHT / WEIGHT_TOTAL * bonuses[:, None]])[order]
    is_dominated = np.tril((extremes[:, None] <= extremes[None]).all(2), -1).any(1)
    return list(order[~is_dominated][:_MAX_HYPOTHESIS_COUNT])


def _iter_segments(
    outputs: BranchOutputs, source_count: int, score_word: ScoreWord
) -> Iterator[tuple[list[str], SegmentScores | None]]:
    """Yield the hypotheses of each segment in reading order, and their scores if there is more than one."""
    for primary, others in zip(outputs.primary_lines, outputs.secondary_lines, strict=True):
        posteriors = {
            index: (line.text, line.posteriors)
            for index, line in sorted({0: primary, **others}.items())
            if line.posteriors and Levenshtein.normalized_similarity(primary.text, line.text) >= MIN_SIMILARITY
        }
        if 0 not in posteriors:
            yield [primary.text], None
            continue
        sources = [Source(text, line_posteriors, 1 / len(posteriors)) for text, line_posteriors in posteriors.values()]
        has_source = np.isin(range(source_count), list(posteriors))
        for segment in split_segments(sources, score_word):
            hypotheses = segment.hypotheses
            if len(hypotheses) == 1:
                yield [hypotheses[0].text], None
                continue
            totals = np.array([hypothesis.log_likelihood for hypothesis in hypotheses])
            scores = totals[:, None] if segment.source_scores is None else segment.source_scores
            bonuses = score_hypotheses(hypotheses, score_word) - totals
            indices = _select_hypotheses(scores, bonuses)
            log_likelihoods = np.zeros((len(indices), source_count))
            log_likelihoods[:, has_source] = scores[indices]
            segment_scores = SegmentScores(log_likelihoods, has_source, bonuses[indices], np.zeros(len(indices)))
            yield [hypotheses[index].text for index in indices], segment_scores if len(indices) > 1 else None


def score_image(
    outputs: BranchOutputs,
    source_count: int,
    score_word: ScoreWord,
    normalize_text: Callable[[str], str],
    count_errors: Callable[[str, int | None], int],
) -> ImageScores:
    """Score the hypotheses of one image.

    Args:
        outputs: What each source read. A source's index is that of its branch.
        source_count: The number of branches.
        score_word: The word prior, at weight 1.
        normalize_text: Converts text to the form in which it is scored.
        count_errors: Returns the errors of a normalized text of the whole image, given an estimate of them if known.
    """
    segments = list(_iter_segments(outputs, source_count, score_word))

    def format_piece(text: str) -> str:
        normalized = normalize_text(text)
        return normalized and f" {normalized}"

    pieces = [format_piece(texts[0]) for texts, _ in segments]
    text, offsets = "".join(pieces), [0, *accumulate(map(len, pieces))]
    error_count = count_errors(text[1:], None)
    for index, (texts, scores) in enumerate(segments):
        if scores:
            prefix, suffix = text[: offsets[index]], text[offsets[index + 1] :]
            variants = (f"{prefix}{format_piece(other)}{suffix}"[1:] for other in texts[1:])
            scores.added_errors[1:] = [count_errors(variant, error_count) - error_count for variant in variants]
    return ImageScores(error_count, [scores for _, scores in segments if scores and scores.added_errors.any()])


class ErrorTable:
    """Estimates the errors of any weights on `images`, which `source_count` sources have read."""

    def __init__(self, images: Sequence[ImageScores], source_count: int) -> None:
        segments = [segment for image in images for segment in image.segments]
        self.source_count = source_count
        self._base_error_count = sum(image.error_count for image in images)
        shape = len(segments), _MAX_HYPOTHESIS_COUNT
        self._log_likelihoods = np.zeros((*shape, source_count))
        self._bonuses, self._added_errors, self._padding = np.zeros(shape), np.zeros(shape), np.full(shape, -np.inf)
        self._has_source = np.array([segment.has_source for segment in segments], float).reshape(-1, source_count)
        for index, segment in enumerate(segments):
            rows = index, slice(len(segment.bonuses))
            self._log_likelihoods[rows], self._bonuses[rows] = segment.log_likelihoods, segment.bonuses
            self._added_errors[rows], self._padding[rows] = segment.added_errors, 0

    def count_errors(self, weights: Sequence[float], prior_weight: int) -> float:
        """Return the errors with the sources' relative `weights`, of which the first is positive."""
        source_weights = np.array(weights, float)
        log_likelihoods = self._log_likelihoods @ source_weights / (self._has_source @ source_weights)[:, None]
        choices = (log_likelihoods + prior_weight / WEIGHT_TOTAL * self._bonuses + self._padding).argmax(1)
        return float(self._base_error_count + self._added_errors[np.arange(len(choices)), choices].sum())


@dataclass(frozen=True)
class Combination:
    """Weights in hundredths, with their smoothed error count and the raw curve of the sweep that found them."""

    weights: Weights
    prior_weight: int
    error_count: float
    errors_by_weight: dict[int, float]  # by the weight that was swept last

    @property
    def source_count(self) -> int:
        return sum(map(bool, self.weights))


def _smooth_curve(errors_by_weight: dict[int, float], radius: int) -> dict[int, float]:
    """Return the curve after triangular smoothing."""
    weights, errors = np.array(list(errors_by_weight)), np.array(list(errors_by_weight.values()))
    kernel = np.maximum(0, 1 - np.abs(weights[:, None] - weights) / radius)
    return dict(zip(errors_by_weight, (kernel @ errors / kernel.sum(1)).tolist(), strict=True))


def _round_weights(relative_weights: FloatArray, total: int) -> NDArray[np.int64]:
    """Return integers that sum to `total`, in the ratios of `relative_weights`. The first gets the remainder."""
    weights = np.floor(relative_weights * total / relative_weights.sum()).astype(np.int64)
    weights[0] += total - weights.sum()
    return weights


def _set_weight(weights: Weights, source: int, weight: int) -> Weights:
    """Return `weights` with `weight` for `source`, which is not the primary one. The others keep their ratios."""
    others = np.array(weights, float)
    others[source] = 0
    result = _round_weights(others, WEIGHT_TOTAL - weight)
    result[source] = weight
    return tuple(result.tolist())


def create_initial_weights(engines: Sequence[str], sources: Sequence[int]) -> Weights:
    """Return the weights of `sources` before any image is scored. `engines` has the engine of every source.

    Sources with one engine make correlated errors, so their total weight is the square root of their number.
    """
    counts = Counter(engines[source] for source in sources)
    relative_weights = [counts[engine] ** -0.5 if source in sources else 0 for source, engine in enumerate(engines)]
    return tuple(_round_weights(np.array(relative_weights), WEIGHT_TOTAL).tolist())


def sweep_source_weight(
    table: ErrorTable, current: Combination, source: int, initial_weights: Weights, is_allowed: WeightFilter
) -> Combination:
    """Return `current` with the best weight for `source`, which is not the primary one, after the penalties."""
    all_weights = {weight: _set_weight(current.weights, source, weight) for weight in range(WEIGHT_TOTAL)}
    errors = {weight: table.count_errors(it, current.prior_weight) for weight, it in all_weights.items() if it[0]}
    smoothed_errors = _smooth_curve(errors, _WEIGHT_RADIUS)

    def get_objective(weight: int) -> float:
        source_penalty = _SOURCE_PENALTY * current.error_count if weight else 0
        distance = math.dist(all_weights[weight], initial_weights) / WEIGHT_TOTAL
        return smoothed_errors[weight] + source_penalty + _WEIGHT_PENALTY * distance**2

    best_weight = min((it for it in errors if not it or is_allowed(all_weights[it])), key=get_objective)
    return Combination(all_weights[best_weight], current.prior_weight, smoothed_errors[best_weight], errors)


def sweep_prior_weight(table: ErrorTable, weights: Weights) -> Combination:
    """Return `weights` with the best weight for the prior, after its penalty."""
    errors = {weight: table.count_errors(weights, weight) for weight in range(MAX_PRIOR_WEIGHT + 1)}
    smoothed_errors = _smooth_curve(errors, _PRIOR_WEIGHT_RADIUS)
    best_weight = min(
        errors,
        key=lambda it: smoothed_errors[it] + _PRIOR_WEIGHT_PENALTY * ((it - _DEFAULT_PRIOR_WEIGHT) / WEIGHT_TOTAL) ** 2,
    )
    return Combination(weights, best_weight, smoothed_errors[best_weight], errors)


def _sweep_sources(
    table: ErrorTable, initial_weights: Weights, sources: Sequence[int], is_allowed: WeightFilter
) -> Combination:
    """Sweep the weight of each of `sources` in turn, starting from `initial_weights`."""
    current = sweep_prior_weight(table, initial_weights)
    for source in sources:
        current = sweep_source_weight(table, current, source, initial_weights, is_allowed)
    return current


class SweepResult(NamedTuple):
    single: Combination  # the primary source alone, from the sweep of the prior's weight
    pair: Combination | None  # the best pair, from the sweep of its second source's weight
    best: Combination  # the set, from the sweep of the prior's weight


def search_combinations(
    table: ErrorTable, engines: Sequence[str], is_allowed: WeightFilter = lambda weights: True
) -> SweepResult:
    """Sweep the weights of each pair with the primary source, and of a set.

    The set starts with the first sources, and not from the best pair. On a few images, selecting sources one by one
    overfits: such a set has more errors on other images than one with equal weights.

    Args:
        table: The errors of the sources.
        engines: The engine of each source. The sources are in order of preference, and the first is the primary one.
        is_allowed: Returns whether weights may be chosen. The primary source alone always may.
    """
    secondary_sources, initial_sources, pairs = range(1, table.source_count), [0], []
    for source in secondary_sources:
        pairs.append(_sweep_sources(table, create_initial_weights(engines, [0, source]), [source], is_allowed))
        extended_weights = create_initial_weights(engines, [*initial_sources, source])
        if len(initial_sources) < _INITIAL_SOURCE_COUNT and is_allowed(extended_weights):
            initial_sources.append(source)
    best = _sweep_sources(table, create_initial_weights(engines, initial_sources), secondary_sources, is_allowed)
    return SweepResult(
        single=sweep_prior_weight(table, create_initial_weights(engines, [0])),
        pair=min((it for it in pairs if it.source_count == 2), key=lambda it: it.error_count, default=None),
        best=sweep_prior_weight(table, best.weights),
    )
