"""The default reader on pages in a script or typeface that RapidOCR lacks."""

import numpy as np
import pytest
from support import generate_prose, render_text_image

import textsr
from textsr.evaluation.metrics import count_character_errors
from textsr.ocr.text import Line, Token
from textsr.reader.script_routing import is_other_script

RUSSIAN_TEXT = "Библиотека открыта каждый день\nкроме воскресенья и праздников"


def create_line(text, confidence=0.9):
    return Line(tuple(Token(word, (0, 0, 1, 1), confidence) for word in text.split()), np.zeros((4, 2)))


@pytest.mark.parametrize(
    ("text", "page_character_count", "expected"),
    [
        ("Es iſt ſo geweſen", 100, True),
        ("Es iſt ſo geweſen", 1000, False),
        ("a ſine day", 10, False),
        ("открыта каждый день", 20, True),
        ("открыта каждый день", 1000, False),
        ("α β γ δ ε ζ η θ λ μ", 20, False),
        ("день", 4, False),
    ],
)
def test_evidence_is_relative_to_the_page(text, page_character_count, expected):
    assert is_other_script([create_line(text)], page_character_count) == expected


def test_words_of_low_confidence_are_no_evidence():
    assert not is_other_script([create_line("открыта каждый день", 0.3)], 20)


@pytest.mark.parametrize("text", [RUSSIAN_TEXT, RUSSIAN_TEXT.splitlines()[0], "Η βιβλιοθήκη είναι ανοιχτή σήμερα"])
def test_cyrillic_and_greek_are_read_without_their_language(text):
    (page,) = textsr.read(render_text_image(text, 15, border_em=1))
    assert count_character_errors(page.text, text) <= 2
    assert page.steps["engines"] == ["textsr"] and not page.warnings


def test_latin_page_stays_with_rapidocr():
    (page,) = textsr.read(render_text_image(generate_prose(1, 4), 8, border_em=1))
    assert page.steps["engines"] == ["rapidocr", "textsr"]
