"""Successive halving and the planner of a tuning study, with simulated trials on a fake clock."""

import heapq
import math
from collections import Counter
from random import Random

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from textsr.budget import TRIAL_OVERHEAD_SECONDS
from textsr.data.dataset import Dataset
from textsr.data.settings import RenderSettings
from textsr.evaluation.evaluator import EvaluationContext, LocalEvaluator
from textsr.models.settings import ModelSettings
from textsr.ocr.settings import OcrSettings
from textsr.studies.halving import EvaluationTimes, HalvingBudget, RungResult, select_survivors
from textsr.studies.pixel_space import PixelSpace
from textsr.studies.search_space import SearchSpace
from textsr.studies.settings import SpaceSettings
from textsr.studies.trial_planner import OptunaPlanner
from textsr.trials.settings import TrialSettings
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.records import MetricPoint, StudyRecord
from textsr.workspace.workspace import Workspace

# One core's seconds for two and for eight typewritten pages.
EVALUATION_TIMES = {"rapidocr": EvaluationTimes(5.5, 22), "textsr": EvaluationTimes(1.8, 7)} | dict.fromkeys(
    ("enhancer", "together", "tesseract", "pixels"), EvaluationTimes(4, 16)
)
STEPS_PER_SECOND = 2


@pytest.fixture(scope="module")
def space(tiny_dataset, tmp_path_factory):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space_settings = SpaceSettings(starts=("fast",), kinds=("rapidocr", "textsr", "enhancer", "together", "tesseract"))
    evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
    engines = "tesserocr", "rapidocr", "textsr"
    leaderboard = Leaderboard(Workspace(tmp_path_factory.mktemp("workspace")), evaluator, [], engines)
    models = {"fast": ModelSettings(target="clean")}
    pixel_space = PixelSpace(space_settings, Dataset(tiny_dataset), RenderSettings(), models, False, True, max)
    return SearchSpace(space_settings, leaderboard, pixel_space, has_lines=True)


class SimulatedStudy:
    """Acts as the launcher, the store and the monitor of a planner, and runs each rung in its estimated time."""

    def __init__(self, space, seconds, slot_count=2, records=(), **trial_settings):
        self.now = 0.0
        self.records = {record.id: record for record in records}
        self.settings, self.evaluator = TrialSettings(**trial_settings), space.leaderboard.evaluator
        self.store = self.monitor = self
        self._slot_count, self._end_times = slot_count, []
        budget = HalvingBudget(lambda: self.now, 0, seconds, slot_count, 900, EVALUATION_TIMES)
        self._planner = OptunaPlanner(self, StudyRecord(id="study", name="study", settings={}), space, budget, [])

    def load_trials(self, study):
        return list(self.records.values())

    def load_record(self, trial_id):
        return self.records[trial_id]

    def end_trial(self, trial_id, state):
        assert self.records[trial_id].state in ("finished", "waiting")

    def stop_trial(self, record):
        self.records[record.id] = record.edited(state="stopped")

    def start_trial(self, record, curve_samples):
        assert list(record.evaluation_fractions) == sorted(record.evaluation_fractions)
        total_seconds = record.duration.seconds or record.duration.steps / STEPS_PER_SECOND
        evaluation_count = len(record.evaluation_fractions) - len(record.metric_history)
        screening_seconds, validation_seconds = EVALUATION_TIMES[record.kind]
        seconds = (
            TRIAL_OVERHEAD_SECONDS + total_seconds - record.training_seconds + evaluation_count * screening_seconds
        )
        seconds += validation_seconds - screening_seconds if record.is_last_rung else 0
        steps = round(total_seconds * STEPS_PER_SECOND)
        point = MetricPoint(step=steps, time=0, metrics={"cer": Random(record.id).uniform(2, 3)})
        self.records[record.id] = record.edited(
            state="finished" if record.is_last_rung else "waiting",
            steps=steps,
            training_seconds=total_seconds,
            metric_history=(*record.metric_history, *[point] * evaluation_count),
        )
        heapq.heappush(self._end_times, (self.now + seconds, record.id))

    def run_rungs(self, max_rung_count=math.inf):
        """Run until the planner has no work, or until `max_rung_count` rungs have ended, and return the records."""
        ended_count = 0
        while ended_count < max_rung_count:
            while len(self._end_times) < self._slot_count and self._planner.start_next_trial():
                pass
            if not self._end_times:
                break
            self.now, trial_id = heapq.heappop(self._end_times)
            self._planner.finish_trial(trial_id, False)
            ended_count += 1
        return list(self.records.values())


def test_five_minutes_of_tuning_hold_eight_trials_and_a_long_one_of_each_recognizer(space):
    records = SimulatedStudy(space, 300).run_rungs()
    assert len(records) >= 8
    assert Counter(record.state for record in records)["stopped"] >= 3
    survivors = {record.kind: record for record in records if record.rung}
    assert survivors.keys() == {"rapidocr", "textsr"}
    assert min(record.training_seconds for record in survivors.values()) > 140


def test_optuna_samples_augmentation_and_the_prior_weight(space):
    records = [record for record in SimulatedStudy(space, 1300).run_rungs() if record.kind == "textsr"]
    assert len({record.settings.augmentation for record in records}) > 1
    assert len({record.prior_weight for record in records}) > 2


def test_longer_bracket_has_an_intermediate_rung(space):
    records = SimulatedStudy(space, 1300).run_rungs()
    assert {(record.rung, record.state) for record in records} >= {(0, "stopped"), (1, "stopped"), (2, "finished")}


@settings(max_examples=8)
@given(st.integers(150, 2500), st.integers(1, 3))
def test_every_trial_ends_and_the_time_is_used(space, seconds, slot_count):
    study = SimulatedStudy(space, seconds, slot_count)
    assert all(record.has_ended for record in study.run_rungs())
    assert study.now == pytest.approx(seconds, rel=0.03)


@pytest.mark.parametrize("trial_settings", [{"trials": 11}, {"trials": 11, "steps": 40}])
def test_requested_number_of_trials_runs(space, trial_settings):
    records = SimulatedStudy(space, 3000, **trial_settings).run_rungs()
    assert len(records) == 11
    assert {record.state for record in records} == {"finished", "stopped"}


def test_without_a_budget_every_trial_takes_all_steps(space):
    records = SimulatedStudy(space, math.inf, trials=9, steps=8).run_rungs()
    assert [(record.state, record.steps) for record in records] == [("finished", 8)] * 9


def test_resumed_study_decides_on_the_trials_that_were_waiting(space):
    interrupted_records = SimulatedStudy(space, 300).run_rungs(max_rung_count=3)
    assert "waiting" in {record.state for record in interrupted_records}
    assert all(record.has_ended for record in SimulatedStudy(space, 300, records=interrupted_records).run_rungs())


@pytest.mark.parametrize(
    ("results", "expected_ids"),
    [
        ([("a1", "a", 2.0, False), ("a2", "a", 2.1, False), ("b1", "b", 3.0, False)], ["a1", "b1"]),
        ([("a1", "a", 7.8, False), ("a2", "a", 8.1, False), ("b1", "b", 13.5, False)], ["a1", "a2"]),
        ([("a1", "a", 2.0, False), ("a2", "a", 2.05, True), ("a3", "a", 1.5, False)], ["a3", "a2"]),
        ([("a1", "a", 2.0, False, False), ("a2", "a", 2.5, True, False)], ["a2", "a1"]),
    ],
    ids=["kinds take turns", "a kind far behind", "initial parameters win a near tie", "no trial improves"],
)
def test_select_survivors(results, expected_ids):
    assert select_survivors([RungResult(*result) for result in results], 2) == expected_ids
