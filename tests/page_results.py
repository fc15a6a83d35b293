"""Page results with known text and geometry, for testing output formats without running a reader."""

import cmath
import difflib
import math
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pypdfium2
import pytest

from textsr.imaging.geometry import box_to_quad, quad_to_box
from textsr.ocr.text import Line, Token
from textsr.reader.results import build_page

PAGE_SIZE = 900, 900
CHARACTER_WIDTH, LINE_HEIGHT, LINE_SPACING = 7, 13, 18
needs_poppler = pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")


def create_line(text, left, top, angle=0, confidence=0.9, is_right_to_left=False, **fields):
    """Return monospaced `text` at (`left`, `top`) on a page that is then rotated clockwise by `angle` degrees."""
    center = complex(*PAGE_SIZE) / 2

    def rotate_points(points):
        rotated = (np.asarray(points) @ [1, 1j] - center) * cmath.rect(1, math.radians(angle)) + center
        return np.column_stack([rotated.real, rotated.imag])

    tokens, column, right = [], 0, left + CHARACTER_WIDTH * len(text)
    for word in text.split(" "):
        start = len(text) - column - len(word) if is_right_to_left else column
        box = left + CHARACTER_WIDTH * start, top, left + CHARACTER_WIDTH * (start + len(word)), top + LINE_HEIGHT
        tokens += [Token(word, quad_to_box(rotate_points(box_to_quad(box))), confidence)] if word else []
        column += len(word) + 1
    baseline = rotate_points([(left, top + 0.8 * LINE_HEIGHT), (right, top + 0.8 * LINE_HEIGHT)])
    corners = rotate_points(box_to_quad((left, top, right, top + LINE_HEIGHT)))
    return Line(tuple(tokens), corners, baseline=baseline, **fields)


def create_page(*columns, source="scan.png", kind="text", **line_options):
    """Return a page with one block for each text of `columns`, side by side. A blank line starts a paragraph."""
    lines, left, paragraph = [], 180, 0
    for block, text in enumerate(columns, 1):
        paragraph += 1
        for index, line_text in enumerate(text.split("\n")):
            paragraph += not line_text
            fields = {"block": block, "block_kind": kind, "paragraph": paragraph, "row": len(lines) + 1}
            lines.append(create_line(line_text, left, 200 + LINE_SPACING * index, **line_options, **fields))
        left += CHARACTER_WIDTH * (max(map(len, text.split("\n"))) + 6)
    return replace(build_page(source, 1, PAGE_SIZE, lines, []), model_hash="0123456789abcdef")


def extract_with_poppler(path):
    text = subprocess.run(["pdftotext", path, "-"], capture_output=True, check=True).stdout.decode()
    return text.translate(dict.fromkeys(range(0x202A, 0x202D)))  # it encloses right-to-left text in direction marks


def extract_with_pdfium(path):
    return "\n".join(page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path))


EXTRACTORS = [pytest.param(extract_with_poppler, marks=needs_poppler), extract_with_pdfium]


def compute_ordered_fraction(text, expected_text):
    """Return the fraction of the words of `expected_text` that `text` has in the same order."""
    matcher = difflib.SequenceMatcher(None, expected_text.split(), text.split(), autojunk=False)
    return sum(block.size for block in matcher.get_matching_blocks()) / len(expected_text.split())
