"""What a batch may replace in its output directory, what it skips, and its page table."""

import csv
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from page_results import create_page, extract_with_pdfium
from PIL import Image
from typer import Exit

from textsr.cli import inference
from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import encode_png
from textsr.reader.manifest import MANIFEST_FILE
from textsr.reader.page_processor import EnhancedPage
from textsr.reader.provenance import is_unedited_output

FAILING_LEVEL = 1


@pytest.fixture(autouse=True)
def processed_pages(monkeypatch, tmp_path):
    """Replace the reader by one whose text names the model and the page's gray level, which is also its confidence."""
    labels = []

    def process_tasks(config, tasks, *options):
        for task in tasks:
            labels.append(task.label)
            pixels = read_page(task.source_path, task.page_index).pixels
            level = int(pixels[0, 0])
            if level == FAILING_LEVEL:
                yield InvalidImageError(f"{task.label}: the engine failed")
            elif config.formats == ("png",):
                yield EnhancedPage(encode_png(pixels + len(config.key)), [])
            else:
                page = create_page(f"{config.key} level {level}", source=task.source_name, confidence=level / 100)
                yield replace(page, page=task.page_index + 1, warnings=["A warning."] * (level < 20))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inference, "_process_tasks", process_tasks)
    return labels


def save_scan(name, *levels):
    first, *others = (Image.fromarray(np.full((8, 8), level, np.uint8)) for level in levels)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    first.save(name, **({"save_all": True, "append_images": others} if others else {}))
    return Path(name)


def run_batch(input_name, output_name="out", formats="text", model="old", overwrite=False):
    config = SimpleNamespace(key=model, formats=tuple(formats.split(",")), verbose=False)
    inference.process_batch(config, [Path(input_name)], output_name and Path(output_name), overwrite, None)


def list_names(directory="out"):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("[!.]*") if path.is_file())


def read_table():
    return list(csv.DictReader(Path("out/textsr-pages.csv").read_text("utf-8-sig").splitlines()))


def correct_file(name):
    Path(name).write_bytes(Path(name).read_bytes().replace(b"level", b"corrected"))


def test_all_formats_come_from_one_reading(processed_pages):
    run_batch(save_scan("scan.tif", 50, 60), formats="text,alto,page,pdf")
    page_names = [f"scan-00{page}.{suffix}" for page in (1, 2) for suffix in ("alto.xml", "page.xml", "txt")]
    assert list_names() == [*page_names, "scan.pdf", "textsr-pages.csv"]
    assert extract_with_pdfium("out/scan.pdf").split() == ["old", "level", "50", "old", "level", "60"]
    assert 'imageFilename="../scan.tif"' in Path("out/scan-001.page.xml").read_text()
    assert len(processed_pages) == 2


def test_rerun_reads_only_the_pages_of_missing_outputs(processed_pages):
    run_batch(save_scan("scan.tif", 50, 60), formats="text,page,pdf")
    Path("out/scan-002.txt").unlink()
    run_batch("scan.tif", formats="text,page,pdf")
    assert processed_pages[2:] == ["scan.tif, page 2"]


def test_pdf_is_not_written_without_all_its_pages():
    with pytest.raises(Exit):
        run_batch(save_scan("scan.tif", 50, FAILING_LEVEL, 60), formats="text,pdf")
    assert list_names() == ["scan-001.txt", "scan-003.txt", "textsr-failures.log", "textsr-pages.csv"]


def test_rerun_without_a_manifest_accepts_equal_outputs():
    run_batch(save_scan("a.png", 50), formats="text,page,pdf")
    Path("out", MANIFEST_FILE).write_text('{"name": "a.txt", "chec')
    Path("out/a.page.xml").write_bytes(Path("out/a.page.xml").read_bytes().replace(b"<Created>2", b"<Created>1"))
    run_batch("a.png", formats="text,page,pdf")
    assert len(read_table()) == 1


@pytest.mark.parametrize(("formats", "expected_message"), [("text,json", "one format"), ("alto", "gives 2 files")])
def test_standard_output_refuses_several_files(formats, expected_message):
    with pytest.raises(TextsrError, match=expected_message):
        run_batch(save_scan("scan.tif", 50, 60), None, formats)


@pytest.mark.parametrize("name", ["a.txt", "a.alto.xml", "a.page.xml", "a.hocr"])
def test_overwrite_keeps_a_corrected_output(name, caplog):
    formats = "text,alto,page,hocr"
    run_batch(save_scan("a.png", 50), formats=formats)
    correct_file(f"out/{name}")
    run_batch("a.png", formats=formats, model="new", overwrite=True)
    outputs = list(Path("out").glob("a.*"))
    assert [path.name for path in outputs if "old" in path.read_text()] == [name]
    assert [path.name for path in outputs if not is_unedited_output(path)] == [name]
    assert name in caplog.text


def test_overwrite_keeps_a_correction_that_equals_an_earlier_reading():
    run_batch(save_scan("a.png", 50))
    run_batch("a.png", model="new", overwrite=True)
    Path("out/a.txt").write_text("old level 50\n")
    run_batch("a.png", model="newest", overwrite=True)
    assert Path("out/a.txt").read_text() == "old level 50\n"


def test_overwrite_keeps_corrected_xml_from_another_directory():
    run_batch(save_scan("a.png", 50), "other", "page")
    shutil.copytree("other", "out", ignore=shutil.ignore_patterns(".*", "*.csv"))
    correct_file("out/a.page.xml")
    run_batch("a.png", formats="page", model="new", overwrite=True)
    assert "corrected" in Path("out/a.page.xml").read_text()


@pytest.mark.parametrize("label", ["a label\n", "old level 50\n"])
def test_label_beside_a_scan_is_neither_lost_nor_taken_for_output(label):
    save_scan("out/a.png", 50).with_suffix(".txt").write_text(label)
    run_batch("out", overwrite=True)
    assert is_unedited_output(Path("out/a.txt")) == (label == "a label\n")
    run_batch("out", model="new", overwrite=True)
    assert Path("out/.textsr-backup/a.txt").read_text() == label


def test_unedited_text_is_recognized_in_a_copied_directory():
    run_batch(save_scan("in/sub/a.png", 50).parent.parent)
    shutil.copytree("out/sub", "copy")
    Path("copy/a.txt").write_bytes(b"\xef\xbb\xbfold level 50\r\n")
    Path("copy/a.gt.txt").write_text("old level 50\n")
    assert [is_unedited_output(Path("copy", name)) for name in ("a.txt", "a.gt.txt", "b.txt")] == [True, False, False]


@pytest.mark.parametrize(("formats", "name"), [("png", "a.png"), ("pdf", "a.pdf")])
def test_overwrite_never_replaces_a_scan(formats, name):
    scan_bytes = save_scan(f"out/{name}", 70).read_bytes()
    with pytest.raises(Exit):
        run_batch(save_scan("a.tif", 50), formats=formats, overwrite=True)
    assert Path("out", name).read_bytes() == scan_bytes


def test_overwrite_replaces_an_enhanced_image():
    run_batch(save_scan("a.png", 50), formats="png")
    run_batch("a.png", formats="png", model="newer", overwrite=True)
    assert read_page(Path("out/a.png")).pixels[0, 0] == 55


def test_scans_in_an_output_directory_inside_the_input_are_inputs(processed_pages):
    save_scan("in/a.png", 50), save_scan("in/2024/a.png", 60), save_scan("in/2024/b.png", 70)
    run_batch("in", "in/2024")
    assert len(processed_pages) == 3
    with pytest.raises(TextsrError, match="is an input"):
        run_batch("in", "in/2024", "png", overwrite=True)


@pytest.mark.parametrize(("output_name", "formats"), [("in/enhanced", "png"), ("in", "pdf")])
def test_earlier_outputs_inside_the_input_are_not_inputs(processed_pages, output_name, formats):
    save_scan("in/a.tif", 50)
    run_batch("in", output_name, formats)
    run_batch("in", output_name, formats)
    assert len(processed_pages) == 1


def test_pages_of_a_replaced_document_are_named_and_then_removed(caplog):
    run_batch(save_scan("doc.tif", 50, 60, 70))
    run_batch(save_scan("doc.tif", 50, 60))
    assert "doc-003.txt" in caplog.text
    run_batch("doc.tif", overwrite=True)
    assert list_names() == ["doc-001.txt", "doc-002.txt", "textsr-pages.csv"]
    assert len(read_table()) == 2


def test_corrected_page_of_a_replaced_document_is_kept():
    run_batch(save_scan("doc.tif", 50, 60, 70))
    correct_file("out/doc-003.txt")
    run_batch(save_scan("doc.tif", 50, 60), overwrite=True)
    assert "doc-003.txt" in list_names()


def test_swapped_inputs_of_equal_size_and_age_are_read_again():
    first, second = save_scan("in/a.bmp", 50), save_scan("in/b.bmp", 60)
    os.utime(first, (0, 0)), os.utime(second, (0, 0))
    run_batch("in")
    first.rename("swap"), second.rename(first), Path("swap").rename(second)
    run_batch("in", overwrite=True)
    assert Path("out/a.txt").read_text() == "old level 60\n"


def test_failure_log_keeps_the_entries_of_other_inputs():
    with pytest.raises(Exit):
        run_batch(save_scan("in/a.png", FAILING_LEVEL).parent)
    run_batch(save_scan("in2/b.png", 50).parent)
    assert "a.png" in Path("out/textsr-failures.log").read_text()
    run_batch(save_scan("in/a.png", 50))
    assert not Path("out/textsr-failures.log").exists()


def test_page_table_lists_the_pages_of_all_runs_worst_first(processed_pages):
    save_scan("in/a.png", 90), save_scan("in/sub/b.tif", 10, 70)
    run_batch("in", formats="text,pdf")
    correct_file("out/a.txt")
    run_batch(save_scan("other.png", 40))
    Path("out/textsr-pages.csv").unlink()
    run_batch("in", formats="text,pdf")
    assert [(row["source"], row["page"], row["expected_word_error"], row["corrected"]) for row in read_table()] == [
        ("in/sub/b.tif", "1", "0.9", "no"),
        ("other.png", "1", "0.6", "no"),
        ("in/sub/b.tif", "2", "0.3", "no"),
        ("in/a.png", "1", "0.1", "yes"),
    ]
    assert (read_table()[0]["outputs"], read_table()[0]["warnings"]) == ("sub/b-001.txt, sub/b.pdf", "A warning.")
    assert len(processed_pages) == 4


def test_page_table_escapes_formulas():
    run_batch(save_scan("=1+1;=2.png", 50))
    assert '"\'=1+1;=2.png"' in Path("out/textsr-pages.csv").read_text("utf-8")
    assert read_table()[0]["outputs"].startswith("'=")


def test_driver_logs_the_warnings_that_a_worker_returns(caplog):
    run_batch(save_scan("a.png", 10))
    assert "a.png, page 1: A warning." in caplog.text
