"""`summary.json`: the results of a search or an evaluation. Where a field has an alias, the alias is its stored key."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import Field

from textsr.data.dataset import SPLITS, Dataset
from textsr.evaluation.baselines import BEST_RESIZE, BICUBIC, RAPIDOCR
from textsr.evaluation.metrics import ERROR_METRIC_NAMES, Score
from textsr.evaluation.significance import Comparison, compare_scores
from textsr.reader.spec import ResizeSpec
from textsr.report.descriptions import describe_baseline, describe_candidate
from textsr.report.seed_analysis import SeedGridResult
from textsr.settings import Settings, VersionedRecord
from textsr.workspace.records import Candidate, CombinationRecord, FusionRecord, TrialRecord
from textsr.workspace.workspace import Workspace

Outcome = Literal["gain", "none", "loss", "interrupted"]
_STATE_LABELS = {"stopped": "stopped early", "waiting": "not promoted", "running": "paused"}


class ResultRow(Settings):
    """The metrics of one model or baseline. All gains are measured on the test split."""

    name: str
    kind: str  # "baseline", or a candidate's kind
    detail: str = ""  # a trial's variant, the members of a combination, or a baseline's interpolation
    description: str = ""  # of a candidate; see `Summary.describe_model`
    members: tuple[str, ...] = ()  # the names of the models that it combines
    cost: int | None = None  # multiply-adds per input pixel
    validation: dict[str, float] | None = None
    test: dict[str, float] | None = None
    gain_over_bicubic: Comparison | None = Field(default=None, alias="gain")
    gain_over_best_resize: Comparison | None = Field(default=None, alias="gain_over_plain")
    gain_over_rapidocr: Comparison | None = None
    gain_over_default: Comparison | None = Field(default=None, alias="gain_over_unsearched")

    @classmethod
    def from_candidate(cls, candidate: Candidate, variant: str | None) -> Self:
        """Create the row of `candidate`, whose detail is its trial's `variant` or else its members."""
        members = " + ".join(f"{weight:.2f} {name}" for name, weight in candidate.members.items())
        return cls(
            name=candidate.name,
            kind=candidate.kind,
            detail=variant or members,
            description=describe_candidate(candidate),
            members=tuple(candidate.members),
            cost=candidate.cost,
            validation=candidate.validation.to_metrics(),
        )

    @classmethod
    def from_baseline(cls, name: str, best_resize: ResizeSpec, validation: Score | None = None) -> Self:
        """Create the row of the baseline `name`. `best_resize` is the interpolation of the baseline `BEST_RESIZE`."""
        detail = {BEST_RESIZE: str(best_resize), RAPIDOCR: "default settings, after lanczos 2x"}.get(name, "")
        metrics = validation.to_metrics() if validation else None
        return cls(name=name, kind="baseline", detail=detail, validation=metrics)


def add_test_results(
    rows: Iterable[ResultRow], test_scores: Mapping[str, Score], default_model: str
) -> tuple[ResultRow, ...]:
    """Return `rows`, with test metrics and gains added to those that have a score in `test_scores`.

    `default_model` is the name of the row that a user has without a search.
    """
    baseline_names = {
        "gain_over_bicubic": BICUBIC,
        "gain_over_best_resize": BEST_RESIZE,
        "gain_over_rapidocr": RAPIDOCR,
        "gain_over_default": default_model,
    }

    def add_row_results(row: ResultRow) -> ResultRow:
        gains = {
            field_name: compare_scores(test_scores[row.name], test_scores[baseline_name])
            for field_name, baseline_name in baseline_names.items()
            if baseline_name in test_scores and baseline_name != row.name
        }
        return row.edited(test=test_scores[row.name].to_metrics(), **gains)

    return tuple(add_row_results(row) if row.name in test_scores else row for row in rows)


class TrialRow(Settings):
    """The settings, progress and validation metrics of one trial."""

    id: str
    study: str
    variant: str
    state: str
    error: str | None
    seed: int
    steps: int
    best_step: int
    training_seconds: float
    scoring_seconds: float
    ocr_seconds: float = 0
    devices: tuple[str, ...]
    validation: dict[str, float] | None
    settings: dict[str, Any]
    kind: str | None = None
    # Steps and values: the training "loss", and each checkpoint's "cer" and "word_error" on the screening images.
    curves: dict[str, tuple[tuple[int, float], ...]] = {}

    @property
    def state_label(self) -> str:
        """The state as reports show it. A summary is written after training, so a running trial is in fact paused."""
        return _STATE_LABELS.get(self.state, self.state)

    @classmethod
    def from_record(cls, record: TrialRecord) -> Self:
        """Create the row of the trial `record`."""
        common_fields = record.model_dump(mode="json", include=set(cls.model_fields))
        metrics = record.best_candidate.validation.to_metrics() if record.best_candidate else None
        checkpoints = list(filter(None, (record.initial_metrics, *record.metric_history)))
        histories = dict.fromkeys(ERROR_METRIC_NAMES.values(), checkpoints)
        histories["loss"] = list(record.loss_history) or checkpoints
        curves = {
            name: tuple((point.step, round(point.metrics[name], 6)) for point in points if name in point.metrics)
            for name, points in histories.items()
        }
        return cls(**common_fields, seed=record.settings.seed, validation=metrics, curves=curves)


class RoundRow(Settings):
    """The result of one round. All its metrics are on that round's images, so they compare only with each other."""

    index: int  # from 1
    image_counts: dict[str, int]  # by split
    champion: str
    description: str = ""
    validation: dict[str, float] | None = None
    test: dict[str, float] | None = None
    # The metrics of the model that the round started from.
    initial_validation: dict[str, float] | None = None
    initial_test: dict[str, float] | None = None

    @classmethod
    def from_summary(cls, summary: "Summary", index: int, initial_model: str | None = None) -> Self:
        """Create the row of round `index`, which started from `initial_model`, or else from the default model."""
        champion = summary.get_row(summary.champion)
        initial_row = next((row for row in summary.rows if row.name == (initial_model or summary.default_model)), None)
        return cls(
            index=index,
            image_counts={split: counts["images"] for split, counts in summary.dataset["splits"].items()},
            champion=champion.name,
            description=summary.describe_model(champion.name),
            validation=champion.validation,
            test=champion.test,
            initial_validation=initial_row.validation if initial_row else None,
            initial_test=initial_row.test if initial_row else None,
        )


class NextStep(Settings):
    """A command that the report suggests."""

    purpose: str
    command: str


class Summary(VersionedRecord):
    """The results of a search or an evaluation, from which every table and plot is made.

    Attributes:
        format: The version of the file format.
        verdict: The result in a few sentences.
        outcome: The champion against `default_model`, on the test split.
        next_steps: Suggested commands, to be run in the workspace.
        champion: The name of the model in `best.textsr`.
        enhancer: The name of the model in `best.onnx`.
        tesseract_model: The name of the model in `tesseract/`.
        default_model: The name of the model that a user has without a search.
        dataset: The dataset's source, layout and split sizes.
        engine: The OCR settings, and the identity of the primary engine.
        rows: The metrics of each model and baseline.
        trials: Every trial of the workspace.
        fusion: The last search for fusion weights.
        combination: The last sweep of weights over the readers' posteriors.
        fusion_gain: The best pixel fusion against the best single enhancer, on the test split.
        vote_gain: The best vote against the best single-branch reader, on the test split.
        grids: The analysis of each seed grid.
        rounds: The result of each round of the workspace, the current one last.
        training_problem: Why the search could not train, and the remedy, in one or two sentences.
        notes: Caveats about the data and the scores.
        seconds: The wall time, and the time spent in OCR tasks.
    """

    format: int = 2
    verdict: str = ""
    outcome: Outcome | None = None
    next_steps: tuple[NextStep, ...] = ()
    champion: str | None = None
    enhancer: str | None = None
    tesseract_model: str | None = Field(default=None, alias="pair")
    default_model: str | None = Field(default=None, alias="unsearched")
    dataset: dict[str, Any]
    engine: dict[str, Any]
    rows: tuple[ResultRow, ...]
    trials: tuple[TrialRow, ...] = ()
    fusion: FusionRecord | None = None
    combination: CombinationRecord | None = None
    fusion_gain: Comparison | None = None
    vote_gain: Comparison | None = None
    grids: tuple[SeedGridResult, ...] = ()
    rounds: tuple[RoundRow, ...] = ()
    training_problem: str | None = None
    notes: tuple[str, ...] = ()
    seconds: dict[str, float] = {}

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self:
        """Load the summary that the last search wrote to `workspace`."""
        return cls.from_json(workspace.summary_file.read_bytes(), workspace.summary_file)

    @property
    def metric(self) -> str:
        """The unit of the error rates: "characters" or "words"."""
        return str(self.engine.get("metric", "characters"))

    @property
    def error_metric_name(self) -> str:
        """The key of the error rate in a row's metrics."""
        return ERROR_METRIC_NAMES[self.metric]

    @property
    def error_label(self) -> str:
        """The name of the error rate in reports."""
        return "word error rate" if self.metric == "words" else "character error rate"

    @property
    def lang(self) -> str:
        """The OCR language."""
        return str(self.engine.get("lang", "eng"))

    def get_row(self, name: str | None) -> ResultRow:
        """Return the row `name`, or raise `KeyError`."""
        for row in self.rows:
            if row.name == name:
                return row
        raise KeyError(name)

    def describe_model(self, name: str) -> str:
        """Return a noun phrase that says what the model or baseline `name` is."""
        row = self.get_row(name)
        if row.kind == "baseline":
            return describe_baseline(name, row.detail, self.engine)
        return row.description or row.detail

    def describe_row(self, name: str) -> list[str]:
        """Return labels for the row `name`: its roles, its description, its members, and the progress of its trial."""
        roles = {
            "champion": self.champion,
            "no search": self.default_model,
            "in best.onnx": self.enhancer,
            "in tesseract/": self.tesseract_model,
        }
        labels = [role for role, model_name in roles.items() if model_name == name]
        if description := self.describe_model(name):
            labels.append(description)
        if (row := self.get_row(name)).members and row.kind != "ensemble":  # its description names them
            labels.append(f"made from {', '.join(row.members)}")
        return labels + [f"{trial.state_label} after {trial.steps} steps" for trial in self.trials if trial.id == name]


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    """Return the value of `Summary.dataset` for `dataset`."""
    split_counts = {
        split: {
            "images": dataset.count_samples(split),
            "with_text": dataset.count_samples(split, with_text=True),
            "machine_read": dataset.pseudo_label_counts[split],
            "documents": dataset.document_counts[split],
        }
        for split in SPLITS
    }
    info = dataset.info.model_dump(exclude={"format", "skipped"})
    return info | {"skipped": len(dataset.info.skipped), "splits": split_counts}


def get_dataset_notes(dataset: Dataset) -> list[str]:
    """Return caveats about the labels and the skipped inputs of `dataset`."""
    notes = []
    if pseudo_labeled_splits := [split for split in SPLITS if dataset.pseudo_label_counts[split]]:
        source = (
            "the high-confidence lines of the low-resolution images"
            if dataset.info.is_self_labeled
            else "the highest-resolution images"
        )
        notes.append(f"References in {', '.join(pseudo_labeled_splits)} are pseudo-labels: OCR output from {source}.")
    if dataset.info.has_degraded_held_out_lines:
        notes.append(
            "Held-out lines were degraded after pseudo-labeling, so these error rates are not those of your pages."
        )
    if skipped := dataset.info.skipped:
        notes.append(f"{len(skipped)} inputs were skipped; `textsr import` lists them. The first: {skipped[0]}")
    return notes


def get_failure_notes(scores: Iterable[Score]) -> list[str]:
    """Return one note for each distinct engine failure in `scores`."""
    failures = dict.fromkeys(failure for score in scores for failure in score.failures)
    return [f"{failure} It is scored as an empty prediction." for failure in failures]


def format_gain(comparison: Comparison) -> str:
    """Format the gain of `comparison`, with its confidence interval if it has one."""
    if comparison.ci_lower is None:
        return f"{comparison.gain:+.2f}"
    return f"{comparison.gain:+.2f} ({comparison.ci_lower:+.2f} to {comparison.ci_upper:+.2f})"
