"""Successive halving with promotion: the size of each rung, and which trials continue from their checkpoints."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from textsr.budget import RAY_TUNE_STARTUP_SECONDS, TRIAL_OVERHEAD_SECONDS

REDUCTION_FACTOR = 3  # a rung before the last has a third of the trials of the one below, for three times as long
MIN_TRAINING_SECONDS = 4.0
MIN_BRACKET_TRIAL_COUNT = 8

# Fractions of a bracket's core time.
_FIRST_RUNG_FRACTION = 0.17
_MAX_FIRST_RUNG_FRACTION = 0.35  # if it takes that much to reach `MIN_BRACKET_TRIAL_COUNT`
_AUXILIARY_FRACTION = 0.18

_FIRST_RUNG_SECONDS_FACTOR = 0.55  # times the root of a bracket's seconds, so a longer one has more and longer trials
_MIN_AUXILIARY_SECONDS = 12.0
_CURVE_FRACTION = 0.03  # of a trial's time, for evaluations that only add points to its curve
_MAX_CURVE_EVALUATIONS = 7
# A short rung is noisy and favors small updates, so a sampled trial must beat the known good parameters by this factor.
_INITIAL_PARAMS_ERROR_FACTOR = 0.9
# A kind is not promoted if its best error is beyond this ratio and tolerance of the overall best. It would get no
# weight in the ensemble, while a second trial of the best kind can be averaged with the first.
_MAX_ERROR_RATIO, _ERROR_TOLERANCE_POINTS = 1.5, 1.0


class EvaluationTimes(NamedTuple):
    """The seconds that a trial of one kind takes to evaluate a checkpoint."""

    screening_seconds: float
    validation_seconds: float


class RungSize(NamedTuple):
    training_seconds: float
    evaluation_count: int  # evenly spaced; the last is at the end


class RungResult(NamedTuple):
    trial_id: str
    kind: str
    error: float  # on the screening images
    has_initial_params: bool
    has_improved: bool = True  # on the model that it started from


def select_survivors(results: Sequence[RungResult], count: int) -> list[str]:
    """Return the ids of up to `count` of `results` to promote, in order of priority.

    The kinds take turns, because an ensemble gains most from different recognizers. A kind that is far behind is
    left out.
    """

    def get_sort_key(result: RungResult) -> tuple[bool, float]:
        if result.has_initial_params:
            return False, _INITIAL_PARAMS_ERROR_FACTOR * result.error
        return not result.has_improved, result.error  # changing nothing is no evidence for a trial's parameters

    ranked = sorted(results, key=get_sort_key)
    max_error = _MAX_ERROR_RATIO * min((it.error for it in results), default=0) + _ERROR_TOLERANCE_POINTS
    competitive_kinds = {result.kind for result in ranked if result.error <= max_error}
    kind_counts: Counter[str] = Counter()
    ranks = {}
    for result in ranked:
        if result.kind in competitive_kinds:
            ranks[result.trial_id] = kind_counts[result.kind]
            kind_counts[result.kind] += 1
    return sorted(ranks, key=ranks.__getitem__)[:count]


@dataclass(frozen=True)
class HalvingBudget:
    """Divides a tuning study's time into brackets, and sizes each rung from the time that actually remains.

    Attributes:
        clock: Returns the current time.
        ready_time: When Ray Tune's actors are expected to be running.
        deadline: When the study must end; infinite if there is no budget.
        slot_count: The number of concurrent trials.
        target_bracket_seconds: The duration beyond which a second bracket gains more than longer trials.
        evaluation_times: By trial kind.
    """

    clock: Callable[[], float]
    ready_time: float
    deadline: float
    slot_count: int
    target_bracket_seconds: float
    evaluation_times: Mapping[str, EvaluationTimes]

    @property
    def now(self) -> float:
        """The earliest time at which a trial can start."""
        return max(self.clock(), self.ready_time)

    def get_bracket_seconds(self) -> float:
        """Return the duration of a bracket that starts now. The remaining time holds a whole number of them."""
        seconds = max(0, self.deadline - self.now)
        return seconds if math.isinf(seconds) else seconds / max(1, round(seconds / self.target_bracket_seconds))

    def estimate_min_trial_seconds(self, kind: str) -> float:
        """Estimate the duration of the shortest complete trial of `kind`."""
        return TRIAL_OVERHEAD_SECONDS + MIN_TRAINING_SECONDS + self.evaluation_times[kind].validation_seconds

    def estimate_min_seconds(self, kind: str, trial_count: int) -> float:
        """Estimate the shortest time in which `trial_count` trials of `kind` can run."""
        wave_count = math.ceil(trial_count / self.slot_count)
        return RAY_TUNE_STARTUP_SECONDS + wave_count * self.estimate_min_trial_seconds(kind)

    def has_time_for_trial(self, kind: str) -> bool:
        """Return whether one more trial of `kind` fits before the deadline."""
        return self.deadline - self.now > self.estimate_min_trial_seconds(kind)

    def get_first_rung_seconds(self, bracket_seconds: float, trial_count: int = 1) -> float:
        """Return the training time of each of `trial_count` trials in the first rung."""
        max_seconds = _MAX_FIRST_RUNG_FRACTION * bracket_seconds * self.slot_count / trial_count
        return max(MIN_TRAINING_SECONDS, min(_FIRST_RUNG_SECONDS_FACTOR * math.sqrt(bracket_seconds), max_seconds))

    def plan_first_rung(self, bracket_seconds: float, kinds: Sequence[str], other_count: int) -> list[str]:
        """Return the kind of each trial of the first rung. The `kinds` get equal time, so a fast one gets more trials.

        `other_count` is the number of trials that the bracket has besides these.
        """
        core_seconds = bracket_seconds * self.slot_count
        base_seconds = TRIAL_OVERHEAD_SECONDS + self.get_first_rung_seconds(bracket_seconds)
        trial_seconds = {kind: base_seconds + self.evaluation_times[kind].screening_seconds for kind in kinds}
        used_seconds = dict(trial_seconds)
        planned_kinds = list(kinds)
        while True:
            kind = min(kinds, key=lambda name: used_seconds[name] + trial_seconds[name])
            used_seconds[kind] += trial_seconds[kind]
            has_enough = len(planned_kinds) >= max(MIN_BRACKET_TRIAL_COUNT - other_count, self.slot_count)
            max_fraction = _FIRST_RUNG_FRACTION if has_enough else _MAX_FIRST_RUNG_FRACTION
            if sum(used_seconds.values()) > max_fraction * core_seconds:
                return planned_kinds
            planned_kinds.append(kind)

    def get_auxiliary_seconds(self, bracket_seconds: float, trial_count: int) -> float:
        """Return the total time of each of `trial_count` auxiliary trials."""
        return min(bracket_seconds / 2, _AUXILIARY_FRACTION * bracket_seconds * self.slot_count / max(1, trial_count))

    def count_auxiliary_trials(self, bracket_seconds: float, kinds: Sequence[str]) -> int:
        """Return how many of `kinds`, from the first, can each train for at least as long as they are evaluated."""
        min_training_seconds = max(_MIN_AUXILIARY_SECONDS, 2 * self.get_first_rung_seconds(bracket_seconds))
        for count, kind in enumerate(kinds):
            evaluation_seconds = self.evaluation_times[kind].validation_seconds
            required_seconds = evaluation_seconds + max(min_training_seconds, evaluation_seconds)
            if TRIAL_OVERHEAD_SECONDS + required_seconds > self.get_auxiliary_seconds(bracket_seconds, count + 1):
                return count
        return len(kinds)

    def size_last_rung(self, kind: str, total_seconds: float) -> RungSize:
        """Divide `total_seconds` between training and evaluations, for the last rung of a trial of `kind`."""
        screening_seconds, validation_seconds = self.evaluation_times[kind]
        curve_count = min(_MAX_CURVE_EVALUATIONS, int(_CURVE_FRACTION * total_seconds / max(screening_seconds, 1)))
        overhead_seconds = TRIAL_OVERHEAD_SECONDS + validation_seconds + curve_count * screening_seconds
        return RungSize(max(MIN_TRAINING_SECONDS, total_seconds - overhead_seconds), curve_count + 1)
