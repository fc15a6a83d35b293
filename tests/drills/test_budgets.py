"""Searches with a real time budget. Trials are sized from measured times, so the machine's load must not change."""

import pytest
from support import load_summary, run_textsr

pytestmark = pytest.mark.drill

BUDGET_SECONDS = 150


def test_search_ends_within_its_budget_and_a_later_call_adds_trials(tiny_dataset, tmp_path):
    def load_ended_trials():
        return [trial for trial in load_summary(tmp_path)["trials"] if trial["state"] in ("finished", "stopped")]

    run_textsr("search", tiny_dataset, "--out", tmp_path, "--budget", BUDGET_SECONDS)
    first_trials = load_ended_trials()
    assert first_trials
    assert load_summary(tmp_path)["seconds"]["wall"] < BUDGET_SECONDS

    run_textsr("search/tune_ocr.py", tiny_dataset, "--out", tmp_path, "--budget", 80)
    all_trials = load_ended_trials()
    assert len(all_trials) > len(first_trials)
    assert [trial for trial in first_trials if trial not in all_trials] == []
    assert len({trial["study"] for trial in all_trials}) == 1
