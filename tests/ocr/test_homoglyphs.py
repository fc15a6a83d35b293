"""Words in mixed scripts, and Cyrillic letters in the wrong case."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import render_text_image

from textsr.data.synthetic.charset import CLASSES
from textsr.ocr.ctc import decode_greedily
from textsr.ocr.ctc_lines import ClassSet
from textsr.ocr.glyphs import LineProfile
from textsr.ocr.line_network.homoglyphs import resolve_cyrillic_case, resolve_homoglyphs, unify_script, unify_scripts

CLASS_SET = ClassSet(CLASSES, {character: index for index, character in enumerate(CLASSES)})


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("\N{GREEK CAPITAL LETTER ALPHA}jax", "Ajax"),
        ("Aw\N{CYRILLIC SMALL LETTER A}y", "Away"),
        ("\N{CYRILLIC CAPITAL LETTER VE}\N{CYRILLIC CAPITAL LETTER O}LD", "BOLD"),
        ("\N{LATIN CAPITAL LETTER M}осква", "Москва"),
        ("τύχηs", "τύχης"),
    ],
)
def test_word_gets_the_script_that_can_spell_it(word, expected):
    assert unify_script(word) == expected


@pytest.mark.parametrize("word", ["TNFα", "IFNγ", "kΩm", "COP", "ТОРТ", "τsτ"])
def test_word_of_one_script_or_of_distinct_letters_is_unchanged(word):
    assert unify_script(word) == word


def test_cyrillic_umlaut_in_a_german_label_is_corrected():
    label = "Die L\N{CYRILLIC SMALL LETTER A WITH DIAERESIS}den, 5 μm; жёлтый"
    assert unify_scripts(label) == "Die Läden, 5 μm; жёлтый"


@given(st.text("".join(CLASSES[1:]), max_size=20) | st.text("AΑАoοоsςjλжä ", max_size=20))
def test_resolution_keeps_each_frame_a_distribution_and_each_character(text):
    probabilities = np.full((2 * len(text) + 1, len(CLASSES)), 0.1 / len(CLASSES), np.float32)
    probabilities[::2, 0] += 0.9
    probabilities[np.arange(1, len(probabilities), 2), np.array([CLASSES.index(it) for it in text], int)] += 0.9
    resolve_homoglyphs(probabilities, CLASS_SET)
    assert probabilities.sum(1) == pytest.approx(1, abs=1e-4)
    assert len(decode_greedily(probabilities, CLASSES)) == len(text)


def test_unit_keeps_its_letters_while_a_word_is_resolved():
    probabilities = np.eye(len(CLASSES), dtype=np.float32)[[CLASSES.index(it) for it in "5 μs, λέχοs"]]
    resolve_homoglyphs(probabilities, CLASS_SET)
    assert "".join(character.text for character in decode_greedily(probabilities, CLASSES)) == "5 μs, λέχος"


@pytest.mark.parametrize("font_size_px", [12, 16, 30])
@pytest.mark.parametrize("printed", ["техника своих соседей", "техника СВОИХ соседей"])
def test_cyrillic_capitals_are_lowered_only_if_they_are_printed_in_lowercase(printed, font_size_px):
    image = render_text_image(printed, font_size_px, font_name="DejaVuSansMono")
    columns = np.flatnonzero((image < 200).any(0))
    path = [index for letter in "техника СВОИХ соседей" for index in (0, 0, CLASSES.index(letter), 0)]
    probabilities = np.eye(len(CLASSES), dtype=np.float32)[path]
    resolve_cyrillic_case(probabilities, CLASS_SET, LineProfile(image[:, columns[0] : columns[-1] + 1]))
    assert "".join(character.text for character in decode_greedily(probabilities, CLASSES)) == printed
