"""A workspace's store opens after MLflow is upgraded, and a failed migration loses nothing."""

import os
import shutil
import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import mlflow
import pytest
from support import ROOT, load_mlflow_runs, run_textsr

from textsr.errors import TextsrError
from textsr.tracking.database import DATABASE_FILE, get_database_uri, get_schema_revision, list_schema_revisions
from textsr.tracking.run_logger import RunLogger
from textsr.tracking.run_record import RunRecord
from textsr.tracking.run_writer import RunWriter

PREVIOUS_REVISION = "e7f8a9b0c1d2"  # the next one, the last of MLflow 3.19, adds the table scorer_tags


def execute_script(directory, script):
    with closing(sqlite3.connect(directory / DATABASE_FILE)) as connection:
        connection.executescript(script)


@pytest.fixture
def outdated_directory(released_directory):
    """A workspace whose store is marked as one revision older than its tables are."""
    execute_script(released_directory, f"UPDATE alembic_version SET version_num = '{PREVIOUS_REVISION}'")
    return released_directory


@pytest.fixture
def released_directory(tmp_path):
    with tarfile.open(ROOT / "tests" / "released" / "format-2.tar.xz") as archive:
        archive.extractall(tmp_path, [f"ws/{DATABASE_FILE}", "ws/workspace.json"], filter="data")
    return tmp_path / "ws"


def test_outdated_store_is_backed_up_and_migrated(outdated_directory):
    execute_script(outdated_directory, "DROP TABLE scorer_tags")
    RunWriter(outdated_directory, "id").write_run(RunRecord("new", "new", "FINISHED"))
    assert get_schema_revision(outdated_directory / DATABASE_FILE) == list_schema_revisions()[0]
    assert get_schema_revision(outdated_directory / f"mlflow.db.{PREVIOUS_REVISION}.backup") == PREVIOUS_REVISION
    assert {"new", "tune_ocr-942c40"} <= {run.info.run_name for run in load_mlflow_runs(outdated_directory)[1]}


@pytest.mark.drill
def test_failed_migration_leaves_the_store_unchanged(outdated_directory):
    expected_bytes = (outdated_directory / DATABASE_FILE).read_bytes()
    with pytest.raises(TextsrError, match="which is unchanged"):  # the table that it adds exists
        RunWriter(outdated_directory, "id")
    assert (outdated_directory / DATABASE_FILE).read_bytes() == expected_bytes


def test_outdated_store_outside_a_workspace_is_named(outdated_directory):
    (outdated_directory / "workspace.json").unlink()
    with pytest.raises(TextsrError, match=r"mlflow db upgrade sqlite:///.*/ws/mlflow\.db"):
        RunWriter(outdated_directory, "id")


def test_store_of_a_later_mlflow_is_refused_and_not_waited_for(released_directory):
    execute_script(released_directory, "UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(TextsrError, match="upgrade MLflow"):
        RunWriter(released_directory, "id")
    logger, start_time = RunLogger(released_directory, "id"), time.monotonic()
    logger.log_run(RunRecord("new", "new", "FINISHED"))
    logger.close(timeout_seconds=60)
    assert time.monotonic() - start_time < 30


@pytest.mark.drill
def test_registered_model_opens_after_an_upgrade_that_adds_no_table(tmp_path):
    """MLflow refuses such a store instead of migrating it. The later release is this one with a further migration."""
    later_package = tmp_path / "packages" / "mlflow"
    shutil.copytree(Path(mlflow.__file__).parent, later_package, copy_function=os.symlink)
    (later_package / "store" / "db_migrations" / "versions" / "later.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'later', '{list_schema_revisions()[0]}'\n"
        "def upgrade():\n    op.execute('ALTER TABLE runs ADD COLUMN added TEXT')\n"
    )
    with tarfile.open(ROOT / "tests" / "released" / "format-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    database_path = tmp_path / "ws" / DATABASE_FILE
    environment = {"PYTHONPATH": str(later_package.parent), "MLFLOW_TRACKING_URI": get_database_uri(database_path)}
    process = run_textsr("read", tmp_path / "scan.png", "--model", "models:/textsr@champion", env=environment)
    assert process.stdout.strip()
    assert get_schema_revision(database_path) == "later"
