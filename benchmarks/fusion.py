"""Fusion of twelve small networks from a seed grid, on ICDAR's training lines and with an empty prediction cache."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from harness import BenchmarkConfig, run_command

from textsr.data.dataset import Sample
from textsr.enhancement.enhancer import Enhancer
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.fusion.error_matrix import WEIGHT_TOTAL, Weights
from textsr.fusion.weight_search import FusionSettings, expand_weights, search_weights, sweep_pair
from textsr.imaging.transforms import Pixels
from textsr.ocr.pool import EnginePool
from textsr.searching.session import Search, open_search
from textsr.searching.settings import SearchSettings
from textsr.studies.ensemble_scorer import EnsembleScorer
from textsr.utils.concurrency import map_in_threads
from textsr.workspace.records import Candidate

_PAIR_COUNT = 3
_TIMED_LINE_COUNT = 100  # the time of the pytesseract loop is extrapolated from this many lines


@contextmanager
def open_grid_copy(config: BenchmarkConfig) -> Iterator[tuple[Search, list[Candidate], list[Sample]]]:
    """Yield a search on a copy of the seed grid, its networks sorted by validation error, and the training lines."""
    grid_directory = config.cache_directory / "vdsr-seeds"
    if not grid_directory.exists():
        script = Path(__file__).parent.parent / "search" / "vdsr_seeds.py"
        run_command(sys.executable, script, config.load_icdar().path, "--out", grid_directory, "--budget", "10m")
    copy_directory = Path(tempfile.mkdtemp(dir=config.temporary_directory), "workspace")
    shutil.copytree(grid_directory, copy_directory, ignore=shutil.ignore_patterns("mlflow.db", "artifacts"))
    with open_search(SearchSettings(out=copy_directory, budget=600)) as search:
        search.monitor.tracker.close()  # otherwise it would copy the trials to MLflow during the timing
        samples = search.dataset.load_scored_samples("train")
        Random(0).shuffle(samples)
        yield search, [model for model in search.leaderboard.list_candidates() if model.kind == "trial"], samples


def run_weight_search(
    search: Search, candidates: list[Candidate], samples: list[Sample]
) -> tuple[EnsembleScorer, dict[str, Weights], float]:
    """Fuse `candidates`, and return the scorer, the best weights by stage, and the wall time including inference."""
    start_time = time.perf_counter()
    enhancers = [search.workspace.load_bundle(candidate).enhancer_bytes for candidate in candidates]
    scorer = EnsembleScorer(search.evaluator, enhancers, samples)
    costs = [candidate.cost for candidate in candidates]
    steps = search_weights(scorer.create_error_matrix(len(samples)), scorer.optimize_weights, costs, FusionSettings())
    return scorer, {step.stage: step.weights for step in steps}, time.perf_counter() - start_time


def describe_test_result(search: Search, scorer: EnsembleScorer, weights: Weights) -> str:
    """Score the ensemble with `weights` on the test split, and format the result."""
    target = EvaluationTarget(search.leaderboard.create_enhancer_bundle(scorer.export_ensemble(weights)))
    score = search.evaluator.score_target(target, search.dataset.load_scored_samples("test"))
    return f"{weights}, test CER {score.cer:.2f}"


def measure_seconds_per_line(engine: EnginePool, images: list[Pixels]) -> float:
    """Return the wall time per image for `engine` to recognize `images` on all cores."""
    start_time = time.perf_counter()
    list(map_in_threads(lambda image: engine.recognize_lines(image, "line"), images))
    return (time.perf_counter() - start_time) / len(images)


def measure_set_fusion(config: BenchmarkConfig) -> None:
    """Print the time to fuse all networks, and the test error after each stage."""
    with open_grid_copy(config) as (search, candidates, samples):
        scorer, weights_by_stage, seconds = run_weight_search(search, candidates, samples)
        print(f"{len(candidates)} models, {len(samples)} lines: {seconds:.0f} s")
        single_weights = expand_weights({0: WEIGHT_TOTAL}, len(candidates))
        for stage, weights in ({"best single": single_weights} | weights_by_stage).items():
            print(f"  {stage}: {describe_test_result(search, scorer, weights)}", flush=True)


def measure_pair_fusion(config: BenchmarkConfig) -> None:
    """Compare the surrogate search with a pytesseract loop over all weights, whose time excludes enhancement.

    The pairs are the first and second networks by validation error, the third and fourth, and so on.
    """
    with open_grid_copy(config) as (search, candidates, samples):
        for index in range(0, 2 * _PAIR_COUNT, 2):
            scorer, weights_by_stage, seconds = run_weight_search(search, candidates[index : index + 2], samples)
            enhancer = Enhancer(scorer.export_ensemble((50, 50)))
            images = [enhancer(sample.lr_image) for sample in samples[:_TIMED_LINE_COUNT]]
            engine = EnginePool(search.settings.ocr.edited(engine="pytesseract"))
            loop_seconds = measure_seconds_per_line(engine, images) * (WEIGHT_TOTAL + 1) * len(samples)
            pair_result = describe_test_result(search, scorer, weights_by_stage["pair"])
            print(f"surrogate search: {pair_result}; {seconds:.1f} s")
            print(f"  pytesseract loop, extrapolated: {loop_seconds:.0f} s; {loop_seconds / seconds:.0f}x")
            sweep_weights = sweep_pair(scorer.create_error_matrix(len(samples)), 0, 1, [1, 1]).best_weights
            print(f"  exhaustive sweep: {describe_test_result(search, scorer, sweep_weights)}", flush=True)
