"""Input discovery, error reporting and cleanup in a batch."""

import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support import render_text_image, save_image, start_textsr, wait_until
from typer import Exit

from textsr.cli import inference
from textsr.errors import TextsrError
from textsr.reader.page_processor import EnhancedPage

JOB_CONFIG = SimpleNamespace(key="key", formats=("png",), verbose=False)
SLOW_ENGINE = """
import time


class Engine:
    def __init__(self, *arguments):
        pass

    def lines(self, image, layout):
        open(f"{__file__}.started", "w").close()
        time.sleep(60)
"""


@pytest.fixture(autouse=True)
def copying_processor(monkeypatch, tmp_path):
    """Replace page processing by a copy of the input file."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(
        inference,
        "_process_tasks",
        lambda config, tasks, *options: (EnhancedPage(task.source_path.read_bytes(), []) for task in tasks),
    )


@pytest.fixture
def image_path(tmp_path):
    return save_image(tmp_path / "a.png", render_text_image())


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


def run_batch(input_path, output_directory):
    inference.process_batch(JOB_CONFIG, [input_path], output_directory, overwrite=False, address=None)


def list_names(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


def raise_permission_error(path):
    """Simulate a denied access, because file modes do not restrict root."""
    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(path))


@pytest.fixture
def mixed_directory(tmp_path, monkeypatch):
    """A PDF without a suffix, an unreadable subdirectory, a Word document and a link cycle."""
    directory = tmp_path / "input"
    save_image(directory / "scan", render_text_image(), format="PDF")
    save_image(directory / "denied" / "a.png", render_text_image())
    (directory / "letter.docx").write_text("PK")
    (directory / "cycle").symlink_to(directory)
    iterdir = Path.iterdir
    monkeypatch.setattr(
        Path, "iterdir", lambda path: raise_permission_error(path) if path.name == "denied" else iterdir(path)
    )
    return directory


def test_each_readable_file_is_processed_once(mixed_directory, output_directory):
    with pytest.raises(Exit):
        run_batch(mixed_directory, output_directory)
    assert list_names(output_directory) == ["scan.png", "textsr-failures.log"]


@pytest.mark.parametrize("expected", ["letter.docx", "denied: it cannot be opened (Permission denied)"])
def test_unprocessed_path_is_logged(mixed_directory, output_directory, caplog, expected):
    with pytest.raises(Exit):
        run_batch(mixed_directory, output_directory)
    assert expected in caplog.text


def test_standard_input_is_processed(image_path, output_directory, monkeypatch):
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(image_path.read_bytes())))
    run_batch(Path("-"), output_directory)
    assert (output_directory / "stdin.png").read_bytes() == image_path.read_bytes()


@pytest.mark.parametrize(
    ("name", "is_kept"), [(".0123456789ab.partial", False), (".x.partial", True), ("textsr-failures.log", True)]
)
def test_cleanup_deletes_only_files_that_textsr_wrote(image_path, output_directory, name, is_kept):
    output_directory.mkdir()
    (output_directory / name).write_text("existing content")
    run_batch(image_path, output_directory)
    assert (output_directory / name).exists() == is_kept


def test_read_only_output_directory_is_rejected(image_path, output_directory, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", lambda dir: raise_permission_error(dir))
    with pytest.raises(TextsrError, match=r"Cannot write in .*output: Permission denied"):
        run_batch(image_path, output_directory)


def test_rerun_succeeds_without_a_usable_cache(tmp_path, image_path, output_directory):
    (tmp_path / "cache").write_text("not a directory")
    run_batch(image_path, output_directory)
    run_batch(image_path, output_directory)
    assert list_names(output_directory) == ["a.png"]


def test_sigterm_removes_temporary_directories(tmp_path, output_directory):
    command = [sys.executable, "-m", "textsr", "enhance", "-", "--out", output_directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        wait_until(lambda: list(tmp_path.glob("textsr-*/stdin")), timeout_seconds=30)
        # Python defers a signal that arrives just before a read until the read returns, which this one never does.
        wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING, timeout_seconds=30)
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert not list(tmp_path.glob("textsr-*"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_does_not_wait_for_a_running_page(tmp_path, image_path, signal_number):
    (tmp_path / "slow_engine.py").write_text(SLOW_ENGINE)
    process = start_textsr("read", image_path, "--engine", "slow_engine:Engine", env={"PYTHONPATH": str(tmp_path)})
    wait_until((tmp_path / "slow_engine.py.started").exists, process)
    process.send_signal(signal_number)
    assert process.wait(10) == 128 + signal_number
