"""In a shared store, only a champion that is known to be better takes the alias `champion`."""

import pytest
from mlflow import MlflowClient
from support import load_mlflow_runs

from textsr.tracking.database import DATABASE_FILE, get_database_uri
from textsr.tracking.logged_model import MODEL_KEY_TAG
from textsr.tracking.run_record import Champion, RunRecord
from textsr.tracking.run_writer import RunWriter


@pytest.fixture
def client(workspace_directory, monkeypatch):
    """The client of a store in which the models "first" and "second" are versions 1 and 2, with no alias."""
    uri = get_database_uri(workspace_directory / DATABASE_FILE)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    client = MlflowClient(uri, uri)
    client.create_registered_model("textsr")
    for key in ("first", "second"):
        client.create_model_version("textsr", str(workspace_directory), tags={MODEL_KEY_TAG: key})
    return client


def write_champion(directory, key, workspace_id="a", error=2.0, dataset="scans", round_number=1, ignore_case=False):
    engine = {"metric": "characters", "normalisation": {"ignore_case": ignore_case}}
    run = RunRecord(
        key,
        f"champion: {key}",
        "FINISHED",
        params={"dataset": dataset, "engine": engine, "round": round_number},
        metrics={"validation_cer": error},
        champion=Champion(directory, key, key, ""),
    )
    RunWriter(directory, workspace_id).write_run(run)


def get_version(client, alias):
    return int(client.get_model_version_by_alias("textsr", alias).version)


@pytest.mark.parametrize(
    ("challenger", "expected_version"),
    [
        ({"workspace_id": "b", "error": 1.0}, 2),
        ({"workspace_id": "b", "error": 2.0}, 1),
        ({"workspace_id": "b", "error": 3.0}, 1),
        ({"workspace_id": "b", "error": 1.0, "dataset": "receipts"}, 1),
        ({"workspace_id": "b", "error": 1.0, "dataset": "receipts", "round_number": 2}, 1),
        ({"workspace_id": "b", "error": 1.0, "ignore_case": True}, 1),
        ({"workspace_id": "a", "error": 3.0}, 1),
        ({"workspace_id": "a", "error": 3.0, "dataset": "more scans", "round_number": 2}, 2),
    ],
    ids=str,
)
def test_alias_in_a_shared_store(client, tmp_path, challenger, expected_version):
    write_champion(tmp_path / "elsewhere", "first")
    write_champion(tmp_path / "elsewhere", "second", **challenger)
    assert get_version(client, "champion") == expected_version
    assert get_version(client, f"workspace-{challenger['workspace_id']}") == 2


def test_version_without_scores_keeps_the_alias(client, tmp_path):
    client.set_registered_model_alias("textsr", "champion", "1")
    write_champion(tmp_path / "elsewhere", "second", error=0.0)
    assert get_version(client, "champion") == 1


def test_own_store_follows_the_workspace_and_has_one_champion_run(client, workspace_directory):
    for key, error, expected_version in (("first", 2.0, 1), ("second", 3.0, 2), ("first", 2.0, 1)):
        write_champion(workspace_directory, key, error=error)
        assert get_version(client, "champion") == expected_version
    names = {run.info.run_name for run in load_mlflow_runs(workspace_directory)[1]}
    assert names == {"champion: first", "former champion: second"}
