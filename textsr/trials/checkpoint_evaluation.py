"""Scoring a trial's checkpoint on a worker, on the screening images or on the whole validation split."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from textsr.data.dataset import Sample
from textsr.distributed.evaluator import IsolatedEvaluator
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Prediction
from textsr.evaluation.metrics import Score
from textsr.ocr.registry import get_engine_spec
from textsr.ocr.text import Line
from textsr.reader.spec import ReaderBundle
from textsr.trials.inputs import TrialInputs
from textsr.utils.concurrency import map_in_threads

_EXAMPLE_COUNTS = {"page": 2, "line": 40}  # images whose text a trial records


class CheckpointEvaluation(NamedTuple):
    curve_score: Score  # on the images of the trial's curve
    validation_score: Score | None  # on the whole split, if that was read
    texts: dict[str, str]  # of a few images of the curve, by id
    lines: Mapping[str, list[Line]]  # by image id; empty unless the whole split was read with posteriors
    total_seconds: float
    engine_seconds: float  # summed over threads


def select_example_texts(
    context: EvaluationContext, samples: Sequence[Sample], predictions: Sequence[Prediction]
) -> dict[str, str]:
    """Return the normalized `predictions` for the first few of `samples`, by id."""
    count = _EXAMPLE_COUNTS[context.get_layout(samples[0])]
    pairs = zip(samples[:count], predictions[:count], strict=True)
    return {sample.id: context.normalize_text(prediction.text, sample.layout) for sample, prediction in pairs}


def evaluate_checkpoint(
    inputs: TrialInputs, bundle: ReaderBundle, reads_whole_split: bool, is_isolated: bool
) -> CheckpointEvaluation:
    """Score `bundle`.

    Args:
        inputs: The validation images, and any screening images.
        bundle: The reader with the checkpoint's weights.
        reads_whole_split: Whether to read every validation image as `textsr read` does. Otherwise only the screening
            images are read, if `inputs` has any, and at their cached lines if the engine needs no enhancer.
        is_isolated: Whether the engine runs in another process, so that this one survives its crash.
    """
    context, samples = inputs.context.get(), inputs.validation_samples.get()
    screening = inputs.screening and inputs.screening.get()
    engine_spec = get_engine_spec(bundle.spec.primary_branch.engine)
    target = EvaluationTarget(bundle)
    if screening and not reads_whole_split:
        samples = screening.samples
        target = EvaluationTarget(bundle, given_lines={} if engine_spec.needs_enhancer else screening.lines)
    has_whole_split = reads_whole_split or not screening
    lines: dict[str, list[Line]] = {}

    def predict_sample(sample: Sample) -> Prediction:
        prediction, outputs = context.read_sample(target, sample)
        if outputs and has_whole_split and engine_spec.has_posteriors:
            lines[sample.id] = outputs.primary_lines
        return prediction

    start_time = time.perf_counter()
    if is_isolated:
        predictions = IsolatedEvaluator(inputs.context).predict_samples(target, samples)
    else:
        predictions = list(map_in_threads(predict_sample, samples, inputs.cpus))
    total_seconds = time.perf_counter() - start_time
    score = context.score_predictions(predictions, samples)
    predictions_by_id = {sample.id: prediction for sample, prediction in zip(samples, predictions, strict=True)}
    curve_samples = screening.samples if screening else samples
    curve_predictions = [predictions_by_id[sample.id] for sample in curve_samples]
    return CheckpointEvaluation(
        context.score_predictions(curve_predictions, curve_samples) if screening and reads_whole_split else score,
        score if has_whole_split else None,
        select_example_texts(context, curve_samples, curve_predictions),
        lines,
        total_seconds,
        sum(prediction.engine_seconds for prediction in predictions),
    )
