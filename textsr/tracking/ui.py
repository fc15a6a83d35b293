"""Serving MLflow's UI for a workspace, and the saved view in which it opens."""

import json
import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

from textsr.errors import TextsrError
from textsr.tracking.database import (
    DATABASE_FILE,
    get_artifact_root,
    get_database_uri,
    get_experiment_value,
    has_experiment_tag,
    prepare_database,
)

_HOST = "127.0.0.1"
_VIEW_KEY = "textsr"
VIEW_TAG = f"mlflow.sharedViewState.{_VIEW_KEY}"  # of the experiment


def create_view_state(error_metric_name: str) -> str:
    """Return the value of `VIEW_TAG`: the runs with their kinds and scores, by validation `error_metric_name`.

    MLflow hides all metrics by default, and collapses nested runs unless the table is sorted by a metric.
    """
    validation_column = f"metrics.`validation_{error_metric_name}`"
    columns = [validation_column, f"metrics.`test_{error_metric_name}`", "params.`kind`"]
    return json.dumps({"selectedColumns": columns, "orderByKey": validation_column, "orderByAsc": True})


def _check_port(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise TextsrError(f"Cannot listen on port {port}: {cause}. Choose another with --port.") from error


def serve_ui(workspace_directory: Path, port: int) -> NoReturn:
    """Replace this process with MLflow's UI for `workspace_directory`, listening on the loopback `port`."""
    database_path = workspace_directory.resolve() / DATABASE_FILE
    if not database_path.exists():
        raise TextsrError(f"There is no {database_path}; run a search first, or name its workspace with --out.")
    _check_port(port)
    with prepare_database(database_path):
        experiment_id = get_experiment_value(database_path, "experiment_id") or "0"
    view_query = f"&viewStateShareKey={_VIEW_KEY}" if has_experiment_tag(database_path, VIEW_TAG) else ""
    url = f"http://{_HOST}:{port}/#/experiments/{experiment_id}/runs?workflowType=machine_learning{view_query}"
    print(f"In a few seconds, the runs are at {url}", flush=True)
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", get_database_uri(database_path), "--no-serve-artifacts"]
    command += ["--default-artifact-root", get_artifact_root(database_path)]
    os.execve(sys.executable, command, os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
