import subprocess
import sys

import numpy as np
import pytest

from textsr.errors import TextsrError
from textsr.ocr import registry
from textsr.ocr.pool import create_engine
from textsr.ocr.registry import EngineSpec, get_default_engines, get_engine_spec, is_registered_engine, register_engine
from textsr.ocr.settings import OcrSettings

TOY_ENGINE = "toy_recognizer:ToyEngine"


class WidthEngine:
    def lines(self, image, layout):
        return [image.shape[1]]


@pytest.fixture
def isolated_registry(monkeypatch):
    monkeypatch.setattr(registry, "_ENGINE_SPECS", dict(registry._ENGINE_SPECS))


@pytest.mark.parametrize("engine", ["tesserocr", "rapidocr", "pytesseract", "pytesseract:/opt/tesseract", TOY_ENGINE])
def test_spec_name_equals_the_requested_engine(engine):
    assert get_engine_spec(engine).name == engine


@pytest.mark.parametrize("engine", ["magic", "json", "json:", ":Engine", "json:Missing", "missing_module:Engine"])
def test_unknown_engine_is_rejected(engine):
    with pytest.raises(TextsrError, match="Unknown engine"):
        get_engine_spec(engine)


@pytest.mark.parametrize(
    ("engine", "expected"), [("pytesseract", True), ("pytesseract:/opt/tesseract", False), (TOY_ENGINE, False)]
)
def test_engine_that_names_a_program_or_module_is_not_registered(engine, expected):
    assert is_registered_engine(engine) is expected


@pytest.mark.parametrize(
    ("lang", "expected"),
    [("eng+deu", ("tesserocr", "rapidocr", "textsr")), ("rus", ("tesserocr", "textsr")), ("ara", ("tesserocr",))],
)
def test_default_engines_depend_on_the_language(lang, expected):
    assert get_default_engines(lang) == expected


def test_check_language_rejects_an_unsupported_script():
    with pytest.raises(TextsrError, match="RapidOCR's model lacks the script of 'rus'"):
        get_engine_spec("rapidocr").check_language("rus")


@pytest.mark.parametrize(("engine", "expected"), [("tesserocr", "deu"), ("rapidocr", "rapidocr"), (TOY_ENGINE, "toy")])
def test_weights_key_depends_on_the_engine(engine, expected):
    assert get_engine_spec(engine).get_weights_key("deu+eng") == expected


def test_create_engine_creates_a_registered_engine(isolated_registry):
    register_engine(EngineSpec("width", lambda settings, weights, thread_count: WidthEngine()))
    assert create_engine(OcrSettings(engine="width"), {}).lines(np.zeros((2, 7), np.uint8), "line") == [7]


@pytest.mark.parametrize(
    "spec",
    [EngineSpec("width"), EngineSpec("tesserocr", WidthEngine), EngineSpec("module:Class", WidthEngine)],
    ids=["no-factory", "duplicate", "colon"],
)
def test_register_engine_rejects_an_invalid_spec(isolated_registry, spec):
    with pytest.raises(ValueError, match=spec.name):
        register_engine(spec)


def test_listing_trial_kinds_does_not_import_pytorch():
    script = (
        "import sys; from textsr.training.recognizers.protocol import collect_trial_kinds;"
        "print(*collect_trial_kinds(['tesserocr', 'rapidocr', 'pytesseract']), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["tesseract", "together", "rapidocr", "False"]
