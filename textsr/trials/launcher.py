"""The setup and teardown that tuning studies and seed grids share."""

import contextlib
import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from textsr.budget import TimeBudget
from textsr.data.dataset import Dataset, Sample
from textsr.distributed.cluster import Cluster
from textsr.distributed.evaluator import ClusterEvaluator
from textsr.distributed.resources import TrialResources
from textsr.distributed.tasks import ObjectHandle
from textsr.errors import TextsrError
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.reader.spec import ReaderBundle
from textsr.training.settings import LineSettings
from textsr.trials.checkpoint_evaluation import select_example_texts
from textsr.trials.inputs import TrialInputs
from textsr.trials.monitor import TrialMonitor
from textsr.trials.runner import TrialRunner
from textsr.trials.settings import TrialSettings
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.records import MetricPoint, StudyRecord, TrialRecord
from textsr.workspace.trial_store import INITIAL_BUNDLE_FILE, TrialStore
from textsr.workspace.workspace import Workspace

_SCRATCH_DIRECTORY = ".ray"


def format_trial_id(study: StudyRecord, trial_number: int) -> str:
    """Return the id of the trial with the 1-based `trial_number` in `study`."""
    return f"{study.id}-{trial_number:03}"


@dataclass(frozen=True)
class Launcher:
    """Creates study records, reserves resources and starts trials."""

    settings: TrialSettings
    budget: TimeBudget
    leaderboard: Leaderboard
    dataset: Dataset
    evaluator: ClusterEvaluator
    cluster: Cluster
    store: TrialStore
    monitor: TrialMonitor
    add_note: Callable[[str], None]  # logs a message and adds it to the report

    @property
    def workspace(self) -> Workspace:
        return self.leaderboard.workspace

    @property
    def scratch_store(self) -> TrialStore:
        """The storage for Ray's own files and for cached features, which is deleted when a study ends."""
        return self.store.get_substore(_SCRATCH_DIRECTORY)

    def get_or_create_study(self, name: str, study_settings: dict[str, Any]) -> StudyRecord:
        """Return the stored record of the study `name` with `study_settings`, or a new, unsaved one.

        The id contains a hash of the settings, so the same command finds the same record.
        """
        shared_settings = self.settings.model_dump(
            mode="json", include={"seed", "steps", "render", "training_pixels"}, exclude_defaults=True
        )
        settings = shared_settings | study_settings
        if (round_number := self.workspace.round_number) > 1:
            settings["round"] = round_number
        study_id = f"{name}-{hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:6]}"
        return self.workspace.load_studies().get(study_id) or StudyRecord(id=study_id, name=name, settings=settings)

    def load_trials(self, study: StudyRecord) -> list[TrialRecord]:
        """Load the trial records of `study` from the workspace."""
        return [trial for trial in self.workspace.trial_store.load_records() if trial.study == study.id]

    def reserve_resources(
        self, trial_count: int, is_large: bool = False, is_data_parallel: bool = True
    ) -> TrialResources:
        """Request nodes for `trial_count` concurrent trials, and pass the new CPU count to the budget and evaluator."""
        resources = self.cluster.reserve_resources(trial_count, is_large, is_data_parallel)
        self.budget.node_wait_seconds = self.cluster.node_wait_seconds
        self.evaluator.cpus = self.cluster.ocr_cpus
        self.budget.cpu_count = min(self.cluster.cpus, self.cluster.ocr_cpus)
        return resources

    def create_inputs(self, resources: TrialResources, required_paths: Sequence[Path] = ()) -> TrialInputs:
        """Check that every node has `required_paths`, and return trial inputs without training data."""
        render = self.settings.render
        self.cluster.check_node_access(self.store, [*render.fonts, *render.corpus, *required_paths])
        return TrialInputs(
            self.evaluator.context_handle,
            ObjectHandle.put(self.leaderboard.validation_samples),
            self.leaderboard.pretrained_bundle,
            resources.cpus,
            resources.gpus,
        )

    def start_trial(self, record: TrialRecord, curve_samples: Sequence[Sample] | None = None) -> None:
        """Mark `record` as running, and store its initial weights beside its checkpoints for any worker to load.

        `curve_samples` are the validation images on which its checkpoints are scored; by default, all.
        """
        has_stored_bundle = INITIAL_BUNDLE_FILE in self.store.list_names(record.id)
        initial_bundle = None
        if record.settings.start_from and not has_stored_bundle:
            initial_bundle = self.leaderboard.load_named_bundle(record.settings.start_from)
            self.store.write_file(f"{record.id}/{INITIAL_BUNDLE_FILE}", initial_bundle.to_bytes())
        if not has_stored_bundle and not record.steps:
            validation_samples = self.leaderboard.validation_samples
            samples = curve_samples or validation_samples
            record = self._add_initial_evaluation(record, initial_bundle, samples).edited(
                curve_image_count=len(samples) if len(samples) < len(validation_samples) else None
            )
        self.monitor.start_trial(record.edited(state="running"))

    def _add_initial_evaluation(
        self, record: TrialRecord, initial_bundle: ReaderBundle | None, samples: Sequence[Sample]
    ) -> TrialRecord:
        """Return `record` with the score on `samples` of the reader that it starts from, if that is cached."""
        if isinstance(record.settings, LineSettings):
            base_bundle = initial_bundle or self.leaderboard.pretrained_bundle
            initial_bundle = base_bundle.edit_primary_branch(engine=record.settings.engine)
        cached = self.evaluator.cache.get_predictions(EvaluationTarget(initial_bundle).key) if initial_bundle else {}
        if not all(sample.id in cached for sample in samples):
            return record
        context, predictions = self.evaluator.context, [cached[sample.id] for sample in samples]
        metrics = context.score_predictions(predictions, samples).to_metrics()
        return record.edited(
            initial_metrics=MetricPoint(step=0, time=time.time(), metrics=metrics),
            initial_texts=select_example_texts(context, samples, predictions),
        )

    @contextlib.contextmanager
    def open_study(self, study: StudyRecord, inputs: TrialInputs, deadline: float) -> Iterator[TrialRunner]:
        """Yield the training function for `study` and monitor its trials. Afterwards, export its best enhancer.

        Raises:
            TextsrError: Every trial of `study` failed.
        """
        # The cluster settings are not logged, because an address or a storage URI may contain a secret.
        logged_fields = {"source", "budget", "trials", "seed", "ocr"}
        if study.steps is None:  # a tuning study
            logged_fields.add("space")
        with self.monitor.watch_study(study, self.settings.model_dump(mode="json", include=logged_fields)):
            yield TrialRunner(inputs, self.store, deadline, self.settings.cluster.checkpoint_seconds)
        self.store.remove_directory(_SCRATCH_DIRECTORY)
        trials = self.load_trials(study)
        if paused_count := sum(not trial.has_ended for trial in trials):
            self.add_note(
                f"The budget ended with {paused_count} trials of {study.id} unfinished; the same command resumes them."
            )
        trial_ids = {trial.id for trial in trials}
        enhancers = [model for model in self.leaderboard.list_candidates("enhancer") if model.name in trial_ids]
        if enhancers:
            self.workspace.export_candidate(enhancers[0], self.workspace.directory / f"{study.name}.onnx")
        if trials and all(trial.state == "failed" for trial in trials):
            raise TextsrError(f"Every trial of {study.id} failed. The first error: {trials[0].error}")
