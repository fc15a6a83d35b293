"""Error rates after a search, on whole test splits, compared with RapidOCR alone and the default reader."""

import shutil
import subprocess
import zipfile
from collections import Counter
from pathlib import Path
from random import Random

from harness import SEED, TEXTSR_COMMAND, BenchmarkConfig, run_command
from suites import SuiteEvaluator, format_error_rates

import textsr
from textsr.data.dataset import Sample
from textsr.evaluation.baselines import BEST_RESIZE, RAPIDOCR, create_main_baselines
from textsr.evaluation.evaluator import EvaluationTarget, LocalEvaluator
from textsr.imaging.transforms import encode_png
from textsr.ocr.registry import get_default_engines
from textsr.ocr.settings import RAPIDOCR_ENGINE, TESSEROCR_ENGINE, TEXTSR_ENGINE
from textsr.reader.loading import load_reader_bundle
from textsr.reader.spec import ResizeSpec
from textsr.report.summary import Summary
from textsr.utils.concurrency import map_in_threads
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.workspace import Workspace

# The options of `textsr search` that each suite's labels require.
SEARCH_OPTIONS = {
    "typewritten-deu": ["--lang", "deu"],
    "receipts": ["--metric", "words"],
    "forms": ["--metric", "words", "--ignore-case", "--ignore-punctuation"],
    "books": ["--group-by", "^.", "--dpi", "50"],
    "signs": [],
    "icdar": ["--lang", "fra"],
    "fraktur": ["--lang", "deu"],
    "greek": ["--lang", "grc+eng"],
}
_VARIANT_SUITE = "typewritten-deu"  # the suite on which variants of a search are compared
_SECOND_SEED_OPTIONS = ("--seed", "1")
_SINGLE_LINE_PAGE_MODE = 7


def _run_search(
    evaluator: SuiteEvaluator, source_path: Path, output_directory: Path, *options: str, budget: str = "10m"
) -> Workspace:
    """Run `textsr search` on `source_path`, unless `output_directory` already holds a finished search."""
    workspace = Workspace(output_directory)
    if not workspace.summary_file.exists():
        command = [*TEXTSR_COMMAND, "search", source_path, "--out", output_directory, "--budget", budget]
        usage = run_command(*command, *SEARCH_OPTIONS[evaluator.name], *options)
        print(f"{output_directory.name}: the search took {usage.wall_seconds:.0f} s")
    return workspace


def _print_result(
    evaluator: SuiteEvaluator, label: str, model: EvaluationTarget | Path, baseline: dict[str, float] | None = None
) -> dict[str, float]:
    """Print and return the error rates of `model`, with their ratios to those of any `baseline`."""
    target = model if isinstance(model, EvaluationTarget) else EvaluationTarget(load_reader_bundle(model))
    error_rates, cpu_seconds = evaluator.evaluate_target(target)
    ratios = {name: rate / baseline[name] for name, rate in error_rates.items() if baseline and baseline[name]}
    suffix = f"; ratios: {format_error_rates(ratios)}" if ratios else ""
    print(f"{evaluator.name}, {label}: {format_error_rates(error_rates)}, {cpu_seconds:.1f} CPU s{suffix}", flush=True)
    return error_rates


def _print_baselines(evaluator: SuiteEvaluator) -> dict[str, float]:
    """Print the baselines, and return the error rates of the first: RapidOCR, or Tesseract for a script it lacks."""
    lanczos_baselines = create_main_baselines(evaluator.context, ResizeSpec(kernel="lanczos", scale=2))
    if RAPIDOCR in lanczos_baselines:
        baseline = _print_result(evaluator, RAPIDOCR, lanczos_baselines[RAPIDOCR])
    else:
        baseline = _print_result(evaluator, "Tesseract after Lanczos 2x", lanczos_baselines[BEST_RESIZE])
    _print_result(evaluator, "default", EvaluationTarget(load_reader_bundle(lang=evaluator.suite.lang)), baseline)
    return baseline


def _print_trials(workspace: Workspace) -> None:
    summary = Summary.from_workspace(workspace)
    states = ", ".join(f"{count} {state}" for state, count in Counter(it.state for it in summary.trials).items())
    stages = {
        "combination": summary.combination is not None,
        "pixel fusion": summary.fusion and summary.fusion.is_complete,
    }
    outcomes = ", ".join(
        f"{name} {'finished' if is_complete else 'NOT finished'}" for name, is_complete in stages.items()
    )
    print(
        f"{workspace.directory.name}: {len(summary.trials)} trials ({states}); {outcomes}; champion {summary.champion}"
    )


def _print_reader_ensemble(evaluator: SuiteEvaluator, workspace: Workspace) -> None:
    """Print the best single reader of `workspace`, and its best ensemble with the ratios to it."""
    engines = get_default_engines(evaluator.suite.lang)
    pair = Leaderboard(workspace, LocalEvaluator(evaluator.context), [], engines).get_ensemble_pairs().get("vote")
    if pair is None:
        return print(f"{evaluator.name}: no ensemble of readers", flush=True)
    ensemble, single = pair
    single_rates = _print_result(
        evaluator, f"best single reader {single.name}", EvaluationTarget(workspace.load_bundle(single))
    )
    _print_result(
        evaluator, f"ensemble {ensemble.members}", EvaluationTarget(workspace.load_bundle(ensemble)), single_rates
    )


def _print_search(evaluator: SuiteEvaluator, workspace: Workspace, baseline: dict[str, float]) -> None:
    _print_trials(workspace)
    _print_result(evaluator, "champion", workspace.champion_file, baseline)
    _print_reader_ensemble(evaluator, workspace)


def _evaluate_tesseract_export(evaluator: SuiteEvaluator, workspace: Workspace) -> dict[str, float]:
    """Return the error rates of the `tesseract` executable with the enhancer and weights that `workspace` exports."""
    enhancer = textsr.load(workspace.tesseract_directory / "enhancer.onnx")
    page_mode = enhancer.metadata.engine["page_mode"] if evaluator.context.layout == "page" else _SINGLE_LINE_PAGE_MODE
    command = ["env", "OMP_THREAD_LIMIT=1", "tesseract", "-", "-", "--tessdata-dir", workspace.tesseract_directory]
    command += ["-l", evaluator.suite.lang, "--psm", str(page_mode)]

    def recognize_sample(sample: Sample) -> str:
        png_bytes = encode_png(enhancer(sample.lr_image))
        return subprocess.run(command, input=png_bytes, capture_output=True, check=True).stdout.decode().strip()

    return evaluator.compute_error_rates(list(map_in_threads(recognize_sample, evaluator.samples)))


def _extract_pages(
    evaluator: SuiteEvaluator, directory: Path, page_count: int | None = None, with_labels: bool = True
) -> Path:
    """Extract `page_count` pages outside the test split to `directory`. A smaller subset is part of a larger one."""
    test_ids = {sample.id for sample in evaluator.samples}
    with zipfile.ZipFile(evaluator.source_path) as archive:
        assert test_ids <= set(archive.namelist())
        image_names = sorted(name for name in archive.namelist() if name.endswith(".jpg") and name not in test_ids)
        Random(SEED).shuffle(image_names)
        label_names = [name.removesuffix(".jpg") + ".xml" for name in image_names] if with_labels else []
        archive.extractall(directory, image_names[:page_count] + label_names[:page_count])
    return directory


def measure_search_gains(config: BenchmarkConfig) -> None:
    """Run a ten-minute search on each suite, and print its trials and the error rates of its champion and ensemble."""
    for name in config.suite_names or SEARCH_OPTIONS:
        evaluator = SuiteEvaluator(config, name)
        workspace = _run_search(evaluator, evaluator.source_path, config.cache_directory / name)
        _print_search(evaluator, workspace, _print_baselines(evaluator))


def measure_exported_models(config: BenchmarkConfig) -> None:
    """Print the error rates of best.onnx and tesseract/ after the searches of `measure_search_gains`."""
    for name in config.suite_names or SEARCH_OPTIONS:
        evaluator = SuiteEvaluator(config, name)
        workspace = _run_search(evaluator, evaluator.source_path, config.cache_directory / name)
        _print_result(evaluator, workspace.enhancer_file.name, workspace.enhancer_file)
        print(f"{name}, tesseract/: {format_error_rates(_evaluate_tesseract_export(evaluator, workspace))}", flush=True)


def measure_second_seed(config: BenchmarkConfig) -> None:
    """Print the results of a ten-minute search with a second seed."""
    evaluator = SuiteEvaluator(config, _VARIANT_SUITE)
    workspace = _run_search(evaluator, evaluator.source_path, config.cache_directory / "seed-1", *_SECOND_SEED_OPTIONS)
    _print_search(evaluator, workspace, _print_baselines(evaluator))


def compare_with_initial_params(config: BenchmarkConfig) -> None:
    """Print the results of 30 minutes of search, and of 30 minutes for one trial of each recognizer's first guess."""
    evaluator = SuiteEvaluator(config, next(iter(config.suite_names), _VARIANT_SUITE))
    baseline = _print_baselines(evaluator)
    config_path = config.temporary_directory / "recognizers.toml"
    config_path.write_text(f'space.kinds = ["{RAPIDOCR_ENGINE}", "{TEXTSR_ENGINE}"]')
    for name, options in (("halving", ()), ("initial-params", ("--trials", "2"))):
        output_directory = config.cache_directory / f"{evaluator.name}-{name}"
        workspace = _run_search(
            evaluator, evaluator.source_path, output_directory, "--config", str(config_path), *options, budget="30m"
        )
        _print_search(evaluator, workspace, baseline)


def measure_search_variants(config: BenchmarkConfig) -> None:
    """Print the error rates after a search with Tesseract alone, and with no labels."""
    evaluator = SuiteEvaluator(config, _VARIANT_SUITE)
    source_path, cache_directory = evaluator.source_path, config.cache_directory
    _print_baselines(evaluator)
    workspace = _run_search(evaluator, source_path, cache_directory / TESSEROCR_ENGINE, "--engine", TESSEROCR_ENGINE)
    _print_result(evaluator, "Tesseract alone", workspace.champion_file)
    image_directory = _extract_pages(evaluator, config.temporary_directory / "unlabeled", with_labels=False)
    workspace = _run_search(evaluator, image_directory, cache_directory / "unlabeled")
    _print_result(evaluator, "no labels", workspace.champion_file)


def measure_learning_curves(config: BenchmarkConfig) -> None:
    """Print the error rates after a search as a function of the labeled page count, and of the budget."""
    evaluator = SuiteEvaluator(config, _VARIANT_SUITE)
    source_path, cache_directory = evaluator.source_path, config.cache_directory
    _print_baselines(evaluator)
    # The five pages come from too few documents for a split by document.
    for page_count, options in ((5, ("--group-by", ".*")), (15, ())):
        page_directory = _extract_pages(evaluator, config.temporary_directory / f"{page_count}-pages", page_count)
        workspace = _run_search(evaluator, page_directory, cache_directory / page_directory.name, *options)
        _print_result(evaluator, f"{page_count} pages", workspace.champion_file)
    workspace = _run_search(evaluator, source_path, cache_directory / "3-minutes", budget="3m")
    _print_result(evaluator, "3 minutes", workspace.champion_file)
    workspace = _run_search(evaluator, source_path, cache_directory / "seed-1", *_SECOND_SEED_OPTIONS)
    _print_result(evaluator, "all pages, 10 minutes", workspace.champion_file)
    copy_directory = cache_directory / "30-minutes"
    if not copy_directory.exists():
        shutil.copytree(workspace.directory, copy_directory, ignore=shutil.ignore_patterns(workspace.summary_file.name))
    workspace = _run_search(evaluator, source_path, copy_directory, *_SECOND_SEED_OPTIONS, budget="20m")
    _print_result(evaluator, "20 minutes more", workspace.champion_file)
