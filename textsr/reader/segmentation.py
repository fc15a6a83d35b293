"""Reading the lines that an ALTO, PAGE XML or hOCR file gives, and keeping its regions, outlines and ids."""

import cmath
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import median

import numpy as np

from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.geometry import Box, Quad, box_to_quad, expand_quad, get_quad_size, quad_to_box
from textsr.markup.types import MarkupLine, MarkupPage, Points
from textsr.ocr.text import Line
from textsr.reader.manifest import get_file_state
from textsr.reader.results import Block, PageText, TextLine

_MAX_ASPECT_ERROR = 0.05  # between a segmentation and its image
_PADDING = (0.2, 0.1)  # in line heights, along and across a line; recognizers expect a margin around the glyphs
_ASCENT_FRACTION = 0.75  # of a line's height, above its baseline
_MIN_SLOPED_ASPECT = 3  # the outline of a shorter line does not show its direction


@lru_cache(maxsize=2)
def _read_pages(path: Path, file_state: object) -> list[MarkupPage]:
    """Parse `path` once for all of its pages. `file_state` is a cache key."""
    from textsr.markup.parsing import read_markup  # imported late, with Beautiful Soup

    try:
        return read_markup(path)
    except TextsrError as error:
        raise InvalidImageError(str(error)) from error


def load_segmentation(path: Path, page_index: int, page_count: int, image_size: tuple[int, int]) -> MarkupPage:
    """Return the page of `path` at `page_index`, scaled to `image_size`.

    Raises:
        InvalidImageError: `path` is malformed, does not have `page_count` pages, or has another aspect ratio.
    """
    pages = _read_pages(path, get_file_state(path))
    if not pages:
        raise InvalidImageError(f"{path} is not an ALTO, PAGE XML or hOCR file.")
    if len(pages) != page_count:
        raise InvalidImageError(f"{path} has {len(pages)} pages, but the image has {page_count}.")
    page = pages[page_index]
    width, height = page.size or image_size
    x_scale, y_scale = image_size[0] / width, image_size[1] / height
    if abs(x_scale / y_scale - 1) > _MAX_ASPECT_ERROR + 1 / min(image_size):
        raise InvalidImageError(
            f"{path} describes a page of {width:g} x {height:g}, but the image has {image_size[0]} x {image_size[1]}."
        )

    def scale_points(points: Points) -> Points:
        return tuple(
            (round(min(max(0, x * x_scale), image_size[0]), 1), round(min(max(0, y * y_scale), image_size[1]), 1))
            for x, y in points
        )

    def scale_line(line: MarkupLine) -> MarkupLine:
        return replace(line, polygon=scale_points(line.polygon), baseline=scale_points(line.baseline))

    regions = tuple(
        replace(
            region,
            polygon=scale_points(region.polygon),
            # Without geometry or an id, a line is only a part of its region's old text.
            lines=tuple(scale_line(line) for line in region.lines if line.polygon or line.baseline or line.id),
        )
        for region in page.regions
    )
    return replace(page, size=image_size, regions=regions)


def _find_direction(line: MarkupLine) -> complex:
    """Return the direction in which the text of `line` is upright, as a unit vector x + yj."""
    if line.baseline and line.baseline[0] != line.baseline[-1]:
        start, end = complex(*line.baseline[0]), complex(*line.baseline[-1])
        direction = (end - start) / abs(end - start)
        offsets = [((complex(*point) - start) / direction).imag for point in line.polygon] or [0]
        is_below_baseline = max(offsets) + min(offsets) > 0
        return -direction if direction.real < 0 and is_below_baseline else direction  # it was drawn right to left
    import cv2  # imported late: it takes 0.1 s

    _, (width, height), angle = cv2.minAreaRect(np.array(line.polygon or line.baseline, np.float32))
    if max(width, height) < _MIN_SLOPED_ASPECT * min(width, height):
        return 1
    return cmath.rect(1, math.radians((angle + 45) % 90 - 45))


def _fit_quad(line: MarkupLine) -> Quad:
    """Return the smallest rectangle along the direction of `line` that contains its polygon, or else its baseline."""
    direction = _find_direction(line)
    points = np.array([complex(*point) for point in line.polygon or line.baseline]) / direction
    corners = box_to_quad((points.real.min(), points.imag.min(), points.real.max(), points.imag.max())) @ [1, 1j]
    return np.column_stack([(corners * direction).real, (corners * direction).imag])


def _estimate_line_height(lines: Sequence[MarkupLine]) -> float:
    """Return the median height of the polygons of `lines`, or else the median distance between their baselines."""
    if heights := [get_quad_size(_fit_quad(line))[1] for line in lines if line.polygon]:
        return median(heights)
    starts = np.array([line.baseline[0] for line in lines if line.baseline])
    return float(np.median(np.abs(np.diff(starts[:, 1])))) if len(starts) > 1 else 0


def list_given_lines(segmentation: MarkupPage) -> list[Line]:
    """Return the lines of `segmentation` that have an area. A line's `row` is its number in the whole page."""
    default_height = _estimate_line_height(segmentation.lines)
    pairs = [(number, line) for number, region in enumerate(segmentation.regions, 1) for line in region.lines]
    lines = []
    for row, (region_number, line) in enumerate(pairs, 1):
        if not (line.polygon or line.baseline):
            continue
        quad = _fit_quad(line)
        if not line.polygon:
            direction = _find_direction(line)
            offsets = np.array([-_ASCENT_FRACTION] * 2 + [1 - _ASCENT_FRACTION] * 2) * default_height
            quad = quad + np.outer(offsets, [-direction.imag, direction.real])
        if min(size := get_quad_size(quad)) >= 1:
            padded = expand_quad(quad, *np.multiply(_PADDING, size[1]))
            lines.append(Line((), padded, paragraph=region_number, row=row, block=region_number))
    return lines


def _get_bounding_box(points: Iterable[Sequence[float]]) -> Box:
    return quad_to_box(np.array(list(points) or [(0, 0)], float))


def _build_text_line(given: MarkupLine, recognized: TextLine | None) -> TextLine:
    box = _get_bounding_box(given.polygon or given.baseline)
    line = recognized or TextLine("", box, ((box[0], box[3]), (box[2], box[3])), [])
    if recognized is None and given.baseline:
        line = replace(line, baseline=(given.baseline[0], given.baseline[-1]))
    box = box if given.polygon else line.box
    polygon = given.polygon or tuple((x, y) for x, y in box_to_quad(box).tolist())
    return replace(line, box=box, identifier=given.id or None, polygon=polygon, baseline_points=given.baseline)


def apply_segmentation(page: PageText, segmentation: MarkupPage) -> PageText:
    """Return `page`, the result for `list_given_lines`, with every region and line of `segmentation` as its blocks."""
    recognized_lines = {line.words[0].line: line for line in page.lines}
    blocks, row = [], 1
    for region in segmentation.regions:
        lines = [_build_text_line(line, recognized_lines.get(number)) for number, line in enumerate(region.lines, row)]
        row += len(lines)
        box = _get_bounding_box(region.polygon or [point for line in lines for point in line.polygon])
        blocks.append(
            Block(region.kind, box, lines, region.id or None, region.polygon, region.type, region.parent_id or None)
        )
    warnings = list(page.warnings)
    parent_ids = {region.parent_id for region in segmentation.regions if region.parent_id}
    if count := sum(it.kind == "text" and not it.lines and it.id not in parent_ids for it in segmentation.regions):
        warnings.append(f"The segmentation has no lines in {count} of its text regions, so they were not read.")
    return replace(page, blocks=blocks, warnings=warnings)
