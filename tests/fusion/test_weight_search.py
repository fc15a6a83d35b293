from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.fusion.error_matrix import ErrorMatrix
from textsr.fusion.weight_search import FusionSettings, expand_weights, round_weights, search_weights, sweep_pair


def create_matrix(count_errors, image_count, min_errors=()):
    """Return a matrix of `count_errors(weights, image_index)` that fails if an entry is evaluated twice."""
    evaluated_jobs = set()

    def score_jobs(jobs):
        for job in jobs:
            assert job not in evaluated_jobs
            evaluated_jobs.add(job)
        return [count_errors(*job) for job in jobs]

    return ErrorMatrix(score_jobs, image_count, batch_size=16, min_errors=min_errors)


def simulate_independent_members(member_count, image_count):
    """Return an error function for members with independent noise, which averaging reduces."""
    noise = np.random.default_rng(0).normal(size=(member_count, image_count, 12))
    return lambda weights, image_index: int((np.abs(np.dot(weights, noise[:, image_index]) / 100) > 1).sum())


def get_uniform_weights(members):
    return [1 / len(members)] * len(members)


@given(st.integers(0, 10**6), st.integers(1, 40), st.floats(0.02, 2))
def test_sweep_is_exact_for_random_errors(seed, image_count, error_rate):
    rng = np.random.default_rng(seed)
    min_errors = rng.poisson(0.5, image_count)
    errors = min_errors + rng.poisson(error_rate, (101, image_count))
    matrix = create_matrix(lambda weights, image_index: errors[weights[0], image_index], image_count, list(min_errors))
    sweep = sweep_pair(matrix, 0, 1, [1, 1])
    totals = errors.sum(1)
    assert totals[sweep.best_weights[0]] == totals.min()
    assert sweep.errors_by_weight == {weight: totals[weight] for weight in sweep.errors_by_weight}


def test_sweep_prunes_most_ocr_calls():
    matrix = create_matrix(lambda weights, image_index: abs(weights[0] - 67) if image_index % 10 == 0 else 0, 200)
    assert sweep_pair(matrix, 0, 1, [1, 1]).best_weights == (67, 33)
    assert matrix.ocr_call_count < 0.25 * 101 * 200


def test_sweep_uses_min_errors_to_prune():
    min_errors = [image_index % 2 for image_index in range(200)]

    def count_errors(weights, image_index):
        return abs(weights[0] - 50) if image_index == 0 else min_errors[image_index]

    matrix = create_matrix(count_errors, 200, min_errors)
    assert sweep_pair(matrix, 0, 1, [1, 1]).best_weights == (50, 50)
    assert matrix.ocr_call_count < 0.05 * 101 * 200


def test_sweep_tie_selects_the_middle_of_the_longest_run():
    optimal_weights = {*range(30, 51), 80}
    matrix = create_matrix(lambda weights, _: int(weights[0] not in optimal_weights), 3)
    assert sweep_pair(matrix, 0, 1, [1, 1]).best_weights == (40, 60)


def test_sweep_tie_selects_the_cheaper_member():
    assert sweep_pair(create_matrix(lambda *_: 0, 3), 0, 1, [5, 2]).best_weights == (0, 100)


@given(st.lists(st.floats(0, 50, allow_subnormal=False), min_size=1, max_size=9).filter(lambda x: sum(x) > 0.01))
def test_round_weights_preserves_proportions(fractions):
    weights = round_weights(fractions)
    assert sum(weights) == 100
    assert weights == pytest.approx([100 * fraction / sum(fractions) for fraction in fractions], abs=1)


@pytest.fixture(scope="module")
def cost_limited_search():
    matrix = create_matrix(simulate_independent_members(8, 120), 120)
    results = search_weights(matrix, get_uniform_weights, [10] * 8, FusionSettings(), max_cost=30)
    return matrix, {result.stage: result.weights for result in results}


def test_each_stage_reduces_the_errors(cost_limited_search):
    matrix, weights_by_stage = cost_limited_search
    single_member_errors = matrix.evaluate_rows([expand_weights({member: 100}, 8) for member in range(8)]).sum(1)
    pair_errors, set_errors = matrix.evaluate_rows([weights_by_stage["pair"], weights_by_stage["set"]]).sum(1)
    assert set_errors < pair_errors < single_member_errors.min()


def test_set_respects_max_cost(cost_limited_search):
    _, weights_by_stage = cost_limited_search
    assert sorted(weights_by_stage["set"]) == [0, 0, 0, 0, 0, 33, 33, 34]


def test_ocr_selects_among_three_weights_near_the_surrogate_optimum():
    def get_fixed_weights(members):
        fractions = np.array([0.05, 0.3, 0.05, 0.6])[list(members)]
        return fractions / fractions.sum()

    matrix = create_matrix(lambda weights, _: abs(weights[3] - 78), 10)
    (result,) = search_weights(matrix, get_fixed_weights, [1] * 4, FusionSettings(most_members=2))
    assert result.weights == (0, 21, 0, 79)
    assert matrix.ocr_call_count == 3 * 10


def test_exhaustive_search_finds_the_best_pair():
    count_errors = simulate_independent_members(4, 20)
    matrix = create_matrix(count_errors, 20)
    results = search_weights(matrix, get_uniform_weights, [1] * 4, FusionSettings(exhaustive=True))
    *_, best_pair = (result for result in results if result.stage == "pair")
    all_weights = [
        expand_weights({first: weight, second: 100 - weight}, 4)
        for first, second in combinations(range(4), 2)
        for weight in range(101)
    ]
    expected = min(sum(count_errors(weights, image_index) for image_index in range(20)) for weights in all_weights)
    assert matrix.get_lower_bound(best_pair.weights) == expected
