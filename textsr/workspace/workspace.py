"""A workspace: one dataset, one set of OCR settings, and every reader that was scored with them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from textsr import migrations
from textsr.data.dataset import Dataset
from textsr.errors import TextsrError
from textsr.evaluation.baselines import create_pretrained_bundle
from textsr.export.onnx_editing import update_metadata
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import BEST_ENHANCER_FILE, BEST_READER_FILE
from textsr.reader.spec import ReaderBundle, ReaderSpec
from textsr.utils.files import create_output_directory, remove_partial_files, write_atomically
from textsr.workspace.records import (
    Candidate,
    CombinationRecord,
    FusionRecord,
    StudyRecord,
    TrialRecord,
    WorkspaceManifest,
)
from textsr.workspace.trial_store import TrialStore

TRIALS_DIRECTORY = "trials"
MODELS_DIRECTORY = "models"
_ROUNDS_DIRECTORY = "rounds"
_INCOMPARABLE_SCORES = "the scores would not be comparable, so choose another --out"


class Workspace:
    """The files of a search under `directory`, which need not exist yet."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.resolve()
        self.dataset_file = self.directory / "dataset.parquet"
        self.champion_file = self.directory / BEST_READER_FILE
        self.enhancer_file = self.directory / BEST_ENHANCER_FILE
        self.tesseract_directory = self.directory / "tesseract"
        self.summary_file = self.directory / "summary.json"
        self.report_file = self.directory / "report.html"
        self.cache_file = self.directory / "readings.db"
        self.trial_store = TrialStore(self.directory / TRIALS_DIRECTORY)
        self._manifest_file = self.directory / "workspace.json"
        self._fusion_file = self.directory / "fusion.json"
        self._combination_file = self.directory / "combination.json"
        self._ended_trials: dict[str, TrialRecord] = {}

    @property
    def exists(self) -> bool:
        """Whether a search has initialized the directory."""
        return self._manifest_file.exists()

    @property
    def manifest(self) -> WorkspaceManifest:
        """The current contents of `workspace.json`."""
        return WorkspaceManifest.from_json(self._manifest_file.read_bytes(), self._manifest_file)

    @property
    def round_number(self) -> int:
        """The number of the current round, from 1. A round begins whenever the dataset grows."""
        return 1 + len(list(self.directory.glob(f"{_ROUNDS_DIRECTORY}/*/{self._manifest_file.name}")))

    def get_round_directory(self, round_number: int) -> Path:
        """Return the directory that holds the results of the round `round_number` once it has ended."""
        return self.directory / _ROUNDS_DIRECTORY / str(round_number)

    def list_round_paths(self) -> list[Path]:
        """Return the files and directories whose scores are valid only for the current dataset."""
        directories = [self.directory / name for name in (TRIALS_DIRECTORY, MODELS_DIRECTORY, "studies")]
        return [self.summary_file, self.report_file, self._fusion_file, self._combination_file, *directories]

    @property
    def is_round_archived(self) -> bool:
        """Whether the round of the current manifest has ended, and the next one has no dataset yet."""
        path = self.get_round_directory(self.round_number - 1) / self._manifest_file.name
        return path.exists() and path.read_bytes() == self._manifest_file.read_bytes() and not self.load_candidates()

    def commit_round(self) -> None:
        """Mark the current round as ended, after `list_round_paths` have been moved to its directory."""
        path = self.get_round_directory(self.round_number) / self._manifest_file.name
        write_atomically(path, self._manifest_file.read_bytes())
        self._ended_trials.clear()

    def check_exists(self) -> None:
        """Raise `TextsrError` if the directory is not a workspace."""
        if not self.exists:
            raise TextsrError(
                f"{self.directory} is not a workspace; `textsr search --out {self.directory.name}` creates one."
            )

    def _create_overwrite_error(self, path: Path) -> TextsrError:
        return TextsrError(f"{self.directory} is not a workspace, and a search would overwrite its {path.name}.")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the workspace's lock. The operating system releases it if the process dies, so it is never stale.

        Raises:
            TextsrError: If another search holds the lock, or a search would overwrite files that it did not write.
        """
        if not self.exists:
            outputs = self.champion_file, self.enhancer_file, self.tesseract_directory
            for path in (*outputs, self.summary_file, self.report_file):
                if path.exists():
                    raise self._create_overwrite_error(path)
        create_output_directory(self.directory)
        try:
            lock = FileLock(self.directory / ".lock").acquire(timeout=0)
        except Timeout as error:
            raise TextsrError(
                f"Another search is running in {self.directory}; wait for it, or choose another --out."
            ) from error
        with lock:
            remove_partial_files(self.directory)
            yield

    def check_ocr_settings(self, ocr: OcrSettings, engine_identity: dict[str, str]) -> None:
        """Raise `TextsrError` if `ocr` or `engine_identity` differs from what the workspace was scored with."""
        manifest = self.manifest
        # The timeout and the program's path may differ. The identity determines whether the engine is the same.
        ignored_fields = {"engine", "timeout"}
        stored = manifest.ocr.model_dump(exclude=ignored_fields) | manifest.engine_identity
        requested = ocr.model_dump(exclude=ignored_fields) | engine_identity
        requested.pop("models", None)  # new pretrained weights are scored again; see `update_engine_identities`
        for name, value in requested.items():
            if value != stored.get(name):
                raise TextsrError(
                    f"{self.directory} was scored with {name} {stored.get(name)}, not {value}; {_INCOMPARABLE_SCORES}."
                )

    def install_dataset(
        self,
        dataset: Dataset,
        source_key: str,
        ocr: OcrSettings,
        engine_identity: dict[str, str],
        uses_default_engines: bool,
    ) -> None:
        """Move the file of `dataset` into the workspace, and write the other arguments to the manifest.

        Raises:
            TextsrError: If the directory already contains a different dataset, whose round has not ended.
        """
        fingerprint = dataset.info.fingerprint
        if self.exists:
            if self.manifest.dataset_fingerprint != fingerprint and not self.is_round_archived:
                raise TextsrError(f"{self.directory} holds a different dataset or split; {_INCOMPARABLE_SCORES}.")
        elif self.dataset_file.exists() and Dataset(self.dataset_file).info.fingerprint != fingerprint:
            raise self._create_overwrite_error(self.dataset_file)
        dataset.path.replace(self.dataset_file)
        manifest = WorkspaceManifest(
            id=self.manifest.id if self.exists else uuid.uuid4().hex[:12],
            dataset_fingerprint=fingerprint,
            source_key=source_key,
            ocr=ocr,
            engine_identity=engine_identity,
            uses_default_engines=uses_default_engines,
        )
        write_atomically(self._manifest_file, manifest.model_dump_json(indent=1))

    def load_studies(self) -> dict[str, StudyRecord]:
        """Return all study records, by id."""
        paths = sorted(self.directory.glob("studies/*.json"))
        return {path.stem: StudyRecord.from_json(path.read_bytes(), path) for path in paths}

    def save_study(self, study: StudyRecord) -> None:
        """Write the record `study`."""
        write_atomically(self.directory / "studies" / f"{study.id}.json", study.model_dump_json(indent=1))

    def load_fusion(self) -> FusionRecord | None:
        """Return the record of the last fusion search, or None if there was none."""
        if not self._fusion_file.exists():
            return None
        return FusionRecord.from_json(self._fusion_file.read_bytes(), self._fusion_file)

    def save_fusion(self, fusion: FusionRecord) -> None:
        """Write the record `fusion`."""
        write_atomically(self._fusion_file, fusion.model_dump_json(indent=1))

    def load_combination(self) -> CombinationRecord | None:
        """Return the record of the last sweep over posteriors, or None if there was none."""
        if not self._combination_file.exists():
            return None
        return CombinationRecord.from_json(self._combination_file.read_bytes(), self._combination_file)

    def save_combination(self, combination: CombinationRecord) -> None:
        """Write the record `combination`."""
        write_atomically(self._combination_file, combination.model_dump_json(indent=1))

    def save_candidate(self, candidate: Candidate, model_bytes: bytes) -> None:
        """Write `model_bytes` and then the record `candidate`, so that a record never refers to a missing file."""
        write_atomically(self.directory / candidate.file, model_bytes)
        write_atomically(self.directory / MODELS_DIRECTORY / f"{candidate.name}.json", candidate.model_dump_json())

    def remove_candidate(self, candidate: Candidate) -> None:
        """Delete the record and the file of `candidate`, which is not a trial's."""
        (self.directory / MODELS_DIRECTORY / f"{candidate.name}.json").unlink(missing_ok=True)
        (self.directory / candidate.file).unlink(missing_ok=True)

    def load_candidates(self) -> list[Candidate]:
        """Return the saved candidates, and the best candidate of each trial that has not failed."""
        paths = sorted(self.directory.glob(f"{MODELS_DIRECTORY}/*.json"))
        candidates = [Candidate.from_json(path.read_bytes(), path) for path in paths]
        for trial_id in self.trial_store.list_trial_ids():
            # A tuning study calls this method for every trial, so the records of ended trials are cached.
            record = self._ended_trials.get(trial_id) or self.trial_store.load_record(trial_id)
            if record is None:
                continue
            if record.has_ended:
                self._ended_trials[trial_id] = record
            if record.best_candidate and record.state != "failed":
                candidates.append(record.best_candidate)
        return candidates

    def get_candidate(self, name: str) -> Candidate:
        """Return the candidate `name`, or raise a `TextsrError` that lists the valid names."""
        candidates = {candidate.name: candidate for candidate in self.load_candidates()}
        if name not in candidates:
            raise TextsrError(f"{self.directory} has no model '{name}'. It has: {', '.join(candidates) or 'none'}.")
        return candidates[name]

    def get_spec(self, candidate: Candidate) -> ReaderSpec:
        """Return the reader spec of `candidate`, without loading its model file."""
        if candidate.spec:
            return candidate.spec
        pretrained_spec = create_pretrained_bundle(self.manifest.ocr).spec.model_dump()
        return ReaderSpec.model_validate(migrations.build_format_1_reader_spec(pretrained_spec, candidate.key))

    def load_bundle(self, candidate: Candidate) -> ReaderBundle:
        """Load the reader of `candidate` from its model file."""
        path = self.directory / candidate.file
        if candidate.spec:
            return ReaderBundle.from_bytes(path.read_bytes(), str(path))
        return ReaderBundle(self.get_spec(candidate), {candidate.key: path.read_bytes()})

    def get_engine_metadata(self) -> dict[str, Any]:
        """Return the OCR settings and the engine identity, as stored in an exported enhancer."""
        manifest = self.manifest
        return manifest.ocr.model_dump(mode="json", exclude={"timeout"}) | manifest.engine_identity

    def export_candidate(
        self, candidate: Candidate, output_path: Path, extra_metrics: dict[str, float] | None = None
    ) -> None:
        """Write a candidate as a standalone file, with its metrics and the dataset's fingerprint.

        Args:
            candidate: The model to export.
            output_path: Receives the whole reader if its suffix is `.textsr`, or else the reader's enhancer.
            extra_metrics: Metrics to store besides the validation metrics.

        Raises:
            TextsrError: If an enhancer is requested and the reader has none.
        """
        bundle, fingerprint = self.load_bundle(candidate), self.manifest.dataset_fingerprint
        metrics = {f"validation_{name}": value for name, value in candidate.validation.to_metrics().items()}
        metrics |= extra_metrics or {}
        if output_path.suffix == ".textsr":
            model_bytes = bundle.edit_spec(scores=metrics, dataset_fingerprint=fingerprint).to_bytes()
        elif bundle.enhancer_bytes:
            model_bytes = update_metadata(
                bundle.enhancer_bytes,
                layout=Dataset(self.dataset_file).info.layout,
                scores=metrics,
                dataset_fingerprint=fingerprint,
                engine=self.get_engine_metadata() | {"page_mode": bundle.spec.page_mode},
            )
        else:
            raise TextsrError(f"{candidate.name} has no enhancer; export it to a file that ends in .textsr.")
        write_atomically(output_path, model_bytes)
