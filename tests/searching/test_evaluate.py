"""The detection of evaluation images that a model was trained on."""

import shutil

import pytest

from textsr.data.dataset import SPLITS, Dataset
from textsr.ocr.settings import OcrSettings
from textsr.searching.evaluate import count_leaked_samples
from textsr.workspace.workspace import Workspace


@pytest.mark.parametrize(
    ("model", "is_from_workspace"),
    [
        ("default", False),
        ("fast", False),
        ("../other.textsr", False),
        (".", True),
        ("best.textsr", True),
        ("tesseract/enhancer.onnx", True),
    ],
)
def test_only_models_of_the_working_directory_have_seen_its_dataset(
    model, is_from_workspace, tiny_dataset, tmp_path, monkeypatch
):
    workspace = Workspace(tmp_path / "workspace")
    workspace.directory.mkdir()
    workspace.install_dataset(Dataset(tmp_path / shutil.copy(tiny_dataset, tmp_path)), "key", OcrSettings(), {}, True)
    monkeypatch.chdir(workspace.directory)
    dataset = Dataset(tiny_dataset)
    seen_count = dataset.count_samples("train") + dataset.count_samples("validation")
    leaked_count = count_leaked_samples(model, list(dataset.iter_samples(*SPLITS)))
    assert leaked_count == (seen_count if is_from_workspace else 0)
