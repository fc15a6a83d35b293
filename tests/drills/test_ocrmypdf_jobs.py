"""The OCRmyPDF plug-in on many pages at once. PDFium corrupts the heap if two threads draw fonts together."""

import subprocess
import sys
from string import ascii_letters

import pikepdf
import pypdfium2
import pytest
from page_results import compute_ordered_fraction
from pikepdf import Dictionary, Name

pytestmark = pytest.mark.drill

PAGE_COUNT = 200
FONT_NAMES = [Name.Helvetica, Name.Courier, Name("/Times-Roman"), Name("/Helvetica-Bold")]


def write_pdf(path, texts):
    """Write a small page for each of `texts`. White glyphs of many sizes keep PDFium busy, at no cost in OCR."""
    with pikepdf.new() as pdf:
        for index, text in enumerate(texts):
            page = pdf.add_blank_page(page_size=(48, 18))
            font = Dictionary(Type=Name.Font, Subtype=Name.Type1, BaseFont=FONT_NAMES[index % len(FONT_NAMES)])
            page.Resources = Dictionary(Font=Dictionary(F=font))
            white_text = "".join(
                f"BT /F {1 + index / 1000 + step / 40:.3f} Tf 1 7 Td ({ascii_letters}) Tj ET " for step in range(20)
            )
            page.Contents = pdf.make_stream(f"1 g {white_text} 0 g BT /F 7 Tf 4 7 Td ({text}) Tj ET".encode())
        pdf.save(path)


@pytest.mark.parametrize("run_number", [1, 2, 3])
def test_eight_jobs_finish_200_pages_of_type(tmp_path, run_number):
    texts = [f"Page {run_number}{index:03}" for index in range(PAGE_COUNT)]
    write_pdf(tmp_path / "input.pdf", texts)
    options = ["--plugin", "textsr.ocrmypdf", "--jobs", "8", "--force-ocr"]
    subprocess.run(
        [sys.executable, "-m", "ocrmypdf", "-q", *options, "input.pdf", "output.pdf"], cwd=tmp_path, check=True
    )
    output_texts = [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(tmp_path / "output.pdf")]
    assert len(output_texts) == PAGE_COUNT
    assert compute_ordered_fraction(" ".join(output_texts), " ".join(texts)) >= 0.99
