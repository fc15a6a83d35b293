"""Idempotent writes of run records to an MLflow tracking store."""

import re
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from textsr.tracking.database import EXPERIMENT_NAME, get_artifact_root, get_database_path, prepare_database
from textsr.tracking.run_record import CHAMPION_NAME_PREFIX, WORKSPACE_TAG, MetricUpdate, RunRecord, hash_state
from textsr.tracking.store import get_tracking_uri
from textsr.tracking.ui import VIEW_TAG, create_view_state
from textsr.workspace.records import MetricPoint

_ID_TAG = "textsr.id"
_HISTORY_LENGTH_TAG = "textsr.curve"
_LOSS_HISTORY_LENGTH_TAG = "textsr.loss_curve"
_REVISION_TAG = "textsr.revision"
_PARENT_TAG = "mlflow.parentRunId"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens its GenAI view
_MAX_PARAM_KEY_LENGTH = 240  # MLflow accepts 250, and a hash may be appended
_MAX_PARAM_LENGTH = 500


def to_param_key(name: str) -> str:
    """Return `name` if MLflow accepts it as a key on every platform, or else a valid key that is unique to `name`."""
    key = re.sub(r"[^\w.\- ]|^\.|[. ]\Z", "_", name[:_MAX_PARAM_KEY_LENGTH])
    return key if key and key == name else f"{key}-{hash_state(name)[:6]}"


def _flatten_params(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in params.items():
        if isinstance(value, Mapping):
            yield from _flatten_params(value, f"{prefix}{name}.")
        elif value is not None:
            text = f"{value:.3g}" if isinstance(value, float) else str(value)[:_MAX_PARAM_LENGTH]
            yield to_param_key(f"{prefix}{name}"), text


@dataclass
class _StoredRun:
    mlflow_id: str
    name: str
    status: str
    tags: dict[str, str]
    param_keys: set[str]
    metrics: dict[str, float]  # the latest single values


class RunWriter:
    """Writes the runs of one workspace to its tracking store.

    Writes are idempotent: repeating one creates no duplicate run, and completes a run that was partly written.

    Args:
        workspace_directory: Holds the database, unless `MLFLOW_TRACKING_URI` is set.
        workspace_id: Distinguishes the runs from those of other workspaces in a shared store.
        error_metric_name: The metric by which the experiment's saved view is sorted, if it has no such view yet.
    """

    def __init__(self, workspace_directory: Path, workspace_id: str, error_metric_name: str = "cer") -> None:
        from mlflow import MlflowClient  # imported on the logger's thread, in parallel with the search

        uri = get_tracking_uri(workspace_directory)
        database_path = get_database_path(uri)
        with prepare_database(database_path):
            self._client = MlflowClient(uri, uri)
            self._experiment_id = self._open_experiment(database_path, create_view_state(error_metric_name))
        self._workspace_id = workspace_id
        self._stored_runs = self._load_stored_runs()

    def _open_experiment(self, database_path: Path | None, view_state: str) -> str:
        experiment = self._client.get_experiment_by_name(EXPERIMENT_NAME)
        if experiment is None:
            # By default, a local store writes artifacts to the working directory.
            artifact_root = get_artifact_root(database_path) if database_path else None
            tags = _EXPERIMENT_TAGS | {VIEW_TAG: view_state}
            return self._client.create_experiment(EXPERIMENT_NAME, artifact_root, tags)
        if experiment.lifecycle_stage == "deleted":  # it keeps its name, so a new one cannot be created
            self._client.restore_experiment(experiment.experiment_id)
        if VIEW_TAG not in experiment.tags:
            self._client.set_experiment_tag(experiment.experiment_id, VIEW_TAG, view_state)
        return str(experiment.experiment_id)

    def _load_stored_runs(self) -> dict[str, _StoredRun]:
        stored_runs, page_token = {}, None
        run_filter = f"tags.`{WORKSPACE_TAG}` = '{self._workspace_id}'"
        while True:
            page = self._client.search_runs([self._experiment_id], run_filter, page_token=page_token)
            for run in page:
                info, data = run.info, run.data
                stored_runs[data.tags[_ID_TAG]] = _StoredRun(
                    info.run_id, info.run_name, info.status, dict(data.tags), set(data.params), dict(data.metrics)
                )
            page_token = page.token
            if not page_token:
                return stored_runs

    def write_run(self, run: RunRecord) -> None:
        """Create or update the MLflow run of `run`, and register its champion if it has one."""
        from mlflow.entities import Param, RunTag

        stored = self._get_or_create_run(run)
        is_renamed = self._rename_champions(run, stored) if run.champion else False
        if stored.tags.get(_REVISION_TAG) == run.revision and not is_renamed:
            return
        # MLflow rejects a change to a param.
        new_params = {key: value for key, value in _flatten_params(run.params) if key not in stored.param_keys}
        if new_params:
            self._client.log_batch(stored.mlflow_id, params=[Param(key, value) for key, value in new_params.items()])
            stored.param_keys.update(new_params)
        histories = {_HISTORY_LENGTH_TAG: run.metric_history, _LOSS_HISTORY_LENGTH_TAG: run.loss_history}
        new_points = [point for tag, history in histories.items() for point in history[int(stored.tags.get(tag, 0)) :]]
        self._log_metrics(stored, new_points, run.metrics)
        if run.status != "RUNNING":
            self._log_outputs(stored.mlflow_id, run)
        if run.status != stored.status:  # or a run that is only updated would get a new end time
            if run.status == "RUNNING":
                self._client.update_run(stored.mlflow_id, run.status)
            else:
                self._client.set_terminated(stored.mlflow_id, run.status)
            stored.status = run.status
        # The revision is written last, so that an interrupted write is repeated.
        length_tags = {tag: str(len(history)) for tag, history in histories.items() if history}
        new_tags = {**run.tags, **length_tags, _REVISION_TAG: run.revision}
        self._client.log_batch(stored.mlflow_id, tags=[RunTag(name, value) for name, value in new_tags.items()])
        stored.tags.update(new_tags)

    def update_metrics(self, update: MetricUpdate) -> None:
        """Log the metrics of `update` that its run does not have yet. A run that was never written is ignored."""
        if stored := self._stored_runs.get(update.run_id):
            self._log_metrics(stored, [], update.metrics)

    def _get_or_create_run(self, run: RunRecord) -> _StoredRun:
        # If MLflow has rejected the parent, the run has none until it is written again.
        parent = self._stored_runs.get(run.parent_id) if run.parent_id else None
        if run.id not in self._stored_runs:
            tags = {WORKSPACE_TAG: self._workspace_id, _ID_TAG: run.id}
            if parent:
                tags[_PARENT_TAG] = parent.mlflow_id
            created = self._client.create_run(self._experiment_id, run_name=run.name, tags=tags)
            self._stored_runs[run.id] = _StoredRun(created.info.run_id, run.name, "RUNNING", tags, set(), {})
        stored = self._stored_runs[run.id]
        if parent and _PARENT_TAG not in stored.tags:
            self._client.set_tag(stored.mlflow_id, _PARENT_TAG, parent.mlflow_id)
            stored.tags[_PARENT_TAG] = parent.mlflow_id
        return stored

    def _rename_champions(self, run: RunRecord, stored: _StoredRun) -> bool:
        """Make `run` the workspace's only run that is named as a champion. Return whether it had another name."""
        is_renamed = stored.name != run.name
        for other in self._stored_runs.values():
            name = run.name if other is stored else re.sub(f"^(?={CHAMPION_NAME_PREFIX})", "former ", other.name)
            if name != other.name:
                self._client.update_run(other.mlflow_id, name=name)
                other.name = name
        return is_renamed

    def _log_metrics(self, stored: _StoredRun, points: list[MetricPoint], values: Mapping[str, float]) -> None:
        """Log the history `points`, and those of the single `values` that have changed."""
        from mlflow.entities import Metric

        changed_values = {name: value for name, value in values.items() if stored.metrics.get(name) != value}
        metrics = [
            Metric(name, value, int(1000 * point.time), point.step)
            for point in points
            for name, value in point.metrics.items()
        ]
        for name, value in changed_values.items():
            # MLflow shows the value with the highest step, and releases up to 0.2.0 logged some of these as histories.
            history = self._client.get_metric_history(stored.mlflow_id, name) if name in stored.metrics else []
            step = max((metric.step for metric in history), default=0)
            metrics.append(Metric(name, value, int(1000 * time.time()), step))
        if metrics:
            self._client.log_batch(stored.mlflow_id, metrics)
        stored.metrics.update(changed_values)

    def _log_outputs(self, mlflow_id: str, run: RunRecord) -> None:
        if artifacts := run.create_artifacts():
            with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
                for name, file_bytes in artifacts.items():
                    Path(directory, name).write_bytes(file_bytes)
                self._client.log_artifacts(mlflow_id, directory)
        if run.champion:
            from textsr.tracking.registry import register_champion  # imports MLflow

            register_champion(self._client, mlflow_id, run.champion)
