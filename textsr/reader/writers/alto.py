"""ALTO 4.4."""

from xml.etree.ElementTree import Element, SubElement

from textsr.imaging.geometry import Box
from textsr.reader.provenance import format_text_checksum
from textsr.reader.results import Block, PageText, TextLine
from textsr.reader.writers.regions import (
    IdAllocator,
    Region,
    build_regions,
    format_points,
    get_outline,
    iter_regions,
    sanitize_xml_text,
    serialize_xml,
)
from textsr.version import __version__

_ROOT_ATTRIBUTES = {
    "xmlns": "http://www.loc.gov/standards/alto/ns-v4#",
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:schemaLocation": "http://www.loc.gov/standards/alto/ns-v4# http://www.loc.gov/standards/alto/v4/alto-4-4.xsd",
    "SCHEMAVERSION": "4.4",
}
_TAG_BY_KIND = {"text": "TextBlock", "table": "ComposedBlock", "image": "Illustration", "separator": "GraphicalElement"}


def _format_box(box: Box) -> dict[str, str]:
    left, top, right, bottom = box
    return {"HPOS": str(left), "VPOS": str(top), "WIDTH": str(right - left), "HEIGHT": str(bottom - top)}


def _add_outlined_element(parent: Element, tag: str, element_id: str, item: Block | TextLine) -> Element:
    element = SubElement(parent, tag, {"ID": element_id} | _format_box(item.box))
    SubElement(SubElement(element, "Shape"), "Polygon", POINTS=format_points(get_outline(item), " "))
    return element


def _add_line(parent: Element, line_id: str, line: TextLine, ids: IdAllocator) -> None:
    element = _add_outlined_element(parent, "TextLine", line_id, line)
    element.set("BASELINE", format_points(line.baseline_points or line.baseline, " "))
    if not line.words:  # the schema requires a String
        SubElement(element, "String", _format_box(line.box), CONTENT="", WC="0")
    for number, word in enumerate(line.words, 1):
        if number > 1:
            SubElement(element, "SP")
        attributes = {"ID": ids.allocate_id(f"{line_id}_word_{number}")} | _format_box(word.box)
        SubElement(element, "String", attributes, CONTENT=word.text, WC=f"{word.confidence / 100:.4f}")


def _add_region(parent: Element, region: Region, tag_ids: dict[str, str], ids: IdAllocator) -> None:
    block = region.block
    tag = "ComposedBlock" if region.children else _TAG_BY_KIND[block.kind]
    element = _add_outlined_element(parent, tag, region.id, block)
    if block.role:
        element.set("TAGREFS", tag_ids[block.role])
    if block.kind == "table":
        element.set("TYPE", "table")
    if region.lines and region.children:  # a ComposedBlock cannot hold lines itself
        text_element = _add_outlined_element(element, "TextBlock", ids.allocate_id(f"{region.id}_text"), block)
    else:
        text_element = element
    for line_id, line in region.lines:
        _add_line(text_element, line_id, line, ids)
    for child in region.children:
        _add_region(element, child, tag_ids, ids)


def _add_description(root: Element, page: PageText, ids: IdAllocator) -> None:
    description = SubElement(root, "Description")
    SubElement(description, "MeasurementUnit").text = "pixel"
    SubElement(SubElement(description, "sourceImageInformation"), "fileName").text = page.source
    processing = SubElement(description, "Processing", ID=ids.allocate_id("ocr"))
    SubElement(processing, "processingCategory").text = "contentGeneration"
    checksum = format_text_checksum(sanitize_xml_text(page.text))
    SubElement(processing, "processingStepSettings").text = f"model {page.model_hash}; {checksum}"
    software = SubElement(processing, "processingSoftware")
    SubElement(software, "softwareName").text = "textsr"
    SubElement(software, "softwareVersion").text = __version__


def format_alto(page: PageText) -> str:
    ids = IdAllocator(page)
    regions, text_regions = build_regions(page, ids)
    root = Element("alto", _ROOT_ATTRIBUTES)
    _add_description(root, page, ids)
    roles = dict.fromkeys(region.block.role for region in iter_regions(regions) if region.block.role)
    tag_ids = {role: ids.allocate_id(f"type_{number}") for number, role in enumerate(roles, 1)}
    if tag_ids:
        SubElement(root, "Tags").extend(Element("OtherTag", ID=tag_id, LABEL=role) for role, tag_id in tag_ids.items())
    if text_regions:
        group = SubElement(SubElement(root, "ReadingOrder"), "OrderedGroup", ID=ids.allocate_id("order"))
        for number, region in enumerate(text_regions, 1):
            SubElement(group, "ElementRef", ID=ids.allocate_id(f"order_{number}"), REF=region.id)
    attributes = {"ID": ids.allocate_id("page"), "PHYSICAL_IMG_NR": str(page.page)}
    page_element = SubElement(
        SubElement(root, "Layout"), "Page", attributes, WIDTH=str(page.width), HEIGHT=str(page.height)
    )
    page_element.set("PC", f"{1 - page.expected_word_error:.4f}")
    print_space = SubElement(page_element, "PrintSpace", _format_box((0, 0, page.width, page.height)))
    for region in regions:
        _add_region(print_space, region, tag_ids, ids)
    return serialize_xml(root)
