"""Reading the rows of delimited text, an Excel workbook or a Parquet file, starting at the header."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from textsr.errors import TextsrError
from textsr.imaging.image_io import PAGE_SUFFIXES
from textsr.markup.encoding import get_encoding_warning, read_text

TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx", ".parquet"}
_DELIMITERS = ",\t;|"
_HEADER_SEARCH_ROWS = 100
_MAX_GENERAL_NUMBER_LENGTH = 11  # the format General rounds a longer number
_PARQUET_BATCH_ROWS = 64  # small, because a row may embed an image
_IMAGE_SUFFIX_PATTERN = "|".join(map(re.escape, PAGE_SUFFIXES))

NumberedRow = tuple[int, Sequence[object]]
HeaderScorer = Callable[[Sequence[object]], int]
WarningHandler = Callable[[str], None]


class FormattedNumber(NamedTuple):
    """A number that a spreadsheet displays differently from its stored value, or an error such as #NAME?."""

    stored_value: object

    def __str__(self) -> str:
        return str(self.stored_value)


def read_rows(path: Path, score_header: HeaderScorer, report_warning: WarningHandler) -> Iterator[NumberedRow]:
    """Yield the header of a table and each row below it, with its row number. A table with no header yields nothing.

    Args:
        path: The table. Its suffix selects the format.
        score_header: Rates a row. The row with the highest score is the header, and 0 excludes a row.
        report_warning: Receives a message for each part of the table that is ignored or may be misread.
    """
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        return _read_parquet(path, score_header)
    if suffix == ".xlsx":
        return _read_workbook(path, score_header, report_warning)
    return _read_delimited_text(path, score_header, report_warning)


def _read_parquet(path: Path, score_header: HeaderScorer) -> Iterator[NumberedRow]:
    try:
        with pq.ParquetFile(path) as file:
            header = file.schema_arrow.names
            if score_header(header):
                rows = (
                    row
                    for batch in file.iter_batches(_PARQUET_BATCH_ROWS)
                    for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
                )
                yield from enumerate(itertools.chain([header], rows))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise TextsrError(f"{path} is damaged, or is not a Parquet file.") from error


def _read_workbook(path: Path, score_header: HeaderScorer, report_warning: WarningHandler) -> Iterator[NumberedRow]:
    import openpyxl

    def get_value(cell: Any) -> object:
        if cell.value is None or cell.data_type == "s":
            return cell.value
        is_plain_number = cell.data_type == "n" and len(str(cell.value)) <= _MAX_GENERAL_NUMBER_LENGTH
        return (
            str(cell.value)
            if is_plain_number and cell.number_format in ("General", "@")
            else FormattedNumber(cell.value)
        )

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are irrelevant here
            workbook = openpyxl.load_workbook(path, data_only=True)
        sheets = {sheet.title: [[*map(get_value, row)] for row in sheet.iter_rows()] for sheet in workbook.worksheets}
    except Exception as error:  # a damaged workbook raises zip, XML or cell errors of many types
        raise TextsrError(f"{path} is damaged, or is not an Excel workbook ({error}).") from error
    header_scores = {
        (title, index): score_header(row)
        for title, rows in sheets.items()
        for index, row in enumerate(rows[:_HEADER_SEARCH_ROWS])
    }
    if not any(header_scores.values()):
        return
    title, header_index = max(header_scores, key=header_scores.__getitem__)
    for other_title, rows in sheets.items():
        if other_title != title and rows:
            report_warning(f"the sheet '{other_title}' is not used, only '{title}'")
    yield from enumerate(sheets[title][header_index:], header_index + 1)


def _read_delimited_text(
    path: Path, score_header: HeaderScorer, report_warning: WarningHandler
) -> Iterator[NumberedRow]:
    lines = io.StringIO(read_text(path), newline=None).readlines()
    # A single-column table scores the same with every delimiter, and gets the first.
    delimiters = ("\t" if path.suffix.lower() == ".tsv" else "") + _DELIMITERS
    header_scores = {
        (index, delimiter): score_header(_split_line(line, delimiter))
        for index, line in enumerate(lines[:_HEADER_SEARCH_ROWS])
        for delimiter in delimiters
    }
    if not any(header_scores.values()):
        return
    if warning := get_encoding_warning(path):
        report_warning(warning)
    header_index, delimiter = max(header_scores, key=header_scores.__getitem__)
    lines = lines[header_index:]
    has_literal_quotes = delimiter == "\t" and not _has_spreadsheet_quoting(lines, report_warning)
    quoting: Any = csv.QUOTE_NONE if has_literal_quotes else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    embedded_row = re.compile(rf"\n.*(?:{_IMAGE_SUFFIX_PATTERN}){re.escape(delimiter)}", re.IGNORECASE)
    line_number = header_index + 1
    try:
        for cells in reader:
            if any(map(embedded_row.search, cells)):
                raise csv.Error("it encloses the rows below")
            yield line_number, cells
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            cause = f"has a cell of more than {csv.field_size_limit():,} characters, or an unclosed quotation mark"
        else:
            cause = f"has a stray quotation mark ({error})"
        raise TextsrError(f"{path}, line {line_number}, {cause}.") from error


def _split_line(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True), [])


def _has_spreadsheet_quoting(lines: list[str], report_warning: WarningHandler) -> bool:
    """Return whether tab-separated `lines` are quoted exactly as a spreadsheet would quote them.

    Otherwise their quotation marks are part of the text.
    """
    text = "".join(lines).rstrip("\n")
    if '"' not in text:
        return False
    if '"' in lines[0]:
        return True
    try:
        rows = list(csv.reader(lines, delimiter="\t", strict=True))
    except csv.Error:
        return False
    if any("\t" in cell.partition("\n")[2] for row in rows for cell in row):  # one cell would contain several rows
        return False
    # Excel also quotes cells that contain the list separator of its locale.
    is_quoted = any(_format_tsv(rows, f'"\n\t{list_separator}') == text for list_separator in ("", ",", ";"))
    if is_quoted and '""' not in text:
        report_warning("the quotation marks around its cells are treated as spreadsheet quoting, and removed")
    return is_quoted


def _format_tsv(rows: list[list[str]], special_characters: str) -> str:
    def quote_cell(cell: str) -> str:
        needs_quotes = any(character in cell for character in special_characters)
        return '"' + cell.replace('"', '""') + '"' if needs_quotes else cell

    return "\n".join("\t".join(map(quote_cell, row)) for row in rows).rstrip("\n")
