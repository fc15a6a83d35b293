"""Datasets, readers and workspaces of format 2 open without loss, read the same text and resume the same studies."""

import json
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from support import ROOT, assert_trials_complete, load_mlflow_runs, load_summary, run_textsr

from textsr import read
from textsr.data.dataset import SPLITS, Dataset
from textsr.report.summary import Summary
from textsr.workspace.records import Candidate, FusionRecord, StudyRecord, TrialRecord, WorkspaceManifest
from textsr.workspace.workspace import Workspace

GOLDEN = json.loads((ROOT / "tests" / "released" / "format-2.json").read_text())
SEARCH_ARGUMENTS = ["lines", "--out", "ws", "--config", "search.toml", "--engine", "tesserocr"]
TUNING_STUDY, GRID_STUDY = "tune_ocr-942c40", "narrow-7ae9a0"
FINISHED_TRIALS = [f"{GRID_STUDY}-001", f"{TUNING_STUDY}-001", f"{TUNING_STUDY}-002"]
UNFINISHED_TRIAL = f"{TUNING_STUDY}-003"
ADDED_MLFLOW_KEYS = {
    *("kind", "prior_weight", "checkpoint_images", "mlflow.note.content", "textsr.loss_curve"),
    *(f"{prefix}_{name}" for prefix in ("checkpoint", "test") for name in ("accuracy", "cer", "word_error", "psnr")),
    *("test_mssim", "test_rmse"),
}


def load_json(path):
    return json.loads(path.read_text())


def load_trial_json(directory, trial_id):
    return load_json(directory / "ws" / "trials" / trial_id / "record.json")


def collect_key_paths(value, prefix=""):
    """Return the dotted path of every non-numeric key in the JSON `value`. List items share the list's path."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    items = {prefix + key: item for key, item in value.items() if not key.isdigit()}
    return set(items).union(*(collect_key_paths(item, f"{path}.") for path, item in items.items()))


def collect_mlflow_keys(directory, run_name, category):
    _, runs = load_mlflow_runs(directory / "ws")
    (run,) = (run for run in runs if run.data.tags["textsr.id"] == run_name)
    return set(getattr(run.data, category))


def test_dataset_keeps_splits_texts_and_line_boxes(format_2_directory):
    pages = {
        sample.id: {"split": sample.split, "text": sample.text, "boxes": [list(line.box) for line in sample.lines]}
        for sample in Dataset(format_2_directory / "pages.parquet").iter_samples(*SPLITS)
    }
    assert pages == GOLDEN["pages"]


@pytest.mark.parametrize(
    ("record_class", "name"),
    [
        (WorkspaceManifest, "workspace.json"),
        (Summary, "summary.json"),
        (FusionRecord, "fusion.json"),
        *((StudyRecord, f"studies/{study}.json") for study in (TUNING_STUDY, GRID_STUDY)),
        *((Candidate, f"models/{model}.json") for model in ("lanczos", "pair-305ecb", "vote-755d2e")),
        *((TrialRecord, f"trials/{trial}/record.json") for trial in (*FINISHED_TRIALS, UNFINISHED_TRIAL)),
    ],
)
def test_record_serializes_to_the_stored_json(format_2_directory, record_class, name):
    path = format_2_directory / "ws" / name
    record = record_class.from_json(path.read_bytes(), path)
    assert json.loads(record.model_dump_json(exclude_unset=True)) == load_json(path)


@pytest.mark.parametrize(
    ("model", "image", "expected_text"),
    [(model, image, text) for model, texts in GOLDEN["texts"].items() for image, text in texts.items()],
)
def test_stored_reader_reads_the_same_text(format_2_directory, model, image, expected_text):
    assert read(format_2_directory / image, format_2_directory / model)[0].text == expected_text


def test_json_output_keeps_its_keys(format_2_directory):
    process = run_textsr("read", "scan.png", "--model", "vote.textsr", "--format", "json", cwd=format_2_directory)
    keys = GOLDEN["page_keys"]
    expected_paths = {*keys["page"], *(f"words.{k}" for k in keys["word"]), *(f"steps.{k}" for k in keys["steps"])}
    assert expected_paths - collect_key_paths(json.loads(process.stdout)) == set()


def test_registered_champion_reads_the_same_text(format_2_copy, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{format_2_copy / 'ws' / 'mlflow.db'}")
    image = "lines/test/low/test-0001.png"
    assert read(format_2_copy / image, "models:/textsr@champion")[0].text == GOLDEN["texts"]["ws"][image]


def test_stored_mlflow_script_serves_the_champion(format_2_directory):
    (directory,) = format_2_directory.glob("ws/artifacts/models/*/artifacts")
    model = runpy.run_path(str(directory / "pyfunc.py"))["ReaderModel"]()
    model.load_context(SimpleNamespace(artifacts={"served": directory / "artifacts" / "served.textsr"}))
    (page,) = model.predict(None, {"image": [(format_2_directory / "scan.png").read_bytes()]})
    assert page["text"] == GOLDEN["texts"]["ws"]["scan.png"]


class TestResumedWorkspace:
    """The commands that created the workspace run again: first `textsr search`, then a seed-grid script."""

    @pytest.fixture(scope="class")
    @staticmethod
    def directory(format_2_directory, tmp_path_factory):
        return shutil.copytree(format_2_directory, tmp_path_factory.mktemp("resumed") / "format-2")

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def resume_studies(directory):
        run_textsr("search", *SEARCH_ARGUMENTS, "--trials", 3, "--steps", 24, cwd=directory)
        subprocess.run([sys.executable, "grid.py", *SEARCH_ARGUMENTS, "--steps", "8"], cwd=directory, check=True)

    def test_source_is_not_imported_again(self, format_2_directory, directory):
        # An import replaces the file, and `copytree` preserved its modification time.
        paths = [root / "ws" / "dataset.parquet" for root in (format_2_directory, directory)]
        assert paths[1].stat().st_mtime_ns == paths[0].stat().st_mtime_ns

    def test_manifest_is_unchanged(self, format_2_directory, directory):
        assert Workspace(directory / "ws").manifest == Workspace(format_2_directory / "ws").manifest

    def test_no_new_study_is_created(self, directory):
        assert set(Workspace(directory / "ws").load_studies()) == {TUNING_STUDY, GRID_STUDY}

    def test_every_trial_is_complete(self, directory):
        assert_trials_complete(directory / "ws", 4)

    @pytest.mark.parametrize("trial_id", FINISHED_TRIALS)
    def test_finished_trial_is_unchanged(self, format_2_directory, directory, trial_id):
        assert load_trial_json(directory, trial_id) == load_trial_json(format_2_directory, trial_id)

    def test_unfinished_trial_continues_from_its_checkpoint(self, directory):
        record = load_trial_json(directory, UNFINISHED_TRIAL)
        assert [point["step"] for point in record["curve"]] == [6, 12, 24]

    def test_trial_record_keeps_its_keys(self, format_2_directory, directory):
        expected_paths = collect_key_paths(load_trial_json(format_2_directory, UNFINISHED_TRIAL))
        assert expected_paths - collect_key_paths(load_trial_json(directory, UNFINISHED_TRIAL)) == set()

    def test_summary_keeps_its_keys(self, format_2_directory, directory):
        # The stored summary is of an interrupted search. MLflow holds those of the completed ones.
        paths = list(format_2_directory.glob("ws/artifacts/*/artifacts/summary.json"))
        expected_paths = collect_key_paths([load_json(path) for path in paths])
        assert "rows.gain_over_plain.wins" in expected_paths
        assert expected_paths - collect_key_paths(load_summary(directory / "ws")) == set()

    @pytest.mark.parametrize("category", ["params", "metrics", "tags"])
    def test_mlflow_run_gains_no_renamed_keys(self, format_2_copy, directory, category):
        stored_keys = collect_mlflow_keys(format_2_copy, f"{TUNING_STUDY}-001", category)
        assert collect_mlflow_keys(directory, UNFINISHED_TRIAL, category) - stored_keys <= ADDED_MLFLOW_KEYS
