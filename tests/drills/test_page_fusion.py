"""Fusion of enhancers on a dataset of pages."""

import pytest
from support import generate_prose, render_text_image, run_textsr

from textsr.data.dataset import SPLITS, DatasetInfo, Sample, write_dataset
from textsr.imaging.transforms import encode_png
from textsr.workspace.workspace import Workspace

pytestmark = pytest.mark.drill

PAGES_PER_SPLIT = 2
LINES_PER_PAGE = 4


def generate_pages():
    for index, split in enumerate(PAGES_PER_SPLIT * SPLITS):
        text = generate_prose(index, LINES_PER_PAGE, words_per_line=3)
        yield Sample(str(index), str(index), split, encode_png(render_text_image(text, 9, border_em=2)), text=text)


def test_enhancers_are_fused_on_lines_extracted_from_pages(tmp_path):
    info = DatasetInfo(source="pages", layout="page", scale=2, max_scored_samples=1000)
    dataset, directory = write_dataset(tmp_path / "pages.parquet", generate_pages(), info), tmp_path / "workspace"
    members = ["--member", "shipped-fast", "--member", "shipped-default"]
    run_textsr(
        "search/combine.py", dataset.path, "--out", directory, "--engine", "tesserocr", "--budget", "1h", *members
    )
    fusion = Workspace(directory).load_fusion()
    assert fusion.available_image_count == PAGES_PER_SPLIT * LINES_PER_PAGE
    assert all(sample_id.startswith("line ") for sample_id in fusion.sample_ids)
