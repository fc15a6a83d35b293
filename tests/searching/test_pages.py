"""A search on pages, and early stopping, from Python inside a Ray instance that the caller started."""

import shutil
import subprocess
from dataclasses import replace

import pytest
import ray
from support import assert_reads_cached_predictions, save_image

import textsr
from textsr.budget import BUDGET_FRACTIONS
from textsr.data.dataset import Dataset, write_dataset
from textsr.data.settings import DataSettings
from textsr.data.synthetic.datasets import render_builtin_dataset
from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.evaluation.metrics import count_character_errors
from textsr.ocr.settings import OcrSettings
from textsr.report.summary import Summary
from textsr.searching.evaluate import evaluate_models
from textsr.searching.session import open_search
from textsr.searching.settings import SearchSettings
from textsr.studies.views import list_views
from textsr.workspace.workspace import Workspace

BUDGET = "10h"  # enables the code for limited budgets, but no load on the machine can exhaust it


@pytest.fixture(scope="module")
def caller_ray():
    """A running Ray instance. To keep the searches short, it has one worker and optional evaluations get no time."""
    with pytest.MonkeyPatch.context() as patch, connect_cluster(ClusterSettings(cpus=1)):
        for stage in ("resize", "extra", "untrained", "inverted_input"):
            patch.setitem(BUDGET_FRACTIONS, stage, 0)
        yield


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, caller_ray):
    directory = tmp_path_factory.mktemp("pages")
    pages = render_builtin_dataset(directory / "all.parquet", DataSettings())
    page_counts = {"train": 6, "validation": 5, "test": 1}
    samples = (sample for split, count in page_counts.items() for sample in pages.iter_samples(split, limit=count))
    uppercase_samples = (replace(sample, text=sample.text.upper()) for sample in samples)  # as in some public datasets
    dataset = write_dataset(directory / "subset.parquet", uppercase_samples, pages.info)
    config = {"space": {"kinds": ["rapidocr", "tesseract"], "starts": ["fast"]}, "ocr": {"page_mode": 3}}
    workspace = Workspace(directory / "workspace")
    summary = textsr.search(
        dataset.path, out=workspace.directory, budget=BUDGET, trials=2, steps=16, most_cost=600_000, config=config
    )
    assert summary == Summary.from_workspace(workspace)
    return workspace


@pytest.fixture(scope="module")
def summary(workspace):
    return Summary.from_workspace(workspace)


@pytest.fixture(scope="module")
def held_out_pages(workspace):
    return Dataset(workspace.dataset_file).load_scored_samples("test")


def test_search_leaves_the_ray_instance_of_the_caller_running(workspace):
    assert ray.is_initialized()
    assert ray.get(ray.put("value")) == "value"


@pytest.mark.parametrize(("baseline", "max_error_ratio"), [("default-reader", 0.7), ("RapidOCR", 1)])
def test_champion_beats_the_baseline_on_test(summary, baseline, max_error_ratio):
    assert summary.get_row(summary.champion).test["cer"] < max_error_ratio * summary.get_row(baseline).test["cer"]


def test_combination_stage_sweeps_the_views_of_the_fine_tuned_recognizer(summary):
    (trial_id,) = (trial.id for trial in summary.trials if trial.variant.startswith("RapidOCR fine-tuned"))
    assert {f"{trial_id} {view.label}" for view in list_views()} <= set(summary.combination.candidate_pool)


def test_verdict_reports_the_gain(summary):
    assert "The search reduced the errors" in summary.verdict


def test_read_returns_the_text_that_was_scored(workspace, held_out_pages, tmp_path):
    assert_reads_cached_predictions(workspace.directory, held_out_pages, tmp_path)


def test_uppercase_labels_do_not_make_the_output_uppercase(workspace, held_out_pages):
    text = textsr.read(held_out_pages[0].lr_image, workspace.directory)[0].text
    assert sum(map(str.islower, text)) > 0.7 * sum(map(str.isalpha, text))


def test_tesseract_directory_holds_the_fine_tuned_model(summary):
    (trial_id,) = (trial.id for trial in summary.trials if trial.variant.startswith("Tesseract fine-tuned"))
    assert summary.tesseract_model == trial_id


@pytest.mark.skipif(not shutil.which("tesseract"), reason="the Tesseract program is not installed")
def test_tesseract_program_reads_better_with_the_fine_tuned_model(workspace, summary, held_out_pages, tmp_path):
    page = held_out_pages[0]
    enhancer = textsr.load(workspace.tesseract_directory / "enhancer.onnx")
    image_path = save_image(tmp_path / "page.png", enhancer(page.lr_image))
    page_mode = workspace.get_candidate(summary.tesseract_model).spec.page_mode

    def count_errors(*options):
        command = ["tesseract", image_path, "-", "--psm", str(page_mode), *options]
        text = subprocess.run(command, capture_output=True, check=True).stdout.decode()
        return count_character_errors(" ".join(text.upper().split()), " ".join(page.text.split()))

    assert count_errors("--tessdata-dir", workspace.tesseract_directory) < 0.8 * count_errors()


def test_evaluate_reports_images_that_the_model_was_trained_on(workspace, tmp_path):
    (page,) = Dataset(workspace.dataset_file).iter_samples("train", limit=1)
    save_image(tmp_path / f"{page.id}.png", page.lr_image).with_suffix(".txt").write_text(page.text)
    models = {"champion": workspace.directory}
    notes = evaluate_models(tmp_path, models, DataSettings(), OcrSettings(), all_images=True).notes
    assert "champion was trained or selected on 1 of these images, so its score is optimistic." in notes


def test_asha_stops_a_trial_that_is_far_behind(tiny_dataset, tmp_path, caller_ray):
    """After a few steps, a network trained from scratch is far behind one that started from the fast model."""
    settings = SearchSettings(
        source=tiny_dataset, out=tmp_path, budget=BUDGET, trials=2, steps=4, shipped=False
    ).edited(
        ocr={"engine": "tesserocr"},
        space={"kinds": ["pixels"], "starts": ["fast", "scratch"], "networks": ["compact"], "targets": ["clean"]},
        cluster={"most_concurrent": 1},
    )
    with open_search(settings) as search:
        search.tune()
    fine_tuned_trial, scratch_trial = search.workspace.trial_store.load_records()
    assert fine_tuned_trial.state == "finished"
    assert scratch_trial.state == "stopped"
    assert scratch_trial.steps < fine_tuned_trial.steps
