"""Random layouts of synthetic text: crops of pages, and tightly cropped lines."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from random import Random

import numpy as np

from textsr.data.settings import RenderSettings
from textsr.data.synthetic.corpus import Corpus, TextKind, add_diacritics, add_minus_signs, convert_to_source_code
from textsr.data.synthetic.decorations import (
    draw_borders,
    draw_frame,
    draw_graphics,
    highlight_words,
    sample_log_uniform,
    warp_canvas,
)
from textsr.data.synthetic.fonts import FontLibrary, GlyphRasterizer
from textsr.data.synthetic.typesetting import (
    OVERSAMPLING_FACTOR,
    Canvas,
    CanvasBox,
    Plane,
    RegionStyle,
    Typesetter,
    compute_bounding_box,
)
from textsr.imaging.transforms import LINE_CONTEXT_PX

_TEXT_KINDS: list[TextKind] = ["prose", "numbers", "codes"]
_TABLE_COLUMN_KINDS: list[TextKind] = ["numbers", "numbers", "codes", "prose"]
_PAGE_FONT_SIZE_RANGES_PX = [(4, 5.5), (5.5, 10), (10, 24), (24, 72)]
_PAGE_FONT_SIZE_WEIGHTS = [11, 59, 24, 6]
_REGION_CONTENTS = ["prose", "table", "empty", "photograph", "graphics"]


@dataclass
class Scene:
    """A rendered canvas, with the attributes that its degradation depends on."""

    canvas: Canvas
    font_size_px: float  # the em size of the body text, in LR pixels
    window: tuple[int, int, int, int]  # the box that an input image would be cropped to, in LR pixels
    is_caption: bool = False  # the text is overlaid on video or a photograph, and not printed
    is_screen: bool = False  # the text is aligned with the LR pixel grid
    text: str | None = None  # set for a line


class SceneRenderer:
    """Renders random scenes with the fonts and the corpus of `settings`."""

    def __init__(self, settings: RenderSettings) -> None:
        self._fonts = FontLibrary(settings.fonts)
        self._corpus = Corpus(settings.corpus)
        self._monospaced_families = [
            family for family in self._fonts.families if GlyphRasterizer(family[0], 32).is_monospaced
        ]

    def render_page(self, height: int, width: int, random: Random) -> Scene:
        """Render a crop of a page, `height` by `width` LR pixels."""
        if random.random() > 0.025:
            return self._render_upright_page(height, width, random)
        quarter_turns = random.randint(1, 3)  # a network must also preserve sideways and upside-down text
        upright_size = (width, height) if quarter_turns % 2 else (height, width)
        scene = self._render_upright_page(*upright_size, random)
        canvas = Canvas(np.rot90(scene.canvas.planes, quarter_turns, (1, 2)))
        return replace(scene, canvas=canvas, window=(0, 0, width, height))

    def render_line(self, height: int, width: int, random: Random) -> Scene:
        """Render one line, cropped as a detector would. `height` and `width` include the padding of inference."""
        window_height = height - 2 * LINE_CONTEXT_PX - random.randrange(4)
        window_width = width - 2 * LINE_CONTEXT_PX - random.randrange(4)
        canvas = Canvas.from_lr_size(height, width)
        is_caption = random.random() < 0.65
        relative_font_size = random.choices([random.uniform(0.7, 1.15), random.uniform(0.45, 0.7)], [3, 1])[0]
        font_size_px = max(5.0, window_height * relative_font_size)
        is_screen = font_size_px > 8 and random.random() < 0.08
        kind = random.choices(_TEXT_KINDS, [78, 9, 13])[0]
        typesetter, words = self._sample_style(font_size_px, kind, random, is_caption=is_caption, is_screen=is_screen)
        em = typesetter.font_size_px
        left_margin, right_margin = (em * random.choice([0, 0.15, 0.4, 1.2]) * random.random() for _ in range(2))
        width_fraction = random.choice([1, 1, 1, random.uniform(0.15, 1)])
        max_width = (OVERSAMPLING_FACTOR * window_width - left_margin - right_margin) * width_fraction
        line = typesetter.layout_line(words, max_width) if random.random() > 0.03 else []
        if line:
            padding = OVERSAMPLING_FACTOR * LINE_CONTEXT_PX
            _, top, right, bottom = compute_bounding_box([glyph for word in line for glyph in word.glyphs])
            spare_height = OVERSAMPLING_FACTOR * window_height - (bottom - top)
            left, baseline = padding + left_margin, padding - top + spare_height * random.betavariate(3, 3)
            typesetter.draw_line(canvas, line, left, baseline)
            window_width = min(window_width, math.ceil((left_margin + right + right_margin) / OVERSAMPLING_FACTOR))
            for direction in (-1, 1):  # the lines above and below may be partly visible
                offset = direction * em * random.uniform(1.0, 1.3)
                if direction < 0:
                    visible_height = baseline + offset - padding
                else:
                    visible_height = padding + OVERSAMPLING_FACTOR * window_height - baseline - offset + 0.7 * em
                if visible_height < 0.25 * em and random.random() < 0.2:
                    adjacent_line = typesetter.layout_line(words, max_width)
                    typesetter.draw_line(canvas, adjacent_line, padding, baseline + offset, is_target=False)
            draw_borders(canvas, (left, baseline + top, left + right, baseline + bottom), em, random)
        if not is_screen and random.random() < 0.25:
            warp_canvas(canvas, random, scale_width=False, max_skew_degrees=0.6)
        window = (LINE_CONTEXT_PX, LINE_CONTEXT_PX, LINE_CONTEXT_PX + window_width, LINE_CONTEXT_PX + window_height)
        return Scene(canvas, font_size_px, window, is_caption, is_screen, " ".join(word.text for word in line))

    def _sample_words(self, kind: TextKind, random: Random) -> Iterator[str]:
        words = self._corpus.generate_words(kind, random)
        if kind == "numbers":
            return add_minus_signs(words, random) if random.random() < 0.4 else words
        transform = random.choices([None, convert_to_source_code, add_diacritics], [82, 11, 7])[0]
        return transform(words, random) if transform else words

    def render_text_block(self, height: int, width: int, font_size_px: float, random: Random) -> Scene:
        """Render a paragraph or a table that lies wholly inside the scene, so that its spans hold all of its text."""
        canvas = Canvas.from_lr_size(height, width)
        margin = OVERSAMPLING_FACTOR * font_size_px
        box = margin, margin, canvas.planes.shape[2] - margin, canvas.planes.shape[1] - margin
        draw_block = self._draw_table if random.random() < 0.25 else self._draw_paragraph
        draw_block(canvas, box, font_size_px, False, random)
        return Scene(canvas, font_size_px, (0, 0, width, height))

    def _sample_style(
        self, font_size_px: float, kind: TextKind, random: Random, *, is_caption: bool = False, is_screen: bool = False
    ) -> tuple[Typesetter, Iterator[str]]:
        """Return a typesetter for `font_size_px` LR pixels, and words of `kind` that suit its font."""
        words = self._sample_words(kind, random)
        first_words = [next(words) for _ in range(3)]
        characters = "".join(first_words)
        family = self._fonts.sample_family(random)
        # Source code, typewritten text and receipts are usually monospaced.
        prefers_monospace = "_" in characters or (not is_caption and random.random() < 0.1)
        if prefers_monospace and self._monospaced_families and random.random() < 0.75:
            family = random.choice(self._monospaced_families)
        if not family[0].characters.issuperset(characters):
            fallback_font = self._fonts.find_font(characters, random)
            family = [fallback_font] if fallback_font else family
        if is_screen:
            canvas_font_size = OVERSAMPLING_FACTOR * round(font_size_px)
        else:
            canvas_font_size = round(OVERSAMPLING_FACTOR * font_size_px)
        typesetter = Typesetter(family, canvas_font_size, random, is_caption=is_caption, is_screen=is_screen)
        return typesetter, chain(first_words, words)

    def _render_upright_page(self, height: int, width: int, random: Random) -> Scene:
        font_size_range = random.choices(_PAGE_FONT_SIZE_RANGES_PX, _PAGE_FONT_SIZE_WEIGHTS)[0]
        font_size_px = sample_log_uniform(random, *font_size_range)
        is_screen = 8 < font_size_px < 24 and random.random() < 0.25
        canvas = Canvas.from_lr_size(height, width)
        has_no_text = random.random() < 0.05
        content_weights = [0, 0, 5, 4, 1] if has_no_text else [66, 23, 4, 3, 4]
        for box in _sample_regions(canvas, OVERSAMPLING_FACTOR * font_size_px, random):
            size_factor = 1 if random.random() < 0.8 else sample_log_uniform(random, 0.85, 2.5)
            content = random.choices(_REGION_CONTENTS, content_weights)[0]
            if content == "photograph":
                canvas.fill_box(Plane.STYLE, box, RegionStyle.PHOTOGRAPH)
                continue
            if random.random() < (0.5 if content == "empty" else 0.1):
                canvas.fill_box(Plane.STYLE, box, random.choice([RegionStyle.SHADED, RegionStyle.INVERTED]))
            if content == "prose":
                self._draw_paragraph(canvas, box, font_size_px * size_factor, is_screen, random)
            elif content == "table":
                self._draw_table(canvas, box, font_size_px * size_factor, is_screen, random)
            elif content == "graphics":
                draw_graphics(canvas, box, random)
            if random.random() < 0.12:
                draw_frame(canvas, box, random)
        if not is_screen and random.random() < 0.4:
            warp_canvas(canvas, random)
        return Scene(
            canvas, font_size_px, (0, 0, width, height), is_caption=random.random() < 0.06, is_screen=is_screen
        )

    def _draw_paragraph(
        self, canvas: Canvas, box: CanvasBox, font_size_px: float, is_screen: bool, random: Random
    ) -> None:
        kind = random.choices(_TEXT_KINDS, [88, 5, 7])[0]
        typesetter, words = self._sample_style(font_size_px, kind, random, is_screen=is_screen)
        em = typesetter.font_size_px
        left, top, right, bottom = box
        height, width = canvas.planes.shape[1:]
        line_spacing = em * random.choices([random.uniform(1.02, 1.45), random.uniform(1.45, 2.4)], [5, 1])[0]
        baseline = top + em * random.uniform(0.95, 1.5)
        has_highlights = random.random() < 0.15
        while baseline + 0.3 * em < bottom and baseline - em < height:
            indent_em = random.uniform(0, 3) if left < 0 or random.random() < 0.15 else 0
            start = left + em * (0.2 + indent_em)
            end = min(right, width) if random.random() < 0.88 else random.uniform(start, right)
            line = typesetter.layout_line(words, end - start - 0.2 * em, allow_overflow=right > width)
            typesetter.draw_line(canvas, line, start, baseline)
            if line and has_highlights and random.random() < 0.45:
                highlight_words(canvas, line, start, baseline, em, random)
            if line and random.random() < 0.04:
                underline_top = baseline + em * random.uniform(0.08, 0.25)
                underline_right = start + compute_bounding_box(random.choice(line).glyphs)[2]
                underline = start, underline_top, underline_right, underline_top + max(1, 0.06 * em)
                canvas.fill_box(Plane.FOREGROUND, underline, 255)
            baseline += line_spacing

    def _draw_table(self, canvas: Canvas, box: CanvasBox, font_size_px: float, is_screen: bool, random: Random) -> None:
        typesetter, _ = self._sample_style(font_size_px, "numbers", random, is_screen=is_screen)
        em = typesetter.font_size_px
        left, top, right, bottom = box
        row_height = em * random.uniform(1.15, 2.1)
        row_tops = np.arange(top, bottom - row_height, row_height)
        rule_thickness = max(1, em * random.uniform(0.02, 0.12))
        rule_intensity = random.choice([255, 255, 150, 80])
        has_row_rules = random.random() < 0.5
        has_column_rules = random.random() < 0.35
        has_striped_rows = random.random() < 0.25
        for row_index, y in enumerate(row_tops):
            if has_striped_rows and row_index % 2:
                canvas.fill_box(Plane.STYLE, (left, y, right, y + row_height), RegionStyle.SHADED)
            if has_row_rules or random.random() < 0.1:
                canvas.fill_box(Plane.FOREGROUND, (left, y, right, y + rule_thickness), rule_intensity)
        while left < min(right - 2 * em, canvas.planes.shape[2]):
            column_width = min(em * random.uniform(3.5, 9), right - left)
            words = self._sample_words(random.choice(_TABLE_COLUMN_KINDS), random)
            alignment = random.choice([0, 0.5, 1])  # left, centered or right
            cell_padding = em * random.uniform(0.2, 0.6)
            max_width = column_width - 2 * cell_padding
            if has_column_rules:
                canvas.fill_box(Plane.FOREGROUND, (left, top, left + rule_thickness, bottom), rule_intensity)
            for y in row_tops:
                line = typesetter.layout_line(words, max_width)[: random.choice([0, 1, 1, 1, 2, 3, 3, 3])]
                if line:
                    spare_width = max_width - compute_bounding_box(line[-1].glyphs)[2]
                    start = left + cell_padding + alignment * spare_width
                    typesetter.draw_line(canvas, line, start, y + row_height / 2 + 0.33 * em)
            left += column_width


def _sample_regions(canvas: Canvas, em: float, random: Random) -> list[CanvasBox]:
    """Divide `canvas` into one to three boxes. They extend past its edges, because it is a crop of a larger page."""
    height, width = canvas.planes.shape[1:]
    left, top, right, bottom = -3 * em, -random.uniform(0.5, 2) * em, width + 3 * em, height + 2.5 * em
    boxes: list[CanvasBox] = []
    gap = em * random.uniform(0, 1.2)
    if random.random() < 0.35:
        split_y = random.uniform(0.1, 0.9) * height
        boxes.append((left, top, right, split_y))
        top = split_y + gap / 2
    if random.random() < 0.3:
        split_x = random.uniform(0.1, 0.9) * width
        boxes.append((left, top, split_x, bottom))
        left = split_x + gap
    return [*boxes, (left, top, right, bottom)]
