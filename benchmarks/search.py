"""The CPU utilization of a search, and a comparison of Optuna and ASHA with random search."""

import shutil
import statistics
import time

from harness import TEXTSR_COMMAND, BenchmarkConfig, run_command

from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator
from textsr.ocr.settings import OcrSettings
from textsr.report.summary import Summary
from textsr.searching.session import open_search
from textsr.searching.settings import SearchSettings
from textsr.utils.concurrency import get_cpu_count
from textsr.workspace.workspace import Workspace

SEEDS = range(3)
SAMPLER_SPACES = {"Optuna and ASHA": {}, "random": {"sampler": "random", "early_stopping": False}}
_STUDY_SECONDS = 150
_WINDOW_TRIAL_COUNT = 20


def measure_core_utilization(config: BenchmarkConfig) -> None:
    """Print each activity's fraction of the core time of a whole `textsr search` command on an imported dataset."""
    dataset_path, output_directory = config.load_icdar().path, config.cache_directory / "five-minutes"
    shutil.rmtree(output_directory, ignore_errors=True)
    wall_seconds, _ = run_command(*TEXTSR_COMMAND, "search", dataset_path, "--out", output_directory, "--budget", "5m")
    summary = Summary.from_workspace(Workspace(output_directory))
    ocr_seconds = sum(trial.ocr_seconds for trial in summary.trials) + summary.seconds["pool_ocr"]
    scoring_seconds = sum(trial.scoring_seconds for trial in summary.trials) + summary.seconds["pool_scoring"]
    seconds_by_activity = {
        "training steps": sum(trial.training_seconds for trial in summary.trials),
        "OCR": ocr_seconds,
        "preprocessing for evaluation": scoring_seconds - ocr_seconds,
    }
    print(f"{wall_seconds:.0f} s on {get_cpu_count()} cores, {len(summary.trials)} trials")
    for activity, seconds in seconds_by_activity.items():
        print(f"{activity}: {seconds / wall_seconds / get_cpu_count():.1%}")


def measure_driver_overhead(config: BenchmarkConfig) -> None:
    """Print the driver's CPU time per trial, including the MLflow thread, over 200 very short trials."""
    output_directory = config.temporary_directory / "many-trials"
    settings = SearchSettings(out=output_directory, trials=200, steps=3, budget=3600, shipped=False).edited(
        source=config.icdar_archive,
        data={"most_scored": 4},
        training_pixels=20_000,
        space={
            "kinds": ["pixels"],
            "starts": ["scratch"],
            "networks": ["compact"],
            "targets": ["faithful"],
            "recogniser": (0, 0),
            "early_stopping": False,
        },
    )
    start_times: dict[int, float] = {}  # the driver's CPU time at the start of each trial, numbered from 1
    with open_search(settings) as search:
        start_trial = search.monitor.start_trial

        def start_timed_trial(record: object) -> None:
            start_times[len(start_times) + 1] = time.process_time()
            start_trial(record)

        search.monitor.start_trial = start_timed_trial
        search.tune()
    for center in (20, 100, 190):
        first, last = center - _WINDOW_TRIAL_COUNT // 2, center + _WINDOW_TRIAL_COUNT // 2
        milliseconds = 1000 * (start_times[last] - start_times[first]) / _WINDOW_TRIAL_COUNT
        print(f"trials {first} to {last}: {milliseconds:.0f} ms per trial")


def run_sampler_studies(config: BenchmarkConfig, seed: int) -> Workspace:
    """Run one study per sampler, with equal budgets that start after the baselines are scored."""
    workspace = Workspace(config.cache_directory / f"tuned-{seed}")
    for space in list(SAMPLER_SPACES.values())[len(workspace.load_studies()) :]:
        dataset_path = config.load_icdar().path
        settings = SearchSettings(source=dataset_path, out=workspace.directory, seed=100 * seed, budget=3600)
        with open_search(settings.edited(space=space, ocr={"engine": "tesserocr"})) as search:
            search.budget.total_seconds = _STUDY_SECONDS + search.budget.finalization_seconds
            search.budget.start_time = time.time()
            search.tune()
    return workspace


def compare_samplers(config: BenchmarkConfig) -> None:
    """Print the validation and test CER of the trial with the lowest validation CER in each study."""
    evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
    test_samples = config.load_icdar().load_scored_samples("test")
    cer_pairs: dict[str, list[tuple[float, float]]] = {name: [] for name in SAMPLER_SPACES}
    for seed in SEEDS:
        workspace = run_sampler_studies(config, seed)
        for study in workspace.load_studies().values():
            name = next(name for name, space in SAMPLER_SPACES.items() if space == study.settings["space"])
            candidates = [
                trial.best_candidate
                for trial in workspace.trial_store.load_records()
                if trial.study == study.id and trial.best_candidate
            ]
            best_candidate = min(candidates, key=lambda candidate: candidate.validation.cer)
            validation_cer = best_candidate.validation.cer
            test_cer = evaluator.score_target(EvaluationTarget(workspace.load_bundle(best_candidate)), test_samples).cer
            cer_pairs[name].append((validation_cer, test_cer))
            print(
                f"seed {seed}, {name}: {len(candidates)} trials, "
                f"CER {validation_cer:.2f} on validation, {test_cer:.2f} on test"
            )
    for name, pairs in cer_pairs.items():
        validation_cer, test_cer = map(statistics.mean, zip(*pairs, strict=True))
        print(f"mean, {name}: CER {validation_cer:.2f} on validation, {test_cer:.2f} on test")
