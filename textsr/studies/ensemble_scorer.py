"""OCR on weighted averages of enhancer outputs, distributed over the cluster and cached."""

import json
import math
import string
from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from textsr.data.dataset import Sample
from textsr.data.line_extraction import TrainingLine
from textsr.distributed.evaluator import ClusterEvaluator, PredictionJob
from textsr.distributed.tasks import ObjectHandle, run_tasks
from textsr.enhancement import routing
from textsr.enhancement.metadata import EnhancerMetadata, read_metadata
from textsr.evaluation.baselines import create_pretrained_bundle
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Prediction
from textsr.evaluation.metrics import count_character_errors, count_unavoidable_errors
from textsr.export.ensemble import average_outputs, build_ensemble, build_ensemble_metadata
from textsr.fusion.error_matrix import WEIGHT_TOTAL, ErrorMatrix, Weights
from textsr.imaging.transforms import Pixels
from textsr.ocr.registry import get_engine_spec
from textsr.ocr.tesseract.traineddata import read_alphabet
from textsr.reader.reader import get_shared_enhancer
from textsr.reader.spec import hash_content

_LINES_PER_SHARD = 32
_SURROGATE_RUN_COUNT = 2  # optimizations on disjoint lines, whose weights are averaged
_SHARDS_PER_SURROGATE_RUN = 4


class _RoutedLine(NamedTuple):
    sample: Sample
    lr_image: Pixels
    route: routing.Route


@dataclass(frozen=True)
class _Shard:
    lines: ObjectHandle[list[_RoutedLine]]
    outputs_by_member: dict[int, ObjectHandle[list[Pixels]]]


class _EnsembleJob(NamedTuple):
    weights: Weights
    metadata: EnhancerMetadata
    line_index: int  # within the shard


def get_nonzero_weights(weights: Weights) -> dict[int, int]:
    """Return the nonzero entries of `weights`, by member index."""
    return {member: weight for member, weight in enumerate(weights) if weight}


def _route_line(sample: Sample, scale: int, has_white_background: bool) -> _RoutedLine:
    lr_image = sample.lr_image
    route = routing.choose_route(lr_image, scale, "line", has_white_background=has_white_background)
    return _RoutedLine(sample, lr_image, route)


def _run_member(model: ObjectHandle[bytes], lines: ObjectHandle[list[_RoutedLine]]) -> list[Pixels]:
    model_bytes = model.get()
    enhancer = get_shared_enhancer(hash_content(model_bytes), model_bytes)
    return [
        lr_image
        if route.skips_network
        else enhancer.run_network(routing.prepare_network_input(lr_image, route, enhancer.metadata))
        for _, lr_image, route in lines.get()
    ]


def _predict_ensembles(context: EvaluationContext, shard: _Shard, jobs: list[_EnsembleJob]) -> list[Prediction]:
    lines = shard.lines.get()
    members = {member for job in jobs for member in get_nonzero_weights(job.weights)}
    outputs_by_member = {member: shard.outputs_by_member[member].get() for member in members}
    target = EvaluationTarget(create_pretrained_bundle(context.settings), "line")
    predictions = []
    for job in jobs:
        sample, lr_image, route = lines[job.line_index]
        image = lr_image
        if not route.skips_network:
            weights = get_nonzero_weights(job.weights)
            outputs = [outputs_by_member[member][job.line_index] for member in weights]
            average = average_outputs(outputs, list(weights.values()))
            image = routing.downscale_output(average, routing.get_downscale_factor(route, job.metadata))
        predictions.append(
            context.predict_sample(target, sample, routing.postprocess_output(image, lr_image, route, job.metadata))
        )
    return predictions


def _run_surrogate(
    context: ObjectHandle[EvaluationContext], shards: list[_Shard], members: list[int], metadata: EnhancerMetadata
) -> list[float]:
    from textsr.training.fusion_surrogate import optimize_fusion_weights  # imports PyTorch

    training_lines, member_outputs = [], []
    for shard in shards:
        outputs_by_line = zip(*(shard.outputs_by_member[member].get() for member in members), strict=True)
        for (sample, lr_image, route), outputs in zip(shard.lines.get(), outputs_by_line, strict=True):
            if not route.skips_network:
                network_input = routing.prepare_network_input(lr_image, route, metadata)
                training_lines.append(TrainingLine.from_line_image(network_input, sample.text or ""))
                member_outputs.append(outputs)
    language_file = next(iter(context.get().language_files.values()))
    return optimize_fusion_weights(training_lines, member_outputs, len(members), language_file)


def _get_output_alphabet(context: EvaluationContext) -> set[str] | None:
    """Return the characters that a normalized prediction can contain, or None if the engine's are unknown."""
    ocr = context.settings
    spec = get_engine_spec(ocr.engine)
    if ocr.whitelist and spec.has_strict_whitelist:
        entries = list(ocr.whitelist)
    elif spec.uses_language_files:
        entries = list(string.printable)  # Tesseract also outputs some ASCII marks that its language files lack
        for language_file in context.language_files.values():
            entries.extend(read_alphabet(language_file))
    else:
        return None
    return {character for entry in entries for character in entry + ocr.normalisation.normalize_text(entry, "line")}


class EnsembleScorer:
    """Counts the character errors of ensembles. Each member runs on a shard of lines at most once, on demand.

    Args:
        evaluator: Runs the OCR tasks, and holds the cache.
        enhancers: The members' ONNX files.
        samples: Line images with reference text.
        deadline: The time after which scoring raises `DeadlineExceededError`.
    """

    def __init__(
        self, evaluator: ClusterEvaluator, enhancers: Sequence[bytes], samples: list[Sample], deadline: float = math.inf
    ) -> None:
        self._evaluator = evaluator
        self._enhancers = enhancers
        self._samples = samples
        self._deadline = deadline
        self._member_metadata = [read_metadata(enhancer) for enhancer in enhancers]
        self._member_keys = [hash_content(enhancer) for enhancer in enhancers]
        self._scale = max(metadata.scale for metadata in self._member_metadata)
        self._reference_texts = [evaluator.context.normalize_text(sample.text, sample.layout) for sample in samples]
        self._alphabet = _get_output_alphabet(evaluator.context)
        # Each member runs as an ensemble of one, which converts it to the common scale exactly as the export does.
        self._member_models = [
            ObjectHandle.put(build_ensemble([enhancer], [WEIGHT_TOTAL], self._scale)) for enhancer in enhancers
        ]
        self._shards: dict[int, _Shard] = {}
        self._cache_keys: dict[Weights, str] = {}
        self._ensemble_metadata: dict[Weights, EnhancerMetadata] = {}

    def create_error_matrix(self, line_count: int) -> ErrorMatrix:
        """Return a lazily filled matrix of errors over the first `line_count` samples."""
        min_errors = []
        if self._alphabet:
            min_errors = [count_unavoidable_errors(text, self._alphabet) for text in self._reference_texts]
        return ErrorMatrix(self, line_count, self._evaluator.line_batch_size, min_errors)

    def count_characters(self, line_count: int) -> int:
        """Return the total length of the reference texts of the first `line_count` samples."""
        return sum(map(len, self._reference_texts[:line_count]))

    def export_ensemble(self, weights: Weights) -> bytes:
        """Return the ONNX file of the ensemble with `weights`."""
        nonzero_weights = get_nonzero_weights(weights)
        enhancers = [self._enhancers[member] for member in nonzero_weights]
        return build_ensemble(enhancers, list(nonzero_weights.values()), self._scale)

    def get_cache_key(self, weights: Weights) -> str:
        """Return the stored key of the ensemble with `weights`. It does not depend on the order of the members."""
        if weights not in self._cache_keys:
            members = [(self._member_keys[member], weight) for member, weight in get_nonzero_weights(weights).items()]
            self._cache_keys[weights] = f"blend {self._scale}x {sorted(members)}"
        return self._cache_keys[weights]

    def _get_metadata(self, weights: Weights) -> EnhancerMetadata:
        if weights not in self._ensemble_metadata:
            nonzero_weights = get_nonzero_weights(weights)
            member_metadata = [self._member_metadata[member] for member in nonzero_weights]
            metadata = build_ensemble_metadata(member_metadata, list(nonzero_weights.values()), self._scale)
            self._ensemble_metadata[weights] = metadata.model_copy(update={"members": ()})
        return self._ensemble_metadata[weights]

    def __call__(self, requests: list[tuple[Weights, int]]) -> list[int]:
        """Return the edit distance for each pair of weights and sample index in `requests`."""
        self._predict_missing(requests)
        errors = []
        for weights, index in requests:
            prediction = self._evaluator.cache.get_predictions(self.get_cache_key(weights))[self._samples[index].id]
            text = self._evaluator.context.normalize_text(prediction.text, self._samples[index].layout)
            errors.append(count_character_errors(text, self._reference_texts[index]))
        return errors

    def _predict_missing(self, requests: list[tuple[Weights, int]]) -> None:
        jobs_by_shard = defaultdict(list)
        required_outputs: set[tuple[int, int]] = set()
        for weights, index in requests:
            cache_key, sample_id = self.get_cache_key(weights), self._samples[index].id
            if sample_id not in self._evaluator.cache.get_predictions(cache_key):
                shard_index, line_index = divmod(index, _LINES_PER_SHARD)
                job = _EnsembleJob(weights, self._get_metadata(weights), line_index)
                jobs_by_shard[shard_index].append(PredictionJob(cache_key, sample_id, job))
                required_outputs.update((member, shard_index) for member in get_nonzero_weights(weights))
        if jobs_by_shard:
            self._compute_member_outputs(required_outputs)
            groups = [(self._shards[shard_index], jobs) for shard_index, jobs in jobs_by_shard.items()]
            self._evaluator.fill_cache(_predict_ensembles, groups, self._deadline, "line")

    def optimize_weights(self, members: Sequence[int]) -> list[float]:
        """Return the weights of `members` that minimize the CTC loss of Tesseract's recognizer, for any engine."""
        cache = self._evaluator.cache
        cache_key = f"guide {self._scale}x {[self._member_keys[member] for member in members]}"
        available_shard_count = math.ceil(len(self._samples) / _LINES_PER_SHARD)
        shard_count = min(_SURROGATE_RUN_COUNT * _SHARDS_PER_SURROGATE_RUN, available_shard_count)
        sample_ids = [sample.id for sample in self._samples[: shard_count * _LINES_PER_SHARD]]
        samples_key = hash_content(repr(sample_ids).encode())
        if samples_key not in cache.get_predictions(cache_key):
            self._compute_member_outputs({(member, index) for member in members for index in range(shard_count)})
            shards = [self._shards[index] for index in range(shard_count)]
            context, metadata = self._evaluator.context_handle, self._member_metadata[0]
            argument_tuples = [
                (context, shards[offset::_SURROGATE_RUN_COUNT], list(members), metadata)
                for offset in range(min(_SURROGATE_RUN_COUNT, shard_count))
            ]
            tasks = run_tasks(_run_surrogate, argument_tuples, self._evaluator.cpus, self._deadline)
            weights = np.mean([task.get() for task in tasks], 0)
            # The cache stores only text, so the weights are stored as JSON.
            cache.add_predictions([(cache_key, samples_key, Prediction(json.dumps(weights.tolist())))])
        return list(json.loads(cache.get_predictions(cache_key)[samples_key].text))

    def _compute_member_outputs(self, required_outputs: Set[tuple[int, int]]) -> None:
        """Run the members on the shards, for each pair of member index and shard index in `required_outputs`."""
        has_white_background = self._member_metadata[0].polarity == "dark_on_light"
        for shard_index in {shard_index for _, shard_index in required_outputs} - self._shards.keys():
            samples = self._samples[shard_index * _LINES_PER_SHARD : (shard_index + 1) * _LINES_PER_SHARD]
            lines = [_route_line(sample, self._scale, has_white_background) for sample in samples]
            self._shards[shard_index] = _Shard(ObjectHandle.put(lines), {})
        # Sorted by member, so that a worker keeps one model loaded.
        missing_outputs = [
            (member, self._shards[index])
            for member, index in sorted(required_outputs)
            if member not in self._shards[index].outputs_by_member
        ]
        argument_tuples = [(self._member_models[member], shard.lines) for member, shard in missing_outputs]
        tasks = run_tasks(_run_member, argument_tuples, self._evaluator.cpus, self._deadline)
        for (member, shard), task in zip(missing_outputs, tasks, strict=True):
            shard.outputs_by_member[member] = task
