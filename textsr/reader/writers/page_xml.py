"""PAGE XML, in the schema of 2019-07-15."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from xml.etree.ElementTree import Element, SubElement

from textsr.imaging.geometry import box_to_quad
from textsr.reader.provenance import format_text_checksum
from textsr.reader.results import PageText, Point, TextLine, Word
from textsr.reader.writers.regions import (
    IdAllocator,
    Region,
    build_regions,
    format_points,
    get_outline,
    sanitize_xml_text,
    serialize_xml,
)
from textsr.version import __version__

_NAMESPACE = "http://schema.primaresearch.org/PAGE/gts/pagecontent/2019-07-15"
_ROOT_ATTRIBUTES = {
    "xmlns": _NAMESPACE,
    "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
    "xsi:schemaLocation": f"{_NAMESPACE} {_NAMESPACE}/pagecontent.xsd",
}
_TAG_BY_KIND = {"text": "TextRegion", "table": "TableRegion", "image": "ImageRegion", "separator": "SeparatorRegion"}
# The values that the schema allows for a TextRegion's `type`
_TEXT_TYPES = {
    *("paragraph", "heading", "caption", "header", "footer", "page-number", "drop-capital", "credit", "floating"),
    *("signature-mark", "catch-word", "marginalia", "footnote", "footnote-continued", "endnote", "TOC-entry"),
    *("list-label", "other"),
}
_TIMESTAMP_PATTERN = re.compile(rb"<(Created|LastChange)>[^<]*")


def remove_timestamps(file_bytes: bytes) -> bytes:
    """Return a PAGE file without the timestamps that the schema requires, so that two readings can be compared."""
    return _TIMESTAMP_PATTERN.sub(b"", file_bytes)


def _add_outlined_element(parent: Element, tag: str, element_id: str, outline: Sequence[Point]) -> Element:
    element = SubElement(parent, tag, id=element_id)
    SubElement(element, "Coords", points=format_points(outline))
    return element


def _add_text(parent: Element, text: str, words: Sequence[Word]) -> None:
    confidence = fmean([word.confidence for word in words] or [0]) / 100
    SubElement(SubElement(parent, "TextEquiv", conf=f"{confidence:.4f}"), "Unicode").text = text


def _add_line(parent: Element, index: int, line_id: str, line: TextLine, ids: IdAllocator) -> None:
    element = _add_outlined_element(parent, "TextLine", line_id, get_outline(line))
    element.set("index", str(index))
    SubElement(element, "Baseline", points=format_points(line.baseline_points or line.baseline))
    for number, word in enumerate(line.words, 1):
        word_id = ids.allocate_id(f"{line_id}_word_{number}")
        _add_text(_add_outlined_element(element, "Word", word_id, box_to_quad(word.box).tolist()), word.text, [word])
    _add_text(element, line.text, line.words)


def _add_region(parent: Element, region: Region, ids: IdAllocator) -> None:
    block = region.block
    element = _add_outlined_element(parent, _TAG_BY_KIND[block.kind], region.id, get_outline(block))
    if block.kind == "text" and block.role in _TEXT_TYPES:
        element.set("type", block.role)
    elif block.role:
        element.set("custom", f"structure {{type:{block.role};}}")  # as Transkribus and eScriptorium do
    for child in region.children:
        _add_region(element, child, ids)
    for index, (line_id, line) in enumerate(region.lines):
        _add_line(element, index, line_id, line, ids)
    if words := [word for _, line in region.lines for word in line.words]:
        _add_text(element, "\n".join(line.text for _, line in region.lines), words)


def _add_metadata(root: Element, page: PageText) -> None:
    metadata = SubElement(root, "Metadata")
    SubElement(metadata, "Creator").text = f"textsr {__version__}"
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    SubElement(metadata, "Created").text = timestamp
    SubElement(metadata, "LastChange").text = timestamp
    step = SubElement(metadata, "MetadataItem", type="processingStep", name="recognition", value="textsr")
    labels = SubElement(step, "Labels")
    SubElement(labels, "Label", type="model", value=page.model_hash)
    SubElement(labels, "Label", type="checksum", value=format_text_checksum(sanitize_xml_text(page.text)))


def format_page_xml(page: PageText) -> str:
    ids = IdAllocator(page)
    regions, text_regions = build_regions(page, ids)
    root = Element("PcGts", _ROOT_ATTRIBUTES)
    _add_metadata(root, page)
    attributes = {"imageFilename": page.source, "imageWidth": str(page.width), "imageHeight": str(page.height)}
    page_element = SubElement(root, "Page", attributes, conf=f"{1 - page.expected_word_error:.4f}")
    if text_regions:
        group = SubElement(SubElement(page_element, "ReadingOrder"), "OrderedGroup", id=ids.allocate_id("order"))
        for index, region in enumerate(text_regions):
            SubElement(group, "RegionRefIndexed", index=str(index), regionRef=region.id)
    for region in regions:
        _add_region(page_element, region, ids)
    return serialize_xml(root)
