"""The JSON records of a workspace. Where a field has an alias, the alias is its stored key."""

from typing import Any, Literal

from pydantic import Field

from textsr.evaluation.metrics import Score
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderSpec
from textsr.settings import Settings, VersionedRecord
from textsr.training.settings import LineSettings, TrainingDuration, TrainSettings

# "paused": the budget ran out, and the same command resumes the trial. "waiting": it has completed a rung of
# successive halving, and may be promoted. "stopped": it was not promoted.
TrialState = Literal["running", "paused", "waiting", "finished", "stopped", "failed"]
# "ensemble" averages enhancers' pixels, "vote" fuses readers' outputs, and "average" averages recognizers' weights.
# "decoder" is a reader with another prior weight, and "start" is a model that the search started from.
CandidateKind = Literal[
    "trial", "ensemble", "vote", "average", "decoder", "start", "shipped", "untrained", "negative", "interpolation"
]


class WorkspaceManifest(VersionedRecord):
    """`workspace.json`: everything that must stay the same for the workspace's scores to be comparable."""

    format: int = 2
    id: str
    dataset_fingerprint: str = Field(alias="dataset")
    source_key: str = Field(alias="source")  # a hash of the files and settings that the dataset was imported from
    ocr: OcrSettings  # its engine is the one that `best.onnx` is selected for
    engine_identity: dict[str, str] = Field(alias="engine")  # as that engine reports it
    # True if no engine was requested, so that all default engines are searched.
    uses_default_engines: bool = Field(default=True, alias="both_engines")


class StudyRecord(VersionedRecord):
    """A tuning study or a seed grid."""

    id: str
    name: str
    settings: dict[str, Any]
    # A seed grid stores its size, so that trials that a later call adds get the same step count.
    steps: int | None = None
    seeds: int | None = None
    budget: float | None = None


class MetricPoint(Settings):
    """The training loss and the validation metrics at one step of a trial."""

    step: int
    time: float  # seconds since the epoch
    metrics: dict[str, float] = Field(alias="figures")


class Candidate(VersionedRecord):
    """A reader with its validation score."""

    format: int = 2
    name: str
    kind: CandidateKind
    file: str  # relative to the workspace
    key: str  # of its bundle
    cost: int  # multiply-adds per input pixel
    validation: Score
    members: dict[str, float] = {}  # the weights of an ensemble or a vote, by candidate name
    spec: ReaderSpec | None = Field(default=None, alias="design")  # absent in format 1; use `Workspace.get_spec`


class TrialRecord(VersionedRecord):
    """The settings, progress and results of one trial."""

    format: int = 2
    id: str
    study: str  # the study's id
    variant: str  # a short description of what distinguishes this trial
    settings: TrainSettings | LineSettings
    duration: TrainingDuration = Field(alias="length")
    evaluation_fractions: tuple[float, ...] = Field(alias="scored_at")  # of `duration`, at which it is evaluated
    params: dict[str, Any] = Field(default={}, alias="choices")  # Optuna's parameters
    # The validation error of the best reader in the trial's category when the trial started.
    initial_error: float | None = Field(default=None, alias="error_before")
    kind: str | None = None  # the entry of `[space] kinds`; None in a seed grid
    prior_weight: float | None = None  # replaces that of the initial reader's word prior
    rung: int = 0  # the number of times that successive halving has promoted the trial
    is_last_rung: bool = True  # if False, the trial waits for promotion at the end of `duration`
    state: TrialState = "running"
    error: str | None = None  # the message or traceback of a failed trial
    initial_metrics: MetricPoint | None = Field(default=None, alias="origin")  # before the first step
    metric_history: tuple[MetricPoint, ...] = Field(default=(), alias="curve")
    # The validation images that `initial_metrics` and `metric_history` are measured on; None for all of them.
    curve_image_count: int | None = None
    loss_history: tuple[MetricPoint, ...] = ()  # the mean training loss since the previous point
    # The normalized predictions for a few validation images, by id: before the first step, and at `best_step`.
    initial_texts: dict[str, str] = {}
    best_texts: dict[str, str] = {}
    best_candidate: Candidate | None = Field(default=None, alias="best")  # scored on the whole validation split
    best_step: int = 0
    steps: int = 0
    training_seconds: float = 0
    training_cpu_seconds: float = 0  # the worker's CPU time during `training_seconds`
    scoring_seconds: float = 0
    ocr_seconds: float = 0  # the engine's part of the scoring time, summed over threads
    devices: tuple[str, ...] = ()  # "node/device" for each start and restart

    @property
    def has_ended(self) -> bool:
        """Whether the trial will never run again."""
        return self.state in ("finished", "stopped", "failed")


class CombinationRecord(VersionedRecord):
    """`combination.json`: the last sweep of weights over cached posteriors. Errors are validation estimates in %."""

    candidate_pool: tuple[str, ...]  # the primary branch first
    best_pair: tuple[str, str] | None = None
    error_by_weight: dict[int, float] = {}  # by the weight of the first member of `best_pair`, in hundredths
    error_by_prior_weight: dict[int, float] = {}  # of the best combination, by the prior's weight in hundredths


class FusionRecord(VersionedRecord):
    """`fusion.json`: the inputs and results of the last search for fusion weights."""

    candidate_pool: tuple[str, ...] = Field(alias="library")
    image_count: int = Field(alias="images")  # the training images that the weights were searched on
    available_image_count: int = Field(alias="available")
    sample_ids: tuple[str, ...] = Field(alias="sample")
    prediction_count: int = Field(alias="readings")
    is_complete: bool = Field(alias="complete")  # False if the budget ran out first
    best_pair: tuple[str, str] | None = Field(default=None, alias="pair")
    # Training accuracy by the weight of the first member of `best_pair`, in hundredths.
    accuracy_by_weight: dict[int, float] = Field(default={}, alias="curve")
