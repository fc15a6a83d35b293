"""Registering the champion in MLflow's model registry, and downloading registered models."""

import atexit
import json
import logging
import math
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Run, RunData
from mlflow.exceptions import MlflowException

from textsr.errors import TextsrError
from textsr.tracking.database import DATABASE_FILE, get_database_path, prepare_database
from textsr.tracking.run_record import WORKSPACE_TAG, Champion
from textsr.tracking.store import configure_client, describe_error, get_tracking_uri

logger = logging.getLogger(__name__)

MODEL_NAME = "textsr"
CHAMPION_ALIAS = "champion"
# Of a model version: the run whose scores gave it the alias. A version that two searches select has two runs.
_CHAMPION_RUN_TAG = "textsr.champion_run"
# The prefixes of the params that must be equal for the validation errors of two runs to be comparable.
_SCORING_PARAMS = ("dataset", "engine.metric", "engine.normalisation.")


@contextmanager
def _override_tracking_uri(uri: str) -> Iterator[None]:
    """Set MLflow's global tracking URI inside the block. The registry resolves `models:/` URIs through it."""
    previous_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
    if previous_uri == uri:  # restoring it would make a value from the environment permanent
        yield
        return
    mlflow.set_tracking_uri(uri)
    try:
        yield
    finally:
        mlflow.set_tracking_uri(previous_uri)  # type: ignore[arg-type]


def _get_or_create_version(client: MlflowClient, run: Run, champion: Champion) -> str:
    from textsr.tracking.logged_model import MODEL_KEY_TAG, log_champion_model  # not needed for a download

    if versions := client.search_model_versions(f"name = '{MODEL_NAME}' and tag.`{MODEL_KEY_TAG}` = '{champion.key}'"):
        return str(versions[0].version)
    model_id = log_champion_model(client, run, champion)
    if not client.search_registered_models(f"name = '{MODEL_NAME}'"):
        client.create_registered_model(MODEL_NAME, description="Returns the text and the word boxes of an image.")
    with _override_tracking_uri(client.tracking_uri):
        version = client.create_model_version(
            MODEL_NAME,
            f"models:/{model_id}",
            run.info.run_id,
            tags={MODEL_KEY_TAG: champion.key},
            description=champion.description,
            model_id=model_id,
        ).version
    # The UI shows a model as registered only if it has this tag. `mlflow.register_model` sets it, but prints messages.
    versions_json = json.dumps([{"name": MODEL_NAME, "version": version}])
    client.set_logged_model_tags(model_id, {"mlflow.modelVersions": versions_json})
    return str(version)


def _load_version_run(client: MlflowClient, version: str) -> RunData | None:
    """Return the run with the scores of the model `version`, or None if it has none or that run was purged."""
    model_version = client.get_model_version(MODEL_NAME, version)
    run_id = model_version.tags.get(_CHAMPION_RUN_TAG, model_version.run_id)
    try:
        return client.get_run(run_id).data if run_id else None
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _find_reason_to_keep(current: RunData | None, challenger: RunData) -> str | None:
    """Return why the version of the run `current` keeps the alias against that of `challenger`, or None."""
    if current is None:
        return "it has no scores to compare with"
    is_same_workspace = current.tags.get(WORKSPACE_TAG) == challenger.tags[WORKSPACE_TAG]
    if is_same_workspace and int(challenger.params.get("round", 1)) > int(current.params.get("round", 1)):
        return None  # a round starts from the champion of the previous one, and keeps it unless it finds a better one
    scoring_names = [name for name in current.params.keys() & challenger.params if name.startswith(_SCORING_PARAMS)]
    if "dataset" not in scoring_names or any(current.params[name] != challenger.params[name] for name in scoring_names):
        return "it was selected on another dataset, or with other scoring settings"
    metric_name = "validation_word_error" if challenger.params.get("engine.metric") == "words" else "validation_cer"
    current_error = current.metrics.get(metric_name, -math.inf)
    challenger_error = challenger.metrics.get(metric_name, math.inf)
    if challenger_error < current_error or (is_same_workspace and challenger_error == current_error):
        return None
    return f"its {metric_name} is {current_error:.2f}, against {challenger_error:.2f}"


def register_champion(client: MlflowClient, run_id: str, champion: Champion) -> None:
    """Register `champion`, whose scores are in the run `run_id`, and give it the alias of its workspace.

    In the workspace's own database it also gets the alias `champion`. In a shared store, it takes that alias from
    another version only if it is known to be better.
    """
    run = client.get_run(run_id)
    version = _get_or_create_version(client, run, champion)
    workspace_alias = f"workspace-{run.data.tags[WORKSPACE_TAG]}"
    client.set_registered_model_alias(MODEL_NAME, workspace_alias, version)
    current_version = str(client.get_registered_model(MODEL_NAME).aliases.get(CHAMPION_ALIAS, ""))
    is_shared_store = get_database_path(client.tracking_uri) != (champion.workspace / DATABASE_FILE).resolve()
    reason = None
    if is_shared_store and current_version:
        reason = _find_reason_to_keep(_load_version_run(client, current_version), run.data)
    if reason is None:
        client.set_model_version_tag(MODEL_NAME, version, _CHAMPION_RUN_TAG, run_id)
        client.set_registered_model_alias(MODEL_NAME, CHAMPION_ALIAS, version)
    elif version != current_version:
        logger.warning(
            f"Version {current_version} keeps the MLflow alias '{CHAMPION_ALIAS}': {reason}. This search's champion "
            f"is version {version}, models:/{MODEL_NAME}@{workspace_alias}."
        )


def download_model(model_uri: str, workspace_directory: Path = Path("workspace")) -> Path:
    """Download a registered model, and return a directory that holds its files until this process exits.

    Args:
        model_uri: A `models:/` URI.
        workspace_directory: The workspace whose store is used if no tracking URI is set.

    Raises:
        TextsrError: If there is no store, or MLflow cannot provide the model.
    """
    if mlflow.is_tracking_uri_set():
        tracking_uri = mlflow.get_tracking_uri()
    elif (workspace_directory / DATABASE_FILE).exists():
        tracking_uri = get_tracking_uri(workspace_directory)
    else:
        raise TextsrError(
            f"To open {model_uri}, set MLFLOW_TRACKING_URI, for instance to sqlite:///WORKSPACE/{DATABASE_FILE}."
        )
    configure_client(is_search=False)
    download_directory = tempfile.mkdtemp(prefix="textsr-")
    atexit.register(shutil.rmtree, download_directory, ignore_errors=True)
    try:
        with prepare_database(get_database_path(tracking_uri)), _override_tracking_uri(tracking_uri):
            return Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=download_directory), "artifacts")
    except (MlflowException, sqlite3.Error) as error:
        raise TextsrError(f"Cannot download {model_uri} from MLflow: {describe_error(error)}") from error
