"""Recognizing textsr's own unedited output, which must never become a reference label.

ALTO, PAGE XML and hOCR files embed a checksum of each page's text. A PDF is marked in its metadata. Other files
are recognized by their manifest.
"""

import html
import re
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from textsr.reader.manifest import MANIFEST_FILE, Manifest, compute_text_checksum, get_file_state

PDF_MODEL_KEY = "/TextsrModel"  # in the document information dictionary
_CHECKSUM_PREFIX = "textsr-text-checksum-"
_CHECKSUM_PATTERN = re.compile(rf"{_CHECKSUM_PREFIX}[0-9a-f]+")
_HOCR_PAGE_PATTERN = re.compile(r"<div\b[^>]*\bocr_page\b[^>]*>")
_TAG_PATTERN = re.compile(r"<[^>]*>")
_MARKUP_SUFFIXES = {".xml", ".hocr", ".html", ".htm", ".xhtml"}


def format_text_checksum(text: str) -> str:
    """Return the token that a markup file embeds for a page whose text is `text`."""
    return _CHECKSUM_PREFIX + compute_text_checksum(text)


def _extract_page_texts(file_bytes: bytes) -> list[str]:
    """Return the text of each page of an hOCR, ALTO or PAGE XML file, in document order."""
    if pages := _HOCR_PAGE_PATTERN.split(file_bytes.decode(errors="replace"))[1:]:
        return [html.unescape(_TAG_PATTERN.sub(" ", page)) for page in pages]
    root = ElementTree.fromstring(file_bytes)
    # A PAGE file repeats its text for words and regions, but a label is taken from its lines.
    line_texts = [element.text or "" for element in root.iterfind(".//{*}TextLine/{*}TextEquiv/{*}Unicode")]
    return [" ".join(line_texts or [element.get("CONTENT", "") for element in root.iterfind(".//{*}String")])]


def verify_embedded_checksums(path: Path) -> bool | None:
    """Return whether the text of every page in `path` matches its embedded checksum, or None if there is none."""
    if path.suffix.lower() not in _MARKUP_SUFFIXES:
        return None
    file_bytes = path.read_bytes()
    if not (checksums := set(_CHECKSUM_PATTERN.findall(file_bytes.decode(errors="replace")))):
        return None
    try:
        return checksums.issuperset(map(format_text_checksum, _extract_page_texts(file_bytes)))
    except (ElementTree.ParseError, LookupError, ValueError):
        return False


@lru_cache(maxsize=16)
def _load_manifest(directory: Path, manifest_state: object) -> Manifest:
    """Load the manifest of `directory` once for all of its files. `manifest_state` is a cache key."""
    return Manifest(directory)


def _has_textsr_text_layer(path: Path) -> bool:
    """Return whether the PDF `path` was written by `textsr read`, or by OCRmyPDF with the plug-in."""
    import pikepdf  # imported late: it takes 0.1 s

    try:
        with pikepdf.open(path) as pdf:
            return PDF_MODEL_KEY in pdf.docinfo or " textsr " in str(pdf.docinfo.get("/Creator", ""))
    except (pikepdf.PikepdfError, TypeError):
        return False


def is_unedited_output(path: Path) -> bool:
    """Return whether textsr wrote the text in `path`, and nobody has changed a word of it.

    An ALTO, PAGE XML or hOCR file is recognized anywhere, and a text file beside the manifest that names it. A PDF
    with a text layer from textsr always counts as unedited. A file that cannot be read gives False.
    """
    try:
        if path.suffix.lower() == ".pdf":
            return _has_textsr_text_layer(path)
        if (is_unedited := verify_embedded_checksums(path)) is not None:
            return is_unedited
        path = path.resolve()
        record = _load_manifest(path.parent, get_file_state(path.parent / MANIFEST_FILE)).records.get(path.name)
        if record is None or record.is_preexisting:
            return False
        return record.text_checksum == compute_text_checksum(path.read_bytes().decode(errors="replace"))
    except OSError:
        return False
