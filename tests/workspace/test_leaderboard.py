import pytest
from support import generate_prose, render_text_image

from textsr.data.dataset import Sample
from textsr.evaluation.evaluator import EvaluationContext, LocalEvaluator
from textsr.evaluation.metrics import Score
from textsr.evaluation.significance import run_permutation_test
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import RAPIDOCR_ENGINE, TESSEROCR_ENGINE, OcrSettings
from textsr.reader.loading import create_enhanced_reader
from textsr.reader.spec import ReaderBundle
from textsr.workspace.leaderboard import Leaderboard, create_candidate
from textsr.workspace.workspace import Workspace


def create_leaderboard(directory, samples=()):
    evaluator = LocalEvaluator(EvaluationContext(OcrSettings(), "line"))
    return Leaderboard(Workspace(directory), evaluator, samples, (TESSEROCR_ENGINE, RAPIDOCR_ENGINE))


@pytest.fixture(scope="module")
def easy_leaderboard(tmp_path_factory):
    """Both pretrained engines, on lines that either reads almost perfectly."""
    texts = [generate_prose(seed) for seed in range(20)]
    samples = [Sample(text, text, "validation", encode_png(render_text_image(text, 12)), text=text) for text in texts]
    leaderboard = create_leaderboard(tmp_path_factory.mktemp("workspace"), samples)
    for name, engine in (("strong", RAPIDOCR_ENGINE), ("weak", TESSEROCR_ENGINE)):
        leaderboard.register_candidate(
            name, "untrained", leaderboard.pretrained_bundle.replace_branches(ReaderBundle.from_engine(engine))
        )
    return leaderboard


def test_easy_images_do_not_separate_the_readers(easy_leaderboard):
    strong, weak = map(easy_leaderboard.workspace.get_candidate, ("strong", "weak"))
    assert run_permutation_test([strong.validation], weak.validation) == [False]


@pytest.mark.parametrize(
    ("challenger", "default_model", "expected"),
    [("strong", "weak", True), ("weak", "strong", False), ("strong", "strong", False)],
)
def test_only_the_stronger_reader_wins_the_downscaled_retest(easy_leaderboard, challenger, default_model, expected):
    candidates = map(easy_leaderboard.workspace.get_candidate, (challenger, default_model))
    assert easy_leaderboard.wins_downscaled_retest(*candidates) == expected


@pytest.fixture(scope="module")
def mixed_leaderboard(tmp_path_factory):
    """One reader of each structure, with errors that increase in this order."""
    enhancer_bytes = create_enhanced_reader("fast").enhancer_bytes
    bundles = {
        "vote": ReaderBundle.from_engine(RAPIDOCR_ENGINE).add_branch(create_enhanced_reader("fast"), 1),
        "fine-tuned tesseract": ReaderBundle.from_engine(TESSEROCR_ENGINE, enhancer_bytes, {"eng": b"weights"}),
        "enhanced rapidocr": ReaderBundle.from_engine(RAPIDOCR_ENGINE, enhancer_bytes),
        "rapidocr": ReaderBundle.from_engine(RAPIDOCR_ENGINE),
        "enhanced tesseract": ReaderBundle.from_engine(TESSEROCR_ENGINE, enhancer_bytes),
        "tesseract": ReaderBundle.from_engine(TESSEROCR_ENGINE),
        "engine that is not installed": ReaderBundle.from_engine("missing_module:Engine"),
    }
    leaderboard = create_leaderboard(tmp_path_factory.mktemp("workspace"))
    for error_count, (name, bundle) in enumerate(bundles.items()):
        score = Score(errors=[error_count], lengths=[100], word_error=0)
        candidate = create_candidate(name, "untrained", f"models/{name}.textsr", bundle, score)
        leaderboard.workspace.save_candidate(candidate, bundle.to_bytes())
    return leaderboard


@pytest.mark.parametrize(
    ("category", "expected_names"),
    [
        (None, ["vote", "fine-tuned tesseract", "enhanced rapidocr", "rapidocr", "enhanced tesseract", "tesseract"]),
        ("single_branch", ["fine-tuned tesseract", "enhanced rapidocr", "rapidocr", "enhanced tesseract", "tesseract"]),
        ("enhancer", ["enhanced tesseract"]),
        ("tesseract", ["fine-tuned tesseract", "enhanced tesseract"]),
        ("rapidocr", ["enhanced rapidocr", "rapidocr"]),
    ],
)
def test_candidates_are_listed_by_category(mixed_leaderboard, category, expected_names):
    assert [candidate.name for candidate in mixed_leaderboard.list_candidates(category)] == expected_names
