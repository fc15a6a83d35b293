"""A workspace's model registry works under any directory name, after a move, and after its experiment is deleted."""

import os
import shutil
import subprocess
import sys
import tarfile
from importlib.metadata import version
from pathlib import Path

import mlflow
import pandas
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from support import ROOT, SENTENCE, render_text_image

from textsr.imaging.transforms import encode_png
from textsr.reader.loading import load_bundled_reader
from textsr.tracking.database import DATABASE_FILE, get_database_uri
from textsr.tracking.model_uri import resolve_model_uri
from textsr.tracking.run_record import Champion, RunRecord
from textsr.tracking.run_writer import RunWriter

CHAMPION_URI = "models:/textsr@champion"
SPECIAL_DIRECTORY_NAME = "my%20scans? é#"


def extract_workspace(archive_name, parent_directory):
    """Extract a released workspace, which was written at another path, as the only entry of a new directory."""
    with tarfile.open(ROOT / "tests" / "released" / archive_name) as archive:
        archive.extractall(parent_directory / "extracted", filter="data")
    (parent_directory / "moved").mkdir()
    return (parent_directory / "extracted" / "ws").rename(parent_directory / "moved" / SPECIAL_DIRECTORY_NAME)


def download_champion(workspace_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", get_database_uri(workspace_directory / DATABASE_FILE))
        return resolve_model_uri(CHAMPION_URI)


def test_moved_workspace_provides_its_champion(tmp_path):
    directory = extract_workspace("format-1.tar.xz", tmp_path)
    files = {path.name: path.read_bytes() for path in download_champion(directory).iterdir()}
    assert files == {"best.onnx": (directory / "best.onnx").read_bytes()}


@pytest.fixture(scope="module")
def updated_workspace(tmp_path_factory):
    """A moved workspace whose experiment was deleted, and to which a new champion was then logged.

    The calling program has an active experiment of its own.
    """
    directory = extract_workspace("format-1.tar.xz", tmp_path_factory.mktemp("updated"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory.parent)
        client = MlflowClient(get_database_uri(directory / DATABASE_FILE))
        client.delete_experiment(client.get_experiment_by_name("textsr").experiment_id)
        # This is the state after `mlflow.set_experiment`, which has no inverse.
        monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", client.create_experiment("the caller's"))
        (directory / "best.textsr").write_bytes(load_bundled_reader("fast").to_bytes())
        champion = Champion(directory, "key", "lr-0.1", "description")
        run = RunRecord("new", "new", "FINISHED", create_artifacts=lambda: {"note.txt": b"a"}, champion=champion)
        monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code directory
        RunWriter(directory, "id").write_run(run)
    return directory


def test_new_artifacts_are_stored_in_the_moved_workspace(updated_workspace):
    assert len(list(updated_workspace.glob("artifacts/*/artifacts/note.txt"))) == 1


def test_nothing_is_written_to_the_working_directory(updated_workspace):
    assert list(updated_workspace.parent.iterdir()) == [updated_workspace]


@pytest.mark.parametrize("file_name", ["best.textsr", "best.onnx"])
def test_new_champion_is_available_after_another_move(updated_workspace, tmp_path, file_name):
    moved_directory = Path(shutil.move(updated_workspace, tmp_path / "again"))
    try:
        assert (download_champion(moved_directory) / file_name).read_bytes() == (
            moved_directory / file_name
        ).read_bytes()
    finally:
        shutil.move(moved_directory, updated_workspace)


def test_download_prints_nothing(updated_workspace, monkeypatch, capfd):
    monkeypatch.delenv("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", raising=False)
    download_champion(updated_workspace)
    assert tuple(capfd.readouterr()) == ("", "")


def test_requirements_are_pinned_to_the_installed_versions(updated_workspace):
    lines = (download_champion(updated_workspace).parent / "requirements.txt").read_text().splitlines()
    assert f"rapidocr=={version('rapidocr')}" in lines
    assert [line for line in lines if "==" not in line] == []


# The hook ends the process before any connection, and before ONNX Runtime could start with its telemetry on.
TELEMETRY_SCRIPT = """
import os, sys

def check_event(event, arguments):
    is_unprotected = event == "import" and arguments[0] == "onnxruntime" and "ORT_DISABLE_TELEMETRY" not in os.environ
    if is_unprotected or event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments[:2], file=sys.stderr, flush=True)
        os._exit(1)

sys.addaudithook(check_event)
import mlflow
from mlflow.telemetry import get_telemetry_client

assert get_telemetry_client() is not None
model = mlflow.pyfunc.load_model(sys.argv[1])
model.predict(model.input_example)
assert "onnxruntime" in sys.modules and get_telemetry_client() is None
assert sys.modules["textsr"].__file__.startswith(sys.argv[1])
"""


@pytest.mark.drill
def test_loading_the_model_turns_off_telemetry(updated_workspace, tmp_path):
    command = [sys.executable, "-c", TELEMETRY_SCRIPT, download_champion(updated_workspace).parent]
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    process = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module", params=["current", "0.2.0"])
def served_model(request, tmp_path_factory):
    """A model that this code or release 0.2.0 registered. Its stored script runs against the imported textsr."""
    if request.param == "current":
        directory = request.getfixturevalue("updated_workspace")
    else:
        directory = extract_workspace("format-2.tar.xz", tmp_path_factory.mktemp("released"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", list(sys.path))
        return mlflow.pyfunc.load_model(str(download_champion(directory).parent))


def test_registered_model_reads_an_image(served_model):
    (result,) = served_model.predict(pandas.DataFrame({"image": [encode_png(render_text_image())]}))
    assert [word["text"] for word in result["words"]] == SENTENCE.split()


def test_registered_model_rejects_an_invalid_image(served_model):
    with pytest.raises(MlflowException, match="The image") as error_info:
        served_model.predict(pandas.DataFrame({"image": [b"not an image"]}))
    assert error_info.value.get_http_status_code() == 400
