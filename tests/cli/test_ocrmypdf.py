"""The OCRmyPDF plug-in."""

import shutil
import subprocess
import sys
from itertools import batched
from types import SimpleNamespace

import numpy as np
import pikepdf
import pypdfium2
import pytest
from ocrmypdf import BadArgsError, ocr
from ocrmypdf.api import create_options
from ocrmypdf.builtin_plugins.pypdfium import _pdfium_lock
from ocrmypdf.cli import get_parser, namespace_to_options
from page_results import EXTRACTORS, extract_with_pdfium, extract_with_poppler, needs_poppler
from PIL import Image
from support import generate_prose, needs_languages, render_text_image, save_image

import textsr
from textsr import ocrmypdf as plugin
from textsr.evaluation.metrics import count_character_errors
from textsr.imaging.conversion import Page
from textsr.reader.loading import load_bundled_reader
from textsr.reader.provenance import is_unedited_output

SCAN_DPI = 60
ROTATED_ANGLES = [0, 2, -6, 90, 180, 270]
TABLE_WORDS = ["Apples", "12.50", "Oranges", "48.75", "Bananas", "36.20", "Cherries", "97.45"]
HAS_PROGRAMS = shutil.which("tesseract") and shutil.which("gs")
needs_programs = pytest.mark.skipif(not HAS_PROGRAMS, reason="OCRmyPDF needs Tesseract and Ghostscript")


def parse_options(*arguments):
    parser = get_parser()
    parser.set_defaults(tesseract_pagesegmode=None)
    plugin.add_options(parser)
    return namespace_to_options(parser.parse_args([*map(str, arguments), "in.pdf", "out.pdf"]))


def get_reader_language(options):
    plugin.check_options(options)
    return plugin._get_reader(options).spec.lang


@pytest.fixture(scope="module")
def german_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "german.textsr"
    path.write_bytes(load_bundled_reader("fast", "deu").to_bytes())
    return str(path)


@needs_languages
@pytest.mark.parametrize(
    ("arguments", "expected"), [([], "deu"), (["-l", "eng"], "eng"), (["-l", "eng", "--language", "fra"], "eng+fra")]
)
def test_explicit_language_option_overrides_the_model(german_model, arguments, expected):
    assert get_reader_language(parse_options("--textsr-model", german_model, *arguments)) == expected


@needs_languages
@pytest.mark.parametrize(("language", "expected"), [(None, "deu"), ("eng", "eng")])
def test_explicit_language_keyword_overrides_the_model(german_model, language, expected):
    options = create_options(
        input_file="in.pdf", output_file="out.pdf", parser=get_parser(), language=language, textsr_model=german_model
    )
    assert get_reader_language(options) == expected


def test_missing_words_file_is_an_argument_error(tmp_path):
    with pytest.raises(BadArgsError, match=r"missing\.txt"):
        plugin.check_options(parse_options("--textsr-words", tmp_path / "missing.txt"))


@pytest.fixture(scope="module")
def scan(tmp_path_factory):
    """A scanned page, and OCRmyPDF's output for it with and without the plug-in.

    The page has a vector line, which makes OCRmyPDF rasterize it at 400 dpi.
    """
    if not HAS_PROGRAMS:
        pytest.skip("OCRmyPDF needs Tesseract and Ghostscript")
    directory = tmp_path_factory.mktemp("ocrmypdf")
    text = generate_prose(5, 16, 8)
    pixels = render_text_image(text, 6, border_em=4, font_name="DejaVuSerif")
    input_path = save_image(directory / "scan.pdf", pixels, resolution=SCAN_DPI, quality=90)
    with pikepdf.open(input_path, allow_overwriting_input=True) as pdf:
        pdf.pages[0].contents_add(b"2 2 m 40 2 l S")
        pdf.save()

    def run_ocrmypdf(output_name, *options):
        command = [sys.executable, "-m", "ocrmypdf", "-q", "--output-type", "pdf", *options]
        subprocess.run([*command, input_path, directory / output_name], check=True)
        return pypdfium2.PdfDocument(directory / output_name)[0]

    return SimpleNamespace(
        text=text,
        pixels=pixels,
        input_page=pypdfium2.PdfDocument(input_path)[0],
        baseline_page=run_ocrmypdf("baseline.pdf", "--oversample", "300"),
        plugin_page=run_ocrmypdf("plugin.pdf", "--plugin", "textsr.ocrmypdf"),
    )


def count_page_errors(page, reference_text):
    page_text = page.get_textpage().get_text_bounded()
    return count_character_errors(" ".join(page_text.split()), " ".join(reference_text.split()))


def test_text_layer_has_fewer_errors_than_tesseract(scan):
    assert count_page_errors(scan.plugin_page, scan.text) <= 0.6 * count_page_errors(scan.baseline_page, scan.text)


def test_visible_page_is_unchanged(scan):
    assert np.array_equal(scan.plugin_page.render().to_numpy(), scan.input_page.render().to_numpy())


def test_text_layer_is_aligned_with_the_scan(scan):
    left, _, _, top = np.array(scan.plugin_page.get_textpage().get_charbox(0)) * SCAN_DPI / 72
    rows, columns = np.nonzero(scan.pixels < 200)
    assert (left, len(scan.pixels) - top) == pytest.approx((columns.min(), rows.min()), abs=4)


def run_plugin(input_path, **options):
    """Run OCRmyPDF in this process, and return the output's path and the sidecar's text."""
    output_path, sidecar_path = input_path.with_name("output.pdf"), input_path.with_name("sidecar.txt")
    ocr(
        input_path,
        output_path,
        plugins=["textsr.ocrmypdf"],
        sidecar=sidecar_path,
        output_type="pdf",
        optimize=0,
        progress_bar=False,
        **options,
    )
    return output_path, sidecar_path.read_text()


@pytest.fixture(scope="module")
def rotated_scans(tmp_path_factory):
    """OCRmyPDF's output for a page of two paragraphs at each of `ROTATED_ANGLES`, and the text that was recognized."""
    image = Image.fromarray(render_text_image(f"{generate_prose(1, 2)}\n\n{generate_prose(2, 2)}", 12, border_em=2))
    first, *others = (image.rotate(angle, Image.BICUBIC, expand=True, fillcolor=255) for angle in ROTATED_ANGLES)
    path = tmp_path_factory.mktemp("rotated") / "input.pdf"
    first.save(path, save_all=True, append_images=others, resolution=100, quality=95)
    return run_plugin(path)


@needs_programs
@pytest.mark.parametrize("extract_text", EXTRACTORS)
def test_words_of_rotated_pages_are_extracted_in_order(rotated_scans, extract_text):
    output_path, text = rotated_scans
    assert len(text.split()) == 20 * len(ROTATED_ANGLES)
    assert extract_text(output_path).split() == text.split()


@pytest.fixture(scope="module")
def table_scan(tmp_path_factory):
    """A scanned table whose columns are far apart."""
    rows = (f"{name:<20}{price}" for name, price in batched(TABLE_WORDS, 2))
    pixels = render_text_image("\n".join(rows), 14, border_em=2, font_name="DejaVuSansMono")
    return save_image(tmp_path_factory.mktemp("table") / "input.pdf", pixels, resolution=100, quality=95)


@needs_programs
@needs_poppler
def test_table_is_extracted_by_rows(table_scan):
    output_path, _ = run_plugin(table_scan)
    assert extract_with_poppler(output_path).split() == extract_with_pdfium(output_path).split() == TABLE_WORDS


@needs_programs
@pytest.mark.parametrize("renderer", ["fpdf2", "sandwich"])
def test_explicit_renderer_writes_the_text_layer(table_scan, renderer):
    output_path, _ = run_plugin(table_scan, pdf_renderer=renderer)
    assert sorted(extract_with_pdfium(output_path).split()) == sorted(TABLE_WORDS)
    with pikepdf.open(output_path) as pdf:
        assert not any("/TextsrInvisible" in it.values() for it in pdf.objects if isinstance(it, pikepdf.Dictionary))


@needs_programs
@needs_poppler
def test_redo_ocr_replaces_the_text_layer(table_scan, tmp_path):
    first_path = shutil.copy(run_plugin(table_scan)[0], tmp_path / "first.pdf")
    output_path, _ = run_plugin(first_path, redo_ocr=True)
    assert extract_with_poppler(output_path).split() == extract_with_pdfium(output_path).split() == TABLE_WORDS


@needs_programs
def test_output_is_recognized_as_unedited(rotated_scans):
    assert is_unedited_output(rotated_scans[0])


@needs_programs
def test_rotate_pages_turns_small_text_upright(tmp_path):
    pixels = np.rot90(render_text_image(generate_prose(1, 2), 12, border_em=2))
    output_path, _ = run_plugin(save_image(tmp_path / "a.pdf", pixels, resolution=100, quality=95), rotate_pages=True)
    (page,) = textsr.read(output_path)
    assert (page.steps["turned"], page.text) == (0, generate_prose(1, 2))


@needs_programs
@pytest.mark.parametrize("timeout_seconds", [0, 1e-6])
def test_page_that_times_out_is_skipped(tmp_path, timeout_seconds):
    input_path = save_image(tmp_path / "a.pdf", render_text_image(border_em=2), resolution=100)
    output_path, text = run_plugin(input_path, tesseract_timeout=timeout_seconds)
    assert (text, extract_with_pdfium(output_path)) == ("[skipped page]", "")


def test_confidences_are_not_declared_to_be_tesseracts():
    assert plugin.get_ocr_engine(None).confidence_profile() is None


def test_pdfium_is_called_under_ocrmypdfs_lock(monkeypatch):
    lock_states = []
    monkeypatch.setattr(plugin, "read_page", lambda *_: lock_states.append(_pdfium_lock.locked()) or Page(None, None))
    plugin._restore_native_resolution(SimpleNamespace(options=None, origin="a.pdf", pageno=0), Image.new("L", (8, 8)))
    assert lock_states == [True]
