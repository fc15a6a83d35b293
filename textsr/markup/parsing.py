"""Detecting the format of a markup file, and parsing it."""

from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from textsr.errors import TextsrError
from textsr.markup.alto import parse_alto
from textsr.markup.encoding import decode_text, find_declared_encoding, read_bytes
from textsr.markup.hocr import parse_hocr
from textsr.markup.page_xml import parse_page_xml
from textsr.markup.types import MarkupPage


def read_markup(path: Path) -> list[MarkupPage]:
    """Return the pages of the ALTO, PAGE XML or hOCR file at `path`, or an empty list if it is other XML or HTML.

    Raises:
        TextsrError: The file cannot be read, or it is malformed.
    """
    file_bytes = read_bytes(path)
    encoding = find_declared_encoding(file_bytes)
    markup = decode_text(file_bytes, path, encoding)
    try:
        hocr_pages = parse_hocr(markup) if "ocr_page" in markup else []
        if hocr_pages or path.suffix.lower() in (".hocr", ".html"):
            return hocr_pages
        root = _parse_xml(file_bytes if encoding else markup, path)
        if root.tag == "PcGts":
            return parse_page_xml(root)
        return parse_alto(root) if root.tag.lower() == "alto" else []
    except RecursionError as error:
        raise TextsrError(f"{path} cannot be read, because its elements are nested too deeply.") from error


def _parse_xml(markup: bytes | str, path: Path) -> Element:
    """Parse `markup` without namespaces, which differ between schema versions and are sometimes undeclared."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, attributes: builder.start(tag.rpartition(":")[2], attributes)
    parser.EndElementHandler = lambda tag: builder.end(tag.rpartition(":")[2])
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(markup, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise TextsrError(f"{path} cannot be read as XML ({error}).") from error
    return builder.close()
