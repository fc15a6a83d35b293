#!/usr/bin/env python
"""Select, subset and group the training fonts. Usage: prepare_fonts.py PACKAGE_DIRECTORY ASSET_DIRECTORY."""

import io
import json
import re
import string
import sys
import tarfile
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import uharfbuzz as hb
from fontTools.ttLib import TTFont, TTLibError, newTable
from fontTools.ttLib.tables._c_m_a_p import CmapSubtable
from PIL import Image, ImageDraw, ImageFont

from textsr.data.synthetic.charset import CLASSES, LIGATURES
from textsr.data.synthetic.lines.assets import FONT_INDEX, FONTS_FILE

# Fonts whose glyphs are not what their code points say, or are too thin to survive downscaling.
EXCLUDED_NAMES = re.compile(
    r"thin|hair|extra-?light|ultra-?light|math|symbol(?!a)|D050000L|initial|keyboard|LinBiolinum_K|LinLibertine_I\."
    r"|(?-i:SC|Sc(?!h))|outline|OCRB[EFX]|STIX(?!General|TwoText)|cmunci|cmunui|caps|orn|dings|icon|awesome|emoji|swash"
    r"|shadow|marlett|sc[0-9a-z]{2}\.|uncial|devanagari",
    re.IGNORECASE,
)
# Math fonts whose Fraktur alphabets are distinct designs. They add variety to the few blackletter text fonts.
MATH_FRAKTUR_NAMES = re.compile(
    r"texgyre(termes|pagella|schola)-math|latinmodern-math|STIXTwoMath|XITSMath-Regular|Asana-Math|KpMath-Regular"
    r"|LibertinusMath|Garamond-Math|Erewhon-Math\.",
)
GROUP_PATTERNS = {
    "blackletter": r"unifraktur|blankenburg|gamaliel|yfonts",
    "typewriter": r"typewriter|special-elite|courier|NimbusMono|cursor|FreeMono|cmunt[bt]|cmunbt",
    "greek": r"gfs-(porson|didot|olga|baskerville|bodoni-classic|solomos|gazis)|theano",
    "common": r"fonts-(croscore|crosextra|liberation|oldstandard|texgyre|urw-base35|wine)|dejavu-core|cmun(rm|ti|bx)",
}
SIGNATURE_CHARACTERS = "ABEGRHKN2358abdeghnqrt"
MIN_CORRELATION = 0.42  # with the mean glyph shapes; lower values are symbol fonts or decorative ones
MAX_STYLES = 4  # the plainest of a family, before a sample of the others


def read_font(path: Path) -> bytes:
    if path.suffix != ".woff":
        return path.read_bytes()
    font, buffer = TTFont(path), io.BytesIO()
    font.flavor = None
    font.save(buffer)
    return buffer.getvalue()


def map_text_glyphs(font: hb.Font) -> dict[str, int]:
    """Return the glyph ids of the classes, and of the ligatures that shaping gives."""
    glyph_ids = {character: font.get_nominal_glyph(ord(character)) for character in CLASSES[1:]}
    for pair, code_point in LIGATURES.items():
        buffer = hb.Buffer()
        buffer.add_str(pair)
        buffer.guess_segment_properties()
        hb.shape(font, buffer, {"liga": True, "dlig": True, "hlig": True})
        if len(buffer.glyph_infos) == 1:
            glyph_ids[code_point] = buffer.glyph_infos[0].codepoint
    return {character: glyph_id for character, glyph_id in glyph_ids.items() if glyph_id}


def map_math_fraktur_glyphs(font: hb.Font, weight: str) -> dict[str, int]:
    """Return the glyph ids of a math font's Fraktur alphabet as those of the ASCII letters."""
    glyph_ids = {character: font.get_nominal_glyph(ord(character)) for character in " .,;:" + string.digits}
    for letter in string.ascii_letters:
        name = f"{'CAPITAL' if letter.isupper() else 'SMALL'} {letter.upper()}"
        try:
            character = unicodedata.lookup(f"MATHEMATICAL {weight}FRAKTUR {name}")
        except KeyError:
            character = unicodedata.lookup(f"BLACK-LETTER {name}")
        glyph_ids[letter] = font.get_nominal_glyph(ord(character))
    return {character: glyph_id for character, glyph_id in glyph_ids.items() if glyph_id}


def subset_font(hb_face: hb.Face, glyph_ids: dict[str, int]) -> bytes:
    """Return a font that has only `glyph_ids`, with a character map made from its keys."""
    request = hb.SubsetInput()
    request.glyph_set.update(glyph_ids.values())
    request.flags = hb.SubsetFlags.NO_HINTING | hb.SubsetFlags.DESUBROUTINIZE | hb.SubsetFlags.NO_LAYOUT_CLOSURE
    request.drop_table_tag_set.update(int.from_bytes(tag) for tag in (b"GPOS", b"GSUB", b"GDEF", b"kern", b"MATH"))
    plan = hb.SubsetPlan(hb_face, request)
    font = TTFont(io.BytesIO(plan.execute().blob.data), recalcBBoxes=False, recalcTimestamp=False)
    font.setGlyphOrder([f"glyph{index}" for index in range(font["maxp"].numGlyphs)])
    new_ids = plan.old_to_new_glyph_mapping
    subtable = CmapSubtable.newSubtable(4)
    subtable.platformID, subtable.platEncID, subtable.language = 3, 1, 0
    subtable.cmap = {ord(character): f"glyph{new_ids[glyph_id]}" for character, glyph_id in glyph_ids.items()}
    font["cmap"] = newTable("cmap")
    font["cmap"].tableVersion, font["cmap"].tables = 0, [subtable]
    buffer = io.BytesIO()
    font.save(buffer)
    return buffer.getvalue()


def compute_signature(font: ImageFont.FreeTypeFont) -> np.ndarray:
    """Return the standardized 8 x 8 shapes of SIGNATURE_CHARACTERS."""
    shapes = []
    for character in SIGNATURE_CHARACTERS:
        image = Image.new("L", (96, 96))
        ImageDraw.Draw(image).text((16, 64), character, 255, font, anchor="ls")
        shapes.append(np.asarray(image.crop(image.getbbox()).resize((8, 8), Image.Resampling.BOX), float).ravel())
    signature = np.stack(shapes)
    return (signature - signature.mean(1, keepdims=True)) / (signature.std(1, keepdims=True) + 1e-6)


def select_paths(paths: list[Path]) -> Iterator[tuple[Path, str, str]]:
    """Yield the path, family and style of at most 2 * MAX_STYLES - 1 fonts of each family."""
    families = defaultdict(dict)
    for path in paths:
        with suppress(OSError):
            family, style = (name or "" for name in ImageFont.truetype(path, 16).getname())
            key = path.parent.name if "texlive" in path.parts and "qualitype" not in path.parts else family
            families[key].setdefault((family, style), path)
    for key, styles in families.items():
        ranked = sorted(styles, key=lambda names: len("".join(names)))
        for names in ranked[:MAX_STYLES] + ranked[MAX_STYLES :: max(1, len(ranked) // 3)][: MAX_STYLES - 1]:
            yield styles[names], key, names[1]


def prepare_text_font(path: Path, family: str, style: str) -> dict[str, Any] | None:
    hb_face = hb.Face(read_font(path))
    glyph_ids = map_text_glyphs(hb.Font(hb_face))
    group = next((name for name, pattern in GROUP_PATTERNS.items() if re.search(pattern, str(path), re.I)), "other")
    if not glyph_ids.keys() >= set("αωκ" if group == "greek" else "AZHaz09.,"):
        return None
    font_bytes = subset_font(hb_face, glyph_ids)
    font = ImageFont.truetype(io.BytesIO(font_bytes), 32, layout_engine=ImageFont.Layout.BASIC)
    coverage, signature = "".join(glyph_ids), None
    if group not in ("blackletter", "greek"):
        signature = compute_signature(font)
        if font.getbbox("x")[1] <= font.getbbox("H")[1] + 1:  # a font of capitals only
            coverage = "".join(character for character in coverage if character in CLASSES and not character.islower())
        if group != "typewriter" and font.getlength("i") == font.getlength("m"):
            group = "monospace"
    if family.startswith("QT"):  # a large family of decorative fonts
        group = "display"
    index_entry = {"name": path.name, "family": family, "style": style, "group": group, "coverage": coverage}
    return index_entry | {"font_bytes": font_bytes, "signature": signature}


def prepare_math_fraktur_fonts(path: Path) -> Iterator[dict[str, Any]]:
    hb_face = hb.Face(read_font(path))
    for weight, style in (("", "Regular"), ("BOLD ", "Bold")):
        glyph_ids = map_math_fraktur_glyphs(hb.Font(hb_face), weight)
        if glyph_ids.keys() >= set(string.ascii_letters):
            index_entry = {"name": path.name, "family": "math", "style": style, "group": "blackletter"}
            yield index_entry | {"coverage": "".join(glyph_ids), "font_bytes": subset_font(hb_face, glyph_ids)}


def main(package_directory: Path, asset_directory: Path) -> None:
    paths = [
        path
        for path in sorted(package_directory.rglob("*"))
        if re.search(r"\.[ot]tf$|-latin-[47]00-\w+\.woff$", path.name) and not path.is_symlink()
    ]
    fonts = []
    for selected in select_paths([path for path in paths if not EXCLUDED_NAMES.search(path.name)]):
        with suppress(OSError, RuntimeError, ValueError, KeyError, TTLibError):  # a few files are malformed
            fonts += filter(None, [prepare_text_font(*selected)])
    mean = np.mean([font["signature"] for font in fonts if font["signature"] is not None], 0)
    mean /= mean.std(1, keepdims=True)

    def is_legible(font: dict[str, Any]) -> bool:
        covered = [character in font["coverage"] for character in SIGNATURE_CHARACTERS]
        return font["signature"] is None or (font["signature"] * mean)[covered].mean() > MIN_CORRELATION

    fonts = list(filter(is_legible, fonts))
    for path in {path.name: path for path in paths if MATH_FRAKTUR_NAMES.search(path.name)}.values():
        fonts += prepare_math_fraktur_fonts(path)

    index = [{key: font[key] for key in ("name", "family", "style", "group", "coverage")} for font in fonts]
    members = {FONT_INDEX: json.dumps(index).encode()} | {str(i): font["font_bytes"] for i, font in enumerate(fonts)}
    asset_directory.mkdir(parents=True, exist_ok=True)
    with tarfile.open(asset_directory / FONTS_FILE, "w:xz", preset=3) as archive:
        for name, member_bytes in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(member_bytes)
            archive.addfile(member, io.BytesIO(member_bytes))
    print(f"{len(fonts)} fonts of {len({font['family'] for font in fonts})} families")
    print(dict(Counter(font["group"] for font in fonts)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
