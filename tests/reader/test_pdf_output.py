"""Searchable PDFs keep their images, and give their words in order at the right positions."""

from dataclasses import replace

import numpy as np
import pikepdf
import pypdfium2
import pytest
from page_results import EXTRACTORS, PAGE_SIZE, create_page, extract_with_pdfium
from PIL import ExifTags, Image
from support import generate_prose, render_text_image, save_image

from textsr.imaging.image_io import read_page
from textsr.reader.provenance import is_unedited_output
from textsr.reader.writers.pdf import build_searchable_pdf

COLUMNS = [
    f"{generate_prose(seed, 3 * seed, 4)}\n\n{generate_prose(seed + 2, 9 - 3 * seed, 4)}\nthe end" for seed in (1, 2)
]
BLANK_PIXELS = np.full(PAGE_SIZE, 255, np.uint8)


def write_pdf(source_path, *pages):
    path = source_path.with_name(f"{source_path.stem}-searchable.pdf")
    path.write_bytes(build_searchable_pdf(source_path, pages))
    return path


@pytest.fixture(scope="module")
def blank_path(tmp_path_factory):
    return save_image(tmp_path_factory.mktemp("pdf") / "blank.png", BLANK_PIXELS, dpi=(72, 72))


def find_word_center(path, word):
    """Return the center of `word` in the first page's default user space."""
    text_page = pypdfium2.PdfDocument(path)[0].get_textpage()
    start, count = text_page.search(word).get_next()
    return np.reshape([text_page.get_charbox(index) for index in (start, start + count - 1)], (-1, 2)).mean(0)


@pytest.mark.parametrize("extract_text", EXTRACTORS)
@pytest.mark.parametrize("angle", [0, 0.5, 2, -7, 15, 90, 93, 180, 177, 270])
def test_words_are_extracted_in_order(blank_path, extract_text, angle):
    page = create_page(*COLUMNS, angle=angle)
    assert extract_text(write_pdf(blank_path, page)).split() == page.text.split()


@pytest.mark.parametrize("extract_text", EXTRACTORS)
@pytest.mark.parametrize("angle", [0, 5])
@pytest.mark.parametrize(
    ("text", "is_right_to_left"),
    [
        ("Größe Ελλάδα Москва ſtraße\n日本語の 文章 한국어 𠮷野家", False),
        ("नमस्ते दुनिया สวัสดี ชาวโลก", False),
        ("שלום עולם הגדול\nمرحبا بالعالم الكبير", True),
    ],
)
def test_any_script_is_extracted(blank_path, extract_text, angle, text, is_right_to_left):
    page = create_page(text, angle=angle, is_right_to_left=is_right_to_left)
    assert extract_text(write_pdf(blank_path, page)).split() == text.split()


@pytest.mark.parametrize("angle", [0, 6, 90, 180, 265])
def test_words_are_at_their_boxes(blank_path, angle):
    page = create_page("one long line that ends with Target\nand another", angle=angle)
    left, top, right, bottom = page.words[6].box
    expected = (left + right) / 2, page.height - (top + bottom) / 2
    assert find_word_center(write_pdf(blank_path, page), "Target") == pytest.approx(expected, abs=3)


@pytest.mark.parametrize(("text", "expected"), [("sideways text", 270), ("縦書きの日本語", 0)])
def test_sideways_page_is_displayed_upright(blank_path, text, expected):
    assert pypdfium2.PdfDocument(write_pdf(blank_path, create_page(text, angle=90)))[0].get_rotation() == expected


@pytest.mark.parametrize("orientation", range(1, 9))
def test_jpeg_is_copied_and_displayed_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = save_image(tmp_path / "scan.jpg", render_text_image(), exif=exif, dpi=(100, 100))
    pdf_path = write_pdf(path, create_page("invisible"))
    assert path.read_bytes() in pdf_path.read_bytes()
    assert np.abs(read_page(pdf_path).pixels.astype(int) - read_page(path).pixels).mean() < 1


@pytest.mark.parametrize(("mode", "name"), [("1", "a.tif"), ("L", "a.png"), ("RGBA", "a.png"), ("RGB", "a.webp")])
def test_other_images_keep_their_pixels(tmp_path, mode, name):
    Image.fromarray(render_text_image()).convert(mode).save(tmp_path / name)
    assert np.array_equal(
        read_page(write_pdf(tmp_path / name, create_page())).pixels, read_page(tmp_path / name).pixels
    )


def test_multipage_tiff_becomes_one_pdf(tmp_path):
    path = save_image(tmp_path / "a.tif", BLANK_PIXELS, save_all=True, append_images=[Image.fromarray(BLANK_PIXELS)])
    pdf_path = write_pdf(path, create_page("first"), replace(create_page("second"), page=2))
    assert extract_with_pdfium(pdf_path).split() == ["first", "second"]


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_pdf_page_keeps_its_image_and_gets_aligned_text(tmp_path, rotation):
    pixels = np.full((1000, 1000), 255, np.uint8)
    pixels[300:310, 600:610] = 0
    path = save_image(tmp_path / "scan.pdf", pixels, resolution=72)
    with pikepdf.open(path, allow_overwriting_input=True) as pdf:
        pdf.pages[0].Rotate, pdf.pages[0].CropBox = rotation, [20, 60, 920, 960]
        (image_bytes,) = (image.read_raw_bytes() for image in pdf.pages[0].Resources.XObject.values())
        pdf.save()
    ys, xs = np.nonzero(read_page(path).pixels < 128)
    page = create_page("Target")
    word = replace(page.words[0], box=(xs.min(), ys.min(), xs.max(), ys.max()))
    line = replace(page.lines[0], words=[word], baseline=((xs.min(), ys.max() - 2), (xs.max(), ys.max() - 2)))
    pdf_path = write_pdf(path, replace(page, blocks=[replace(page.blocks[0], lines=[line])]))
    assert image_bytes in pdf_path.read_bytes()
    assert np.array_equal(read_page(pdf_path).pixels, read_page(path).pixels)
    assert find_word_center(pdf_path, "Target") == pytest.approx((605, 695), abs=3)


@pytest.mark.parametrize("extract_text", EXTRACTORS)
@pytest.mark.parametrize("angle", [0, 8])
def test_earlier_text_layer_is_replaced(blank_path, extract_text, angle):
    old_path = write_pdf(blank_path, create_page("a long line of obsolete words that were misread", angle=angle))
    assert extract_text(write_pdf(old_path, create_page("new words"))).split() == ["new", "words"]


def test_visible_text_is_not_repeated(tmp_path):
    with pikepdf.new() as pdf:
        page = pdf.add_blank_page(page_size=PAGE_SIZE)
        font = pikepdf.Dictionary(Type=pikepdf.Name.Font, Subtype=pikepdf.Name.Type1, BaseFont=pikepdf.Name.Courier)
        page.Resources = pikepdf.Dictionary(Font=pikepdf.Dictionary(F=font))
        page.Contents = pdf.make_stream(b"BT /F 11.7 Tf 180 690 Td (vector type) Tj ET")
        pdf.save(tmp_path / "a.pdf")
    pdf_path = write_pdf(tmp_path / "a.pdf", create_page("vector type\nscanned type"))
    assert sorted(extract_with_pdfium(pdf_path).split()) == ["scanned", "type", "type", "vector"]


def test_pdf_is_reproducible_and_recognized_as_output(blank_path):
    page = create_page("text")
    assert build_searchable_pdf(blank_path, [page]) == write_pdf(blank_path, page).read_bytes()
    assert is_unedited_output(write_pdf(blank_path, page))
    assert not is_unedited_output(save_image(blank_path.with_name("plain.pdf"), BLANK_PIXELS))
