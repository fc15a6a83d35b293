"""Font files grouped by family, their rasterized glyphs, and the glyph effects of impact printers."""

import importlib.util
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from fontTools.ttLib import TTFont, TTLibError
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from textsr.errors import TextsrError
from textsr.imaging.transforms import Pixels

FONT_SUFFIXES = {".ttf", ".otf", ".ttc"}
_ITALIC_STYLE = re.compile("italic|oblique", re.IGNORECASE)
_REGULAR_STYLE = re.compile("regular|book|roman|normal|medium", re.IGNORECASE)
_MAX_FONT_SEARCH_ATTEMPTS = 40
_DOT_SUPERSAMPLING_FACTOR = 2  # antialiases the dots of a dot-matrix glyph


@dataclass(frozen=True)
class Font:
    """A font file and the name of its style, such as "Bold Italic"."""

    path: Path
    style: str

    @property
    def characters(self) -> frozenset[str]:
        """The characters that the font has glyphs for."""
        return _load_characters(self.path)

    @property
    def sampling_weight(self) -> float:
        """The relative frequency of the style within a family. Most printed text is upright and regular."""
        if _ITALIC_STYLE.search(self.style):
            return 0.6
        return 4.0 if _REGULAR_STYLE.fullmatch(self.style) else 1.5


@cache
def _load_characters(path: Path) -> frozenset[str]:
    try:
        with TTFont(path, lazy=True, fontNumber=0) as font:
            return frozenset(map(chr, font.getBestCmap() or ())) | {" "}
    except TTLibError as error:
        raise TextsrError(f"{path} is not a usable font: {error}") from error


def list_bundled_fonts() -> list[Path]:
    """Return the files of the DejaVu and STIX text fonts that Matplotlib installs."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    directory = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf"
    paths = [*directory.glob("DejaVu*.ttf"), *directory.glob("STIXGeneral*.ttf")]
    return sorted(path for path in paths if "Display" not in path.name)


class FontLibrary:
    """The font families to sample from. Each is equally likely, however many styles it has.

    Args:
        locations: Font files or directories; by default, the bundled fonts. Listing one twice doubles its probability.

    Raises:
        TextsrError: A location contains no font, or an invalid one.
    """

    def __init__(self, locations: Sequence[Path] = ()) -> None:
        paths_by_location = [_find_font_files(location) for location in locations] or [list_bundled_fonts()]
        self.families = [family for paths in paths_by_location for family in _group_by_family(paths)]

    def sample_family(self, random: Random) -> list[Font]:
        """Return the fonts of a random family."""
        return random.choice(self.families)

    def find_font(self, text: str, random: Random) -> Font | None:
        """Return a font that has every character of `text`, or None if rejection sampling finds none."""
        fonts = (sample_font(self.sample_family(random), random) for _ in range(_MAX_FONT_SEARCH_ATTEMPTS))
        return next((font for font in fonts if font.characters.issuperset(text)), None)


def sample_font(family: list[Font], random: Random) -> Font:
    """Return a font of `family`, weighted by `Font.sampling_weight`."""
    return random.choices(family, [font.sampling_weight for font in family])[0]


def _find_font_files(location: Path) -> list[Path]:
    candidates = [location] if location.is_file() else location.rglob("*")
    paths = sorted(path for path in candidates if path.suffix.lower() in FONT_SUFFIXES)
    if not paths:
        raise TextsrError(f"No .ttf, .otf or .ttc font found at {location}.")
    return paths


def _group_by_family(paths: list[Path]) -> list[list[Font]]:
    families: dict[str, list[Font]] = defaultdict(list)
    for path in paths:
        try:
            family_name, style = ImageFont.truetype(path, 16).getname()
        except OSError as error:
            raise TextsrError(f"{path} is not a usable font: {error}") from error
        families[family_name or path.stem].append(Font(path, style or ""))
    return list(families.values())


class Glyph(NamedTuple):
    """A rasterized character. Offsets are in pixels from its origin on the baseline."""

    coverage: Pixels
    left: int
    top: int  # negative above the baseline
    advance: float


class GlyphRasterizer:
    """Rasterizes and caches the glyphs of `font` at an em size of `font_size_px`."""

    def __init__(self, font: Font, font_size_px: float, antialias: bool = True) -> None:
        self.font = font
        self.font_size_px = font_size_px
        self._mode = "L" if antialias else "1"
        self._pillow_font = ImageFont.truetype(font.path, font_size_px, layout_engine=ImageFont.Layout.BASIC)
        self._glyphs: dict[str, Glyph] = {}

    @property
    def is_monospaced(self) -> bool:
        """Whether a narrow and a wide letter have the same advance."""
        return self.get_glyph("i").advance == self.get_glyph("m").advance

    def get_glyph(self, character: str) -> Glyph:
        """Return the glyph of `character`."""
        if character not in self._glyphs:
            mask, (left, top) = self._pillow_font.getmask2(character, self._mode, anchor="ls")
            coverage = np.asarray(Image.Image()._new(mask)) if all(mask.size) else np.zeros((0, 0), np.uint8)
            self._glyphs[character] = Glyph(coverage, left, top, self._pillow_font.getlength(character, self._mode))
        return self._glyphs[character]


def render_dot_matrix(bitmap: Glyph, pitch_px: float, relative_radius: float, *, connect_dots: bool) -> Glyph:
    """Draw a dot for each set pixel of `bitmap`, as a dot-matrix printer does.

    Args:
        bitmap: A small glyph without antialiasing.
        pitch_px: The distance between dots.
        relative_radius: The radius of a dot, as a fraction of `pitch_px`.
        connect_dots: Whether to join adjacent dots into continuous strokes, for the clean target.
    """
    dots = {(int(column), int(row)) for row, column in np.argwhere(bitmap.coverage > 127)}
    if not dots:
        return bitmap._replace(coverage=np.zeros((0, 0), np.uint8))
    step = _DOT_SUPERSAMPLING_FACTOR * pitch_px
    radius = step * relative_radius
    row_count, column_count = bitmap.coverage.shape
    image = Image.new("L", (round((column_count + 1) * step), round((row_count + 1) * step)))
    draw = ImageDraw.Draw(image)
    for column, row in dots:
        x, y = (column + 1) * step, (row + 1) * step
        draw.ellipse((x - radius, y - radius, x + radius - 1, y + radius - 1), 255)
        if not connect_dots:
            continue
        for dx, dy in ((1, 0), (0, 1), (1, 1), (-1, 1)):
            is_redundant_diagonal = dx and dy and ((column + dx, row) in dots or (column, row + dy) in dots)
            if (column + dx, row + dy) in dots and not is_redundant_diagonal:
                draw.line((x, y, x + dx * step, y + dy * step), 255, round(2 * radius))
    left, top = (round((offset - 0.5) * pitch_px) for offset in (bitmap.left, bitmap.top))
    return Glyph(np.asarray(image.reduce(_DOT_SUPERSAMPLING_FACTOR)), left, top, 0)


def simulate_typewriter(glyph: Glyph, font_size_px: float, random: Random) -> Glyph:
    """Return `glyph` with a typewriter's defects: an intensity gradient, and sometimes filled counters."""
    if not glyph.coverage.size:
        return glyph
    coverage = glyph.coverage.astype(np.float32)
    if random.random() < 0.35:
        blur = ImageFilter.GaussianBlur(font_size_px * random.uniform(0.03, 0.09))
        dilated = (np.asarray(Image.fromarray(glyph.coverage).filter(blur)) - np.float32(random.uniform(50, 90))) * 6
        coverage = np.maximum(coverage, dilated.clip(0, random.uniform(130, 255)))
    axis = random.randrange(2)
    intensity = np.linspace(random.uniform(0.45, 1.2), random.uniform(0.45, 1.2), coverage.shape[axis]).clip(max=1)
    return glyph._replace(coverage=(coverage * np.expand_dims(intensity, 1 - axis)).astype(np.uint8))
