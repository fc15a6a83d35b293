"""RapidOCR's recognizer on single rendered lines: its character set, unread glyphs, long lines and cached graph."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from support import SENTENCE, generate_prose, render_text_image

from textsr.imaging.geometry import box_to_quad, get_image_box
from textsr.ocr.rapidocr import recognition, session
from textsr.ocr.rapidocr.onnx_graph import load_pretrained_graph
from textsr.ocr.rapidocr.recognition import LineRecognizer

CJK_FONT = next(Path("/usr/share/fonts").rglob("DroidSansFallback*.ttf"), None)
needs_cjk_font = pytest.mark.skipif(not CJK_FONT, reason="the font Droid Sans Fallback is not installed")


@cache
def get_recognizer(lang, whitelist=None, is_fine_tuned=False):
    return LineRecognizer(lang, whitelist, load_pretrained_graph(lang).to_bytes() if is_fine_tuned else None, 1)


def recognize_crop(crop, lang="eng", **options):
    return get_recognizer(lang, **options)(crop, box_to_quad(get_image_box(crop)))


def recognize_rendered_text(text, lang="eng", **options):
    return recognize_crop(render_text_image(text, 20, border_em=0.2), lang, **options)


def render_cjk_line(text):
    image = Image.new("L", (24 * len(text) + 12, 32), 255)
    ImageDraw.Draw(image).text((6, 16), text, 0, ImageFont.truetype(CJK_FONT, 24), anchor="lm")
    return np.asarray(image)


@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("eng", "Take ≤ 20 μg, or 36 ÷ 4 ≈ 9"),
        ("eng", "Edit → Copy, where ΔV ≥ 3"),
        ("eng", "A plot of 40 m² holds 12 m³"),
        ("eng", "As shown before.¹ It has 10³ cells"),
        ("eng", "Ask Paweł Dąbrowski or Tomáš Černý"),
        ("eng", "The fare is ₹450 today"),
        ("eng", "♪ Sing along with me"),
        ("eng", "☐ Keep me signed in"),
        ("eng", "Salinity is 35 ‰ here"),
        ("deu", "Sie rief „Guten Abend“ und ging."),
        ("deu", "Ja, jeder Junge, (fast) jeder."),
        ("ces", "Teď má chuť být šťastný"),
        ("eng", "It'd be Kurt's 5%off"),
    ],
)
def test_printed_characters_are_kept(lang, text):
    assert recognize_rendered_text(text, lang).text == text


def test_apostrophe_after_d_is_a_caron_in_czech():
    assert recognize_rendered_text("Malou lod'ku", "ces").text == "Malou loďku"


def test_fine_tuned_recognizer_reads_symbols_that_it_was_not_trained_on():
    assert recognize_rendered_text("Take ≤ 20 μg", is_fine_tuned=True).text == "Take ≤ 20 μg"


def test_whitelist_excludes_symbols():
    assert recognize_rendered_text("12 ≤ 34", whitelist="0123456789").text.replace(" ", "") == "1234"


def test_word_beside_an_unread_glyph_has_low_confidence():
    assert recognize_rendered_text("Total Ж 4711").confidence <= 0.5


@pytest.mark.parametrize("text", [SENTENCE, "Name: ______________", "Chapter one . . . . . . . . . 17"])
def test_line_that_is_read_has_no_unread_glyphs(text):
    assert recognize_rendered_text(text).posteriors.unread_fraction < 0.05


def test_line_in_an_unknown_script_has_low_confidence():
    assert recognize_rendered_text("Библиотека будет закрыта до четверга.").posteriors.confidence < 0.5


@needs_cjk_font
def test_chinese_is_read_under_english():
    assert recognize_crop(render_cjk_line("今天下午开会")).text == "今天下午开会"


@needs_cjk_font
def test_posteriors_of_a_chinese_line_are_small():
    posteriors = recognize_crop(render_cjk_line("今天下午开会" * 6), "chi_sim").posteriors
    assert posteriors.probabilities.nbytes + posteriors.class_indices.nbytes < 50_000


def test_line_of_3000_characters_is_read():
    text = generate_prose(0, words_per_line=600)[:3000].strip()
    assert recognize_crop(render_text_image(text, 14, border_em=0.2)).text == text


@pytest.mark.parametrize("tile_frames", [60, 75, 90])
def test_tile_boundaries_neither_repeat_nor_drop_characters(tile_frames, monkeypatch):
    monkeypatch.setattr(recognition, "_TILE_FRAMES", tile_frames)
    text = "Bookkeepers will add 1100 and 2233 to all the accounts that still need approval"
    assert recognize_rendered_text(text).text == text


def test_corrupted_cached_graph_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    LineRecognizer("eng", None, None, 1)
    (cache_path,) = (tmp_path / "textsr").iterdir()
    intact = cache_path.read_bytes()
    middle = len(intact) // 2
    cache_path.write_bytes(intact[:middle] + bytes(4096) + intact[middle + 4096 :])
    LineRecognizer("eng", None, None, 1)
    assert cache_path.read_bytes() == intact


def test_cache_key_depends_on_the_preparation_code(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "__file__", str(tmp_path / "session.py"))
    for name in session._PREPARATION_MODULES:
        (tmp_path / f"{name}.py").write_text("")
    original_path = session._get_cache_path("eng", None)
    (tmp_path / "onnx_graph.py").write_text("# edited")
    assert session._get_cache_path("eng", None) != original_path
