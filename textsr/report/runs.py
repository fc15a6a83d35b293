"""The MLflow runs of studies, trials and results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from textsr.data.dataset import Sample
from textsr.evaluation.evaluator import EvaluationContext
from textsr.evaluation.metrics import count_character_errors
from textsr.report.html import ImageExample, render_trial_examples
from textsr.report.images import encode_preprocessing_grid, encode_preview
from textsr.report.summary import ResultRow, Summary
from textsr.tracking.run_record import (
    CHAMPION_NAME_PREFIX,
    DESCRIPTION_TAG,
    Champion,
    MetricUpdate,
    RunRecord,
    hash_state,
    prefix_metrics,
)
from textsr.workspace.records import MetricPoint, StudyRecord, TrialRecord
from textsr.workspace.workspace import Workspace

_MAX_TAG_CHARACTERS = 4000  # within MLflow's limit
_CURVE_METRICS = ("accuracy", "cer", "word_error", "psnr")
_MLFLOW_STATUS_BY_STATE = {
    "running": "RUNNING",
    "paused": "KILLED",
    "waiting": "FINISHED",  # a promotion makes it run again
    "finished": "FINISHED",
    "stopped": "FINISHED",
    "failed": "FAILED",
}
_DOWNLOAD_NOTE = (
    "**Download `best.textsr`** from the Artifacts tab. It is the whole reader: "
    "`textsr read scan.png --model best.textsr`. `report.html` beside it has the comparisons."
)
_MODEL_FILES_NOTE = (
    "In `artifacts/`, **`best.textsr` is the reader**. `best.onnx` is the best enhancer alone, for use before another "
    "OCR program, and `tesseract/` is a model for Tesseract 5. `served.textsr` is the reader with its language data, "
    "which MLflow serves."
)


def _round_metrics(point: MetricPoint, names: Sequence[str]) -> dict[str, float]:
    return {name: float(f"{point.metrics[name]:.4g}") for name in names if name in point.metrics}


def _iter_checkpoint_points(record: TrialRecord) -> Iterator[MetricPoint]:
    """Yield the evaluations of `record` from step 0. They carry the loss only if it has no history of its own."""
    training_metrics = ("adversarial",) if record.loss_history else ("adversarial", "loss")
    for point in filter(None, (record.initial_metrics, *record.metric_history)):
        scores = prefix_metrics("checkpoint", _round_metrics(point, _CURVE_METRICS))
        yield point.edited(metrics=scores | _round_metrics(point, training_metrics))


def create_trial_artifacts(
    record: TrialRecord, workspace: Workspace, validation_samples: Sequence[Sample]
) -> dict[str, bytes]:
    """Return the files of an ended trial: the text that it changed, and the images of its enhancer if it has one."""
    if not record.has_ended:
        return {}
    artifacts = {}
    if record.best_texts and record.initial_texts:
        context = EvaluationContext(workspace.manifest.ocr, "line")  # each sample has its own layout
        examples = []
        for sample in validation_samples:
            if sample.id in record.best_texts and sample.id in record.initial_texts:
                reference = context.normalize_text(sample.text, sample.layout)
                before, after = record.initial_texts[sample.id], record.best_texts[sample.id]
                error_counts = count_character_errors(before, reference), count_character_errors(after, reference)
                png_bytes = encode_preview(sample.lr_image)
                examples.append(ImageExample(sample.id, png_bytes, reference, (before, after), error_counts))
        artifacts["samples.html"] = render_trial_examples(record, examples).encode()
    if record.best_candidate and workspace.get_spec(record.best_candidate).primary_branch.enhancer_key:
        bundle = workspace.load_bundle(record.best_candidate)
        artifacts["samples.png"] = encode_preprocessing_grid(validation_samples, bundle)
    return artifacts


def create_trial_run(record: TrialRecord, create_artifacts: Callable[[], Mapping[str, bytes]]) -> RunRecord:
    """Return the MLflow run of the trial `record`. `create_artifacts` is called when the run is written."""
    tags = {"state": record.state, DESCRIPTION_TAG: f"{record.variant}; {record.id}, {record.steps} steps"}
    if record.error:
        tags["error"] = record.error[-_MAX_TAG_CHARACTERS:]
    params = {
        "kind": record.kind or "trial",
        "prior_weight": record.prior_weight,
        "checkpoint_images": record.curve_image_count,
        # A param cannot change, and a promotion extends the duration.
        "length": record.duration.model_dump() if record.is_last_rung and not record.rung else None,
    }
    best_candidate = record.best_candidate
    return RunRecord(
        record.id,
        f"{record.id.rpartition('-')[2]} {record.variant}",
        _MLFLOW_STATUS_BY_STATE[record.state],
        parent_id=record.study,
        params=record.settings.model_dump(mode="json") | params,
        tags=tags,
        metric_history=tuple(_iter_checkpoint_points(record)),
        loss_history=tuple(point.edited(metrics=_round_metrics(point, ["loss"])) for point in record.loss_history),
        metrics=prefix_metrics("validation", best_candidate.validation.to_metrics() if best_candidate else None),
        create_artifacts=create_artifacts,
    )


def create_study_run(
    study: StudyRecord, status: str, trials: Sequence[TrialRecord], params: Mapping[str, Any]
) -> RunRecord:
    """Return the MLflow run of `study`, with the metrics of its best trial among `trials`."""
    candidates = [
        trial.best_candidate
        for trial in trials
        if trial.study == study.id and trial.best_candidate and trial.state != "failed"
    ]
    best_candidate = min(candidates, key=lambda candidate: candidate.validation.error, default=None)
    tags = {DESCRIPTION_TAG: "A study. Its scores are those of its best trial."}
    return RunRecord(
        study.id,
        study.id,
        status,
        params={"kind": "study", **study.model_dump(include={"steps", "seeds"}), **study.settings, **params},
        tags=tags | ({"best_trial": best_candidate.name} if best_candidate else {}),
        metrics=prefix_metrics("validation", best_candidate.validation.to_metrics() if best_candidate else None),
    )


def _get_row_metrics(row: ResultRow) -> dict[str, float]:
    return prefix_metrics("validation", row.validation) | prefix_metrics("test", row.test)


def _create_champion_run(
    summary: Summary, workspace: Workspace, models_key: str, plots: Mapping[str, bytes]
) -> RunRecord:
    row = summary.get_row(summary.champion)
    paths = workspace.champion_file, workspace.report_file, workspace.summary_file
    artifacts = {path.name: path.read_bytes() for path in paths} | {f"{name}.svg": svg for name, svg in plots.items()}
    sweeps = {
        "fusion_accuracy": summary.fusion.accuracy_by_weight if summary.fusion else {},
        "combination_error": summary.combination.error_by_weight if summary.combination else {},
    }
    timestamp = workspace.summary_file.stat().st_mtime
    return RunRecord(
        f"champion-{workspace.round_number}-{hash_state((row.name, models_key, sweeps))}",
        f"{CHAMPION_NAME_PREFIX}{row.name}",
        "FINISHED",
        params={
            "kind": "champion",
            "champion": row.name,
            "members": workspace.get_candidate(row.name).members,
            "engine": summary.engine,
            "dataset": summary.dataset["fingerprint"],
            "dataset_scored_images": summary.dataset.get("most_scored"),
            "round": workspace.round_number,
        },
        # The hash changes the revision, so that the report is uploaded again if a later call has other results.
        tags={
            DESCRIPTION_TAG: f"{_DOWNLOAD_NOTE}\n\n{summary.verdict}"[:_MAX_TAG_CHARACTERS],
            "textsr.results": hash_state((summary.rows, summary.trials)),
        },
        metric_history=tuple(
            MetricPoint(step=weight, time=timestamp, metrics={name: round(value, 2)})
            for name, sweep in sweeps.items()
            for weight, value in sorted(sweep.items())
        ),
        metrics=_get_row_metrics(row),
        create_artifacts=lambda: artifacts,
        champion=Champion(
            workspace.directory, models_key, row.name, f"{_MODEL_FILES_NOTE}\n\n{summary.verdict}"[:_MAX_TAG_CHARACTERS]
        ),
    )


def iter_result_runs(
    summary: Summary, workspace: Workspace, models_key: str, plots: Mapping[str, bytes]
) -> Iterator[RunRecord | MetricUpdate]:
    """Yield the test scores of the trials in `summary`, a run for each of its other rows, and the champion's run.

    Args:
        summary: The results, which `workspace` already holds with the report and the selected models.
        workspace: The workspace of the search.
        models_key: Identifies the selected models. A new key gets a new version in the registry.
        plots: The SVG files for the champion's run, by name.
    """
    round_number = workspace.round_number
    for row in summary.rows:
        if row.kind == "trial":
            if row.test:
                yield MetricUpdate(row.name, prefix_metrics("test", row.test))
        elif row.name != summary.champion:
            name = row.name if round_number == 1 else f"{row.name} (round {round_number})"
            params = {"kind": row.kind, "detail": row.detail or None, "cost": row.cost, "round": round_number}
            tags = {DESCRIPTION_TAG: summary.describe_model(row.name)}
            yield RunRecord(name, name, "FINISHED", params=params, tags=tags, metrics=_get_row_metrics(row))
    yield _create_champion_run(summary, workspace, models_key, plots)
