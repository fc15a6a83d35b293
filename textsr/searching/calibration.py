"""The evaluations before any training: the bundled models, which calibrate the cost model, and the baselines."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from textsr.budget import CostModel, Stage, TimeBudget
from textsr.data.dataset import Dataset, Sample
from textsr.evaluation.baselines import (
    DEFAULT_READER,
    RAPIDOCR,
    create_extra_baselines,
    create_main_baselines,
    select_best_resize,
)
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.evaluation.workload import measure_workload, select_screening_samples
from textsr.ocr.registry import get_engine_spec, list_engine_specs
from textsr.reader.loading import create_enhanced_reader
from textsr.reader.spec import ReaderBundle, ResizeSpec
from textsr.workspace.leaderboard import Leaderboard

_MIN_MEASURED_SECONDS = 1e-3  # prevents division by zero in the estimates
_IMAGE_SIZE_SAMPLE_COUNT = 50
_RESIZE_SEARCH_OCR_CALLS = 4  # per image, approximately
_RAPIDOCR_TIME_RATIO = 3  # the RapidOCR package's time divided by that of the slowest engine
# Training lines are found by the fastest engine whose error is within this ratio and tolerance of the lowest.
_MAX_DETECTOR_ERROR_RATIO, _DETECTOR_ERROR_TOLERANCE_POINTS = 1.5, 2


@dataclass(frozen=True)
class Calibration:
    """The baselines that the budget allows, and the images and the reader that later stages use."""

    best_resize: ResizeSpec
    baselines: dict[str, EvaluationTarget]
    validated_baselines: set[str]  # the names of those that were also scored on the validation split
    test_samples: list[Sample]
    screening_samples: list[Sample]  # the validation images on which intermediate checkpoints are scored
    detector_bundle: ReaderBundle  # the reader that finds the lines of pages


class _ReadTiming(NamedTuple):
    engine_seconds: float
    preprocessing_seconds: float


def _count_equivalent_images(leaderboard: Leaderboard, samples: Sequence[Sample]) -> float:
    """Return the workload of `samples` in mean validation images, the unit of the cost model."""
    validation_samples = leaderboard.validation_samples
    return len(validation_samples) * measure_workload(samples) / measure_workload(validation_samples)


def _measure_read_time(leaderboard: Leaderboard, target: EvaluationTarget, samples: Sequence[Sample]) -> _ReadTiming:
    """Run `target` on `samples`, and return its times for a mean validation image."""
    predictions = leaderboard.evaluator.predict_samples(target, samples)
    image_count = _count_equivalent_images(leaderboard, samples)
    return _ReadTiming(
        max(_MIN_MEASURED_SECONDS, sum(prediction.engine_seconds for prediction in predictions) / image_count),
        sum(prediction.preprocessing_seconds for prediction in predictions) / image_count,
    )


def _register_bundled_models(
    leaderboard: Leaderboard, budget: TimeBudget, screening_samples: Sequence[Sample], max_cost: float
) -> None:
    """Register the bundled models in `leaderboard`, and set the cost model of `budget` from their times."""
    evaluator, pretrained_bundle = leaderboard.evaluator, leaderboard.pretrained_bundle
    samples = list(leaderboard.validation_samples)
    primary_engine = leaderboard.engines[0]
    fast_bundle, default_bundle = (
        pretrained_bundle.replace_branches(create_enhanced_reader(name, engine=primary_engine))
        for name in ("fast", "default")
    )
    fast_timing = _measure_read_time(leaderboard, EvaluationTarget(fast_bundle), samples)
    evaluator.score_target(EvaluationTarget(fast_bundle), samples)  # raises if the engine fails on too many images
    engine_seconds = {primary_engine: fast_timing.engine_seconds}

    direct_engines = [spec for spec in map(get_engine_spec, leaderboard.engines) if not spec.needs_enhancer]
    default_reader = leaderboard.create_default_bundle()
    has_default_reader = bool(direct_engines) and default_reader.spec.engines <= set(leaderboard.engines)
    if has_default_reader and leaderboard.allows_bundled:  # first, so that the workers are warm for the timings
        leaderboard.register_candidate(DEFAULT_READER, "shipped", default_reader)
    for spec in direct_engines:
        bundle = pretrained_bundle.edit_primary_branch(engine=spec.name)
        engine_seconds[spec.name] = _measure_read_time(leaderboard, EvaluationTarget(bundle), screening_samples)[0]
        if leaderboard.allows_bundled and not has_default_reader:
            leaderboard.register_candidate(spec.short_name, "shipped", bundle)

    image_pixels = [math.prod(sample.lr_image.shape[:2]) for sample in samples[:_IMAGE_SIZE_SAMPLE_COUNT]]
    budget.cost_model = CostModel(
        engine_seconds,
        seconds_per_cost=max(_MIN_MEASURED_SECONDS, fast_timing.preprocessing_seconds) / fast_bundle.enhancer_cost,
        image_pixels=statistics.mean(image_pixels),
        typical_cost=fast_bundle.enhancer_cost,
        direct_engines=tuple(spec.name for spec in direct_engines),
    )
    if leaderboard.allows_bundled:
        leaderboard.register_candidate("shipped-fast", "shipped", fast_bundle)
        read_seconds = budget.cost_model.estimate_read_seconds(primary_engine, default_bundle.enhancer_cost)
        # The expensive enhancer gets the larger time limit only if it is the model that the search must beat.
        stage: Stage = "extra" if direct_engines else "lines"
        if default_bundle.cost <= max_cost and budget.fits_budget(stage, read_seconds, len(samples)):
            leaderboard.register_candidate("shipped-default", "shipped", default_bundle)


def _select_detector(leaderboard: Leaderboard, screening_samples: Sequence[Sample]) -> ReaderBundle:
    """Return the reader that finds lines: the cheapest engine with a detector that reads the samples well enough."""
    lang = leaderboard.pretrained_bundle.spec.lang
    specs = [spec for spec in list_engine_specs() if spec.has_text_detector and spec.supports_language(lang)]
    if not specs:
        return create_enhanced_reader("fast", lang)
    errors = {
        spec.name: leaderboard.evaluator.score_target(
            EvaluationTarget(leaderboard.pretrained_bundle.edit_primary_branch(engine=spec.name)), screening_samples
        ).error
        for spec in specs
        if spec.name in leaderboard.engines
    }
    if errors:
        max_error = _MAX_DETECTOR_ERROR_RATIO * min(errors.values()) + _DETECTOR_ERROR_TOLERANCE_POINTS
        specs = sorted((spec for spec in specs if errors.get(spec.name, math.inf) <= max_error), key=lambda it: it.cost)
    return ReaderBundle.from_engine(specs[0].name).edit_spec(lang=lang)


def run_calibration(
    leaderboard: Leaderboard,
    dataset: Dataset,
    budget: TimeBudget,
    max_cost: float,
    max_test_count: int | None,
    add_note: Callable[[str], None],
) -> Calibration:
    """Score the bundled models and the baselines, and reserve time in `budget` for the test split.

    Args:
        leaderboard: Receives the bundled models.
        dataset: Provides the test split.
        budget: Receives the cost model and the reserve.
        max_cost: The maximum cost of a bundled enhancer to score.
        max_test_count: The user's limit on the number of test images, or None for the whole split.
        add_note: Logs a message and adds it to the report.
    """
    evaluator, validation_samples = leaderboard.evaluator, leaderboard.validation_samples
    context = evaluator.context
    screening_samples = select_screening_samples(validation_samples, budget.screening_workload)
    _register_bundled_models(leaderboard, budget, screening_samples, max_cost)
    cost_model = budget.cost_model
    engine_seconds = cost_model.engine_seconds[leaderboard.engines[0]]
    resize_image_count = budget.count_affordable_images(
        "resize", _RESIZE_SEARCH_OCR_CALLS * engine_seconds, len(validation_samples)
    )
    best_resize = select_best_resize(evaluator, validation_samples[:resize_image_count])
    baselines = create_main_baselines(context, best_resize)
    default_target = EvaluationTarget(leaderboard.create_default_bundle())
    if not any(model.name == DEFAULT_READER for model in leaderboard.list_candidates()):
        baselines[DEFAULT_READER] = default_target

    test_samples = list(dataset.iter_samples("test", limit=max_test_count, with_text=True))
    test_count = _count_equivalent_images(leaderboard, test_samples)
    read_seconds = dict.fromkeys(baselines, engine_seconds) | {
        DEFAULT_READER: sum(_measure_read_time(leaderboard, default_target, screening_samples)),
        RAPIDOCR: _RAPIDOCR_TIME_RATIO * cost_model.max_read_seconds,
    }
    if RAPIDOCR in baselines and not budget.fits_budget("rapidocr", read_seconds[RAPIDOCR], test_count):
        del baselines[RAPIDOCR]
        add_note("The RapidOCR baseline is left out, because it would take too much of the budget.")
    if overtime_seconds := round(budget.reserve_test_time(read_seconds[DEFAULT_READER] + engine_seconds, test_count)):
        add_note(
            f"Reading all {len(test_samples)} test images takes the search about {overtime_seconds} s past its "
            "budget; data.most_scored limits their number."
        )
    extra_baselines = create_extra_baselines(context, dataset.info.scale, test_samples)
    if budget.fits_budget("extra", len(extra_baselines) * engine_seconds, test_count):
        baselines |= extra_baselines
        read_seconds |= dict.fromkeys(extra_baselines, engine_seconds)
    cumulative_seconds = accumulate(read_seconds[name] for name in baselines)
    validated_baselines = {
        name
        for name, seconds in zip(baselines, cumulative_seconds, strict=True)
        if budget.fits_budget("extra", seconds, len(validation_samples))
    }
    # Scoring fills the cache now, so the report needs no further time for these.
    for target in (*baselines.values(), default_target):
        evaluator.score_target(target, test_samples)
    for name in validated_baselines:
        evaluator.score_target(baselines[name], validation_samples)
    detector_bundle = _select_detector(leaderboard, screening_samples)
    return Calibration(best_resize, baselines, validated_baselines, test_samples, screening_samples, detector_bundle)
