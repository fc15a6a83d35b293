#!/usr/bin/env python
"""Print Tables II to IV of Zhang, Liu and Xiong as Markdown, for the networks from `comparisons.py zhang`."""

import statistics
from pathlib import Path
from random import Random
from typing import Annotated, get_args

import torch
from typer import Option

from textsr.cli.script import run_script
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.evaluation.metrics import Score
from textsr.evaluation.significance import compare_scores
from textsr.export.onnx_editing import read_weights
from textsr.export.onnx_export import export_network
from textsr.fusion.error_matrix import WEIGHT_TOTAL
from textsr.fusion.weight_search import sweep_pair
from textsr.models.settings import Padding
from textsr.report.summary import format_gain
from textsr.searching.session import Search, open_search
from textsr.searching.settings import SearchSettings
from textsr.studies import presets
from textsr.studies.ensemble_scorer import EnsembleScorer


def score_on_test_split(search: Search, model_bytes: bytes) -> Score:
    """Score the enhancer `model_bytes`, in front of the search's engine, on the test split."""
    target = EvaluationTarget(search.leaderboard.create_enhancer_bundle(model_bytes))
    return search.evaluator.score_target(target, search.dataset.load_scored_samples("test"))


def print_row(name: str, *scores: Score) -> None:
    """Print the mean accuracy, MSSIM and PSNR of `scores` as a table row."""
    accuracy, mssim, psnr = (
        statistics.mean(score.to_metrics()[key] for score in scores) for key in ("accuracy", "mssim", "psnr")
    )
    print(f"| {name} | {accuracy:.2f} | {mssim:.4f} | {psnr:.2f} |", flush=True)


def print_padding_table(search: Search, model_bytes: bytes) -> None:
    """Print Table II: the network `model_bytes` with each padding method."""
    weights = {name: torch.from_numpy(array) for name, array in read_weights(model_bytes).items()}
    for padding in get_args(Padding):
        settings = presets.zhang("none").model.edited(padding=padding)
        print_row(f"padding: {padding}", score_on_test_split(search, export_network(settings, weights, padding)))


def print_combination_table(search: Search, networks: dict[str, bytes], line_count: int | None) -> None:
    """Print Table IV: the best weighted average of two `networks`, found on `line_count` training lines.

    The two are those whose validation errors differ most; the paper selects them by their test errors.
    """
    leaderboard = search.leaderboard
    candidates = [
        leaderboard.register_candidate(name, "trial", leaderboard.create_enhancer_bundle(model_bytes))
        for name, model_bytes in networks.items()
    ]
    best, *_, worst = sorted(candidates, key=lambda candidate: candidate.validation.cer)
    samples = search.dataset.load_scored_samples("train")
    samples = Random(0).sample(samples, line_count or len(samples))
    scorer = EnsembleScorer(search.evaluator, [networks[best.name], networks[worst.name]], samples)
    matrix = scorer.create_error_matrix(len(samples))
    weights_by_name = {best.name: (WEIGHT_TOTAL, 0), worst.name: (0, WEIGHT_TOTAL)}
    matrix.evaluate_rows(list(weights_by_name.values()))
    best_weights = sweep_pair(matrix, 0, 1, [1, 1]).best_weights
    weights_by_name[f"combined, {best_weights}"] = best_weights
    scores = {
        name: score_on_test_split(search, scorer.export_ensemble(weights)) for name, weights in weights_by_name.items()
    }
    for name, weights in weights_by_name.items():
        training_accuracy = 100 - 100 * matrix.get_lower_bound(weights) / scorer.count_characters(len(samples))
        gain = format_gain(compare_scores(scores[name], scores[best.name]))
        print(f"| {name} | {training_accuracy:.2f} | {scores[name].accuracy:.2f} | {gain} |")


def print_tables(
    settings: SearchSettings,
    network_directory: Annotated[Path, Option("--networks", help="The directory of ONNX files.")],
    line_count: Annotated[int | None, Option("--lines", help="Training lines for the sweep.  [default: all]")] = None,
) -> None:
    def load_networks(weighting: str) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in sorted(network_directory.glob(f"{weighting}-*.onnx"))}

    with open_search(settings.edited(shipped=False, budget="1d")) as search:
        test_samples = search.dataset.load_scored_samples("test")
        for name in ("bicubic", "original"):
            print(name, search.evaluator.score_target(search.calibration.baselines[name], test_samples).to_metrics())
        print_padding_table(search, load_networks("none")["none-0"])
        for weighting in ("square", "linear", "sqrt"):
            networks = load_networks(weighting)
            scores = {name: score_on_test_split(search, model_bytes) for name, model_bytes in networks.items()}
            for name, score in scores.items():
                print_row(name, score)
            print_row(f"{weighting}, mean", *scores.values())
        print_combination_table(search, load_networks("sqrt"), line_count)


if __name__ == "__main__":
    run_script(print_tables)
