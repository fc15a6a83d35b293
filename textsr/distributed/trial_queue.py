"""The queue from which Ray Train's worker groups take their trials."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

MAX_TRIAL_RESTARTS = 3  # after a crash of the trial's worker


class QueueStatus(NamedTuple):
    """A snapshot of a `TrialQueue`."""

    unfinished_count: int  # trials that are running or can still start
    fatal_error: str | None  # the message of an error that aborts the search


class TrialQueue:
    """Assigns `trial_ids` to worker groups in order. No trial starts after `time.time()` passes `start_deadline`."""

    def __init__(self, trial_ids: Sequence[str], start_deadline: float) -> None:
        self._pending_trials = deque(trial_ids)
        self._start_deadline = start_deadline
        self._running_trials: dict[int, str] = {}  # by worker group id
        self._crash_counts: Counter[str | None] = Counter()  # by trial id; None counts crashes outside any trial
        self._fatal_error: str | None = None

    def _count_startable_trials(self) -> int:
        return 0 if self._fatal_error or time.time() > self._start_deadline else len(self._pending_trials)

    def assign_next_trial(self, group_id: int) -> str | None:
        """Mark the current trial of `group_id` as done, and return its next trial id, or None if there is none."""
        self._running_trials.pop(group_id, None)
        if self._count_startable_trials():
            self._running_trials[group_id] = self._pending_trials.popleft()
        return self._running_trials.get(group_id)

    def abort_search(self, message: str) -> None:
        """Stop assigning trials. Only the first `message` is kept."""
        self._fatal_error = self._fatal_error or message

    def record_crash(self, group_id: int, cause: str) -> str | None:
        """Requeue the trial of the crashed worker group `group_id`, or return its id if it has no restarts left."""
        trial_id = self._running_trials.pop(group_id, None)
        self._crash_counts[trial_id] += 1
        if self._crash_counts[trial_id] <= MAX_TRIAL_RESTARTS:
            if trial_id:
                self._pending_trials.appendleft(trial_id)
            return None
        if trial_id is None:
            self.abort_search(f"Ray Train cannot start its workers: {cause}")
        return trial_id

    def get_status(self) -> QueueStatus:
        """Return the number of unfinished trials, and any fatal error."""
        return QueueStatus(len(self._running_trials) + self._count_startable_trials(), self._fatal_error)
