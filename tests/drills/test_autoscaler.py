"""Searches under Ray's real autoscaler, whose nodes are local processes."""

import pytest
from heads import kill_process_tree, list_worker_raylets, run_autoscaling_head, set_loopback_environment
from support import assert_trials_complete, load_summary, run_textsr, start_textsr, wait_for_exit, wait_until

from textsr.workspace.workspace import Workspace

pytestmark = pytest.mark.drill

CONFIG = """
most_cost = 600000
cluster.checkpoint_seconds = 0.3
space = { kinds = ["enhancer"], starts = ["fast"] }
"""


def find_raylet(head, short_node_id):
    (raylet,) = (
        raylet
        for raylet in list_worker_raylets(head)
        if any("--node_id" in argument and argument.endswith(short_node_id) for argument in raylet.cmdline())
    )
    return raylet


@pytest.mark.parametrize(("script", "steps"), [("search/tune_ocr.py", 24), ("search/vdsr_seeds.py", 120)])
def test_search_scales_up_and_survives_a_lost_node(script, steps, tiny_dataset, tmp_path, monkeypatch):
    set_loopback_environment(monkeypatch)
    output_directory, config_path = tmp_path / "ws", tmp_path / "drill.toml"
    config_path.write_text(CONFIG)

    def list_training_trials():
        records = Workspace(output_directory).trial_store.load_records()
        return [record for record in records if record.state == "running" and 0 < record.steps < 0.6 * steps]

    with run_autoscaling_head(tmp_path, {"CPU": 1}, max_workers=2) as (address, head):
        options = ["--trials", 2, "--steps", steps, "--config", config_path, "--engine", "tesserocr"]
        process = start_textsr(script, tiny_dataset, "--out", output_directory, "--address", address, *options)
        trial, *_ = wait_until(list_training_trials, process, timeout_seconds=400)
        short_node_id = trial.devices[0].partition("/")[0]
        kill_process_tree(find_raylet(head, short_node_id))
        output = wait_for_exit(process)
    assert "Waiting for nodes" in output
    assert_trials_complete(output_directory, 2)
    trials = load_summary(output_directory)["trials"]
    assert {trial["steps"] for trial in trials} == {steps}
    assert any(len(set(trial["devices"])) == 2 for trial in trials)


def test_search_fails_with_a_reason_if_no_node_type_fits(tiny_dataset, tmp_path, monkeypatch):
    set_loopback_environment(monkeypatch)
    output_directory, config_path = tmp_path / "ws", tmp_path / "gpu.toml"
    config_path.write_text("[cluster]\ngpus_per_trial = 1\n")
    with run_autoscaling_head(tmp_path, {"CPU": 1}, max_workers=2) as (address, _):
        arguments = [tiny_dataset, "--out", output_directory, "--address", address, "--config", config_path]
        assert "the autoscaler has no such node" in run_textsr("search", *arguments, expected_exit_code=1).stderr
    assert {path.name for path in output_directory.glob("best.*")} == {"best.textsr", "best.onnx"}
