"""The selection of the champion among a workspace's candidates."""

import pytest

from textsr.data.dataset import Dataset
from textsr.evaluation.evaluator import EvaluationContext, LocalEvaluator
from textsr.evaluation.metrics import Score
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderBundle
from textsr.searching.model_selection import select_model
from textsr.workspace.leaderboard import Leaderboard, create_candidate
from textsr.workspace.workspace import Workspace

SINGLE = ReaderBundle.from_engine("textsr")
ENSEMBLE = SINGLE.add_branch(ReaderBundle.from_engine("rapidocr"), 1)
TRIAL_ERRORS = [2, 0] * 15
SLIGHTLY_FEWER_ERRORS, SLIGHTLY_MORE_ERRORS = [0, 2] * 14 + [0, 1], [0, 2] * 14 + [0, 3]


@pytest.mark.parametrize(
    ("default_errors", "ensemble_errors", "max_cost", "expected"),
    [
        ([4] * 30, SLIGHTLY_FEWER_ERRORS, None, "vote"),
        ([4] * 30, SLIGHTLY_MORE_ERRORS, None, "trial"),
        ([4] * 30, SLIGHTLY_FEWER_ERRORS, SINGLE.cost, "trial"),
        (TRIAL_ERRORS, SLIGHTLY_FEWER_ERRORS, None, "default-reader"),
    ],
)
def test_ensemble_needs_only_the_lowest_error_once_the_default_is_beaten(
    tiny_dataset, tmp_path, default_errors, ensemble_errors, max_cost, expected
):
    workspace = Workspace(tmp_path / "workspace")
    workspace.directory.mkdir()
    (tmp_path / "copy.parquet").write_bytes(tiny_dataset.read_bytes())
    workspace.install_dataset(Dataset(tmp_path / "copy.parquet"), "source", OcrSettings(), {}, True)
    for name, kind, bundle, errors in (
        ("default-reader", "shipped", SINGLE, default_errors),
        ("trial", "trial", SINGLE, TRIAL_ERRORS),
        ("vote", "vote", ENSEMBLE, ensemble_errors),
    ):
        score = Score(errors=errors, lengths=[10] * len(errors), word_error=0)
        candidate = create_candidate(name, kind, f"models/{name}.textsr", bundle, score)
        workspace.save_candidate(candidate, bundle.to_bytes())
    evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
    leaderboard = Leaderboard(workspace, evaluator, [], ("tesserocr", "rapidocr", "textsr"))
    assert select_model(leaderboard, max_cost).name == expected
