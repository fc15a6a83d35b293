"""Directories, zip archives and the layouts of public datasets."""

import json
import shutil
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from data.helpers import (
    DEPARTMENTS,
    LR_FONT_SIZE,
    SPECIAL_TEXTS,
    count_by_split,
    import_dataset,
    load_samples,
    load_texts,
    scan_skipped,
    write_departments,
)
from PIL import Image
from support import PUBLIC_DATA_DIRECTORY, generate_prose, needs_public_data, render_text_image, save_image

from textsr.data.dataset import SPLITS
from textsr.data.sources.discovery import open_source
from textsr.errors import TextsrError
from textsr.imaging.transforms import rescale_image


@pytest.fixture
def departments(tmp_path):
    return write_departments(tmp_path / "departments")


def test_each_subdirectory_is_a_document(departments):
    assert {sample.group for sample in load_samples(import_dataset(departments)).values()} == set(DEPARTMENTS)


@pytest.mark.parametrize(("root", "base"), [(".", "departments"), ("departments", ".")])
def test_zip_gives_the_same_dataset_as_its_directory(tmp_path, departments, root, base):
    archive_path = Path(shutil.make_archive(tmp_path / "archive", "zip", tmp_path / root, base))
    assert import_dataset(archive_path).info.fingerprint == import_dataset(departments).info.fingerprint


def test_symlink_cycle_does_not_change_the_dataset(departments):
    expected_fingerprint = import_dataset(departments).info.fingerprint
    (departments / "HR" / "cycle").symlink_to(departments)
    assert import_dataset(departments).info.fingerprint == expected_fingerprint


@pytest.fixture
def invalid_image_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bad.png", "words " * 99)
    return tmp_path / "a.zip"


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    return directory


def test_skip_message_uses_the_path_of_the_zip(invalid_image_zip, temporary_root):
    assert scan_skipped(invalid_image_zip).startswith(f"{invalid_image_zip}/bad.png: ")
    assert not list(temporary_root.iterdir())


def test_damaged_zip_is_rejected_without_leaving_files(invalid_image_zip, temporary_root):
    zip_bytes = invalid_image_zip.read_bytes()
    invalid_image_zip.write_bytes(zip_bytes[:37] + b"\xff" * 8 + zip_bytes[45:])
    with pytest.raises(TextsrError, match=r"a\.zip cannot be unpacked"):
        scan_skipped(invalid_image_zip)
    assert not list(temporary_root.iterdir())


@pytest.fixture(scope="module")
def paired_dataset(tmp_path_factory):
    source_path = tmp_path_factory.mktemp("pairs") / "source"
    for index, text in enumerate(SPECIAL_TEXTS):
        lr_image = render_text_image(text, LR_FONT_SIZE)
        save_image(source_path / "low" / f"{index}.png", lr_image)
        save_image(source_path / "high" / f"{index}.tif", rescale_image(lr_image, 4))
        (source_path / "high" / f"{index}.txt").write_text(text, "utf-8")
    save_image(source_path / "low" / "unpaired.png", render_text_image())
    (source_path / "low" / "4.png").write_text("not an image")
    return import_dataset(source_path)


def test_pairs_are_matched_by_stem(paired_dataset):
    assert load_texts(paired_dataset) == SPECIAL_TEXTS[:4]


def test_scale_is_estimated_from_the_pairs(paired_dataset):
    assert paired_dataset.info.scale == 4


@pytest.mark.parametrize("file_name", ["unpaired.png", "4.png"])
def test_incomplete_pair_is_reported(paired_dataset, file_name):
    assert file_name in " ".join(paired_dataset.info.skipped)


def test_pages_of_a_multi_page_file_share_a_split(tmp_path):
    source_path = tmp_path / "source"
    source_path.mkdir()
    for index in range(5):
        pages = [
            Image.fromarray(render_text_image(generate_prose(3 * index + page_index, 3), 28)) for page_index in range(3)
        ]
        pages[0].save(source_path / f"{index}.tif", save_all=True, append_images=pages[1:])
        (source_path / f"{index}.txt").write_text("one\ftwo\fthree")
    samples = load_samples(import_dataset(source_path))
    assert samples["2.tif#2"].text == "two"
    assert len({(sample.id.partition("#")[0], sample.split) for sample in samples.values()}) == 5


@pytest.fixture(scope="module")
def doclaynet_dataset(tmp_path_factory):
    source_path = tmp_path_factory.mktemp("doclaynet") / "source"
    (source_path / "JSON").mkdir(parents=True)
    for index in range(6):
        save_image(source_path / "PNG" / f"{index}.png", render_text_image(generate_prose(index, 8), 12)[:100, :100])
        metadata = {"original_filename": f"report{index // 2}.pdf", "original_width": 600, "original_height": 900}
        page = {"metadata": metadata, "cells": [{"text": "a"}, {"text": str(index)}]}
        (source_path / "JSON" / f"{index}.json").write_text(json.dumps(page))
    return import_dataset(source_path)


def test_doclaynet_cells_are_joined(doclaynet_dataset):
    assert load_samples(doclaynet_dataset)["3.png"].text == "a 3"


def test_doclaynet_pages_are_grouped_by_original_file(doclaynet_dataset):
    assert load_samples(doclaynet_dataset)["3.png"].group == "report1.pdf"
    assert doclaynet_dataset.document_counts == dict.fromkeys(SPLITS, 1)


def test_doclaynet_aspect_ratio_is_restored(doclaynet_dataset):
    assert load_samples(doclaynet_dataset)["3.png"].lr_image.shape == (50, 33)


@pytest.mark.parametrize("container", ["directory", "zip", "nested zip"])
def test_icdar_layout_is_imported(tmp_path, container):
    source_path = tmp_path / "icdar"
    for index, text in enumerate(SPECIAL_TEXTS):
        split = "train" if index < 4 else "test"
        directory = source_path / "RELEASE" / "DATA" / split.upper()
        lr_image = render_text_image(text, LR_FONT_SIZE)
        save_image(directory / "LR" / f"{split}-lr-{index:04}.pgm", lr_image)
        save_image(directory / "HR" / f"{split}-hr-{index:04}.pgm", rescale_image(lr_image, 2))
        (directory / f"{split}-annot-{index:04}.txt").write_text(text.replace(" ", "_"), "utf-8")
    if container != "directory":
        source_path = Path(shutil.make_archive(source_path, "zip", source_path))
    if container == "nested zip":
        with zipfile.ZipFile(tmp_path / "repository.zip", "w") as outer_archive:
            outer_archive.write(source_path, "master/dataset.zip")
        source_path = tmp_path / "repository.zip"
    dataset = import_dataset(source_path)
    assert sorted(load_texts(dataset)) == sorted(SPECIAL_TEXTS)
    assert count_by_split(dataset) == [3, 1, 1]


@needs_public_data
def test_public_icdar_archive_has_the_published_size():
    with open_source(PUBLIC_DATA_DIRECTORY / "icdar2015-textsr.zip") as source:
        assert Counter(item.split for item in source.items) == {"train": 567, "test": 141}
        assert sum(len(item.text or "") for item in source.items) == 2927
