"""The tuning study: its training data, its budget and its search space, and running its planner on Ray Tune."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import optuna

from textsr.budget import RAY_TUNE_STARTUP_SECONDS
from textsr.data.dataset import Sample
from textsr.distributed.ray_tune import run_tune_trials
from textsr.distributed.resources import TrialResources
from textsr.distributed.tasks import ObjectHandle
from textsr.evaluation.workload import measure_workload
from textsr.export.onnx_editing import read_model_settings
from textsr.models.settings import ModelSettings
from textsr.ocr.registry import get_engine_spec
from textsr.studies.halving import EvaluationTimes, HalvingBudget
from textsr.studies.pixel_space import PixelSpace
from textsr.studies.search_space import SearchSpace, select_trial_kinds
from textsr.studies.settings import PIXELS_KIND, SCRATCH, SpaceSettings
from textsr.studies.training_problems import describe_short_budget, diagnose_training
from textsr.studies.trial_planner import OptunaPlanner
from textsr.training.recognizers.protocol import collect_trial_kinds
from textsr.training.settings import TrainSettings
from textsr.trials.inputs import TrialInputs, prepare_training_pairs
from textsr.trials.launcher import Launcher
from textsr.trials.line_dataset import LineDataset
from textsr.trials.screening import create_screening
from textsr.workspace.records import StudyRecord

_STUDY_NAME = "tune_ocr"
_DEFAULT_CONCURRENCY = 8  # the number of trials for which an autoscaler is asked for nodes
_MIN_TRAINING_LINES = 8
_MIN_BRACKET_SECONDS = {"cpu": 900, "gpu": 300}
_BRACKET_EPOCHS = 30  # on a CPU, where an epoch takes about as long as OCR on the training images
_PIXEL_TRIAL_FRACTION = 0.2  # of a bracket's time: the approximate duration of a pixel trial


def _create_halving_budget(
    launcher: Launcher,
    resources: TrialResources,
    kinds: Sequence[str],
    screening_samples: Sequence[Sample],
    training_count: int,
    reserved_seconds: float,
) -> HalvingBudget:
    budget, leaderboard = launcher.budget, launcher.leaderboard
    screening_fraction = measure_workload(screening_samples) / measure_workload(leaderboard.validation_samples)
    recognizer_kinds = collect_trial_kinds(leaderboard.engines)
    evaluation_times = {}
    for kind in {*kinds, *recognizer_kinds}:
        engine = recognizer_kinds[kind].engine if kind in recognizer_kinds else leaderboard.engines[0]
        seconds = (
            budget.cost_model.estimate_typical_seconds(engine) * len(leaderboard.validation_samples) / resources.cpus
        )
        evaluation_times[kind] = EvaluationTimes(screening_fraction * seconds, seconds)
    epoch_seconds = training_count * budget.cost_model.max_read_seconds / resources.cpus
    bracket_seconds = max(_MIN_BRACKET_SECONDS["cpu"], _BRACKET_EPOCHS * epoch_seconds)
    return HalvingBudget(
        budget.clock,
        budget.clock() + RAY_TUNE_STARTUP_SECONDS,
        budget.deadline - reserved_seconds,
        launcher.cluster.count_trial_slots(resources),
        _MIN_BRACKET_SECONDS["gpu"] if resources.gpus else bracket_seconds,
        evaluation_times,
    )


def _create_pixel_space(
    launcher: Launcher,
    space_settings: SpaceSettings,
    pretrained_models: dict[str, ModelSettings],
    resources: TrialResources,
    halving_budget: HalvingBudget,
) -> PixelSpace:
    has_gpu = resources.gpus > 0

    def estimate_steps(cost: int, batch_pixels: int) -> float:
        if launcher.settings.steps:
            return math.inf
        step_seconds = launcher.budget.cost_model.estimate_step_seconds(cost, batch_pixels, has_gpu) / resources.cpus
        return _PIXEL_TRIAL_FRACTION * halving_budget.get_bracket_seconds() / step_seconds

    return PixelSpace(
        space_settings,
        launcher.dataset,
        launcher.settings.render,
        pretrained_models,
        has_gpu,
        has_recognizer_loss=get_engine_spec(launcher.leaderboard.engines[0]).uses_language_files,
        estimate_steps=estimate_steps,
    )


def _add_training_data(launcher: Launcher, study: StudyRecord, space: SearchSpace, inputs: TrialInputs) -> TrialInputs:
    """Return `inputs` with the image pairs, if a trial of `study` may need them, and the directory of features."""
    has_paused_pixel_trial = any(
        isinstance(trial.settings, TrainSettings) and not trial.has_ended for trial in launcher.load_trials(study)
    )
    if PIXELS_KIND in space.kinds or has_paused_pixel_trial:
        pairs = prepare_training_pairs(
            launcher.dataset,
            launcher.settings.training_pixels,
            space.pixel_space.needs_clean_targets,
            launcher.evaluator.cpus,
        )
        inputs = replace(inputs, pairs_by_teacher={None: pairs})
    scratch_directory = launcher.scratch_store.local_path
    return replace(inputs, feature_directory=scratch_directory and scratch_directory / "features")


def run_tuning_study(
    launcher: Launcher,
    line_dataset: LineDataset,
    screening_samples: Sequence[Sample],
    space_settings: SpaceSettings,
    get_reserved_seconds: Callable[[], float],
) -> str | None:
    """Run or resume the tuning study that `space_settings` and the launcher's settings identify.

    Args:
        launcher: Starts the trials, and holds the budget.
        line_dataset: The training lines. They are extracted only if a requested kind trains on lines.
        screening_samples: The validation images on which intermediate checkpoints are scored.
        space_settings: The search space.
        get_reserved_seconds: Returns the time to leave for later studies. It is called after line extraction,
            because the estimate depends on the number of lines per image.

    Returns:
        Why the study could not train, and the remedy; or None if it could.

    Raises:
        TextsrError: No requested kind can run, the requested trials do not fit in the budget, or all trials failed.
    """
    settings, leaderboard, budget = launcher.settings, launcher.leaderboard, launcher.budget
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    concurrency = min(settings.trials or math.inf, settings.cluster.most_concurrent or _DEFAULT_CONCURRENCY)
    resources = launcher.reserve_resources(int(concurrency), is_data_parallel=False)
    pretrained_models = {
        name: read_model_settings(leaderboard.load_named_bundle(name).enhancer_bytes or b"", name)
        for name in space_settings.starts
        if name != SCRATCH
    }
    inputs = launcher.create_inputs(resources)
    kinds = select_trial_kinds(space_settings, leaderboard.engines)
    needs_lines = set(kinds) != {PIXELS_KIND}
    lines = line_dataset.load_lines(budget.clock() + budget.get_time_limit("lines")) if needs_lines else []
    if budget.is_limited:
        detector = line_dataset.detector_bundle if budget.cost_model.direct_engines else None
        screening = create_screening(launcher.evaluator, screening_samples, detector)
        if screening.lines or len(screening_samples) < len(leaderboard.validation_samples):
            inputs = replace(inputs, screening=ObjectHandle.put(screening))
    halving_budget = _create_halving_budget(
        launcher, resources, [*kinds, PIXELS_KIND], screening_samples, line_dataset.image_count, get_reserved_seconds()
    )
    pixel_space = _create_pixel_space(launcher, space_settings, pretrained_models, resources, halving_budget)
    has_lines = len(lines) >= _MIN_TRAINING_LINES
    space = SearchSpace(space_settings, leaderboard, pixel_space, has_lines)
    study_settings: dict[str, object] = {"space": space_settings.model_dump(mode="json", exclude_defaults=True)}
    if start_keys := sorted(model.key for model in leaderboard.list_candidates() if model.kind == "start"):
        study_settings["starts"] = start_keys
    study = launcher.get_or_create_study(_STUDY_NAME, study_settings)
    planner = OptunaPlanner(launcher, study, space, halving_budget, screening_samples)
    if trial_count := planner.remaining_trial_count:
        required_seconds = halving_budget.estimate_min_seconds(space.main_kinds[0], trial_count)
        budget.check_remaining_time(required_seconds, f"{trial_count} trials")
    elif trial_count is None and not planner.has_work():
        return describe_short_budget(budget)
    inputs = _add_training_data(launcher, study, space, replace(inputs, lines=ObjectHandle.put(lines)))
    with launcher.open_study(study, inputs, halving_budget.deadline + budget.grace_seconds) as runner:
        if planner.has_work():
            count_slots = partial(launcher.cluster.count_trial_slots, resources)
            run_tune_trials(
                runner, planner, resources, count_slots, launcher.scratch_store, synchronous=not budget.is_limited
            )
    if needs_lines and not has_lines and not launcher.dataset.has_hr_images:
        return (
            f"No recognizer could be trained, because only {len(lines)} labeled lines were found in the training "
            "images. Check that the labels belong to their images and that --lang is right, or add labels."
        )
    return diagnose_training(launcher.load_trials(study), budget)
