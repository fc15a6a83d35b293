from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import studentized_range, ttest_rel

from textsr.evaluation.metrics import Score
from textsr.evaluation.significance import compare_scores, compute_tukey_hsd, run_permutation_test


def create_score(errors, image_length):
    return Score(errors=errors, lengths=[image_length] * len(errors), word_error=0)


def compare_in_both_directions(error_pairs):
    first, second = (create_score(errors, 20) for errors in zip(*error_pairs, strict=True))
    return compare_scores(first, second), compare_scores(second, first)


COMPARISON_PAIRS = st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=8, max_size=30).map(
    compare_in_both_directions
)


@pytest.mark.parametrize(
    ("forward_field", "reverse_field", "sign"),
    [("gain", "gain", -1), ("ci_lower", "ci_upper", -1), ("improved_count", "regressed_count", 1)],
)
@given(comparisons=COMPARISON_PAIRS)
def test_comparison_is_antisymmetric(forward_field, reverse_field, sign, comparisons):
    forward, reverse = comparisons
    assert getattr(forward, forward_field) == pytest.approx(sign * getattr(reverse, reverse_field))


@given(COMPARISON_PAIRS)
def test_opposite_win_rates_sum_to_at_most_one(comparisons):
    forward, reverse = comparisons
    assert forward.win_rate + reverse.win_rate <= 1


def score_perfect_and_inaccurate_readers(documents):
    pages = ["some words " * 50] * 9
    return [Score.from_texts(texts, pages, "page", documents=documents) for texts in (pages, ["some"] * 9)]


@pytest.mark.parametrize(("documents", "has_interval"), [("aaaaabbbb", False), ("abcdefghi", True)])
def test_confidence_interval_requires_enough_documents(documents, has_interval):
    comparison = compare_scores(*score_perfect_and_inaccurate_readers(documents))
    assert (comparison.ci_lower is not None) == has_interval


@pytest.mark.parametrize("documents", ["aaaaabbbb", "abcdefghi"])
def test_permutation_test_detects_a_large_gain_on_few_documents(documents):
    perfect, inaccurate = score_perfect_and_inaccurate_readers(documents)
    assert run_permutation_test([perfect], inaccurate) == [True]


@pytest.mark.parametrize("challenger_count", [1, 30])
def test_permutation_test_controls_the_family_wise_error_rate(challenger_count):
    random, experiment_count, false_positive_count = np.random.default_rng(0), 400, 0
    for _ in range(experiment_count):
        errors = random.poisson(random.gamma(2, 2, 40), (1 + challenger_count, 40)).tolist()
        baseline, *challengers = (create_score(row, 100) for row in errors)
        false_positive_count += any(run_permutation_test(challengers, baseline))
    assert false_positive_count <= 0.1 * experiment_count


@pytest.mark.parametrize(("outlier_errors", "expected"), [([40, 0], True), ([60, 60], False)])
def test_illegible_lines_decide_only_if_they_outweigh_the_gain(outlier_errors, expected):
    baseline = create_score([1] * 30 + [0, 30], 100)
    assert run_permutation_test([create_score([0] * 30 + outlier_errors, 100)], baseline) == [expected]


def test_outlier_page_does_not_hide_a_gain_on_the_others():
    def score_pages(errors_per_ten_words):
        pages = [
            " ".join("x" if index % 10 < error_count else f"w{index}" for index in range(100))
            for error_count in errors_per_ten_words
        ]
        return Score.from_texts(pages, [" ".join(f"w{index}" for index in range(100))] * 8, "page", "words")

    challengers = [score_pages([2] * 7 + [5]), score_pages([4] * 8)]
    assert run_permutation_test(challengers, score_pages([3] * 8)) == [True, False]


def test_tukey_hsd_of_two_variants_equals_the_paired_t_interval():
    errors = np.random.default_rng(0).normal(size=(2, 5))
    lower, upper = ttest_rel(*errors).confidence_interval()
    assert compute_tukey_hsd(errors) == pytest.approx((upper - lower) / 2, rel=1e-5)


def test_tukey_hsd_has_a_false_positive_rate_near_five_percent(monkeypatch):
    grids = np.random.default_rng(0).normal(size=(400, 4, 3))
    monkeypatch.setattr("scipy.stats.studentized_range.ppf", cache(studentized_range.ppf))
    assert 0.02 < np.mean([np.ptp(grid.mean(1)) > compute_tukey_hsd(grid) for grid in grids]) < 0.08
