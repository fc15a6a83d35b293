"""`make gpu-check`, on a machine without a GPU."""

import json

import pytest
from heads import set_loopback_environment
from support import run_textsr

from textsr.data.synthetic.datasets import render_lines

pytestmark = pytest.mark.drill

SCRIPT = "benchmarks/gpu_check.py"


def test_check_fails_without_a_gpu(tmp_path):
    result = run_textsr(SCRIPT, "--out", tmp_path, expected_exit_code=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "needs a GPU" in result.stderr
    assert list(tmp_path.iterdir()) == []


def write_pairs(directory, counts):
    """Write labeled LR and HR lines. `counts` has the number of lines for each split."""
    for split, count in counts.items():
        for name in ("low", "high"):
            (directory / split / name).mkdir(parents=True)
        for sample in render_lines(split, count, 2, seed=1):
            (directory / split / "low" / f"{sample.id}.png").write_bytes(sample.lr_png)
            (directory / split / "low" / f"{sample.id}.txt").write_text(sample.text)
            (directory / split / "high" / f"{sample.id}.png").write_bytes(sample.hr_png)
    return directory


@pytest.mark.parametrize("step_name", ["vdsr-job", "gan-variants", "tuning", "vdsr-paper"])
def test_step_runs_on_the_cpu(step_name, tmp_path, monkeypatch):
    set_loopback_environment(monkeypatch)
    training_count = 34 if step_name == "vdsr-paper" else 15  # the paper's validation split takes 30 of them
    data_directory = write_pairs(tmp_path / "data", {"train": training_count, "test": 3})
    run_textsr(SCRIPT, "--out", tmp_path / "out", "--tiny", data_directory, "--only", step_name)
    figures = json.loads((tmp_path / "out" / "figures.json").read_text())[step_name]
    assert figures["problems"] == []
    assert [trial["steps"] for trial in figures["trials"]] == [2] * (2 if step_name == "tuning" else 1)
    if step_name == "vdsr-paper":
        assert 0 < figures["test"]["psnr"] < figures["paper_psnr"]
