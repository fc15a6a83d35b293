"""Where words lie along their baseline. Results store axis-aligned boxes, which overlap on a skewed page.

Points are complex numbers, x + yj in the page's pixels, so that a rotation is a multiplication.
"""

import cmath
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from textsr.reader.results import PageText, TextLine, Word

MIN_COLUMN_GAP = 1.2  # between two words, in line heights
_QUARTER_TURNS = (1, 1j, -1, -1j)
_MIN_SOLVABLE_DETERMINANT = 0.3  # near 45 degrees, a bounding box does not determine the sides of its rectangle
_CHARACTER_ASPECT = 0.5  # a typical width over height
_MAX_HEIGHT_RATIO = 1.7  # between lines of one font size; their heights depend on ascenders and descenders
_MIN_HEIGHT_PER_SPACING = 0.8
_MIN_WORD_GAP = 0.25  # in line heights; PDF text extractors join words that are closer


class PlacedWord(NamedTuple):
    word: Word
    start: float  # the distance from the line's origin to the word's left edge, when the text is upright
    end: float


@dataclass(frozen=True)
class PlacedLine:
    origin: complex  # the point on the baseline at which the first word starts
    direction: complex  # a unit vector along the baseline
    height: float
    words: Sequence[PlacedWord]  # in reading order

    @property
    def length(self) -> float:
        return max(word.end for word in self.words)

    @property
    def end(self) -> complex:
        return self.origin + self.direction * self.length

    @property
    def center(self) -> complex:
        return (self.origin + self.end) / 2

    @property
    def gaps(self) -> list[float]:
        """The distance between each two consecutive words."""
        return [max(word.start - previous.end, previous.start - word.end) for previous, word in pairwise(self.words)]

    @property
    def axis(self) -> complex:
        """The direction, rounded to a multiple of 90 degrees."""
        return _QUARTER_TURNS[round(cmath.phase(self.direction) / (math.pi / 2)) % 4]


def is_right_to_left(text: str) -> bool:
    """Whether `text` has a letter of a right-to-left script."""
    return any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)


def _measure_word(word: Word, direction: complex) -> tuple[complex, float, float]:
    """Return the center, width and height of the rectangle along `direction` whose bounding box is `word.box`."""
    left, top, right, bottom = word.box
    box_width, box_height, cosine, sine = right - left, bottom - top, abs(direction.real), abs(direction.imag)
    determinant = cosine**2 - sine**2
    if abs(determinant) >= _MIN_SOLVABLE_DETERMINANT:
        width = (box_width * cosine - box_height * sine) / determinant
        height = (box_height * cosine - box_width * sine) / determinant
    else:
        aspect = _CHARACTER_ASPECT * len(word.text)
        height = (box_width + box_height) / (cosine + sine) / (1 + aspect)
        width = aspect * height
    return complex(left + right, top + bottom) / 2, max(1, width), max(1, height)


def _separate_words(words: Sequence[PlacedWord], min_gap: float, is_ordered: bool) -> list[PlacedWord]:
    """Return `words` with at least `min_gap` between neighbors. If `is_ordered`, the first is the leftmost."""
    indices = list(range(len(words)))
    if not is_ordered:
        indices.sort(key=lambda index: words[index].start + words[index].end)
    separated = list(words)
    for previous_index, index in pairwise(indices):
        previous, current = separated[previous_index], separated[index]
        if (overlap := previous.end + min_gap - current.start) > 0:
            end = max(previous.end - overlap / 2, (previous.start + previous.end) / 2)
            start = end + min_gap
            separated[previous_index] = previous._replace(end=end)
            separated[index] = PlacedWord(
                current.word, start, max(current.end, start + (current.end - current.start) / 2)
            )
    return separated


def place_line(line: TextLine) -> PlacedLine:
    """Return the positions of the words of `line`, which must have some, with a gap between every two."""
    start, end = (complex(*point) for point in line.baseline)
    direction = (end - start) / abs(end - start) if end != start else 1
    centers, widths, heights = zip(*(_measure_word(word, direction) for word in line.words), strict=True)
    height = min(max(heights), 2 * median(heights))
    offsets = [((center - start) / direction).real for center in centers]
    words = [
        PlacedWord(word, offset - width / 2, offset + width / 2)
        for word, offset, width in zip(line.words, offsets, widths, strict=True)
    ]
    words = _separate_words(words, _MIN_WORD_GAP * height, is_ordered=not is_right_to_left(line.text))
    first = min(word.start for word in words)
    words = [PlacedWord(word.word, word.start - first, word.end - first) for word in words]
    return PlacedLine(start + first * direction, direction, height, words)


def place_lines(page: PageText) -> list[PlacedLine]:
    return [place_line(line) for line in page.lines if line.words]


def find_main_axis(lines: Sequence[PlacedLine]) -> complex:
    """Return the axis along which most of the text of `lines` runs."""
    return max(_QUARTER_TURNS, key=lambda axis: sum(line.length for line in lines if line.axis == axis))


def find_page_rotation(page: PageText) -> int:
    """Return the clockwise rotation of `page` in degrees. Chinese or Japanese that runs downward is upright."""
    axis = find_main_axis(place_lines(page))
    wide_count = sum(unicodedata.east_asian_width(character) == "W" for character in page.text)
    return 0 if axis == 1j and 2 * wide_count > len("".join(page.text.split())) else 90 * _QUARTER_TURNS.index(axis)


def unify_heights(lines: Sequence[PlacedLine]) -> list[PlacedLine]:
    """Return `lines` with one height for all of a similar size, which nearly fills their spacing.

    Poppler joins lines into a paragraph only then, and it often misorders separate lines in columns.
    """
    unified = list(lines)
    remaining = list(range(len(lines)))
    while remaining:
        heights, lengths = [lines[index].height for index in remaining], [lines[index].length for index in remaining]
        height = _compute_weighted_median(heights, lengths)
        group = [
            index for index in remaining if 1 / _MAX_HEIGHT_RATIO < lines[index].height / height < _MAX_HEIGHT_RATIO
        ]
        spacings = [
            ((lines[lower].origin - lines[upper].origin) / lines[upper].direction).imag
            for upper, lower in pairwise(group)
        ]
        spacing = median([spacing for spacing in spacings if spacing > 0] or [0])
        height = min(max(height, _MIN_HEIGHT_PER_SPACING * spacing), _MAX_HEIGHT_RATIO * height)
        for index in group:
            unified[index] = replace(lines[index], height=height)
        remaining = sorted(set(remaining) - set(group))
    return unified


def _compute_weighted_median(values: Sequence[float], weights: Sequence[float]) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def estimate_rotation(lines: Sequence[PlacedLine], axis: complex) -> complex:
    """Return the length-weighted median direction of the `lines` along `axis`, relative to it, as a unit vector."""
    lines = [line for line in lines if line.axis == axis]
    angles, lengths = [cmath.phase(line.direction / axis) for line in lines], [line.length for line in lines]
    return cmath.rect(1, _compute_weighted_median(angles, lengths))


def level_lines(lines: Sequence[PlacedLine], page_size: tuple[int, int]) -> list[PlacedLine]:
    """Return `lines` without their skew, for the text extractors that break a sloped line into unordered pieces.

    The lines along each axis are rotated together about their center, so they keep their relative positions.
    """
    leveled = list(lines)
    for axis in {line.axis for line in lines}:
        indices = [index for index, line in enumerate(lines) if line.axis == axis]
        rotation = estimate_rotation(lines, axis)
        pivot = np.average([lines[it].center for it in indices], weights=[lines[it].length for it in indices])
        for index in indices:
            line = lines[index]
            center = complex(pivot + (line.center - pivot) / rotation)
            leveled[index] = replace(line, origin=center - axis * line.length / 2, direction=axis)
    return _fit_to_page(leveled, page_size)


def _fit_to_page(lines: Sequence[PlacedLine], page_size: tuple[int, int]) -> list[PlacedLine]:
    """Move and, if necessary, shrink `lines` into the page, because text extractors omit what lies outside it."""
    if not lines:
        return []
    points = np.array([point for line in lines for point in (line.origin, line.end)])
    lows, highs = (np.array([function(points.real), function(points.imag)]) for function in (np.min, np.max))
    scale = float(min(1, *np.divide(page_size, np.maximum(1, highs - lows))))
    shift = complex(*np.clip(lows, 0, page_size - scale * (highs - lows)) - scale * lows)
    return [
        PlacedLine(
            scale * line.origin + shift,
            line.direction,
            scale * line.height,
            [PlacedWord(word.word, scale * word.start, scale * word.end) for word in line.words],
        )
        for line in lines
    ]
