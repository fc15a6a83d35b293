"""Keys that are derived from field, class or attribute names equal those of commit f9d0abf.

A changed key raises no error in use: the source is imported again, a study restarts, or past trials are ignored.
"""

import json
import math
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import torch
from support import ROOT, render_text_image

from textsr.data.dataset import Dataset
from textsr.data.importer import compute_source_key
from textsr.data.line_extraction import TrainingLine
from textsr.data.settings import DataSettings, RenderSettings
from textsr.data.training_pairs import TrainingPair
from textsr.evaluation.baselines import create_extra_baselines, create_main_baselines
from textsr.evaluation.evaluator import EvaluationContext
from textsr.export.onnx_editing import read_model_settings, read_weights
from textsr.models.super_resolution import SuperResolutionModel
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.spec import ReaderBundle, ResizeSpec
from textsr.studies import presets
from textsr.studies.pixel_space import PixelSpace
from textsr.studies.search_space import SearchSpace
from textsr.studies.settings import SpaceSettings
from textsr.training.ctc_trainer import CtcTrainer
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import LineSettings, TrainingDuration, TrainSettings
from textsr.workspace.workspace import Workspace

GOLDEN = json.loads((ROOT / "tests" / "released" / "format-2.json").read_text())
CPU = torch.device("cpu")


@pytest.mark.parametrize(("name", "expected_key"), GOLDEN["reader_keys"].items())
def test_reader_key_is_unchanged(format_2_directory, name, expected_key):
    assert ReaderBundle.from_bytes((format_2_directory / name).read_bytes(), name).key == expected_key


@pytest.mark.parametrize(("name", "expected_key"), GOLDEN["candidate_keys"].items())
def test_candidate_key_is_unchanged(format_2_directory, name, expected_key):
    workspace = Workspace(format_2_directory / "ws")
    assert workspace.load_bundle(workspace.get_candidate(name)).key == expected_key


def test_reader_serializes_to_the_stored_bytes(format_2_directory):
    stored_bytes = (format_2_directory / "vote.textsr").read_bytes()
    assert ReaderBundle.from_bytes(stored_bytes, "vote.textsr").to_bytes() == stored_bytes


@pytest.mark.parametrize("case", GOLDEN["source_keys"], ids=lambda case: case["source"] or "built-in")
def test_source_key_is_unchanged(format_2_directory, case):
    source_path = format_2_directory / case["source"] if case["source"] else None
    assert compute_source_key(source_path, DataSettings(**case["settings"])) == case["key"]


def test_baseline_cache_keys_are_unchanged():
    context = EvaluationContext(OcrSettings(), "line")
    best_resize = ResizeSpec(kernel="lanczos", scale=3, margin=12)
    targets = create_main_baselines(context, best_resize) | create_extra_baselines(context, 2, [])
    assert {name: target.key for name, target in targets.items()} == GOLDEN["baseline_keys"]


def test_preset_digests_are_unchanged():
    """A seed grid's study id is a hash of the digests of its variants."""
    variants = {"small": presets.small("sqrt"), "zhang": presets.zhang("sqrt"), "faithful": presets.faithful()}
    variants |= presets.gan_variants(4)
    assert {name: variant.compute_digest() for name, variant in variants.items()} == GOLDEN["preset_digests"]


@pytest.fixture(scope="module")
def search_space(format_2_directory):
    settings = SpaceSettings(starts=("fast", "scratch"))
    dataset = Dataset(format_2_directory / "ws" / "dataset.parquet")
    trained_models = {"fast": read_model_settings(BUNDLED_ENHANCERS["fast"].read_bytes(), "fast")}
    pixel_space = PixelSpace(settings, dataset, RenderSettings(), trained_models, False, True, lambda *_: math.inf)
    return SearchSpace(settings, SimpleNamespace(engines=("tesserocr", "rapidocr")), pixel_space, True)


@pytest.mark.parametrize("case", GOLDEN["optuna"].values(), ids=GOLDEN["optuna"])
def test_stored_optuna_params_give_the_same_trial_settings(search_space, case):
    settings = search_space.suggest_settings(optuna.trial.FixedTrial(case["params"]))
    if isinstance(settings, LineSettings):  # `averaging` is newer than the stored trials, and is not sampled
        settings = settings.edited(averaging=0)
    assert settings.compute_digest() == case["digest"]


def test_stored_enhancer_weights_load_for_fine_tuning(format_2_directory):
    model_bytes = (format_2_directory / "tiny.onnx").read_bytes()
    model = SuperResolutionModel(read_model_settings(model_bytes, "tiny.onnx"))
    assert read_weights(model_bytes).keys() == model.state_dict().keys()


@pytest.mark.parametrize("network", ["compact", "unet", "vdsr", "srgan"])
def test_pixel_trainer_checkpoint_keys_are_unchanged(network):
    case = GOLDEN["checkpoints"][network]
    lr_image = np.random.default_rng(0).integers(0, 255, (32, 64), np.uint8)
    pairs = [TrainingPair(lr_image, lr_image.repeat(2, 0).repeat(2, 1))]
    trainer = PixelTrainer(TrainSettings(**case["settings"]), TrainingDuration(steps=1), pairs, device=CPU)
    assert sorted(trainer.state_dict()) == case["keys"]


@pytest.mark.parametrize("engine", ["tesserocr", "rapidocr"])
def test_ctc_trainer_checkpoint_keys_are_unchanged(format_2_directory, english, engine):
    case = GOLDEN["checkpoints"][engine]
    settings = LineSettings(**case["settings"])
    bundle = ReaderBundle.from_engine(
        engine, (format_2_directory / "tiny.onnx").read_bytes() if settings.enhancer_rate else None
    )
    lines = [TrainingLine.from_line_image(render_text_image("Total"), "Total")]
    trainer = CtcTrainer(settings, TrainingDuration(steps=1), bundle, lines, [], device=CPU, language_file=english)
    assert sorted(trainer.state_dict()) == case["keys"]
