"""A workspace whose dataset grows, or whose engines change."""

import logging
import time

import pytest
from support import SENTENCE, generate_prose, render_text_image, save_image, wait_until

import textsr
from textsr.budget import TimeBudget
from textsr.data.dataset import Dataset, Sample
from textsr.errors import TextsrError
from textsr.evaluation.evaluator import EvaluationContext, LocalEvaluator
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderBundle
from textsr.searching.model_selection import select_model
from textsr.searching.progress import ProgressLogger
from textsr.searching.rounds import archive_round, load_start_model, register_start_models
from textsr.workspace.engine_identities import update_engine_identities
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.workspace import Workspace

ENGINES = ("tesserocr", "textsr")


@pytest.fixture
def leaderboard(tiny_dataset, tmp_path):
    """A leaderboard on one line, whose default model, pretrained Tesseract, is restricted to the wrong characters."""
    workspace = Workspace(tmp_path / "workspace")
    workspace.directory.mkdir()
    (tmp_path / "copy.parquet").write_bytes(tiny_dataset.read_bytes())
    workspace.install_dataset(Dataset(tmp_path / "copy.parquet"), "source", OcrSettings(), {"version": "3.10.0"}, True)
    samples = [Sample("line", "line", "validation", encode_png(render_text_image()), text=SENTENCE)]
    leaderboard = Leaderboard(workspace, LocalEvaluator(EvaluationContext(OcrSettings(), "line")), samples, ENGINES)
    register_default_model(leaderboard)
    return leaderboard


def register_default_model(leaderboard):
    leaderboard.register_candidate("shipped-fast", "shipped", leaderboard.pretrained_bundle.edit_spec(whitelist="0"))


def test_next_round_keeps_the_champion_even_if_its_lead_is_not_significant(leaderboard):
    workspace = leaderboard.workspace
    workspace.champion_file.write_bytes(ReaderBundle.from_engine("textsr").to_bytes())
    for _ in range(2):  # as after a kill before the new dataset is installed
        archive_round(workspace)
    assert (workspace.round_number, workspace.load_candidates()) == (2, [])
    assert (workspace.get_round_directory(1) / "models" / "shipped-fast.textsr").exists()
    register_default_model(leaderboard)
    register_start_models(leaderboard, None)
    assert select_model(leaderboard, None).name == "round-1-champion"


def test_trials_start_from_the_fine_tuned_branch_of_a_start_model(leaderboard, english):
    tuned_branch = ReaderBundle.from_engine("tesserocr", fine_tuned_weights={"eng": english})
    register_start_models(leaderboard, ReaderBundle.from_engine("textsr").add_branch(tuned_branch, 0.5))
    assert leaderboard.find_start_branch("textsr", has_enhancer=False) is None
    bundle = leaderboard.load_named_bundle(leaderboard.find_start_branch("tesserocr", has_enhancer=False))
    assert bundle.spec.branches == tuned_branch.spec.branches


def test_start_model_with_another_engine_is_rejected(tmp_path):
    (tmp_path / "model.textsr").write_bytes(ReaderBundle.from_engine("rapidocr").to_bytes())
    with pytest.raises(TextsrError, match="reads with rapidocr"):
        load_start_model(str(tmp_path / "model.textsr"), OcrSettings(), ENGINES)


def test_new_pretrained_weights_discard_only_their_results(leaderboard):
    workspace = leaderboard.workspace
    leaderboard.register_candidate("textsr", "shipped", ReaderBundle.from_engine("textsr"))
    workspace.cache_file.touch()
    for models_hash, expected_names in (("a", {"shipped-fast", "textsr"}), ("b", {"shipped-fast"})):
        workspace.check_ocr_settings(OcrSettings(), {"models": models_hash})
        update_engine_identities(workspace, workspace.trial_store, {"textsr": {"models": models_hash}})
        assert {candidate.name for candidate in workspace.load_candidates()} == expected_names
        assert workspace.cache_file.exists() is (models_hash == "a")


def test_progress_is_logged_while_the_search_is_busy(caplog):
    progress = ProgressLogger(TimeBudget(600, start_time=time.time(), clock=time.time))
    progress.stage, progress.describe_trials = "tuning", lambda: "trial-001 at step 7"
    with caplog.at_level(logging.INFO, "textsr"), progress.log_periodically(0.01):
        wait_until(lambda: caplog.messages)
    assert caplog.messages[0].endswith(" of 600 s: tuning (trial-001 at step 7).")


@pytest.mark.drill
def test_grown_dataset_starts_a_round_from_the_champion(tmp_path):
    def add_images(indices, line_count):
        for index in indices:
            text = generate_prose(index, line_count)
            image = render_text_image(text, 8, font_name="STIXGeneralItalic", border_em=2 if line_count > 1 else 0.4)
            save_image(tmp_path / "data" / f"{index}.png", image).with_suffix(".txt").write_text(text)

    def run_round():
        config = {"space": {"kinds": ["textsr"]}, "cluster": {"cpus": 1}, "data": {"images": "low"}}
        return textsr.search(tmp_path / "data", out=tmp_path / "ws", engine="textsr", trials=1, steps=25, config=config)

    add_images(range(8), line_count=5)
    first_summary = run_round()
    add_images(range(8, 20), line_count=1)
    summary = run_round()
    first_round, second_round = summary.rounds
    assert first_round == first_summary.rounds[0]
    assert sum(second_round.image_counts.values()) == 20
    assert second_round.validation["cer"] <= second_round.initial_validation["cer"]
    (trial,) = summary.trials
    assert trial.settings["start_from"].startswith("round-1-champion")
    assert trial.id != first_summary.trials[0].id
