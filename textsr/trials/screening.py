"""The screening images, on which trials score their intermediate checkpoints, with each page's lines detected once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from textsr.data.dataset import Sample
from textsr.distributed.evaluator import ClusterEvaluator, PredictionJob
from textsr.distributed.tasks import ObjectHandle
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Prediction
from textsr.evaluation.line_serialization import decode_layout, encode_layout
from textsr.ocr.text import Line
from textsr.reader.spec import ReaderBundle


class Screening(NamedTuple):
    samples: Sequence[Sample]  # a subset of the validation split
    lines: Mapping[str, Sequence[Line]]  # of each page, in reading order, by id


def _detect_lines(
    context: EvaluationContext, detector: ObjectHandle[ReaderBundle], pages: list[Sample]
) -> list[Prediction]:
    """Return the lines of each of `pages` as JSON in `Prediction.text`, the form that the cache stores."""
    results = []
    for page in pages:
        prediction, outputs = context.read_sample(EvaluationTarget(detector.get(), "page"), page)
        if outputs:
            # A fine-tuned recognizer may read the lines that the detector's recognizer could not.
            lines = [*outputs.primary_lines, *(line for line in outputs.unread_lines if not line.tokens)]
            prediction = Prediction(encode_layout(sorted(lines, key=lambda line: line.row)))
        results.append(prediction)
    return results


def create_screening(
    evaluator: ClusterEvaluator, samples: Sequence[Sample], detector: ReaderBundle | None
) -> Screening:
    """Find the lines of the pages among `samples` with `detector`, unless they are cached or that is None."""
    if detector is None:
        return Screening(samples, {})
    cache_key = f"layout {detector.key}"
    cached = evaluator.cache.get_predictions(cache_key)
    pages = [sample for sample in samples if evaluator.context.get_layout(sample) == "page"]
    if jobs := [PredictionJob(cache_key, page.id, page) for page in pages if page.id not in cached]:
        evaluator.fill_cache(_detect_lines, [(ObjectHandle.put(detector), jobs)], layout="page")
    return Screening(
        samples, {page.id: decode_layout(cached[page.id].text) for page in pages if not cached[page.id].failure}
    )
