"""Embedding an image file's page in a PDF without loss."""

import io
from pathlib import Path

import img2pdf
import pikepdf
from PIL import ExifTags, Image

from textsr.imaging.conversion import convert_pil_image
from textsr.imaging.image_io import open_image_page
from textsr.imaging.pdf import POINTS_PER_INCH

# By EXIF orientation, the PDF matrix that maps the unit square of the stored image to that of the upright one
ORIENTATION_MATRICES = {
    1: (1, 0, 0, 1, 0, 0),
    2: (-1, 0, 0, 1, 1, 0),
    3: (-1, 0, 0, -1, 1, 1),
    4: (1, 0, 0, -1, 0, 1),
    5: (0, -1, -1, 0, 1, 1),
    6: (0, -1, 1, 0, 0, 1),
    7: (0, 1, 1, 0, 0, 0),
    8: (0, 1, -1, 0, 1, 0),
}
_DEFAULT_DPI = 96
_PAGE_SIDE_RANGE_POINTS = 3, 14_400  # the limits of PDF viewers
_COPIED_FORMATS = {"JPEG", "MPO", "JPEG2000"}  # PDF has their compression
_COPIED_MODES = {"L", "RGB", "CMYK"}


def _encode_losslessly(image: Image.Image, original: Image.Image) -> bytes:
    """Return `image`, the decoded pixels of `original`, as a Group 4 TIFF if it is bilevel, and otherwise as a PNG."""
    buffer = io.BytesIO()
    if image.mode == "L" and not any(image.histogram()[1:-1]):
        image.convert("1").save(buffer, "TIFF", compression="group4")
    else:
        profile = original.info.get("icc_profile") if original.mode == image.mode else None
        image.save(buffer, "PNG", icc_profile=profile)
    return buffer.getvalue()


def _convert_to_pdf(file_bytes: bytes) -> pikepdf.Pdf:
    pdf_bytes = img2pdf.convert(
        file_bytes,
        layout_fun=lambda *_: (POINTS_PER_INCH,) * 4,  # only the image is taken from this PDF
        rotation=img2pdf.Rotation.none,
        first_frame_only=True,
    )
    return pikepdf.open(io.BytesIO(pdf_bytes))


def append_image_page(pdf: pikepdf.Pdf, path: Path, index: int) -> tuple[float, float, float, float]:
    """Append the page of the image file `path` at `index` to `pdf`, upright, and return its media box.

    JPEG and JPEG 2000 data is copied. Any other image is stored as it is read, with 8 bits per sample.
    """
    with open_image_page(path, index) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        pixels, dpi = convert_pil_image(image)
        if image.format in _COPIED_FORMATS and image.mode in _COPIED_MODES:
            image_pdf = _convert_to_pdf(path.read_bytes())
        else:
            image_pdf, orientation = _convert_to_pdf(_encode_losslessly(Image.fromarray(pixels), image)), 1
    min_side, max_side = _PAGE_SIDE_RANGE_POINTS
    scale = max(POINTS_PER_INCH / (dpi or _DEFAULT_DPI), min_side / min(pixels.shape[:2]))
    scale = min(scale, max_side / max(pixels.shape[:2]))
    width, height = pixels.shape[1] * scale, pixels.shape[0] * scale
    page = pikepdf.Page(pikepdf.Dictionary(Type=pikepdf.Name.Page, MediaBox=[0, 0, width, height]))
    with image_pdf:
        (stream,) = image_pdf.pages[0].resources.XObject.values()
        page.obj.Resources = pikepdf.Dictionary(XObject=pikepdf.Dictionary(Scan=pdf.copy_foreign(stream)))
    matrix = pikepdf.Matrix(*ORIENTATION_MATRICES.get(orientation, ORIENTATION_MATRICES[1]))
    page.obj.Contents = pdf.make_stream(
        b"q %s cm /Scan Do Q" % (matrix @ pikepdf.Matrix().scaled(width, height)).encode()
    )
    pdf.pages.append(page)
    return 0, 0, width, height
