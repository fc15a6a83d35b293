"""The contents of an MLflow run, as plain data."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from textsr.workspace.records import MetricPoint

DESCRIPTION_TAG = "mlflow.note.content"
WORKSPACE_TAG = "textsr.workspace"
CHAMPION_NAME_PREFIX = "champion: "


@dataclass(frozen=True)
class Champion:
    """The best model files of a workspace, to be registered.

    `RunRecord.revision` hashes the `repr` of this class, so renaming it or a field makes stored runs look outdated.
    """

    workspace: Path
    key: str  # a new model version is created only for a new key
    name: str
    description: str


@dataclass(frozen=True)
class RunRecord:
    """The complete current state of one run. Logging a record with the same `id` again updates that run."""

    id: str  # unique within the workspace
    name: str
    status: str  # RUNNING, FINISHED, FAILED or KILLED
    parent_id: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # may be nested; logged once
    tags: Mapping[str, str] = field(default_factory=dict)
    metric_history: tuple[MetricPoint, ...] = ()  # append-only
    metrics: Mapping[str, float] = field(default_factory=dict)  # single values, which may change
    create_artifacts: Callable[[], Mapping[str, bytes]] = dict  # returns files by name; called when the run has ended
    champion: Champion | None = None
    loss_history: tuple[MetricPoint, ...] = ()  # append-only, independently of `metric_history`

    @property
    def revision(self) -> str:
        """A hash of the fields that can change, stored with the run so that an unchanged record is skipped."""
        state = self.status, self.tags, len(self.metric_history), self.metrics, self.champion
        return hash_state((*state, len(self.loss_history)) if self.loss_history else state)


@dataclass(frozen=True)
class MetricUpdate:
    """Metrics to add to a run that is already logged, such as a trial's test scores. Its `RunRecord` lacks them."""

    run_id: str
    metrics: Mapping[str, float]

    @property
    def id(self) -> str:
        return f"{self.run_id}/metrics"

    @property
    def name(self) -> str:
        return self.run_id


def hash_state(state: object) -> str:
    """Return a short hash of the `repr` of `state`."""
    return hashlib.sha256(repr(state).encode()).hexdigest()[:12]


def prefix_metrics(split: str, metrics: Mapping[str, float] | None) -> dict[str, float]:
    """Return `metrics` with `split` before each name, as in `validation_cer`."""
    return {f"{split}_{name}": value for name, value in (metrics or {}).items()}
