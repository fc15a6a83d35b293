"""Searchable PDFs: the input's own pages or images, with an invisible text layer."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pikepdf
from pikepdf import Matrix, Name

from textsr.errors import InvalidImageError
from textsr.imaging.image_io import is_pdf
from textsr.imaging.pdf import PageGeometry, read_page_geometry
from textsr.imaging.pdf_embedding import ORIENTATION_MATRICES, append_image_page
from textsr.reader.provenance import PDF_MODEL_KEY
from textsr.reader.results import PageText, Word
from textsr.reader.writers.pdf_font import embed_font_program
from textsr.reader.writers.pdf_text_layer import build_text_layer
from textsr.reader.writers.placement import find_page_rotation
from textsr.version import __version__

_INVISIBLE_RENDER_MODE = 3
_TEXT_SHOWING_OPERATORS = {"Tj", "TJ", "'", '"'}
_EXIF_ORIENTATION_BY_ROTATION = {0: 1, 90: 6, 180: 3, 270: 8}


def _remove_invisible_text(container: pikepdf.Object, visited: set[tuple[int, int]]) -> bytes | None:
    """Return the content of `container`, a page or a form, without an earlier OCR layer, or None if it has none.

    The forms that it draws are edited in place, unless they are in `visited`.
    """
    instructions = pikepdf.parse_content_stream(container)
    render_modes, removed_indices = [0], set()
    shown: list[tuple[int, bool]] = []  # the index of each string in the current text object, and if it is invisible
    for index, (operands, operator) in enumerate((it.operands, str(it.operator)) for it in instructions):
        if operator == "q":
            render_modes.append(render_modes[-1])
        elif operator == "Q" and len(render_modes) > 1:
            render_modes.pop()
        elif operator == "Tr" and len(operands) == 1:
            render_modes[-1] = operands[0] == _INVISIBLE_RENDER_MODE
        elif operator in _TEXT_SHOWING_OPERATORS:
            shown.append((index, bool(render_modes[-1])))
        elif operator == "ET":
            while shown and shown[-1][1]:  # an invisible string before a visible one determines that one's position
                removed_indices.add(shown.pop()[0])
            shown.clear()
    for xobject in container.get("/Resources", pikepdf.Dictionary()).get("/XObject", pikepdf.Dictionary()).values():
        if (
            isinstance(xobject, pikepdf.Stream)
            and xobject.get("/Subtype") == Name.Form
            and xobject.objgen not in visited
        ):
            visited.add(xobject.objgen)
            if (content := _remove_invisible_text(xobject, visited)) is not None:
                xobject.write(content)
    kept = [instruction for index, instruction in enumerate(instructions) if index not in removed_indices]
    return pikepdf.unparse_content_stream(kept) if removed_indices else None


def _remove_embedded_words(page: PageText, geometry: PageGeometry, to_pdf: Matrix) -> PageText:
    """Return `page` without the words that its PDF page already has as text, which would be extracted twice."""
    if not geometry.character_centers:
        return page
    to_pixels = to_pdf.inverse()
    xs, ys = np.array([to_pixels.transform(center) for center in geometry.character_centers]).T

    def is_missing(word: Word) -> bool:
        left, top, right, bottom = word.box
        return 2 * int(np.count_nonzero((left <= xs) & (xs <= right) & (top <= ys) & (ys <= bottom))) < len(word.text)

    blocks = [
        replace(block, lines=[replace(line, words=list(filter(is_missing, line.words))) for line in block.lines])
        for block in page.blocks
    ]
    return replace(page, blocks=blocks)


def _get_pixel_matrix(page: PageText, geometry: PageGeometry) -> Matrix:
    """Return the transformation from the pixels of `page` to the default user space of its PDF page."""
    left, bottom, right, top = geometry.box
    to_displayed_square = Matrix(1 / page.width, 0, 0, -1 / page.height, 0, 1)
    to_displayed = Matrix(*ORIENTATION_MATRICES[_EXIF_ORIENTATION_BY_ROTATION[geometry.rotation]])
    return to_displayed_square @ to_displayed.inverse() @ Matrix(right - left, 0, 0, top - bottom, left, bottom)


def _add_text_layers(pdf: pikepdf.Pdf, pages: Sequence[PageText], geometries: Sequence[PageGeometry]) -> None:
    font_descriptor = embed_font_program(pdf)
    visited_forms: set[tuple[int, int]] = set()
    # Pages may share their resources, so every old layer is removed before any new one is added.
    for pdf_page, geometry in zip(pdf.pages, geometries, strict=True):
        if geometry.has_invisible_text and (content := _remove_invisible_text(pdf_page.obj, visited_forms)) is not None:
            pdf_page.obj.Contents = pdf.make_stream(content)
    for pdf_page, page, geometry in zip(pdf.pages, pages, geometries, strict=True):
        to_pdf = _get_pixel_matrix(page, geometry)
        if rotation := find_page_rotation(page):  # Poppler misorders the paragraphs of sideways text
            pdf_page.obj.Rotate = (geometry.rotation - rotation) % 360
        page = _remove_embedded_words(page, geometry, to_pdf)
        if not any(line.words for line in page.lines):
            continue
        layer = build_text_layer(pdf, page, font_descriptor)
        name = Name(f"/TextsrLayer{page.page}")
        while name in pdf_page.resources.get("/XObject", pikepdf.Dictionary()):
            name = Name(f"{name}_")
        pdf_page.add_resource(layer, Name.XObject, name, replace_existing=False)
        # Drawn first, where the graphics state is still the default. The page's own content may not restore it.
        pdf_page.contents_add(b"q %s cm %s Do Q\n" % (to_pdf.encode(), name.unparse()), prepend=True)


def build_searchable_pdf(source_path: Path, pages: Sequence[PageText]) -> bytes:
    """Return a PDF of the file at `source_path`, with `pages`, the results for all of its pages, as invisible text.

    A page that is sideways or upside down is displayed upright.

    Raises:
        InvalidImageError: `source_path` cannot be converted.
    """
    buffer = io.BytesIO()
    try:
        with pikepdf.open(source_path) if is_pdf(source_path) else pikepdf.new() as pdf:
            if pdf.pages:
                geometries = [read_page_geometry(source_path, index) for index in range(len(pages))]
            else:
                geometries = [PageGeometry(append_image_page(pdf, source_path, index)) for index in range(len(pages))]
                pdf.docinfo["/Producer"] = f"textsr {__version__}"
            _add_text_layers(pdf, pages, geometries)
            pdf.docinfo[PDF_MODEL_KEY] = pages[0].model_hash
            pdf.save(
                buffer,
                min_version="1.5",
                stream_decode_level=pikepdf.StreamDecodeLevel.none,
                encryption=pdf.is_encrypted,
                deterministic_id=not pdf.is_encrypted,
            )
    except (pikepdf.PikepdfError, OSError, ValueError) as error:
        raise InvalidImageError(f"{source_path}: it cannot be written as a PDF ({error}).") from error
    return buffer.getvalue()
