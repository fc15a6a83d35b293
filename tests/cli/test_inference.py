"""The `read`, `enhance` and `languages` commands."""

import csv
import json
import sys
from types import SimpleNamespace
from unittest.mock import Mock
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support import SENTENCE, generate_prose, render_text_image, run_textsr, save_image, start_textsr, wait_until
from typer.testing import CliRunner

from textsr.cli.main import app, main
from textsr.data.sources.label_formats import read_transcripts
from textsr.errors import TextsrError
from textsr.reader import page_processor
from textsr.utils.logging import log_to_console

FAILURES_FILE = "textsr-failures.log"


def invoke_command(*arguments, expected_exit_code=0):
    """Run a command in this process, which avoids loading the models again."""
    with log_to_console():
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == expected_exit_code, result.output
    return result


def read_files(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def save_pages(path, pages):
    return save_image(path, pages[0], save_all=True, append_images=[*map(Image.fromarray, pages[1:])])


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "input" / "a.png", render_text_image())


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    """Two runs of `enhance` on a directory: one with a damaged file, and one after that file is deleted."""
    input_directory, output_directory = tmp_path_factory.mktemp("input"), tmp_path_factory.mktemp("output")
    for name in ("a.png", "a.jpg", "sub/b.png"):
        save_image(input_directory / name, render_text_image(), dpi=(100, 100))
    save_pages(input_directory / "scan.tif", [render_text_image(), render_text_image("two")])
    (input_directory / "damaged.png").write_text("not an image")
    arguments = "enhance", input_directory, "--out", output_directory, "--scale", 2
    first_run = invoke_command(*arguments, expected_exit_code=1)
    first_files = read_files(output_directory)
    (input_directory / "damaged.png").unlink()
    return SimpleNamespace(
        first_run=first_run, first_files=first_files, second_run=invoke_command(*arguments), directory=output_directory
    )


def test_output_names_are_the_shortest_unique_ones(batch):
    expected = {"a.png.png", "a.jpg.png", "sub/b.png", "scan-001.png", "scan-002.png", FAILURES_FILE}
    assert set(batch.first_files) == expected


def test_damaged_file_is_reported_on_standard_error(batch):
    assert "damaged.png" in batch.first_run.stderr


def test_damaged_file_is_listed_in_the_failure_log(batch):
    assert b"damaged.png" in batch.first_files[FAILURES_FILE]


def test_output_dpi_is_scaled(batch):
    assert Image.open(batch.directory / "sub" / "b.png").info["dpi"] == pytest.approx((200, 200), abs=0.1)


def test_rerun_skips_finished_pages(batch):
    assert "5 of them finished before" in batch.second_run.stderr


def test_successful_rerun_deletes_the_failure_log(batch):
    assert not (batch.directory / FAILURES_FILE).exists()


@pytest.mark.parametrize("input_name", ["a.png", "."])
def test_enhance_refuses_to_overwrite_its_input(image_path, input_name):
    with pytest.raises(TextsrError, match="is an input"):
        invoke_command("enhance", image_path.parent / input_name, "--out", image_path.parent)


def test_existing_output_is_kept_by_default(image_path):
    image_path.with_suffix(".txt").write_text("notes")
    result = invoke_command("read", image_path, "--out", image_path.parent, expected_exit_code=1)
    assert "--overwrite" in result.stderr
    assert image_path.with_suffix(".txt").read_text() == "notes"


def test_overwrite_replaces_existing_output(image_path):
    image_path.with_suffix(".txt").write_text("notes")
    invoke_command("read", image_path, "--out", image_path.parent, "--overwrite")
    assert image_path.with_suffix(".txt").read_text() == f"{SENTENCE}\n"


def test_killed_batch_resumes_to_the_same_files(tmp_path):
    image_count = 60
    for index in range(image_count):
        save_image(tmp_path / "input" / f"{index}.png", render_text_image(generate_prose(index, 2)))
    arguments = "enhance", tmp_path / "input", "--model", "fast", "--out"
    process = start_textsr(*arguments, tmp_path / "resumed")
    wait_until(lambda: list(tmp_path.glob("resumed/*.png")), process)
    process.kill()
    process.wait()
    assert len(read_files(tmp_path / "resumed")) < image_count
    invoke_command(*arguments, tmp_path / "resumed")
    invoke_command(*arguments, tmp_path / "expected")
    assert read_files(tmp_path / "resumed") == read_files(tmp_path / "expected")


@pytest.mark.parametrize("name", ["pages.tif", "pages.pdf"])
def test_standard_output_is_a_valid_multipage_label(tmp_path, name):
    texts = [generate_prose(0, 3), "", generate_prose(1, 3)]
    pages = [render_text_image(text or " ", 14, border_em=2) for text in texts]
    label_path = tmp_path / "pages.txt"
    label_path.write_text(invoke_command("read", save_pages(tmp_path / name, pages)).stdout)
    assert [page.text.split() for page in read_transcripts(label_path)] == [text.split() for text in texts]


def test_separate_files_have_no_form_feed(image_path):
    other_path = save_image(image_path.with_name("b.png"), render_text_image())
    assert invoke_command("read", image_path, other_path).stdout == f"{SENTENCE}\n" * 2


@pytest.fixture(scope="module")
def markup_line(tmp_path_factory):
    """An image whose text and file name need escaping, and its output in each format."""
    pixels = render_text_image("=SUM(A1) <b>&c", 12, border_em=1)
    path = save_image(tmp_path_factory.mktemp("markup") / '<i>"x.png', pixels)
    outputs = {name: invoke_command("read", path, "--format", name).stdout for name in ("json", "tsv", "hocr")}
    return SimpleNamespace(
        pixels=pixels,
        path=path,
        json=json.loads(outputs["json"]),
        tsv=list(csv.DictReader(outputs["tsv"].splitlines(), delimiter="\t")),
        hocr=outputs["hocr"],
    )


def test_word_boxes_are_in_input_pixels(markup_line):
    rows, columns = np.nonzero(markup_line.pixels < 128)
    boxes = np.array([word["box"] for word in markup_line.json["words"]])
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert [*boxes.min(0)[:2], *boxes.max(0)[2:]] == pytest.approx(expected, abs=2)


@pytest.mark.parametrize("fragment", ["=SUM", "<b>"])
def test_json_text_is_verbatim(markup_line, fragment):
    assert fragment in markup_line.json["text"]


def test_tsv_escapes_formulas(markup_line):
    assert markup_line.tsv[0]["text"].startswith("'=SUM")


def test_tsv_quotes_the_source_path(markup_line):
    assert markup_line.tsv[0]["source"] == str(markup_line.path)


def test_hocr_escapes_markup(markup_line):
    spans = ElementTree.fromstring(markup_line.hocr).iter()
    assert [span.text for span in spans if span.get("class") == "ocrx_word"] == markup_line.json["text"].split()


def test_verbose_logs_the_steps(image_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["textsr", "read", str(image_path), "--verbose"])
    monkeypatch.setattr("signal.signal", lambda *arguments: None)
    with pytest.raises(SystemExit):
        main()
    assert "1 line read by rapidocr" in capsys.readouterr().err


def test_words_option_reads_its_file(image_path, tmp_path):
    with pytest.raises(TextsrError, match=r"missing\.txt"):
        invoke_command("read", image_path, "--words", tmp_path / "missing.txt")


def test_words_option_accepts_none(image_path):
    assert invoke_command("read", image_path, "--words", "none").stdout == f"{SENTENCE}\n"


def test_read_imports_no_training_dependency(image_path):
    import_log = run_textsr("read", image_path, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in import_log.splitlines()}
    heavy_modules = {"onnxruntime", "torch", "ray", "mlflow", "pyarrow", "scipy", "matplotlib", "bs4", "rapidocr"}
    assert modules & heavy_modules == {"onnxruntime"}


def test_languages_lists_english():
    assert "eng\t" in invoke_command("languages").stdout


def test_formats_may_be_listed_and_repeated(image_path, tmp_path):
    invoke_command("read", image_path, "--out", tmp_path / "output", "--format", "text,alto", "--format", "pdf")
    assert set(read_files(tmp_path / "output")) == {"a.txt", "a.alto.xml", "a.pdf", "textsr-pages.csv"}


def test_unknown_format_is_an_error(image_path):
    with pytest.raises(TextsrError, match="not 'docx'"):
        invoke_command("read", image_path, "--format", "text,docx")


def test_workers_option_limits_the_pages_at_once(image_path, monkeypatch):
    map_in_threads = Mock(wraps=page_processor.map_in_threads)
    monkeypatch.setattr(page_processor, "map_in_threads", map_in_threads)
    monkeypatch.setattr(page_processor, "get_cpu_count", lambda: 64)
    invoke_command("read", image_path, save_image(image_path.with_name("b.png"), render_text_image()), "--workers", 1)
    assert map_in_threads.call_args.args[2] == 1
