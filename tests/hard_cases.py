"""Seeded generators of images on which OCR easily loses text. The entry point is `generate_hard_case`."""

from collections.abc import Callable
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from support import FONT_PATHS

from textsr.imaging.transforms import Pixels

Color = tuple[int, int, int]
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
MONOSPACE_FONT = "DejaVuSansMono"

_SUBJECTS = [
    "The driver",
    "Our manager",
    "Each customer",
    "A new tenant",
    "The council",
    "Every student",
    "Her brother",
]
_VERBS = ["signed", "checked", "returned", "will collect", "asked about", "has paid for", "must weigh", "forgot"]
_OBJECTS = ["the parcel", "both copies", "the spare keys", "that report", "seven boxes", "the old engine", "a ticket"]
_ADVERBIALS = ["on Monday", "before noon", "last winter", "at the depot", "during lunch", "in the garden", "yesterday"]
_WORDS = ["Total", "Thanks", "Paid", "Notes", "Summary", "Budget", "Orders", "Methods", "Results", "Garden", "Travel"]
_IDENTIFIER_PARTS = ["row", "count", "max", "file", "total", "item", "size", "path", "user", "next", "key", "name"]


class HardCase(NamedTuple):
    image: Pixels
    text: str


class _StyledLine(NamedTuple):
    text: str
    font_size_px: int
    text_color: Color = BLACK
    panel_color: Color | None = None


def _generate_sentences(random: Random, count: int) -> list[str]:
    return [" ".join(map(random.choice, (_SUBJECTS, _VERBS, _OBJECTS, _ADVERBIALS))) + "." for _ in range(count)]


def _generate_amount(random: Random, signs: tuple[str, ...] = ("", "-")) -> str:
    return f"{random.choice(signs)}{random.uniform(1, 300):.{random.randint(1, 2)}f}"


def _choose_font(random: Random) -> str:
    return random.choice(["DejaVuSans", "DejaVuSans", "DejaVuSerif"])


def _render_lines(
    lines: list[_StyledLine],
    font_name: str,
    background_color: Color = WHITE,
    border_px: int = 12,
    *,
    antialias: bool = True,
) -> HardCase:
    """Render `lines` without supersampling, as in a screenshot."""
    fonts = [ImageFont.truetype(FONT_PATHS[font_name], line.font_size_px) for line in lines]
    width = max(font.getlength(line.text) for font, line in zip(fonts, lines, strict=True))
    heights = [round(1.6 * line.font_size_px) for line in lines]
    image = Image.new("RGB", (round(width) + 2 * border_px, sum(heights) + 2 * border_px), background_color)
    draw, top = ImageDraw.Draw(image), border_px
    draw.fontmode = "L" if antialias else "1"
    for line, font, height in zip(lines, fonts, heights, strict=True):
        if line.panel_color:
            draw.rectangle(
                (border_px - 4, top + 1, border_px + font.getlength(line.text) + 4, top + height - 2), line.panel_color
            )
        draw.text((border_px, top + height // 2), line.text, line.text_color, font, anchor="lm")
        top += height
    return HardCase(np.asarray(image), "\n".join(line.text for line in lines))


def _render_one_styled_line(random: Random, text_color: Color, panel_color: Color | None = None) -> HardCase:
    """Render four lines, one in `text_color` on `panel_color`. Only some font sizes need the network."""
    font_size_px = random.choice([12, 14, 17, 22, 30, 40])
    lines = [_StyledLine(text, font_size_px) for text in _generate_sentences(random, 4)]
    styled_index = random.randrange(4)
    lines[styled_index] = lines[styled_index]._replace(text_color=text_color, panel_color=panel_color)
    return _render_lines(lines, _choose_font(random))


def _render_short_line(random: Random) -> HardCase:
    font_size_px = random.randint(12, 32)
    texts = [random.choice(_WORDS), *_generate_sentences(random, 1)]
    random.shuffle(texts)
    return _render_lines(
        [_StyledLine(text, font_size_px) for text in texts], _choose_font(random), border_px=random.randint(2, 8)
    )


def _render_terminal(random: Random) -> HardCase:
    text_colors = [(220, 220, 220), (205, 0, 0), (0, 205, 0), (0, 0, 238), (205, 0, 205), (52, 101, 164)]
    font_size_px = random.randint(12, 18)
    lines = [
        _StyledLine(text, font_size_px, text_color)
        for text, text_color in zip(_generate_sentences(random, 4), random.sample(text_colors, 4), strict=True)
    ]
    return _render_lines(lines, MONOSPACE_FONT, random.choice([BLACK, (48, 10, 36), (30, 30, 30)]))


def _render_colored_line(random: Random) -> HardCase:
    return _render_one_styled_line(random, random.choice([(255, 165, 0), (240, 200, 0), (0, 200, 220), (120, 220, 90)]))


def _render_low_contrast_line(random: Random) -> HardCase:
    level = random.randint(160, 200)
    return _render_one_styled_line(random, (level, level, level))


def _render_highlighted_line(random: Random) -> HardCase:
    return _render_one_styled_line(
        random, BLACK, random.choice([(255, 80, 160), (255, 255, 0), (60, 200, 60), (150, 150, 150)])
    )


def _render_inverted_line(random: Random) -> HardCase:
    return _render_one_styled_line(random, WHITE, random.choice([BLACK, (10, 100, 215), (160, 20, 20)]))


def _render_small_print(random: Random) -> HardCase:
    large_size_px, small_size_px = random.randint(28, 40), random.randint(9, 11)
    return _render_lines(
        [
            _StyledLine(text, large_size_px if index < 4 else small_size_px)
            for index, text in enumerate(_generate_sentences(random, 6))
        ],
        _choose_font(random),
    )


def _render_large_heading(random: Random) -> HardCase:
    heading = _StyledLine(f"{random.choice(_WORDS)} {_generate_amount(random, ('',))}", random.randint(56, 90))
    font_size_px = random.randint(10, 13)
    return _render_lines(
        [heading, *(_StyledLine(text, font_size_px) for text in _generate_sentences(random, 6))], "DejaVuSans-Bold"
    )


def _render_ruled_table(random: Random) -> HardCase:
    font_size_px = random.randint(11, 16)
    rows = [[_generate_amount(random) for _ in range(4)] for _ in range(5)]
    cell_width, cell_height = 6 * font_size_px, round(1.7 * font_size_px)
    image = Image.new("L", (4 * cell_width + 20, 5 * cell_height + 20), 255)
    draw, font = ImageDraw.Draw(image), ImageFont.truetype(FONT_PATHS[_choose_font(random)], font_size_px)
    for row, cells in enumerate(rows):
        for column, cell in enumerate(cells):
            left, top = 10 + column * cell_width, 10 + row * cell_height
            draw.rectangle((left, top, left + cell_width, top + cell_height), outline=0)
            draw.text((left + cell_width - 4, top + cell_height // 2), cell, 0, font, anchor="rm")
    return HardCase(np.asarray(image), "\n".join(map(" ".join, rows)))


def _render_cropped_amount(random: Random, border_px: int) -> HardCase:
    image, text = _render_lines(
        [_StyledLine(_generate_amount(random, ("-",)), random.randint(11, 16))], _choose_font(random)
    )
    rows, columns = np.nonzero(image[..., 0] < 255)
    return HardCase(
        image[
            rows.min() - border_px : rows.max() + 1 + border_px,
            columns.min() - border_px : columns.max() + 1 + border_px,
        ],
        text,
    )


def _render_code(random: Random) -> HardCase:
    parameter, attribute, minuend, subtrahend, function = (
        "_".join(random.sample(_IDENTIFIER_PARTS, 2)) for _ in range(5)
    )
    texts = [
        f"def __call__(self, {parameter}, _{random.choice(_IDENTIFIER_PARTS)}=None):",
        f"    self.{attribute} = {minuend} - {subtrahend}",
        f"    return {function}({parameter}, -2)",
    ]
    text_color, background_color = random.choice([(BLACK, WHITE), ((212, 212, 212), (30, 30, 30))])
    font_size_px = random.randint(12, 16)
    return _render_lines(
        [_StyledLine(text, font_size_px, text_color) for text in texts],
        MONOSPACE_FONT,
        background_color,
        antialias=random.random() < 0.7,
    )


def _render_dot_leaders(random: Random) -> HardCase:
    font_size_px = random.randint(12, 16)
    entries = [(title, str(random.randint(10, 99))) for title in random.sample(_WORDS, 5)]
    image = Image.new("L", (24 * font_size_px, 9 * font_size_px + 20), 255)
    draw, font = ImageDraw.Draw(image), ImageFont.truetype(FONT_PATHS[_choose_font(random)], font_size_px)
    for row, (title, page_number) in enumerate(entries):
        dots = "." * int((19.5 * font_size_px - font.getlength(title)) / font.getlength("."))
        top = 10 + round(1.8 * font_size_px * row)
        draw.text((font_size_px, top), f"{title} {dots}", 0, font)
        draw.text((23 * font_size_px, top), page_number, 0, font, anchor="ra")
    return HardCase(np.asarray(image), "\n".join(map(" ".join, entries)))


def _render_dot_matrix(random: Random) -> HardCase:
    lines = [_StyledLine(f"{word.upper()} {_generate_amount(random)}", 12) for word in random.sample(_WORDS, 4)]
    bitmap, text = _render_lines(lines, MONOSPACE_FONT, border_px=4, antialias=False)
    pitch = random.randint(3, 5)
    dot = np.hypot(*np.mgrid[: 4 * pitch, : 4 * pitch] - 2 * pitch + 0.5) < 4 * pitch * random.uniform(0.36, 0.46)
    coverage = np.asarray(Image.fromarray(255 * np.kron(bitmap[..., 0] < 128, dot).astype(np.uint8)).reduce(4))
    noise = np.random.default_rng(random.getrandbits(32)).normal(0, 4, coverage.shape)
    return HardCase((232 - 0.7 * coverage + noise).clip(0, 255).astype(np.uint8), text)


def _render_fax(random: Random) -> HardCase:
    """Binarize a page at half the vertical resolution, and resample it to square pixels."""
    font_size_px = random.randint(24, 30)
    page, text = _render_lines(
        [_StyledLine(text, font_size_px) for text in _generate_sentences(random, 4)], _choose_font(random)
    )
    bilevel = Image.fromarray(page[..., 0]).reduce((1, 2)).point(lambda level: 255 * (level > 140))
    return HardCase(np.asarray(bilevel.resize(page.shape[1::-1], Image.Resampling.BICUBIC)), text)


# A key is part of the random seed, so renaming one changes its images.
CASE_GENERATORS: dict[str, Callable[[Random], HardCase]] = {
    "short-line": _render_short_line,
    "terminal": _render_terminal,
    "coloured": _render_colored_line,
    "pale": _render_low_contrast_line,
    "highlight": _render_highlighted_line,
    "inverted": _render_inverted_line,
    "small-print": _render_small_print,
    "big-heading": _render_large_heading,
    "ruled-table": _render_ruled_table,
    "tight": lambda random: _render_cropped_amount(random, 0),
    "cell": lambda random: _render_cropped_amount(random, random.randint(3, 8)),
    "code": _render_code,
    "dot-leaders": _render_dot_leaders,
    "dot-matrix": _render_dot_matrix,
    "fax": _render_fax,
}


def generate_hard_case(kind: str, seed: int) -> HardCase:
    """Return the image and reference text that the generator `kind` gives for `seed`."""
    return CASE_GENERATORS[kind](Random(f"{kind}/{seed}"))
