"""The analysis of a seed grid: each variant's mean error, and which differences are significant across seeds."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import mean, stdev

import numpy as np
from pydantic import Field

from textsr.evaluation.significance import compute_tukey_hsd
from textsr.settings import Settings
from textsr.workspace.records import StudyRecord, TrialRecord

# An adversarial phase is stable if final_error <= _STABLE_ERROR_RATIO * initial_error + _STABLE_ERROR_POINTS.
_STABLE_ERROR_RATIO = 1.15
_STABLE_ERROR_POINTS = 0.5


class VariantResult(Settings):
    """One variant's validation errors, in percent, for the seeds that every variant has finished."""

    name: str
    errors: tuple[float, ...]  # per seed
    gap_to_best: float = Field(alias="behind")  # the mean error minus that of the best variant
    # The mean error before the adversarial phase, and at its end.
    adversarial_errors: tuple[float, float] | None = Field(default=None, alias="adversarial")
    is_stable: bool | None = Field(default=None, alias="stable")  # whether that phase was stable with every seed

    @property
    def mean_error(self) -> float:
        """The mean of `errors`."""
        return mean(self.errors)

    @property
    def standard_deviation(self) -> float | None:
        """The sample standard deviation of `errors`, or None for a single seed."""
        return stdev(self.errors) if len(self.errors) > 1 else None


class SeedGridResult(Settings):
    """The comparison of all variants of one seed grid."""

    study: str  # the study's id
    steps: int
    variants: tuple[VariantResult, ...]  # sorted by mean error
    margin: float | None  # Tukey's HSD: the half-width of each difference's 95 % confidence interval
    verdict: str


def _get_validation_errors(trials: Sequence[TrialRecord]) -> list[float]:
    return [trial.best_candidate.validation.error for trial in trials if trial.best_candidate]


def _get_adversarial_errors(trial: TrialRecord) -> tuple[float, float] | None:
    """Return the last error of `trial` before its adversarial phase and the last one in it, if it has both."""
    assert trial.best_candidate
    metric_name = trial.best_candidate.validation.error_metric_name
    last_errors = {point.metrics.get("adversarial"): point.metrics[metric_name] for point in trial.metric_history}
    return (last_errors[0], last_errors[1]) if last_errors.keys() == {0, 1} else None


def _summarize_variant(name: str, trials: Sequence[TrialRecord], best_mean_error: float) -> VariantResult:
    errors = _get_validation_errors(trials)
    result = VariantResult(name=name, errors=tuple(errors), gap_to_best=mean(errors) - best_mean_error)
    phase_errors = [pair for pair in map(_get_adversarial_errors, trials) if pair]
    if not phase_errors:
        return result
    is_stable = all(final <= _STABLE_ERROR_RATIO * initial + _STABLE_ERROR_POINTS for initial, final in phase_errors)
    return result.edited(adversarial_errors=np.mean(phase_errors, 0).tolist(), is_stable=is_stable)


def _describe_ranking(variants: Sequence[VariantResult], margin: float | None) -> str:
    best, *others = variants
    if not others:
        return f"{best.name} has an error rate of {best.mean_error:.2f} %."
    opening = f"{best.name} has the lowest error rate, {best.mean_error:.2f} %"
    worse_names = [variant.name for variant in others if margin is not None and variant.gap_to_best > margin]
    tied_names = [variant.name for variant in others if variant.name not in worse_names]
    if not tied_names:
        return f"{opening}, and is significantly better than every other variant."
    if worse_names:
        return (
            f"{opening}, and is significantly better than {', '.join(worse_names)}. "
            f"There are not enough seeds to distinguish it from {', '.join(tied_names)}."
        )
    threshold = "" if margin is None else f": a significant difference must exceed {margin:.2f} points (Tukey's HSD)"
    return f"{opening}, but there are not enough seeds to distinguish it from any other variant{threshold}."


def analyze_seed_grid(
    study: StudyRecord, trials: Sequence[TrialRecord], baseline_errors: Mapping[str, float]
) -> SeedGridResult | None:
    """Compare the variants of a seed grid, on the seeds that all of them have finished.

    Args:
        study: The seed grid.
        trials: Its trials. A variant without a finished trial is named in the verdict, and otherwise ignored.
        baseline_errors: The validation errors of the baselines to compare with, by name.

    Returns:
        The comparison, or None if there is no such seed.
    """
    finished_trials: dict[str, dict[int, TrialRecord]] = defaultdict(dict)  # by variant, then by seed
    for trial in trials:
        if trial.state == "finished" and trial.best_candidate:
            finished_trials[trial.variant][trial.settings.seed] = trial
    if not finished_trials:
        return None
    seeds = sorted(set.intersection(*(set(by_seed) for by_seed in finished_trials.values())))
    if not seeds:
        return None
    trials_by_variant = {name: [by_seed[seed] for seed in seeds] for name, by_seed in finished_trials.items()}
    errors = np.array([_get_validation_errors(variant_trials) for variant_trials in trials_by_variant.values()])
    variants = [_summarize_variant(*entry, errors.mean(1).min()) for entry in trials_by_variant.items()]
    variants.sort(key=lambda variant: variant.mean_error)
    margin = compute_tukey_hsd(errors)

    seed_count = "1 seed" if len(seeds) == 1 else f"{len(seeds)} seeds"
    ranking = _describe_ranking(variants, margin)
    sentences = [f"{study.name}, on validation, with {seed_count} of {study.steps} steps: {ranking}"]
    for name, error in baseline_errors.items():
        sentences.append(f"{(errors < error).sum()} of the {errors.size} networks beat {name} ({error:.2f} %).")
    if any(variant.adversarial_errors for variant in variants):
        stable_names = ", ".join(variant.name for variant in variants if variant.is_stable) or "no variant"
        sentences.append(f"The adversarial phase is stable in {stable_names}.")
    if unfinished_names := sorted({trial.variant for trial in trials} - finished_trials.keys()):
        sentences.append(f"No trial of {', '.join(unfinished_names)} finished.")
    return SeedGridResult(
        study=study.id, steps=study.steps or 0, variants=tuple(variants), margin=margin, verdict=" ".join(sentences)
    )
