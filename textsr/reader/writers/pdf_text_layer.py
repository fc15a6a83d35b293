"""The invisible text of a PDF page, arranged so that text extractors keep its words and their order.

- PDFium sorts the text objects of a row from left to right, which reverses inverted text. A line is therefore one
  object, and a second one at its end keeps sideways lines from being sorted as a row.
- Poppler breaks a sloped line into unordered pieces. Slight skew is therefore removed. With more, that would move the
  text off the image, so each line keeps its slope and also gets its text as `ActualText`, which Poppler reads whole.
  The line is then a form XObject, inside which PDFium still finds the position of each character.
- Poppler reads a table by columns, so a line with wide gaps gets `ActualText` too.
- OCRmyPDF copies only a page's content stream and its font `/F1`, so the layer for it has no forms and no slope.
"""

import re
import unicodedata
from dataclasses import replace

import numpy as np
import pikepdf
from pikepdf import Dictionary, Name

from textsr.reader.results import PageText
from textsr.reader.writers.pdf_font import MAX_WIDTH, UNITS_PER_EM, WIDTH_STEP, PageFont, embed_font_program
from textsr.reader.writers.placement import (
    MIN_COLUMN_GAP,
    PlacedLine,
    is_right_to_left,
    level_lines,
    place_lines,
    unify_heights,
)

_MAX_LEVELING_SHIFT = 0.4  # in line heights
_MIN_POPPLER_SPACING, _MAX_POPPLER_SPACING = 0.55, 1.4  # between the lines of one paragraph, in font sizes
_SPACE_WIDTH = 250  # in font units
# Over a word's bidirectional classes, where L is a left-to-right letter or a digit, S a separator and R anything else
_REORDERING_UNIT = re.compile(r"L+(?:SL+)*|.")
_BIDIRECTIONAL_CLASSES = {"L": "L", "EN": "L", "AN": "L", "CS": "S", "ES": "S"}


def _to_visual_order(word: str) -> str:
    """Return the characters of `word` from left to right, which is the order that text extractors expect."""
    if not is_right_to_left(word):
        return word
    classes = "".join(_BIDIRECTIONAL_CLASSES.get(unicodedata.bidirectional(character), "R") for character in word)
    return "".join(word[slice(*match.span())] for match in reversed(list(_REORDERING_UNIT.finditer(classes))))


def _format_text_state(line: PlacedLine) -> str:
    x, y = line.direction.real, line.direction.imag
    matrix = f"{x:.6f} {y:.6f} {y:.6f} {-x:.6f} {line.origin.real:.2f} {line.origin.imag:.2f}"
    return f"3 Tr /F1 {line.height:.2f} Tf {matrix} Tm"


def _format_line(line: PlacedLine, font: PageFont) -> str:
    """Return the text object that draws `line`, in the page's pixels."""

    def to_font_units(distance: float) -> int:
        return WIDTH_STEP * round(distance / line.height * UNITS_PER_EM / WIDTH_STEP)

    operands: list[str] = []
    position = 0
    for word, start, end in sorted(line.words, key=lambda word: word.start):
        if operands:
            operands.append(f"<{font.encode_character(' ', _SPACE_WIDTH)}>")
            position += _SPACE_WIDTH
            operands.append(str(position - to_font_units(start)))
            position = to_font_units(start)
        codes = []
        for number, character in enumerate(_to_visual_order(word.text), 1):
            width = to_font_units(start + (end - start) * number / len(word.text)) - position
            width = min(max(WIDTH_STEP, width), MAX_WIDTH)
            codes.append(font.encode_character(character, width))
            position += width
        operands.append(f"<{''.join(codes)}>")
    final_space = font.encode_character(" ", _SPACE_WIDTH)
    # The horizontal scaling keeps Ghostscript from merging the final space into the line's object.
    return f"BT {_format_text_state(line)} [{' '.join(operands)}] TJ 99 Tz <{final_space}> Tj 100 Tz ET"


def _is_displaced(line: PlacedLine, leveled: PlacedLine) -> bool:
    shifts = line.origin - leveled.origin, line.end - leveled.end
    return max(map(abs, shifts)) > _MAX_LEVELING_SHIFT * line.height


def _format_actual_text(line: PlacedLine) -> str:
    """Return the text of `line` in hexadecimal. Poppler spaces its characters evenly, so wide gaps are padded."""
    character_width = sum(word.end - word.start for word in line.words) / sum(len(it.word.text) for it in line.words)
    space_counts = [round(gap / character_width) if gap > MIN_COLUMN_GAP * line.height else 1 for gap in line.gaps]
    text = "".join(
        word.word.text + " " * max(1, count) for word, count in zip(line.words, [*space_counts, 1], strict=True)
    )
    return f"\ufeff{text.rstrip()}".encode("utf-16-be", "replace").hex()


def _has_wide_gap(line: PlacedLine) -> bool:
    return max(line.gaps, default=0) > MIN_COLUMN_GAP * line.height


def _format_span(line: PlacedLine, content: str) -> str:
    return f"/Span <</ActualText <{_format_actual_text(line)}>>> BDC {content} EMC"


def build_text_layer(pdf: pikepdf.Pdf, page: PageText, font_descriptor: pikepdf.Object) -> pikepdf.Stream:
    """Return a form XObject with the words of `page`, whose coordinates are the page's pixels with y downward."""
    font, fonts = PageFont(), pdf.make_indirect(Dictionary())

    def make_form(content: str, forms: Dictionary | None = None) -> pikepdf.Stream:
        return pdf.make_stream(
            content.encode(),
            Type=Name.XObject,
            Subtype=Name.Form,
            BBox=[0, 0, page.width, page.height],
            Resources=Dictionary(Font=fonts, XObject=Dictionary() if forms is None else forms),
        )

    lines = unify_heights(place_lines(page))
    leveled_lines = level_lines(lines, (page.width, page.height))
    allows_spans = not is_right_to_left(page.text)  # extractors disagree on the order of right-to-left `ActualText`
    keeps_slope = allows_spans and any(map(_is_displaced, lines, leveled_lines))
    line_forms, operations = Dictionary(), []
    for index, line in enumerate(lines if keeps_slope else leveled_lines):
        if keeps_slope or (allows_spans and _has_wide_gap(line)):
            line_forms[f"/Line{index}"] = make_form(_format_line(line, font))
            state = f"BT {_format_text_state(line)} ET"  # Poppler takes the span's size and direction from this
            operations.append(f"{state} {_format_span(line, f'/Line{index} Do')}")
        else:
            operations.append(_format_line(line, font))
    layer = make_form("\n".join(operations), line_forms)
    fonts.F1 = pdf.make_indirect(font.to_dictionary(pdf, font_descriptor))
    return layer


def _join_upward_paragraphs(lines: list[PlacedLine]) -> list[PlacedLine]:
    """Return `lines` at a height at which Poppler takes them for one paragraph, if they are one column of upward text.

    Poppler reverses the order of paragraphs whose text runs upward.
    """
    column = [line for line in lines if line.direction == -1j]
    spacings = np.diff([line.origin.real for line in column])
    if not len(spacings) or spacings.min() < min(line.height for line in column) / 2:
        return lines
    height = float(
        np.clip(spacings.max() / _MAX_POPPLER_SPACING, spacings.min(), spacings.min() / _MIN_POPPLER_SPACING)
    )
    return [replace(line, height=height) if line.direction == -1j else line for line in lines]


def build_text_only_pdf(page: PageText) -> pikepdf.Pdf:
    """Return a one-page PDF with the words of `page` and no image, at one point per pixel, for OCRmyPDF to graft."""
    pdf, font = pikepdf.new(), PageFont()
    allows_spans = not is_right_to_left(page.text)
    operations = [f"1 0 0 -1 0 {page.height} cm"]
    for line in _join_upward_paragraphs(level_lines(unify_heights(place_lines(page)), (page.width, page.height))):
        content = _format_line(line, font)
        operations.append(_format_span(line, content) if allows_spans and _has_wide_gap(line) else content)
    page_dictionary = Dictionary(
        Type=Name.Page,
        MediaBox=[0, 0, page.width, page.height],
        Contents=pdf.make_stream("\n".join(operations).encode()),
        Resources=Dictionary(Font=Dictionary(F1=pdf.make_indirect(font.to_dictionary(pdf, embed_font_program(pdf))))),
    )
    pdf.pages.append(pikepdf.Page(page_dictionary))
    return pdf
