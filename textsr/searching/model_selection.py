"""Selecting the models that a search delivers, and writing their files."""

from collections.abc import Callable
from dataclasses import dataclass

from textsr.evaluation.baselines import DEFAULT_READER, create_pretrained_bundle
from textsr.evaluation.significance import select_champion
from textsr.export.onnx_editing import update_metadata
from textsr.ocr.registry import get_engine_spec
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import BUNDLED_ENHANCERS, load_reader_bundle
from textsr.utils.files import write_atomically
from textsr.workspace.leaderboard import Leaderboard, ModelCategory
from textsr.workspace.records import Candidate
from textsr.workspace.workspace import Workspace


@dataclass(frozen=True)
class SelectedModels:
    champion: Candidate | None  # best.textsr
    enhancer: Candidate | None  # best.onnx, for the primary engine with its pretrained weights
    tesseract_model: Candidate | None  # tesseract/, for any Tesseract 5


def _list_eligible_candidates(
    leaderboard: Leaderboard, max_cost: int | None, category: ModelCategory | None
) -> list[Candidate]:
    excluded_kinds = () if leaderboard.allows_bundled else ("shipped", "untrained")
    return [
        candidate
        for candidate in leaderboard.list_candidates(category)
        if candidate.kind not in excluded_kinds and (max_cost is None or candidate.cost <= max_cost)
    ]


def get_default_model(
    leaderboard: Leaderboard, max_cost: int | None, category: ModelCategory | None = None
) -> Candidate | None:
    """Return the candidate of `category`, within `max_cost`, that a user would have without a search."""
    candidates = {model.name: model for model in _list_eligible_candidates(leaderboard, max_cost, category)}
    direct_engine_names = [
        spec.short_name for spec in map(get_engine_spec, leaderboard.engines) if not spec.needs_enhancer
    ]
    preferred_names = (DEFAULT_READER, *direct_engine_names, "shipped-default", "shipped-fast")
    return next((candidates[name] for name in preferred_names if name in candidates), None)


def select_model(
    leaderboard: Leaderboard,
    max_cost: int | None,
    category: ModelCategory | None = None,
    has_time_to_retest: Callable[[], bool] = lambda: False,
) -> Candidate | None:
    """Select the candidate of `category`, within `max_cost`, to deliver.

    A challenger replaces the default model only by a significant margin. If the best challenger gains less, it
    gets a second test on downscaled validation images, provided that `has_time_to_retest()` is true. Once the default
    model is replaced, an ensemble of readers needs only the lowest error. The result is never worse on validation than
    a model that the search started from.
    """
    candidates = _list_eligible_candidates(leaderboard, max_cost, category)
    if not candidates:
        return None
    default_model = get_default_model(leaderboard, max_cost, category)
    selected = select_champion(candidates, default_model)
    challenger = candidates[0]
    # An ensemble's gain over a single reader is usually real, but too small to be significant on a few pages.
    if selected != default_model and challenger.kind == "vote":
        selected = challenger
    has_insignificant_gain = (
        selected == default_model
        and challenger.kind not in ("shipped", "start")
        and challenger.validation.error < selected.validation.error
    )
    if has_insignificant_gain and has_time_to_retest() and leaderboard.wins_downscaled_retest(challenger, selected):
        selected = challenger
    # The first minimum is chosen, so a model that the search started from is replaced by one that ties with it.
    return min(
        [selected, *(model for model in candidates if model.kind == "start")], key=lambda it: it.validation.error
    )


def write_bundled_models(workspace: Workspace, ocr: OcrSettings, engine: str | None) -> None:
    """Write the bundled models for `engine` to `workspace`, so that it is usable even if the search is killed early."""
    bundle = create_pretrained_bundle(ocr).replace_branches(load_reader_bundle(engine=engine, lang=ocr.lang))
    write_atomically(workspace.champion_file, bundle.to_bytes())
    enhancer = update_metadata(BUNDLED_ENHANCERS["default"].read_bytes(), engine=workspace.get_engine_metadata())
    write_atomically(workspace.enhancer_file, enhancer)


def write_selected_models(
    leaderboard: Leaderboard, max_cost: int | None, has_time_to_retest: Callable[[], bool] = lambda: False
) -> SelectedModels:
    """Select the models as `select_model` does, and write best.textsr, best.onnx and tesseract/."""
    workspace = leaderboard.workspace
    champion = select_model(leaderboard, max_cost, None, has_time_to_retest)
    enhancer = select_model(leaderboard, max_cost, "enhancer", has_time_to_retest)
    tesseract_model = None
    for spec in map(get_engine_spec, leaderboard.engines):
        if spec.uses_language_files:
            tesseract_model = select_model(leaderboard, max_cost, spec.short_name, has_time_to_retest)
    if champion:
        workspace.export_candidate(champion, workspace.champion_file)
    if enhancer:
        workspace.export_candidate(enhancer, workspace.enhancer_file)
    if tesseract_model:
        _write_tesseract_directory(leaderboard, tesseract_model)
    return SelectedModels(champion, enhancer, tesseract_model)


def _write_tesseract_directory(leaderboard: Leaderboard, candidate: Candidate) -> None:
    workspace = leaderboard.workspace
    workspace.export_candidate(candidate, workspace.tesseract_directory / "enhancer.onnx")
    bundle = workspace.load_bundle(candidate)
    fine_tuned_files = {
        language: bundle.artifacts[key] for language, key in bundle.spec.primary_branch.fine_tuned_keys.items()
    }
    for language, file_bytes in {**leaderboard.evaluator.context.language_files, **fine_tuned_files}.items():
        write_atomically(workspace.tesseract_directory / f"{language}.traineddata", file_bytes)
