"""Seed grids, which train variants x seeds for equal steps on Ray Train, and distillation, which is a grid of one."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import product

from textsr.budget import RAY_TRAIN_STARTUP_SECONDS, VariantTiming, compute_makespan
from textsr.distributed.ray_train import run_train_trials
from textsr.distributed.resources import TrialResources
from textsr.distributed.tasks import ObjectHandle, WorkerCrashError, run_tasks
from textsr.enhancement.metadata import read_metadata
from textsr.errors import TextsrError
from textsr.export.onnx_editing import read_model_settings
from textsr.models.settings import ModelSettings
from textsr.models.vgg import resolve_vgg19_weights
from textsr.ocr.registry import DEFAULT_ENGINE, get_engine_spec
from textsr.studies.pixel_space import get_batch_settings
from textsr.training.settings import LossSettings, OptimiserSettings, TrainingDuration, TrainSettings
from textsr.trials.inputs import TrialInputs, prepare_training_pairs
from textsr.trials.launcher import Launcher, format_trial_id
from textsr.trials.trainers import TimingFailure, time_trainer
from textsr.workspace.records import StudyRecord, TrialRecord

Variants = Mapping[str, TrainSettings]
# With --steps the result must not depend on timing, so the number of evaluations is fixed. A variant that could not be
# timed also gets this number.
_FIXED_EVALUATION_COUNT = 4


def _get_evaluation_fractions(settings: TrainSettings, count: int) -> tuple[float, ...]:
    """Return `count` evenly spaced points. A GAN gets half of them in each phase, including the end of each."""
    if not (settings.gan and settings.gan.begins):
        return tuple((index + 1) / count for index in range(count))
    adversarial_start = settings.gan.begins
    phase_fractions = [(index + 1) / (count // 2) for index in range(count // 2)]
    return (
        *(adversarial_start * fraction for fraction in phase_fractions),
        *(1 - (1 - adversarial_start) * (1 - fraction) for fraction in phase_fractions),
    )


def _prepare_inputs(launcher: Launcher, name: str, variants: Variants, resources: TrialResources) -> TrialInputs:
    dataset, leaderboard = launcher.dataset, launcher.leaderboard
    pair_variants = [variant for variant in variants.values() if variant.rendered.share < 1]
    if not dataset.has_hr_images and any(not variant.teacher for variant in pair_variants):
        raise TextsrError(f"{name} trains on high-resolution images, and this dataset has none; use `textsr search`.")
    needs_recognizer = any(variant.needs_recognizer for variant in variants.values())
    if needs_recognizer and not get_engine_spec(leaderboard.engines[0]).uses_language_files:
        raise TextsrError(f"The recognizer loss requires --engine {DEFAULT_ENGINE}.")
    vgg19_paths = [variant.gan.vgg19 for variant in variants.values() if variant.gan and variant.gan.vgg19]
    inputs = launcher.create_inputs(resources, vgg19_paths)
    needs_clean_targets = any(variant.model.target == "clean" for variant in pair_variants)
    pairs_by_teacher = {}
    for teacher in {variant.teacher for variant in pair_variants}:
        teacher_bytes = leaderboard.load_named_bundle(teacher).enhancer_bytes if teacher else None
        pairs_by_teacher[teacher] = prepare_training_pairs(
            dataset, launcher.settings.training_pixels, needs_clean_targets, launcher.evaluator.cpus, teacher_bytes
        )
    if any(variant.gan and variant.gan.features == "vgg19" and not variant.gan.vgg19 for variant in variants.values()):
        inputs = replace(inputs, vgg19_weights=ObjectHandle.put(resolve_vgg19_weights(None).read_bytes()))
    return replace(inputs, pairs_by_teacher=pairs_by_teacher)


def _time_variants(
    launcher: Launcher, variants: Variants, inputs: TrialInputs, resources: TrialResources
) -> dict[str, VariantTiming]:
    """Time each of `variants` on a worker. A variant whose timing run fails is reported and left out of the result.

    Raises:
        TextsrError: The timing run of every variant failed.
    """
    leaderboard = launcher.leaderboard
    # The loss weighting does not affect the step time, so variants that differ only in it are timed once.
    timed_settings = {name: settings.edited(loss={"weighting": "none"}) for name, settings in variants.items()}
    unique_settings = list(dict.fromkeys(timed_settings.values()))
    argument_tuples = [
        (inputs, it, leaderboard.load_named_bundle(it.start_from) if it.start_from else None) for it in unique_settings
    ]
    slot_count = launcher.cluster.count_trial_slots(resources) * resources.worker_count
    handles = run_tasks(time_trainer, argument_tuples, slot_count, cpus=resources.cpus, gpus=resources.gpus)
    tasks = dict(zip(unique_settings, handles, strict=True))
    timings, tracebacks = {}, {}
    for name, settings in timed_settings.items():
        try:
            result = tasks[settings].get()
        except WorkerCrashError as error:
            result = TimingFailure(f"The timing run ended because {error}.")
        if isinstance(result, TimingFailure):
            tracebacks[name] = result.traceback
            continue
        read_seconds = launcher.budget.cost_model.estimate_read_seconds(leaderboard.engines[0], result.model_cost)
        timings[name] = VariantTiming(
            result.setup_seconds,
            evaluation_seconds=read_seconds * len(leaderboard.validation_samples) / resources.cpus,
            step_seconds=result.step_seconds,
            phase_count=2 if settings.gan else 1,
        )
    if tracebacks and not timings:
        first_error = next(iter(tracebacks.values()))
        raise TextsrError(f"Every variant failed in its first steps. The first error: {first_error}")
    for name in tracebacks:
        launcher.add_note(f"The variant '{name}' failed in its timing run, so no time is reserved for its trials.")
    return timings


def _has_settings(trial: TrialRecord, variant: TrainSettings) -> bool:
    settings = trial.settings
    if variant.gan and not variant.gan.vgg19 and isinstance(settings, TrainSettings) and settings.gan:
        settings = settings.edited(gan={"vgg19": None})  # earlier releases stored the path of the download
    return settings == variant.edited(seed=settings.seed)


def _find_study(launcher: Launcher, name: str, variants: Variants, worker_count: int) -> StudyRecord:
    """Return the study whose trials have the settings of `variants`, even if an older release gave it another id."""
    digests = {label: variant.compute_digest() for label, variant in variants.items()}
    default_study = launcher.get_or_create_study(name, {"variants": digests, "workers": worker_count})
    for study in launcher.workspace.load_studies().values():
        if study.name != name or study.settings | {"variants": digests} != default_study.settings:
            continue
        trials = launcher.load_trials(study)
        if list(study.settings["variants"]) != list(variants) or not trials:
            continue
        if all(_has_settings(trial, variants[trial.variant]) for trial in trials):
            return study
    return default_study


def _size_new_study(
    launcher: Launcher, study: StudyRecord, timings: list[VariantTiming], slot_count: int, seed_counts: list[int]
) -> StudyRecord:
    """Set the steps and seeds of `study`. `seed_counts` are the acceptable numbers of seeds, in order of preference."""
    budget, max_trials = launcher.budget, launcher.settings.trials
    if launcher.settings.steps:
        steps, seed_count = launcher.settings.steps, seed_counts[0]
    else:
        steps, seed_count = budget.size_grid(timings, slot_count, seed_counts, max_trials)
    durations = [timing.estimate_trial_seconds(steps) for timing in (timings * seed_count)[:max_trials]]
    required_seconds = RAY_TRAIN_STARTUP_SECONDS + compute_makespan(durations, slot_count)
    budget.check_remaining_time(required_seconds, f"{len(durations)} trials of {steps} steps")
    return study.edited(steps=steps, seeds=seed_count, budget=budget.total_seconds if budget.is_limited else None)


def _extend_study(
    launcher: Launcher, study: StudyRecord, timings: list[VariantTiming], slot_count: int, seed_count: int | None
) -> StudyRecord:
    """Keep the steps of `study`, and give it `seed_count` seeds, or else the extra seeds that a larger budget fits."""
    assert study.steps and study.seeds
    if seed_count:
        return study.edited(seeds=seed_count)
    budget = launcher.budget
    is_budget_larger = budget.is_limited and budget.total_seconds > (study.budget or math.inf)
    extra_count = budget.count_affordable_seeds(timings, slot_count, study.steps) if is_budget_larger else 0
    return study.edited(seeds=study.seeds + extra_count, budget=budget.total_seconds) if extra_count else study


def _create_records(
    launcher: Launcher, study: StudyRecord, variants: Variants, timings: Mapping[str, VariantTiming]
) -> list[TrialRecord]:
    """Return one record per seed and variant of `study`: the stored one if it exists, or else a new one."""
    assert study.steps and study.seeds
    settings = launcher.settings
    stored_records = {trial.id: trial for trial in launcher.load_trials(study)}
    records = []
    combinations = list(product(range(study.seeds), variants))[: settings.trials]
    for trial_number, (seed_offset, label) in enumerate(combinations, 1):
        variant = variants[label].model_copy(update={"seed": settings.seed + seed_offset})
        evaluation_count = _FIXED_EVALUATION_COUNT
        if not settings.steps and label in timings:
            evaluation_count = timings[label].count_evaluations(study.steps)
        new_record = TrialRecord(
            id=format_trial_id(study, trial_number),
            study=study.id,
            variant=label,
            settings=variant,
            duration=TrainingDuration(steps=study.steps),
            evaluation_fractions=_get_evaluation_fractions(variant, evaluation_count),
        )
        records.append(stored_records.get(new_record.id, new_record))
    return records


def run_seed_grid(
    launcher: Launcher, name: str, variants: Variants, seed_count: int | None = None, max_seed_count: int = 1
) -> StudyRecord:
    """Run or resume the grid `name`, which trains each of `variants` with `seed_count` seeds.

    Without `seed_count` or `--trials`, the grid uses as many seeds as suit the budget, up to `max_seed_count`.

    Raises:
        TextsrError: The data or the engine does not suit a variant, the grid does not fit in the budget, or all
            variants failed.
    """
    settings, budget = launcher.settings, launcher.budget
    trial_count = settings.trials or len(variants) * (seed_count or max_seed_count)
    resources = launcher.reserve_resources(trial_count, is_large=any(variant.gan for variant in variants.values()))
    count_slots = partial(launcher.cluster.count_trial_slots, resources)
    inputs = _prepare_inputs(launcher, name, variants, resources)
    timings = _time_variants(launcher, variants, inputs, resources)
    study = _find_study(launcher, name, variants, resources.worker_count)
    if settings.trials:
        seed_count = math.ceil(settings.trials / len(variants))
    if study.steps:
        study = _extend_study(launcher, study, list(timings.values()), count_slots(), seed_count)
    else:
        seed_counts = [seed_count] if seed_count else list(range(max_seed_count, 0, -1))
        study = _size_new_study(launcher, study, list(timings.values()), count_slots(), seed_counts)
    records = _create_records(launcher, study, variants, timings)
    step_seconds = {label: timing.step_seconds for label, timing in timings.items()}
    pending_records = [record for record in records if not record.has_ended]
    pending_records.sort(key=lambda record: -step_seconds.get(record.variant, 0))  # the longest trials start first
    launcher.add_note(f"{study.id}: {len(records)} trials of {study.steps} steps, {count_slots()} at a time.")
    with launcher.open_study(study, inputs, budget.deadline + budget.grace_seconds) as runner:
        for record in pending_records:
            launcher.start_trial(record)
        run_train_trials(
            runner,
            [record.id for record in pending_records],
            resources,
            count_slots,
            launcher.scratch_store,
            launcher.monitor.fail_lost_trial,
            budget.deadline,
        )
    return study


def run_distillation(launcher: Launcher, teacher: str, student: str | None) -> None:
    """Train one network to reproduce the output of the enhancer `teacher`.

    The network starts from the model `student`. By default that is the teacher's highest-weighted member that the
    workspace has; if it has none, the network starts from scratch.
    """
    leaderboard = launcher.leaderboard
    teacher_bytes = leaderboard.load_named_bundle(teacher).enhancer_bytes
    if not teacher_bytes:
        raise TextsrError(f"{teacher} has no enhancer to distill; name a model that has one.")
    metadata = read_metadata(teacher_bytes)
    if not student:
        candidate_names = {candidate.name for candidate in launcher.workspace.load_candidates()}
        members = sorted(metadata.members, key=lambda member: -member.weight)
        member_names = [name for member in members for name in (member.name, f"shipped-{member.name}")]
        student = next((name for name in member_names if name in candidate_names), None)
    is_clean = metadata.polarity == "dark_on_light"
    model = ModelSettings(scale=metadata.scale, target="clean" if is_clean else "faithful")
    if student:
        student_bytes = leaderboard.load_named_bundle(student).enhancer_bytes or b""
        model = read_model_settings(student_bytes, student).edited(target=model.target)
    batch_settings = get_batch_settings(
        launcher.settings.render, launcher.dataset.info.layout, launcher.cluster.gpus > 0, synthetic_fraction=0
    )
    settings = TrainSettings(
        model=model.edited(margin=metadata.margin),
        start_from=student,
        teacher=teacher,
        loss=LossSettings(pixel="cross_entropy" if is_clean else "l1"),
        optimiser=OptimiserSettings(rate=2e-4 if student else 2e-3),
        **batch_settings,
    )
    run_seed_grid(launcher, "distilled", {f"copy of {teacher}": settings})  # the label is hashed into the study id
