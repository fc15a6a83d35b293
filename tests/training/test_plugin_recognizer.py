"""A real search with the engine in `toy_recognizer.py`, which textsr knows only by its import path."""

from random import Random

import pytest
from support import ROOT, load_summary, render_text_image
from support import run_textsr as run_textsr

import textsr
from textsr.data.dataset import DatasetInfo, Sample, write_dataset
from textsr.imaging.transforms import encode_png
from textsr.workspace.workspace import Workspace

ENGINE = "toy_recognizer:ToyEngine"


def render_digits(text):
    return render_text_image(text, 12, border_em=0.2)


def generate_samples():
    rng = Random(0)
    for split, sample_count in {"train": 48, "validation": 10, "test": 3}.items():
        for index in range(sample_count):
            sample_id, text = f"{split}-{index}", "".join(rng.sample("0123456789", 4))
            yield Sample(sample_id, sample_id, split, encode_png(render_digits(text)), text=text)


@pytest.fixture(scope="module")
def workspace_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugin")
    info = DatasetInfo(source="digits", layout="line", scale=2, max_scored_samples=100)
    dataset = write_dataset(directory / "digits.parquet", generate_samples(), info)
    config_path, output_directory = directory / "config.toml", directory / "workspace"
    config_path.write_text("shipped = false")  # skips the fusion of the bundled enhancers, which would double the time
    options = ["--engine", ENGINE, "--trials", 1, "--steps", 300, "--config", config_path, "--out", output_directory]
    run_textsr("search", dataset.path, *options, env={"PYTHONPATH": str(ROOT / "tests")})
    return output_directory


@pytest.fixture(scope="module")
def trial_record(workspace_directory):
    (record,) = Workspace(workspace_directory).trial_store.load_records()
    return record


def test_first_trial_uses_the_initial_params_of_the_plugin(trial_record):
    assert trial_record.params.items() >= {"kind": "toy", "toy_rate": 1e-2, "augmentation": 0.1}.items()


def test_trial_settings_come_from_the_plugin(trial_record):
    expected = {"engine": ENGINE, "recogniser_rate": 1e-2, "batch": 24}
    assert trial_record.settings.model_dump(include=set(expected)) == expected


def test_fine_tuned_plugin_is_the_champion(workspace_directory, trial_record):
    assert load_summary(workspace_directory)["champion"] == trial_record.id


def test_champion_reads_an_unseen_line(workspace_directory):
    (page,) = textsr.read(render_digits("290713"), workspace_directory, layout="line", engine=ENGINE)
    assert page.text == "290713"
