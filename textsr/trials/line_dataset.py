"""The training split as labeled text lines, extracted on the cluster."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from random import Random

from textsr.data.dataset import Dataset, Sample
from textsr.data.line_extraction import LineLabels, TrainingLine, UnreliableLabelFields, label_lines
from textsr.distributed.evaluator import ClusterEvaluator, PredictionJob
from textsr.distributed.tasks import DeadlineExceededError, ObjectHandle
from textsr.evaluation.evaluator import EvaluationContext, Prediction, is_single_case
from textsr.imaging.transforms import Layout
from textsr.reader.spec import ReaderBundle
from textsr.utils.concurrency import map_in_threads

logger = logging.getLogger(__name__)

_MAX_IMAGES_BY_LAYOUT: dict[Layout, int] = {"line": 100_000, "page": 2_000}  # bounds the memory of a trial


def _label_samples(
    context: EvaluationContext, labeler: tuple[ObjectHandle[ReaderBundle], UnreliableLabelFields], samples: list[Sample]
) -> list[Prediction]:
    """Return the line labels of each of `samples` as JSON in `Prediction.text`, the form that the cache stores."""
    detector_bundle, unreliable_fields = labeler
    reader = context.open_reader(detector_bundle.get())
    return [
        Prediction(label_lines(sample, context.get_layout(sample), reader, unreliable_fields).model_dump_json())
        for sample in samples
    ]


@dataclass
class LineDataset:
    """Extracts the training lines on first use. Labels are cached, so a later call continues where this one stops."""

    dataset: Dataset
    evaluator: ClusterEvaluator
    detector_bundle: ReaderBundle  # the reader that finds and reads the lines
    lines: list[TrainingLine] = field(default_factory=list)
    image_count: int = 0  # of the images that `lines` come from
    note: str = ""  # for the report

    @property
    def lines_per_image(self) -> float:
        """The mean number of lines in an image of the dataset's layout."""
        if self.dataset.info.layout == "line":
            return 1
        return max(1, len(self.lines) / max(1, self.image_count))

    @cached_property
    def _samples(self) -> list[Sample]:
        """The training samples, shuffled, labeled ones and lines first, because labeling may stop at a deadline."""
        samples: list[Sample] = []
        for layout, limit in _MAX_IMAGES_BY_LAYOUT.items():
            labeled = list(self.dataset.iter_samples("train", limit=limit, with_text=True, layout=layout))
            samples += labeled
            if len(labeled) < min(limit, self.dataset.count_samples("train", layout=layout)):
                other_samples = self.dataset.iter_samples("train", limit=limit, layout=layout)
                samples += [sample for sample in other_samples if sample.text is None][: limit - len(labeled)]
        Random(0).shuffle(samples)
        return sorted(samples, key=lambda sample: (sample.text is None, sample.layout == "page"))

    def load_lines(self, deadline: float = math.inf) -> list[TrainingLine]:
        """Return the lines of the training images that are labeled by `deadline`."""
        if self.image_count:
            return self.lines
        layout = self.dataset.info.layout
        labeled_samples = self._label_until_deadline(deadline)

        def crop_lines(entry: tuple[Sample, LineLabels]) -> list[TrainingLine]:
            sample, labels = entry
            return labels.crop_lines(sample, sample.layout or layout)

        self.lines = [line for lines in map_in_threads(crop_lines, labeled_samples) for line in lines]
        self.image_count = len(labeled_samples)
        if layout == "page" or self.image_count < len(self._samples):
            dropped_count = sum(labels.dropped_count for _, labels in labeled_samples)
            self.note = (
                f"{len(self.lines)} lines were extracted from {self.image_count} of the "
                f"{self.dataset.count_samples('train')} training images; {dropped_count} more matched no reference "
                "text and were dropped."
            )
            logger.info(self.note)
        return self.lines

    def _label_until_deadline(self, deadline: float) -> list[tuple[Sample, LineLabels]]:
        evaluator, samples = self.evaluator, self._samples
        unreliable_fields = UnreliableLabelFields(
            case=is_single_case([sample.text for sample in samples]),
            punctuation=evaluator.context.settings.normalisation.ignore_punctuation,
        )
        cache_key = f"lines {self.detector_bundle.key} {unreliable_fields}"
        cached = evaluator.cache.get_predictions(cache_key)  # a live view, which `fill_cache` updates
        jobs = [PredictionJob(cache_key, sample.id, sample) for sample in samples if sample.id not in cached]
        labeler = ObjectHandle.put(self.detector_bundle), unreliable_fields
        # With an empty cache, one image per core is labeled regardless of the deadline.
        required_count = 0 if cached else evaluator.cpus
        with suppress(DeadlineExceededError):
            for job_group, group_deadline in ((jobs[:required_count], math.inf), (jobs[required_count:], deadline)):
                for layout, layout_jobs in groupby(job_group, lambda job: evaluator.context.get_layout(job.payload)):
                    evaluator.fill_cache(_label_samples, [(labeler, list(layout_jobs))], group_deadline, layout)
        return [
            (sample, LineLabels.model_validate_json(cached[sample.id].text))
            for sample in samples
            if sample.id in cached and not cached[sample.id].failure
        ]
