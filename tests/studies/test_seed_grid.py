"""Seed grids on the real Ray Train."""

import io
from contextlib import redirect_stderr
from types import SimpleNamespace

import pytest
import ray
from support import load_mlflow_runs

import textsr
from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.errors import TextsrError
from textsr.searching.finalization import run_search
from textsr.searching.settings import SearchSettings
from textsr.studies import presets
from textsr.utils.logging import log_to_console

GAN = presets.gan_variants(2)["narrow-srgan"].edited(patches={"batch": 2})
MISMATCHED_GAN = GAN.edited(start_from="fast")  # whose weights belong to another architecture


@pytest.fixture(scope="module")
def ray_with_unusable_gpus():
    """A Ray instance that counts two GPUs which PyTorch cannot use, as it does on a Mac."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
        with connect_cluster(ClusterSettings(cpus=1)):
            assert ray.cluster_resources()["GPU"] == 2
            yield


@pytest.fixture(scope="module")
def grid(tiny_dataset, tmp_path_factory, ray_with_unusable_gpus):
    """A search with two grids: one whose only variant is invalid, and one with a valid and two failing variants."""
    directory = tmp_path_factory.mktemp("grid")
    variants = {
        "valid": GAN,
        "diverging": GAN.edited(optimiser={"rate": 1e30, "kind": "adam"}),
        "mismatched": MISMATCHED_GAN,
    }
    settings = SearchSettings(source=tiny_dataset, out=directory, steps=8, shipped=False).edited(
        ocr={"engine": "tesserocr"}
    )
    with redirect_stderr(io.StringIO()) as log, log_to_console(), run_search(settings) as search:
        with pytest.raises(TextsrError) as invalid_grid_error:
            search.grid("invalid", {"mismatched": MISMATCHED_GAN})
        search.grid("gans", variants)
    return SimpleNamespace(
        directory=directory,
        trials={record.variant: record for record in search.workspace.trial_store.load_records()},
        gpu_count=search.cluster.gpus,
        notes=search.notes,
        log=log.getvalue(),
        invalid_grid_message=str(invalid_grid_error.value),
    )


def test_valid_trial_finishes_on_a_cpu_despite_failing_trials(grid):
    assert grid.gpu_count == 0
    assert grid.trials["valid"].state == "finished"
    assert grid.trials["valid"].devices[0].endswith("/cpu")


def test_diverging_trial_fails_without_a_traceback(grid):
    assert grid.trials["diverging"].state == "failed"
    assert "NaN or infinite" in grid.trials["diverging"].error
    assert "Traceback" not in grid.trials["diverging"].error


def test_unexpected_exception_is_recorded_with_its_traceback(grid):
    assert grid.trials["mismatched"].state == "failed"
    assert "Traceback" in grid.trials["mismatched"].error
    assert "load_state_dict" in grid.trials["mismatched"].error


def test_trial_error_is_logged_to_the_terminal(grid):
    assert "load_state_dict" in grid.log


def test_trial_error_is_logged_to_mlflow(grid):
    _, runs = load_mlflow_runs(grid.directory)
    assert any("Missing key" in run.data.tags.get("error", "") for run in runs)


def test_variant_that_cannot_be_timed_is_reported(grid):
    timing_notes = [note for note in grid.notes if "timing run" in note]
    assert timing_notes == ["The variant 'mismatched' failed in its timing run, so no time is reserved for its trials."]


def test_grid_is_rejected_if_no_variant_can_be_timed(grid):
    assert grid.invalid_grid_message.startswith("Every variant failed")
    assert "load_state_dict" in grid.invalid_grid_message


def test_gan_is_evaluated_equally_often_in_each_phase(grid):
    assert [point.metrics["adversarial"] for point in grid.trials["valid"].metric_history] == [0, 0, 1, 1]


@pytest.mark.parametrize("metric", ["psnr", "mssim", "cer"])
def test_every_evaluation_has_metric(grid, metric):
    assert all(metric in point.metrics for point in grid.trials["valid"].metric_history)


def test_trial_keeps_the_checkpoint_with_the_lowest_error(grid):
    trial = grid.trials["valid"]
    lowest_error = min(point.metrics["cer"] for point in trial.metric_history)
    assert trial.best_candidate.validation.to_metrics()["cer"] == lowest_error


def test_best_enhancer_is_exported_under_the_study_name(grid):
    assert textsr.load(grid.directory / "gans.onnx").metadata.members[0].name == grid.trials["valid"].id
