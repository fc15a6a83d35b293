import shutil

import pytest
from mlflow import MlflowClient

from textsr.tracking.database import DATABASE_FILE, get_database_uri


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """A store without textsr's experiment. Tests copy it, because creating the schema takes seconds."""
    path = tmp_path_factory.mktemp("store") / DATABASE_FILE
    MlflowClient(get_database_uri(path)).search_experiments()
    return path


@pytest.fixture
def workspace_directory(empty_database, tmp_path):
    shutil.copy(empty_database, tmp_path)
    return tmp_path
