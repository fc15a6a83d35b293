"""Trials on reused Ray Tune actors."""

import logging
import os
import uuid
from collections.abc import Callable
from typing import Any, Protocol

from ray import tune
from ray.tune.search import ConcurrencyLimiter, Searcher

from textsr.distributed.resources import TrialFunction, TrialResources, WorkerContext
from textsr.distributed.trial_queue import MAX_TRIAL_RESTARTS
from textsr.errors import TextsrError
from textsr.workspace.trial_store import TrialStore

_ENVIRONMENT_DEFAULTS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # trials report through their records
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # Tune's snapshots grow with every trial, and are never restored
    "TUNE_MAX_PENDING_TRIALS_PG": "256",  # by default, actors start one at a time
    "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1000000",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class TrialPlanner(Protocol):
    """The study's side of a Tune run. Each Tune trial runs one rung of one of the planner's trials."""

    def start_next_trial(self) -> str | None:
        """Record the start or the continuation of a trial and return its id, or return None if none can start now."""

    def finish_trial(self, trial_id: str, is_lost: bool, /) -> None:
        """Handle the end of a rung. `is_lost` means that its worker crashed after every restart."""


class _PlannerSearcher(Searcher):
    """Takes its trials from a `TrialPlanner`. The config of a Tune trial holds only textsr's trial id."""

    def __init__(self, planner: TrialPlanner) -> None:
        super().__init__()
        self._planner = planner
        self._planner_trial_ids: dict[str, str] = {}  # of the running trials, by Tune's trial id

    def suggest(self, trial_id: str) -> Any:
        planner_trial_id = self._planner.start_next_trial()
        if planner_trial_id is None:
            return None if self._planner_trial_ids else Searcher.FINISHED  # after None, Tune asks again
        self._planner_trial_ids[trial_id] = planner_trial_id
        return {"trial": planner_trial_id}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and result.get("fatal"):
            raise TextsrError(result["fatal"])
        self._planner.finish_trial(self._planner_trial_ids.pop(trial_id), error)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing to `checkpoint_path`. The search history is rebuilt from the workspace's records."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _DynamicConcurrencyLimiter(ConcurrencyLimiter):
    """Updates the concurrency limit from `count_slots` as nodes join and leave."""

    def __init__(self, searcher: Searcher, count_slots: Callable[[], int], synchronous: bool) -> None:
        super().__init__(searcher, 1, batch=synchronous)
        self._count_slots = count_slots

    def suggest(self, trial_id: str) -> Any:
        self.max_concurrent = self._count_slots()
        return super().suggest(trial_id)

    def get_state(self) -> dict[str, Any]:
        return {}

    __getstate__ = get_state


def _create_trainable(function: TrialFunction) -> Callable[[dict[str, str]], None]:
    def run_trial(config: dict[str, str]) -> None:
        fatal_error = function(config["trial"], WorkerContext())
        # Whatever its verbosity, Tune prints a line for a trial that has reported nothing.
        tune.report({"fatal": fatal_error} if fatal_error else {"ended": 1})

    return run_trial


def run_tune_trials(
    function: TrialFunction,
    planner: TrialPlanner,
    resources: TrialResources,
    count_slots: Callable[[], int],
    scratch_store: TrialStore,
    *,
    synchronous: bool,
) -> None:
    """Run trials on Ray Tune for as long as `planner` needs more.

    Args:
        function: Runs one trial.
        planner: Decides which trial runs next, and records the trials.
        resources: The resources of each trial.
        count_slots: Returns the number of trials that fit on the cluster now.
        scratch_store: Receives Ray's own files.
        synchronous: Whether to wait for all running trials before proposing more, so that the proposals do not
            depend on timing.

    Raises:
        TextsrError: If a trial returns a fatal error.
    """
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    tuner = tune.Tuner(
        tune.with_resources(_create_trainable(function), {"cpu": resources.cpus, "gpu": resources.gpus}),
        tune_config=tune.TuneConfig(
            search_alg=_DynamicConcurrencyLimiter(_PlannerSearcher(planner), count_slots, synchronous),
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            name=uuid.uuid4().hex[:8],
            storage_path=scratch_store.root,
            storage_filesystem=scratch_store.filesystem,
            verbose=0,
            failure_config=tune.FailureConfig(MAX_TRIAL_RESTARTS),
        ),
    )
    try:
        tuner.fit()
    except tune.TuneError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, TextsrError | OSError):
            cause = cause.__cause__ or cause.__context__
        raise (cause or error) from None
