import base64

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageFont, ImageOps
from support import FONT_PATHS, PUBLIC_DATA_DIRECTORY, needs_public_data, render_text_image, save_image

from textsr.errors import InvalidImageError
from textsr.imaging.conversion import convert_pil_image
from textsr.imaging.image_io import PAGE_SUFFIXES, count_pages, is_image_or_pdf, read_page
from textsr.imaging.transforms import to_gray


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("name", "byte_order"), [("a.png", "<"), ("a.tif", ">")])
def test_high_bit_depth_image_decodes_like_its_8_bit_version(tmp_path, bits, name, byte_order):
    line = render_text_image()
    samples = np.round(line * ((2**bits - 1) / 255)).astype(f"{byte_order}u2")
    assert np.array_equal(read_page(save_image(tmp_path / name, samples)).pixels, line)


@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.parametrize("outlier_ratio", [1, 1.02, 50, np.inf])
def test_float_tiff_with_an_outlier_keeps_its_contrast(tmp_path, white, outlier_ratio):
    line = render_text_image()
    samples = (line / 255 * white).astype(np.float32)
    samples[0, 0] = white * outlier_ratio
    assert np.array_equal(read_page(save_image(tmp_path / "a.tif", samples)).pixels, line)


def test_jpeg_without_a_resolution_has_no_dpi(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 1
    assert read_page(save_image(tmp_path / "a.jpg", render_text_image(), exif=exif)).dpi is None


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    line = render_text_image()
    page = read_page(save_image(tmp_path / "a.jpg", np.rot90(line), exif=exif, quality=98))
    assert np.abs(page.pixels.astype(int) - line).mean() < 2


def test_fax_gets_square_pixels(tmp_path):
    path = save_image(tmp_path / "fax.tif", np.zeros((50, 80), np.uint8), dpi=(200, 100))
    assert read_page(path).pixels.shape == (100, 80)


def test_fax_gets_the_higher_resolution(tmp_path):
    assert read_page(save_image(tmp_path / "fax.tif", np.zeros((50, 80), np.uint8), dpi=(200, 100))).dpi == 200


@pytest.mark.parametrize("dpi", [50, 72, 133, 300])
def test_scanned_pdf_keeps_its_pixels(tmp_path, dpi):
    scan = render_text_image(font_size_px=20) > 128
    assert np.array_equal(read_page(save_image(tmp_path / "a.pdf", scan, resolution=dpi)).pixels > 128, scan)


@pytest.mark.parametrize("dpi", [50, 133])
def test_scanned_pdf_keeps_its_resolution(tmp_path, dpi):
    path = save_image(tmp_path / "a.pdf", render_text_image(), resolution=dpi)
    assert read_page(path).dpi == pytest.approx(dpi, abs=0.2)


@pytest.mark.parametrize("file_bytes", [b"", b"just words", "truncated"])
@pytest.mark.parametrize("name", ["bad.png", "bad.pdf", "bad.jpg"])
def test_error_names_the_damaged_file(tmp_path, name, file_bytes):
    path = save_image(tmp_path / name, render_text_image())
    path.write_bytes(path.read_bytes()[:500] if file_bytes == "truncated" else file_bytes)
    with pytest.raises(InvalidImageError, match=name):
        read_page(path)


@pytest.mark.parametrize("side", [13_000, 60_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, side):
    (path := tmp_path / "huge.pgm").write_bytes(f"P5 {side} {side} 255 ".encode())
    with pytest.raises(InvalidImageError, match="limit of 160 megapixels"):
        read_page(path)


@needs_public_data
def test_public_files_decode_to_8_bit_gray_or_rgb():
    paths = [
        path
        for name in ("formats", "pdfs")
        for path in (PUBLIC_DATA_DIRECTORY / name).rglob("*")
        if path.suffix in PAGE_SUFFIXES
    ]
    images = (read_page(path, index).pixels for path in paths for index in range(count_pages(path)))
    assert {(image.dtype.name, image.shape[2:]) for image in images} == {("uint8", ()), ("uint8", (3,))}


@needs_public_data
@pytest.mark.parametrize(
    "pattern",
    ["exif-orientation/Landscape_*.jpg", "pillow/g4_orientation_*.tif", "pillow/16bit*cropped.tif", "pillow/hopper.*"],
)
def test_encodings_of_one_image_decode_alike(pattern):
    first, *others = (
        to_gray(read_page(path).pixels) for path in sorted((PUBLIC_DATA_DIRECTORY / "formats").glob(pattern))
    )
    difference = max(np.abs(first.astype(int) - other).mean() for other in others)
    assert difference < min(12, np.ptp(first) / 5)  # the second limit fails a blank image


def test_convert_pil_image_does_not_modify_its_input():
    image = ImageOps.invert(Image.fromarray(render_text_image()))
    original_bytes = image.tobytes()
    convert_pil_image(image)
    assert image.tobytes() == original_bytes


# 64 x 32 pixels, black on the left and white on the right. The decoder that textsr installs cannot write one.
HEIC = (
    "AAAAHGZ0eXBoZWljAAAAAG1pZjFoZWljbWlhZgAAAX1tZXRhAAAAAAAAACFoZGxyAAAAAAAAAABwaWN0AAAAAAAAAAAAAAAAAAAAACJpbG9jAAAA"
    "AERAAAEAAQAAAAABoQABAAAAAAAAABgAAAAjaWluZgAAAAAAAQAAABVpbmZlAgAAAAABAABodmMxAAAAAA5waXRtAAAAAAABAAAA/WlwcnAAAADd"
    "aXBjbwAAAHZodmNDAQNwAAAAkAAAAAAAHvAA/P34+AAADwNgAAEAGEABDAH//wNwAAADAJAAAAMAAAMAHroCQGEAAQAqQgEBA3AAAAMAkAAAAwAA"
    "AwAeoCCBBZbq5Ka5uAhoMCAAAAMDIAAAAwAhYgABAAZEAcFzwIkAAAATY29scm5jbHgAAQANAAaAAAAAFGlzcGUAAAAAAAAAQAAAAEAAAAAoY2xh"
    "cAAAAEAAAAABAAAAIAAAAAEAAAAAAAAAAv///+AAAAACAAAAEHBpeGkAAAAAAwgICAAAABhpcG1hAAAAAAAAAAEAAQWBAgMFhAAAACBtZGF0AAAA"
    "FCgBrxmA7iRKX//o6qsTf8JQYoT8"
)


BLACK_AND_WHITE_IMAGE = np.repeat(np.array([[0, 255]], np.uint8), 32, 1).repeat(32, 0)


@pytest.fixture(params=["HEIC", "AVIF", "JPEG2000", "TGA", "PDF"])
def path_without_suffix(request, tmp_path):
    path = tmp_path / "photo"
    if request.param == "HEIC":
        path.write_bytes(base64.b64decode(HEIC))
    else:
        save_image(path, BLACK_AND_WHITE_IMAGE, format=request.param)
    return path


def test_file_without_a_suffix_is_identified(path_without_suffix):
    assert is_image_or_pdf(path_without_suffix)


def test_file_without_a_suffix_is_decoded(path_without_suffix):
    assert np.array_equal(to_gray(read_page(path_without_suffix).pixels) > 128, BLACK_AND_WHITE_IMAGE > 128)


def save_tiff(path, dtype="u1", **options):
    """Write four different bilevel pages to `path`, and return them."""
    pages = [(render_text_image(f"page {index}", 10 + index) > 128) * np.uint8(255) for index in range(4)]
    first, *rest = (page.astype(dtype) for page in pages)
    save_image(path, first, save_all=True, append_images=[*map(Image.fromarray, rest)], **options)
    return pages


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({"compression": "tiff_lzw"}, "u1"), ({"compression": "group4"}, "?"), ({"big_tiff": True}, "u1"), ({}, ">u2")],
)
def test_tiff_pages_decode_in_any_order(tmp_path, options, dtype):
    pages, indices = save_tiff(tmp_path / "a.tif", dtype, **options), (3, 1, 1, 0, 2)
    decoded = [read_page(tmp_path / "a.tif", index).pixels for index in indices]
    np.testing.assert_equal(decoded, [pages[index] for index in indices])


def test_reading_a_later_tiff_page_does_not_modify_the_file(tmp_path):
    save_tiff(path := tmp_path / "a.tif")
    original_bytes = path.read_bytes()
    read_page(path, 2)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(("fill", "outline", "width"), [(255, 0, 2), (255, 0, 0), (0, 255, 2), (0, 0, 0), (255, 0, 5)])
def test_transparent_background_contrasts_with_the_text_fill(tmp_path, fill, outline, width):
    image, font = Image.new("LA", (300, 50)), ImageFont.truetype(FONT_PATHS["DejaVuSans"], 30)
    style = {"stroke_width": width, "stroke_fill": (outline, 255)}
    ImageDraw.Draw(image).text((10, 8), "Where were you?", (fill, 255), font, **style)
    image.save(tmp_path / "a.png")
    assert read_page(tmp_path / "a.png").pixels[0, 0] == 255 - fill
