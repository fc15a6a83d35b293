"""The beam search and the forward algorithm, against exhaustive search over small posterior matrices."""

import math
from collections import Counter
from itertools import groupby, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.decoding.beam_search import search_beam
from textsr.decoding.selection import choose_hypothesis
from textsr.ocr.ctc import compute_log_likelihoods

CHARACTERS = ["", "a", "b", " "]
UNBOUNDED_WIDTH = 10_000


@st.composite
def posterior_matrices(draw):
    """Posteriors of up to 5 frames, flat enough that no prefix falls out of the beam's spread."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weights = rng.uniform(0.3, 1, (draw(st.integers(1, 5)), len(CHARACTERS)))
    return weights / weights.sum(1, keepdims=True)


def enumerate_texts(posteriors, collapse_spaces=True):
    probabilities = Counter()
    for path in product(range(len(CHARACTERS)), repeat=len(posteriors)):
        text = "".join(CHARACTERS[index] for index, _ in groupby(path))
        probabilities[" ".join(text.split()) if collapse_spaces else text] += math.prod(
            frame[index] for frame, index in zip(posteriors, path, strict=True)
        )
    return probabilities


def run_search(posteriors, score_word=lambda word: 0.0, beam_width=UNBOUNDED_WIDTH):
    return search_beam([list(zip(CHARACTERS, frame, strict=True)) for frame in posteriors], score_word, beam_width)


@given(posterior_matrices())
def test_unbounded_beam_gives_the_exact_probability_of_every_text(posteriors):
    probabilities = {it.text: math.exp(it.log_likelihood) for it in run_search(posteriors)}
    assert probabilities == pytest.approx(dict(enumerate_texts(posteriors)))


@given(posterior_matrices())
def test_narrow_beam_never_overestimates_a_probability(posteriors):
    exact = enumerate_texts(posteriors)
    assert all(math.exp(it.log_likelihood) <= exact[it.text] + 1e-9 for it in run_search(posteriors, beam_width=3))


@given(posterior_matrices())
def test_each_character_has_its_own_increasing_frame(posteriors):
    for hypothesis in run_search(posteriors):
        assert len(hypothesis.text) == len(set(hypothesis.frames))
        assert list(hypothesis.frames) == sorted(hypothesis.frames)


@given(posterior_matrices(), st.sampled_from(["a", "ab", "ba", "aba"]), st.floats(0, 3, allow_subnormal=False))
def test_chosen_text_maximizes_likelihood_plus_bonus(posteriors, known_word, bonus):
    def score_word(word):
        return bonus * (word == known_word)

    exact = enumerate_texts(posteriors)
    max_word_count = max(1, len(max(exact, key=exact.get).split()))

    def score_text(text):
        words = text.split()
        return math.log(exact[text]) + sum(map(score_word, words)) * min(1, max_word_count / max(1, len(words)))

    chosen = choose_hypothesis(run_search(posteriors, score_word), score_word).hypothesis
    assert score_text(chosen.text) == pytest.approx(max(map(score_text, exact)))


@given(posterior_matrices())
def test_forward_algorithm_gives_the_exact_probability_of_every_text(posteriors):
    exact = enumerate_texts(posteriors, collapse_spaces=False)
    labels = [[CHARACTERS.index(character) for character in text] for text in exact]
    assert np.exp(compute_log_likelihoods(posteriors, labels)) == pytest.approx(list(exact.values()))


def test_long_uncertain_line_does_not_underflow():
    frames = [[(character, 0.3), ("c", 0.05)] for character in "ab" * 500]
    best = search_beam(frames, lambda word: 0.0)[0]
    assert best.text == "ab" * 500
    assert best.log_likelihood == pytest.approx(1000 * math.log(0.3))
