"""The verdict compares the champion with the default model, whatever the error rates of the other baselines."""

import pytest

from textsr.evaluation.metrics import Score
from textsr.report.summary import ResultRow, RoundRow, Summary, add_test_results
from textsr.report.verdict import classify_outcome, format_verdict


def create_summary(champion_error):
    errors = {"trial": champion_error, "default-reader": 10, "RapidOCR": 20, "bicubic": 90}
    scores = {name: Score(errors=[count], lengths=[100], word_error=0) for name, count in errors.items()}
    return Summary(
        champion="trial",
        default_model="default-reader",
        dataset={"layout": "page", "splits": {"train": {"with_text": 4, "machine_read": 0}}},
        engine={},
        rows=add_test_results([ResultRow(name=name, kind="trial") for name in scores], scores, "default-reader"),
    )


@pytest.mark.parametrize(("champion_error", "expected"), [(5, "gain"), (10, "none"), (30, "loss")])
def test_outcome_is_relative_to_the_default_model(champion_error, expected):
    assert classify_outcome(create_summary(champion_error)) == expected


@pytest.mark.parametrize(
    ("champion_error", "expected"),
    [
        (5, "reduced the errors by 50 %"),
        (10, "found no improvement"),
        (30, "made the results worse"),
        (5, "75 % fewer errors than RapidOCR"),
        (20, "as many errors as RapidOCR"),
        (30, "50 % more errors than RapidOCR"),
    ],
)
def test_verdict_states_the_result(champion_error, expected):
    assert expected in format_verdict(create_summary(champion_error))


@pytest.mark.parametrize(
    ("champion_error", "baseline_error", "expected"),
    [(0.05, 11.82, "99.6 % fewer"), (11.81, 11.82, "0.1 % fewer"), (0, 11.82, "fewer"), (2, 0, "more")],
)
def test_ratio_is_never_rounded_to_all_or_none(champion_error, baseline_error, expected):
    summary, errors = create_summary(5), {"trial": champion_error, "RapidOCR": baseline_error}
    rows = [row.edited(test={"cer": errors.get(row.name, 10)}) for row in summary.rows]
    assert f"It makes {expected} errors than RapidOCR" in format_verdict(summary.edited(rows=rows))


def test_training_problem_comes_first():
    summary = create_summary(10).edited(training_problem="The machine was busy.")
    assert format_verdict(summary).startswith("The machine was busy. The search found no improvement")


def test_later_round_is_compared_with_the_previous_champion():
    first = RoundRow(index=1, image_counts={}, champion="old", test={"cer": 1})
    second = RoundRow(index=2, image_counts={}, champion="trial", test={"cer": 5}, initial_test={"cer": 8})
    verdict = format_verdict(create_summary(5).edited(rounds=[first, second]))
    assert "38 % fewer errors than the champion of round 1 (8.00 %)" in verdict
