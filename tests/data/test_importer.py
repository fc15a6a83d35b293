"""How the importer classifies, downscales, deduplicates and splits images."""

import shutil

import pytest
from data.helpers import (
    HR_FONT_SIZE,
    LR_FONT_SIZE,
    SPECIAL_TEXTS,
    TEXTS,
    count_by_split,
    import_dataset,
    load_samples,
    load_texts,
    render_page,
    write_departments,
    write_lines,
    write_pages,
)
from support import generate_prose, render_text_image, save_image

from textsr.data.dataset import SPLITS
from textsr.imaging.text_statistics import measure_text


@pytest.fixture
def source_path(tmp_path):
    return tmp_path / "source"


@pytest.fixture(scope="module")
def hr_line_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lines") / "source"
    return import_dataset(write_lines(directory, SPECIAL_TEXTS, labeled=True, font_size=HR_FONT_SIZE), scale=2)


def test_line_layout_is_detected(hr_line_dataset):
    assert hr_line_dataset.info.layout == "line"


def test_labeled_images_are_not_pseudo_labeled(hr_line_dataset):
    assert load_texts(hr_line_dataset) == SPECIAL_TEXTS
    assert not hr_line_dataset.pseudo_label_counts


def test_hr_size_is_lr_size_times_scale(hr_line_dataset):
    samples = load_samples(hr_line_dataset).values()
    expected_shapes = [tuple(2 * length for length in sample.lr_image.shape) for sample in samples]
    assert [sample.hr_image.shape for sample in samples] == expected_shapes


def test_lr_lines_are_imported_without_hr_images(source_path):
    dataset = import_dataset(write_lines(source_path, SPECIAL_TEXTS, labeled=True))
    assert load_texts(dataset) == SPECIAL_TEXTS
    assert not dataset.has_hr_images


@pytest.fixture(scope="module")
def mixed_size_samples(tmp_path_factory):
    directory = tmp_path_factory.mktemp("mixed") / "source"
    return load_samples(import_dataset(write_pages(directory, [28, 28, 40, 56, 80, LR_FONT_SIZE])))


@pytest.mark.parametrize("index", range(5))
def test_hr_pages_are_downscaled_to_one_x_height(mixed_size_samples, index):
    sample = mixed_size_samples[f"{index}.png"]
    assert sample.hr_png
    assert 3 <= measure_text(sample.lr_image).x_height <= 5


def test_lr_page_among_hr_pages_is_not_downscaled(mixed_size_samples):
    sample = mixed_size_samples["5.png"]
    assert sample.hr_png is None
    assert sample.lr_image.shape == render_page(5, LR_FONT_SIZE).shape


def test_hr_page_among_lr_pages_is_downscaled(source_path):
    dataset = import_dataset(write_pages(source_path, [*[LR_FONT_SIZE] * 4, 40]))
    (sample,) = dataset.iter_samples(*SPLITS, with_hr=True)
    assert sample.id == "4.png"
    assert measure_text(sample.lr_image).x_height <= 5


def test_dpi_setting_determines_each_downscale_factor(source_path):
    write_pages(source_path, [40] * 4)
    images = [render_page(index, 40) for index in range(4)]
    for index, dpi in enumerate([300, 150, 50]):  # the last image has no metadata, and the text size of 300 dpi
        save_image(source_path / f"{index}.png", images[index], dpi=(dpi, dpi))
    samples = load_samples(import_dataset(source_path, dpi=75)).values()
    factors = [len(image) / len(sample.lr_image) for image, sample in zip(images, samples, strict=True)]
    assert factors == pytest.approx([4, 2, 1, 4], rel=0.1)


def test_stretch_back_applies_only_to_held_out_images(source_path):
    write_lines(source_path, SPECIAL_TEXTS, labeled=True, font_size=HR_FONT_SIZE)
    samples = load_samples(import_dataset(source_path, scale=4, stretch_back=True)).values()
    size_ratios = {(sample.split, len(sample.hr_image) // len(sample.lr_image)) for sample in samples}
    assert size_ratios == {("train", 4), ("validation", 1), ("test", 1)}


def test_unlabeled_lr_images_only_add_training_samples(source_path):
    labeled_dataset = import_dataset(write_pages(source_path, [LR_FONT_SIZE] * 5))
    labeled_samples = load_samples(labeled_dataset)
    dataset = import_dataset(write_pages(source_path, [LR_FONT_SIZE] * 9, labeled_count=5))
    added_samples = [sample for sample in load_samples(dataset).values() if sample.id not in labeled_samples]
    assert dataset.info.fingerprint == labeled_dataset.info.fingerprint
    assert load_samples(dataset).items() >= labeled_samples.items()
    assert [sample.split for sample in added_samples] == ["train"] * 4
    assert {sample.text for sample in added_samples} == {None}


def test_unlabeled_pages_of_held_out_documents_are_skipped(source_path):
    for index in range(6):
        image_path = save_image(
            source_path / f"doc{index // 2}" / f"{index}.png", render_text_image(generate_prose(index), LR_FONT_SIZE)
        )
        if index % 2:
            image_path.with_suffix(".txt").write_text(generate_prose(index))
    dataset = import_dataset(source_path)
    assert count_by_split(dataset) == [2, 1, 1]
    assert ["held out" in message for message in dataset.info.skipped] == [True, True]


def test_duplicates_neither_move_nor_cross_splits(source_path):
    original_samples = load_samples(import_dataset(write_departments(source_path)))
    shutil.copytree(source_path / "Legal", source_path / "Legal copy")
    for name in ("Finance", "HR", "Legal"):
        for suffix in (".png", ".txt"):
            shutil.copy(source_path / "Café" / f"0{suffix}", source_path / name / f"duplicate{suffix}")
    dataset = import_dataset(source_path)
    samples = load_samples(dataset)
    assert samples.items() >= original_samples.items()
    assert len({(sample.lr_png, sample.split) for sample in samples.values()}) == len(original_samples)
    assert "is a copy of Café/0.png" in dataset.info.skipped[0]


def test_training_duplicate_of_a_test_image_is_skipped(source_path):
    write_lines(source_path / "train", labeled=True)
    write_lines(source_path / "test", TEXTS[:1], labeled=True)
    samples = load_samples(import_dataset(source_path))
    assert "train/0.png" not in samples
    assert samples["test/0.png"].split == "test"


@pytest.mark.parametrize("pattern", [r"(.*)/\d$", r"(.*)/\d\.png$"])
def test_group_by_matches_with_or_without_the_extension(source_path, pattern):
    samples = load_samples(import_dataset(write_departments(source_path), group_by=pattern))
    assert samples["HR/1.png"].group == "HR"
