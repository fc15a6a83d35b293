"""How many of the recognized words Poppler and PDFium extract in order from searchable PDFs of real pages."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import ocrmypdf
import pypdfium2
from harness import BenchmarkConfig
from PIL import Image
from rapidfuzz.distance import LCSseq
from suites import SuiteEvaluator

import textsr

_PAGE_SUITES = ("typewritten-deu", "receipts", "forms", "books", "office", "fraktur")
_PAGES_PER_SUITE = 3
_ANGLES = {"upright": (0, 0, 0), "skewed": (1.5, -4, 8), "turned": (90, 180, 270)}  # of each suite's pages, in degrees
_DPI = 72


def extract_with_poppler(path: Path) -> list[str]:
    return subprocess.run(["pdftotext", path, "-"], capture_output=True, check=True).stdout.decode().split("\f")[:-1]


def extract_with_pdfium(path: Path) -> list[str]:
    """Return each page's text. PDFium replaces a hyphen that ends a line, and the line break, with U+FFFE."""
    return [page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(path)]


def split_words(text: str) -> list[str]:
    """Return the words of `text`, with those that are hyphenated at a line break joined, as both extractors do."""
    return re.sub(r"-[ \r]*\n|\ufffe", "", text).split()


def iter_rotated_pages(config: BenchmarkConfig, angles: Sequence[float]) -> Iterator[Image.Image]:
    for name in config.suite_names or _PAGE_SUITES:
        samples = SuiteEvaluator(config, name).samples
        for sample, angle in zip(samples[:: max(1, len(samples) // _PAGES_PER_SUITE)], angles, strict=False):
            yield Image.fromarray(sample.lr_image).rotate(angle, Image.Resampling.BICUBIC, True, fillcolor="white")


def write_with_textsr(input_path: Path, output_path: Path) -> list[str]:
    """Write the searchable PDF `output_path`, and return the recognized text of each page."""
    pages = textsr.read(input_path, out=output_path.with_suffix(""), format="pdf")
    (output_path.with_suffix("") / input_path.name).rename(output_path)
    return [page.text for page in pages]


def write_with_plugin(input_path: Path, output_path: Path) -> list[str]:
    """Do the same as `write_with_textsr`, through OCRmyPDF with its default options."""
    sidecar_path = output_path.with_suffix(".txt")
    ocrmypdf.ocr(input_path, output_path, plugins=["textsr.ocrmypdf"], sidecar=sidecar_path, progress_bar=False)
    return sidecar_path.read_text("utf-8").split("\f")


def measure_pdf_word_order(config: BenchmarkConfig) -> None:
    """Print the share of the words that are in the longest common subsequence, over all pages and on the worst."""
    for orientation, angles in _ANGLES.items():
        input_path = config.temporary_directory / f"{orientation}.pdf"
        first_page, *other_pages = iter_rotated_pages(config, angles)
        first_page.save(input_path, save_all=True, append_images=other_pages, resolution=_DPI, quality=95)
        for writer_name, write_pdf in {"textsr": write_with_textsr, "plug-in": write_with_plugin}.items():
            output_path = config.cache_directory / f"{orientation}-{writer_name}.pdf"
            expected_pages = [split_words(text) for text in write_pdf(input_path, output_path)]
            word_count, columns = sum(map(len, expected_pages)), []
            for extractor_name, extract_pages in {
                "pdftotext": extract_with_poppler,
                "PDFium": extract_with_pdfium,
            }.items():
                counts = [
                    (LCSseq.similarity(split_words(text), expected), len(expected))
                    for text, expected in zip(extract_pages(output_path), expected_pages, strict=True)
                    if expected
                ]
                percent = 100 * sum(ordered for ordered, _ in counts) / word_count
                worst_percent = min(100 * ordered / total for ordered, total in counts)
                columns.append(f"{extractor_name} {percent:.2f} % (worst page {worst_percent:.1f} %)")
            print(f"{orientation}, {writer_name}, {word_count} words", *columns, sep=" | ", flush=True)
