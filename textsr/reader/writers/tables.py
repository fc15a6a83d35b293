"""Tables for spreadsheets: the words of a page as TSV, and the pages of a batch as CSV."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple

from textsr.reader.manifest import PageSummary
from textsr.reader.results import PageText

TSV_HEADER = "source\tpage\tparagraph\tline\tleft\ttop\tright\tbottom\tconfidence\ttext\n"
_PAGE_COLUMNS = ("expected_word_error", "source", "page", "words", "unread_lines", "corrected", "outputs", "warnings")
_NUMBER_PATTERN = re.compile(r"[+-]?[\d.,]*\d%?")


class PageRow(NamedTuple):
    summary: PageSummary
    output_names: list[str]
    is_corrected: bool


def _escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula (CSV injection)."""
    return f"'{cell}" if len(cell) > 1 and cell[0] in "=+-@\t\r" and not _NUMBER_PATTERN.fullmatch(cell) else cell


def format_tsv(page: PageText) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter="\t", lineterminator="\n").writerows(
        [
            _escape_formula(page.source),
            page.page,
            word.paragraph,
            word.line,
            *word.box,
            f"{word.confidence:.1f}",
            _escape_formula(word.text),
        ]
        for word in page.words
    )
    return buffer.getvalue()


def format_page_table(rows: Iterable[PageRow]) -> bytes:
    """Return a CSV file of `rows`, by descending expected word error."""
    buffer = io.StringIO()
    # Text is always quoted, because in some locales a spreadsheet also splits at semicolons.
    writer = csv.writer(buffer, quoting=csv.QUOTE_STRINGS)
    csv.writer(buffer).writerow(_PAGE_COLUMNS)
    writer.writerows(
        [
            round(page.expected_word_error, 4),
            _escape_formula(page.source),
            page.page,
            page.word_count,
            page.unread_line_count,
            "yes" if is_corrected else "no",
            _escape_formula(", ".join(output_names)),
            " ".join(page.warnings),
        ]
        for page, output_names, is_corrected in sorted(
            rows, key=lambda row: (-row.summary.expected_word_error, row.summary.source, row.summary.page)
        )
    )
    return buffer.getvalue().encode("utf-8-sig", "replace")  # without a byte order mark, Excel assumes a code page
