import pytest

from textsr.evaluation.metrics import Score
from textsr.reader.loading import create_enhanced_reader
from textsr.reader.spec import ReaderBundle
from textsr.report.descriptions import describe_baseline, describe_candidate
from textsr.workspace.records import Candidate

FAST = create_enhanced_reader("fast")
TUNED = ReaderBundle.from_engine("rapidocr", fine_tuned_weights={"rapidocr": b"weights"})


@pytest.mark.parametrize(
    ("kind", "bundle", "members", "expected"),
    [
        (
            "untrained",
            FAST.edit_spec(page_mode=6).edit_primary_branch(preprocessor={"scale": 2}),
            {},
            "pretrained Tesseract after the bundled fast enhancer at 2x, in page segmentation mode 6",
        ),
        (
            "vote",
            TUNED.add_branch(FAST, 3),
            {"a": 1, "b": 3},
            "a weighted combination of fine-tuned RapidOCR (25 %) and pretrained Tesseract after the bundled fast "
            "enhancer (75 %)",
        ),
        (
            "ensemble",
            ReaderBundle.from_engine(enhancer_bytes=b"network"),
            {"a": 0.96, "b": 0.04},
            "pretrained Tesseract after an average of the images of 2 enhancers (96 % a, 4 % b)",
        ),
        ("average", TUNED, {"a": 0.5, "b": 0.5}, "fine-tuned RapidOCR, with the weights of 2 trials averaged"),
        ("shipped", ReaderBundle.from_engine("not_imported:Engine"), {}, "pretrained not_imported:Engine"),
    ],
)
def test_candidate_is_described_by_its_parts(kind, bundle, members, expected):
    score = Score(errors=[1], lengths=[10], word_error=0)
    fields = {"file": "", "key": "", "cost": 0, "validation": score}
    assert (
        describe_candidate(Candidate(name="name", kind=kind, members=members, spec=bundle.spec, **fields)) == expected
    )


def test_baseline_names_its_engine():
    assert (
        describe_baseline("untouched", "", {"engine": "tesserocr"}) == "pretrained Tesseract on the unprocessed image"
    )
