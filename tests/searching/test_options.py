"""How `textsr.search` and study scripts turn their options into settings and a budget. No test starts Ray."""

import inspect
import re
import time

import pytest

import textsr
from textsr.cli import script
from textsr.cli.options import add_settings_options
from textsr.errors import TextsrError
from textsr.searching.settings import SearchSettings, build_search_settings


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"scale": 3}, "data.scale"),
        ({"language": "deu"}, "language: there is no such setting"),
        ({"budget": "soon"}, "90s, 5m or 1h30m"),
        ({"trials": 0}, "trials"),
        ({"data": 7}, "source"),
        ({"data": "missing"}, "no file or directory at missing"),
        ({"config": "missing.toml"}, "missing.toml"),
        ({"config": 7}, "config must be"),
        ({"ocr": "tesserocr", "lang": "eng"}, "ocr"),
        ({"engine": "unknown"}, "Unknown engine"),
        ({"space": {"kinds": ["pixles"]}}, "unknown kind 'pixles'"),
        ({"space": {"kinds": ["rapidocr"]}, "engine": "tesserocr"}, "can run with --engine tesserocr"),
        ({"space": {"rate": [5e-3, 5e-4]}}, "space.rate: the minimum 0.005 exceeds the maximum 0.0005"),
        ({"space": {"margin": [32, 4]}}, "space.margin: the minimum 32 exceeds"),
        ({"space": {"margin": [4, 500]}}, "space.margin"),
        ({"space": {"stroke": [-3, 3]}}, "space.stroke"),
        ({"space": {"recogniser": [-1, 0.05]}}, "space.recogniser"),
    ],
    ids=str,
)
def test_search_rejects_invalid_options_before_creating_a_workspace(options, expected_message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TextsrError, match=re.escape(expected_message)):
        textsr.search(**options)
    assert not (tmp_path / "workspace").exists()


def test_range_may_be_a_single_value():
    assert build_search_settings({"space": {"recogniser": [0, 0]}}).space.recogniser == (0, 0)


def test_search_has_a_keyword_for_every_command_option():
    command = add_settings_options()(lambda settings: None)
    assert inspect.signature(command).parameters.keys() <= inspect.signature(textsr.search).parameters.keys()


def test_option_overrides_only_its_own_key_of_the_config(tmp_path):
    config_path = tmp_path / "search.toml"
    config_path.write_text('[ocr]\nlang = "fra"\npage_mode = 6\n')
    ocr = build_search_settings({"config": config_path, "lang": "deu", "engine": None}).ocr
    assert ocr.model_dump(exclude_unset=True) == {"lang": "deu", "page_mode": 6}


@pytest.mark.parametrize(("budget", "expected_seconds"), [("90s", 90), ("1h30m", 5400), ("45", 45), (2.5, 2.5)])
def test_budget_is_parsed_to_seconds(budget, expected_seconds):
    assert build_search_settings({"budget": budget}).budget == expected_seconds


def test_only_the_first_reported_search_counts_its_budget_from_import(tmp_path, monkeypatch):
    """The error for an insufficient budget suggests one that includes the time counted so far."""

    def get_suggested_minutes():
        with pytest.raises(TextsrError) as error, script.reported_search(SearchSettings(out=tmp_path, budget=1)):
            pass
        return int(re.search(r"Use --budget (\d+)m", str(error.value))[1])

    monkeypatch.setattr(script, "_import_time", time.time() - 3600)
    assert get_suggested_minutes() > 60
    assert get_suggested_minutes() < 60
