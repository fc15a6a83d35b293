from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.decoding.voting import combine_hypotheses
from textsr.imaging.geometry import box_to_quad
from textsr.ocr.ctc import CtcPosteriors, select_top_classes
from textsr.ocr.text import Line, Token

CLASSES = {character: index for index, character in enumerate(["", *"abc1l2² "])}
TEXTS = st.lists(st.text("abc", min_size=1, max_size=5), min_size=1, max_size=4).map(" ".join)


def make_line(text, confidence=0.9):
    tokens = [Token(word, (20 * index, 0, 20 * index + 15, 9), confidence) for index, word in enumerate(text.split())]
    return Line(tuple(tokens), box_to_quad((0, 0, 100, 9)))


def make_ctc_line(text, index, alternative, odds):
    """Return a line whose posteriors give `alternative` these `odds` against the character at `index`."""
    probabilities = np.full((2 * len(text) + 1, len(CLASSES)), 1e-6, np.float32)
    probabilities[::2, 0] = 1
    frames = range(1, 2 * len(text), 2)
    probabilities[frames, [CLASSES[character] for character in text]] = 1
    probabilities[frames[index], CLASSES[alternative]] = odds
    top_classes = select_top_classes(probabilities / probabilities.sum(1, keepdims=True))
    posteriors = CtcPosteriors(*top_classes, list(CLASSES), CLASSES, frames, supplementary_characters=frozenset("²"))
    return replace(make_line(text), posteriors=posteriors)


@given(TEXTS, TEXTS)
def test_primary_reading_wins_ties(primary, secondary):
    assert combine_hypotheses([(make_line(primary), 1), (make_line(secondary), 1)]).text == primary


@pytest.mark.parametrize("majority", ["abc cbb", "abc cab a", "ac cab", "abccab"])
def test_two_equal_readings_outvote_the_primary(majority):
    assert combine_hypotheses([(make_line(text), 1) for text in ("abc cab", majority, majority)]).text == majority


def test_dissimilar_readings_do_not_vote():
    assert combine_hypotheses([(make_line(text), 1) for text in ("aaa aaa", "bcbcb", "bcbcb")]).text == "aaa aaa"


@given(st.lists(st.tuples(TEXTS, st.sampled_from([0.1, 0.5, 0.99])), min_size=2, max_size=4))
def test_boxes_stay_within_the_primary_line(transcriptions):
    primary, *others = (make_line(*transcription) for transcription in transcriptions)
    result = combine_hypotheses([(primary, 1), *((other, 2) for other in others)])
    assert all(0 <= token.box[0] <= token.box[2] <= primary.tokens[-1].box[2] for token in result.tokens)


def test_each_difference_is_voted_on_separately():
    assert (
        combine_hypotheses([(make_line(text), 1) for text in ("aab cc abc", "abb cc abc", "abb cc cbc")]).text
        == "abb cc abc"
    )


@pytest.mark.parametrize(("odds", "expected"), [(0.5, "ab 11 c"), (0.001, "ab l1 c")])
def test_secondary_reading_changes_only_uncertain_characters(odds, expected):
    assert combine_hypotheses([(make_ctc_line("ab l1 c", 3, "1", odds), 1), (make_line("ab 11 c"), 1)]).text == expected


def test_engine_without_posteriors_cannot_outvote_a_supplementary_character():
    assert combine_hypotheses([(make_ctc_line("ab c² c", 4, "2", 0.5), 1), (make_line("ab c2 c"), 1)]).text == "ab c² c"
