"""Polls trial records from the driver, and forwards them to the workspace, the terminal and MLflow."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from textsr.data.dataset import Sample
from textsr.evaluation.metrics import ERROR_METRIC_NAMES
from textsr.report.runs import create_study_run, create_trial_artifacts, create_trial_run
from textsr.tracking.run_logger import RunLogger
from textsr.utils.logging import open_progress_display
from textsr.workspace.records import StudyRecord, TrialRecord, TrialState
from textsr.workspace.trial_store import TrialStore
from textsr.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 1.0
_MAX_PROGRESS_LABEL_CHARACTERS = 70
_MAX_DESCRIBED_TRIALS = 4


class TrialMonitor:
    """Tracks the running trials. Only those are polled, so the driver's work per trial is independent of study size."""

    def __init__(self, workspace: Workspace, store: TrialStore, validation_samples: list[Sample]) -> None:
        self._workspace = workspace
        self._store = store
        self._validation_samples = validation_samples
        self._running_trials: dict[str, TrialRecord] = {}
        self._lock = threading.RLock()
        manifest = workspace.manifest
        self.tracker = RunLogger(workspace.directory, manifest.id, ERROR_METRIC_NAMES[manifest.ocr.metric])
        for study in workspace.load_studies().values():
            self._log_study(study, "FINISHED", {})
        for record in workspace.trial_store.load_records():
            # This process holds the workspace lock, so a trial that is stored as running was interrupted.
            if not record.has_ended:
                record = self._save_final_state(record.id, "paused") or record.edited(state="paused")
            self._publish_trial(record)

    def start_trial(self, record: TrialRecord) -> None:
        """Save `record` and start to poll it."""
        with self._lock:
            self._store.save_record(record)
            self._running_trials[record.id] = record
            self._publish_trial(record)

    def end_trial(self, trial_id: str, state: TrialState, error: str | None = None) -> None:
        """Give `trial_id`, whose worker has exited, `state` and `error`, unless it recorded a final state itself."""
        with self._lock:
            self._save_final_state(trial_id, state, error)
            self._poll_trials()

    def stop_trial(self, record: TrialRecord) -> None:
        """End the waiting trial `record`, which successive halving does not promote."""
        with self._lock:
            record = record.edited(state="stopped")
            self._store.save_record(record)
            self._publish_trial(record)
        logger.info(_format_trial_result(record))

    def describe_running_trials(self) -> str:
        """Return the progress of the trials that a worker has started, as of their last checkpoints."""
        with self._lock:
            records = [record for record in self._running_trials.values() if record.devices]
        descriptions = [f"{it.id} at step {it.steps}" for it in records[:_MAX_DESCRIBED_TRIALS]]
        other_count = len(records) - len(descriptions)
        return ", ".join([*descriptions, f"{other_count} more"] if other_count else descriptions)

    def fail_lost_trial(self, trial_id: str) -> None:
        """Mark `trial_id` as failed after its worker has died on every restart."""
        self.end_trial(trial_id, "failed", "Its process died on every restart; the usual cause is a lack of memory.")

    def _save_final_state(self, trial_id: str, state: TrialState, error: str | None = None) -> TrialRecord | None:
        record = self._store.load_record(trial_id)
        if record and record.state == "running":
            record = record.edited(state=state, error=error)
            self._store.save_record(record)
        return record

    def _poll_trials(self) -> None:
        with self._lock:
            for trial_id, previous_record in list(self._running_trials.items()):
                record = self._store.load_record(trial_id)
                if record and record != previous_record and self._publish_trial(record):
                    self._running_trials[trial_id] = record
                    if record.state != "running":
                        del self._running_trials[trial_id]
                        logger.info(_format_trial_result(record))

    def _publish_trial(self, record: TrialRecord) -> bool:
        """Copy `record` to the workspace and to MLflow. Return False if a newer model has replaced its model file."""
        workspace_store = self._workspace.trial_store
        if self._store is not workspace_store and not self._store.copy_trial_to(workspace_store, record):
            return False
        create_artifacts = partial(create_trial_artifacts, record, self._workspace, self._validation_samples)
        self.tracker.log_run(create_trial_run(record, create_artifacts))
        return True

    def _log_study(self, study: StudyRecord, status: str, params: Mapping[str, Any]) -> None:
        self.tracker.log_run(create_study_run(study, status, self._workspace.trial_store.load_records(), params))

    @contextmanager
    def watch_study(self, study: StudyRecord, params: Mapping[str, Any]) -> Iterator[None]:
        """Save `study`, log it to MLflow with `params`, and poll its trials in a thread during the block."""
        self._workspace.save_study(study)
        self._log_study(study, "RUNNING", params)
        stop_event = threading.Event()
        polling_thread = threading.Thread(target=self._poll_until_stopped, args=(stop_event,), daemon=True)
        polling_thread.start()
        try:
            yield
        finally:
            stop_event.set()
            polling_thread.join()
            self._log_study(study, "FINISHED", params)
        self._pause_running_trials()

    def _poll_until_stopped(self, stop_event: threading.Event) -> None:
        with open_progress_display() as progress_display:
            task_ids = {}
            while not stop_event.wait(_POLL_INTERVAL_SECONDS):
                try:
                    self._poll_trials()
                except OSError:
                    continue  # a worker gets the same error, and ends the search with a message
                with self._lock:
                    started_trials = {record.id: record for record in self._running_trials.values() if record.devices}
                for trial_id, record in started_trials.items():
                    if trial_id not in task_ids:
                        label = f"{trial_id} {record.variant}"[:_MAX_PROGRESS_LABEL_CHARACTERS]
                        task_ids[trial_id] = progress_display.add_task(label, total=1)
                    progress = record.duration.get_progress(record.steps, record.training_seconds)
                    progress_display.update(task_ids[trial_id], completed=progress)
                for trial_id in task_ids.keys() - started_trials.keys():
                    progress_display.remove_task(task_ids.pop(trial_id))

    def _pause_running_trials(self) -> None:
        for trial_id in list(self._running_trials):
            self.end_trial(trial_id, "paused")

    def close(self) -> None:
        """Pause unfinished trials and flush MLflow. Call this after Ray has shut down, when no worker can write."""
        try:
            self._pause_running_trials()
        finally:
            self.tracker.close()


def _format_trial_result(record: TrialRecord) -> str:
    if record.error:
        result = record.error
    elif record.best_candidate:
        score = record.best_candidate.validation
        result = f"validation error {score.error:.2f} % ({score.metric})"
    elif record.metric_history:
        metrics = record.metric_history[-1].metrics
        result = f"screening error {metrics['cer']:.2f} % (characters), {metrics['word_error']:.2f} % (words)"
    else:
        result = "not evaluated yet"
    return f"{record.id} {record.state} after {record.steps} steps ({record.variant}): {result}"
