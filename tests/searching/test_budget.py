"""`TimeBudget`, on a fake clock."""

import math

import pytest

from textsr.budget import BUDGET_FRACTIONS, CostModel, TimeBudget, VariantTiming, compute_makespan
from textsr.errors import TextsrError

GRID_TIMINGS = [VariantTiming(setup_seconds=1, evaluation_seconds=2, step_seconds=0.05)] * 4


class FakeClock:
    now = 0.0

    def __call__(self):
        return self.now


def create_budget(total_seconds, slowdown=1.0):
    cost_model = CostModel({"tesserocr": slowdown, "rapidocr": 1.5 * slowdown}, 3e-6 * slowdown, 350_000, 126_000)
    return TimeBudget(total_seconds, start_time=0, clock=FakeClock(), cpu_count=2, cost_model=cost_model)


def test_check_remaining_time_accepts_work_that_fits_and_suggests_a_budget_otherwise():
    budget = create_budget(60)
    budget.clock.now = 30
    budget.check_remaining_time(15, "2 trials")
    with pytest.raises(TextsrError, match=r"too short for 9 trials: 100 s .* 17 s remain\. Use --budget 4m"):
        budget.check_remaining_time(100, "9 trials")


def test_waiting_for_nodes_extends_the_deadline():
    budget = create_budget(60)
    deadline = budget.deadline
    budget.node_wait_seconds = 100
    assert budget.deadline == deadline + 100


def test_slower_machine_reserves_more_test_time():
    fast_budget, slow_budget = create_budget(600, 0.3), create_budget(600, 3)
    assert fast_budget.reserve_test_time(2, 8) == slow_budget.reserve_test_time(20, 8) == 0
    assert fast_budget.finalization_seconds < slow_budget.finalization_seconds


def test_test_split_that_exceeds_its_limit_extends_the_budget_and_leaves_time_to_train():
    budget = create_budget(600)
    assert budget.reserve_test_time(2, 1000) > 600
    budget.clock.now = budget.estimate_wall_seconds(2, 1000)
    assert budget.remaining_seconds > 0.9 * (1 - BUDGET_FRACTIONS["test"]) * 600


@pytest.mark.parametrize(("now", "expected"), [(0, True), (595, False)])
def test_stage_fits_only_before_the_deadline(now, expected):
    budget = create_budget(600)
    budget.clock.now = now
    assert budget.fits_budget("extra", 1, 8) is expected


@pytest.mark.parametrize(("min_fusion_seconds", "expected_seconds"), [(2, 6), (40, 40), (300, 0)])
def test_fusion_gets_time_only_if_its_limit_is_sufficient(min_fusion_seconds, expected_seconds):
    assert create_budget(600).estimate_fusion_seconds(min_fusion_seconds) == expected_seconds


@pytest.mark.parametrize(("now", "expected_seconds"), [(500, 87), (577, 30), (623, 0)])
def test_reserve_is_restored_within_a_limit(now, expected_seconds):
    budget = create_budget(600)
    budget.clock.now = now
    budget.restore_reserve(30)
    assert budget.remaining_seconds == pytest.approx(expected_seconds)


@pytest.mark.parametrize(("total_seconds", "expected_count"), [(60, 1), (1200, 3)])
def test_grid_uses_fewer_seeds_if_overhead_would_dominate(total_seconds, expected_count):
    assert create_budget(total_seconds).size_grid(GRID_TIMINGS, 2, [3, 2, 1], None).seed_count == expected_count


def test_grid_steps_fill_the_available_time():
    budget = create_budget(1200)
    steps = budget.size_grid(GRID_TIMINGS, 2, [3], None).steps
    durations = [timing.estimate_trial_seconds(steps) for timing in GRID_TIMINGS] * 3
    assert compute_makespan(durations, 2) == pytest.approx(budget.grid_seconds, abs=5)
    assert budget.count_affordable_seeds(GRID_TIMINGS, 2, steps) == 3


def test_unlimited_budget_allows_all_work():
    budget = create_budget(math.inf)
    assert budget.reserve_test_time(100, 8) == 0
    assert budget.fits_budget("extra", 1e6, 8)
