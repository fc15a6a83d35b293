"""PAGE XML, from the 2010 schema on, and the table cells that Transkribus adds to it."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from textsr.markup.line_order import sort_lines
from textsr.markup.types import (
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
    "TextRegion": "text",
    "TableRegion": "table",
    "TableCell": "table",
    "SeparatorRegion": "separator",
}
# Transkribus and eScriptorium store these two in the attribute `custom`.
_CUSTOM_INDEX = re.compile(r"readingOrder\s*\{[^}]*\bindex:\s*(\d+)")
_CUSTOM_TYPE = re.compile(r"structure\s*\{[^}]*\btype:\s*([^;}]+)")


def parse_page_xml(root: Element) -> list[MarkupPage]:
    """Return the pages of the `PcGts` element `root`, whose tags have no namespaces."""
    pages = []
    for page in root.iter("Page"):
        ordered_ids = [name for order in page.iterfind("ReadingOrder") for name in _iter_region_ids(order)]
        ranks = {name: rank for rank, name in enumerate(dict.fromkeys(ordered_ids))}
        ranked_regions = sorted(_iter_regions(page, None, len(ranks), ranks), key=lambda pair: pair[0])
        size = parse_page_size(page.get("imageWidth"), page.get("imageHeight"))
        pages.append(MarkupPage("page", size, tuple(region for _, region in ranked_regions)))
    return pages


def _get_index(element: Element) -> list[float]:
    return parse_numbers([element.get("index")])


def _iter_region_ids(group: Element) -> Iterator[str]:
    """Yield the region ids of a reading-order `group`, depth first. An index counts only within its own group."""
    if region_id := group.get("regionRef"):
        yield region_id
    for member in sorted(group, key=_get_index):
        yield from _iter_region_ids(member)


def _get_cell_position(element: Element) -> list[float]:
    role = element.find("Roles/TableCellRole")
    return parse_numbers(
        map(element.get, ("row", "col")) if role is None else map(role.get, ("rowIndex", "columnIndex"))
    )


def _iter_regions(
    container: Element, parent: MarkupRegion | None, parent_rank: int, ranks: dict[str, int]
) -> Iterator[tuple[int, MarkupRegion]]:
    """Yield each region below `container` with its rank in the reading order, which by default is `parent_rank`."""
    elements = [child for child in container if child.tag.endswith(("Region", "TableCell"))]
    for element in sorted(elements, key=_get_cell_position):
        kind = _KIND_BY_TAG.get(element.tag, "image")
        custom_type = _CUSTOM_TYPE.search(element.get("custom", ""))
        region = MarkupRegion(
            id=element.get("id", ""),
            kind="table" if kind == "text" and parent and parent.kind == "table" else kind,
            type=element.get("type") or (custom_type[1].strip() if custom_type else ""),
            polygon=_parse_outline(element.find("Coords")),
            lines=_parse_lines(element),
            parent_id=parent.id if parent else "",
        )
        rank = ranks.get(region.id, parent_rank)
        yield rank, region
        yield from _iter_regions(element, region, rank, ranks)


def _parse_lines(region: Element) -> tuple[MarkupLine, ...]:
    elements = region.findall("TextLine")
    lines = [_parse_line(element) for element in elements]
    indices = [_get_line_index(element) for element in elements]
    if all(indices):
        sorted_lines = tuple(line for _, line in sorted(zip(indices, lines, strict=True), key=lambda pair: pair[0]))
    else:
        sorted_lines = sort_lines(lines)
    has_nested_text = any(map(_get_text, region.iterfind(".//TextRegion")))
    if has_nested_text or any(map(_get_text, region.iter("TextLine"))):
        return sorted_lines
    return (*sorted_lines, *(MarkupLine("", text) for text in _get_text(region).splitlines()))


def _get_line_index(line: Element) -> list[float]:
    custom_index = _CUSTOM_INDEX.search(line.get("custom", ""))
    return _get_index(line) or ([float(custom_index[1])] if custom_index else [])


def _parse_line(line: Element) -> MarkupLine:
    polygon = _parse_outline(line.find("Coords"))
    baseline = _parse_points(line.find("Baseline"))
    return MarkupLine(line.get("id", ""), _get_text(line), compute_bounding_box(polygon), polygon, baseline)


def _get_text(element: Element) -> str:
    alternatives = sorted(element.iterfind("TextEquiv"), key=_get_index)
    text = alternatives[0].findtext("Unicode") if alternatives else None
    return (text or " ".join(map(_get_text, element.iterfind("Word")))).strip()


def _parse_points(element: Element | None) -> Points:
    if element is None:
        return ()
    point_elements = " ".join(f"{point.get('x')},{point.get('y')}" for point in element.iterfind("Point"))
    return parse_points(element.get("points") or point_elements)


def _parse_outline(coordinates: Element | None) -> Points:
    points = _parse_points(coordinates)
    return points if len(points) > 2 else get_box_corners(compute_bounding_box(points))
