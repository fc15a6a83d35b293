"""Decoding any image file or PDF into upright 8-bit gray or color pages."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from textsr.errors import InvalidImageError
from textsr.imaging.conversion import MAX_PAGE_PIXELS, Page, convert_pil_image
from textsr.imaging.file_handles import open_tiff_page

# A file with one of these suffixes must hold pages, or it is an error. Any other file is identified by its content.
PAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".avif", ".heic", ".heif", ".pgm", ".ppm", ".pbm", ".pnm", ".pdf"),
}
MAX_PAGE_COUNT = 10_000

_TEXT_SUFFIXES = {".txt", ".csv", ".tsv", ".box"}  # their first bytes can match an image format's signature
_MULTIPAGE_FORMATS = {"TIFF", "DCX"}
_SINGLE_PICTURE_FORMATS = {"MPO", "PSD"}  # their further frames are a camera's preview, or layers
# Pillow identifies these by their headers, but cannot render them, or does so by executing them.
_UNSUPPORTED_FORMATS = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_HEADER_BYTES = 1024  # a PDF's signature lies within these

# `check_image_size` enforces the limit; Pillow's warning starts lower.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions that decoders raise for a damaged file into an `InvalidImageError` that names `path`."""
    try:
        yield
    except InvalidImageError as error:
        raise InvalidImageError(f"{path}: {error}") from error
    except UnidentifiedImageError as error:
        raise InvalidImageError(f"{path}: it is empty, or not an image or a PDF.") from error
    except Image.DecompressionBombError as error:
        raise InvalidImageError(f"{path}: it exceeds the limit of {MAX_PAGE_PIXELS // 10**6} megapixels.") from error
    except Exception as error:
        raise InvalidImageError(f"{path}: it cannot be read ({getattr(error, 'strerror', None) or error}).") from error


def _open_image(path: Path) -> Image.Image:
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        if _read_header(path)[4:8] != b"ftyp":
            raise
        import pi_heif  # imported late, so that other formats do not wait for it

        pi_heif.register_heif_opener()
        image = Image.open(path)
    if image.format in _UNSUPPORTED_FORMATS:
        image.close()
        raise InvalidImageError(f"it is in the {image.format} format; convert it to PDF or PNG.")
    return image


def _read_header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def is_pdf(path: Path) -> bool:
    header = _read_header(path)
    return header.startswith(b"%PDF-") or (path.suffix.lower() == ".pdf" and b"%PDF-" in header)


def is_image_or_pdf(path: Path) -> bool:
    """Return whether `path` is an image or a PDF, by its suffix or else by its content."""
    suffix = path.suffix.lower()
    if suffix in PAGE_SUFFIXES | _TEXT_SUFFIXES:
        return suffix in PAGE_SUFFIXES
    try:
        return count_pages(path) > 0
    except InvalidImageError:
        return False


def count_pages(path: Path) -> int:
    """Return the number of pages in `path`. Raise `InvalidImageError` if it is damaged or has too many."""
    with _translate_errors(path):
        if is_pdf(path):
            from textsr.imaging import pdf

            page_count = pdf.count_pages(path)
        else:
            with _open_image(path) as image:
                page_count = getattr(image, "n_frames", 1) if image.format in _MULTIPAGE_FORMATS else 1
        if page_count > MAX_PAGE_COUNT:
            raise InvalidImageError(f"{page_count} pages exceeds the limit of {MAX_PAGE_COUNT}.")
        return page_count


@contextmanager
def open_image_page(path: Path, index: int) -> Iterator[Image.Image]:
    """Open the page at the zero-based `index` of the image file `path`."""
    is_later_tiff_page = index > 0 and _read_header(path).startswith((b"II", b"MM"))
    with open_tiff_page(path, index) if is_later_tiff_page else _open_image(path) as image:
        if index and not is_later_tiff_page:
            image.seek(index)
        yield image


def read_page(path: Path, index: int = 0) -> Page:
    """Decode the page of `path` at the zero-based `index`. Raise `InvalidImageError` if that fails."""
    with _translate_errors(path):
        if is_pdf(path):
            from textsr.imaging import pdf

            return pdf.read_page(path, index)
        with open_image_page(path, index) as image:
            return convert_pil_image(image)


def read_vector_overlay(path: Path, index: int) -> Page | None:
    """Return the vector text alone, at a legible resolution, if `read_page` renders it too coarsely on a PDF page."""
    with _translate_errors(path):
        if not is_pdf(path):
            return None
        from textsr.imaging import pdf

        return pdf.read_vector_overlay(path, index)


def describe_ignored_frames(source: Path | Image.Image) -> list[str]:
    """Return a warning if `source` has further frames that are not read as pages, as an animation does."""
    if isinstance(source, Path):
        with _translate_errors(source):
            if is_pdf(source):
                return []
            with _open_image(source) as image:
                return [] if image.format in _MULTIPAGE_FORMATS else describe_ignored_frames(image)
    # A caller that has moved to a later frame is iterating over them.
    if source.format in _SINGLE_PICTURE_FORMATS or source.tell() or not getattr(source, "is_animated", False):
        return []
    remedy = "Pass the file's path" if source.format in _MULTIPAGE_FORMATS else "Convert it to a TIFF file"
    return [f"Only the first frame of this {source.format} image is used. {remedy} to have every frame read."]


def read_text_layer(path: Path, index: int) -> str:
    """Return the embedded text of the page of `path` at `index`, which is empty unless `path` is a PDF."""
    with _translate_errors(path):
        if not is_pdf(path):
            return ""
        from textsr.imaging import pdf

        return pdf.read_text_layer(path, index)
