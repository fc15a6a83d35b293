import pytest

from textsr.evaluation import baselines
from textsr.evaluation.evaluator import EvaluationContext
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ResizeSpec


@pytest.mark.parametrize("layout", ["line", "page"])
def test_rapidocr_cache_key_is_independent_of_the_import_path(monkeypatch, layout):
    """The expected key is the one under which release 0.2.0 cached this baseline."""
    monkeypatch.setattr(baselines, "_RAPIDOCR_PACKAGE_ENGINE", "another.module:AnotherClass")
    targets = baselines.create_main_baselines(EvaluationContext(OcrSettings(), layout), ResizeSpec())
    assert targets[baselines.RAPIDOCR].key == f"45d6f1a1ff3426fb {layout}"
