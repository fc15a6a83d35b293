"""Scoring models against the baselines, without a workspace or Ray."""

import tempfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from textsr.data.dataset import DATASET_FILE, SPLITS, Dataset, Sample, Split
from textsr.data.importer import build_dataset
from textsr.data.settings import DataSettings
from textsr.data.splits import TooFewDocumentsError
from textsr.errors import TextsrError
from textsr.evaluation.baselines import create_extra_baselines, create_main_baselines, select_best_resize
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget, LocalEvaluator, adapt_settings_to_labels
from textsr.ocr.pool import EnginePool
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import BUNDLED_ENHANCERS, find_required_language_files, load_reader_bundle
from textsr.reader.spec import ReaderBundle
from textsr.report.summary import (
    ResultRow,
    Summary,
    add_test_results,
    describe_dataset,
    get_dataset_notes,
    get_failure_notes,
)
from textsr.utils.logging import track_progress
from textsr.workspace.workspace import Workspace

_RESIZE_SELECTION_PAGE_COUNT = 4  # enough to select a scale


def _find_workspace(model: str | PathLike[str]) -> Workspace | None:
    """Return the workspace that is or contains `model`, if any."""
    if model in BUNDLED_ENHANCERS:  # a name, not a path relative to the working directory
        return None
    path = Path(model).expanduser().resolve()
    return next((workspace for workspace in map(Workspace, (path, *path.parents[:2])) if workspace.exists), None)


def count_leaked_samples(
    model: str | PathLike[str], samples: list[Sample], splits: Sequence[Split] = ("train", "validation")
) -> int:
    """Return how many of `samples` are in `splits` of the workspace that contains `model`."""
    workspace = _find_workspace(model)
    if workspace is None:
        return 0
    seen_images = {sample.lr_png for sample in Dataset(workspace.dataset_file).iter_samples(*splits)}
    return sum(sample.lr_png in seen_images for sample in samples)


def _load_bundles(
    models: Mapping[str, str | PathLike[str]], ocr: OcrSettings
) -> tuple[dict[str, ReaderBundle], OcrSettings]:
    """Load `models` with the explicitly set fields of `ocr`. Also return `ocr` with the language to evaluate in."""
    overrides = {name: getattr(ocr, name) for name in ("engine", "lang", "page_mode") if name in ocr.model_fields_set}
    bundles = {name: load_reader_bundle(model, **overrides) for name, model in models.items()}
    other_languages = {bundle.spec.lang for bundle in bundles.values()} - {ocr.lang}
    if "lang" not in overrides and len(other_languages) == 1:
        # The baselines and the bundled models would otherwise read in English.
        ocr = ocr.edited(lang=other_languages.pop())
        bundles = {name: load_reader_bundle(model, **overrides, lang=ocr.lang) for name, model in models.items()}
    if ocr.whitelist:
        bundles = {name: bundle.edit_spec(whitelist=ocr.whitelist) for name, bundle in bundles.items()}
    return bundles, ocr


def evaluate_models(
    source: Path,
    models: Mapping[str, str | PathLike[str]],
    data: DataSettings,
    ocr: OcrSettings,
    all_images: bool = False,
) -> Summary:
    """Score `models` and the baselines on `source`.

    Args:
        source: The data to import.
        models: Bundled models' names, files or workspaces, by the name to show.
        data: The import settings.
        ocr: The OCR settings. Only the fields that are set explicitly override a model's own, as in `textsr read`.
        all_images: Whether to score every image, instead of the split that a search would test on. It is implied if
            `source` has too few documents to split.

    Raises:
        TextsrError: A model, an engine or a language file is unavailable, or no test image has reference text.
    """
    bundles, ocr = _load_bundles(models, ocr)
    engine_identity = EnginePool(ocr).identity
    for bundle in bundles.values():
        find_required_language_files(bundle)  # raises before the import if a language file is missing
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        dataset_path = Path(directory, DATASET_FILE)
        workspaces = filter(None, map(_find_workspace, models.values()))
        previous = next((Dataset(workspace.dataset_file) for workspace in workspaces), None)  # keeps its splits
        try:
            splits: tuple[Split, ...] | None = None if all_images else ("validation", "test")
            dataset = build_dataset(source, dataset_path, data, splits, ocr.lang, previous)
        except TooFewDocumentsError:
            all_images = True
            dataset = build_dataset(source, dataset_path, data, None, ocr.lang)
        test_splits = SPLITS if all_images else ("test",)
        test_samples = list(dataset.iter_samples(*test_splits, limit=data.most_scored, with_text=True))
        if all_images:
            validation_samples = test_samples[: dataset.info.max_scored_samples]
        else:
            validation_samples = dataset.load_scored_samples("validation")
        ocr = adapt_settings_to_labels(ocr, dataset)
    if not test_samples:
        raise TextsrError(f"{source} has no test image with text.")

    layout = dataset.info.layout
    context = EvaluationContext(ocr, layout)
    evaluator = LocalEvaluator(context)
    if layout == "page":
        validation_samples = validation_samples[:_RESIZE_SELECTION_PAGE_COUNT]
    best_resize = select_best_resize(evaluator, validation_samples)
    baselines = create_extra_baselines(context, dataset.info.scale, test_samples)
    baselines |= create_main_baselines(context, best_resize)
    bundles_by_row = {f"model {name}" if name in baselines else name: bundle for name, bundle in bundles.items()}
    targets = baselines | {name: EvaluationTarget(bundle) for name, bundle in bundles_by_row.items()}
    scores = {
        name: evaluator.score_target(target, test_samples)
        for name, target in track_progress(targets.items(), len(targets), "Reading")
    }
    rows = [ResultRow.from_baseline(name, best_resize) for name in baselines]
    rows += [ResultRow(name=name, kind="model", cost=bundle.cost) for name, bundle in bundles_by_row.items()]

    scope = ", on which the best interpolation was also selected" if all_images else " of the test split"
    notes = [f"Scored on {len(test_samples)} {layout}s{scope}.", *get_dataset_notes(dataset)]
    notes.extend(get_failure_notes(scores.values()))
    for name, model in models.items():
        if leaked_count := count_leaked_samples(model, test_samples):
            notes.append(
                f"{name} was trained or selected on {leaked_count} of these images, so its score is optimistic."
            )
        elif all_images and bundles[name].spec.dataset_fingerprint == dataset.info.fingerprint:
            notes.append(f"{name} was trained on this dataset, so its score is optimistic.")
    return Summary(
        dataset=describe_dataset(dataset),
        engine=ocr.model_dump(mode="json") | engine_identity,
        rows=add_test_results(rows, scores, "default"),
        notes=tuple(notes),
    )
