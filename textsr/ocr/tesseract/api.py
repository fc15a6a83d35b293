"""The in-process Tesseract engine, through tesserocr."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np
import tesserocr

from textsr.errors import TextsrError
from textsr.imaging.geometry import box_to_quad, expand_quad, get_quad_size, union_boxes
from textsr.imaging.transforms import Layout, Pixels, to_gray
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract.languages import open_tessdata_directory
from textsr.ocr.text import Line, Token

SINGLE_LINE_PAGE_MODE = 7
_LINE_PADDING_FRACTION = 0.2  # of a line's height; added on each side, so that its quad matches a detector's
# The scripts that are written without spaces: Thai to Burmese, Khmer, and CJK
_UNSPACED_SCRIPT_PATTERN = re.compile("[\u0e00-\u109f\u1780-\u17ff\u2e80-\ud7af\uff00-\uffef]")
_PARAGRAPH_LEVEL, _LINE_LEVEL, _WORD_LEVEL = "3", "4", "5"  # in the first column of Tesseract's TSV

MAX_IMAGE_SIDE_PX = 32000  # Tesseract's coordinates are 16-bit, and it pads its input
_SPLIT_SEARCH_RADIUS_PX = 4000  # around the center of a larger image
_SPLIT_WINDOW_PX = 33  # the length of the Hann window that smooths the contrast profile


class TesseractWord(NamedTuple):
    """A word, with the one-based numbers of its paragraph and row."""

    paragraph: int
    row: int
    token: Token


class TesserocrEngine:
    """An engine that calls the Tesseract library. It is not thread-safe."""

    def __init__(self, settings: OcrSettings, language_files: Mapping[str, bytes] | None = None) -> None:
        """Load the languages of `settings`. `language_files` replace the installed files with the same names."""
        self._settings, self._language_files = settings, language_files or {}
        variables = {"debug_file": os.devnull, "tessedit_char_whitelist": settings.whitelist or ""}
        try:
            with open_tessdata_directory(settings.lang, self._language_files) as directory:
                self._api = tesserocr.PyTessBaseAPI(path=str(directory), lang=settings.lang, variables=variables)
        except RuntimeError as error:
            raise TextsrError(f"Tesseract cannot load its data for '{settings.lang}'; it may be damaged.") from error

    @property
    def identity(self) -> dict[str, str]:
        """Tesseract's version, and the checksum of the language files."""
        names = self._settings.lang.split("+")
        with open_tessdata_directory(self._settings.lang, self._language_files) as directory:
            language_bytes = b"".join((directory / f"{name}.traineddata").read_bytes() for name in names)
        return {
            "version": tesserocr.tesseract_version().split()[1],
            "language_sha256": hashlib.sha256(language_bytes).hexdigest(),
        }

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Return the lines of `image`, which is a `layout`, in reading order."""
        return recognize_in_tiles(image, lambda tile: self._recognize_tile(tile, layout))

    def _recognize_tile(self, tile: Pixels, layout: Layout) -> list[Line]:
        # No resolution is set, so Tesseract estimates it from the text instead of trusting the file's metadata.
        height, width = tile.shape[:2]
        channel_count = tile.size // (height * width)
        self._api.SetPageSegMode(SINGLE_LINE_PAGE_MODE if layout == "line" else self._settings.page_mode)
        self._api.SetImageBytes(tile.tobytes(), width, height, channel_count, channel_count * width)
        timeout_seconds = self._settings.get_timeout_seconds(layout)
        if not self._api.Recognize(math.ceil(1000 * timeout_seconds)):
            raise TimeoutError(f"no answer within {timeout_seconds:g} s")
        words = list(parse_tsv_words(self._api.GetTSVText(0)))
        if any(_UNSPACED_SCRIPT_PATTERN.search(word.token.text) for word in words):
            words = self._merge_unspaced_words(words)
        return group_words_into_lines(words)

    def _merge_unspaced_words(self, fragments: list[TesseractWord]) -> list[TesseractWord]:
        """Merge the `fragments` into which Tesseract splits an unspaced script. Only its iterator reports spaces."""
        level = tesserocr.RIL.WORD
        space_counts = {
            cursor.BoundingBox(level): cursor.BlanksBeforeWord()
            for cursor in tesserocr.iterate_level(self._api.GetIterator(), level)
            if not cursor.Empty(level)
        }
        words = fragments[:1]
        for paragraph, row, token in fragments[1:]:
            previous = words[-1].token
            is_adjacent = words[-1].row == row and not space_counts.get(token.box, 1)
            if is_adjacent and _UNSPACED_SCRIPT_PATTERN.search(previous.text + token.text):
                words.pop()
                token = Token(
                    previous.text + token.text,
                    union_boxes([previous.box, token.box]),
                    min(previous.confidence, token.confidence),
                )
            words.append(TesseractWord(paragraph, row, token))
        return words


def parse_tsv_words(tsv: str) -> Iterator[TesseractWord]:
    """Yield the words in Tesseract's `tsv` output. Unlike the iterator, it has right-to-left text in logical order."""
    paragraph = row = 0
    for record in filter(None, tsv.split("\n")):
        level, *_, left, top, width, height, confidence, text = record.split("\t")
        text = text.strip(" \u200e\u200f")  # a word may have a directional mark beside it
        if level == _PARAGRAPH_LEVEL:
            paragraph += 1
        elif level == _LINE_LEVEL:
            row += 1
        elif level == _WORD_LEVEL and text:
            box = int(left), int(top), int(left) + int(width), int(top) + int(height)
            yield TesseractWord(paragraph, row, Token(text, box, float(confidence) / 100))


def group_words_into_lines(words: Iterable[TesseractWord]) -> list[Line]:
    """Return a line for each run of `words` with the same paragraph and row."""
    lines = []
    for (paragraph, row), group in groupby(words, lambda word: (word.paragraph, word.row)):
        tokens = tuple(word.token for word in group)
        quad = box_to_quad(union_boxes(token.box for token in tokens))
        padding_px = _LINE_PADDING_FRACTION * get_quad_size(quad)[1]
        lines.append(Line(tokens, expand_quad(quad, padding_px, padding_px), paragraph, row))
    return lines


def recognize_in_tiles(image: Pixels, recognize_tile: Callable[[Pixels], list[Line]]) -> list[Line]:
    """Apply `recognize_tile` to `image`, after splitting it recursively until no side exceeds `MAX_IMAGE_SIDE_PX`."""
    axis = int(np.argmax(image.shape[:2]))
    if image.shape[axis] <= MAX_IMAGE_SIDE_PX:
        return recognize_tile(image)
    split_index = _find_split_index(image, axis)
    first_lines, second_lines = (
        recognize_in_tiles(np.ascontiguousarray(tile), recognize_tile) for tile in np.split(image, [split_index], axis)
    )
    paragraph_offset, row_offset = (first_lines[-1].paragraph, first_lines[-1].row) if first_lines else (0, 0)
    offset = np.array([0, split_index] if axis == 0 else [split_index, 0])
    return first_lines + [
        replace(
            line.transform_coordinates(lambda points: points + offset),
            paragraph=line.paragraph + paragraph_offset,
            row=line.row + row_offset,
        )
        for line in second_lines
    ]


def _find_split_index(image: Pixels, axis: int) -> int:
    """Return the index near the center of `axis` at which `image` has the least contrast, so that no text is split."""
    start = image.shape[axis] // 2 - _SPLIT_SEARCH_RADIUS_PX
    center = to_gray(image.swapaxes(0, axis)[start : start + 2 * _SPLIT_SEARCH_RADIUS_PX].copy())
    contrast_profile = np.convolve(np.ptp(center, axis=1), np.hanning(_SPLIT_WINDOW_PX), "valid")
    return int(start + _SPLIT_WINDOW_PX // 2 + int(contrast_profile.argmin()))
