"""The built-in engines, the engine pool, and language downloads."""

import functools
import http.server
import os
import re
import shutil
import sys
import threading
from random import Random

import numpy as np
import psutil
import pytest
from support import SENTENCE, get_engine_pool, recognize_text, render_text_image

from textsr.errors import EngineError, TextsrError
from textsr.evaluation.metrics import count_character_errors
from textsr.imaging.transforms import resize_image
from textsr.ocr.pool import EnginePool
from textsr.ocr.rapidocr.engine import RapidOcrEngine
from textsr.ocr.rapidocr.model_io import read_pretrained_model
from textsr.ocr.rapidocr.onnx_graph import load_pretrained_graph
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract import languages

needs_program = pytest.mark.skipif(not shutil.which("tesseract"), reason="the Tesseract program is not installed")
for_each_engine = pytest.mark.parametrize(
    "engine", ["tesserocr", "rapidocr", pytest.param("pytesseract", marks=needs_program)]
)


@for_each_engine
def test_engine_recognizes_a_line(engine):
    assert recognize_text(render_text_image(font_size_px=28), engine=engine) == SENTENCE


@for_each_engine
def test_engine_recognizes_a_page(engine):
    page = render_text_image(f"{SENTENCE}\n{SENTENCE}", 28, border_em=2)
    assert recognize_text(page, "page", engine=engine) == f"{SENTENCE} {SENTENCE}"


@for_each_engine
def test_engine_identity_has_a_version_number_or_a_model_hash(engine):
    identity = get_engine_pool(engine=engine).identity
    assert re.match(r"\d+\.|[0-9a-f]{16}", identity.get("version") or identity["models"])


def test_fine_tuned_recognizer_keeps_doubled_digits_in_condensed_text():
    random = Random(0)
    texts = [" ".join("".join(2 * random.choice("2345689") for _ in range(3)) for _ in range(5)) for _ in range(6)]
    page = render_text_image("\n".join(texts), 20, border_em=2)
    condensed_page = resize_image(page, len(page), round(0.44 * page.shape[1]))

    def count_errors(fine_tuned_model):
        lines = RapidOcrEngine(OcrSettings(), fine_tuned_model).lines(condensed_page, "page")
        return count_character_errors(" ".join(line.text for line in lines), " ".join(texts))

    assert count_errors(load_pretrained_graph("eng").to_bytes()) < count_errors(None) / 2


@needs_program
def test_program_accepts_a_whitelist_with_quotes():
    text = recognize_text(render_text_image("it's 4711", 28), engine="pytesseract", whitelist="'\"0123456789")
    assert text.endswith("4711")


@pytest.fixture
def program_thread_limit(tmp_path, monkeypatch):
    """The `OMP_THREAD_LIMIT` that the Tesseract program received while it recognized a line."""
    monkeypatch.delenv("OMP_THREAD_LIMIT", raising=False)
    wrapper_path = tmp_path / "tesseract"
    wrapper_path.write_text(f'#!/bin/sh\necho "$OMP_THREAD_LIMIT" > {tmp_path}/limit\nexec tesseract "$@"\n')
    wrapper_path.chmod(0o755)
    recognize_text(render_text_image("4711", 28), engine=f"pytesseract:{wrapper_path}")
    return (tmp_path / "limit").read_text().strip()


@needs_program
def test_program_is_limited_to_one_thread(program_thread_limit):
    assert program_thread_limit == "1"


@needs_program
@pytest.mark.usefixtures("program_thread_limit")
def test_thread_limit_is_not_set_in_the_calling_process():
    assert "OMP_THREAD_LIMIT" not in os.environ


def test_missing_language_error_names_the_install_command():
    with pytest.raises(TextsrError, match="textsr languages add yid"):
        EnginePool(OcrSettings(lang="eng+yid"))


@pytest.fixture
def hanging_image(monkeypatch):
    """An image on which `HangingEngine` hangs."""
    image = render_text_image(font_size_px=20)
    monkeypatch.setenv("FAULTY_WIDTH", str(image.shape[1]))
    return image


def test_hanging_engine_times_out(hanging_image):
    with pytest.raises(EngineError, match=r"within 0\.1 s"):
        recognize_text(hanging_image, engine="faulty_engines:HangingEngine", timeout=0.1)


def test_pool_recognizes_the_next_image_after_a_timeout(hanging_image):
    recognize = functools.partial(recognize_text, engine="faulty_engines:HangingEngine", timeout=1)
    with pytest.raises(EngineError):
        recognize(hanging_image)
    assert recognize(render_text_image(font_size_px=28)) == SENTENCE


def test_repeated_recognition_does_not_leak_memory():
    rss_bytes, image = [], render_text_image("to", 14)
    for call_count in (200, 1000):
        for _ in range(call_count):
            recognize_text(image)
        rss_bytes.append(psutil.Process().memory_info().rss)
    assert rss_bytes[1] - rss_bytes[0] < 4e6


@pytest.fixture(scope="module")
def oversized_page_lines():
    """The lines of a page that exceeds Tesseract's size limit. The second one lies across the page's center."""
    line_image = render_text_image(font_size_px=28, border_em=1)
    page = np.full((34_000, line_image.shape[1]), 255, np.uint8)
    for top in (100, 17_000 - len(line_image) // 2, 33_800):
        page[top : top + len(line_image)] = line_image
    return get_engine_pool().recognize_lines(page, "page")


def test_oversized_page_is_recognized_in_tiles(oversized_page_lines):
    assert [line.text for line in oversized_page_lines] == [SENTENCE] * 3


def test_row_numbers_continue_across_tiles(oversized_page_lines):
    assert [line.row for line in oversized_page_lines] == [1, 2, 3]


def test_word_boxes_of_a_tile_are_in_page_coordinates(oversized_page_lines):
    assert 33_800 < oversized_page_lines[-1].tokens[0].box[1] < 33_850


@pytest.fixture
def tessdata_url(tmp_path, monkeypatch, english):
    """The URL of a local server that has the English file as both `eng` and `fra`."""
    monkeypatch.setattr(languages, "get_download_directory", lambda: tmp_path / "installed")
    for name in ("eng", "fra"):
        (tmp_path / f"{name}.traineddata").write_bytes(english)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_with_the_pinned_checksum_is_installed(tessdata_url, english):
    assert languages.download_language("eng", tessdata_url).read_bytes() == english


def test_download_with_another_checksum_is_not_installed(tessdata_url):
    with pytest.raises(TextsrError, match="checksum"):
        languages.download_language("fra", tessdata_url)
    assert list(languages.get_download_directory().glob("*")) == []


def test_rapidocr_model_is_found_by_its_hash(tmp_path, monkeypatch):
    model_bytes = read_pretrained_model("det")
    models_directory = tmp_path / "rapidocr" / "models"
    models_directory.mkdir(parents=True)
    (models_directory.parent / "__init__.py").touch()
    monkeypatch.delitem(sys.modules, "rapidocr", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    (models_directory / "PP-OCRv6_det_small.onnx").write_bytes(model_bytes[:-1] + b"x")
    with pytest.raises(TextsrError, match="install rapidocr 3"):
        read_pretrained_model("det")
    (models_directory / "renamed_det.onnx").write_bytes(model_bytes)
    assert read_pretrained_model("det") == model_bytes
