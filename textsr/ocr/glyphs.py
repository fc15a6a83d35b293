"""Where a line's glyphs are, by its column profile, and which of them a recognizer has left unread.

A CTC recognizer emits blanks, at full confidence, for a glyph that it has no class for or has rarely seen. Only the
image shows that something is missing. Horizontal positions are in the pixels of the line's crop.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels, compute_contrast, to_gray

Mask = NDArray[np.bool_]
Positions = NDArray[np.float64]


@dataclass(frozen=True)
class GlyphThresholds:
    """Lengths are in line heights, the height of the crop."""

    foreground_contrast: float = 0.4  # of the line's maximum contrast
    position_tolerance: float = 0.17  # a character read this near to a glyph accounts for it
    max_character_radius: float = 0.7  # a character accounts for no column that is further away
    min_mark_size: float = 0.12  # in both directions; anything smaller is noise
    min_glyph_height: float = 0.3  # anything lower is punctuation or a rule
    min_glyph_width: float = 0.25
    baseline_quantile: float = 0.6  # of the columns' bottom edges
    stem_quantile: float = 0.7  # of the columns' heights; it excludes the few ascenders and descenders
    superscript_min_rise: float = 0.17  # of its bottom edge, above the baseline of the text before it
    superscript_context: float = 1.5  # the length of that text
    low_quote_width: tuple[float, float] = (0.17, 0.55)
    low_quote_max_rise: float = 0.2  # above the baseline
    low_quote_min_descent: float = 0.04  # below the baseline
    low_quote_max_gap: float = 0.1  # between its two commas


THRESHOLDS = GlyphThresholds()


class Span(NamedTuple):
    left: int
    right: int  # exclusive


class UnreadText(NamedTuple):
    glyphs: list[Span]  # the unread marks that are as large as a letter
    fraction: float  # of the line's glyph columns
    length: float  # of those columns, in line heights


def _find_runs(mask: Mask) -> list[Span]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [Span(*pair) for pair in edges.reshape(-1, 2).tolist()]


class LineProfile:
    """The foreground of a line's crop, and its vertical extent in each column."""

    def __init__(self, crop: Pixels) -> None:
        contrast = compute_contrast(to_gray(crop))
        self._foreground: Mask = contrast > THRESHOLDS.foreground_contrast * contrast.max()
        self.height, self.width = contrast.shape
        # Foreground that runs in from the top or bottom edge is a vertical rule or part of a neighboring line.
        from_top = np.logical_and.accumulate(self._foreground)
        from_bottom = np.logical_and.accumulate(self._foreground[::-1])[::-1]
        self._interior = self._foreground & ~from_top & ~from_bottom
        self._is_occupied: Mask = np.asarray(self._interior.any(0))
        self._tops = np.where(self._is_occupied, self._interior.argmax(0), self.height)
        self._bottoms = np.where(self._is_occupied, self.height - self._interior[::-1].argmax(0), 0)

    def get_foreground_box(self, left: float, right: float) -> tuple[float, float, float, float]:
        """Return the box of the foreground between `left` and `right`. All are fractions of the crop's size."""
        start = int(left * self.width)
        rows, columns = np.nonzero(self._foreground[:, start : math.ceil(right * self.width)])
        if not len(rows):
            return left, 0, right, 1
        return (
            (start + columns.min()) / self.width,
            rows.min() / self.height,
            (start + columns.max() + 1) / self.width,
            (rows.max() + 1) / self.height,
        )

    def find_unread_marks(self, character_positions: Positions) -> list[Span]:
        """Return the runs of foreground columns that have none of the sorted `character_positions` in or near them."""
        min_size = THRESHOLDS.min_mark_size * self.height
        runs = np.array(_find_runs(self._is_occupied), int).reshape(-1, 2)
        tolerance = THRESHOLDS.position_tolerance * self.height
        first, last = np.searchsorted(character_positions, runs + np.array([-tolerance, tolerance])).T
        spans = [Span(*run) for run in runs[first == last].tolist()]
        return [span for span in spans if min(span.right - span.left, self._get_span_height(span)) >= min_size]

    def find_unread_text(self, character_positions: Positions) -> UnreadText:
        """Return the part of the line that none of the sorted `character_positions` accounts for."""
        is_glyph = self._bottoms - self._tops >= THRESHOLDS.min_glyph_height * self.height
        centers, radius = np.arange(self.width) + 0.5, THRESHOLDS.max_character_radius * self.height
        first, last = np.searchsorted(character_positions, [centers - radius, centers + radius])
        is_unread = first == last
        glyphs = [span for span in self.find_unread_marks(character_positions) if self._is_glyph_sized(span)]
        for left, right in glyphs:
            is_unread[left:right] = True
        column_count = int(is_unread[is_glyph].sum())
        return UnreadText(glyphs, column_count / max(1, int(is_glyph.sum())), column_count / self.height)

    def find_low_quotes(self) -> list[Span]:
        """Return the marks that have the shape of „: wider than a comma, and only around and below the baseline."""
        if not self._is_occupied.any():
            return []
        baseline = float(np.quantile(self._bottoms[self._is_occupied], THRESHOLDS.baseline_quantile))
        upper_limit = baseline - THRESHOLDS.low_quote_max_rise * self.height
        marks: list[Span] = []
        # Runs are taken from the lower rows, where the mark is clear of a kerned letter such as V.
        for left, right in _find_runs(np.asarray(self._interior[max(0, math.floor(upper_limit)) :].any(0))):
            is_low = upper_limit <= np.median(self._tops[left:right]) <= baseline  # the hook of a j is lower
            descent = self._bottoms[left:right].max() - baseline
            if is_low and descent >= THRESHOLDS.low_quote_min_descent * self.height:
                is_second_comma = marks and left - marks[-1].right <= THRESHOLDS.low_quote_max_gap * self.height + 1
                marks.append(Span(marks.pop().left if is_second_comma else left, right))
        min_width, max_width = THRESHOLDS.low_quote_width
        return [span for span in marks if min_width <= (span.right - span.left) / self.height <= max_width]

    def is_superscript(self, position: float) -> bool:
        """Return whether the glyph nearest to `position` is raised above the baseline of the text to its left."""
        runs = _find_runs(self._is_occupied)
        if not runs:
            return False
        left, right = min(runs, key=lambda run: max(run.left - position, position - run.right))
        context = slice(max(0, left - round(THRESHOLDS.superscript_context * self.height)), left)
        bottoms = self._bottoms[context][self._is_occupied[context]]
        if not bottoms.size:
            return False
        rise = np.quantile(bottoms, THRESHOLDS.baseline_quantile) - self._bottoms[left:right].max()
        return bool(rise >= THRESHOLDS.superscript_min_rise * self.height)

    def measure_stem_height(self, spans: Sequence[Span]) -> float:
        """Return the typical height of the glyphs in `spans`, in pixels, or 0 if there are none."""
        heights = np.concatenate([self._bottoms[left:right] - self._tops[left:right] for left, right in spans])
        return float(np.quantile(heights[heights > 0], THRESHOLDS.stem_quantile)) if (heights > 0).any() else 0

    def _is_glyph_sized(self, span: Span) -> bool:
        is_wide = span.right - span.left >= THRESHOLDS.min_glyph_width * self.height
        return bool(is_wide and self._get_span_height(span) >= THRESHOLDS.min_glyph_height * self.height)

    def _get_span_height(self, span: Span) -> int:
        return int(self._bottoms[span.left : span.right].max() - self._tops[span.left : span.right].min())
