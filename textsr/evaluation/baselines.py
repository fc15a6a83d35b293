"""The baselines that every leaderboard shows beside the models."""

from collections.abc import Sequence

from textsr.data.dataset import Sample
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, Evaluator
from textsr.ocr.rapidocr import charsets
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderBundle, ResizeSpec

# Row names, as stored in summary.json.
BICUBIC = "bicubic"
BEST_RESIZE = "best plain"
RAPIDOCR = "RapidOCR"
DEFAULT_READER = "default-reader"

_RESIZE_SCALES = (2, 3, 4)
_LINE_MARGIN_PX = 12
_RAPIDOCR_PACKAGE_ENGINE = "textsr.ocr.rapid_package:RapidOcrPackage"
# The key under which workspaces cache the RapidOCR baseline. The bundle's own key hashes the import path above, and
# would change if that module moved. Change this key only if the baseline's predictions change within a release.
_RAPIDOCR_BUNDLE_KEY = "45d6f1a1ff3426fb"


def create_pretrained_bundle(ocr: OcrSettings) -> ReaderBundle:
    """Return a reader that runs the pretrained engine of `ocr` on the unprocessed image."""
    return ReaderBundle.from_engine(ocr.engine).edit_spec(
        lang=ocr.lang, whitelist=ocr.whitelist, page_mode=ocr.page_mode
    )


def create_resize_target(context: EvaluationContext, resize_spec: ResizeSpec) -> EvaluationTarget:
    """Return a target that runs the pretrained engine of `context` after the interpolation `resize_spec`."""
    return EvaluationTarget(
        create_pretrained_bundle(context.settings).edit_primary_branch(preprocessor=resize_spec), context.layout
    )


def select_best_resize(evaluator: Evaluator, validation_samples: Sequence[Sample]) -> ResizeSpec:
    """Return the Lanczos interpolation with the fewest errors on `validation_samples`.

    The scale is selected first. For lines, the margin and the polarity are then selected at that scale.
    """

    def compute_error(resize_spec: ResizeSpec) -> float:
        return evaluator.score_target(create_resize_target(evaluator.context, resize_spec), validation_samples).error

    is_page = evaluator.context.layout == "page"  # a page already has margins, and its polarity is left unchanged
    initial_margin = 0 if is_page else _LINE_MARGIN_PX
    scaled_specs = [ResizeSpec(kernel="lanczos", scale=scale, margin=initial_margin) for scale in _RESIZE_SCALES]
    best_spec = min(scaled_specs, key=compute_error)
    if is_page:
        return best_spec
    variants = [
        best_spec.edited(margin=margin, normalizes_polarity=flip)
        for margin in (0, _LINE_MARGIN_PX)
        for flip in (False, True)
    ]
    return min(variants, key=compute_error)


def create_main_baselines(context: EvaluationContext, resize_spec: ResizeSpec) -> dict[str, EvaluationTarget]:
    """Return the baselines that are always scored, by row name.

    They are the pretrained engine after `resize_spec`, and, if it supports the language of `context`, the unmodified
    RapidOCR package after Lanczos 2x.
    """
    targets = {BEST_RESIZE: create_resize_target(context, resize_spec)}
    if charsets.is_language_supported(context.settings.lang):
        bundle = ReaderBundle.from_engine(_RAPIDOCR_PACKAGE_ENGINE).edit_primary_branch(
            preprocessor=ResizeSpec(kernel="lanczos", scale=2)
        )
        targets[RAPIDOCR] = EvaluationTarget(bundle, context.layout, fixed_bundle_key=_RAPIDOCR_BUNDLE_KEY)
    return targets


def create_extra_baselines(
    context: EvaluationContext, scale: int, samples: Sequence[Sample]
) -> dict[str, EvaluationTarget]:
    """Return the baselines that are scored if time permits, by row name.

    They are the pretrained engine of `context` on the unprocessed image, on its bicubic upscaling by `scale`, and, if
    all `samples` have one, on the high-resolution image.
    """
    targets = {
        "untouched": create_resize_target(context, ResizeSpec()),
        BICUBIC: create_resize_target(context, ResizeSpec(scale=scale)),
    }
    if all(sample.hr_png for sample in samples):
        bundle = create_pretrained_bundle(context.settings)
        targets["original"] = EvaluationTarget(bundle, context.layout, uses_hr_image=True)
    return targets
