"""DBNet post-processing: kernels from the probability map, and line quads from kernels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Quad, box_to_quad, expand_quad, get_quad_size
from textsr.layout.detection import BINARIZATION_THRESHOLD, ProbabilityMap
from textsr.layout.frame import Matrix, Points, transform_points

BOX_SCORE_THRESHOLD = 0.5  # minimum mean probability inside a contour
UNCLIP_RATIO = 1.6  # each kernel is expanded by UNCLIP_RATIO * area / perimeter pixels
_MIN_KERNEL_SIDE_PX = 3
_SEPARATION_THRESHOLDS = (0.45, 0.6, 0.75, 0.9, 0.97)
_MIN_SEPARATED_WIDTH_FRACTION = 0.25  # of a connected component's width, for each of its lines
_MIN_ORIENTED_ASPECT = 3  # a shorter kernel has no reliable direction, and inherits the frame's
_END_PADDING = 0.3  # line heights at each end, for the hyphens and periods that a kernel omits
_MIN_MERGE_OVERLAP = 0.7  # vertical intersection over union of two fragments of one line


class TextBox(NamedTuple):
    quad: Quad
    score: float  # the mean probability inside its kernel


def _separate_lines(component: NDArray[np.bool_], probabilities: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Remove the weak bridges from a connected component that holds the kernels of several tightly set lines."""
    for threshold in _SEPARATION_THRESHOLDS:
        seeds = (component & (probabilities > threshold)).astype(np.uint8)
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(seeds)
        widths = statistics[1:, cv2.CC_STAT_WIDTH]
        is_line = widths >= _MIN_SEPARATED_WIDTH_FRACTION * component.shape[1]
        if widths[is_line].sum() > (1 + _MIN_SEPARATED_WIDTH_FRACTION / 2) * component.shape[1] and not any(
            _has_stacked_runs(labels == label) for label in 1 + np.flatnonzero(is_line)
        ):
            return component & (probabilities > threshold)
    return component


def _has_stacked_runs(component: NDArray[np.bool_]) -> bool:
    """Whether many columns of `component` cross it more than once."""
    run_counts = np.diff(component, axis=0, prepend=False, append=False).sum(0) // 2
    return bool(np.mean(run_counts > 1) > _MIN_SEPARATED_WIDTH_FRACTION / 2)


def binarize_map(probability_map: ProbabilityMap) -> NDArray[np.uint8]:
    """Return the mask of the kernels, dilated as in RapidOCR."""
    kernel = np.ones((2, 2), np.uint8)
    mask = (probability_map.values > BINARIZATION_THRESHOLD).astype(np.uint8)
    for contour in cv2.findContours(cv2.dilate(mask, kernel), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        window, interior = _fill_contour(contour)
        component = (interior & mask[window]).astype(bool)
        if interior.shape[1] > len(interior) and _has_stacked_runs(component):
            mask[window][component & ~_separate_lines(component, probability_map.values[window])] = 0
    return np.asarray(cv2.dilate(mask, kernel), np.uint8)


def _fill_contour(contour: NDArray[Any]) -> tuple[tuple[slice, slice], NDArray[np.uint8]]:
    """Return the bounding window of `contour`, and the mask of its interior in that window."""
    left, top, width, height = cv2.boundingRect(contour)
    interior = np.zeros((height, width), np.uint8)
    cv2.fillPoly(interior, [contour - np.array([left, top])], 1)
    return (slice(top, top + height), slice(left, left + width)), interior


def extract_kernels(probability_map: ProbabilityMap, mask: NDArray[np.uint8], transform: Matrix) -> list[TextBox]:
    """Fit a rectangle to each connected component of `mask`, in the coordinates that `transform` maps it to."""
    kernels = []
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if min(cv2.minAreaRect(contour)[1]) < _MIN_KERNEL_SIDE_PX:
            continue
        window, interior = _fill_contour(contour)
        score = cv2.mean(probability_map.values[window], interior)[0]
        if score >= BOX_SCORE_THRESHOLD:
            kernels.append(TextBox(fit_rectangle(transform_points(transform, contour[:, 0].astype(float))), score))
    return kernels


def fit_rectangle(points: NDArray[Any]) -> Quad:
    """Return the minimum-area rectangle, with its first edge nearest to horizontal; axis-aligned if it is short."""
    center, (width, height), degrees = cv2.minAreaRect(points.astype(np.float32))
    if max(width, height) < _MIN_ORIENTED_ASPECT * min(width, height):
        return box_to_quad((*points.min(0), *points.max(0)))
    quarter_turns = round(degrees / 90)
    angle = np.radians(degrees - 90 * quarter_turns)
    sides = np.array((height, width) if quarter_turns % 2 else (width, height))
    axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]) * sides[:, None]
    return np.asarray(center + box_to_quad((-0.5, -0.5, 0.5, 0.5)) @ axes)


def unclip_kernel(kernel: TextBox) -> TextBox:
    sides = np.array(get_quad_size(kernel.quad))
    offsets = np.full(2, UNCLIP_RATIO * sides.prod() / (2 * sides.sum()))
    thickness = sides.min() + 2 * offsets[0]
    offsets[sides.argmax()] += _END_PADDING * thickness * (sides.max() > 2 * thickness)
    return kernel._replace(quad=expand_quad(kernel.quad, *offsets))


def measure_quads(quads: Sequence[Quad]) -> Points:
    """Return the (width, height) of each quad."""
    stacked = np.reshape(quads, (-1, 4, 2))
    return np.asarray(np.linalg.norm(stacked[:, [1, 3]] - stacked[:, :1], axis=2))


def compute_weighted_median(values: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(cumulative, cumulative[-1] / 2)]])


def estimate_line_height(boxes: Sequence[TextBox]) -> float:
    """Return the median height of the boxes, weighted by aspect ratio, which approximates their character count."""
    widths, heights = measure_quads([box.quad for box in boxes]).T
    return compute_weighted_median(np.minimum(heights, 1.5 * widths), widths / heights)


def _is_continuation(left: Quad, right: Quad) -> bool:
    """Whether `right` starts before `left` ends, at the same height. Ends are compared, as lines may be curved."""
    if right[[0, 3], 0].mean() >= left[[1, 2], 0].mean():
        return False
    fraction = np.clip((right[0, 0] - left[0, 0]) / max(1e-6, left[1, 0] - left[0, 0]), 0, 1)
    tops = left[0, 1] + fraction * (left[1, 1] - left[0, 1]), right[0, 1]
    bottoms = left[3, 1] + fraction * (left[2, 1] - left[3, 1]), right[3, 1]
    return bool(min(bottoms) - max(tops) > _MIN_MERGE_OVERLAP * (max(bottoms) - min(tops)))


def merge_fragments(boxes: Sequence[TextBox], line_height: float) -> list[TextBox]:
    """Merge the fragments of a line whose ends overlap, so that shared glyphs are not recognized twice.

    A left-to-right sweep, with the open boxes bucketed by their vertical position: O(n log n).
    """
    groups: list[list[TextBox]] = []
    open_groups: defaultdict[int, list[list[TextBox]]] = defaultdict(list)
    for box in sorted(boxes, key=lambda box: box.quad[0, 0]):
        bucket = int(box.quad[[0, 3], 1].mean() // line_height)
        open_groups[bucket] = [group for group in open_groups[bucket] if group[-1].quad[:, 0].max() > box.quad[0, 0]]
        group = next((group for group in open_groups[bucket] if _is_continuation(group[-1].quad, box.quad)), None)
        if group is None:
            groups.append(group := [box])
        else:  # the fragment that reaches farthest to the right stays last
            group.insert(len(group) - int(box.quad[1, 0] < group[-1].quad[1, 0]), box)
        for bucket in range(int(box.quad[:, 1].min() // line_height), int(box.quad[:, 1].max() // line_height) + 1):
            open_groups[bucket].append(group)
    return [
        TextBox(fit_rectangle(np.concatenate([box.quad for box in group])), max(box.score for box in group))
        if len(group) > 1
        else group[0]
        for group in groups
    ]
