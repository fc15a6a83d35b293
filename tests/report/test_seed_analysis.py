import pytest

from textsr.evaluation.metrics import Score
from textsr.report.seed_analysis import analyze_seed_grid
from textsr.training.settings import TrainingDuration, TrainSettings
from textsr.workspace.records import Candidate, StudyRecord, TrialRecord


def create_finished_trial(variant, seed, error_count):
    score = Score(errors=[error_count], lengths=[1000], word_error=0)
    return TrialRecord(
        id=f"{variant}{seed}",
        study="grid",
        variant=variant,
        settings=TrainSettings(seed=seed),
        duration=TrainingDuration(steps=9),
        evaluation_fractions=(1,),
        state="finished",
        best_candidate=Candidate(name=variant, kind="trial", file="", key="", cost=1, validation=score),
    )


@pytest.mark.parametrize(
    ("errors_by_variant", "expected"),
    [
        (
            {"a": [50, 60, 70], "b": [61, 70, 80]},
            "a has the lowest error rate, 6.00 %, and is significantly better than every other",
        ),
        (
            {"a": [50, 60], "b": [53, 59], "c": [90, 99]},
            "better than c. There are not enough seeds to distinguish it from b",
        ),
        ({"a": [50], "b": [90]}, "not enough seeds to distinguish it from any other"),
        ({"a": [50, 10], "b": [90]}, "with 1 seed of"),
        ({"a": [50], "b": [90]}, "1 of the 2 networks beat bicubic"),
    ],
)
def test_verdict_claims_only_significant_differences(errors_by_variant, expected):
    """Each variant has one error count per seed, in 1,000 characters."""
    trials = [
        create_finished_trial(variant, seed, error_count)
        for variant, error_counts in errors_by_variant.items()
        for seed, error_count in enumerate(error_counts)
    ]
    study = StudyRecord(id="grid", name="grid", settings={}, steps=9)
    assert expected in analyze_seed_grid(study, trials, {"bicubic": 8}).verdict
