"""From a page to its deskewed frame and its text boxes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from textsr.imaging.geometry import Quad, expand_quad, get_quad_size
from textsr.imaging.transforms import Pixels, to_high_contrast_gray
from textsr.layout.boxes import (
    TextBox,
    binarize_map,
    estimate_line_height,
    extract_kernels,
    merge_fragments,
    unclip_kernel,
)
from textsr.layout.detection import Detector, ProbabilityMap
from textsr.layout.frame import Frame, warp_image
from textsr.layout.orientation import estimate_orientation
from textsr.layout.recognition import BoxRecognizer, Prediction
from textsr.layout.rows import Extents
from textsr.layout.separators import add_gutters, clip_box, erase_crossings, find_rules, list_rules, remove_creases
from textsr.layout.skew import estimate_skew

_MAX_DETECTED_SKEW_DEGREES = 3  # beyond this, the detector runs again on the deskewed page
_MIN_GLYPH_BOX_HEIGHT = 0.9  # line heights; the box of a dash or a dot is padded to this


@dataclass(frozen=True)
class Segmentation:
    """All coordinates are in `frame`."""

    frame: Frame
    image: Pixels  # grayscale
    boxes: list[TextBox]
    line_height: float
    rules: Extents


def _extract_boxes(probability_map: ProbabilityMap, mask: Pixels, frame: Frame) -> list[TextBox]:
    kernels = extract_kernels(probability_map, mask, frame.from_page @ probability_map.to_page)
    return [unclip_kernel(kernel) for kernel in kernels]


def detect_boxes(page: Pixels, detect: Detector) -> list[TextBox]:
    """Return the text boxes in the coordinates of `page`, with no further analysis."""
    probability_map = detect(page)
    boxes = _extract_boxes(probability_map, binarize_map(probability_map), Frame.from_angle(page, 0))
    return merge_fragments(boxes, estimate_line_height(boxes)) if boxes else []


def _estimate_page_skew(probability_map: ProbabilityMap, frame: Frame) -> float | None:
    """Return the skew in degrees relative to `frame`, or None if no text is detected."""
    transform = frame.from_page @ probability_map.to_page
    kernels = extract_kernels(probability_map, binarize_map(probability_map), transform)
    return estimate_skew(kernels) if kernels else None


def _pad_glyph_box(box: TextBox, line_height: float) -> TextBox:
    """Give the box of a small mark a line's height, without which a recognizer cannot tell its size."""
    width, height = get_quad_size(box.quad)
    padding = (_MIN_GLYPH_BOX_HEIGHT * line_height - height) / 2
    return box._replace(quad=expand_quad(box.quad, 0, padding)) if padding > 0 and width < line_height else box


def _segment_frame(page: Pixels, probability_map: ProbabilityMap, frame: Frame) -> Segmentation | None:
    mask = binarize_map(probability_map)
    if not (boxes := _extract_boxes(probability_map, mask, frame)):
        return None
    line_height = estimate_line_height(boxes)
    image = frame.warp_image(to_high_contrast_gray(page))
    separators = find_rules(image, line_height, vertical=True)
    to_mask = np.linalg.inv(frame.from_page @ probability_map.to_page).astype(np.float64)
    remove_creases(separators, warp_image(mask, to_mask, frame.size, Image.Resampling.NEAREST), line_height)
    rules = np.concatenate([list_rules(separators), list_rules(find_rules(image, line_height, vertical=False))])
    lines = merge_fragments([clip_box(separators, box) for box in boxes], line_height)
    add_gutters(separators, image, lines, line_height)
    for box in boxes:
        erase_crossings(mask, to_mask, separators, box.quad)
    boxes = [clip_box(separators, box) for box in _extract_boxes(probability_map, mask, frame)]
    boxes = [_pad_glyph_box(box, line_height) for box in merge_fragments(boxes, line_height)]
    return Segmentation(frame, image, boxes, line_height, rules)


def segment_page[Result: Prediction](
    page: Pixels, detect: Detector, recognize_crop: Callable[[Pixels, Quad], Result]
) -> Segmentation | None:
    """Return None if no text is detected. `recognize_crop` is called on a few probes, for the orientation."""
    probability_map = detect(page)
    skew_degrees = _estimate_page_skew(probability_map, Frame.from_angle(page, 0))
    if skew_degrees is None:
        return None
    frame = Frame.from_angle(page, skew_degrees)
    boxes = _extract_boxes(probability_map, binarize_map(probability_map), frame)
    quarter_turns = estimate_orientation(BoxRecognizer(page, frame, recognize_crop), boxes)
    angle_degrees = skew_degrees + 90 * quarter_turns
    if abs(angle_degrees) > _MAX_DETECTED_SKEW_DEGREES:
        frame = Frame.from_angle(page, angle_degrees)
        probability_map = detect(frame.warp_image(page, Image.Resampling.BICUBIC))
        probability_map = replace(probability_map, to_page=frame.to_page @ probability_map.to_page)
        angle_degrees += _estimate_page_skew(probability_map, frame) or 0
    return _segment_frame(page, probability_map, Frame.from_angle(page, angle_degrees, probability_map.scale))
