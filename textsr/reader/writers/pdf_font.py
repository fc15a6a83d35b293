"""A PDF font for invisible text in any script.

Each code stands for one character at one width, so a whole line fits its words' positions in one text operator. The
glyphs are rectangles, from which viewers take the size of a selection.
"""

import io
from functools import cache
from itertools import batched

import pikepdf
from fontTools.fontBuilder import FontBuilder
from fontTools.misc.timeTools import timestampSinceEpoch
from fontTools.pens.ttGlyphPen import TTGlyphPen
from pikepdf import Dictionary, Name

UNITS_PER_EM = 1000
ASCENT, DESCENT = 800, -200
WIDTH_STEP = 25  # every width is a multiple of this
MAX_WIDTH = 4000

_FONT_NAME = "TextsrInvisible"
_FONT_TIMESTAMP = timestampSinceEpoch(0)  # fixed, for reproducible files; fontTools warns about an earlier one
_SYMBOLIC_FLAG = 4
_MAX_CMAP_SECTION_ENTRIES = 100
_CMAP_TEMPLATE = """/CIDInit /ProcSet findresource begin 12 dict begin begincmap
/CIDSystemInfo << /Registry (Adobe) /Ordering (UCS) /Supplement 0 >> def
/CMapName /Adobe-Identity-UCS def /CMapType 2 def
1 begincodespacerange <0000> <FFFF> endcodespacerange
{}
endcmap CMapName currentdict /CMap defineresource pop end end
"""


@cache
def _build_font_program() -> bytes:
    """Return a TrueType font whose glyph at each index is that many `WIDTH_STEP` wide."""
    widths = {f"width{width}" if width else ".notdef": width for width in range(0, MAX_WIDTH + 1, WIDTH_STEP)}
    glyphs = {}
    for name, width in widths.items():
        pen = TTGlyphPen(None)
        pen.moveTo((0, DESCENT))
        for point in ((0, ASCENT), (width, ASCENT), (width, DESCENT)):
            pen.lineTo(point)
        pen.closePath()
        glyphs[name] = pen.glyph()
    builder = FontBuilder(UNITS_PER_EM)
    builder.updateHead(created=_FONT_TIMESTAMP, modified=_FONT_TIMESTAMP)
    builder.setupGlyphOrder(list(widths))
    builder.setupCharacterMap({})
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics({name: (width, 0) for name, width in widths.items()})
    builder.setupHorizontalHeader(ascent=ASCENT, descent=DESCENT)
    builder.setupNameTable({"familyName": _FONT_NAME, "styleName": "Regular", "psName": _FONT_NAME})
    builder.setupPost(keepGlyphNames=False)
    buffer = io.BytesIO()
    builder.save(buffer)
    return buffer.getvalue()


def embed_font_program(pdf: pikepdf.Pdf) -> pikepdf.Object:
    """Add the font program to `pdf`, and return its descriptor, which every `PageFont` of `pdf` shares."""
    program = _build_font_program()
    descriptor = Dictionary(
        Type=Name.FontDescriptor,
        FontName=Name(f"/{_FONT_NAME}"),
        Flags=_SYMBOLIC_FLAG,
        FontBBox=[0, DESCENT, MAX_WIDTH, ASCENT],
        ItalicAngle=0,
        Ascent=ASCENT,
        Descent=DESCENT,
        CapHeight=ASCENT,
        StemV=80,
        FontFile2=pdf.make_stream(program, Length1=len(program)),
    )
    return pdf.make_indirect(descriptor)


class PageFont:
    """The character codes of one page, which are assigned on first use."""

    def __init__(self) -> None:
        self._codes: dict[tuple[str, int], int] = {}

    def encode_character(self, character: str, width: int) -> str:
        """Return the hexadecimal code of `character` at `width`, a multiple of `WIDTH_STEP` up to `MAX_WIDTH`."""
        return f"{self._codes.setdefault((character, width), len(self._codes) + 1):04X}"

    def to_dictionary(self, pdf: pikepdf.Pdf, descriptor: pikepdf.Object) -> Dictionary:
        widths = [width for _, width in self._codes]
        entries = [
            f"<{code:04X}> <{character.encode('utf-16-be', 'replace').hex()}>"
            for (character, _), code in self._codes.items()
        ]
        sections = (
            "\n".join([f"{len(section)} beginbfchar", *section, "endbfchar"])
            for section in batched(entries, _MAX_CMAP_SECTION_ENTRIES)
        )
        cid_font = Dictionary(
            Type=Name.Font,
            Subtype=Name.CIDFontType2,
            BaseFont=descriptor.FontName,
            CIDSystemInfo=Dictionary(Registry="Adobe", Ordering="Identity", Supplement=0),
            FontDescriptor=descriptor,
            W=[1, widths],
            CIDToGIDMap=pdf.make_stream(b"".join((width // WIDTH_STEP).to_bytes(2) for width in [0, *widths])),
        )
        return Dictionary(
            Type=Name.Font,
            Subtype=Name.Type0,
            BaseFont=descriptor.FontName,
            Encoding=Name("/Identity-H"),
            DescendantFonts=[pdf.make_indirect(cid_font)],
            ToUnicode=pdf.make_stream(_CMAP_TEMPLATE.format("\n".join(sections)).encode()),
        )
