"""Axis-aligned boxes, and the quads of text lines that may be rotated."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels

Box = tuple[int, int, int, int]  # left, top, right, bottom
Quad = NDArray[np.float64]  # (4, 2) as x, y: clockwise from the top left of the text as it is read

_MAX_IGNORED_SKEW = 0.12  # a line that rises by less than this fraction of its height is cropped without resampling


def box_to_quad(box: tuple[float, float, float, float]) -> Quad:
    """Return the four corners of `box`."""
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def quad_to_box(corners: Quad) -> Box:
    """Return the bounding box of `corners`, rounded to whole pixels."""
    xs, ys = corners.T.tolist()
    return round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))


def union_boxes(boxes: Iterable[Box]) -> Box:
    """Return the smallest box that contains all of `boxes`."""
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def compute_intersection_area(first: Box, second: Box) -> float:
    """Return the area of the overlap between `first` and `second`."""
    width, height = (min(first[axis + 2], second[axis + 2]) - max(first[axis], second[axis]) for axis in (0, 1))
    return max(0, width) * max(0, height)


def get_image_box(image: Pixels) -> Box:
    """Return the box that covers `image`."""
    return 0, 0, image.shape[1], image.shape[0]


def get_quad_size(corners: Quad) -> tuple[float, float]:
    """Return the width of `corners` in the direction of the text, and the height perpendicular to it."""
    return float(np.hypot(*(corners[1] - corners[0]))), float(np.hypot(*(corners[3] - corners[0])))


def map_to_page(corners: Quad, points: Quad) -> Quad:
    """Convert `points`, given as fractions of the width and height of `corners`, to page coordinates."""
    return np.asarray(corners[0] + points @ (corners[[1, 3]] - corners[0]))


def expand_quad(corners: Quad, x_padding_px: float, y_padding_px: float) -> Quad:
    """Expand `corners` by `x_padding_px` at each end of the text, and by `y_padding_px` above and below it."""
    x, y = np.divide((x_padding_px, y_padding_px), np.maximum(1, get_quad_size(corners)))
    return map_to_page(corners, box_to_quad((-x, -y, 1 + x, 1 + y)))


def crop_line(page: Pixels, corners: Quad, padding_px: int = 0) -> Pixels:
    """Return the upright crop of `page` at `corners`, at the page's resolution, with `padding_px` on each side.

    The page's border is replicated where the crop extends beyond it.
    """
    import cv2  # imported late: it takes 0.1 s, and a Tesseract-only reader does not need it

    width, height = (max(1, round(side)) for side in get_quad_size(corners))
    direction = (corners[1] - corners[0]) / max(1e-6, get_quad_size(corners)[0])
    if min(abs(direction)) * width < _MAX_IGNORED_SKEW * height:
        direction = direction.round()
    axes = np.array([direction, [-direction[1], direction[0]]])
    origin = (corners.mean(0) - np.array([width, height]) @ axes / 2).round() + (0.5 - padding_px) * axes.sum(0) - 0.5
    return np.asarray(
        cv2.warpAffine(
            page,
            np.column_stack([*axes, origin]),
            (width + 2 * padding_px, height + 2 * padding_px),
            flags=cv2.WARP_INVERSE_MAP | (cv2.INTER_LANCZOS4 if direction.all() else cv2.INTER_NEAREST),
            borderMode=cv2.BORDER_REPLICATE,
        ),
        np.uint8,
    )
