"""What the XML formats share: a page's blocks as a tree of regions with valid, unique ids, and serialization."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from xml.etree import ElementTree

import numpy as np

from textsr.imaging.geometry import Box, box_to_quad
from textsr.reader.results import Block, PageText, Point, TextLine

_INVALID_XML_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_INVALID_ID_CHARACTERS = re.compile("[^A-Za-z0-9_.\\-À-ÖØ-öø-ÿ]")


def sanitize_xml_text(text: str) -> str:
    """Replace the characters that XML cannot represent, such as those of a file name that is not UTF-8."""
    return _INVALID_XML_CHARACTERS.sub("\ufffd", text)


def serialize_xml(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return sanitize_xml_text(f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n')


class IdAllocator:
    """A source of unique XML ids, in which those of a given segmentation take precedence over generated ones."""

    def __init__(self, page: PageText) -> None:
        items: list[Block | TextLine] = [*page.blocks, *page.lines]
        self._reserved_ids = {item.identifier for item in items}
        self._used_ids: set[str] = set()

    def allocate_id(self, default: str, given: str | None = None) -> str:
        """Return `given`, or else `default`, altered only if it is not a valid id or is already in use."""
        base = _INVALID_ID_CHARACTERS.sub("_", given or default)
        base = base if base[0].isalpha() or base[0] == "_" else f"_{base}"
        candidate, number = base, 1
        while candidate in self._used_ids or (candidate != given and candidate in self._reserved_ids):
            number += 1
            candidate = f"{base}_{number}"
        self._used_ids.add(candidate)
        return candidate


@dataclass
class Region:
    """A block and the blocks nested in it. Only a region of the kind "text" has lines."""

    id: str
    block: Block
    lines: list[tuple[str, TextLine]]  # with their ids
    children: list["Region"] = field(default_factory=list)


def build_regions(page: PageText, ids: IdAllocator) -> tuple[list[Region], list[Region]]:
    """Return the top-level regions of `page`, and all regions of the kind "text" in reading order."""
    roots: list[Region] = []
    regions_by_given_id: dict[str | None, Region] = {}
    text_regions = []
    pairs = []
    table_ids = {block.identifier for block in page.blocks if block.kind == "table" and block.identifier}
    for number, block in enumerate(page.blocks, 1):
        region_id = ids.allocate_id(f"block_{number}", block.identifier)
        lines = [
            (ids.allocate_id(f"{region_id}_line_{line_number}", line.identifier), line)
            for line_number, line in enumerate(block.lines, 1)
        ]
        text_block = replace(block, kind="text")
        if block.kind == "text" or (block.kind == "table" and block.parent_identifier in table_ids):  # a cell
            region = Region(region_id, text_block, lines)
            text_regions.append(region)
        else:
            region = Region(region_id, block, [])
            if lines:
                region.children.append(
                    Region(ids.allocate_id(f"{region_id}_text"), replace(text_block, role=""), lines)
                )
                text_regions += region.children
        pairs.append((block, region))
        if block.identifier:
            regions_by_given_id.setdefault(block.identifier, region)
    for block, region in pairs:
        parent = regions_by_given_id.get(block.parent_identifier)
        is_nested = parent is not None and not any(parent is descendant for descendant in iter_regions([region]))
        (parent.children if parent and is_nested else roots).append(region)
    return roots, text_regions


def iter_regions(regions: Iterable[Region]) -> Iterator[Region]:
    """Yield `regions` and their descendants, depth first."""
    for region in regions:
        yield region
        yield from iter_regions(region.children)


def _compute_outline(boxes: Sequence[Box], is_skewed: bool, bounding_box: Box) -> Sequence[Point]:
    if not (is_skewed and boxes):
        return [(x, y) for x, y in box_to_quad(bounding_box).tolist()]
    import cv2  # imported late: it takes 0.1 s

    hull = cv2.convexHull(np.concatenate([box_to_quad(box) for box in boxes]).astype(np.int32))
    return (
        [(x, y) for x, y in hull.reshape(-1, 2).tolist()]
        if len(hull) > 2
        else _compute_outline([], False, bounding_box)
    )


def _is_skewed(line: TextLine) -> bool:
    """Whether the baseline rises by so much that the box of `line` may include parts of its neighbors."""
    thickness = min(line.box[2] - line.box[0], line.box[3] - line.box[1])
    return bool(np.abs(np.subtract(*line.baseline)).min() > 0.2 * thickness)


def get_outline(item: Block | TextLine) -> Sequence[Point]:
    """Return the given polygon of `item`, or else its box, or on a skewed page the convex hull of its words."""
    lines = item.lines if isinstance(item, Block) else [item]
    boxes = [word.box for line in lines for word in line.words]
    return item.polygon or _compute_outline(boxes, any(map(_is_skewed, lines)), item.box)


def format_points(points: Iterable[Point], separator: str = ",") -> str:
    """Return `points` as non-negative integers, with `separator` between the x and the y of each."""
    return " ".join(f"{max(0, round(x))}{separator}{max(0, round(y))}" for x, y in points)
