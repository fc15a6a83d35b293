"""Extracting labeled lines from a dataset's images, to train recognizers on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from textsr.data.alignment import align_lines, transfer_case, transfer_punctuation
from textsr.data.dataset import LabeledLine, Sample
from textsr.data.label_boxes import fit_label_quad, is_horizontal
from textsr.imaging.geometry import (
    Box,
    Quad,
    box_to_quad,
    compute_intersection_area,
    crop_line,
    get_image_box,
    get_quad_size,
    quad_to_box,
)
from textsr.imaging.transforms import Layout, Pixels, resize_image, to_high_contrast_gray
from textsr.layout.segmentation import detect_boxes
from textsr.ocr.rapidocr.detection import get_shared_detector
from textsr.ocr.text import Line
from textsr.reader.reader import Reader
from textsr.settings import Settings

LINE_PADDING_PX = 6  # around a line's box: context for an enhancer, and a range for box jitter
_MAX_ASPECT_RATIO = 120  # width over height
_MAX_UNMATCHED_CHARACTERS = 2  # by which a label may exceed its match and be the same line, as with a missed hyphen
_MIN_OVERLAP_FRACTION = 0.4  # of a detected line's area that must be inside a label's box for the two to match
_MISSED_LINE_COVERAGE = 0.1  # a label's box was missed if detected lines cover less than this fraction of it


@dataclass(frozen=True)
class TrainingLine:
    """A deskewed line image, with `LINE_PADDING_PX` on every side of the box that a detector would output."""

    pixels: Pixels
    gray_pixels: Pixels  # the enhancer's input; the grayscale conversion is chosen on the whole page
    text: str

    @property
    def box_size(self) -> tuple[int, int]:
        """The height and width of the line without its padding."""
        height, width = self.pixels.shape[:2]
        return height - 2 * LINE_PADDING_PX, width - 2 * LINE_PADDING_PX

    @classmethod
    def from_quad(cls, image: Pixels, gray_image: Pixels, quad: Quad, text: str) -> Self:
        """Crop the line at `quad` from `image` and from its grayscale version, `gray_image`."""
        pixels, gray_pixels = crop_line(image, quad, LINE_PADDING_PX), crop_line(gray_image, quad, LINE_PADDING_PX)
        return cls(pixels, gray_pixels, " ".join(text.split()))

    @classmethod
    def from_line_image(cls, image: Pixels, text: str) -> Self:
        """Create a training line from an `image` that contains exactly one line."""
        return cls.from_quad(image, to_high_contrast_gray(image), box_to_quad(get_image_box(image)), text)


class LineLabels(Settings):
    """The labeled lines of one image, as the OCR cache stores them."""

    lines: list[tuple[list[tuple[float, float]], str]]  # the quad and the text of each line
    dropped_count: Annotated[int, Field(alias="dropped")] = 0  # detected lines that matched no reference text

    def crop_lines(self, sample: Sample, layout: Layout) -> list[TrainingLine]:
        """Crop each line from the LR image of `sample`, and from its HR image too if `layout` is "line"."""
        lr_image = sample.lr_image
        images = [lr_image]
        if layout == "line" and (hr_image := sample.hr_image) is not None:
            # In a real pair, a second capture of the same text.
            images.append(resize_image(hr_image, *lr_image.shape[:2]))
        return [
            TrainingLine.from_quad(image, gray_image, np.array(quad), text)
            for image, gray_image in zip(images, map(to_high_contrast_gray, images), strict=True)
            for quad, text in self.lines
        ]


@dataclass(frozen=True)
class UnreliableLabelFields:
    """The aspects that a dataset's labels get wrong. They are copied from predictions, so training preserves them."""

    case: bool = False
    punctuation: bool = False

    def __bool__(self) -> bool:
        return self.case or self.punctuation

    def correct_label(self, label: str, prediction: str) -> str:
        """Return `label` with its unreliable aspects taken from `prediction`."""
        if self.case:
            label = transfer_case(prediction, label)
        if self.punctuation:
            label = transfer_punctuation(prediction, label)
        return label


def label_lines(sample: Sample, layout: Layout, reader: Reader, unreliable_fields: UnreliableLabelFields) -> LineLabels:
    """Detect the lines of `sample` with `reader`, and match each with its part of the sample's text.

    Labels with line boxes need no reading, unless they have `unreliable_fields` or the page is rotated. If the sample
    has no text, the high-confidence predictions of `reader` become pseudo-labels.
    """
    lr_image, text = sample.lr_image, sample.text
    boxed_lines = [line for line in sample.lines if line.text and is_horizontal(line)]
    if layout == "page" and not unreliable_fields and 2 * len(boxed_lines) > len(sample.lines):
        return _label_boxed_lines(lr_image, boxed_lines, dropped_count=len(sample.lines) - len(boxed_lines))
    if layout == "line" and text:
        if unreliable_fields:
            text = unreliable_fields.correct_label(text, reader.recognize_page(lr_image, "line").text)
        return LineLabels(lines=[(box_to_quad(get_image_box(lr_image)).tolist(), text)])
    detected_lines = reader.recognize_lines(lr_image, layout)
    if text is None:
        labels = [line.text if line.is_confident else None for line in detected_lines]
    elif sample.lines:
        labels = [_match_by_box(line, sample.lines) for line in detected_lines]
    else:
        labels = align_lines([line.text for line in detected_lines], text)
    labeled_quads = [
        (line.corners, unreliable_fields.correct_label(label, line.text))
        for line, label in zip(detected_lines, labels, strict=True)
        if label
    ]
    if not unreliable_fields:  # a missed line has no prediction to correct its label with
        missed_lines = _find_missed_lines(detected_lines, sample.lines)
        labeled_quads += [(box_to_quad(line.box), line.text) for line in missed_lines]
    return _create_line_labels(labeled_quads, labels.count(None))


def _label_boxed_lines(page: Pixels, lines: Sequence[LabeledLine], dropped_count: int) -> LineLabels:
    detected_quads = [box.quad for box in detect_boxes(page, get_shared_detector(1))]
    labeled_quads = [(fit_label_quad(line, detected_quads), line.text) for line in lines]
    return _create_line_labels(labeled_quads, dropped_count)


def _create_line_labels(labeled_quads: Sequence[tuple[Quad, str]], dropped_count: int) -> LineLabels:
    lines = [
        (quad.tolist(), label) for quad, label in labeled_quads if np.divide(*get_quad_size(quad)) < _MAX_ASPECT_RATIO
    ]
    return LineLabels(lines=lines, dropped_count=dropped_count)


def _match_by_box(detected_line: Line, labeled_lines: Sequence[LabeledLine]) -> str | None:
    """Return the label of `detected_line`, searching only the `labeled_lines` that overlap it.

    The boxes only locate the text. Training uses the detector's quad, because inference does.
    """
    box = quad_to_box(detected_line.corners)
    min_overlap = _MIN_OVERLAP_FRACTION * compute_intersection_area(box, box)
    overlapping_lines = [line for line in labeled_lines if compute_intersection_area(box, line.box) > 0]
    matching_lines = [line for line in overlapping_lines if compute_intersection_area(box, line.box) >= min_overlap]
    candidates = sorted(matching_lines or overlapping_lines, key=lambda line: line.box)
    (label,) = align_lines([detected_line.text], " ".join(line.text for line in candidates))
    if len(matching_lines) != 1:
        return label
    (matching_line,) = matching_lines
    if label:
        is_same_line = len(matching_line.text) - len(label) <= _MAX_UNMATCHED_CHARACTERS
    else:
        is_same_line = _has_same_extent(box, matching_line.box)
    return matching_line.text if is_same_line else label


def _has_same_extent(detected_box: Box, label_box: Box) -> bool:
    """Return whether the left and right edges of the two boxes differ by less than half the detected height."""
    left, top, right, bottom = detected_box
    return max(abs(left - label_box[0]), abs(right - label_box[2])) < (bottom - top) / 2


def _find_missed_lines(detected_lines: Sequence[Line], labeled_lines: Sequence[LabeledLine]) -> list[LabeledLine]:
    detected_boxes = [quad_to_box(line.corners) for line in detected_lines]

    def is_missed(line: LabeledLine) -> bool:
        covered_area = sum(compute_intersection_area(box, line.box) for box in detected_boxes)
        return covered_area < _MISSED_LINE_COVERAGE * compute_intersection_area(line.box, line.box)

    return [line for line in labeled_lines if line.text and is_missed(line)]
