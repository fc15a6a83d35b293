"""Detecting page labels whose lines are not in reading order, for which the character error rate is misleading."""

import logging

from textsr.data.dataset import Dataset
from textsr.errors import EngineError
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import load_bundled_reader

logger = logging.getLogger(__name__)

_PAGE_COUNT = 6
# Misreadings give a character error rate below the word error rate. One above this bound indicates another line order.
_MAX_ERROR_RATIO, _ERROR_TOLERANCE_POINTS = 1.5, 2


def adapt_metric_to_label_order(ocr: OcrSettings, dataset: Dataset) -> OcrSettings:
    """Return `ocr` with the metric "words" if none is set and the validation labels are not in reading order.

    By characters, such labels would favor a reader that repeats their order, however many words it misreads.
    """
    if "metric" in ocr.model_fields_set or dataset.info.layout != "page":
        return ocr
    pages = list(dataset.iter_samples("validation", limit=_PAGE_COUNT, with_text=True, layout="page"))
    target = EvaluationTarget(load_bundled_reader("fast", ocr.lang))
    try:
        score = LocalEvaluator(EvaluationContext(ocr, "page")).score_target(target, pages) if pages else None
    except EngineError:  # calibration reports it, if the search uses that engine
        return ocr
    if score is None or score.error <= _MAX_ERROR_RATIO * score.word_error + _ERROR_TOLERANCE_POINTS:
        return ocr
    logger.info(
        "The labels' lines are in another order than the pages are read in, so the search minimizes the word error "
        "rate, which ignores order. --metric characters overrides that in a new workspace."
    )
    return ocr.edited(metric="words")
