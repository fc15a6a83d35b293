"""The contents of a markup file, independent of its format."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Point = tuple[float, float]  # x, y
Points = tuple[Point, ...]
FloatBox = tuple[float, float, float, float]  # left, top, right, bottom
RegionKind = Literal["text", "table", "image", "separator"]


@dataclass(frozen=True)
class MarkupLine:
    """A text line. Whatever the file omits, or gives invalid values for, is empty or None."""

    id: str
    text: str
    box: FloatBox | None = None
    polygon: Points = ()  # the corners of `box`, if the file has no other outline
    baseline: Points = ()  # from the start of the text to its end


@dataclass(frozen=True)
class MarkupRegion:
    """A region. One that is nested in another follows it, and names it in `parent_id`."""

    id: str
    kind: RegionKind  # a table's cells are of the kind "table" too
    type: str = ""  # the file's own name for the role, such as "heading" or "marginalia"
    polygon: Points = ()
    lines: tuple[MarkupLine, ...] = ()  # in reading order
    parent_id: str = ""


@dataclass(frozen=True)
class MarkupPage:
    """A page, with its regions in reading order."""

    format: Literal["alto", "page", "hocr"]
    size: tuple[float, float] | None  # width and height in the unit of the coordinates; if None, that is the pixel
    regions: tuple[MarkupRegion, ...]

    @property
    def lines(self) -> list[MarkupLine]:
        """The lines of all regions in reading order, including those without text."""
        return [line for region in self.regions for line in region.lines]


def parse_numbers(values: Iterable[str | None]) -> list[float]:
    """Parse all of `values`, or return an empty list, so that a line with invalid coordinates keeps its text."""
    try:
        numbers = [float(value or "") for value in values]
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def parse_points(text: str) -> Points:
    """Parse alternating x and y coordinates. Return () unless they form at least two points."""
    numbers = parse_numbers(re.findall(r"[^\s,;()]+", text))
    return tuple(zip(numbers[::2], numbers[1::2], strict=True)) if len(numbers) > 2 and len(numbers) % 2 == 0 else ()


def parse_page_size(width: str | None, height: str | None) -> tuple[float, float] | None:
    """Return the size of a page, or None if `width` or `height` is missing or below 1."""
    numbers = parse_numbers([width, height])
    return (numbers[0], numbers[1]) if numbers and min(numbers) >= 1 else None


def compute_bounding_box(points: Points) -> FloatBox | None:
    """Return the bounding box of `points`, or None if there are none."""
    if not points:
        return None
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def get_box_corners(box: FloatBox | None) -> Points:
    """Return the corners of `box`, clockwise from the top left."""
    if box is None:
        return ()
    left, top, right, bottom = box
    return (left, top), (right, top), (right, bottom), (left, bottom)
