"""hOCR 1.2."""

import cmath
import math
from collections.abc import Iterator
from html import escape
from itertools import groupby

from textsr.imaging.geometry import Box, union_boxes
from textsr.reader.provenance import format_text_checksum
from textsr.reader.results import Block, PageText, TextLine, Word
from textsr.reader.writers.placement import (
    place_line,
)
from textsr.reader.writers.regions import IdAllocator, sanitize_xml_text
from textsr.version import __version__

_CLASS_BY_KIND = {"text": "ocr_carea", "table": "ocr_table", "image": "ocr_photo", "separator": "ocr_separator"}
_CAPABILITIES = " ".join(["ocr_page", *_CLASS_BY_KIND.values(), "ocr_par", "ocr_line", "ocrx_word", "ocrp_wconf"])
HOCR_HEADER = f"""<!DOCTYPE html>
<html xmlns="http://www.w3.org/1999/xhtml"><head><title></title><meta charset="utf-8"/>
<meta name="ocr-system" content="textsr {__version__}"/>
<meta name="ocr-capabilities" content="{_CAPABILITIES}"/></head><body>
"""
HOCR_FOOTER = "</body></html>\n"


def _format_bbox(box: Box) -> str:
    return "bbox {} {} {} {}".format(*box)


def _format_id(identifier: str | None, ids: IdAllocator) -> str:
    """Only given ids are written, because generated ones would repeat when pages share a document."""
    return f' id="{ids.allocate_id("", identifier)}"' if identifier else ""


def _format_word(word: Word) -> str:
    title = f"{_format_bbox(word.box)}; x_wconf {word.confidence:.0f}"
    return f'<span class="ocrx_word" title="{title}">{escape(word.text)}</span>'


def _format_orientation(line: TextLine) -> str:
    """Return the properties `x_size`, `textangle` and `baseline` of `line`.

    The baseline is a slope and an offset from the bottom left of the box, after both are rotated to be upright.
    """
    placed = place_line(line)
    axis = placed.axis
    corners = [complex(*line.box[:2]) / axis, complex(*line.box[2:]) / axis]
    left, bottom = min(corner.real for corner in corners), max(corner.imag for corner in corners)
    origin, direction = placed.origin / axis, placed.direction / axis
    slope = direction.imag / direction.real
    offset = origin.imag + slope * (left - origin.real) - bottom
    angle = round(-math.degrees(cmath.phase(axis))) % 360  # counterclockwise
    rotation = f"; textangle {angle}" if angle else ""
    return f"; x_size {placed.height:.0f}{rotation}; baseline {slope:z.4f} {offset:z.0f}"


def _format_line(line: TextLine, ids: IdAllocator) -> str:
    title = _format_bbox(line.box) + (_format_orientation(line) if line.words else "")
    words = " ".join(map(_format_word, line.words))
    return f'<span class="ocr_line"{_format_id(line.identifier, ids)} title="{title}">{words}</span>'


def _format_block(block: Block, ids: IdAllocator) -> Iterator[str]:
    attributes = f'class="{_CLASS_BY_KIND[block.kind]}"{_format_id(block.identifier, ids)}'
    yield f'<div {attributes} title="{_format_bbox(block.box)}">'
    # A given region, whose lines have polygons but may have no words, is one paragraph.
    for _, group in groupby(block.lines, lambda line: 0 if line.polygon else line.words[0].paragraph):
        lines = list(group)
        yield f'<p class="ocr_par" title="{_format_bbox(union_boxes(line.box for line in lines))}">'
        yield from (_format_line(line, ids) for line in lines)
        yield "</p>"
    yield "</div>"


def format_hocr(page: PageText) -> str:
    """Return the `ocr_page` element for `page`, which belongs between `HOCR_HEADER` and `HOCR_FOOTER`."""
    name = page.source.replace("\\", "\\\\").replace('"', '\\"')
    title = (
        f'image "{name}"; bbox 0 0 {page.width} {page.height}; ppageno {page.page - 1}; '
        f'x_model "{page.model_hash}"; x_checksum "{format_text_checksum(sanitize_xml_text(page.text))}"'
    )
    ids = IdAllocator(page)
    elements = [element for block in page.blocks for element in _format_block(block, ids)]
    return sanitize_xml_text("\n".join([f'<div class="ocr_page" title="{escape(title)}">', *elements, "</div>\n"]))
