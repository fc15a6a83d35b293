"""The planner of a tuning study: Optuna proposes trials, and successive halving promotes the best of them."""

import math
import warnings
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, filterfalse, islice
from typing import Any, Literal, NamedTuple

import optuna

from textsr.data.dataset import Sample
from textsr.evaluation.metrics import ERROR_METRIC_NAMES
from textsr.studies.halving import (
    MIN_BRACKET_TRIAL_COUNT,
    REDUCTION_FACTOR,
    HalvingBudget,
    RungResult,
    select_survivors,
)
from textsr.studies.search_space import SearchSpace, describe_variant
from textsr.studies.settings import PIXELS_KIND
from textsr.training.settings import TrainingDuration
from textsr.trials.launcher import Launcher, format_trial_id
from textsr.workspace.records import StudyRecord, TrialRecord

_STARTUP_TRIAL_COUNT = 2  # of each kind, before TPE replaces random sampling
_FIXED_EVALUATION_COUNT = 4  # with --steps; the first rung ends at the first of them
_MAX_EXPLORATION_FRACTION = 0.5  # of a bracket's time; on a loaded machine, no further trial starts after it

Params = dict[str, Any]
# A contender takes part in halving. A finalist has one rung, in which it gets its part of the remaining time. An
# auxiliary trial has one short rung, and trains a model for best.onnx, tesseract/ or the ensemble.
_Role = Literal["contender", "finalist", "auxiliary"]


class _NewTrial(NamedTuple):
    params: Params  # Optuna samples the missing ones
    role: _Role


class _Promotion(NamedTuple):
    trial_id: str
    is_last_rung: bool


@dataclass
class _Bracket:
    start_time: float
    seconds: float
    new_trials: deque[_NewTrial]
    first_rung_seconds: float
    auxiliary_seconds: float
    seed: int  # of its contenders, which therefore get the same batches and share cached features
    promotions: deque[_Promotion] = field(default_factory=deque)
    finalist_kinds: set[str] = field(default_factory=set)


def _get_kind(record: TrialRecord) -> str:
    """Return the kind of `record`. Format-1 records have none in their parameters."""
    return str(record.params.get("kind", PIXELS_KIND))


def _get_initial_params_key(params: Params) -> tuple[str, str | None]:
    """Return the key that tells the initial parameter sets apart."""
    return params.get("kind", PIXELS_KIND), params.get("start") or params.get("view")


def _get_objective(record: TrialRecord, metric_name: str) -> float | None:
    """Return the error that Optuna learns from: that of the first rung, in which all contenders train equally long."""
    if record.state == "failed":
        return None
    if record.rung or not record.is_last_rung:
        return record.metric_history[0].metrics[metric_name] if record.metric_history else None
    return record.best_candidate.validation.error if record.has_ended and record.best_candidate else None


class OptunaPlanner:
    """The `TrialPlanner` of a tuning study. It resumes the unfinished trials first, and then runs brackets."""

    def __init__(
        self,
        launcher: Launcher,
        study: StudyRecord,
        space: SearchSpace,
        budget: HalvingBudget,
        curve_samples: Sequence[Sample],
    ) -> None:
        self._launcher = launcher
        self._study = study
        self._space = space
        self._budget = budget
        self._curve_samples = curve_samples
        self._metric_name = ERROR_METRIC_NAMES[launcher.evaluator.context.settings.metric]
        self._initial_params = space.get_initial_params()
        self._steps = launcher.settings.steps
        past_trials = launcher.load_trials(study)
        self._trial_count = len(past_trials)
        self._used_initial_keys = {_get_initial_params_key(record.params) for record in past_trials}
        unfinished_trials = [record for record in past_trials if not record.has_ended]
        self._paused_trials = deque(record for record in unfinished_trials if record.state != "waiting")
        self._waiting_trials = {record.id: record for record in unfinished_trials if record.state == "waiting"}
        self._running_trials: dict[str, TrialRecord] = {}
        is_limited = math.isfinite(budget.deadline)
        self._requested_count = launcher.settings.trials or (None if is_limited else MIN_BRACKET_TRIAL_COUNT)
        # With --steps and no budget the result must not depend on timing, so there is no early stopping.
        self._uses_halving = space.settings.early_stopping and is_limited
        self._optuna_studies = {kind: self._create_optuna_study(index) for index, kind in enumerate(space.kinds)}
        self._optuna_trials: dict[str, optuna.Trial] = {}  # by trial id, until their first rung ends
        for record in past_trials:
            self._restore_trial(record)
        self._bracket = self._create_bracket()

    def _create_optuna_study(self, index: int) -> optuna.Study:
        """Create the study of one kind. A shared study would attribute the kinds' errors to shared parameters."""
        seed = 100 * (self._launcher.settings.seed + self._trial_count) + index
        samplers = {
            "tpe": optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIAL_COUNT, seed=seed),
            "random": optuna.samplers.RandomSampler(seed),
        }
        return optuna.create_study(sampler=samplers[self._space.settings.sampler], direction="minimize")

    def _restore_trial(self, record: TrialRecord) -> None:
        """Add `record` to Optuna's history. The records survive a kill, which Optuna's state may not."""
        trial = optuna.trial.FixedTrial({"kind": PIXELS_KIND} | record.params)
        error = _get_objective(record, self._metric_name)
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):
                self._space.suggest_settings(trial)
                if record.prior_weight is not None:
                    self._space.suggest_prior_weight(trial)
        except (ValueError, UserWarning):
            return  # other engines, other ranges or less time exclude it from the space
        if error is not None:
            self._optuna_studies[_get_kind(record)].add_trial(
                optuna.create_trial(params=trial.params, distributions=trial.distributions, value=error)
            )

    @property
    def remaining_trial_count(self) -> int | None:
        """The number of trials still to start or resume, or None if the budget decides."""
        if self._requested_count is None:
            return None
        return max(0, self._requested_count - self._trial_count) + len(self._paused_trials)

    @property
    def _finalist_count(self) -> int:
        return max(self._budget.slot_count, len(self._space.main_kinds))

    def has_work(self) -> bool:
        """Return whether any trial is running, or can start or continue."""
        bracket = self._bracket
        queues = self._paused_trials, self._waiting_trials, self._running_trials, bracket.new_trials, bracket.promotions
        return any(queues)

    def _list_unused_initial_params(self) -> list[Params]:
        """Return the initial parameter sets that no trial has had. Random search takes only their kinds."""
        unused_params = [
            it for it in self._initial_params if _get_initial_params_key(it) not in self._used_initial_keys
        ]
        is_random = self._space.settings.sampler == "random"
        return list(map(self._space.get_fixed_params, unused_params)) if is_random else unused_params

    def _plan_by_count(self, trial_count: int) -> list[Params]:
        """Return the parameters of `trial_count` trials: the initial sets, and then the main kinds in turn."""
        sampled_params = (self._space.get_fixed_params({"kind": kind}) for kind in cycle(self._space.main_kinds))
        return list(islice(chain(self._list_unused_initial_params(), sampled_params), trial_count))

    def _plan_by_time(self, bracket_seconds: float) -> list[Params]:
        """Return the parameters of the trials that fit in `bracket_seconds`."""
        space, budget = self._space, self._budget
        unused_params = self._list_unused_initial_params()
        used_params = [it for it in self._initial_params if _get_initial_params_key(it) in self._used_initial_keys]
        auxiliary_params = [
            params
            for params in (*unused_params, *map(space.get_fixed_params, used_params))
            if not space.is_main_trial(params)
        ]
        del auxiliary_params[budget.count_auxiliary_trials(bracket_seconds, [it["kind"] for it in auxiliary_params]) :]
        other_count = len(auxiliary_params) + len(self._paused_trials) + len(self._waiting_trials)
        main_params: list[Params] = []
        kinds = budget.plan_first_rung(bracket_seconds, space.main_kinds, other_count)
        for kind in filter(budget.has_time_for_trial, kinds):
            options = [
                it for it in unused_params if it["kind"] == kind and space.is_main_trial(it) and it not in main_params
            ]
            main_params.append(options[0] if options else space.get_fixed_params({"kind": kind}))
        return main_params + auxiliary_params

    def _create_bracket(self) -> _Bracket:
        budget = self._budget
        seconds = max(0, budget.deadline - budget.now) if self._requested_count else budget.get_bracket_seconds()
        if self._requested_count:
            all_params = self._plan_by_count(max(0, self._requested_count - self._trial_count))
        else:
            all_params = self._plan_by_count(MIN_BRACKET_TRIAL_COUNT) if self._steps else self._plan_by_time(seconds)
        main_params = list(filter(self._space.is_main_trial, all_params))
        auxiliary_params = list(filterfalse(self._space.is_main_trial, all_params))
        contender_count = len(main_params) + len(self._waiting_trials)
        is_halved = self._uses_halving and contender_count > self._finalist_count
        main_trials = [_NewTrial(params, "contender" if is_halved else "finalist") for params in main_params]
        auxiliary_trials = [_NewTrial(params, "auxiliary") for params in auxiliary_params]
        if self._steps:  # durations are fixed, so the order is that of priority
            trials = sorted(main_trials + auxiliary_trials, key=lambda it: self._get_priority(it.params))
        elif is_halved:
            # Later auxiliary trials start from the first one's enhancer, and fill the slots while the rung ends.
            trials = auxiliary_trials[:1] + main_trials + auxiliary_trials[1:]
        else:
            trials = auxiliary_trials + main_trials
        return _Bracket(
            budget.now,
            seconds,
            deque(trials),
            budget.get_first_rung_seconds(seconds, max(1, len(main_trials))),
            budget.get_auxiliary_seconds(seconds, len(auxiliary_trials)),
            self._launcher.settings.seed + self._trial_count,
        )

    def _get_priority(self, params: Params) -> int:
        """Return the index of the initial parameter set that `params` equal, or the number of those sets."""
        for index, initial_params in enumerate(self._initial_params):
            shared_names = initial_params.keys() & params.keys()
            is_sampled = self._space.get_fixed_params(params) == params
            if not is_sampled and all(params[name] == initial_params[name] for name in shared_names):
                return index
        return len(self._initial_params)

    def start_next_trial(self) -> str | None:
        """Start or continue a trial and return its id, or return None if none can start now."""
        record = self._paused_trials.popleft() if self._paused_trials else self._get_next_record()
        if record is None:
            return None
        self._running_trials[record.id] = record
        self._launcher.start_trial(record, self._curve_samples)
        return record.id

    def _get_next_record(self) -> TrialRecord | None:
        bracket = self._bracket
        is_late = self._budget.now > bracket.start_time + _MAX_EXPLORATION_FRACTION * bracket.seconds
        is_out_of_time = (is_late and self._waiting_trials) or self._budget.now > self._budget.deadline
        if is_out_of_time and self._requested_count is None:
            bracket.new_trials.clear()
        if bracket.new_trials:
            return self._create_record(bracket.new_trials.popleft())
        is_rung_running = any(not record.is_last_rung for record in self._running_trials.values())
        if self._waiting_trials and not (is_rung_running or bracket.promotions):
            self._end_rung()
        if bracket.promotions:
            return self._promote_trial(bracket.promotions.popleft())
        if self._running_trials or not self._has_time_for_bracket():  # a bracket starts from the last one's results
            return None
        self._bracket = self._create_bracket()
        return self._create_record(self._bracket.new_trials.popleft()) if self._bracket.new_trials else None

    def _has_time_for_bracket(self) -> bool:
        if self._requested_count is not None:
            return False
        min_seconds = 0 if self._steps else self._bracket.seconds / 4
        return self._budget.deadline - self._budget.now > min_seconds

    def _get_rung_result(self, record: TrialRecord) -> RungResult:
        error = record.metric_history[-1].metrics[self._metric_name]
        initial_error = record.initial_metrics.metrics[self._metric_name] if record.initial_metrics else math.inf
        has_initial_params = self._get_priority(record.params) < len(self._initial_params)
        return RungResult(record.id, _get_kind(record), error, has_initial_params, error < initial_error)

    def _end_rung(self) -> None:
        """Queue the survivors among the waiting trials for promotion, and stop the others."""
        results = list(map(self._get_rung_result, self._waiting_trials.values()))
        reduced_count = len(results) // REDUCTION_FACTOR
        is_last_rung = bool(self._steps) or reduced_count < 2 * self._finalist_count
        survivor_ids = select_survivors(results, self._finalist_count if is_last_rung else reduced_count)
        self._bracket.promotions.extend(_Promotion(trial_id, is_last_rung) for trial_id in survivor_ids)
        for trial_id in sorted(self._waiting_trials.keys() - set(survivor_ids)):
            self._launcher.monitor.stop_trial(self._waiting_trials.pop(trial_id))

    def _get_last_rung_seconds(self, queued_count: int) -> float:
        """Return the part of the bracket's remaining time for a finalist that `queued_count` others will follow."""
        remaining_seconds = self._bracket.start_time + self._bracket.seconds - self._budget.now
        return remaining_seconds / math.ceil((1 + queued_count) / self._budget.slot_count)

    def _promote_trial(self, promotion: _Promotion) -> TrialRecord:
        """Extend the duration of a waiting trial. Its learning-rate schedule then spans the new duration."""
        record = self._waiting_trials.pop(promotion.trial_id)
        evaluation_count = 1
        if self._steps:
            duration, evaluation_count = TrainingDuration(steps=self._steps), _FIXED_EVALUATION_COUNT - 1
        elif promotion.is_last_rung:
            total_seconds = self._get_last_rung_seconds(len(self._bracket.promotions))
            seconds, evaluation_count = self._budget.size_last_rung(_get_kind(record), total_seconds)
            duration = TrainingDuration(seconds=record.training_seconds + seconds)
        else:
            duration = TrainingDuration(seconds=REDUCTION_FACTOR * record.training_seconds)
        settings = record.settings
        if promotion.is_last_rung and _get_kind(record) in self._bracket.finalist_kinds:
            settings = settings.edited(seed=settings.seed + int(record.id.rpartition("-")[2]))  # for a diverse ensemble
        if promotion.is_last_rung:
            self._bracket.finalist_kinds.add(_get_kind(record))
        start = duration.get_progress(record.steps, record.training_seconds)
        past_fractions = (start * fraction for fraction in record.evaluation_fractions)
        return record.edited(
            settings=settings,
            duration=duration,
            evaluation_fractions=(*past_fractions, *self._space_evaluations(start, evaluation_count, duration)),
            rung=record.rung + 1,
            is_last_rung=promotion.is_last_rung,
        )

    @staticmethod
    def _space_evaluations(start: float, count: int, duration: TrainingDuration) -> tuple[float, ...]:
        """Return `count` evenly spaced fractions after `start`, at most one per step. The last is 1."""
        count = max(1, min(count, round((1 - start) * duration.steps))) if duration.steps else count
        return tuple(1 - (1 - start) * index / count for index in reversed(range(count)))

    def _size_new_trial(self, kind: str, role: _Role) -> tuple[TrainingDuration, int]:
        """Return the duration of a new trial's first rung, and its number of evaluations."""
        bracket = self._bracket
        if self._steps and role == "contender":
            return TrainingDuration(steps=max(1, self._steps // _FIXED_EVALUATION_COUNT)), 1
        if self._steps:
            return TrainingDuration(steps=self._steps), _FIXED_EVALUATION_COUNT
        if role == "contender":
            return TrainingDuration(seconds=bracket.first_rung_seconds), 1
        total_seconds = bracket.auxiliary_seconds
        if role == "finalist":
            total_seconds = self._get_last_rung_seconds(len(bracket.new_trials))
        seconds, evaluation_count = self._budget.size_last_rung(kind, total_seconds)
        return TrainingDuration(seconds=seconds), evaluation_count

    def _create_record(self, new_trial: _NewTrial) -> TrialRecord:
        kind = new_trial.params["kind"]
        optuna_study = self._optuna_studies[kind]
        optuna_study.enqueue_trial(new_trial.params)
        trial = optuna_study.ask()
        seed = self._bracket.seed if new_trial.role == "contender" else self._launcher.settings.seed + self._trial_count
        settings = self._space.suggest_settings(trial, seed, resolve_start=True)
        prior_weight = self._space.suggest_prior_weight(trial)
        duration, evaluation_count = self._size_new_trial(kind, new_trial.role)
        self._trial_count += 1
        self._used_initial_keys.add(_get_initial_params_key(trial.params))
        trial_id = format_trial_id(self._study, self._trial_count)
        self._optuna_trials[trial_id] = trial
        return TrialRecord(
            id=trial_id,
            study=self._study.id,
            kind=kind,
            variant=describe_variant(settings),
            settings=settings,
            prior_weight=prior_weight,
            duration=duration,
            evaluation_fractions=self._space_evaluations(0, evaluation_count, duration),
            params=trial.params,
            is_last_rung=new_trial.role != "contender",
        )

    def finish_trial(self, trial_id: str, is_lost: bool) -> None:
        """Handle the end of a rung of `trial_id`. `is_lost` means that its worker crashed after every restart."""
        monitor = self._launcher.monitor
        if is_lost:
            monitor.fail_lost_trial(trial_id)
        else:
            monitor.end_trial(trial_id, "paused")
        record = self._launcher.store.load_record(trial_id) or self._running_trials[trial_id]
        del self._running_trials[trial_id]
        if record.state == "waiting":
            self._waiting_trials[trial_id] = record
        if trial := self._optuna_trials.pop(trial_id, None):
            error = _get_objective(record, self._metric_name)
            state = optuna.trial.TrialState.FAIL if error is None else optuna.trial.TrialState.COMPLETE
            self._optuna_studies[_get_kind(record)].tell(trial, error, state)
