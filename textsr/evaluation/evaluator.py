"""Running a reader on samples, and scoring its text against their labels."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from textsr.data.dataset import SPLITS, Dataset, Sample
from textsr.enhancement.routing import LayoutChoice
from textsr.errors import EngineError, InvalidImageError
from textsr.evaluation.metrics import Score, average_fidelity, compute_fidelity
from textsr.imaging.transforms import Layout, Pixels
from textsr.ocr.settings import OcrSettings
from textsr.ocr.text import Line
from textsr.reader.branch_outputs import BranchOutputs
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle
from textsr.utils.concurrency import map_in_threads

logger = logging.getLogger(__name__)

_MAX_FAILURE_FRACTION = 0.1  # of images; above it the engine is considered broken, and a score would mislead
_CASE_CHECK_LABEL_COUNT = 200


@dataclass(frozen=True)
class EvaluationTarget:
    """A reader to evaluate, and the input that it receives.

    Attributes:
        bundle: The reader.
        layout: "auto" for a candidate, as in `textsr read`. A baseline has the dataset's, and is told each sample's.
        uses_hr_image: Whether the input is the high-resolution image instead of the low-resolution one.
        fixed_bundle_key: Replaces `bundle.key` in `key`, for a bundle whose spec contains an import path.
        given_lines: Lines that replace layout analysis, by the id of their page.
    """

    bundle: ReaderBundle
    layout: LayoutChoice = "auto"
    uses_hr_image: bool = False
    fixed_bundle_key: str | None = None
    given_lines: Mapping[str, Sequence[Line]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        """The key of this target in the prediction cache."""
        suffix = (" original" if self.uses_hr_image else "") + (" given lines" if self.given_lines else "")
        return f"{self.fixed_bundle_key or self.bundle.key} {self.layout}{suffix}"


class Prediction(NamedTuple):
    """A reader's output for one image. The cache stores it as a JSON array, so the field order is fixed."""

    text: str  # before normalization
    engine_seconds: float = 0.0
    fidelity: dict[str, float] | None = None
    failure: str | None = None  # the error message, if the engine hung or crashed
    preprocessing_seconds: float = 0.0  # of the primary branch


@dataclass(frozen=True)
class EvaluationContext:
    """Everything that a process needs to run OCR on a dataset's images and score the text.

    Attributes:
        settings: The OCR settings, including the metric and the text normalization.
        layout: The dataset's layout, which applies to a sample that has none of its own.
        language_files: Pretrained `.traineddata` contents by language, for nodes on which they are not installed.
    """

    settings: OcrSettings
    layout: Layout
    language_files: Mapping[str, bytes] = field(default_factory=dict)

    def open_reader(self, bundle: ReaderBundle) -> Reader:
        """Return a reader for `bundle`, with this context's timeout and language files."""
        return Reader(bundle, timeout_seconds=self.settings.timeout, language_files=self.language_files)

    def get_layout(self, sample: Sample) -> Layout:
        """Return whether `sample` is a line or a page."""
        return sample.layout or self.layout

    def predict_sample(self, target: EvaluationTarget, sample: Sample, image: Pixels | None = None) -> Prediction:
        """Run `target` on `sample`, or on `image` if it is given. An engine error is returned in `failure`."""
        return self.read_sample(target, sample, image)[0]

    def read_sample(
        self, target: EvaluationTarget, sample: Sample, image: Pixels | None = None
    ) -> tuple[Prediction, BranchOutputs | None]:
        """Return the result of `predict_sample`, and the branches' outputs unless the engine failed."""
        if image is None:
            image = sample.hr_image if target.uses_hr_image else sample.lr_image
        assert image is not None
        reader = self.open_reader(target.bundle)
        reader.get_engine(reader.spec.primary_branch)  # loads the engine before the timing starts
        start_time = time.perf_counter()
        layout = "auto" if target.layout == "auto" else sample.layout or target.layout
        try:
            outputs = reader.run_branches(image, layout, target.given_lines.get(sample.id))
        except (EngineError, InvalidImageError) as error:
            return Prediction("", failure=f"The OCR engine failed on {sample.id}: {str(error).rstrip('.')}."), None
        text = reader.build_page_result(outputs).text
        engine_seconds = time.perf_counter() - start_time - outputs.preprocessing_seconds
        hr_image = sample.hr_image if outputs.preprocessed.is_faithful else None
        fidelity = None if hr_image is None else compute_fidelity(outputs.preprocessed.image_without_margin, hr_image)
        return Prediction(text, engine_seconds, fidelity, preprocessing_seconds=outputs.preprocessing_seconds), outputs

    def normalize_text(self, text: str | None, layout: Layout | None = None) -> str:
        """Return `text`, the content of a `layout`, in the form in which predictions and references are compared."""
        return self.settings.normalisation.normalize_text(text or "", layout or self.layout)

    def score_predictions(self, predictions: Sequence[Prediction], samples: Sequence[Sample]) -> Score:
        """Score `predictions` against the labels of `samples`. A failed prediction is scored as empty text.

        Raises:
            EngineFailure: If the engine failed on every image, or on more than one and more than a tenth of them.
        """
        failures = tuple(prediction.failure for prediction in predictions if prediction.failure)
        if len(failures) == len(samples) or len(failures) > max(1, _MAX_FAILURE_FRACTION * len(samples)):
            raise EngineError(f"{failures[0]} It failed on {len(failures)} of {len(samples)} images.")
        return Score.from_texts(
            [self.normalize_text(it.text, sample.layout) for it, sample in zip(predictions, samples, strict=True)],
            [self.normalize_text(sample.text, sample.layout) for sample in samples],
            [self.get_layout(sample) for sample in samples],
            self.settings.metric,
            [sample.group for sample in samples],
            failures=failures,
            **average_fidelity(prediction.fidelity or {} for prediction in predictions),
        )


class Evaluator(ABC):
    """Scores evaluation targets in `context`. A subclass decides where the OCR runs."""

    def __init__(self, context: EvaluationContext) -> None:
        self.context = context

    @abstractmethod
    def predict_samples(self, target: EvaluationTarget, samples: Sequence[Sample]) -> list[Prediction]:
        """Return the prediction of `target` for each of `samples`, in order."""

    def score_target(self, target: EvaluationTarget, samples: Sequence[Sample]) -> Score:
        """Run `target` on `samples`, and score its predictions."""
        return self.context.score_predictions(self.predict_samples(target, samples), samples)


class LocalEvaluator(Evaluator):
    """Runs OCR in this process on `thread_count` threads, by default one per core, and memoizes the predictions."""

    def __init__(self, context: EvaluationContext, thread_count: int | None = None) -> None:
        super().__init__(context)
        self._thread_count = thread_count
        self._predictions: dict[tuple[str, str], Prediction] = {}  # by target key and image id

    def predict_samples(self, target: EvaluationTarget, samples: Sequence[Sample]) -> list[Prediction]:
        """Return the prediction of `target` for each of `samples`, in order."""

        def get_prediction(sample: Sample) -> Prediction:
            key = target.key, sample.id
            if key not in self._predictions:
                self._predictions[key] = self.context.predict_sample(target, sample)
            return self._predictions[key]

        if self._thread_count == 1:
            return [get_prediction(sample) for sample in samples]
        return list(map_in_threads(get_prediction, samples, self._thread_count))


def is_single_case(texts: Iterable[str | None]) -> bool:
    """Return whether `texts` contain cased letters, and those are all uppercase or all lowercase."""
    all_text = "".join(filter(None, texts))
    return all_text.isupper() or all_text.islower()


def adapt_settings_to_labels(ocr: OcrSettings, dataset: Dataset) -> OcrSettings:
    """Return `ocr` with `ignore_case` enabled if it is unset and the labels of `dataset` are all in one case.

    Such labels would otherwise penalize a reader that preserves case.
    """
    labels = (sample.text for sample in dataset.iter_samples(*SPLITS, limit=_CASE_CHECK_LABEL_COUNT, with_text=True))
    if "ignore_case" in ocr.normalisation.model_fields_set or not is_single_case(labels):
        return ocr
    logger.info("The labels are all in one case, so case is ignored in scoring.")
    return ocr.edited(normalisation={"ignore_case": True})
