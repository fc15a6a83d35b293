"""hOCR 1.2, with the character boxes and alternatives that Tesseract can add."""

import re
import warnings
from itertools import groupby

from bs4 import BeautifulSoup, Tag

from textsr.markup.types import (
    FloatBox,
    MarkupLine,
    MarkupPage,
    MarkupRegion,
    Points,
    compute_bounding_box,
    get_box_corners,
    parse_numbers,
    parse_page_size,
    parse_points,
)

# Each of these is a line, unless it contains one. Tesseract uses the last three for lines, and others for regions.
_LINE_CLASSES = ["ocr_line", "ocrx_line", "ocr_header", "ocr_caption", "ocr_textfloat"]
_REGION_CLASSES = ["ocr_carea", "ocrx_block", "ocr_table", "ocr_header", "ocr_footer", "ocr_caption", "ocr_textfloat"]
_TESSERACT_ALTERNATIVE_ID = re.compile(r"^(lstm_choices|symbol|timestep|choice)_?\d")


def parse_hocr(markup: str) -> list[MarkupPage]:
    """Return the pages of `markup`, with the regions that contain lines."""
    with warnings.catch_warnings(action="ignore"):  # XHTML is parsed as HTML on purpose, because it is often invalid
        document = BeautifulSoup(markup, "html.parser")
    for alternative in [*document.find_all("del"), *document.find_all(id=_TESSERACT_ALTERNATIVE_ID)]:
        alternative.extract()
    for word in document.find_all(class_="ocrx_word"):
        word.string = f" {''.join(word.stripped_strings)} "  # white space between character spans is indentation
    return [_parse_page(page) for page in document.find_all(class_="ocr_page")]


def _parse_page(page: Tag) -> MarkupPage:
    lines = [line for line in page.find_all(class_=_LINE_CLASSES) if not line.find(class_=_LINE_CLASSES)]
    containers = [line.find_parent(class_=_REGION_CLASSES) or line.find_parent(class_="ocr_par") for line in lines]
    regions = []
    for _, group in groupby(zip(containers, lines, strict=True), lambda pair: id(pair[0])):
        region_containers, region_lines = zip(*group, strict=True)
        regions.append(_parse_region(region_containers[0], tuple(map(_parse_line, region_lines))))
    box = _parse_box(page)
    return MarkupPage("hocr", parse_page_size(str(box[2]), str(box[3])) if box else None, tuple(regions))


def _parse_region(element: Tag | None, lines: tuple[MarkupLine, ...]) -> MarkupRegion:
    if element is None:
        return MarkupRegion("", "text", lines=lines)
    classes = element.get_attribute_list("class")
    return MarkupRegion(
        id=str(element.get("id", "")),
        kind="table" if "ocr_table" in classes else "text",
        type=next((name for name in ("header", "footer", "caption") if f"ocr_{name}" in classes), ""),
        polygon=_parse_outline(element),
        lines=lines,
    )


def _parse_line(line: Tag) -> MarkupLine:
    box = _parse_box(line)
    baseline: Points = ()
    coefficients = parse_numbers(_get_property(line, "baseline").split())
    if box and len(coefficients) == 2:  # a slope, and an offset from the box's bottom left corner
        (slope, offset), (left, _, right, bottom) = coefficients, box
        baseline = (left, bottom + offset), (right, bottom + offset + slope * (right - left))
    return MarkupLine(str(line.get("id", "")), " ".join(line.get_text().split()), box, _parse_outline(line), baseline)


def _get_property(element: Tag, name: str) -> str:
    title = re.sub(r'"(\\.|[^"\\])*"', "", str(element.get("title", "")))  # a file name may contain anything
    match = re.search(rf"\b{name}\s+([^;]*)", title)
    return match[1] if match else ""


def _parse_box(element: Tag) -> FloatBox | None:
    return compute_bounding_box(parse_points(_get_property(element, "bbox")))


def _parse_outline(element: Tag) -> Points:
    polygon = parse_points(_get_property(element, "poly"))
    return polygon if len(polygon) > 2 else get_box_corners(_parse_box(element))
