"""The choice of the MLflow tracking store, and the client's settings. MLflow takes seconds, so it is imported late."""

import os
import re
from pathlib import Path

from textsr.errors import TextsrError
from textsr.tracking.database import DATABASE_FILE, EXPERIMENT_NAME, get_database_uri

_MAX_ERROR_LENGTH = 300
_QUIET_ENVIRONMENT = {
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_SEARCH_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # RunLogger retries for as long as the search runs
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs database errors with their tracebacks, and also raises them
}


def configure_client(is_search: bool) -> None:
    """Turn off MLflow's progress output and, if `is_search`, its long retries. Variables that are set are kept."""
    for name, value in (_QUIET_ENVIRONMENT | (_SEARCH_ENVIRONMENT if is_search else {})).items():
        os.environ.setdefault(name, value)


def describe_error(error: Exception) -> str:
    """Return the message of `error` without the credentials of any URL, shortened unless it is textsr's own."""
    message = re.sub(r"://[^/\s]*@", "://", str(error))
    return message if isinstance(error, TextsrError) else message[:_MAX_ERROR_LENGTH]


def get_tracking_uri(workspace_directory: Path) -> str:
    """Return `MLFLOW_TRACKING_URI` if it is set, or else the URI of the database in `workspace_directory`."""
    return os.environ.get("MLFLOW_TRACKING_URI") or get_database_uri(workspace_directory / DATABASE_FILE)


def check_tracking_server(workspace_directory: Path) -> None:
    """Raise `TextsrError` if `workspace_directory` is tracked on an HTTP server that MLflow's client cannot query.

    This reports a mistyped address, a missing certificate or wrong credentials before a search starts.
    """
    uri = get_tracking_uri(workspace_directory)
    if not uri.startswith("http"):
        return
    configure_client(is_search=True)
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    try:
        MlflowClient(uri, uri).get_experiment_by_name(EXPERIMENT_NAME)
    except (MlflowException, OSError, ValueError) as error:
        raise TextsrError(f"No MLflow server answers at MLFLOW_TRACKING_URI ({describe_error(error)}).") from error
