"""Sources that grow between imports, by documents, line images and corrections."""

import shutil

import pytest
from data.helpers import LR_FONT_SIZE, import_dataset, load_samples, write_departments, write_lines, write_pages

from textsr.data.corrections import Correction, CorrectionsFile, get_corrections_path
from textsr.data.growth import compare_datasets
from textsr.data.importer import compute_source_key, import_source
from textsr.data.settings import DataSettings
from textsr.imaging.image_io import read_page

LINE_CORNERS = ((2, 2), (62, 2), (62, 14), (2, 14))


@pytest.fixture
def source_path(tmp_path):
    return tmp_path / "source"


def import_again(source_path, previous, **settings):
    return import_source(
        source_path, previous.path.with_name("grown.parquet"), DataSettings(**settings), previous=previous
    )


def get_splits(dataset):
    return {sample.lr_png: sample.split for sample in load_samples(dataset).values()}


def write_correction(image_path, text, output_path=None):
    height, width = read_page(image_path).pixels.shape[:2]
    line = Correction(page=1, page_size=(width, height), corners=LINE_CORNERS, prediction="", text=text)
    corrections = CorrectionsFile.for_image(image_path).edited(lines=(line,))
    (output_path or get_corrections_path(image_path)).write_text(corrections.model_dump_json())


def add_documents(source_path):
    for name in ("Archive", "Board", "Sales"):
        write_lines(source_path / name, [f"{name} one", f"{name} two"], labeled=True)


def nest_documents(source_path):
    shutil.move(source_path, source_path.with_name("first box"))
    add_documents(source_path / "second box")
    shutil.move(source_path.with_name("first box"), source_path)


def copy_documents(source_path):
    for directory in list(source_path.iterdir()):
        shutil.copytree(directory, source_path / "A copy" / directory.name)
    add_documents(source_path)


@pytest.mark.parametrize("grow_source", [add_documents, nest_documents, copy_documents])
def test_every_image_keeps_its_split(source_path, grow_source):
    previous = import_dataset(write_departments(source_path))
    grow_source(source_path)
    grown = import_again(source_path, previous)
    changes = compare_datasets(previous, grown)
    assert get_splits(grown).items() > get_splits(previous).items()
    assert changes.is_grown
    assert changes.added_count >= 6


def test_another_seed_gives_another_split(source_path):
    previous = import_dataset(write_departments(source_path))
    changes = compare_datasets(previous, import_again(source_path, previous, seed=1))
    assert changes.is_same_source
    assert not changes.is_grown


def test_edited_label_is_stale(source_path):
    previous = import_dataset(write_departments(source_path))
    (source_path / "HR" / "0.txt").write_text("edited")
    changes = compare_datasets(previous, import_again(source_path, previous))
    assert (changes.is_grown, changes.stale_ids) == (True, ("HR/0.png",))


@pytest.mark.parametrize("line_count", [2, 12])
def test_pages_and_line_images_keep_their_layouts(source_path, line_count):
    write_pages(source_path, [LR_FONT_SIZE] * 4)
    write_lines(source_path / "lines", [f"line number {index}" for index in range(line_count)], labeled=True)
    dataset = import_dataset(source_path)
    layouts = {(sample.id.startswith("lines/"), sample.layout) for sample in load_samples(dataset).values()}
    assert layouts == {(True, "line"), (False, "page")}
    assert (dataset.info.layout, dataset.info.format) == ("page", 3)


def test_corrected_line_has_the_split_and_document_of_its_page(source_path):
    previous = import_dataset(write_pages(source_path, [LR_FONT_SIZE] * 6, labeled_count=4))
    previous_key = compute_source_key(source_path, DataSettings())
    for index in (4, 5):
        write_correction(source_path / f"{index}.png", f"line of {index}")
    grown = import_again(source_path, previous)
    page, line = (load_samples(grown)[name] for name in ("4.png", "4.png@line1"))
    assert (line.split, line.group, line.layout, line.text) == (page.split, page.group, "line", "line of 4")
    assert (line.lr_image == page.lr_image[2:14, 2:62]).all()
    assert compare_datasets(previous, grown).is_grown
    assert compute_source_key(source_path, DataSettings()) != previous_key
    assert grown.info.skipped == ()


def test_corrected_lines_alone_are_scored(source_path, tmp_path):
    write_pages(source_path, [LR_FONT_SIZE] * 5, labeled_count=0)
    (tmp_path / "corrections").mkdir()
    for index in range(5):
        write_correction(source_path / f"{index}.png", "text", tmp_path / "corrections" / f"{index}.review.json")
    dataset = import_dataset(source_path, corrections=tmp_path / "corrections")
    assert [sample.layout for sample in dataset.iter_samples("validation", "test")] == ["line", "line"]
    assert list(dataset.load_labels("train").values()) == ["text"] * 3


def test_correction_of_a_replaced_image_is_reported(source_path):
    write_correction(write_pages(source_path, [LR_FONT_SIZE] * 4) / "3.png", "text")
    write_pages(source_path, [LR_FONT_SIZE] * 3 + [LR_FONT_SIZE + 1])
    dataset = import_dataset(source_path)
    assert len(load_samples(dataset)) == 4
    assert "has changed" in dataset.info.skipped[0]
