"""The choice of a search's metric from the order of its labels."""

from dataclasses import replace

import pytest
from support import generate_prose, render_text_image

from textsr.data.dataset import Dataset, Sample, write_dataset
from textsr.evaluation.label_order import adapt_metric_to_label_order
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings

TEXT = generate_prose(seed=3, line_count=6)
SHUFFLED_TEXT = "\n".join(TEXT.splitlines()[1::2] + TEXT.splitlines()[::2])


@pytest.mark.parametrize(
    ("label", "ocr", "expected_metric"),
    [
        (TEXT, OcrSettings(), "characters"),
        (SHUFFLED_TEXT, OcrSettings(), "words"),
        (SHUFFLED_TEXT, OcrSettings(metric="characters"), "characters"),
        (generate_prose(seed=4, line_count=6), OcrSettings(), "characters"),
    ],
    ids=["reading order", "another order", "explicit metric", "another text"],
)
def test_metric_is_words_only_for_labels_in_another_order(tiny_dataset, tmp_path, label, ocr, expected_metric):
    page = Sample("page", "page", "validation", encode_png(render_text_image(TEXT, 10, border_em=2)), text=label)
    samples = [page, *(replace(page, id=split, group=split, split=split) for split in ("train", "test"))]
    dataset = write_dataset(tmp_path / "pages.parquet", samples, Dataset(tiny_dataset).info.edited(layout="page"))
    assert adapt_metric_to_label_order(ocr, dataset).metric == expected_metric
