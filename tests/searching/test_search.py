"""A search on lines that is killed, interrupted and resumed, on the real Ray, Optuna, MLflow and Tesseract."""

import base64
import io
import json
import os
import re
import shutil
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import requests
from heads import find_free_port
from support import (
    SENTENCE,
    assert_reads_cached_predictions,
    assert_trials_complete,
    load_mlflow_runs,
    load_summary,
    render_text_image,
    save_image,
    start_textsr,
    wait_until,
)

import textsr
from textsr.cli.main import app
from textsr.data.dataset import Dataset, write_dataset
from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.errors import TextsrError
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator
from textsr.export.ensemble import build_ensemble
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderBundle
from textsr.searching.finalization import run_search
from textsr.searching.settings import SearchSettings
from textsr.workspace.workspace import Workspace

TRIAL_COUNT = 5  # four with initial parameters, and one that Optuna samples from the restored history
CONFIG = """
most_cost = 600000
cluster.cpus = 1
space = { kinds = ["pixels", "enhancer", "rapidocr"], starts = ["fast"] }
fusion = { library = 2, most_members = 2, negatives = 1, swept_pairs = 1 }
"""
TIMEOUT_SECONDS = 900
CHAMPION_URI = "models:/textsr@champion"


def run_command(*arguments):
    """Run a `textsr` command in this process, and return its standard output."""
    with redirect_stdout(io.StringIO()) as output:
        app([str(argument) for argument in arguments], standalone_mode=False)
    return output.getvalue()


def load_ended_trials(directory):
    return [record for record in Workspace(directory).trial_store.load_records() if record.has_ended]


def get_tracking_uri(directory):
    return f"sqlite:///{directory / 'mlflow.db'}"


@pytest.fixture(scope="module")
def dataset_path(tmp_path_factory, tiny_dataset):
    dataset = Dataset(tiny_dataset)
    line_counts = {"train": 8, "validation": 5, "test": 3}
    samples = (sample for split, count in line_counts.items() for sample in dataset.iter_samples(split, limit=count))
    return write_dataset(tmp_path_factory.mktemp("data") / "lines.parquet", samples, dataset.info).path


@pytest.fixture(scope="module")
def search_arguments(tmp_path_factory, dataset_path):
    config_path = tmp_path_factory.mktemp("config") / "search.toml"
    config_path.write_text(CONFIG)
    return ["search", dataset_path, "--trials", TRIAL_COUNT, "--steps", 2, "--config", config_path]


@pytest.fixture(scope="module")
def killed_search(tmp_path_factory, search_arguments):
    """The first call, killed after its first trial."""
    directory = tmp_path_factory.mktemp("search") / "workspace"
    process = start_textsr(*search_arguments, "--out", directory)
    wait_until(lambda: load_ended_trials(directory), process, TIMEOUT_SECONDS)
    children = process.children(recursive=True)
    process.kill()
    _, remaining_children = psutil.wait_procs(children, timeout=30)
    orphans = [child for child in remaining_children if child.status() != psutil.STATUS_ZOMBIE]
    return SimpleNamespace(
        directory=directory, child_count=len(children), orphans=orphans, ended_trials=load_ended_trials(directory)
    )


@pytest.fixture(scope="module")
def shared_ray():
    """One Ray instance for the searches in this process. A single CPU means a single worker to start."""
    with connect_cluster(ClusterSettings(cpus=1)):
        yield


@pytest.fixture(scope="module")
def interrupted_search(killed_search, shared_ray):
    """The second call, interrupted as by Ctrl-C."""
    directory = killed_search.directory
    Workspace(directory).enhancer_file.unlink()
    with pytest.raises(KeyboardInterrupt), run_search(SearchSettings(out=directory, steps=2, most_cost=600_000)):
        raise KeyboardInterrupt
    return SimpleNamespace(
        directory=directory, summary=load_summary(directory), metadata=textsr.load(directory).metadata
    )


@pytest.fixture(scope="module")
def finished_search(interrupted_search, search_arguments):
    """The third call, run to its end."""
    directory = interrupted_search.directory
    return SimpleNamespace(directory=directory, output=run_command(*search_arguments, "--out", directory))


@pytest.fixture(scope="module")
def directory(finished_search):
    return finished_search.directory


def test_no_ray_process_outlives_a_killed_search(killed_search):
    assert killed_search.child_count > 3
    assert killed_search.orphans == []


def test_interrupted_search_reports_the_trials_so_far(killed_search, interrupted_search):
    assert interrupted_search.summary["outcome"] == "interrupted"
    assert killed_search.ended_trials[0].id in {row["name"] for row in interrupted_search.summary["rows"]}


def test_interrupted_search_writes_the_best_model_so_far(interrupted_search):
    assert interrupted_search.metadata.scores["validation_accuracy"] > 50


def test_resumed_search_completes_every_trial_once(directory):
    assert_trials_complete(directory, TRIAL_COUNT)


def test_resumed_search_keeps_the_trials_that_had_ended(killed_search, directory):
    assert len(killed_search.ended_trials) < TRIAL_COUNT
    final_records = load_ended_trials(directory)
    assert [record for record in killed_search.ended_trials if record not in final_records] == []


def test_finished_search_leaves_no_checkpoints(directory):
    assert list(directory.rglob("checkpoint.safetensors")) == []


def test_every_trial_has_initial_metrics(directory):
    assert [record.id for record in load_ended_trials(directory) if record.initial_metrics is None] == []


def test_search_prints_the_verdict(finished_search, directory):
    assert load_summary(directory)["verdict"] in finished_search.output


def test_champion_is_no_worse_than_the_default_reader_on_validation(directory):
    summary = load_summary(directory)
    errors = {row["name"]: row["validation"]["cer"] for row in summary["rows"] if row["validation"]}
    assert errors[summary["champion"]] <= errors["default-reader"]


def test_evaluate_reproduces_the_test_scores(directory, dataset_path):
    summary = load_summary(directory)
    expected_scores = {row["name"]: row["test"] for row in summary["rows"]}
    rows = json.loads(run_command("evaluate", dataset_path, "--model", directory, "--json"))["rows"]
    scores = {summary["champion"] if row["kind"] == "model" else row["name"]: row["test"] for row in rows}
    assert summary["champion"] in scores
    assert scores == {name: expected_scores[name] for name in scores}


def test_read_returns_the_text_that_was_scored(directory, dataset_path, tmp_path):
    assert_reads_cached_predictions(directory, Dataset(dataset_path).load_scored_samples("test"), tmp_path)


def test_enhancer_metadata_names_the_dataset_and_engine(directory):
    summary, metadata = load_summary(directory), textsr.load(directory).metadata
    assert metadata.layout == "line"
    assert metadata.dataset_fingerprint == summary["dataset"]["fingerprint"]
    assert metadata.engine["version"] == summary["engine"]["version"]


def score_best_pair(directory, weights):
    """Return the training accuracy of the exported ensemble of the best pair, for each first weight in `weights`."""
    workspace = Workspace(directory)
    samples = Dataset(workspace.dataset_file).load_scored_samples("train")
    enhancers = [
        workspace.load_bundle(workspace.get_candidate(name)).enhancer_bytes
        for name in workspace.load_fusion().best_pair
    ]
    evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
    accuracies = {}
    for weight in weights:
        members = [member for member in zip(enhancers, (weight, 100 - weight), strict=True) if member[1]]
        bundle = ReaderBundle.from_engine(enhancer_bytes=build_ensemble(*zip(*members, strict=True), 4))
        accuracies[weight] = evaluator.score_target(EvaluationTarget(bundle, "line"), samples).accuracy
    return accuracies


def test_fusion_accuracy_equals_that_of_the_exported_ensemble(directory):
    recorded = Workspace(directory).load_fusion().accuracy_by_weight
    weights = {min(recorded), max(recorded), max(recorded, key=recorded.get)}
    assert score_best_pair(directory, weights) == pytest.approx({weight: recorded[weight] for weight in weights})


@pytest.mark.drill
def test_pair_sweep_finds_the_optimum_of_a_brute_force_sweep(directory):
    recorded = Workspace(directory).load_fusion().accuracy_by_weight
    expected = score_best_pair(directory, range(101))
    assert max(recorded.values()) == pytest.approx(max(expected.values()))
    assert recorded == pytest.approx({weight: expected[weight] for weight in recorded})


def test_rerun_uses_only_cached_predictions(directory, search_arguments, tmp_path):
    copy_directory = shutil.copytree(directory, tmp_path / "copy")
    run_command(*search_arguments, "--out", copy_directory)
    expected, actual = load_summary(directory), load_summary(copy_directory)
    assert actual["seconds"]["pool_ocr"] == 0
    assert actual["trials"] == expected["trials"]
    assert actual["rows"] == expected["rows"]
    assert_trials_complete(copy_directory, TRIAL_COUNT)


def test_locked_workspace_is_rejected(directory):
    with Workspace(directory).acquire_lock(), pytest.raises(TextsrError, match="Another search is running"):
        textsr.search(out=directory)


def test_different_ocr_settings_are_rejected(directory):
    with pytest.raises(TextsrError, match="was scored with"):
        textsr.search(out=directory, config={"ocr": {"normalisation": {"strip_accents": True}}})


def test_different_dataset_is_rejected(directory, tmp_path):
    for index in range(5):
        save_image(tmp_path / f"{index}.png", render_text_image(font_size_px=9 + index)).with_suffix(".txt").write_text(
            SENTENCE
        )
    with pytest.raises(TextsrError, match="holds a different dataset"):
        textsr.search(tmp_path, out=directory)


def test_export_writes_the_enhancer_of_a_trial(directory, tmp_path):
    trial_id = load_summary(directory)["trials"][0]["id"]
    run_command("export", trial_id, "--out", directory, "--to", tmp_path / "trial.onnx")
    assert textsr.load(tmp_path / "trial.onnx").metadata.members[0].name == trial_id


def test_export_does_not_overwrite_a_foreign_file(directory, tmp_path):
    foreign_path = tmp_path / "notes.onnx"
    foreign_path.write_text("notes")
    with pytest.raises(TextsrError, match="--overwrite"):
        run_command("export", load_summary(directory)["trials"][0]["id"], "--out", directory, "--to", foreign_path)
    assert foreign_path.read_text() == "notes"


def test_export_of_an_unknown_model_lists_the_known_ones(directory):
    with pytest.raises(TextsrError, match=load_summary(directory)["trials"][0]["id"]):
        run_command("export", "unknown", "--out", directory)


def test_read_accepts_the_registered_champion(directory, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri(directory))
    assert textsr.read(save_image(tmp_path / "line.png", render_text_image()), CHAMPION_URI)[0].text == SENTENCE


def test_load_accepts_the_registered_champion(directory, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri(directory))
    assert np.array_equal(textsr.load(CHAMPION_URI)(render_text_image()), textsr.load(directory)(render_text_image()))


@pytest.fixture(scope="module")
def champion_version(directory):
    client, _ = load_mlflow_runs(directory)
    version = client.get_model_version_by_alias("textsr", "champion")
    model = client.get_logged_model(version.source.removeprefix("models:/"))
    artifact_directory = Path(model.artifact_location.removeprefix("file://"))
    return SimpleNamespace(description=version.description, model=model, artifact_directory=artifact_directory)


def test_registered_model_describes_the_champion(champion_version, directory):
    assert champion_version.model.name == load_summary(directory)["champion"]
    assert "mlflow.modelVersions" in champion_version.model.tags
    assert "RapidOCR alone" in champion_version.description


@pytest.mark.parametrize(
    "path", ["artifacts/best.textsr", "artifacts/best.onnx", "artifacts/tesseract", "serving_input_example.json"]
)
def test_registered_model_has_artifact(champion_version, path):
    assert (champion_version.artifact_directory / path).exists()


def test_registered_model_requires_no_training_package(champion_version):
    assert not re.search("torch|ray|textsr", (champion_version.artifact_directory / "requirements.txt").read_text())


@pytest.fixture(scope="module")
def post_image(directory, tmp_path_factory):
    """A function that posts image bytes to the champion, served by `mlflow models serve` on loopback."""
    port, server_directory = find_free_port(), tmp_path_factory.mktemp("server")
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": get_tracking_uri(directory),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    command = ["mlflow", "models", "serve", "-m", CHAMPION_URI, "--env-manager", "local", "--port", str(port)]

    def is_server_ready():
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/ping").ok

    def post_bytes(image_bytes):
        body = {"dataframe_records": [{"image": base64.b64encode(image_bytes).decode()}]}
        return requests.post(f"http://127.0.0.1:{port}/invocations", json=body)

    with (server_directory / "log").open("w") as log_file:
        server = psutil.Popen(command, env=environment, stdout=log_file, stderr=log_file, cwd=server_directory)
    try:
        wait_until(is_server_ready, timeout_seconds=300)
        yield post_bytes
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


@pytest.mark.drill
def test_served_champion_returns_words_with_boxes(post_image):
    (page,) = post_image(encode_png(render_text_image())).json()["predictions"]
    assert page["text"] == SENTENCE
    assert [word["text"] for word in page["words"]] == SENTENCE.split()
    assert 0 <= page["words"][0]["left"] < page["words"][-1]["right"] <= render_text_image().shape[1]


@pytest.mark.drill
def test_served_champion_rejects_an_invalid_image(post_image):
    assert post_image(b"not an image").status_code == 400


def list_artifacts(client, run):
    return {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


def test_trial_run_has_its_settings_and_sample_images(directory):
    client, runs = load_mlflow_runs(directory)
    trial_run = next(run for run in runs if "loss.pixel" in run.data.params)
    assert {"optimiser.rate", "loss.weighting", "model.padding"} <= trial_run.data.params.keys()
    assert list_artifacts(client, trial_run) - {"samples.html"} == {"samples.png"}


def test_study_run_has_its_settings_and_best_score(directory):
    study_run = next(run for run in load_mlflow_runs(directory)[1] if "best_trial" in run.data.tags)
    assert {"space.rapidocr_rate", "ocr.lang"} <= study_run.data.params.keys()
    assert "validation_accuracy" in study_run.data.metrics


def test_champion_run_has_the_report_and_plots(directory):
    client, runs = load_mlflow_runs(directory)
    champion_run = next(run for run in runs if run.info.run_name.startswith("champion: "))
    assert {"best.textsr", "report.html", "fusion_curve.svg"} <= list_artifacts(client, champion_run)
