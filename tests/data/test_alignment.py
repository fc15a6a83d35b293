"""Aligning line predictions with the text of their page."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import generate_prose

from textsr.data.alignment import align_lines, transfer_case, transfer_punctuation
from textsr.ocr.settings import TextNormalization

short_texts = st.text("ab1É .,(", max_size=12)


def corrupt_character(line, random):
    index = random.randrange(4, len(line) - 4)
    return f"{line[:index]}#{line[index + 1 :]}"


@given(st.integers(0, 1000))
def test_shuffled_lines_with_errors_are_aligned(seed):
    random, lines = Random(seed), generate_prose(seed, 8, 7).splitlines()
    shuffled_lines = random.sample(lines, len(lines))
    predictions = [corrupt_character(line, random) for line in shuffled_lines]
    assert align_lines(predictions, " ".join(lines)) == shuffled_lines


def test_hyphenated_word_is_split_across_lines():
    labels = align_lines(["tbe long exam-", "ple goes on"], "the long example goes on")
    assert labels == ["the long exam-", "ple goes on"]


@pytest.mark.parametrize("text", ["the work of this company be- gan at once", "the work of this company began at once"])
def test_trailing_hyphen_of_an_inexact_match_is_kept(text):
    assert align_lines(["the wark of this company be-"], text) == ["the work of this company be-"]


@pytest.mark.parametrize(
    ("predictions", "expected_labels"),
    [(["12.80", "12.50"], ["12.90", "12.50"]), (["12.80", "a stamp"], [None, None])],
    ids=["one candidate left", "two candidates left"],
)
def test_weak_match_is_accepted_only_if_unambiguous(predictions, expected_labels):
    assert align_lines(predictions, "12.50\n12.90") == expected_labels


def test_transfer_case_uses_the_case_of_the_prediction():
    assert transfer_case("Tota1 due: RM 5 (cash)", "TOTAL DUE: RM 5 (CASH)") == "Total due: RM 5 (cash)"


def test_transfer_punctuation_keeps_the_words_of_the_label():
    label = transfer_punctuation("(Supp1ier(s): 9/3/92 paidby", "Supplier (s) : 9/ 3/ 92 paid by")
    assert label == "(Supplier(s): 9/3/92 paid by"


@given(short_texts, short_texts)
def test_transfer_punctuation_preserves_the_normalized_label(prediction, label):
    normalize_text = TextNormalization(ignore_punctuation=True).normalize_text
    assert normalize_text(transfer_punctuation(prediction, label), "line") == normalize_text(label, "line")


@given(short_texts)
def test_transfer_punctuation_from_an_exact_prediction_is_the_identity(label):
    assert transfer_punctuation(label, label) == label
