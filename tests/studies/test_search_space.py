"""The trial kinds and Optuna parameters of a tuning study, without Ray."""

import math

import pytest
from optuna.trial import FixedTrial

from textsr.data.dataset import Dataset
from textsr.data.settings import RenderSettings
from textsr.errors import TextsrError
from textsr.evaluation.evaluator import EvaluationContext, LocalEvaluator
from textsr.models.settings import ModelSettings
from textsr.ocr.settings import OcrSettings
from textsr.studies.pixel_space import PixelSpace
from textsr.studies.search_space import SearchSpace, describe_variant, select_trial_kinds
from textsr.studies.settings import SpaceSettings
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.workspace import Workspace

DEFAULT_ENGINES = ("tesserocr", "rapidocr")


@pytest.fixture
def create_space(tiny_dataset, tmp_path):
    def create_search_space(has_lines=True, starts=("fast",), **space_fields):
        settings = SpaceSettings(starts=starts, networks=("compact",), **space_fields)
        evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
        leaderboard = Leaderboard(Workspace(tmp_path), evaluator, [], DEFAULT_ENGINES)
        pretrained_models = {name: ModelSettings(target="clean") for name in starts if name != "scratch"}
        pixel_space = PixelSpace(
            settings,
            Dataset(tiny_dataset),
            RenderSettings(),
            pretrained_models,
            has_gpu=False,
            has_recognizer_loss=True,
            estimate_steps=lambda cost, batch_pixels: math.inf,
        )
        return SearchSpace(settings, leaderboard, pixel_space, has_lines)

    return create_search_space


@pytest.mark.parametrize(
    ("engines", "expected_kinds"),
    [
        (DEFAULT_ENGINES, ("rapidocr", "enhancer", "together", "tesseract", "pixels")),
        (("tesserocr", "textsr"), ("textsr", "enhancer", "together", "tesseract", "pixels")),
        (("tesserocr",), ("enhancer", "together", "tesseract", "pixels")),
        (("rapidocr",), ("rapidocr", "enhancer", "pixels")),
        (("pytesseract",), ("pixels",)),
    ],
)
def test_default_kinds_depend_on_the_engines(engines, expected_kinds):
    assert select_trial_kinds(SpaceSettings(), engines) == expected_kinds


def test_kinds_that_the_engine_cannot_run_are_rejected():
    with pytest.raises(TextsrError, match=r"No kind in space.kinds \(rapidocr\) can run with --engine tesserocr"):
        select_trial_kinds(SpaceSettings(kinds=("rapidocr",)), ("tesserocr",))


@pytest.mark.parametrize(
    ("conditions", "expected_reason"),
    [({"has_lines": False}, "too few labeled lines"), ({"starts": ("scratch",)}, "no trained enhancer")],
)
def test_excluded_pixel_trials_are_not_a_fallback(create_space, conditions, expected_reason):
    with pytest.raises(TextsrError, match=expected_reason):
        create_space(kinds=("enhancer",), **conditions).get_initial_params()


@pytest.mark.parametrize(
    ("conditions", "expected_kinds"),
    [({"has_lines": False}, ("pixels",)), ({"starts": ("scratch",)}, ("rapidocr", "pixels"))],
)
def test_infeasible_default_kinds_are_skipped(create_space, conditions, expected_kinds):
    assert create_space(**conditions).kinds == expected_kinds


def test_initial_trials_cover_every_kind_in_order(create_space):
    space = create_space()
    trials = [space.suggest_settings(FixedTrial(params), resolve_start=True) for params in space.get_initial_params()]
    assert [describe_variant(settings) for settings in trials] == [
        "RapidOCR fine-tuned",
        "enhancer through Tesseract, from fast",
        "enhancer and Tesseract fine-tuned, from fast",
        "Tesseract fine-tuned, from fast",
        "from fast",
        "RapidOCR fine-tuned, from fast",
    ]


@pytest.mark.parametrize(
    ("kind", "expected_names"),
    [
        ("rapidocr", ["rapidocr_rate", "depth", "view"]),
        ("enhancer", ["tuning_rate", "anchor"]),
        ("together", ["tuning_rate", "anchor", "tesseract_rate"]),
        ("tesseract", ["tesseract_rate"]),
    ],
)
def test_stored_parameters_keep_their_names_and_sampling_order(create_space, kind, expected_names):
    space = create_space(kinds=(kind,))
    trial = FixedTrial(space.get_initial_params()[0])
    space.suggest_settings(trial)
    assert list(trial.params) == ["kind", "afresh", "augmentation", *expected_names]


def test_initial_parameters_are_clamped_to_their_range(create_space):
    (params,) = create_space(kinds=("enhancer",), tuning_rate=(1e-6, 1e-5)).get_initial_params()
    assert params["tuning_rate"] == 1e-5
