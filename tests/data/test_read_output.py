"""Importing a directory into which `textsr read` has written."""

import shutil

import pytest
from data.helpers import scan_skipped, scan_texts
from support import render_text_image, save_image

import textsr

TEXT = "the lazy dog"


@pytest.fixture(scope="module")
def read_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans")
    save_image(directory / "scan.png", render_text_image(TEXT, 24))
    textsr.read(directory / "scan.png", model="fast", out=directory, format="text,tsv,hocr,alto,page,pdf")
    assert (directory / "scan.txt").read_text().strip() == TEXT
    return directory


@pytest.fixture
def directory(read_directory, tmp_path):
    return shutil.copytree(read_directory, tmp_path / "scans")


def test_unedited_output_is_not_a_label(directory):
    assert scan_texts(directory) == [""]
    assert "scan.txt: it is the unedited output" in scan_skipped(directory)


@pytest.mark.parametrize("suffix", [".txt", ".hocr", ".alto.xml", ".page.xml"])
def test_edited_output_is_the_label(directory, suffix):
    path = directory / f"scan{suffix}"
    path.write_text(path.read_text("utf-8").replace("lazy", "busy"), "utf-8")
    assert scan_texts(directory) == ["the busy dog"]


def test_text_layer_from_textsr_is_not_a_label(directory, tmp_path):
    assert scan_texts(shutil.copy(directory / "scan.pdf", tmp_path / "copy.pdf")) == [""]
