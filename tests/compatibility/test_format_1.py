"""Datasets, models and workspaces of format 1 still open, read and resume."""

import shutil

import pytest
from support import assert_trials_complete, load_summary, needs_languages, render_text_image, run_textsr, save_image

from textsr import load, read
from textsr.data.dataset import Dataset
from textsr.workspace.workspace import Workspace

pytestmark = needs_languages
GERMAN_TEXT = "Größe über Bäume"


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "line.png", render_text_image(GERMAN_TEXT, 16))


@pytest.fixture(scope="module")
def exported_ensemble(format_1_directory, tmp_path_factory):
    output_path = tmp_path_factory.mktemp("export") / "ensemble.onnx"
    run_textsr("export", "pair-d67d34", "--out", format_1_directory / "ws", "--to", output_path)
    return output_path


@pytest.fixture(scope="module")
def resumed_workspace(format_1_directory, tmp_path_factory):
    directory = shutil.copytree(format_1_directory, tmp_path_factory.mktemp("resumed") / "format-1")
    arguments = ["lines.parquet", "--out", "ws", "--trials", 3, "--steps", 40, "--config", "search.toml"]
    run_textsr("search", *arguments, cwd=directory)
    return directory / "ws"


def test_dataset_keeps_its_format(format_1_directory):
    assert Dataset(format_1_directory / "lines.parquet").info.format == 1


def test_workspace_reads_in_its_own_language(format_1_directory, image_path):
    assert run_textsr("read", image_path, "--model", format_1_directory / "ws").stdout == f"{GERMAN_TEXT}\n"


def test_workspace_enhances_an_image(format_1_directory, image_path, tmp_path):
    run_textsr("enhance", image_path, "--model", format_1_directory / "ws", "--out", tmp_path / "enhanced")
    assert (tmp_path / "enhanced" / "line.png").exists()


def test_exported_ensemble_lists_its_members(exported_ensemble):
    assert len(load(exported_ensemble).metadata.members) == 2


def test_exported_ensemble_reads_in_its_own_language(exported_ensemble, image_path):
    assert read(image_path, exported_ensemble)[0].text == GERMAN_TEXT


def test_stored_study_has_an_unfinished_trial(format_1_directory):
    records = Workspace(format_1_directory / "ws").trial_store.load_records()
    assert [record.has_ended for record in records] == [True, True, False]


def test_resumed_search_completes_every_trial(resumed_workspace):
    assert_trials_complete(resumed_workspace, 3)


def test_resumed_search_keeps_finished_trials(format_1_directory, resumed_workspace):
    expected_records = Workspace(format_1_directory / "ws").trial_store.load_records()[:2]
    assert Workspace(resumed_workspace).trial_store.load_records()[:2] == expected_records


def test_resumed_search_keeps_the_language(resumed_workspace):
    assert load_summary(resumed_workspace)["engine"]["lang"] == "deu"


def test_resumed_workspace_reads_in_its_own_language(resumed_workspace, image_path):
    assert read(image_path, resumed_workspace)[0].text == GERMAN_TEXT
