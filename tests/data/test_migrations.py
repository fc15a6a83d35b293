"""Compatibility with the datasets, source keys and records that earlier releases stored."""

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from data.helpers import import_dataset, load_samples, write_pages
from support import ROOT

from textsr import migrations
from textsr.data.dataset import Dataset
from textsr.data.importer import compute_format_1_source_key, compute_source_key, get_reimport_settings, import_source
from textsr.data.settings import DataSettings
from textsr.workspace.workspace import Workspace

IMAGE_NAMES = {
    "flat": ["a.pgm", "b.pgm"],
    "documents": ["one/a.pgm", "two/b.pgm"],
    "common parent": ["scans/one/a.pgm", "scans/two/b.pgm"],
    "splits": ["train/one/a.pgm", "test/two/b.pgm"],
}


def write_source(tmp_path, layout, container):
    """Write a source whose bytes do not depend on any library's version."""
    directory = tmp_path / "source"
    for name in IMAGE_NAMES[layout]:
        image_path = directory / name
        image_path.parent.mkdir(parents=True, exist_ok=True)
        image_path.write_bytes(b"P5 1 1 255 a")
        image_path.with_suffix(".hocr").write_text(
            "<div class='ocr_page' title='bbox 0 0 9 9'><span class='ocr_line' title='bbox 1 1 8 8'>one</span></div>"
        )
    if container == "directory":
        return directory
    return Path(shutil.make_archive(directory, "zip", tmp_path, directory.name))


# Existing workspaces store these keys. If one changes, they import their source again or refuse it.
@pytest.mark.parametrize(
    ("layout", "container", "expected_key", "expected_format_1_key"),
    [
        ("flat", "directory", "a9d7984db0c2d512", "a0f895e25b04d2ff"),
        ("flat", "zip", "a9d7984db0c2d512", "8690b2ea176c9072"),
        ("documents", "directory", "e1c205495ec54776", "71b56f81ebecc7e9"),
        ("documents", "zip", "e1c205495ec54776", "6d9aced4812f4b5f"),
        ("common parent", "directory", "2338fad1e4fe073e", "3e6d942efe1fe96e"),
        ("common parent", "zip", "2338fad1e4fe073e", "3ba5cdc96fe08378"),
        ("splits", "directory", "d61610dd79f396b8", "a1c01ec2e33eab99"),
        ("splits", "zip", "d61610dd79f396b8", "4fbb81878064448f"),
    ],
)
def test_source_keys_match_those_of_earlier_releases(tmp_path, layout, container, expected_key, expected_format_1_key):
    source_path = write_source(tmp_path, layout, container)
    assert compute_source_key(source_path, DataSettings(scale=2)) == expected_key
    assert compute_format_1_source_key(source_path, DataSettings(scale=2)) == expected_format_1_key


def test_format_1_workspace_recognizes_its_source(tmp_path):
    with tarfile.open(ROOT / "tests" / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace = Workspace(tmp_path / "ws")
    assert workspace.manifest.source_key == compute_format_1_source_key(tmp_path / "lines.parquet", DataSettings())
    assert Dataset(workspace.dataset_file).load_scored_samples("test")


@pytest.fixture(scope="module")
def current_dataset(tmp_path_factory):
    return import_dataset(write_pages(tmp_path_factory.mktemp("formats") / "source", [28, 28, 40, 56]), reduce=5)


@pytest.fixture(scope="module")
def format_1_dataset(current_dataset):
    info = current_dataset.info.model_dump() | {"format": 1, "source": "sharp images reduced 5x"}
    table = pq.read_table(current_dataset.path).drop_columns(["lines", "has_high"])
    path = current_dataset.path.with_name("format-1.parquet")
    pq.write_table(table.replace_schema_metadata({"textsr": json.dumps(info)}), path)
    return Dataset(path)


def test_format_1_dataset_yields_the_same_samples(current_dataset, format_1_dataset):
    assert load_samples(format_1_dataset) == load_samples(current_dataset)
    assert format_1_dataset.has_hr_images


def test_source_of_a_format_1_dataset_reimports_with_the_same_fingerprint(format_1_dataset, tmp_path):
    settings = get_reimport_settings(format_1_dataset, DataSettings())
    dataset = import_source(format_1_dataset.path.with_name("source"), tmp_path / "reimported.parquet", settings)
    assert dataset.info.fingerprint == format_1_dataset.info.fingerprint


@pytest.mark.parametrize(
    ("dataset_format", "description", "settings", "expected_overrides"),
    [
        (1, "manifest, sharp images reduced 2.5x", {}, {"reduce": 2.5}),
        (1, "low-resolution images", {}, {"images": "low"}),
        (1, "low/high pairs", {}, {}),
        (1, "sharp images reduced 4x", {"dpi": 75}, {}),
        (2, "sharp images reduced 4x", {}, {}),
    ],
)
def test_reimport_overrides_come_from_the_description(dataset_format, description, settings, expected_overrides):
    dataset_info = {"format": dataset_format, "source": description}
    assert migrations.get_reimport_overrides(dataset_info, DataSettings(**settings).model_dump()) == expected_overrides


def test_format_1_reader_spec_puts_the_enhancer_before_the_baseline_engine():
    baseline_spec = {"voices": [{"view": {"scale": 2}, "engine": "tesserocr"}], "lang": "deu"}
    expected_spec = {"voices": ({"view": {"enhancer": "key"}, "engine": "tesserocr"},), "lang": "deu"}
    assert migrations.build_format_1_reader_spec(baseline_spec, "key") == expected_spec


@pytest.mark.parametrize(
    ("other_passages", "expected_passages"),
    [([(3, 30, 0)], [[(1, 30, 0)], [(3, 30, 0)]]), ([], [[(0, 10, 0), (1, 20, 1)], [(2, 10, 0), (1, 20, 1)]])],
    ids=["current format", "format 1"],
)
def test_scores_are_compared_by_image_only_if_one_has_no_passages(other_passages, expected_passages):
    scores = [
        {"errors": [0, 1], "lengths": [10, 20], "passages": [(1, 30, 0)]},
        {"errors": [2, 1], "lengths": [10, 20], "passages": other_passages},
    ]
    assert migrations.get_comparable_passages(scores) == expected_passages
