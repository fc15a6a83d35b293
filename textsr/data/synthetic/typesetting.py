"""Typesetting words on a canvas that stores the clean glyphs and the printed glyphs in separate planes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby, islice
from random import Random
from typing import NamedTuple, Self

import numpy as np

from textsr.data.synthetic.charset import KERNED_PAIRS
from textsr.data.synthetic.fonts import (
    Font,
    Glyph,
    GlyphRasterizer,
    render_dot_matrix,
    sample_font,
    simulate_typewriter,
)
from textsr.imaging.transforms import Pixels

OVERSAMPLING_FACTOR = 4  # canvas pixels per LR pixel
_MAX_SPAN_WIDTH_EM = 11  # longer lines are recorded as several spans, which a recognizer reads in parallel
_MAX_WORDS_PER_LINE = 60

CanvasBox = tuple[float, float, float, float]  # left, top, right, bottom, in canvas pixels


class Plane(IntEnum):
    """The planes of a canvas."""

    TARGET = 0  # the clean glyphs that a network should output
    FOREGROUND = 1  # everything that is printed, including rules and graphics
    STYLE = 2  # a `RegionStyle` for each pixel


class RegionStyle(IntEnum):
    """How the degradation pipeline composites a region."""

    PLAIN = 0
    SHADED = 1
    INVERTED = 2
    PHOTOGRAPH = 3
    LOW_CONTRAST = 4  # a plain background with a lighter foreground


class TextSpan(NamedTuple):
    """Whole words on one line, and their bounding box in canvas pixels."""

    text: str
    left: float
    top: float
    right: float
    bottom: float


@dataclass
class Canvas:
    """An oversampled image before degradation, and the text on it."""

    planes: Pixels  # (3, height, width), indexed by `Plane`
    spans: list[TextSpan] = field(default_factory=list)

    @classmethod
    def from_lr_size(cls, height: int, width: int) -> Self:
        """Create a blank canvas for an LR image of `height` by `width` pixels."""
        return cls(np.zeros((len(Plane), OVERSAMPLING_FACTOR * height, OVERSAMPLING_FACTOR * width), np.uint8))

    def fill_box(self, plane: Plane, box: CanvasBox, value: int) -> None:
        """Set the pixels of `plane` inside `box` to `value`."""
        left, top, right, bottom = (max(0, round(edge)) for edge in box)
        self.planes[plane, top:bottom, left:right] = value

    def draw_glyph(self, plane: Plane, glyph: Glyph, x: int, y: int) -> None:
        """Draw `glyph` on `plane` with its origin at (`x`, `y`), clipped to the canvas."""
        left, top = x + glyph.left, y + glyph.top
        height, width = glyph.coverage.shape
        clipped_left, clipped_top = max(left, 0), max(top, 0)
        region = self.planes[plane, clipped_top : max(top + height, 0), clipped_left : max(left + width, 0)]
        if region.size:
            coverage = glyph.coverage[clipped_top - top :, clipped_left - left :][: region.shape[0], : region.shape[1]]
            np.maximum(region, coverage, out=region)


class PositionedGlyph(NamedTuple):
    """A glyph and its position in a line."""

    character: str
    rasterizer: GlyphRasterizer
    glyph: Glyph
    x: float
    baseline_shift: float  # positive is up


class TypesetWord(NamedTuple):
    """A word after case conversion, and its glyphs."""

    text: str
    glyphs: list[PositionedGlyph]


class _DotMatrix(NamedTuple):
    dots_per_em: int
    relative_radius: float  # as a fraction of the dot pitch


class Typesetter:
    """One random typographic style: font, letter case, spacing and print defects.

    Args:
        family: The fonts to choose from.
        font_size_px: The em size in canvas pixels.
        random: The source of the style and of the variation between glyphs.
        is_caption: Whether the text is overlaid on video or a photograph.
        is_screen: Whether the text is hinted to the LR pixel grid, as on a display.
    """

    def __init__(
        self, family: list[Font], font_size_px: float, random: Random, *, is_caption: bool, is_screen: bool
    ) -> None:
        self.font_size_px = font_size_px
        self._random = random
        self._family = family
        self._is_screen = is_screen
        self._rasterizers: dict[tuple[Font, float], GlyphRasterizer] = {}
        self._dot_matrix_glyphs: dict[tuple[GlyphRasterizer, str, bool], Glyph] = {}
        is_printed = not (is_caption or is_screen)
        self._is_antialiased = font_size_px < 11 * OVERSAMPLING_FACTOR or random.random() < 0.75
        self._font = random.choice(family) if is_caption else sample_font(family, random)
        case_weights = [4, 4, 2, 0.3] if is_caption else [16, 2, 2, 0.5]
        self._letter_case = random.choices(["unchanged", "upper", "title", "small_caps"], case_weights)[0]
        tracking_em = random.choices([0, random.uniform(-0.045, 0.04), random.uniform(0.04, 0.2)], [5, 4, 0.7])[0]
        self._tracking_px = font_size_px * tracking_em
        self._has_ligatures = abs(tracking_em) < 0.02 and not is_screen and random.random() < 0.4
        self._is_uneven = is_printed and random.random() < 0.2  # baseline jitter and varying intensity
        rasterizer = self._get_rasterizer(self._font, font_size_px)
        self._is_monospaced = rasterizer.is_monospaced
        self._is_typewritten = is_printed and random.random() < (0.4 if self._is_monospaced else 0.03)
        self._dot_matrix = None
        has_visible_dots = font_size_px > 9 * OVERSAMPLING_FACTOR
        if is_printed and has_visible_dots and random.random() < (0.3 if self._is_monospaced else 0.02):
            self._dot_matrix = _DotMatrix(random.randint(10, 14), random.uniform(0.38, 0.62))
        self._kerning_px = 0.0 if self._is_monospaced else font_size_px * random.choice([0, 0.05, 0.08])
        self._space_px = max(rasterizer.get_glyph(" ").advance, 0.22 * font_size_px) + 2 * max(self._tracking_px, 0)

    def layout_line(self, words: Iterator[str], max_width: float, allow_overflow: bool = False) -> list[TypesetWord]:
        """Consume `words` until a line of `max_width` is full. With `allow_overflow`, the last word may exceed it."""
        space_factor = self._random.choices([1, self._random.uniform(0.8, 2.2)], [3, 2])[0]
        line: list[TypesetWord] = []
        x = 0.0
        for word in islice(words, _MAX_WORDS_PER_LINE):
            (text, glyphs), width = self._layout_word(word)
            fits_line = allow_overflow or x + width <= max_width
            if x > max_width or (line and not fits_line):
                break
            if glyphs and fits_line:
                line.append(TypesetWord(text, [glyph._replace(x=glyph.x + x) for glyph in glyphs]))
                x += width + self._space_px * space_factor
        return line

    def draw_line(
        self, canvas: Canvas, line: list[TypesetWord], left: float, baseline: float, *, is_target: bool = True
    ) -> None:
        """Draw `line` on `canvas`. If `is_target` is false, it is omitted from the target plane and from the spans."""
        grid_px = OVERSAMPLING_FACTOR if self._is_screen else 1
        for word in line:
            for positioned in word.glyphs:
                x = grid_px * round((left + positioned.x) / grid_px)
                y = grid_px * round((baseline - positioned.baseline_shift) / grid_px)
                if is_target:
                    clean_glyph = self._get_dot_matrix_glyph(positioned, connect_dots=True) or positioned.glyph
                    canvas.draw_glyph(Plane.TARGET, clean_glyph, x, y)
                canvas.draw_glyph(Plane.FOREGROUND, self._render_printed_glyph(positioned), x, y)
        if is_target:
            self._record_spans(canvas, line, left, baseline)

    def _record_spans(self, canvas: Canvas, line: list[TypesetWord], left: float, baseline: float) -> None:
        """Add the words of `line` that are entirely inside `canvas` to its spans."""
        height, width = canvas.planes.shape[1:]
        word_spans = []
        for word in line:
            x0, y0, x1, y1 = compute_bounding_box(word.glyphs)
            if left + x0 >= 0 and left + x1 <= width:
                word_spans.append(TextSpan(word.text, left + x0, baseline + y0, left + x1, baseline + y1))
        max_span_width = _MAX_SPAN_WIDTH_EM * self.font_size_px
        for _, spans in groupby(word_spans, lambda span: (span.right - word_spans[0].left) // max_span_width):
            texts, lefts, tops, rights, bottoms = zip(*spans, strict=True)
            if min(tops) >= 0 and max(bottoms) <= height:
                canvas.spans.append(TextSpan(" ".join(texts), min(lefts), min(tops), max(rights), max(bottoms)))

    def _get_rasterizer(self, font: Font, font_size_px: float, *, antialias: bool = True) -> GlyphRasterizer:
        if (font, font_size_px) not in self._rasterizers:
            antialias = antialias and (self._is_antialiased or font_size_px == self.font_size_px)
            self._rasterizers[font, font_size_px] = GlyphRasterizer(font, font_size_px, antialias)
        return self._rasterizers[font, font_size_px]

    def _layout_word(self, word: str) -> tuple[TypesetWord, float]:
        """Return `word` with its glyphs positioned from x = 0, and its width."""
        random = self._random
        font = random.choice(self._family) if random.random() < 0.05 else self._font
        word = {"upper": word.upper(), "title": word[:1].upper() + word[1:]}.get(self._letter_case, word)
        word = "".join(character for character in word if character in font.characters)
        characters = word
        if self._has_ligatures and not self._is_monospaced and {"ﬁ", "ﬂ"} <= font.characters:
            characters = word.replace("fi", "ﬁ").replace("fl", "ﬂ")
        is_small_caps = self._letter_case == "small_caps"
        glyphs, x, previous_character = [], 0.0, " "
        for character in characters:
            font_size_px = self.font_size_px
            if is_small_caps and character.islower() and character.upper() in font.characters:
                character = character.upper()
                if not self._is_screen:
                    font_size_px = round(0.76 * font_size_px)
            rasterizer = self._get_rasterizer(font, font_size_px)
            if previous_character + character in KERNED_PAIRS:
                x -= self._kerning_px
            baseline_shift = random.gauss(0, 0.015 * font_size_px) if self._is_uneven else 0
            glyph = rasterizer.get_glyph(character)
            glyphs.append(PositionedGlyph(character, rasterizer, glyph, x, baseline_shift))
            x += glyph.advance + self._tracking_px
            previous_character = character
        return TypesetWord(word.upper() if is_small_caps else word, glyphs), x

    def _get_dot_matrix_glyph(self, positioned: PositionedGlyph, *, connect_dots: bool) -> Glyph | None:
        if not self._dot_matrix:
            return None
        rasterizer, character = positioned.rasterizer, positioned.character
        key = rasterizer, character, connect_dots
        if key not in self._dot_matrix_glyphs:
            dots_per_em, relative_radius = self._dot_matrix
            bitmap = self._get_rasterizer(rasterizer.font, dots_per_em, antialias=False).get_glyph(character)
            pitch_px = rasterizer.font_size_px / dots_per_em
            self._dot_matrix_glyphs[key] = render_dot_matrix(
                bitmap, pitch_px, 0.5 if connect_dots else relative_radius, connect_dots=connect_dots
            )
        return self._dot_matrix_glyphs[key]

    def _render_printed_glyph(self, positioned: PositionedGlyph) -> Glyph:
        glyph = positioned.glyph
        if dot_matrix_glyph := self._get_dot_matrix_glyph(positioned, connect_dots=False):
            return dot_matrix_glyph
        if self._is_typewritten:
            return simulate_typewriter(glyph, self.font_size_px, self._random)
        if self._is_screen:  # hinted at the LR size, as a display renders it
            factor, rasterizer = OVERSAMPLING_FACTOR, positioned.rasterizer
            lr_rasterizer = self._get_rasterizer(rasterizer.font, rasterizer.font_size_px / factor)
            lr_glyph = lr_rasterizer.get_glyph(positioned.character)
            coverage = lr_glyph.coverage.repeat(factor, 0).repeat(factor, 1)
            return Glyph(coverage, lr_glyph.left * factor, lr_glyph.top * factor, 0)
        if self._is_uneven:
            return glyph._replace(coverage=(glyph.coverage * self._random.uniform(0.65, 1)).astype(np.uint8))
        return glyph


def compute_bounding_box(glyphs: list[PositionedGlyph]) -> CanvasBox:
    """Return the bounding box of `glyphs`, relative to the start of their line's baseline."""
    return (
        min(positioned.x + positioned.glyph.left for positioned in glyphs),
        min(positioned.glyph.top for positioned in glyphs),
        max(positioned.x + positioned.glyph.left + positioned.glyph.coverage.shape[1] for positioned in glyphs),
        max(positioned.glyph.top + positioned.glyph.coverage.shape[0] for positioned in glyphs),
    )
