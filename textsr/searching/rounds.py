"""Rounds: when a workspace's dataset grows, its results are archived, and the search continues from its models."""

import logging
import shutil

from textsr.errors import TextsrError
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import load_reader_bundle
from textsr.reader.spec import ReaderBundle
from textsr.report.summary import RoundRow, Summary
from textsr.tracking.model_uri import resolve_model_uri
from textsr.utils.files import write_atomically
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.records import Candidate
from textsr.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

START_NAME = "start"  # of the candidate that `start_from` gives
_ROLES = ("champion", "enhancer", "tesseract")  # of the models that the next round inherits


def _get_inherited_name(round_number: int, role: str) -> str:
    return f"round-{round_number}-{role}"


def archive_round(workspace: Workspace) -> None:
    """End the current round of `workspace`, keeping its models for the next. It can be repeated after a kill."""
    if workspace.is_round_archived:
        return
    directory = workspace.get_round_directory(workspace.round_number)
    if workspace.champion_file.exists():
        write_atomically(directory / "champion.textsr", workspace.champion_file.read_bytes())
    if workspace.summary_file.exists():
        summary = Summary.from_workspace(workspace)
        for candidate in workspace.load_candidates():
            for role, name in (("enhancer", summary.enhancer), ("tesseract", summary.tesseract_model)):
                if candidate.name == name and candidate.kind != "shipped":
                    write_atomically(directory / f"{role}.textsr", workspace.load_bundle(candidate).to_bytes())
    for path in filter(lambda path: path.exists(), workspace.list_round_paths()):
        if path.is_dir() and (directory / path.name).exists():
            shutil.copytree(path, directory / path.name, dirs_exist_ok=True)
            shutil.rmtree(path)
        else:
            directory.mkdir(parents=True, exist_ok=True)
            path.replace(directory / path.name)
    workspace.commit_round()
    logger.info(f"The dataset has changed, so round {workspace.round_number} starts from the champion.")


def load_start_model(model: str, ocr: OcrSettings, engines: tuple[str, ...]) -> ReaderBundle:
    """Load the reader `model` for a search with `ocr` and `engines`.

    Raises:
        TextsrError: `model` is missing or damaged, or it uses an engine that is not one of `engines`.
    """
    bundle = load_reader_bundle(resolve_model_uri(model), lang=ocr.lang)
    if other_engines := sorted(bundle.spec.engines - set(engines)):
        raise TextsrError(
            f"{model} reads with {other_engines[0]}, and this search uses only {', '.join(engines)}; omit --engine, "
            "or start from another model."
        )
    return bundle.edit_spec(whitelist=ocr.whitelist)


def register_start_models(leaderboard: Leaderboard, start_model: ReaderBundle | None) -> None:
    """Register `start_model`, and the models of the previous round, as candidates on the current validation split."""
    workspace = leaderboard.workspace
    bundles = {START_NAME: start_model} if start_model else {}
    previous_number = workspace.round_number - 1
    for role in _ROLES if previous_number else ():
        if (path := workspace.get_round_directory(previous_number) / f"{role}.textsr").exists():
            bundles[_get_inherited_name(previous_number, role)] = ReaderBundle.from_bytes(path.read_bytes(), str(path))
    for name, bundle in bundles.items():
        is_duplicate = any(
            it.key == bundle.key and it.name != name and it.kind in ("shipped", "start")
            for it in workspace.load_candidates()
        )
        if not is_duplicate and bundle.spec.engines <= set(leaderboard.engines):
            leaderboard.register_candidate(name, "start", bundle)


def get_initial_model(leaderboard: Leaderboard) -> Candidate | None:
    """Return the candidate that the current round started from, unless that is the default model."""
    candidates = {candidate.name: candidate for candidate in leaderboard.list_candidates()}
    previous_name = _get_inherited_name(leaderboard.workspace.round_number - 1, "champion")
    return candidates.get(previous_name) or candidates.get(START_NAME)


def list_rounds(leaderboard: Leaderboard, summary: Summary) -> tuple[RoundRow, ...]:
    """Return the result of every round that has one. The last is that of `summary`."""
    workspace = leaderboard.workspace
    rows = []
    for number in range(1, workspace.round_number):
        path = workspace.get_round_directory(number) / workspace.summary_file.name
        if path.exists():
            earlier = Summary.from_json(path.read_bytes(), path)
            rows.append(earlier.rounds[-1] if earlier.rounds else RoundRow.from_summary(earlier, number))
    initial_model = get_initial_model(leaderboard)
    return (
        *rows,
        RoundRow.from_summary(summary, workspace.round_number, initial_model.name if initial_model else None),
    )
