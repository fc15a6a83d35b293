"""Extracting labeled lines from a page."""

import numpy as np
import pytest
from support import render_text_image

from textsr.data.dataset import LabeledLine, Sample
from textsr.data.label_boxes import fit_label_quad
from textsr.data.line_extraction import LineLabels, UnreliableLabelFields, label_lines
from textsr.imaging.geometry import box_to_quad, crop_line, quad_to_box
from textsr.imaging.transforms import encode_png
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle

LINES = ["The first line is here", "and then a second one", "with the third below"]
PAGE = render_text_image("\n".join(LINES), 12, border_em=2)
MARGIN_PX = 24


def create_labeled_line(index):
    height, width = PAGE.shape
    line_height = (height - 2 * MARGIN_PX) / len(LINES)
    top, bottom = (round(MARGIN_PX + line_height * row) for row in (index, index + 1))
    return LabeledLine(LINES[index], (20, top, width - 20, bottom))


@pytest.fixture(scope="module")
def reader():
    return Reader(ReaderBundle.from_engine("rapidocr"))


@pytest.mark.parametrize(
    ("text", "labeled_lines", "expected_texts", "expected_dropped_count"),
    [
        (" ".join(LINES[:2]), (), LINES[:2], 1),
        (" ".join(LINES[:2]), (create_labeled_line(0), create_labeled_line(1)), LINES[:2], 0),
        (None, (), LINES, 0),
    ],
    ids=["text", "text and boxes", "no label"],
)
def test_label_lines_matches_detected_lines(reader, text, labeled_lines, expected_texts, expected_dropped_count):
    sample = Sample("a", "a", "train", encode_png(PAGE), text=text, lines=labeled_lines)
    labels = label_lines(sample, "page", reader, UnreliableLabelFields())
    assert [line.text for line in labels.crop_lines(sample, "page")] == expected_texts
    assert labels.dropped_count == expected_dropped_count


def test_labels_with_boxes_need_no_reader_and_crop_legible_lines(reader):
    labeled_lines = tuple(map(create_labeled_line, range(len(LINES))))
    sample = Sample("a", "a", "train", encode_png(PAGE), text=" ".join(LINES), lines=labeled_lines)
    labels = label_lines(sample, "page", None, UnreliableLabelFields())
    assert [reader.recognize_page(crop_line(PAGE, np.array(quad)), "line").text for quad, _ in labels.lines] == LINES


@pytest.mark.parametrize(
    ("detected_box", "expected_box"),
    [
        ((98, 47, 303, 63), (98, 47, 303, 63)),
        ((98, 47, 600, 63), (98, 47, 300, 63)),
        ((160, 47, 303, 63), (100, 47, 303, 63)),
        ((98, 62, 303, 78), (100, 50, 300, 60)),
    ],
    ids=["same line", "joined with the next column", "partly detected", "another line"],
)
def test_label_quad_has_the_detected_height_and_the_labeled_extent(detected_box, expected_box):
    quad = fit_label_quad(LabeledLine("text", (100, 50, 300, 60)), [box_to_quad(detected_box)])
    assert quad_to_box(quad) == expected_box


def test_unreliable_case_is_taken_from_the_prediction(reader):
    sample = Sample("a", "a", "train", encode_png(PAGE), text=" ".join(LINES).upper())
    labels = label_lines(sample, "page", reader, UnreliableLabelFields(case=True))
    assert [text for _, text in labels.lines] == LINES


def test_cached_labels_keep_their_stored_keys():
    stored_json = '{"lines":[],"dropped":2}'
    assert LineLabels.model_validate_json(stored_json).model_dump_json() == stored_json
