"""Parsers for label files: plain text, ICDAR box files, hOCR, ALTO and PAGE XML."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from textsr.errors import TextsrError
from textsr.markup.encoding import read_text
from textsr.markup.parsing import read_markup
from textsr.markup.types import FloatBox, MarkupPage, compute_bounding_box, parse_points

_BOX_FILE_ROW = re.compile(r"\s*((?:-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)? *[,;\t] *){8})(.*)")
_RECTANGLE_ROW = re.compile(r'\s*((?:-?\d+(?:\.\d+)?(?: *[,;\t] *| +)){4})"(.*)"\s*')  # ICDAR 2011 and 2013
_UNQUOTED_RECTANGLE_ROW = re.compile(r"\s*((?:-?\d+(?:\.\d+)? *, *){4})(.+)")
_YOLO_ROW = re.compile(r"(?=.*\.\d{3})\s*\d+(?:\s+(?:0\.\d+|1\.0+|[01]|\d(?:\.\d+)?e-\d+)){4,}\s*")
_BOX_FILE_COLUMN_COUNT = 9  # eight coordinates and the text
_ILLEGIBLE_MARKER = "###"  # ICDAR's convention in box files


class Transcript(NamedTuple):
    """The text of one page, and each of its lines that has a bounding box."""

    text: str
    lines: tuple[tuple[str, FloatBox], ...] = ()
    page_size: tuple[float, float] | None = None  # width and height in the units of the boxes; None for image pixels


def read_transcripts(path: Path) -> list[Transcript]:
    """Return one transcript per page of the label file at `path`, or an empty list if its format is not supported.

    Raises:
        TextsrError: The file cannot be read, or it is a malformed XML or box file.
    """
    suffix = path.suffix.lower()
    if suffix == ".txt":
        text = read_text(path)
        if (rows := list(filter(str.strip, text.splitlines()))) and all(map(_YOLO_ROW.fullmatch, rows)):
            raise TextsrError(f"{path} has YOLO boxes, and no text.")
        return _parse_box_file(text, path) or [Transcript(page.strip()) for page in text.split("\f")]
    if suffix in (".box", ".csv"):
        return _parse_box_file(_remove_spreadsheet_quoting(read_text(path)), path)
    return [_convert_page(page) for page in read_markup(path)]


def _convert_page(page: MarkupPage) -> Transcript:
    # Workspaces store a hash of the text, in which only ALTO and hOCR give an empty line for a line without text.
    lines = [(line.text, line.box) for line in page.lines if line.text or not line.box or page.format != "page"]
    return _build_transcript(lines, page.size)


def _build_transcript(
    lines: Sequence[tuple[str, FloatBox | None]], page_size: tuple[float, float] | None = None
) -> Transcript:
    return Transcript(
        "\n".join(text for text, _ in lines).strip(),
        tuple((text, box) for text, box in lines if box and text.strip()),
        page_size,
    )


def _remove_spreadsheet_quoting(text: str) -> str:
    """Remove the quoting and the empty padding cells from a box file, if a spreadsheet appears to have saved it."""
    try:
        rows = [row for row in csv.reader(text.splitlines(), strict=True) if row]
    except csv.Error:
        return text
    is_padded = len(rows) > 1 and (len({len(row) for row in rows}) == 1 or not any(row[-1] for row in rows))
    if not (is_padded or text.startswith('"')):
        return text
    return "\n".join(
        ",".join([*row[:_BOX_FILE_COLUMN_COUNT], *filter(None, row[_BOX_FILE_COLUMN_COUNT:])]) for row in rows
    )


def _parse_rectangle_file(text: str) -> list[Transcript]:
    """Parse rows of left, top, right, bottom and a text. Return [] unless every row is one."""
    rows = list(filter(str.strip, text.splitlines()))
    lines: list[tuple[str, FloatBox | None]] = []
    for row in rows:
        match = _RECTANGLE_ROW.fullmatch(row) or (_UNQUOTED_RECTANGLE_ROW.fullmatch(row) if len(rows) > 1 else None)
        if not match:
            return []
        (left, top), (right, bottom) = parse_points(match[1]) or ((0, 0), (0, 0))
        if match.re is _UNQUOTED_RECTANGLE_ROW and not (left < right and top < bottom):  # a table of numbers
            return []
        if match[2].strip() != _ILLEGIBLE_MARKER:
            lines.append((match[2].strip().replace('\\"', '"'), (left, top, right, bottom)))
    return [_build_transcript(lines)] if rows else []


def _parse_box_file(text: str, path: Path) -> list[Transcript]:
    """Parse rows of four corner points and a text, as in ICDAR competitions. Return [] if most rows do not match."""
    matches = {
        line_number: _BOX_FILE_ROW.fullmatch(row)
        for line_number, row in enumerate(text.splitlines(), 1)
        if row.strip(" ,;\t")
    }
    malformed_lines = [line_number for line_number, match in matches.items() if not match]
    if not matches or 2 * len(malformed_lines) > len(matches):
        return _parse_rectangle_file(text)
    if malformed_lines:
        raise TextsrError(f"{path}, line {malformed_lines[0]}, lacks the eight coordinates that its other rows have.")
    lines = [(match[2].strip(), compute_bounding_box(parse_points(match[1]))) for match in matches.values() if match]
    return [_build_transcript([(line_text, box) for line_text, box in lines if line_text != _ILLEGIBLE_MARKER])]
