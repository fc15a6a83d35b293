"""The output formats of `textsr read`. Boxes are in the input's pixels."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import NamedTuple

from textsr.errors import TextsrError
from textsr.reader.results import PageText
from textsr.reader.writers.alto import format_alto
from textsr.reader.writers.hocr import HOCR_FOOTER, HOCR_HEADER, format_hocr
from textsr.reader.writers.page_xml import format_page_xml
from textsr.reader.writers.tables import TSV_HEADER, format_tsv
from textsr.reader.writers.text_layout import format_text_layout


class OutputFormat(NamedTuple):
    """A text format, which has one file for each page."""

    suffix: str
    format_page: Callable[[PageText], str]
    header: str = ""
    footer: str = ""
    page_separator: str = ""  # between the pages of one input file, on standard output
    is_single_page: bool = False  # whether several pages cannot share standard output

    def format_document(self, page: PageText) -> str:
        return self.header + self.format_page(page) + self.footer


def _format_json(page: PageText) -> str:
    return json.dumps({**asdict(page), "text": page.text, "expected_word_error": page.expected_word_error}) + "\n"


OUTPUT_FORMATS = {
    "text": OutputFormat(".txt", lambda page: f"{page.text}\n" if page.words else "", page_separator="\f"),
    "text-layout": OutputFormat(".layout.txt", format_text_layout, page_separator="\f"),
    "tsv": OutputFormat(".tsv", format_tsv, TSV_HEADER),
    "json": OutputFormat(".json", _format_json),
    "hocr": OutputFormat(".hocr", format_hocr, HOCR_HEADER, HOCR_FOOTER),
    "alto": OutputFormat(".alto.xml", format_alto, is_single_page=True),
    "page": OutputFormat(".page.xml", format_page_xml, is_single_page=True),
}
PDF_FORMAT = "pdf"  # one searchable PDF for each input file
PNG_FORMAT = "png"  # the output of `enhance`


def parse_formats(formats: str | Iterable[str]) -> tuple[str, ...]:
    """Return the distinct names in `formats`, whose items may be comma-separated lists, or raise `TextsrError`."""
    names = [
        name.strip() for item in ([formats] if isinstance(formats, str) else formats) for name in str(item).split(",")
    ]
    choices = [*OUTPUT_FORMATS, PDF_FORMAT]
    for name in names or [""]:
        if name not in choices:
            raise TextsrError(f"format must be one or more of {', '.join(choices)}, not {name!r}.")
    return tuple(dict.fromkeys(names))
