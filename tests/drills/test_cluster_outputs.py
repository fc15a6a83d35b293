"""The files and the warnings of `textsr read --address`."""

import pytest
from heads import run_fixed_cluster, set_loopback_environment
from support import SENTENCE, render_text_image, run_textsr, save_image

from textsr.imaging.image_io import read_text_layer

pytestmark = pytest.mark.drill


def test_driver_writes_every_format_and_prints_page_warnings(tmp_path, monkeypatch):
    save_image(tmp_path / "input" / "latin.png", render_text_image())
    save_image(
        tmp_path / "input" / "cyrillic.png",
        render_text_image("Щедрый жёлудь шуршит\nЮный филин ждёт щуку", 15, border_em=1),
    )
    set_loopback_environment(monkeypatch)
    with run_fixed_cluster({"num_cpus": 1}) as cluster:
        options = ["--out", "output", "--format", "text,pdf", "--engine", "rapidocr", "--address", cluster.address]
        result = run_textsr("read", "input", *options, cwd=tmp_path)
    assert "input/cyrillic.png, page 1: 2 detected lines could not be read" in result.stderr
    assert read_text_layer(tmp_path / "output" / "latin.pdf", 0) == SENTENCE
    assert "cyrillic.png" in (tmp_path / "output" / "textsr-pages.csv").read_text("utf-8").splitlines()[1]
