"""A PDF page is rendered at a resolution that suits all of its contents."""

from unittest.mock import Mock

import numpy as np
import pikepdf
import pypdfium2
import pytest
from pikepdf import Dictionary, Name
from PIL import Image
from support import render_text_image, render_text_mask, save_image

import textsr
from textsr.imaging.image_io import read_page, read_text_layer

PAGE_SIDE_POINTS = 144
VECTOR_TEXT = b"BT /F 6 Tf 10 100 Td (" + b"typed words " * 10 + b") Tj ET "
STAMP = b"BT /F 9 Tf 10 10 Td (AB-0001) Tj ET "
OUTLINES = b"20 20 m " + b"21 25 l 22 20 l " * 30 + b"f "
BACKGROUND, LOGO = b"q 144 0 0 144 0 0 cm /P Do Q ", b"q 36 0 0 36 0 0 cm /P Do Q "


def write_pdf(path, content_stream, image_side_px, mask=None, field=None):
    document = pikepdf.new()

    def embed_image(pixels, **entries):
        height, width = pixels.shape
        gray_entries = {"ColorSpace": Name.DeviceGray, "BitsPerComponent": 8}
        return document.make_stream(
            pixels.tobytes(), Subtype=Name.Image, Width=width, Height=height, **gray_entries, **entries
        )

    pixels = np.full((image_side_px, image_side_px), 240 if mask is None else 0, np.uint8)
    fonts = Dictionary(F=Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Helvetica))
    images = Dictionary(P=embed_image(pixels) if mask is None else embed_image(pixels, SMask=embed_image(mask)))
    page = document.add_blank_page(page_size=(PAGE_SIDE_POINTS, PAGE_SIDE_POINTS))
    page.Resources, page.Contents = Dictionary(Font=fonts, XObject=images), document.make_stream(content_stream)
    if field:
        widget = Dictionary(Subtype=Name.Widget, FT=Name.Tx, T="a", V=field, DA="/F 12 Tf 0 g", Rect=[9, 60, 135, 80])
        page.Annots = [widget := document.make_indirect(widget)]
        document.Root.AcroForm = Dictionary(Fields=[widget], DR=Dictionary(Font=fonts), NeedAppearances=True)
    document.save(path)
    return path


@pytest.mark.parametrize(
    ("content_stream", "image_side_px", "dpi"),
    [
        (BACKGROUND + VECTOR_TEXT, 144, 300),
        (BACKGROUND + STAMP, 20, 300),
        (LOGO + OUTLINES, 10, 300),
        (LOGO + OUTLINES, 1200, 300),
        (BACKGROUND + STAMP, 100, 50),  # a scan with a stamp keeps its own pixels
    ],
)
def test_resolution_of_vector_text_with_an_image(tmp_path, content_stream, image_side_px, dpi):
    assert read_page(write_pdf(tmp_path / "a.pdf", content_stream, image_side_px)).dpi == dpi


@pytest.mark.parametrize("background_px", [1, 20, 144])
def test_coarse_background_does_not_set_the_resolution(tmp_path, background_px):
    inline_image = b"BI /W %d /H %d /CS /G /BPC 8 ID " % (background_px, background_px) + b"\xf0" * background_px**2
    content_stream = b"q 144 0 0 144 0 0 cm " + inline_image + b" EI Q " + LOGO
    assert read_page(write_pdf(tmp_path / "a.pdf", content_stream, 200)).dpi == 400


def test_stamp_on_a_scan_is_not_a_text_layer(tmp_path):
    assert read_text_layer(write_pdf(tmp_path / "a.pdf", BACKGROUND + STAMP, 100), 0) == ""


def test_mask_is_rendered_at_its_own_resolution(tmp_path):
    mask = np.asarray(Image.fromarray(render_text_mask(font_size_px=30)).crop((0, 0, 600, 600)))
    page = read_page(write_pdf(tmp_path / "a.pdf", BACKGROUND, 75, mask))
    assert np.abs(255 - page.pixels.astype(int) - mask).mean() < 1


def test_filled_form_field_is_rendered(tmp_path):
    assert (read_page(write_pdf(tmp_path / "a.pdf", b"", 1, field="Filled 12345")).pixels < 100).sum() > 500


def save_long_pdf(path, text):
    page = Image.fromarray(render_text_image(text))
    page.save(path, save_all=True, append_images=[page] * 19)
    return page


def test_long_pdf_is_not_reopened_for_each_page(tmp_path, monkeypatch):
    save_long_pdf(path := tmp_path / "a.pdf", "one")
    monkeypatch.setattr(pypdfium2, "PdfDocument", open_document := Mock(wraps=pypdfium2.PdfDocument))
    for index in range(20):
        read_page(path, index)
    assert open_document.call_count == 2


def test_changed_pdf_is_reopened(tmp_path):
    save_long_pdf(path := tmp_path / "a.pdf", "one")
    read_page(path, 1)
    expected_width = save_long_pdf(path, "another").width
    assert read_page(path, 1).pixels.shape[1] == expected_width


def test_small_stamp_on_a_coarse_scan_is_read_from_its_own_rendering(tmp_path):
    pixels = np.full((200, 300), 235, np.uint8)
    text = render_text_image("Scanned label", 11)
    pixels[40 : 40 + len(text), 20 : 20 + text.shape[1]] = np.minimum(text, 235)
    path = save_image(tmp_path / "a.pdf", pixels, resolution=50, quality=95)
    with pikepdf.open(path, allow_overwriting_input=True) as document:
        font = Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=Name.Helvetica)
        document.pages[0].Resources.Font = Dictionary(F=font)
        document.pages[0].contents_add(b"BT /F 6 Tf 160 213 Td (Filled 8830) Tj -100 -150 Td (Certificate 4471) Tj ET")
        document.save()
    (page,) = textsr.read(path)
    assert (page.text, page.warnings) == ("Scanned label Filled 8830\n\nCertificate 4471", [])
    assert page.words[-2].box[::3] == pytest.approx((42, 156), abs=1.5)
