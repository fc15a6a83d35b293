"""Rendering of PDF pages at a resolution that suits their contents, and extraction of their text layers."""

import io
import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pypdfium2 as pdfium
from PIL import Image
from pypdfium2 import raw

from textsr.imaging.conversion import Page, check_image_size, convert_pil_image
from textsr.imaging.file_handles import HandleCache

POINTS_PER_INCH = 72
_VECTOR_DPI = 300.0  # for pages that are not scans
_MIN_VECTOR_TEXT_DPI = 200  # vector text is legible from this resolution up
_MIN_STAMP_DPI = 150  # below this, the small type of a stamp is read from a rendering of its own
_MIN_LEGIBLE_DPI = 45  # a coarser image holds no legible text, so it is a background
_MAX_FIGURE_DPI = 600  # the limit for a page that has only small images
_MAX_STAMP_CHARACTERS = 100  # fewer vector characters than this on a scan are a stamp or a page number
_MIN_SCAN_COVERAGE, _MIN_FULL_COVERAGE = 0.5, 0.95  # fractions of the page's area
_MIN_RELATIVE_IMAGE_AREA = 0.05  # of the largest image's; a smaller image does not affect the resolution
_MAX_RULE_SEGMENTS = 8  # in the path of a rule or a box
_SEGMENTS_PER_GLYPH = 30  # typical of text that was converted to outlines
_TRANSPARENCY_PROBE_PX = 64
_MAX_OVERLAY_PIXELS = 40_000_000  # A2 at `_VECTOR_DPI`

_ImageSize = tuple[int, int]  # width and height in pixels

_PDFIUM_LOCK = threading.Lock()  # PDFium is not thread-safe, even across documents
_ROUNDING_MARGIN_PX = 0.25  # PDFium rounds sizes up, and one pixel too many would resample the whole scan


class EmbeddedImage(NamedTuple):
    area: float  # as a fraction of the page's
    dpi: float


class PageGeometry(NamedTuple):
    """What a text layer must know of a page. Coordinates are in its default user space."""

    box: tuple[float, float, float, float]  # the part that is rendered: left, bottom, right, top
    rotation: int = 0  # clockwise, in degrees
    character_centers: tuple[tuple[float, float], ...] = ()  # of its text, other than invisible text
    has_invisible_text: bool = False


def _covers_page(images: Iterable[EmbeddedImage]) -> bool:
    return sum(image.area for image in images) >= _MIN_SCAN_COVERAGE


@dataclass
class PageContents:
    images: list[EmbeddedImage] = field(default_factory=list)
    character_count: float = 0  # visible and not in an image: text, outlines, form fields and annotations
    has_hidden_text: bool = False  # such as an OCR text layer
    has_covered_text: bool = False  # hidden by an image that is painted over it

    @property
    def is_scan(self) -> bool:
        return _covers_page(self.images) and self.character_count < _MAX_STAMP_CHARACTERS

    @property
    def dpi(self) -> float:
        """The rendering resolution.

        A scan keeps its own pixels, which enhance better than any interpolation, unless vector text on it would suffer.
        """
        images = [image for image in self.images if image.dpi >= _MIN_LEGIBLE_DPI]
        if not images and not self.character_count:
            images = self.images
        if not images or (self.character_count and not _covers_page(images)):
            return _VECTOR_DPI
        min_area = _MIN_RELATIVE_IMAGE_AREA * max(image.area for image in images)
        dpi = max(image.dpi for image in images if image.area >= min_area)
        if not _covers_page(images):
            return min(dpi, _MAX_FIGURE_DPI)
        return _VECTOR_DPI if dpi < _MIN_VECTOR_TEXT_DPI and not self.is_scan else dpi


def inspect_page(document: pdfium.PdfDocument, page: pdfium.PdfPage, index: int) -> PageContents:
    """List the images and count the vector characters on `page`, which is at `index` in `document`."""
    contents, text_page = PageContents(), page.get_textpage()
    mask_scales: dict[_ImageSize, float] | None = None
    for page_object in page.get_objects():  # in painting order
        if page_object.type == raw.FPDF_PAGEOBJ_TEXT:
            if raw.FPDFTextObj_GetTextRenderMode(page_object) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                contents.has_hidden_text = True
            elif contents.character_count < _MAX_STAMP_CHARACTERS:  # each call searches the whole page
                utf16_size = raw.FPDFTextObj_GetText(page_object, text_page, None, 0)  # in bytes, with a terminator
                contents.character_count += max(1, utf16_size // 2 - 1)
        elif page_object.type == raw.FPDF_PAGEOBJ_PATH:
            segment_count = raw.FPDFPath_CountSegments(page_object)
            if segment_count > _MAX_RULE_SEGMENTS:
                contents.character_count += segment_count / _SEGMENTS_PER_GLYPH
        elif page_object.type == raw.FPDF_PAGEOBJ_IMAGE and (image := _measure_image(page_object, page)):
            covers_text = contents.character_count > 0 and image.area >= _MIN_FULL_COVERAGE
            if (image.dpi < _VECTOR_DPI or covers_text) and _has_transparency(page_object):
                mask_scales = _read_mask_scales(document, index) if mask_scales is None else mask_scales
                image = image._replace(dpi=image.dpi * mask_scales.get(page_object.get_px_size(), 1))
            elif covers_text:
                contents.character_count, contents.has_hidden_text, contents.has_covered_text = 0, True, True
            contents.images.append(image)
    contents.character_count += _count_text_annotations(page)
    return contents


def _measure_image(image: pdfium.PdfImage, page: pdfium.PdfPage) -> EmbeddedImage | None:
    """Return the area and resolution of `image` on `page`, or None if it is empty."""
    matrix, container = image.get_matrix(), image.container
    while container is not None:
        matrix, container = matrix.multiply(container.get_matrix()), container.container
    width_points, height_points = math.hypot(matrix.a, matrix.b), math.hypot(matrix.c, matrix.d)
    width_px, height_px = image.get_px_size()
    if not (width_points and height_points and width_px and height_px):
        return None
    dpi = POINTS_PER_INCH * max(width_px / width_points, height_px / height_points)
    return EmbeddedImage(width_points * height_points / math.prod(page.get_size()), dpi)


def _has_transparency(image: pdfium.PdfImage) -> bool:
    # PDFium renders the image at the size that its matrix gives, which is unbounded.
    matrix = image.get_matrix()
    image.set_matrix(pdfium.PdfMatrix().scale(_TRANSPARENCY_PROBE_PX, _TRANSPARENCY_PROBE_PX))
    try:
        return bool(image.get_bitmap(render=True, scale_to_original=False).to_numpy()[..., 3].min() < 255)
    except pdfium.PdfiumError:  # a damaged image must not fail the rest of its page
        return True
    finally:
        image.set_matrix(matrix)


def _read_mask_scales(document: pdfium.PdfDocument, index: int) -> dict[_ImageSize, float]:
    """Return the ratio of each mask's resolution to its image's, by the image's size, on the page at `index`.

    Scanners that write mixed raster content keep the text in such masks.
    """
    from pypdf import PdfReader  # PDFium applies masks, but does not report their sizes
    from pypdf.generic import StreamObject

    def get_size(stream: StreamObject) -> _ImageSize:
        return int(str(stream["/Width"])), int(str(stream["/Height"]))

    buffer = io.BytesIO()
    with pdfium.PdfDocument.new() as single_page:  # a copy that is repaired, decrypted and short
        single_page.import_pages(document, [index])
        single_page.save(buffer)
    reader = PdfReader(buffer)
    scales: dict[_ImageSize, float] = {}
    for image in map(reader.get_object, reader.xref[0]):
        if isinstance(image, StreamObject) and image.get("/Subtype") == "/Image":
            for mask in (image[key] for key in ("/SMask", "/Mask") if key in image):
                if isinstance(mask, StreamObject):
                    size, mask_size = get_size(image), get_size(mask)
                    scales[size] = max(scales.get(size, 1), mask_size[0] / size[0], mask_size[1] / size[1])
    return scales


def _count_text_annotations(page: pdfium.PdfPage) -> int:
    count = 0
    for index in range(raw.FPDFPage_GetAnnotCount(page)):
        annotation = raw.FPDFPage_GetAnnot(page, index)
        count += raw.FPDFAnnot_GetSubtype(annotation) in (raw.FPDF_ANNOT_WIDGET, raw.FPDF_ANNOT_FREETEXT)
        raw.FPDFPage_CloseAnnot(annotation)
    return count


def _open_document(path: Path) -> pdfium.PdfDocument:
    document = pdfium.PdfDocument(path)
    document.init_forms()  # otherwise filled fields are not rendered
    return document


# PDFium retains the images of every page that it has loaded, so a document is reopened periodically.
_documents = HandleCache(_open_document, max_size=2, max_use_count=100)


@contextmanager
def _open_page(path: Path, index: int) -> Iterator[tuple[pdfium.PdfPage, PageContents]]:
    with (
        _PDFIUM_LOCK,
        _documents.acquire_handle(path, keep_open=index > 0) as document,
        closing(document[index]) as page,
    ):
        yield page, inspect_page(document, page, index)


def count_pages(path: Path) -> int:
    """Return the number of pages in the PDF `path`."""
    with _PDFIUM_LOCK, closing(pdfium.PdfDocument(path)) as document:
        return len(document)


def read_text_layer(path: Path, index: int) -> str:
    """Return the text of the page of `path` at `index`. It is empty for a scan whose only text is a stamp."""
    with _open_page(path, index) as (page, contents):
        text = str(page.get_textpage().get_text_bounded())
        if text and contents.is_scan and not contents.has_hidden_text:
            return ""
    # PDFium marks a hyphen at the end of a line with U+FFFE or U+0002.
    return text.replace("\ufffe", "-\n").replace("\x02", "-\n").strip()


def read_page_geometry(path: Path, index: int) -> PageGeometry:
    """Return the geometry of the page of `path` at `index`."""
    with _open_page(path, index) as (page, _):
        text_page, centers, has_invisible_text = page.get_textpage(), [], False
        for character_index in range(text_page.count_chars()):
            text_object = raw.FPDFText_GetTextObject(text_page, character_index)
            if not text_object:  # a space or a line break that PDFium inferred
                continue
            if raw.FPDFTextObj_GetTextRenderMode(text_object) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
                has_invisible_text = True
            elif not raw.FPDFText_HasUnicodeMapError(text_page, character_index):
                left, bottom, right, top = text_page.get_charbox(character_index)
                centers.append(((left + right) / 2, (bottom + top) / 2))
        return PageGeometry(page.get_bbox(), page.get_rotation(), tuple(centers), has_invisible_text)


def _render_page(page: pdfium.PdfPage, dpi: float) -> Image.Image:
    width, height = (side * dpi / POINTS_PER_INCH for side in page.get_size())
    check_image_size(width, height)
    scale = dpi / POINTS_PER_INCH * (1 - _ROUNDING_MARGIN_PX / max(width, height))
    with closing(page.render(scale=scale)) as bitmap:
        image: Image.Image = bitmap.to_pil().copy()
    return image


def read_page(path: Path, index: int) -> Page:
    """Render the page of `path` at `index`, at the resolution that its contents need."""
    with _open_page(path, index) as (page, contents):
        image = _render_page(page, contents.dpi)
    return Page(convert_pil_image(image).pixels, round(contents.dpi, 1))


def read_vector_overlay(path: Path, index: int) -> Page | None:
    """Render the page of `path` at `index` without its images, if it is a low-resolution scan with a stamp."""
    with _open_page(path, index) as (page, contents):
        is_too_large = math.prod(page.get_size()) * (_VECTOR_DPI / POINTS_PER_INCH) ** 2 > _MAX_OVERLAY_PIXELS
        if not contents.character_count or contents.dpi >= _MIN_STAMP_DPI or contents.has_covered_text or is_too_large:
            return None
        for image_object in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
            raw.FPDFPageObj_SetIsActive(image_object, False)  # until the page is closed
        image = _render_page(page, _VECTOR_DPI)
    return Page(convert_pil_image(image).pixels, _VECTOR_DPI)
