"""Every glyph of every font, rasterized once into a square coverage map."""

import io
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from textsr.data.synthetic.charset import ARCHAIC_UMLAUTS, GLYPHS, SPACE_CLASS

# The geometry of a cell, in its own pixels.
CELL_PX, ORIGIN_PX, BASELINE_PX, CAP_HEIGHT_PX, X_HEIGHT_PX = 64, 10, 45, 28, 20
_MAX_ADVANCE_PX = 52
_SMALL_CAPS_SCALE = 0.76

# `outline` and `small_caps` are drawn at the cell's size. The others are hinted at `pixel_size` and then upscaled, as
# on a screen (`antialiased`), a thermal printer (`bitmap`) or a dot-matrix printer (`dots`).
RasterStyle = Literal["outline", "small_caps", "antialiased", "bitmap", "dots"]


@dataclass(frozen=True)
class TrainingFont:
    font_bytes: bytes
    coverage: str  # the entries of GLYPHS that the font has
    family: str
    style: str
    group: str  # the kind of typeface, which decides how often it is sampled
    raster_style: RasterStyle = "outline"
    pixel_size: int = 100


def rasterize_font(font: TrainingFont) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Rasterize the glyphs that `font` has.

    Returns:
        The cells as (glyph, column, row), in the order of GLYPHS and without the missing ones; and for each entry of
        GLYPHS its advance, top and bottom in cell pixels. The advance of a missing glyph is 0.
    """
    pil_font = _load_font(font, font.pixel_size)
    # Blackletter capitals vary too much in height, and some Greek fonts have no Latin letters.
    reference, target_px = next(
        (letter, height_px)
        for letter, height_px in [("H", CAP_HEIGHT_PX), ("n", X_HEIGHT_PX), ("κ", X_HEIGHT_PX)]
        if letter in font.coverage and (letter, font.group) != ("H", "blackletter")
    )
    zoom = target_px / max(1, -pil_font.getbbox(reference, anchor="ls")[1])
    if font.raster_style in ("outline", "small_caps"):
        pil_font, zoom = pil_font.font_variant(size=pil_font.size * zoom), 1
    small_font = pil_font.font_variant(size=pil_font.size * _SMALL_CAPS_SCALE)

    cells, metrics = [np.zeros((CELL_PX, CELL_PX), np.uint8)], np.zeros((len(GLYPHS), 3), np.float32)
    metrics[SPACE_CLASS] = np.clip(pil_font.getlength(" ") * zoom, 8, 30), BASELINE_PX, BASELINE_PX - 1
    vowels = dict(zip(ARCHAIC_UMLAUTS.values(), "aou", strict=True))
    for index, character in enumerate(GLYPHS[SPACE_CLASS + 1 :], SPACE_CLASS + 1):
        is_archaic = font.group == "blackletter" and character in vowels
        lacks_long_s = font.group == "blackletter" and character == "ſ" and character not in font.coverage
        is_small = font.raster_style == "small_caps" and character.islower()
        drawn = (
            vowels[character] if is_archaic else "f" if lacks_long_s else character.upper() if is_small else character
        )
        if len(drawn) > 1 or drawn not in font.coverage or (font.raster_style == "small_caps" and drawn >= "\ue000"):
            continue
        cell, advance = _draw_glyph(small_font if is_small else pil_font, drawn, font.raster_style, zoom)
        if is_archaic:
            position = ORIGIN_PX + advance / 2, BASELINE_PX - X_HEIGHT_PX - 2
            ImageDraw.Draw(cell).text(position, "e", 255, pil_font.font_variant(size=pil_font.size * 0.5), anchor="ms")
        if lacks_long_s:
            _erase_crossbar(cell)
        if box := cell.getbbox():
            cells.append(np.asarray(cell).T)
            metrics[index] = min(max(advance, 4), _MAX_ADVANCE_PX), box[1], box[3]
    return np.stack(cells), metrics


def _load_font(font: TrainingFont, size: float) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(io.BytesIO(font.font_bytes), size, layout_engine=ImageFont.Layout.BASIC)


def _draw_glyph(
    pil_font: ImageFont.FreeTypeFont, character: str, raster_style: RasterStyle, zoom: float
) -> tuple[Image.Image, float]:
    """Return the cell of `character`, upscaled by `zoom`, and its advance."""
    mode = "1" if raster_style in ("bitmap", "dots") else "L"
    origin, baseline, side = (int(np.ceil(length / zoom)) for length in (ORIGIN_PX, BASELINE_PX, CELL_PX + 2 * zoom))
    image = Image.new("L", (side, side))
    canvas = ImageDraw.Draw(image)
    canvas.fontmode = mode
    try:
        canvas.text((origin, baseline), character, 255, pil_font, anchor="ls")
        advance = pil_font.getlength(character, mode) * zoom
    except OSError:  # FreeType rejects a few outlines
        return Image.new("L", (CELL_PX, CELL_PX)), 0
    if raster_style == "dots":
        dot = np.pad(np.ones((4, 4), np.uint8), 1)
        image = Image.fromarray(np.kron(np.asarray(image), dot).astype(np.uint8)).filter(ImageFilter.BoxBlur(0.5))
    left, top = origin - ORIGIN_PX / zoom, baseline - BASELINE_PX / zoom
    left, top, right, bottom = np.array([left, top, left + CELL_PX / zoom, top + CELL_PX / zoom]) * image.width / side
    return image.resize((CELL_PX, CELL_PX), Image.Resampling.BOX, (left, top, right, bottom)), advance


def _erase_crossbar(cell: Image.Image) -> None:
    """Turn an f into a long s, by erasing what lies right of its stem around the x-height."""
    stem_columns = np.flatnonzero(np.asarray(cell)[BASELINE_PX - X_HEIGHT_PX // 2] > 64)
    if len(stem_columns):
        cell.paste(0, (int(stem_columns[-1]) + 1, BASELINE_PX - X_HEIGHT_PX - 2, CELL_PX, BASELINE_PX))
