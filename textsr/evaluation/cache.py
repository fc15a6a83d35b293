"""A persistent cache of predictions. A workspace has one dataset, so a target key and an image id identify each."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from textsr.evaluation.evaluator import Prediction
from textsr.version import __version__


def _open_database(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    database.execute("PRAGMA synchronous = OFF")
    database.execute(
        "CREATE TABLE IF NOT EXISTS readings (method, image, reading, PRIMARY KEY (method, image)) WITHOUT ROWID"
    )
    return database


def _get_versioned_key(target_key: str) -> str:
    """Prefix `target_key` with the version, because another release may preprocess images differently."""
    return f"{__version__} {target_key}"


class PredictionCache:
    """Stores predictions in the SQLite file at `path`.

    A corrupt file is replaced. If that is not possible, the cache continues in memory.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._predictions: dict[str, dict[str, Prediction]] = {}  # by target key, then by image id
        try:
            self._database = _open_database(path)
        except sqlite3.Error:
            self._reset_database()

    def _reset_database(self) -> None:
        try:
            self._path.unlink(missing_ok=True)
            self._database = _open_database(self._path)
        except (OSError, sqlite3.Error):
            self._database = _open_database(":memory:")

    def get_predictions(self, target_key: str) -> dict[str, Prediction]:
        """Return the predictions of `target_key` by image id. Later additions appear in the same dict."""
        if target_key not in self._predictions:
            query = "SELECT image, reading FROM readings WHERE method = ?"
            try:
                rows = self._database.execute(query, [_get_versioned_key(target_key)])
                self._predictions[target_key] = {image_id: Prediction(*json.loads(value)) for image_id, value in rows}
            except (sqlite3.Error, ValueError, TypeError):
                self._predictions[target_key] = {}
                self._reset_database()
        return self._predictions[target_key]

    def add_predictions(self, entries: Iterable[tuple[str, str, Prediction]]) -> None:
        """Add `entries`, each a target key, an image id and a prediction.

        Failed predictions are kept only in memory, so that the next search retries them.
        """
        rows = []
        for target_key, image_id, prediction in entries:
            self.get_predictions(target_key)[image_id] = prediction
            if not prediction.failure:
                rows.append((_get_versioned_key(target_key), image_id, json.dumps(prediction)))
        try:
            with self._database:
                self._database.executemany("INSERT OR REPLACE INTO readings VALUES (?, ?, ?)", rows)
        except sqlite3.Error:
            self._reset_database()

    def close(self) -> None:
        """Close the database."""
        self._database.close()
