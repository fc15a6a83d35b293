"""A workspace's own MLflow database: its URI, and its upkeep after a move or an upgrade of MLflow."""

import importlib.util
import logging
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from textsr.errors import TextsrError

logger = logging.getLogger(__name__)

DATABASE_FILE = "mlflow.db"
EXPERIMENT_NAME = "textsr"
_SQLITE_SCHEME = "sqlite:///"
_DATABASE_TIMEOUT_SECONDS = 20
# The columns of MLflow's private schema that hold absolute artifact URIs, by table.
_ARTIFACT_URI_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def get_database_uri(database_path: Path) -> str:
    """Return the tracking URI of the SQLite file at `database_path`."""
    return _SQLITE_SCHEME + str(database_path.resolve()).replace("%", "%25").replace("?", "%3F")


def get_database_path(tracking_uri: str) -> Path | None:
    """Return the SQLite file of `tracking_uri`, or None for any other kind of store."""
    if not tracking_uri.startswith(_SQLITE_SCHEME):
        return None
    return Path(unquote(tracking_uri.removeprefix(_SQLITE_SCHEME).partition("?")[0])).resolve()


def get_artifact_root(database_path: Path) -> str:
    """Return the URI of the artifact directory beside `database_path`."""
    return (database_path.resolve().parent / "artifacts").as_uri()


def _connect(database_path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(database_path, timeout=_DATABASE_TIMEOUT_SECONDS))


def _query_value(database_path: Path, table: str, query: str, *parameters: str) -> str | None:
    """Return the first value that `query` selects, or None if there is none or `table` does not exist."""
    if not database_path.is_file():
        return None
    try:
        with _connect(database_path) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                return None
            row = connection.execute(query, parameters).fetchone()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise  # temporary
        raise TextsrError(f"The MLflow database {database_path} cannot be read: {error}.") from error
    return str(row[0]) if row else None


def get_experiment_value(database_path: Path, column: str) -> str | None:
    """Return `column` of textsr's experiment in `database_path`, or None if there is no such experiment."""
    query = f"SELECT {column} FROM experiments WHERE name = ?"
    return _query_value(database_path, "experiments", query, EXPERIMENT_NAME)


def has_experiment_tag(database_path: Path, key: str) -> bool:
    """Return whether an experiment in `database_path` has the tag `key`."""
    return bool(_query_value(database_path, "experiment_tags", "SELECT 1 FROM experiment_tags WHERE key = ?", key))


def get_schema_revision(database_path: Path) -> str | None:
    """Return the Alembic revision of `database_path`, or None if MLflow has not created its tables."""
    return _query_value(database_path, "alembic_version", "SELECT version_num FROM alembic_version")


@cache
def list_schema_revisions() -> list[str]:
    """Return the Alembic revisions that the installed MLflow knows, the latest first."""
    from alembic.script import ScriptDirectory

    spec = importlib.util.find_spec("mlflow")
    assert spec and spec.origin
    scripts = ScriptDirectory(Path(spec.origin).parent / "store" / "db_migrations")
    return [script.revision for script in scripts.walk_revisions()]


def _copy_database(source_path: Path, destination_path: Path) -> None:
    """Copy in one transaction, which is safe while other processes have either file open."""
    with _connect(source_path) as source, _connect(destination_path) as destination:
        source.backup(destination)


def _migrate_database(database_path: Path, revision: str) -> None:
    """Upgrade `database_path` from `revision`. Migrations are not transactional, so they run on a copy."""
    backup_path = database_path.with_name(f"{database_path.name}.{revision}.backup")
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        copy_path = Path(directory, DATABASE_FILE)
        _copy_database(database_path, copy_path)
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", get_database_uri(copy_path)]
        process = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if process.returncode:
            cause = process.stderr.strip().rpartition("\n")[2]
            raise TextsrError(f"`mlflow db upgrade` failed on a copy of {database_path}, which is unchanged: {cause}")
        _copy_database(database_path, backup_path)
        _copy_database(copy_path, database_path)
    logger.warning(f"Migrated {database_path} to the installed MLflow's schema. Its backup is {backup_path.name}.")


def _is_outdated(database_path: Path) -> bool:
    """Return whether `database_path` needs a migration. Raise `TextsrError` if it needs a later MLflow."""
    revision = get_schema_revision(database_path)
    if revision is None:
        return False
    if revision not in list_schema_revisions():
        raise TextsrError(f"{database_path} has the schema {revision}, which is of a later MLflow; upgrade MLflow.")
    return revision != list_schema_revisions()[0]


def _relocate_artifact_uris(database_path: Path) -> None:
    """Rewrite the artifact URIs if the workspace has moved. MLflow stores them absolute, and cannot change them."""
    old_root, new_root = get_experiment_value(database_path, "artifact_location"), get_artifact_root(database_path)
    if old_root in (None, new_root):
        return
    with _connect(database_path) as connection, connection:
        for table, column in _ARTIFACT_URI_COLUMNS.items():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE instr({column}, :old) = 1",
                {"old": old_root, "new": new_root},
            )


@contextmanager
def prepare_database(database_path: Path | None) -> Iterator[None]:
    """Make a workspace's database usable by the installed MLflow at its current path. Open it inside the block.

    A new or outdated database stays locked during the block, so that no process migrates one that another is still
    creating. A database outside a workspace is left to MLflow, and None is ignored.

    Raises:
        TextsrError: The database is damaged, is of a later MLflow, or is outdated and cannot be migrated.
    """
    if database_path is None:
        yield
    elif not database_path.with_name("workspace.json").exists():
        try:
            yield
        except Exception as error:
            if not _is_outdated(database_path):
                raise
            raise TextsrError(
                f"{database_path} has an earlier MLflow's schema; back it up, and run "
                f"`mlflow db upgrade {get_database_uri(database_path)}`."
            ) from error
    elif get_schema_revision(database_path) and not _is_outdated(database_path):
        _relocate_artifact_uris(database_path)  # without the lock file, so that a read-only workspace opens
        yield
    else:
        with FileLock(database_path.with_name(f".{database_path.name}.lock")):
            if _is_outdated(database_path):
                _migrate_database(database_path, str(get_schema_revision(database_path)))
            _relocate_artifact_uris(database_path)
            yield
