from contextlib import closing

import pytest

from textsr.evaluation.cache import PredictionCache
from textsr.evaluation.evaluator import Prediction


def write_predictions(path, predictions):
    with closing(PredictionCache(path)) as cache:
        cache.add_predictions(("target", image_id, prediction) for image_id, prediction in predictions.items())


def load_predictions(path):
    with closing(PredictionCache(path)) as cache:
        return cache.get_predictions("target")


@pytest.fixture(params=[0.001, 0.5], ids=["header", "half"])
def truncated_cache_file(request, tmp_path):
    path = tmp_path / "readings.db"
    write_predictions(path, {str(index): Prediction("text " * 50) for index in range(500)})
    path.write_bytes(path.read_bytes()[: round(request.param * path.stat().st_size)])
    return path


def test_truncated_cache_is_empty(truncated_cache_file):
    assert load_predictions(truncated_cache_file) == {}


def test_truncated_cache_stores_new_predictions(truncated_cache_file):
    write_predictions(truncated_cache_file, {"0": Prediction("again")})
    assert load_predictions(truncated_cache_file) == {"0": Prediction("again")}


def test_failed_prediction_is_not_persisted(tmp_path):
    successful = Prediction("text", 0.5, {"psnr": 20.0}, preprocessing_seconds=0.25)
    write_predictions(tmp_path / "readings.db", {"0": successful, "1": Prediction("", failure="timeout")})
    assert load_predictions(tmp_path / "readings.db") == {"0": successful}
