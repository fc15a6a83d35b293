"""What MLflow shows for a workspace's trials and results."""

import tarfile
from functools import partial

import pytest
from bs4 import BeautifulSoup
from support import ROOT, load_mlflow_runs

from textsr.data.dataset import Dataset
from textsr.report.plots import render_plots
from textsr.report.runs import create_trial_artifacts, create_trial_run, iter_result_runs
from textsr.report.summary import Summary, TrialRow
from textsr.report.tables import format_trials
from textsr.tracking.run_record import MetricUpdate
from textsr.tracking.run_writer import RunWriter
from textsr.workspace.records import CombinationRecord, MetricPoint
from textsr.workspace.workspace import Workspace

STORED_TRIAL_ID = "tune_ocr-942c40-001"


def create_point(step, **metrics):
    return MetricPoint(step=step, time=step, metrics=metrics)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    with tarfile.open(ROOT / "tests" / "released" / "format-2.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return Workspace(directory / "ws")


@pytest.fixture(scope="module")
def samples(workspace):
    return Dataset(workspace.dataset_file).load_scored_samples("validation")[:2]


@pytest.fixture(scope="module")
def trial(workspace, samples):
    return workspace.trial_store.load_record(STORED_TRIAL_ID).edited(
        id="study-009",
        kind="together",
        initial_metrics=create_point(0, cer=9),
        metric_history=(create_point(20, cer=4, loss=7), create_point(40, cer=5, loss=7)),
        loss_history=tuple(create_point(step, loss=100 / step) for step in (10, 20, 25, 40)),
        initial_texts={samples[0].id: f"{samples[0].text} <b>extra</b>"},
        best_texts={samples[0].id: samples[0].text},
    )


@pytest.fixture(scope="module")
def trial_run(workspace, trial, samples):
    """The client and the MLflow run of `trial`, which is written as it progresses, and again by a later search."""
    create_artifacts = partial(create_trial_artifacts, trial, workspace, samples)
    running_trial = trial.edited(state="running", metric_history=(), loss_history=trial.loss_history[:3])
    writer = RunWriter(workspace.directory, workspace.manifest.id)
    for record in (running_trial, trial):
        writer.write_run(create_trial_run(record, create_artifacts))
    writer.update_metrics(MetricUpdate(trial.id, {"test_cer": 6}))
    writer = RunWriter(workspace.directory, workspace.manifest.id)
    writer.write_run(create_trial_run(trial, create_artifacts))
    writer.update_metrics(MetricUpdate(trial.id, {"test_cer": 6}))
    client, runs = load_mlflow_runs(workspace.directory)
    return client, next(run for run in runs if run.data.tags["textsr.id"] == trial.id)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("checkpoint_cer", [(0, 9), (20, 4), (40, 5)]),
        ("loss", [(10, 10), (20, 5), (25, 4), (40, 2.5)]),
        ("test_cer", [(0, 6)]),
    ],
)
def test_trial_run_has_each_point_once(trial_run, name, expected):
    client, run = trial_run
    assert sorted((it.step, it.value) for it in client.get_metric_history(run.info.run_id, name)) == expected


def test_trial_kind_is_a_param(trial_run):
    assert trial_run[1].data.params["kind"] == "together"


def test_trial_samples_show_the_text_before_and_after(workspace, trial, samples):
    page = BeautifulSoup(create_trial_artifacts(trial, workspace, samples)["samples.html"], "html.parser")
    label, before, after = (cell.get_text() for cell in page.select("td"))
    assert samples[0].text.endswith(label)
    assert (before, after) == (f"{label} <b>extra</b>", label)


@pytest.fixture(scope="module")
def summary(workspace):
    summary = Summary.from_workspace(workspace)
    return summary.edited(champion="vote-755d2e", rows=[row.edited(test={"cer": 1.5}) for row in summary.rows])


def test_report_plots_the_curves_and_the_combination(summary, trial):
    combination = CombinationRecord(candidate_pool=("a", "b$"), best_pair=("a", "b$"), error_by_weight={0: 3, 100: 2})
    plots = render_plots(summary.edited(trials=[TrialRow.from_record(trial)], combination=combination))
    assert {"error_curves", "loss_curves", "combination_curve"} <= plots.keys()


def test_trial_table_shows_the_error_at_the_best_step(summary, trial):
    table = format_trials(summary.edited(trials=[TrialRow.from_record(trial.edited(best_step=40))]))
    assert table[trial.id]["Checkpoint error"] == "9.00 to 5.00"


def test_trials_get_their_test_scores(workspace, summary):
    assert MetricUpdate(STORED_TRIAL_ID, {"test_cer": 1.5}) in list(iter_result_runs(summary, workspace, "key", {}))


def test_champion_has_one_run_with_one_model_file(workspace, summary):
    (run,) = (run for run in iter_result_runs(summary, workspace, "key", {}) if summary.champion in run.name)
    artifacts = run.create_artifacts()
    assert artifacts.keys() == {"best.textsr", "report.html", "summary.json"}
    assert artifacts["best.textsr"] == workspace.champion_file.read_bytes()
