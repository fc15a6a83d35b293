#!/usr/bin/env python
"""Run the studies on a GPU under Ray, and write their figures to OUT/figures.json: `make gpu-check`.

The exit status is 1 if there is no usable GPU, a command fails, or a trial fails or trains on another device.
"""

import argparse
import json
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from textsr.data.dataset import Dataset
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator
from textsr.ocr.tesseract.languages import find_language_files
from textsr.report.summary import Summary
from textsr.utils.concurrency import get_cpu_count
from textsr.utils.files import write_atomically
from textsr.version import __version__
from textsr.workspace.workspace import Workspace

CHECKOUT_DIRECTORY = Path(__file__).resolve().parent.parent
PAPER_PSNR_DB = 31.97  # Table III of Zhang, Liu and Xiong (2017): the mean of four seeds with the sqrt weighting
PAPER_STEP_NAME = "vdsr-paper"
TINY_CONFIG = "cluster.cpus = 1\ncluster.gpus_per_trial = 0\ndata.most_scored = 3\n"


@dataclass(frozen=True)
class CheckStep:
    """One run of a script in search/.

    Attributes:
        script: The script's file name.
        options: Its options at every size.
        gpu_options: Its further options on a GPU.
        tiny_options: Its further options with --tiny.
        config: The TOML settings at every size.
        is_job: Whether the script runs through `ray job submit`, instead of on an embedded Ray.
    """

    script: str
    options: str
    gpu_options: str
    tiny_options: str
    config: str = ""
    is_job: bool = False


STEPS = {
    "vdsr-job": CheckStep("vdsr_seeds.py", "--engine tesserocr", "--seeds 2 --steps 1000", "--trials 1", is_job=True),
    # The recognizer's features replace VGG19's, so that the full-size GANs need no download.
    "gan-variants": CheckStep(
        "gan_variants.py",
        "--engine tesserocr --features recogniser --seeds 1",
        "--steps 220",
        "--variant narrow-document",
    ),
    # There are more trials than workers, so each worker runs several trials in one process.
    "tuning": CheckStep("tune_ocr.py", "", "--trials 12 --steps 200", "--trials 2", "cluster.most_concurrent = 2\n"),
    PAPER_STEP_NAME: CheckStep("vdsr_seeds.py", "--engine tesserocr --paper --weighting sqrt --seeds 1", "", ""),
}


def describe_gpu() -> str:
    """Return the name of the GPU and PyTorch's version, or exit if PyTorch cannot train on a GPU."""
    import torch

    from textsr.training.device import diagnose_gpu

    if problem := diagnose_gpu():
        sys.exit(f"gpu-check needs a GPU, and this machine has no usable one: {problem}.")
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"


@contextmanager
def run_local_head() -> Iterator[str]:
    """Run the head of `make cluster` during the block, and yield the address for `ray job submit`."""
    command = [sys.executable, CHECKOUT_DIRECTORY / "clusters" / "local.py"]
    output = subprocess.run([*command, "start"], stdout=subprocess.PIPE, text=True, check=True).stdout
    try:
        address_match = re.search(r"--address (\S+)", output)
        yield address_match[1] if address_match else "http://127.0.0.1:8265"
    finally:
        subprocess.run([*command, "stop"], check=True)


def run_script(step: CheckStep, arguments: list[str]) -> None:
    """Run the script of `step` with `arguments`, or raise `CalledProcessError`."""
    command = [sys.executable, str(CHECKOUT_DIRECTORY / "search" / step.script), *arguments]
    print(f"$ {shlex.join(command)}", flush=True)
    if not step.is_job:
        subprocess.run(command, check=True)
        return
    with run_local_head() as address:
        ray_executable = Path(sys.executable).with_name("ray")
        subprocess.run([ray_executable, "job", "submit", "--address", address, "--", *command], check=True)


def collect_figures(summary: Summary, device_type: str) -> dict[str, Any]:
    """Return the figures of each trial in `summary`, and the problems of those that failed or left `device_type`."""
    trials, problems = [], [] if summary.trials else ["no trial ran"]
    for trial in summary.trials:
        if trial.state not in ("finished", "stopped"):
            problems.append(f"{trial.id} is {trial.state}: {trial.error}")
        elif {device.partition("/")[2] for device in trial.devices} != {device_type}:
            problems.append(f"{trial.id} trained on {', '.join(trial.devices)}, not on {device_type}")
        fields = {"id", "variant", "state", "steps", "best_step", "training_seconds", "scoring_seconds", "validation"}
        trials.append(trial.model_dump(include=fields) | {"start_count": len(trial.devices)})
    return {"trials": trials, "verdict": summary.verdict, "problems": problems}


def score_on_test_split(workspace: Workspace, trial_id: str) -> dict[str, float]:
    """Return the test metrics of the trial `trial_id`. A search tests a trial only if it is the best model."""
    dataset, ocr = Dataset(workspace.dataset_file), workspace.manifest.ocr
    language_bytes = {name: path.read_bytes() for name, path in find_language_files(ocr.lang).items()}
    evaluator = LocalEvaluator(EvaluationContext(ocr, dataset.info.layout, language_bytes), get_cpu_count())
    target = EvaluationTarget(workspace.load_bundle(workspace.get_candidate(trial_id)))
    return evaluator.score_target(target, dataset.load_scored_samples("test")).to_metrics()


def run_step(name: str, options: argparse.Namespace) -> dict[str, Any]:
    """Run the step `name` in a new workspace, and return its figures."""
    step, workspace = STEPS[name], Workspace(options.out / name)
    if workspace.exists:  # a resumed search would train nothing
        shutil.rmtree(workspace.directory)
    config_path = options.out / f"{name}.toml"
    write_atomically(config_path, step.config + (TINY_CONFIG if options.tiny else ""))
    data_path = options.tiny or (options.icdar if name == PAPER_STEP_NAME else None)  # None is the built-in dataset
    arguments = [str(data_path.resolve())] if data_path else []
    arguments += ["--out", str(workspace.directory), "--config", str(config_path), *step.options.split()]
    arguments += (f"{step.tiny_options} --steps 2" if options.tiny else step.gpu_options).split()
    start_time = time.perf_counter()
    try:
        run_script(step, arguments)
    except subprocess.CalledProcessError as error:
        return {"problems": [str(error)]}
    summary = Summary.from_workspace(workspace)
    figures = {"wall_seconds": time.perf_counter() - start_time}
    figures |= collect_figures(summary, "cpu" if options.tiny else "cuda")
    if name == PAPER_STEP_NAME and not figures["problems"]:
        test_metrics = score_on_test_split(workspace, summary.trials[0].id)
        figures |= {"test": test_metrics, "paper_psnr": PAPER_PSNR_DB}
        print(f"PSNR on the test split: {test_metrics['psnr']:.2f} dB; the paper reports {PAPER_PSNR_DB} dB.")
    return figures


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), help="the output directory")
    parser.add_argument("--icdar", type=Path, help=f"the ICDAR2015-TextSR archive, for the step {PAPER_STEP_NAME}")
    parser.add_argument("--only", action="append", choices=STEPS, help="run this step; repeat for several")
    parser.add_argument("--tiny", type=Path, metavar="DATA", help="train for two steps on the CPU, on these pairs")
    options = parser.parse_args()
    options.out = options.out.resolve()
    return options


def main() -> None:
    options = parse_options()
    step_names = options.only or list(STEPS)
    device_description = "CPU"
    if not options.tiny:
        # In a child process, so that this one holds no GPU memory while the trials run.
        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
            device_description = executor.submit(describe_gpu).result()
        if PAPER_STEP_NAME in step_names and not (options.icdar and options.icdar.exists()):
            sys.exit(f"The step {PAPER_STEP_NAME} needs the ICDAR2015-TextSR archive: make gpu-check ICDAR=FILE")
    figures_path = options.out / "figures.json"
    figures = json.loads(figures_path.read_text()) if figures_path.exists() else {}  # --only keeps the other steps
    for name in step_names:
        figures[name] = {"device": device_description, "textsr": __version__, **run_step(name, options)}
        write_atomically(figures_path, json.dumps(figures, indent=1))
    print(f"Figures: {figures_path}")
    if problems := [f"{name}: {problem}" for name in step_names for problem in figures[name]["problems"]]:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
