import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.evaluation.metrics import Score, count_character_errors, count_unavoidable_errors, count_word_errors
from textsr.ocr.settings import TextNormalization

WORD_LISTS = st.lists(st.sampled_from("abcd"))


@pytest.mark.parametrize(("prediction", "reference"), [("Cat", "cat"), ("a b c d", "a bc d")], ids=["case", "space"])
def test_case_or_space_difference_is_one_error(prediction, reference):
    assert Score.from_texts([prediction], [reference], "line").errors == (1,)


def test_accuracy_is_pooled_over_characters():
    score = Score.from_texts(["Cat", "a b c d"], ["cat", "a bc d"], "line")
    assert score.accuracy == pytest.approx(100 * (1 - 2 / 9))


@given(WORD_LISTS, st.randoms())
def test_page_word_errors_ignore_order(words, random):
    assert count_word_errors(" ".join(random.sample(words, len(words))), " ".join(words), "page") == 0


@given(WORD_LISTS)
def test_page_word_errors_count_an_insertion(words):
    assert count_word_errors(" ".join([*words, "x"]), " ".join(words), "page") == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, "Café  “noir”"), ({"collapse_space": True, "strip_accents": True, "plain_quotes": True}, 'Cafe "noir"')],
)
def test_normalization_applies_only_enabled_options(options, expected):
    assert TextNormalization(**options).normalize_text("Café  “noir”", "line") == expected


@given(st.text("aeéèệ ’", max_size=8), st.lists(st.sampled_from(["a", "e", "ê", "\u0300", "\u0323", " "]), max_size=8))
def test_unavoidable_errors_are_a_lower_bound(reference, characters):
    prediction = TextNormalization().normalize_text("".join(characters), "line")
    assert count_unavoidable_errors(reference, set(characters)) <= count_character_errors(prediction, reference)


def test_each_character_outside_the_alphabet_is_an_unavoidable_error():
    assert count_unavoidable_errors("déjà vu À", set("déjavuA")) == 2


@pytest.mark.parametrize("metric", ["characters", "words"])
@given(text_pairs=st.lists(st.tuples(*[st.text("ab ", max_size=400)] * 2), min_size=1, max_size=10))
def test_passages_sum_to_the_error_rate(metric, text_pairs):
    score = Score.from_texts(*zip(*text_pairs, strict=True), "page", metric)
    error_count, length, _ = np.sum(score.passages, 0)
    assert 100 * error_count / max(1, length) == pytest.approx(score.error)
