#!/usr/bin/env python
"""Train the models that docs/results.md compares, without Ray or Tesseract.

Each is written as ONNX, for `textsr evaluate` to score. Datasets come from `textsr import`.
"""

import argparse
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import shipped

from textsr.data.dataset import Dataset
from textsr.data.training_pairs import load_training_pairs
from textsr.export.onnx_export import export_network
from textsr.studies import presets
from textsr.training.device import get_default_device
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import OptimiserSettings, TrainingDuration, TrainSettings
from textsr.utils.concurrency import get_cpu_count
from textsr.utils.files import write_atomically

MAX_TRAINING_PIXELS = 10**7  # per dataset


@dataclass(frozen=True)
class TrainingRun:
    """The training of one network. Each stage starts from the weights of the previous one."""

    name: str
    stages: list[tuple[TrainSettings, TrainingDuration]]


def plan_ablation_runs(options: argparse.Namespace) -> Iterator[TrainingRun]:
    """Yield variants of the `fast` model's two stages, on synthetic lines and with batches sized for a CPU."""
    durations = [TrainingDuration(steps=options.steps), TrainingDuration(steps=options.steps // 4)]
    for seed in range(3):
        first_stage, second_stage = (
            shipped.create_stage_settings("fast", options.assets, 0, learning_rate, 10 * seed + stage_index).edited(
                rendered={"pixels": 16_384, "lines": 1}
            )
            for stage_index, learning_rate in enumerate((2.5e-3, 6e-4))
        )
        faithful = {"model": {"target": "faithful"}, "loss": {"pixel": "l1"}}
        weighted = {"loss": {"weighting": "sqrt"}}
        variants = {
            "recogniser": (first_stage, second_stage.edited(loss={"recogniser": shipped.RECOGNIZER_LOSS_WEIGHT})),
            "faithful": (first_stage.edited(**faithful), second_stage.edited(**faithful)),
            "clean": (first_stage, second_stage),
            "weighted": (first_stage.edited(**weighted), second_stage.edited(**weighted)),
        }
        for name, stages in variants.items():
            yield TrainingRun(f"{name}-{seed}", list(zip(stages, durations, strict=True)))


def plan_zhang_runs(options: argparse.Namespace) -> Iterator[TrainingRun]:
    """Yield the twelve networks of Zhang et al., and the unweighted MSE network of their Table II.

    The paper's SGD makes little progress in a few thousand steps, so a shortened schedule uses Muon.
    """
    duration = TrainingDuration(steps=options.steps)
    for weighting in presets.WEIGHTINGS:
        settings = presets.zhang(weighting)
        if options.steps < presets.ZHANG_STEPS:
            settings = settings.edited(optimiser=OptimiserSettings(), patches={"batch": 16})
        for seed in range(1 if weighting == "none" else presets.ZHANG_SEEDS):
            yield TrainingRun(f"{weighting}-{seed}", [(settings.edited(seed=seed), duration)])


def plan_gan_runs(options: argparse.Namespace) -> Iterator[TrainingRun]:
    """Yield both GANs and a VDSR baseline. A short run needs a longer MSE phase than the paper's 1/11 of the steps."""
    duration = TrainingDuration(steps=options.steps)
    for name, create_preset in {"document": presets.document_gan, "srgan": presets.srgan}.items():
        settings = presets.with_features(create_preset(4, 1), "recogniser", None).edited(
            gan={"begins": 0.75, "rounds": 1}, optimiser={"rate": 5e-4}
        )
        yield TrainingRun(name, [(settings, duration)])
    settings = presets.zhang("none", 4).edited(optimiser=presets.small("none").optimiser, patches={"size": (64, 64)})
    yield TrainingRun("vdsr", [(settings, duration)])


def train_network(run: TrainingRun, options: argparse.Namespace) -> None:
    """Train `run` and export it to `options.out`. A GAN is also exported at the end of its MSE phase."""
    pairs = [pair for path in options.data for pair in load_training_pairs(Dataset(path), MAX_TRAINING_PIXELS)]
    weights = None
    for settings, duration in run.stages:
        trainer = PixelTrainer(
            settings,
            duration,
            pairs,
            device=get_default_device(),
            weights=weights,
            language_file=options.language_file.read_bytes(),
        )
        checkpoints = [(f"{run.name}-mse", settings.gan.begins)] if settings.gan else []
        for name, progress in [*checkpoints, (run.name, 1)]:
            loss = trainer.train_until(progress)
            weights = trainer.model.state_dict()
            write_atomically(options.out / f"{name}.onnx", export_network(settings.model, weights, name))
            print(f"{name}: {trainer.step} steps in {trainer.elapsed_seconds:.1f} s, loss {loss:.5f}", flush=True)
        trainer.close()


def main() -> None:
    studies = {"ablation": plan_ablation_runs, "zhang": plan_zhang_runs, "gan": plan_gan_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path, nargs="*")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--language-file", type=Path, required=True)
    parser.add_argument("--assets", type=Path, default=Path("assets"))
    parser.add_argument("--at-once", dest="process_count", type=int, default=4, help="networks to train concurrently")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="a subset of the study's networks, such as sqrt-0")
    options = parser.parse_args()
    runs = {run.name: run for run in studies[options.study](options)}
    unknown_names = set(options.only or ()) - runs.keys()
    if unknown_names:
        parser.error(f"no network is named {min(unknown_names)}; choose from {', '.join(runs)}")
    os.environ["OMP_NUM_THREADS"] = str(max(1, get_cpu_count() // options.process_count))
    start_time = time.perf_counter()
    with ProcessPoolExecutor(options.process_count, get_context("spawn")) as executor:
        futures = [executor.submit(train_network, runs[name], options) for name in options.only or runs]
        for future in futures:
            future.result()
    print(f"{options.study}: {time.perf_counter() - start_time:.1f} s in total")


if __name__ == "__main__":
    main()
