"""Generators of test inputs, helpers that run the command line, and assertions on workspaces."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import psutil
import pytest
from PIL import Image, ImageDraw, ImageFont

from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.fonts import list_bundled_fonts
from textsr.ocr.pool import EnginePool
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract.languages import list_installed_languages

ROOT = Path(__file__).parent.parent
PUBLIC_DATA_DIRECTORY = ROOT.parent / "shared" / "data"
needs_public_data = pytest.mark.skipif(
    not PUBLIC_DATA_DIRECTORY.is_dir(), reason=f"the public test data is not at {PUBLIC_DATA_DIRECTORY}"
)
needs_languages = pytest.mark.skipif(
    not {"deu", "fra"} <= list_installed_languages().keys(), reason="German or French data is missing"
)
FONT_PATHS = {path.stem: path for path in list_bundled_fonts()}
# Multiplies the timeouts of commands and waits, for a slow or loaded machine.
TIMEOUT_SCALE = float(os.environ.get("TEXTSR_TEST_TIMEOUT_SCALE", 1))
COMMAND_TIMEOUT_SECONDS = 400 * TIMEOUT_SCALE
SENTENCE = "Invoice 4711 is due in March"


def render_text_mask(text=SENTENCE, font_size_px=11, border_em=0.4, font_name="DejaVuSans"):
    """Return `text` as 255 on 0, rendered at four times the size and box-downscaled to imitate a scanner."""
    font = ImageFont.truetype(FONT_PATHS[font_name], 4 * font_size_px)
    left, top, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).multiline_textbbox(
        (0, 0), text, font, spacing=2 * font_size_px
    )
    border_px = round(4 * font_size_px * border_em)
    image = Image.new("L", (4 * -((left - right - 2 * border_px) // 4), 4 * -((top - bottom - 2 * border_px) // 4)))
    ImageDraw.Draw(image).multiline_text((border_px - left, border_px - top), text, 255, font, spacing=2 * font_size_px)
    return np.asarray(image.reduce(4))


def render_text_image(text=SENTENCE, font_size_px=11, **options):
    return 255 - render_text_mask(text, font_size_px, **options)


def generate_prose(seed, line_count=1, words_per_line=5):
    words = (word for word in Corpus().generate_words("prose", Random(seed)) if word.isalpha() and word.isascii())
    return "\n".join(" ".join(next(words) for _ in range(words_per_line)) for _ in range(line_count))


def save_image(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, **options)
    return path


@cache
def get_engine_pool(**settings):
    return EnginePool(OcrSettings(**settings))


def recognize_text(pixels, layout="line", **settings):
    """Return the text that the engine alone finds in `pixels`, with lines joined by spaces as in scoring."""
    return " ".join(line.text for line in get_engine_pool(**settings).recognize_lines(pixels, layout) if line.tokens)


def build_command(*arguments):
    command = str(arguments[0])
    return [
        sys.executable,
        *([ROOT / command] if command.endswith(".py") else ["-m", "textsr", command]),
        *map(str, arguments[1:]),
    ]


def run_textsr(*arguments, expected_exit_code=0, env=None, cwd=None):
    """Run a command, or a script given by its path in the checkout, and assert its exit code."""
    process = subprocess.run(
        build_command(*arguments),
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert process.returncode == expected_exit_code, process.stdout + process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    return process


def start_textsr(*arguments, env=None):
    return psutil.Popen(
        build_command(*arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell sets it to SIG_IGN
    )


def wait_for_exit(process, expected_exit_code=0):
    """Return the output of a process from `start_textsr`, and assert its exit code and that it has no traceback."""
    output, _ = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
    assert process.returncode == expected_exit_code, output
    assert "Traceback" not in output, output
    return output


def wait_until(condition, process=None, timeout_seconds=180, interval_seconds=0.1):
    deadline = time.monotonic() + timeout_seconds * TIMEOUT_SCALE
    while not (result := condition()):
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(interval_seconds)
    return result


def load_summary(workspace):
    return json.loads((workspace / "summary.json").read_text())


def load_mlflow_runs(uri):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{uri / 'mlflow.db'}" if isinstance(uri, Path) else uri)
    return client, client.search_runs([client.get_experiment_by_name("textsr").experiment_id])


def assert_trials_complete(workspace, count, uri=None):
    """Assert that there are `count` distinct, ended trials, each with one finished MLflow run and its full history."""
    from textsr.workspace.workspace import Workspace

    trials = load_summary(workspace)["trials"]
    assert len({trial["id"] for trial in trials}) == len(trials) == count
    assert {trial["state"] for trial in trials} <= {"finished", "stopped"}
    client, runs = load_mlflow_runs(uri or workspace)
    children = {run.data.tags["textsr.id"]: run for run in runs if "mlflow.parentRunId" in run.data.tags}
    assert sorted(children) == [trial["id"] for trial in trials]
    assert sum("mlflow.parentRunId" in run.data.tags for run in runs) == count
    assert {run.info.status for run in runs} == {"FINISHED"}
    for record in Workspace(workspace).trial_store.load_records():
        logged = client.get_metric_history(children[record.id].info.run_id, "checkpoint_accuracy")
        initial_steps = [0] if record.initial_metrics else []
        assert sorted(metric.step for metric in logged) == initial_steps + [
            point.step for point in record.metric_history
        ]
    assert_scores_are_tracked(load_summary(workspace), runs)


def assert_scores_are_tracked(summary, runs):
    metrics = {run.data.tags["textsr.id"]: run.data.metrics for run in runs}
    champion = next(run for run in runs if run.info.run_name == f"champion: {summary['champion']}").data.metrics
    for row in summary["rows"]:
        expected = {
            f"{split}_{name}": value for split in ("validation", "test") for name, value in (row[split] or {}).items()
        }
        if row["name"] == summary["champion"]:
            assert expected.items() <= champion.items()
        if row["name"] != summary["champion"] or row["kind"] == "trial":
            assert expected.items() <= metrics[row["name"]].items()


def assert_reads_cached_predictions(workspace, samples, directory):
    """Assert that `textsr read` on `samples` returns the predictions that the search cached for its champion."""
    from textsr.evaluation.cache import PredictionCache
    from textsr.evaluation.evaluator import EvaluationTarget
    from textsr.workspace.workspace import Workspace

    opened_workspace = Workspace(workspace)
    champion = opened_workspace.load_bundle(opened_workspace.get_candidate(load_summary(workspace)["champion"]))
    predictions = PredictionCache(opened_workspace.cache_file).get_predictions(EvaluationTarget(champion).key)
    samples = [sample for sample in samples if sample.id in predictions]
    files = [save_image(directory / f"{index}.png", sample.lr_image) for index, sample in enumerate(samples)]
    pages = run_textsr("read", *files, "--model", workspace, "--format", "json").stdout.splitlines()
    assert [json.loads(page)["text"] for page in pages] == [predictions[sample.id].text for sample in samples] != []
