"""Seeded tables and multi-column pages at any skew and orientation, with the position of every cell and line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, groupby, islice
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.fonts import list_bundled_fonts
from textsr.imaging.transforms import Pixels
from textsr.layout.frame import Frame, Matrix, transform_points
from textsr.reader.results import PageText, Word

MAX_SKEW_DEGREES = 15
_SUPERSAMPLING = 3
_FONT_NAMES = ("DejaVuSans", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "DejaVuSans-Bold")


class Cell(NamedTuple):
    """A table cell, or a line of prose."""

    text: str
    box: tuple[float, float, float, float]  # on the canvas, before rotation


@dataclass(frozen=True)
class GeneratedPage:
    image: Pixels
    rows: list[list[Cell]]  # in reading order; a line of prose is a row of one cell
    to_canvas: Matrix

    def locate_word(self, word: Word) -> tuple[int, int] | None:
        """Return the row and column indices of the cell that holds the center of `word`."""
        x, y = transform_points(self.to_canvas, np.reshape(word.box, (2, 2)).mean(0))
        for row_index, row in enumerate(self.rows):
            for column_index, (_, (left, top, right, bottom)) in enumerate(row):
                if left <= x < right and top <= y < bottom:
                    return row_index, column_index
        return None

    def locate_cells(self, words: Sequence[Word]) -> list[tuple[int, int]]:
        return [position for position, _ in groupby(filter(None, map(self.locate_word, words)))]

    def count_whole_rows(self, result: PageText) -> int:
        """A row is whole if one line of `result` has a word in each of its cells, in order, and in no other row."""
        lines = [self.locate_cells(line.words) for line in result.lines]
        return sum([(index, column) for column in range(len(row))] in lines for index, row in enumerate(self.rows))

    def count_exact_rows(self, result: PageText) -> int:
        texts = {line.text for line in result.lines}
        return sum(" ".join(cell.text for cell in row) in texts for row in self.rows)

    def is_in_order(self, result: PageText) -> bool:
        """Whether every row appears in `result` once, in its position."""
        row_indices = [index for index, _ in groupby(row for row, _ in self.locate_cells(result.words))]
        return row_indices == list(range(len(self.rows)))


@cache
def _get_corpus() -> Corpus:
    return Corpus()


def _generate_words(random: Random) -> Iterator[str]:
    words = _get_corpus().generate_words("prose", random)
    return (word for word in words if word.isascii() and word.rstrip(".,").isalpha() and len(word) < 11)


def _choose_font(random: Random) -> ImageFont.FreeTypeFont:
    paths = {path.stem: path for path in list_bundled_fonts()}
    return ImageFont.truetype(paths[random.choice(_FONT_NAMES)], _SUPERSAMPLING * random.randint(11, 16))


def _scan_canvas(canvas: Image.Image, rows: list[list[Cell]], random: Random) -> GeneratedPage:
    """Rotate, downscale and add noise. A quarter of the pages have no skew."""
    angle_degrees = 90 * random.randrange(4) + random.uniform(-1, 1) * MAX_SKEW_DEGREES * (random.random() < 0.75)
    frame = Frame.from_angle(np.asarray(canvas), angle_degrees)
    image = np.asarray(Image.fromarray(frame.warp_image(np.asarray(canvas))).reduce(_SUPERSAMPLING), float)
    foreground, background = random.uniform(0, 60), random.uniform(215, 255)
    noise = np.random.default_rng(random.getrandbits(32)).normal(0, random.uniform(0, 4), image.shape)
    pixels = (foreground + image / 255 * (background - foreground) + noise).clip(0, 255).astype(np.uint8)
    return GeneratedPage(pixels, rows, frame.to_page @ np.diag([_SUPERSAMPLING, _SUPERSAMPLING, 1]))


def _generate_cell_text(kind: str, words: Iterator[str], random: Random) -> str:
    if kind == "dashes" and random.random() < 0.3:
        return "-"
    if kind in ("digits", "dashes"):
        return str(random.randrange(10))
    if kind == "amounts":
        return f"{random.randrange(1, 10 ** random.randint(1, 3))}.{random.randrange(100):02}"
    word_count = 1 if kind == "labels" else random.randint(2, 4)
    return " ".join(
        word.rstrip(".,") for word in islice((word for word in words if len(word) > 2), word_count)
    ).capitalize()


def generate_table(seed: int) -> GeneratedPage:
    """A grid of digits, or labels and text beside digits, dashes and amounts; with no, horizontal or all rules."""
    random = Random(seed)
    font, words = _choose_font(random), _generate_words(random)
    numeric_kinds = random.choices(("digits", "dashes", "amounts"), k=random.randint(1, 4))
    column_kinds = random.choice(
        (
            ["digits"] * random.randint(3, 6),
            ["labels", *numeric_kinds],
            ["labels", *numeric_kinds],
            ["text", "text", numeric_kinds[0]],
        )
    )
    texts = [[_generate_cell_text(kind, words, random) for kind in column_kinds] for _ in range(random.randint(4, 8))]
    if column_kinds[0] != "digits" and random.random() < 0.6:
        texts.insert(0, [_generate_cell_text("labels", words, random) for _ in column_kinds])
    em, rules = font.size, random.choice(("none", "none", "horizontal", "all"))
    pitch, padding = em * random.uniform(1.25 if rules == "none" else 1.6, 2.2), em * random.uniform(0.7, 1.8)
    widths = [max(map(font.getlength, column)) + 2 * padding for column in zip(*texts, strict=True)]
    xs, ys = list(accumulate(widths, initial=em)), [em + index * pitch for index in range(len(texts) + 1)]
    canvas = Image.new("L", (round(xs[-1] + em), round(ys[-1] + em)), 255)
    draw, rows = ImageDraw.Draw(canvas), []
    anchors = ["l" if kind in ("labels", "text") else random.choice("lmr") for kind in column_kinds]
    for row, top in zip(texts, ys, strict=False):
        rows.append([Cell(text, (xs[index], top, xs[index + 1], top + pitch)) for index, text in enumerate(row)])
        for (text, (left, _, right, _)), anchor in zip(rows[-1], anchors, strict=True):
            x = {"l": left + padding, "m": (left + right) / 2, "r": right - padding}[anchor]
            draw.text((x, top + pitch / 2), text, 0, font, f"{anchor}m")
    for y in ys if rules != "none" else ():
        draw.line((xs[0], y, xs[-1], y), 0, _SUPERSAMPLING)
    for x in xs if rules == "all" else ():
        draw.line((x, ys[0], x, ys[-1]), 0, _SUPERSAMPLING)
    return _scan_canvas(canvas, rows, random)


def _wrap_words(words: Iterator[str], font: ImageFont.FreeTypeFont, width: float) -> Iterator[list[str]]:
    line: list[str] = []
    for word in words:
        if font.getlength(" ".join([*line, word])) > width:
            yield line
            line = []
        line.append(word)


def generate_columns(seed: int) -> GeneratedPage:
    """One to four columns, justified or ragged, with or without a title, rules and a short last column."""
    random = Random(seed)
    font, words, column_count = _choose_font(random), _generate_words(random), random.randint(1, 4)
    em, line_count = font.size, random.randint(6, 11)
    width, gutter, pitch = (em * random.uniform(*limits) for limits in ((12, 17), (1.2, 2.5), (1.15, 1.55)))
    is_justified, has_rules, has_title = (random.random() < probability for probability in (0.6, 0.3, 0.5))
    first_top, canvas_width = em * (4 if has_title else 1), round(2 * em + column_count * (width + gutter) - gutter)
    canvas = Image.new("L", (canvas_width, round(first_top + line_count * pitch + em)), 255)
    draw, rows = ImageDraw.Draw(canvas), []
    if has_title:
        title_font = font.font_variant(size=1.4 * em)
        title = " ".join(
            next(_wrap_words(words, title_font, max(width, random.uniform(0.4, 0.9) * canvas_width)))
        ).title()
        draw.text((canvas_width / 2, 2 * em), title, 0, title_font, "mm")
        rows.append([Cell(title, (0, 0, canvas_width, 3.5 * em))])
    lines = _wrap_words(words, font, width)
    for column_index in range(column_count):
        left = em + column_index * (width + gutter)
        if has_rules and column_index:
            draw.line((left - gutter / 2, first_top, left - gutter / 2, canvas.height - em), 0, _SUPERSAMPLING)
        is_last = column_index == column_count - 1
        for line_index, line in enumerate(islice(lines, random.randint(3, line_count) if is_last else line_count)):
            top, lengths = first_top + line_index * pitch, [font.getlength(word) for word in line]
            space = (
                min(1.2 * em, (width - sum(lengths)) / max(1, len(line) - 1)) if is_justified else font.getlength(" ")
            )
            for word, x in zip(line, accumulate((length + space for length in lengths), initial=left), strict=False):
                draw.text((x, top + pitch / 2), word, 0, font, "lm")
            rows.append([Cell(" ".join(line), (left, top, left + width, top + pitch))])
    return _scan_canvas(canvas, rows, random)
