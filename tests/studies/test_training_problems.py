"""The explanation of a search that could not train."""

import pytest

from textsr.budget import TimeBudget
from textsr.studies.training_problems import diagnose_training
from textsr.training.settings import LineSettings, TrainingDuration
from textsr.workspace.records import TrialRecord

BUDGET = TimeBudget(600, start_time=0, clock=lambda: 550)


def create_record(duration, **fields):
    settings = LineSettings(engine="rapidocr", recogniser_rate=1e-3)
    return TrialRecord(
        id="1", study="", variant="", settings=settings, duration=duration, evaluation_fractions=[1], **fields
    )


@pytest.mark.parametrize(
    ("cpu_seconds", "expected_reason"), [(6, "other processes left it 20 % of a core"), (29, "the budget left it 30 s")]
)
def test_few_steps_are_explained(cpu_seconds, expected_reason):
    record = create_record(
        TrainingDuration(seconds=30), steps=12, training_seconds=30, training_cpu_seconds=cpu_seconds
    )
    assert f"only 12 steps, because {expected_reason}" in diagnose_training([record], BUDGET)


@pytest.mark.parametrize(("duration", "steps"), [(TrainingDuration(seconds=30), 200), (TrainingDuration(steps=2), 2)])
def test_enough_steps_or_requested_steps_are_no_problem(duration, steps):
    assert diagnose_training([create_record(duration, steps=steps, training_seconds=30)], BUDGET) is None
