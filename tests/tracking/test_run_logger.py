import logging
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_param
from support import load_mlflow_runs, wait_until

from textsr.tracking import run_logger
from textsr.tracking.run_logger import RunLogger
from textsr.tracking.run_record import Champion, RunRecord
from textsr.tracking.run_writer import RunWriter, to_param_key
from textsr.workspace.records import MetricPoint

INVALID_METRICS = {"MLflow rejects this name!": 1.0}


@pytest.fixture
def messages(monkeypatch):
    captured_messages = []
    handler = logging.Handler()
    handler.emit = lambda record: captured_messages.append(record.getMessage())
    monkeypatch.setattr(run_logger.logger, "handlers", [handler])
    return captured_messages


@pytest.fixture
def logger(workspace_directory, messages):
    return RunLogger(workspace_directory, "workspace", retry_interval_seconds=0.01)


def load_runs(workspace_directory):
    return {run.info.run_name: run for run in load_mlflow_runs(workspace_directory)[1]}


def get_finished_names(workspace_directory):
    return {name for name, run in load_runs(workspace_directory).items() if run.info.status == "FINISHED"}


def raise_os_error():
    raise OSError("The file is missing.")


@pytest.mark.parametrize(
    "fields",
    [{"metrics": INVALID_METRICS}, {"create_artifacts": raise_os_error}],
    ids=["rejected by MLflow", "failing artifacts"],
)
def test_failing_run_does_not_block_later_runs(logger, workspace_directory, fields):
    logger.log_run(RunRecord("failing", "failing", "FINISHED", **fields))
    logger.log_run(RunRecord("child", "child", "FINISHED", parent_id="failing"))
    logger.log_run(RunRecord("later", "later", "FINISHED"))
    logger.close(timeout_seconds=30)
    assert get_finished_names(workspace_directory) == {"child", "later"}


@pytest.mark.parametrize("expected", ["Skipping the MLflow run 'rejected'", "did not accept every run (1 missing"])
def test_rejected_run_is_reported(logger, messages, expected):
    logger.log_run(RunRecord("rejected", "rejected", "FINISHED", metrics=INVALID_METRICS))
    logger.close(timeout_seconds=30)
    assert expected in "\n".join(messages)


def test_skipped_run_is_retried_on_close(logger, workspace_directory, messages):
    artifact_path = workspace_directory / "note.txt"
    logger.log_run(RunRecord("run", "run", "FINISHED", create_artifacts=lambda: {"note": artifact_path.read_bytes()}))
    wait_until(lambda: any("Skipping" in message for message in messages), timeout_seconds=30)
    artifact_path.write_bytes(b"now it exists")
    logger.close(timeout_seconds=30)
    assert get_finished_names(workspace_directory) == {"run"}


def test_outage_skips_no_run(workspace_directory, messages, monkeypatch):
    connection_attempts = []

    def connect_after_outage(*arguments):
        connection_attempts.append(arguments)
        if len(connection_attempts) <= 10:
            raise ConnectionError("The server is down.")
        return RunWriter(*arguments)

    monkeypatch.setattr(run_logger, "RunWriter", connect_after_outage)
    logger = RunLogger(workspace_directory, "workspace", retry_interval_seconds=0.01)
    logger.log_run(RunRecord("run", "run", "FINISHED"))
    logger.close(timeout_seconds=30)
    assert [message.partition(" (")[0] for message in messages] == ["MLflow is not accepting runs"]


def test_child_is_linked_once_its_parent_exists(workspace_directory):
    writer = RunWriter(workspace_directory, "workspace")
    child = RunRecord("child", "child", "FINISHED", parent_id="parent")
    for run in (child, RunRecord("parent", "parent", "FINISHED"), child):
        writer.write_run(run)
    runs = load_runs(workspace_directory)
    assert runs["child"].data.tags["mlflow.parentRunId"] == runs["parent"].info.run_id


@given(st.sets(st.text(max_size=5) | st.text("a./= ", max_size=5) | st.text("ab", min_size=251), max_size=5))
def test_param_keys_are_valid_and_distinct(names):
    keys = {to_param_key(name) for name in names}
    assert len(keys) == len(names)
    for key in keys:
        _validate_param(key, "value")


def test_grid_variant_may_have_any_name(logger, workspace_directory):
    logger.log_run(RunRecord("grid", "grid", "FINISHED", params={"variants": {"lr=1e-3": {"rate": 0.001}}}))
    logger.close(timeout_seconds=30)
    ((key, value),) = load_runs(workspace_directory)["grid"].data.params.items()
    assert (key.startswith("variants.lr_1e-3.rate"), value) == (True, "0.001")


def test_single_value_supersedes_a_stored_history(workspace_directory):
    history = (MetricPoint(step=9, time=0, metrics={"validation_cer": 5}),)
    run = RunRecord("trial", "trial", "KILLED", metric_history=history)
    RunWriter(workspace_directory, "workspace").write_run(run)
    RunWriter(workspace_directory, "workspace").write_run(replace(run, metrics={"validation_cer": 2}))
    assert load_runs(workspace_directory)["trial"].data.metrics == {"validation_cer": 2}


def test_update_keeps_the_end_time(workspace_directory):
    end_times = set()
    for error in (1, 2):
        RunWriter(workspace_directory, "workspace").write_run(RunRecord("a", "a", "FINISHED", metrics={"cer": error}))
        end_times.add(load_runs(workspace_directory)["a"].info.end_time)
    assert len(end_times) == 1


def test_revision_matches_release_0_2_0():
    run = RunRecord(
        "a",
        "a",
        "FINISHED",
        tags={"state": "finished"},
        metric_history=(MetricPoint(step=1, time=0, metrics={}),),
        metrics={"cer": 1.5},
        champion=Champion(Path("/ws"), "k", "n", "d"),
    )
    assert run.revision == "1133c73b902c"


def test_resolving_a_model_name_imports_no_heavy_package():
    script = "import sys, textsr.tracking.model_uri as uri; uri.resolve_model_uri('fast'); print(*sys.modules)"
    module_names = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"mlflow", "numpy", "pydantic", "pyarrow", "ray", "torch"} & set(module_names.split())
