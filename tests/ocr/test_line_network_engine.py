"""The engine `textsr` with its bundled weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from skimage import data
from support import SENTENCE, generate_prose, recognize_text, render_text_image

import textsr
from textsr.errors import TextsrError
from textsr.evaluation.metrics import count_character_errors
from textsr.ocr.line_network.languages import get_language_index
from textsr.ocr.line_network.model_io import find_text_rows


def read_text(image, **options):
    (page,) = textsr.read(image, engine="textsr", **options)
    return page.text


@pytest.mark.parametrize(
    ("lang", "text"),
    [
        ("eng", SENTENCE),
        ("deu", "Die Größe der Gebäude ist bekannt"),
        ("rus", "Библиотека открыта каждый день"),
        ("ell", "Η βιβλιοθήκη είναι ανοιχτή σήμερα"),
    ],
)
def test_each_script_is_read(lang, text):
    assert count_character_errors(read_text(render_text_image(text, 13), lang=lang), text) <= 2


def test_page_is_read_in_order_at_each_orientation():
    text = generate_prose(3, line_count=4)
    page = render_text_image(text, 14, border_em=2)
    for quarter_turns in range(4):
        assert count_character_errors(read_text(np.rot90(page, quarter_turns).copy()), text) <= 0.03 * len(text)


def test_engine_runs_without_an_enhancer_unless_one_is_requested():
    image = render_text_image(SENTENCE, 9)
    assert not textsr.read(image, engine="textsr")[0].steps["network"]
    assert textsr.read(image, engine="textsr", network="on")[0].steps["network"]


def render_line_with_margins(text):
    """Return a line whose text fills half of its height, as in a detector's box, and the rows of that text."""
    image = render_text_image(text, 20)
    rows = np.flatnonzero((image < 128).any(1))
    text_height = np.ptp(rows) + 1
    return np.pad(image[rows[0] : rows[-1] + 1], ((10, 10), (0, 0)), constant_values=255), range(10, 10 + text_height)


def test_wide_margins_are_trimmed():
    image, _ = render_line_with_margins(SENTENCE)
    assert len(image[find_text_rows(image)]) < 0.75 * len(image)


@pytest.mark.parametrize("text", [SENTENCE, "TOTAL 4711.00", "Preface " + "." * 120, "____________ Date", "- - - - -"])
def test_trimming_keeps_the_text(text):
    image, text_rows = render_line_with_margins(text)
    assert set(text_rows) <= set(range(len(image))[find_text_rows(image)])


@given(arrays(np.uint8, st.tuples(st.integers(1, 12), st.integers(1, 40))))
def test_trimming_keeps_a_quarter_of_any_image(image):
    assert len(image[find_text_rows(image)]) >= len(image) / 4


def test_word_boxes_cover_their_words():
    image = render_text_image("north      south", 20)
    (page,) = textsr.read(image, engine="textsr")
    is_covered = np.zeros(image.shape, bool)
    for left, top, right, bottom in (word.box for word in page.words):
        is_covered[top:bottom, left:right] = True
    assert is_covered[image < 128].mean() > 0.95
    assert not is_covered[:, image.shape[1] // 2].any()


@pytest.mark.parametrize("shape", [(24, 200), (240, 320)])
def test_blank_paper_noise_and_photographs_give_no_text(shape):
    random, window = np.random.default_rng(0), np.s_[100 : 100 + shape[0], 50 : 50 + shape[1]]
    images = {
        "paper": random.normal(230, 4, shape).astype(np.uint8),
        "noise": random.integers(0, 256, shape, np.uint8),
        **{name: getattr(data, name)()[window].copy() for name in ("moon", "clock", "immunohistochemistry")},
    }
    assert {name: text for name, image in images.items() if (text := read_text(image))} == {}


def test_whitelist_excludes_other_characters():
    text = recognize_text(render_text_image("Total 4711", 16), engine="textsr", whitelist="0123456789")
    assert text.endswith("4711")
    assert set(text) <= set("0123456789 ")


def test_unsupported_script_is_refused():
    with pytest.raises(TextsrError, match="lacks the script of 'heb'"):
        read_text(render_text_image(), lang="heb")


@pytest.mark.parametrize(
    ("lang", "expected"), [("deu", "de"), ("deu+frk", "de"), ("eng+deu", ""), ("eng+grc", "grc"), ("afr", "")]
)
def test_language_hint(lang, expected):
    languages = ["", "en", "de", "grc"]
    assert languages[get_language_index(lang, languages)] == expected
