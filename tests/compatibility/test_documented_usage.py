"""The commands, config files, scripts and Python examples that commit f9d0abf documented still work."""

import json
import runpy
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from support import ROOT, SENTENCE
from typer.testing import CliRunner

import textsr
from textsr.cli.main import app
from textsr.report.summary import Summary
from textsr.searching.session import Search
from textsr.searching.settings import build_search_settings

GOLDEN = json.loads((ROOT / "tests" / "released" / "format-2.json").read_text())


@pytest.fixture
def session(monkeypatch):
    """Replace the search that a script opens with a mock, which rejects calls that `Search` would reject."""
    session = create_autospec(Search, instance=True)
    session.dataset = SimpleNamespace(info=SimpleNamespace(scale=2))
    session.cluster = SimpleNamespace(gpus=0)
    for module in ("textsr.cli.studies", "textsr.cli.script"):
        monkeypatch.setattr(f"{module}.reported_search", lambda settings: nullcontext(session))
    return session


@pytest.fixture
def run_script(format_2_directory, monkeypatch):
    """Return a function that runs a stored script in this process and asserts that it exits with status 0."""

    def run_with_arguments(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(name, run_name="__main__")
        assert exit_info.value.code == 0

    monkeypatch.chdir(format_2_directory)
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    yield run_with_arguments
    signal.signal(signal.SIGTERM, sigterm_handler)


def get_variant_digests(session):
    return {name: variant.compute_digest() for name, variant in session.grid.call_args.args[1].items()}


@pytest.mark.parametrize(("command", "options"), GOLDEN["command_options"].items(), ids=GOLDEN["command_options"])
def test_command_keeps_its_options(command, options):
    help_text = CliRunner().invoke(app, [command, "--help"]).output
    assert set(options.split()) - set(help_text.split()) == set()


@pytest.mark.parametrize(("script", "options"), GOLDEN["script_options"].items(), ids=GOLDEN["script_options"])
def test_script_keeps_its_options(run_script, capsys, script, options):
    run_script(f"search/{script}", "--help")
    assert set(options.split()) - set(capsys.readouterr().out.split()) == set()


@pytest.mark.parametrize(("name", "expected_values"), GOLDEN["configs"].items(), ids=GOLDEN["configs"])
def test_config_file_gives_the_same_settings(format_2_directory, name, expected_values):
    settings = build_search_settings({"config": format_2_directory / name})
    assert settings.model_dump(mode="json", exclude_unset=True) == expected_values


def test_tuning_script_tunes(run_script, session):
    run_script("search/tune_ocr.py")
    session.tune.assert_called_once_with()


def test_combine_script_combines(run_script, session):
    run_script("search/combine.py", "--out", "ws", "--member", "a", "--member", "b")
    session.combine.assert_called_once_with()


@pytest.mark.parametrize(("arguments", "preset"), [((), "small"), (("--paper",), "zhang")])
def test_vdsr_script_builds_the_same_variant(run_script, session, arguments, preset):
    run_script("search/vdsr_seeds.py", *arguments)
    assert get_variant_digests(session)["sqrt weighting"] == GOLDEN["preset_digests"][preset]


def test_gan_script_builds_the_same_variants(run_script, session):
    session.dataset.info.scale = 4
    run_script("search/gan_variants.py")
    names = [f"narrow-{name}" for name in ("document", "srgan", "weighted", "recogniser", "adversarial")]
    assert get_variant_digests(session) == {name: GOLDEN["preset_digests"][name] for name in names}


def test_study_example_runs_its_grid(run_script, session):
    run_script("docs/extending_2.py")
    assert [variant.model.network.width for variant in session.grid.call_args.args[1].values()] == [32, 64]


def test_engine_example_reads_an_image(format_2_directory, tmp_path, monkeypatch):
    example = (format_2_directory / "docs" / "extending_1.py").read_text()
    (tmp_path / "my_module.py").write_text(f"{example}\ndef my_ocr(image):\n    return image.dtype.name\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert textsr.read(format_2_directory / "scan.png", "fast", engine="my_module:MyEngine")[0].text == "uint8"


def test_read_example_prints_the_text(format_2_copy, monkeypatch, capsys):
    monkeypatch.chdir(format_2_copy)
    image = Image.open("scan.png")
    image.save("scan.pdf")
    runpy.run_path("docs/inference_1.py", {"image": image})
    assert capsys.readouterr().out.startswith(f"{SENTENCE} (")


def test_pytesseract_example_passes_an_upscaled_image(format_2_directory, monkeypatch):
    monkeypatch.chdir(format_2_directory)
    pytesseract = Mock()
    runpy.run_path("docs/inference_2.py", {"textsr": textsr, "pytesseract": pytesseract, "Image": Image})
    assert pytesseract.image_to_string.call_args.args[0].width >= 2 * Image.open("scan.png").width


def test_onnx_example_runs_a_newly_exported_enhancer(format_2_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["export", "pair-305ecb", "--out", str(format_2_directory / "ws"), "--to", "best.onnx"]
    CliRunner().invoke(app, arguments, catch_exceptions=False)
    inputs = {"onnxruntime": onnxruntime, "image": np.zeros((10, 30), np.uint8)}
    assert runpy.run_path(str(format_2_directory / "docs" / "inference_3.py"), inputs)["enhanced"].shape == (20, 60)


def test_search_example_prints_the_verdict(format_2_directory, monkeypatch, capsys):
    summary_path = format_2_directory / "ws" / "summary.json"
    summary = Summary.from_json(summary_path.read_bytes(), summary_path)
    monkeypatch.setattr(textsr, "search", create_autospec(textsr.search, return_value=summary))
    runpy.run_path(str(format_2_directory / "docs" / "searching_1.py"), {"textsr": textsr})
    assert capsys.readouterr().out.startswith("The search was interrupted")
