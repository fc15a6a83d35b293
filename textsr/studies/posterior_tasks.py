"""The Ray tasks that sweep, decode and calibrate readers on cached posteriors."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from textsr.data.dataset import Sample
from textsr.distributed.evaluator import ClusterEvaluator
from textsr.distributed.tasks import DeadlineExceededError, ObjectHandle, WorkerCrashError, run_tasks
from textsr.errors import EngineError, InvalidImageError
from textsr.evaluation.confidence import LabeledWord, label_words
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Prediction
from textsr.evaluation.metrics import count_word_errors
from textsr.evaluation.workload import split_into_shards
from textsr.fusion.posterior_sweep import ErrorTable, ImageScores, score_image
from textsr.reader.branch_outputs import BranchOutputs
from textsr.reader.spec import ReaderBundle
from textsr.workspace.posterior_cache import PosteriorCache, create_decoder, extract_branch

# The errors after which a search continues without the result of a step.
RECOVERABLE_ERRORS = (DeadlineExceededError, WorkerCrashError, EngineError, InvalidImageError)
# The `fallback_threshold` of an ensemble. About half of the text is above it, where other branches gain nothing.
_FALLBACK_THRESHOLD = 0.95


class ReaderVariant(NamedTuple):
    """A reader that consists of some of the branches of a larger one."""

    branch_weights: dict[int, float]  # by branch index, including 0
    prior_weight: float | None = None  # by default, that of the larger reader

    def build_bundle(self, bundle: ReaderBundle) -> ReaderBundle:
        """Return this variant of `bundle`. Its secondary branches read the lines of low confidence."""
        result = extract_branch(bundle, 0)
        if len(self.branch_weights) > 1:
            result = result.edit_primary_branch(weight=self.branch_weights[0])
            result = result.edit_spec(fallback_threshold=_FALLBACK_THRESHOLD)
            for index in sorted(self.branch_weights.keys() - {0}):
                result = result.add_branch(extract_branch(bundle, index), self.branch_weights[index])
        return result if self.prior_weight is None else result.enable_decoder(prior_weight=self.prior_weight)


def decode_variants(bundle: ReaderBundle, outputs: BranchOutputs, variants: Sequence[ReaderVariant]) -> list[str]:
    """Return the text that each of the `variants` of `bundle` makes of the `outputs` of its branches."""
    outputs_by_prior_weight = {
        weight: replace(outputs, decoder=create_decoder(bundle, weight)).apply_fallback_threshold(_FALLBACK_THRESHOLD)
        for weight in {variant.prior_weight for variant in variants}
    }
    texts = []
    for branch_weights, prior_weight in variants:
        weights = branch_weights if len(branch_weights) > 1 else {0: 1.0}
        texts.append(outputs.to_page_text(outputs_by_prior_weight[prior_weight].fuse_lines(weights)).text)
    return texts


def _score_hypotheses(
    context: EvaluationContext, bundle: ReaderBundle, sample: Sample, outputs: BranchOutputs
) -> ImageScores:
    layout, decoder = context.get_layout(sample), create_decoder(bundle, prior_weight=1)
    assert decoder
    reference = context.normalize_text(sample.text, layout)

    def count_errors(text: str, estimate: int | None) -> int:
        if context.settings.metric == "words":
            return count_word_errors(text, reference, layout)
        return Levenshtein.distance(text, reference, score_hint=estimate)

    normalize_text = partial(context.normalize_text, layout=layout)
    return score_image(outputs, len(bundle.spec.branches), decoder.score_word, normalize_text, count_errors)


def _predict_variants(
    variants: Sequence[ReaderVariant],
    context: EvaluationContext,
    bundle: ReaderBundle,
    sample: Sample,
    outputs: BranchOutputs,
) -> list[str]:
    return decode_variants(bundle, outputs, variants)


def _label_words(
    context: EvaluationContext, bundle: ReaderBundle, sample: Sample, outputs: BranchOutputs
) -> list[LabeledWord]:
    if sample.is_pseudo_labeled:
        return []
    outputs = outputs.apply_fallback_threshold(bundle.spec.fallback_threshold)
    return label_words(bundle, outputs, sample.text or "", partial(context.normalize_text, layout=sample.layout))


def _process_shard(
    function: Callable[..., Any],
    context_handle: ObjectHandle[EvaluationContext],
    cache: PosteriorCache,
    bundle_handle: ObjectHandle[ReaderBundle],
    shard: Sequence[Sample],
) -> dict[str, Any]:
    context, bundle = context_handle.get(), bundle_handle.get()
    pairs = zip(shard, cache.read_branches(context, bundle, shard), strict=True)
    return {sample.id: function(context, bundle, sample, outputs) for sample, outputs in pairs}


@dataclass(frozen=True)
class PosteriorScorer:
    """Runs tasks on what a reader's branches read in `samples`. Each branch reads an image at most once per workspace.

    Every method raises one of `RECOVERABLE_ERRORS` if a task fails or `time.time()` passes its `deadline`.
    """

    evaluator: ClusterEvaluator
    cache: PosteriorCache
    samples: Sequence[Sample]

    @property
    def _shards(self) -> list[list[Sample]]:
        return split_into_shards(self.samples, self.evaluator.context.layout)

    def _map_samples[Result](
        self, function: Callable[..., Result], bundle: ReaderBundle, deadline: float
    ) -> list[Result]:
        shared_arguments = function, self.evaluator.context_handle, self.cache, ObjectHandle.put(bundle)
        argument_tuples = [(*shared_arguments, shard) for shard in self._shards]
        tasks = run_tasks(_process_shard, argument_tuples, self.evaluator.cpus, deadline)
        results = {sample_id: result for task in tasks for sample_id, result in task.get().items()}
        return [results[sample.id] for sample in self.samples]

    def is_cached(self, bundle: ReaderBundle) -> bool:
        """Return whether the single-branch `bundle` has read the samples, judging by the first shard."""
        return self.cache.has_lines(bundle, self._shards[0])

    def create_error_table(self, bundle: ReaderBundle, deadline: float) -> ErrorTable:
        """Return the errors of every weighting of the branches of `bundle`, which all give posteriors."""
        return ErrorTable(self._map_samples(_score_hypotheses, bundle, deadline), len(bundle.spec.branches))

    def predict_variants(
        self, bundle: ReaderBundle, variants: Sequence[ReaderVariant], deadline: float
    ) -> list[ReaderBundle]:
        """Return the reader of each of the `variants` of `bundle`, with its predictions in the evaluator's cache."""
        cache = self.evaluator.cache
        bundles = [variant.build_bundle(bundle) for variant in variants]
        missing_variants = {
            key: variant
            for key, variant in zip((EvaluationTarget(it).key for it in bundles), variants, strict=True)
            if not all(sample.id in cache.get_predictions(key) for sample in self.samples)
        }
        if missing_variants:
            texts_by_sample = self._map_samples(
                partial(_predict_variants, [*missing_variants.values()]), bundle, deadline
            )
            cache.add_predictions(
                (key, sample.id, Prediction(text))
                for sample, texts in zip(self.samples, texts_by_sample, strict=True)
                for key, text in zip(missing_variants, texts, strict=True)
            )
        return bundles

    def label_words(self, bundle: ReaderBundle, deadline: float) -> list[LabeledWord]:
        """Return the words that `bundle` reads in the labeled samples, each with whether it is right."""
        return [word for words in self._map_samples(_label_words, bundle, deadline) for word in words]


def _predict_with_primary(
    context_handle: ObjectHandle[EvaluationContext],
    bundles: ObjectHandle[tuple[ReaderBundle, ReaderBundle]],
    shard: Sequence[Sample],
) -> list[tuple[str, str, Prediction]]:
    context, (ensemble, single) = context_handle.get(), bundles.get()
    entries = []
    for sample in shard:
        prediction, outputs = context.read_sample(EvaluationTarget(ensemble), sample)
        if outputs:
            lines = replace(outputs, decoder=create_decoder(single)).decode_primary_lines()
            entries.append((EvaluationTarget(ensemble).key, sample.id, prediction))
            entries.append((EvaluationTarget(single).key, sample.id, Prediction(outputs.to_page_text(lines).text)))
    return entries


def predict_ensemble_and_primary(
    evaluator: ClusterEvaluator, ensemble: ReaderBundle, single: ReaderBundle, samples: Sequence[Sample]
) -> None:
    """If `single` is the primary branch of `ensemble`, cache the predictions of both from one pass over `samples`."""
    if extract_branch(ensemble, 0).enable_decoder().key != single.enable_decoder().key:
        return
    cached = evaluator.cache.get_predictions(EvaluationTarget(ensemble).key)
    shards = split_into_shards([sample for sample in samples if sample.id not in cached], evaluator.context.layout)
    bundles = ObjectHandle.put((ensemble, single))
    for task in run_tasks(
        _predict_with_primary, [(evaluator.context_handle, bundles, it) for it in shards], evaluator.cpus
    ):
        with suppress(WorkerCrashError):  # the evaluator then reads those images, and isolates the crash
            evaluator.cache.add_predictions(task.get())
