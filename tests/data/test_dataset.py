"""Reading the dataset file, and sampling training pairs from it."""

from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

from textsr.data.dataset import SPLITS, Dataset, DatasetInfo, LabeledLine, Sample, write_dataset
from textsr.data.training_pairs import CROP_SIZE_PX, load_training_pairs
from textsr.errors import TextsrError
from textsr.imaging.transforms import encode_png

PAGE = np.random.default_rng(0).integers(0, 256, (150, 150), np.uint8)
PAGE_PNG, HR_PAGE_PNG = encode_png(PAGE), encode_png(PAGE.repeat(2, 0).repeat(2, 1))
SAMPLES = [
    Sample("pair", "a", "train", PAGE_PNG, HR_PAGE_PNG, "one", lines=(LabeledLine("one", (1, 2, 3, 4)),)),
    Sample("unlabeled", "a", "train", PAGE_PNG),
    Sample("pseudo-labeled", "b", "test", PAGE_PNG, text="two", is_pseudo_labeled=True),
]


@pytest.fixture
def dataset(tmp_path):
    info = DatasetInfo(source="noise", layout="page", scale=2, max_scored_samples=8)
    return write_dataset(tmp_path / "dataset.parquet", SAMPLES, info)


def test_samples_round_trip(dataset):
    assert list(dataset.iter_samples(*SPLITS)) == [replace(sample, layout="page") for sample in SAMPLES]


@pytest.mark.parametrize(
    ("filters", "expected_ids"),
    [({"with_text": True}, ["pair", "pseudo-labeled"]), ({"with_hr": True}, ["pair"])],
)
def test_iter_samples_filters_rows(dataset, filters, expected_ids):
    assert [sample.id for sample in dataset.iter_samples(*SPLITS, **filters)] == expected_ids


@pytest.mark.parametrize(
    "corrupt_file",
    [lambda file_bytes: file_bytes[:-99], lambda file_bytes: file_bytes[:900] + b"????" + file_bytes[904:]],
    ids=["truncated", "modified"],
)
def test_damaged_dataset_error_names_the_file(dataset, corrupt_file):
    dataset.path.write_bytes(corrupt_file(dataset.path.read_bytes()))
    with pytest.raises(TextsrError, match=r"dataset\.parquet is damaged"):
        list(Dataset(dataset.path).iter_samples(*SPLITS))


def test_newer_dataset_format_is_rejected(dataset, tmp_path):
    table = pq.read_table(dataset.path).replace_schema_metadata({"textsr": '{"format": 4}'})
    pq.write_table(table, tmp_path / "newer.parquet")
    with pytest.raises(TextsrError, match="upgrade textsr"):
        Dataset(tmp_path / "newer.parquet")


def test_page_crops_are_aligned_with_their_hr_crops(dataset):
    pairs = load_training_pairs(dataset, 4 * CROP_SIZE_PX**2)
    assert [pair.lr_image.shape for pair in pairs] == [(CROP_SIZE_PX, CROP_SIZE_PX)] * 4
    np.testing.assert_array_equal([pair.hr_image[::2, ::2] for pair in pairs], [pair.lr_image for pair in pairs])
