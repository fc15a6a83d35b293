"""ALTO, versions 1 to 4."""

from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from textsr.markup.line_order import sort_lines
from textsr.markup.types import (
    FloatBox,
    MarkupLine,
    MarkupPage,
    MarkupRegion,
    Points,
    RegionKind,
    compute_bounding_box,
    get_box_corners,
    parse_numbers,
    parse_page_size,
    parse_points,
)

_KIND_BY_TAG: dict[str, RegionKind] = {
    "TextBlock": "text",
    "ComposedBlock": "text",
    "Illustration": "image",
    "GraphicalElement": "separator",
}


def parse_alto(root: Element) -> list[MarkupPage]:
    """Return the pages of the `alto` element `root`, whose tags have no namespaces."""
    has_pixel_units = (root.findtext(".//MeasurementUnit") or "pixel").strip() == "pixel"
    tag_labels = {tag.get("ID", ""): tag.get("LABEL", "") for tag in root.iterfind("Tags/*")}
    ordered_ids = [name for element in root.iterfind("ReadingOrder//*") for name in element.get("REF", "").split()]
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(ordered_ids))}
    pages = []
    for page in root.iter("Page"):
        size = parse_page_size(page.get("WIDTH"), page.get("HEIGHT"))
        parser = _PageParser(tag_labels, ranks, has_coordinates=has_pixel_units or size is not None)
        ranked_regions = sorted(parser.iter_regions(page, None, len(ranks)), key=lambda pair: pair[0])
        pages.append(MarkupPage("alto", size, tuple(region for _, region in ranked_regions)))
    return pages


@dataclass(frozen=True)
class _PageParser:
    tag_labels: dict[str, str]
    ranks: dict[str, int]  # the index of each id in the reading order
    has_coordinates: bool  # False if they are in a physical unit that cannot be converted to pixels

    def iter_regions(
        self, element: Element, parent: MarkupRegion | None, rank: int
    ) -> Iterator[tuple[int, MarkupRegion]]:
        """Yield each region at or below `element` with its rank, which by default is that of its parent."""
        lines = [self._parse_line(line) for line in element.iterfind("TextLine")]
        if element.tag in _KIND_BY_TAG or lines:
            rank = self.ranks.get(element.get("ID", ""), rank)
            labels = [self.tag_labels.get(name, "") for name in element.get("TAGREFS", "").split()]
            region_type = element.get("TYPE") or next(filter(None, labels), "")
            is_table = region_type.lower() == "table" or (parent is not None and parent.kind == "table")
            kind = _KIND_BY_TAG.get(element.tag, "text")
            parent = MarkupRegion(
                id=element.get("ID", ""),
                kind="table" if is_table and kind == "text" else kind,
                type=region_type,
                polygon=self._parse_outline(element)[1],
                lines=sort_lines(lines),
                parent_id=parent.id if parent else "",
            )
            yield rank, parent
        for child in element:
            if child.tag != "TextLine":
                yield from self.iter_regions(child, parent, rank)

    def _parse_outline(self, element: Element) -> tuple[FloatBox | None, Points]:
        if not self.has_coordinates:
            return None, ()
        shape = element.find("Shape/Polygon")
        polygon = () if shape is None else parse_points(shape.get("POINTS", ""))
        box = compute_bounding_box(polygon)
        if coordinates := parse_numbers(map(element.get, ("HPOS", "VPOS", "WIDTH", "HEIGHT"))):
            left, top, width, height = coordinates
            box = left, top, left + width, top + height
        return box, polygon if len(polygon) > 2 else get_box_corners(box)

    def _parse_line(self, line: Element) -> MarkupLine:
        text = " ".join(word.get("CONTENT", "") for word in line.iterfind(".//String"))
        if line.find("HYP") is not None and not text.endswith("-"):
            text += "-"  # its CONTENT may be a soft hyphen or a character code, but the image shows a hyphen
        box, polygon = self._parse_outline(line)
        baseline = parse_points(line.get("BASELINE", "")) if self.has_coordinates else ()
        if box and (ys := parse_numbers([line.get("BASELINE")])):  # before version 4.2, it is a single y coordinate
            baseline = (box[0], ys[0]), (box[2], ys[0])
        return MarkupLine(line.get("ID", ""), text, box, polygon, baseline)
