"""The end of every search call: testing the finalists, writing the report and logging the results to MLflow."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain

from textsr.data.dataset import Sample
from textsr.errors import TextsrError
from textsr.evaluation.baselines import BEST_RESIZE, BICUBIC, DEFAULT_READER
from textsr.evaluation.confidence import calibrate_reader
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.evaluation.metrics import ERROR_METRIC_NAMES, Score
from textsr.evaluation.significance import compare_scores, run_permutation_test
from textsr.export.onnx_export import export_interpolation
from textsr.reader.spec import ReaderBundle
from textsr.report.html import ImageExample, render_report
from textsr.report.images import encode_preview
from textsr.report.next_steps import suggest_next_steps
from textsr.report.plots import render_plots
from textsr.report.runs import iter_result_runs
from textsr.report.seed_analysis import SeedGridResult, analyze_seed_grid
from textsr.report.summary import (
    ResultRow,
    Summary,
    TrialRow,
    add_test_results,
    describe_dataset,
    get_dataset_notes,
    get_failure_notes,
)
from textsr.report.verdict import classify_outcome, format_verdict
from textsr.searching.model_selection import SelectedModels, get_default_model, select_model, write_selected_models
from textsr.searching.rounds import get_initial_model, list_rounds
from textsr.searching.session import Search, open_search
from textsr.searching.settings import SearchSettings
from textsr.studies.fusion import FUSION_TIMEOUT_NOTE
from textsr.studies.posterior_tasks import RECOVERABLE_ERRORS, predict_ensemble_and_primary
from textsr.utils.files import write_atomically
from textsr.workspace.posterior_cache import extract_branch
from textsr.workspace.records import Candidate, TrialRecord

logger = logging.getLogger(__name__)

_SINGLE_LINE_PAGE_MODE = 7  # Tesseract's --psm
_RESIZE_BASELINES = (BICUBIC, BEST_RESIZE)


@contextmanager
def run_search(settings: SearchSettings, start_time: float | None = None) -> Iterator[Search]:
    """Open a search as `open_search` does, and write its results after the block or after Ctrl-C in the block."""
    with open_search(settings, start_time) as search:
        try:
            yield search
        except KeyboardInterrupt:
            logger.warning(f"{finalize_search(search, is_interrupted=True).verdict} The same command resumes.")
            raise
        finalize_search(search)


def finalize_search(search: Search, is_interrupted: bool = False) -> Summary:
    """Write the selected models, the summary and the report. If `is_interrupted`, use only recorded scores."""
    workspace = search.workspace
    search.progress.stage = "reading the test split and writing the report"
    if not is_interrupted:
        _register_interpolation(search)

    def has_time_to_retest() -> bool:
        return not is_interrupted and search.budget.has_time_to_test(2 * len(search.leaderboard.validation_samples))

    # The models are written first, so that they exist even if a later step fails.
    models = write_selected_models(search.leaderboard, search.settings.most_cost, has_time_to_retest)
    if models.champion is None:
        raise TextsrError("No model has been scored yet; run the same command again, or give it a larger budget.")
    if not is_interrupted:
        _calibrate_confidences(search, models.champion)
    test_samples = [] if is_interrupted else search.calibration.test_samples
    summary = _build_summary(search, models, test_samples)
    write_atomically(workspace.summary_file, summary.model_dump_json(indent=1))
    plots = render_plots(summary)
    examples = _build_examples(search, models.champion, test_samples) if test_samples else []
    write_atomically(workspace.report_file, render_report(summary, plots, examples))
    if test_samples:
        for candidate, path in ((models.champion, workspace.champion_file), (models.enhancer, workspace.enhancer_file)):
            if candidate and (metrics := summary.get_row(candidate.name).test):
                workspace.export_candidate(candidate, path, {f"test_{name}": value for name, value in metrics.items()})
        models_key = "-".join(it.key for it in (models.champion, models.enhancer, models.tesseract_model) if it)
        for run in iter_result_runs(summary, workspace, models_key, plots):
            search.monitor.tracker.log_run(run)
    return summary


def _calibrate_confidences(search: Search, champion: Candidate) -> None:
    """Fit the word confidences of `champion` to the validation split, and store them in its file."""
    workspace, budget, scorer = search.workspace, search.budget, search.posterior_scorer
    bundle = workspace.load_bundle(champion)
    is_fitted = champion.spec is None or bundle.spec.confidence_coefficients  # a format-1 file cannot hold them
    if is_fitted or all(sample.is_pseudo_labeled for sample in scorer.samples):
        return
    if scorer.is_cached(extract_branch(bundle, 0)) or budget.has_time_to_test(
        len(scorer.samples) + budget.test_image_count
    ):
        with suppress(*RECOVERABLE_ERRORS):  # the default calibration then applies
            bundle = calibrate_reader(bundle, scorer.label_words(bundle, math.inf))
            write_atomically(workspace.directory / champion.file, bundle.to_bytes())


def _register_interpolation(search: Search) -> None:
    """Register the best resize as an enhancer, but only in the rare case that it could be selected."""
    leaderboard, calibration = search.leaderboard, search.calibration
    if best_enhancer := select_model(leaderboard, search.settings.most_cost, "enhancer"):
        if BEST_RESIZE not in calibration.validated_baselines:
            return
        resize_score = search.evaluator.score_target(calibration.baselines[BEST_RESIZE], leaderboard.validation_samples)
        (is_enhancer_better,) = run_permutation_test([best_enhancer.validation], resize_score)
        if is_enhancer_better:
            return
    bundle = ReaderBundle.from_engine(leaderboard.engines[0], export_interpolation(calibration.best_resize))
    leaderboard.register_candidate("lanczos", "interpolation", leaderboard.pretrained_bundle.replace_branches(bundle))


def _iter_finalists(search: Search, models: SelectedModels) -> Iterator[Candidate]:
    """Yield the champion and the models that it must beat, and then other finalists for as long as there is time."""
    leaderboard = search.leaderboard
    ensemble_pairs = leaderboard.get_ensemble_pairs()
    reader_pair = ensemble_pairs.pop("vote", ())
    if models.champion in reader_pair:
        ensemble, single = map(search.workspace.load_bundle, reader_pair)
        predict_ensemble_and_primary(search.evaluator, ensemble, single, search.calibration.test_samples)
    default_model = get_default_model(leaderboard, search.settings.most_cost)
    yield from filter(None, (models.champion, default_model, get_initial_model(leaderboard)))
    for candidate in filter(
        None, (*reader_pair, models.enhancer, models.tesseract_model, *chain(*ensemble_pairs.values()))
    ):
        cached = search.evaluator.cache.get_predictions(EvaluationTarget(search.workspace.load_bundle(candidate)).key)
        if all(sample.id in cached for sample in search.calibration.test_samples) or search.budget.has_time_to_test(
            search.budget.test_image_count
        ):
            yield candidate


def _score_on_test(search: Search, models: SelectedModels, test_samples: list[Sample]) -> dict[str, Score]:
    evaluator = search.evaluator
    scores = {
        name: evaluator.score_target(target, test_samples) for name, target in search.calibration.baselines.items()
    }
    for candidate in _iter_finalists(search, models):
        target = EvaluationTarget(search.workspace.load_bundle(candidate))
        scores[candidate.name] = evaluator.score_target(target, test_samples)
    return scores


def _build_baseline_rows(search: Search, is_tested: bool) -> list[ResultRow]:
    calibration = search.calibration
    validated_names = set(calibration.validated_baselines)
    if is_tested and search.grid_ids:  # a grid's verdict compares its networks with these on validation
        validated_names.update(_RESIZE_BASELINES)
    rows = []
    for name, target in calibration.baselines.items():
        score = None
        if name in validated_names:
            score = search.evaluator.score_target(target, search.leaderboard.validation_samples)
        rows.append(ResultRow.from_baseline(name, calibration.best_resize, score))
    return rows


def _analyze_grids(search: Search, trials: list[TrialRecord], rows: list[ResultRow]) -> tuple[SeedGridResult, ...]:
    """Return the analysis of every seed grid in the workspace that has more than one finished trial to compare."""
    metric_name = ERROR_METRIC_NAMES[search.evaluator.context.settings.metric]
    baseline_errors = {
        row.name: row.validation[metric_name] for row in rows if row.name in _RESIZE_BASELINES and row.validation
    }
    results = []
    for study in search.workspace.load_studies().values():
        if study.steps:
            result = analyze_seed_grid(study, [trial for trial in trials if trial.study == study.id], baseline_errors)
            if result and len(result.variants) * len(result.variants[0].errors) > 1:
                results.append(result)
    return tuple(results)


def _collect_notes(search: Search, tested_count: int) -> list[str]:
    notes = list(get_dataset_notes(search.dataset))
    if search.line_dataset.note:
        notes.append(search.line_dataset.note)
    notes.extend(search.notes)
    available_count = search.dataset.count_samples("test", with_text=True)
    if 0 < tested_count < available_count:
        notes.append(f"{tested_count} of the {available_count} test images were read, as data.most_scored requests.")
    fusion = search.workspace.load_fusion()
    if fusion and fusion.image_count < fusion.available_image_count:
        notes.append(
            f"Fusion weights were searched on a seeded sample of {fusion.image_count} of "
            f"{fusion.available_image_count} training lines."
        )
    return notes


def _build_summary(search: Search, models: SelectedModels, test_samples: list[Sample]) -> Summary:
    """Summarize the workspace. If `test_samples` is empty, no OCR runs."""
    workspace, leaderboard, evaluator = search.workspace, search.leaderboard, search.evaluator
    candidates = leaderboard.list_candidates()
    trials = workspace.trial_store.load_records()
    test_scores = _score_on_test(search, models, test_samples) if test_samples else {}
    variants = {trial.id: trial.variant for trial in trials}
    rows = [ResultRow.from_candidate(candidate, variants.get(candidate.name)) for candidate in candidates]
    rows += _build_baseline_rows(search, is_tested=bool(test_samples))
    ensemble_gains = {
        kind: compare_scores(test_scores[ensemble.name], test_scores[single_model.name])
        for kind, (ensemble, single_model) in leaderboard.get_ensemble_pairs().items()
        if ensemble.name in test_scores and single_model.name in test_scores
    }
    default_model = get_default_model(leaderboard, search.settings.most_cost)
    default_name = default_model.name if default_model else DEFAULT_READER
    failure_notes = get_failure_notes([*test_scores.values(), *(candidate.validation for candidate in candidates)])
    summary = Summary(
        champion=models.champion.name if models.champion else None,
        enhancer=models.enhancer.name if models.enhancer else None,
        tesseract_model=models.tesseract_model.name if models.tesseract_model else None,
        default_model=default_name,
        dataset=describe_dataset(search.dataset),
        engine=evaluator.context.settings.model_dump(mode="json") | workspace.manifest.engine_identity,
        rows=add_test_results(rows, test_scores, default_name),
        trials=tuple(map(TrialRow.from_record, trials)),
        fusion=workspace.load_fusion(),
        combination=workspace.load_combination(),
        fusion_gain=ensemble_gains.get("ensemble"),
        vote_gain=ensemble_gains.get("vote"),
        grids=_analyze_grids(search, trials, rows),
        training_problem=next(iter(search.training_problems), None),
        notes=(*_collect_notes(search, len(test_samples)), *failure_notes),
        seconds={
            "wall": time.time() - search.budget.start_time,
            "pool_ocr": evaluator.engine_seconds,
            "pool_scoring": evaluator.task_seconds,
        },
    )
    summary = summary.edited(rounds=list_rounds(leaderboard, summary))
    return _add_verdict(search, summary, models.tesseract_model)


def _add_verdict(search: Search, summary: Summary, tesseract_model: Candidate | None) -> Summary:
    tesseract_options = None
    spec = search.workspace.get_spec(tesseract_model) if tesseract_model else None
    if spec and spec.primary_branch.fine_tuned_keys:
        is_line_model = spec.line_height and not search.dataset.info.is_self_labeled
        tesseract_options = f"-l {spec.lang} --psm {_SINGLE_LINE_PAGE_MODE if is_line_model else spec.page_mode}"
    is_fusion_incomplete = FUSION_TIMEOUT_NOTE in summary.notes or bool(
        summary.fusion and not summary.fusion.is_complete
    )
    summary = summary.edited(verdict=format_verdict(summary, search.grid_ids), outcome=classify_outcome(summary))
    return summary.edited(next_steps=suggest_next_steps(summary, tesseract_options, is_fusion_incomplete))


def _build_examples(search: Search, champion: Candidate, test_samples: list[Sample]) -> list[ImageExample]:
    """Return the predictions of the default model and of `champion` for each of `test_samples`."""
    evaluator = search.evaluator
    normalize_text = evaluator.context.normalize_text
    if default_model := get_default_model(search.leaderboard, search.settings.most_cost):
        default_target = EvaluationTarget(search.workspace.load_bundle(default_model))
    else:
        default_target = search.calibration.baselines[DEFAULT_READER]
    targets = default_target, EvaluationTarget(search.workspace.load_bundle(champion))
    predictions = zip(*(evaluator.predict_samples(target, test_samples) for target in targets), strict=True)
    errors = zip(*(evaluator.score_target(target, test_samples).errors_per_image for target in targets), strict=True)
    return [
        ImageExample(
            sample.id,
            encode_preview(sample.lr_image) if default_errors != champion_errors else b"",
            normalize_text(sample.text, sample.layout),
            (
                normalize_text(default_prediction.text, sample.layout),
                normalize_text(champion_prediction.text, sample.layout),
            ),
            (default_errors, champion_errors),
        )
        for sample, (default_prediction, champion_prediction), (default_errors, champion_errors) in zip(
            test_samples, predictions, errors, strict=True
        )
    ]
