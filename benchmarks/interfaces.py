"""The time of the default reader through each interface: the command, Python, the OCRmyPDF plug-in and HTTP."""

import base64
import os
import socket
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import requests
from harness import TEXTSR_COMMAND, BenchmarkConfig, render_page, run_command
from PIL import Image

import textsr
from textsr.reader.loading import BUNDLED_ENHANCERS, load_bundled_reader
from textsr.tracking.database import DATABASE_FILE, get_database_uri
from textsr.tracking.run_record import Champion, RunRecord
from textsr.tracking.run_writer import RunWriter

_PDF_PAGE_COUNT = 500
_NEWSPAPER = "fraktur/ONB_krz_19110701/ONB_krz_19110701_005.jpg"
_DPI = 100
_SERVER_START_ATTEMPTS = 120


def write_inputs(config: BenchmarkConfig) -> dict[str, Path]:
    """Write each input as a PDF, the one format that all interfaces accept. The long PDF has one line on each page."""
    sparse_page = np.full((1170, 827), 255, np.uint8)
    sparse_page[100:200, 100:400] = render_page(0, height=100)
    pages_by_name = {
        "one line": [render_page(0, height=100)[37:51]],
        "sparse page": [sparse_page],
        f"{_PDF_PAGE_COUNT} pages": [render_page(index, height=100)[19:51] for index in range(_PDF_PAGE_COUNT)],
    }
    if config.data_directory:
        with zipfile.ZipFile(config.data_directory / "collections" / "fraktur.zip") as archive:
            pages_by_name["newspaper"] = [np.asarray(Image.open(archive.open(_NEWSPAPER)))]
    paths = {}
    for name, pages in pages_by_name.items():
        first, *others = map(Image.fromarray, pages)
        paths[name] = config.temporary_directory / f"{name}.pdf"
        first.save(paths[name], save_all=True, append_images=others, resolution=_DPI, quality=95)
    return paths


@contextmanager
def serve_default_reader(directory: Path) -> Iterator[str]:
    """Register the default reader in a new MLflow store in `directory`, serve it on loopback, and yield the URL."""
    directory.mkdir()
    (directory / "best.textsr").write_bytes(load_bundled_reader("default").to_bytes())
    (directory / "best.onnx").write_bytes(BUNDLED_ENHANCERS["fast"].read_bytes())
    champion = Champion(directory, "default", "default", "The default reader")
    RunWriter(directory, "benchmark").write_run(RunRecord("default", "default", "FINISHED", champion=champion))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MLFLOW_TRACKING_URI": get_database_uri(directory / DATABASE_FILE),
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    command = ["mlflow", "models", "serve", "-m", "models:/textsr@champion", "--env-manager", "local"]
    server = psutil.Popen(
        [*command, "--port", str(port), "--timeout", "600"],
        env=environment,
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        for _ in range(_SERVER_START_ATTEMPTS):
            with suppress(requests.ConnectionError):
                if requests.get(f"http://127.0.0.1:{port}/ping").ok:
                    break
            time.sleep(1)
        yield f"http://127.0.0.1:{port}/invocations"
    finally:
        for process in [*server.children(recursive=True), server]:
            process.kill()


def post_file(url: str, path: Path) -> None:
    body = {"dataframe_records": [{"image": base64.b64encode(path.read_bytes()).decode()}]}
    requests.post(url, json=body).raise_for_status()


def run_plugin(path: Path) -> None:
    command = [sys.executable, "-m", "ocrmypdf", "--plugin", "textsr.ocrmypdf", "--output-type", "pdf", "-O", "0"]
    run_command(*command, path, path.with_suffix(".ocr.pdf"))


def measure_interfaces(config: BenchmarkConfig) -> None:
    """Print the wall time for each input. Python and HTTP have their models loaded; the others start a process."""
    paths = write_inputs(config)
    with serve_default_reader(config.temporary_directory / "served") as url:
        interfaces = {
            "command": partial(run_command, *TEXTSR_COMMAND, "read"),
            "Python": textsr.read,
            "plug-in": run_plugin,
            "HTTP": partial(post_file, url),
        }
        for interface, read_file in interfaces.items():
            read_file(paths["sparse page"])  # fills the caches
            for name, path in paths.items():
                start_time = time.perf_counter()
                read_file(path)
                print(f"{interface}, {name}: {time.perf_counter() - start_time:.2f} s", flush=True)
