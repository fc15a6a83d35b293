"""Fault injection: a search that suffers faults must end with the same result as one that does not."""

import signal
import subprocess

import pytest
from rapidfuzz import fuzz
from support import (
    ROOT,
    assert_trials_complete,
    load_summary,
    recognize_text,
    run_textsr,
    start_textsr,
    wait_for_exit,
    wait_until,
)

from textsr import load
from textsr.data.dataset import Dataset
from textsr.imaging.transforms import add_margin, rescale_image
from textsr.workspace.workspace import Workspace

pytestmark = pytest.mark.drill
STEP_COUNT = 32


def load_trials(directory):
    return Workspace(directory).trial_store.load_records()


def load_result(directory):
    return {
        "model_keys": [record.best_candidate.key for record in load_trials(directory)],
        "rows": load_summary(directory)["rows"],
    }


def write_config(directory, text):
    path = directory / "config.toml"
    path.write_text(text)
    return path


def kill_process(process):
    process.kill()
    process.wait()


def kill_child_process(parent, command_substring):
    next(child for child in parent.children(recursive=True) if command_substring in " ".join(child.cmdline())).kill()


@pytest.fixture(scope="module")
def search_arguments(tiny_dataset, tmp_path_factory):
    config_path = write_config(
        tmp_path_factory.mktemp("config"),
        "most_cost = 600000\n[cluster]\ncheckpoint_seconds = 0.3\n"
        '[space]\nkinds = ["enhancer", "tesseract"]\nstarts = ["fast"]\n[fusion]\nlibrary = 2\nnegatives = 1\n',
    )
    return ["search", tiny_dataset, "--trials", 2, "--steps", STEP_COUNT, "--config", config_path]


@pytest.fixture(scope="module")
def expected_result(search_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("expected")
    run_textsr(*search_arguments, "--out", directory)
    return load_result(directory)


def test_search_survives_sigint_and_kills_in_training_fusion_and_export(search_arguments, tmp_path, expected_result):
    arguments = [*search_arguments, "--out", tmp_path]
    combination_path, fusion_path = tmp_path / "combination.json", tmp_path / "fusion.json"

    def get_min_steps():
        return min((record.steps for record in load_trials(tmp_path)), default=0)

    # The search is interrupted during training.
    process = start_textsr(*arguments)
    wait_until(lambda: get_min_steps() > 0, process)
    process.send_signal(signal.SIGINT)
    output = wait_for_exit(process, 130)
    assert "The same command resumes" in output
    checkpoint_steps = get_min_steps()

    # It resumes, and a worker and then the driver are killed during training.
    process = start_textsr(*arguments)
    wait_until(lambda: get_min_steps() > checkpoint_steps, process)
    kill_child_process(process, "ImplicitFunc")
    wait_until(lambda: get_min_steps() > STEP_COUNT / 2, process)
    kill_process(process)
    checkpoint_steps = get_min_steps()

    # The search resumes from its checkpoints, and is killed during the combination stage.
    process = start_textsr(*arguments)
    wait_until(lambda: get_min_steps() != checkpoint_steps, process)
    assert get_min_steps() > checkpoint_steps
    wait_until(combination_path.exists, process)
    kill_process(process)
    assert not fusion_path.exists()

    # It is killed again between fusion and the export.
    process = start_textsr(*arguments)
    wait_until(fusion_path.exists, process)
    kill_process(process)

    run_textsr(*arguments)
    assert_trials_complete(tmp_path, 2)
    assert load_result(tmp_path) == expected_result


def test_search_resumes_after_a_full_disk(search_arguments, tmp_path, expected_result):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small file system requires root")
    try:
        directory, filler_path = tmp_path / "workspace", tmp_path / "filler"
        process = start_textsr(*search_arguments, "--out", directory)
        wait_until(lambda: any(record.steps for record in load_trials(directory)), process)
        subprocess.run(["dd", "if=/dev/zero", f"of={filler_path}", "bs=1M"], capture_output=True)
        output = wait_for_exit(process, 1)
        assert "No space left on device" in output
        filler_path.unlink()
        run_textsr(*search_arguments, "--out", directory)
        assert_trials_complete(directory, 2)
        assert load_result(directory) == expected_result
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_engine_timeout_on_one_image_is_reported(tiny_dataset, tmp_path):
    samples = Dataset(tiny_dataset).load_scored_samples("test")
    widths = [sample.lr_image.shape[1] for sample in samples]
    faulty_width = next(width for width in widths if widths.count(width) == 1 and width % 2)
    config_path = write_config(tmp_path, '[ocr]\nengine = "faulty_engines:HangingEngine"\ntimeout = 2\n')
    directory = tmp_path / "workspace"
    options = ["--out", directory, "--config", config_path, "--trials", 1, "--steps", 3]
    environment = {"PYTHONPATH": str(ROOT / "tests"), "FAULTY_WIDTH": str(faulty_width)}
    output = run_textsr("search/tune_ocr.py", tiny_dataset, *options, env=environment).stdout
    assert f"{samples[widths.index(faulty_width)].id}: no answer within 2 s" in output
    assert_trials_complete(directory, 1)


def test_data_parallel_trial_survives_the_loss_of_a_worker(tiny_dataset, tmp_path):
    config_path = write_config(tmp_path, "[cluster]\nworkers_per_trial = 2\ncheckpoint_seconds = 0.5\n")
    directory = tmp_path / "workspace"
    options = ["--out", directory, "--config", config_path, "--trials", 1, "--steps", 100, "--engine", "tesserocr"]
    process = start_textsr("search/vdsr_seeds.py", tiny_dataset, *options)
    wait_until(lambda: any(record.steps > 4 for record in load_trials(directory)), process)
    kill_child_process(process, "RayTrainWorker")
    wait_for_exit(process)
    assert_trials_complete(directory, 1)
    (trial,) = load_summary(directory)["trials"]
    assert trial["steps"] == 100
    assert len(trial["devices"]) == 2


@pytest.mark.parametrize("script", ["search/vdsr_seeds.py", "search/tune_ocr.py"])
def test_engine_crash_during_trial_evaluation_is_scored_as_an_empty_prediction(script, tiny_dataset, tmp_path):
    """The engine crashes on one validation image, whichever model has upscaled it."""

    def get_legibility(sample):
        images = add_margin(rescale_image(sample.lr_image, 2), 12), load("fast")(sample.lr_image)
        return min(fuzz.ratio(recognize_text(image), sample.text) for image in images), len(sample.text)

    faulty_sample = max(Dataset(tiny_dataset).load_scored_samples("validation"), key=get_legibility)
    environment = {"PYTHONPATH": str(ROOT / "tests"), "FAULTY_TEXT": faulty_sample.text}
    options = ["--out", tmp_path, "--trials", 1, "--steps", 1, "--engine", "faulty_engines:CrashingEngine"]
    assert f"crashed on {faulty_sample.id}" in run_textsr(script, tiny_dataset, *options, env=environment).stdout
    assert_trials_complete(tmp_path, 1)
    (record,) = load_trials(tmp_path)
    assert record.best_candidate.validation.failures == (f"The OCR engine crashed on {faulty_sample.id}.",)
