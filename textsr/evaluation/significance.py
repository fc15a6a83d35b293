"""Paired statistical tests on scores of the same images, and the choice of a champion by those tests."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from textsr import migrations
from textsr.evaluation.metrics import Score
from textsr.settings import Settings

_RESAMPLE_COUNT = 2000
# With fewer documents than these, passages are the sampling unit. Otherwise one outlier page would hide a large gain
# on all the others.
_MIN_DOCUMENTS_FOR_INTERVAL = 8
_MIN_DOCUMENTS_FOR_TEST = 20
_MIN_TEST_STATISTIC = -1.2  # in standard errors; a challenger below it is left out of the null distribution
_DEFAULT_ALPHA = 0.07
_WINSORIZING_QUANTILE = 0.9  # of the units on which two models differ
_MIN_WIN_RATE = 0.75  # the fraction of bootstrap resamples in which a model must beat a cheaper one


class Comparison(Settings):
    """A challenger against a baseline. Gains are percentage points of the search's error rate."""

    gain: float
    # The 95 % bootstrap confidence interval of `gain`; None if there are too few documents.
    ci_lower: float | None = Field(alias="low")
    ci_upper: float | None = Field(alias="high")
    win_rate: float = Field(alias="wins")  # the fraction of resamples in which the challenger has fewer errors
    improved_count: int = Field(alias="better")  # images
    regressed_count: int = Field(alias="worse")  # images

    @property
    def has_zero_in_interval(self) -> bool:
        """Whether there is a confidence interval, and it contains a gain of zero."""
        return self.ci_lower is not None and self.ci_upper is not None and self.ci_lower <= 0 <= self.ci_upper


class _SamplingUnits(NamedTuple):
    errors: NDArray[np.int64]  # shape (score, unit)
    lengths: NDArray[np.int64]  # shape (score, unit)
    are_documents: bool


def _get_sampling_units(scores: Sequence[Score], min_documents: int) -> _SamplingUnits:
    """Return the counts of `scores` per document if there are at least `min_documents`, or else per passage."""
    passages = np.array(migrations.get_comparable_passages([dict(score) for score in scores]))
    counts, document_indices = passages[..., :2], passages[0, :, 2]
    document_count = document_indices.max() + 1
    if document_count < min_documents:
        return _SamplingUnits(counts[..., 0], counts[..., 1], are_documents=False)
    totals = np.zeros((len(scores), document_count, 2), np.int64)
    np.add.at(totals.swapaxes(0, 1), document_indices, counts.swapaxes(0, 1))
    return _SamplingUnits(totals[..., 0], totals[..., 1], are_documents=True)


def compare_scores(challenger: Score, baseline: Score) -> Comparison:
    """Estimate the gain of `challenger` over `baseline` with a paired percentile bootstrap."""
    units = _get_sampling_units([baseline, challenger], _MIN_DOCUMENTS_FOR_INTERVAL)
    error_reductions, lengths = units.errors[0] - units.errors[1], units.lengths[0]
    resamples = np.random.default_rng(0).integers(len(lengths), size=(_RESAMPLE_COUNT, len(lengths)))
    gains = 100 * error_reductions[resamples].sum(1) / np.maximum(1, lengths[resamples].sum(1))
    ci_lower, ci_upper = np.percentile(gains, [2.5, 97.5]).tolist() if units.are_documents else (None, None)
    image_reductions = np.subtract(baseline.errors_per_image, challenger.errors_per_image)
    return Comparison(
        gain=baseline.error - challenger.error,
        ci_lower=ci_lower,
        ci_upper=ci_upper,
        win_rate=float((gains > 0).mean()),
        improved_count=int((image_reductions > 0).sum()),
        regressed_count=int((image_reductions < 0).sum()),
    )


def _winsorize_differences(differences: NDArray[np.int64]) -> NDArray[np.int64]:
    """Clip the largest `differences`, so that a few illegible lines, read at random, do not dominate the variance."""
    magnitudes = np.abs(differences[differences != 0])
    limit = np.quantile(magnitudes, _WINSORIZING_QUANTILE, method="higher") if len(magnitudes) else 0
    return differences.clip(-limit, limit)


def run_permutation_test(challengers: Sequence[Score], baseline: Score, alpha: float = _DEFAULT_ALPHA) -> list[bool]:
    """Test which challengers have significantly fewer errors than a baseline, with a max-T sign-flip test.

    The null distribution flips the sign of each unit's differences at random, for all challengers at once, and takes
    the largest statistic. The correction for multiple comparisons therefore counts near duplicates as one challenger,
    and dissimilar ones as many. Challengers that are much worse than the baseline cannot win, and are not counted.
    The differences are winsorized, so a challenger must also have fewer errors in total.

    Args:
        challengers: The scores to test.
        baseline: The score to beat, on the same images.
        alpha: The family-wise error rate.

    Returns:
        For each challenger, whether its improvement is significant.
    """
    errors = _get_sampling_units([baseline, *challengers], _MIN_DOCUMENTS_FOR_TEST).errors
    differences = np.array([_winsorize_differences(errors[0] - it) for it in errors[1:]])
    standardized = differences / np.linalg.norm(differences, axis=1, keepdims=True).clip(min=1e-9)
    statistics = standardized.sum(1)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (standardized.shape[1], _RESAMPLE_COUNT))
    null_distribution = (standardized[statistics > _MIN_TEST_STATISTIC] @ signs).max(0, initial=0)
    return [
        bool(np.mean(null_distribution >= statistic - 1e-9) <= alpha and error_count < errors[0].sum())
        for statistic, error_count in zip(statistics, errors[1:].sum(1), strict=True)
    ]


def compute_tukey_hsd(errors: NDArray[np.float64]) -> float | None:
    """Return Tukey's honestly significant difference, the half-width of simultaneous 95 % intervals for all pairs.

    `errors` has the shape (variant, seed). A seed gives every variant the same initial weights and batches, so seeds
    are treated as blocks and their effect is removed. The result is None without two variants and two seeds.
    """
    variant_count, seed_count = errors.shape
    if variant_count < 2 or seed_count < 2:
        return None
    from scipy.stats import studentized_range  # slow to import

    residuals = errors - errors.mean(0) - errors.mean(1, keepdims=True) + errors.mean()
    degrees_of_freedom = (variant_count - 1) * (seed_count - 1)
    standard_error = np.sqrt((residuals**2).sum() / degrees_of_freedom / seed_count)
    return float(studentized_range.ppf(0.95, variant_count, degrees_of_freedom) * standard_error)


class ScoredModel(Protocol):
    """A model with an inference cost and a validation score."""

    @property
    def cost(self) -> int: ...
    @property
    def validation(self) -> Score: ...


def select_champion[Model: ScoredModel](candidates: Sequence[Model], default_model: Model | None = None) -> Model:
    """Select one of `candidates` by validation score and cost.

    Only a candidate that is significantly better than `default_model` replaces it. Among those candidates, a costlier
    one must beat the cheaper choice in at least `_MIN_WIN_RATE` of the bootstrap resamples.
    """
    if default_model:
        is_significant = run_permutation_test([model.validation for model in candidates], default_model.validation)
        candidates = list(compress(candidates, is_significant)) or [default_model]
    champion, *challengers = sorted(candidates, key=lambda model: (model.cost, model.validation.error))
    for challenger in challengers:
        if compare_scores(challenger.validation, champion.validation).win_rate >= _MIN_WIN_RATE:
            champion = challenger
    return champion
