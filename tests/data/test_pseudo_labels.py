"""Pseudo-labels, and their correction through review files."""

from dataclasses import replace

import numpy as np
import pytest
from data.helpers import (
    HR_FONT_SIZE,
    LR_FONT_SIZE,
    TEXTS,
    count_by_split,
    import_dataset,
    load_samples,
    load_texts,
    write_lines,
    write_pages,
)
from support import generate_prose, render_text_image, save_image

from textsr.data import importer
from textsr.data.dataset import SPLITS
from textsr.data.pseudo_labels import apply_corrections, write_review_files
from textsr.errors import TextsrError

PAGE_TEXTS = [generate_prose(seed, 26, 4) for seed in range(3)]
LINES_PER_PAGE = 4


class ConstantLabeler:
    """Replaces `PseudoLabeler` in tests that do not depend on OCR."""

    def __init__(self, lang):
        self.lang = lang

    def predict_text(self, hr_image, layout):
        return "as predicted"

    def extract_confident_lines(self, sample, layout):
        return [replace(sample, id=f"{sample.id}@{index}", text="line") for index in range(LINES_PER_PAGE)]


@pytest.fixture
def constant_labeler(monkeypatch):
    monkeypatch.setattr(importer, "PseudoLabeler", ConstantLabeler)


def get_corrected_texts(samples):
    return [sample.text for sample in samples if not sample.is_pseudo_labeled]


def test_unlabeled_hr_images_are_pseudo_labeled(tmp_path):
    texts = [generate_prose(seed) for seed in range(5)]
    dataset = import_dataset(write_lines(tmp_path / "source", texts, font_size=HR_FONT_SIZE))
    assert load_texts(dataset) == texts
    assert dataset.pseudo_label_counts.total() == 5


@pytest.fixture(scope="module")
def self_labeled_dataset(tmp_path_factory):
    source_path = tmp_path_factory.mktemp("self-labeled") / "source"
    for index, text in enumerate(PAGE_TEXTS):
        save_image(source_path / f"{index}.png", render_text_image(text, 10, border_em=2))
    return import_dataset(source_path)


def test_unlabeled_lr_pages_become_a_line_dataset(self_labeled_dataset):
    assert self_labeled_dataset.info.layout == "line"
    assert sum(count_by_split(self_labeled_dataset)) > 60


def test_most_pseudo_labels_of_lr_pages_are_correct(self_labeled_dataset):
    true_lines = {line for text in PAGE_TEXTS for line in text.splitlines()}
    assert np.mean([text in true_lines for text in load_texts(self_labeled_dataset)]) > 0.9


def test_held_out_pseudo_labeled_lines_are_downscaled(self_labeled_dataset):
    train_height, validation_height = (
        np.mean([len(sample.lr_image) for sample in self_labeled_dataset.iter_samples(split)])
        for split in ("train", "validation")
    )
    assert validation_height < 0.9 * train_height
    assert self_labeled_dataset.info.has_degraded_held_out_lines


def test_edited_review_file_corrects_one_line(self_labeled_dataset, tmp_path):
    assert write_review_files(self_labeled_dataset, tmp_path) > 10
    next(tmp_path.glob("*.gt.txt")).write_text("as corrected")
    samples = apply_corrections(self_labeled_dataset.iter_samples(*SPLITS), tmp_path, {}, [])
    assert get_corrected_texts(samples) == ["as corrected"]


def test_too_few_confident_lines_fail_the_import(tmp_path):
    source_path = write_lines(tmp_path / "source", [generate_prose(seed) for seed in range(4)])
    with pytest.raises(TextsrError, match="60 are needed"):
        import_dataset(source_path)
    assert not list(tmp_path.glob("*.parquet"))


@pytest.mark.usefixtures("constant_labeler")
def test_most_scored_limits_only_the_held_out_pages_that_are_labeled(tmp_path):
    dataset = import_dataset(write_pages(tmp_path / "source", [LR_FONT_SIZE] * 60, labeled_count=0))
    assert [count / LINES_PER_PAGE for count in count_by_split(dataset)] == [38, 8, 8]


@pytest.fixture(params=["current name", "format-1 name"])
def corrected_label(request, tmp_path, constant_labeler):
    """The path of a corrected review file for the source in `tmp_path / "source"`."""
    review_directory = tmp_path / "review"
    write_review_files(import_dataset(write_lines(tmp_path / "source", font_size=HR_FONT_SIZE)), review_directory)
    if request.param == "format-1 name":
        for path in list(review_directory.iterdir()):
            path.rename(path.with_name(path.name.partition("-")[0] + "".join(path.suffixes)))
    (label_path,) = review_directory.glob("*.gt.txt")
    label_path.write_text("as corrected")
    return label_path


def test_correction_applies_to_its_own_source(tmp_path, corrected_label):
    dataset = import_dataset(tmp_path / "source", corrections=corrected_label.parent)
    assert get_corrected_texts(load_samples(dataset).values()) == ["as corrected"]


def test_correction_is_not_overwritten_by_a_new_review(tmp_path, corrected_label):
    write_review_files(import_dataset(tmp_path / "source"), corrected_label.parent)
    assert corrected_label.read_text() == "as corrected"


def test_correction_never_applies_to_another_image_with_the_same_id(tmp_path, corrected_label):
    other_source = write_lines(tmp_path / "other", TEXTS[::-1], font_size=HR_FONT_SIZE)
    write_review_files(import_dataset(other_source), corrected_label.parent)
    dataset = import_dataset(other_source, corrections=corrected_label.parent)
    assert get_corrected_texts(load_samples(dataset).values()) == []
    assert corrected_label.name in dataset.info.skipped[0]
