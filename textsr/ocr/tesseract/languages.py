"""Finding and downloading Tesseract's language data."""

import hashlib
import os
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

from platformdirs import user_data_path

from textsr.errors import TextsrError
from textsr.utils.files import write_atomically

TESSDATA_URL = "https://github.com/tesseract-ocr/tessdata_fast/raw/4.1.0"
_DOWNLOAD_TIMEOUT_SECONDS = 60
_SYSTEM_DIRECTORIES = [
    "/usr/share/tesseract-ocr/5/tessdata",
    "/usr/share/tesseract-ocr/4.00/tessdata",
    "/usr/share/tesseract/tessdata",
    "/usr/share/tessdata",
    "/usr/local/share/tessdata",
    "/opt/homebrew/share/tessdata",
    "C:/Program Files/Tesseract-OCR/tessdata",
]


def get_download_directory() -> Path:
    """Return the directory into which `download_language` writes."""
    return user_data_path("textsr") / "tessdata"


def list_installed_languages() -> dict[str, Path]:
    """Return each language's file. `TESSDATA_PREFIX` takes precedence over downloads, and they over system files."""
    prefix = os.environ.get("TESSDATA_PREFIX")
    directories = [*([prefix] if prefix else []), str(get_download_directory()), *_SYSTEM_DIRECTORIES]
    return {path.stem: path for directory in reversed(directories) for path in Path(directory).glob("*.traineddata")}


def find_language_files(lang: str) -> dict[str, Path]:
    """Return the file of each language in `lang`, such as "eng+fra". Raise `TextsrError` if one is not installed."""
    installed_paths = list_installed_languages()
    for name in lang.split("+"):
        if name not in installed_paths:
            raise TextsrError(
                f"Tesseract's language data for '{name}' is not installed; run `textsr languages add {name}`."
            )
    return {name: installed_paths[name] for name in lang.split("+")}


@contextmanager
def open_tessdata_directory(lang: str, overrides: Mapping[str, bytes]) -> Iterator[Path]:
    """Yield a directory that has every file of `lang`, since Tesseract searches only one.

    `overrides` replace the installed files with the same language names.
    """
    names = lang.split("+")
    paths = {name: find_language_files(name)[name] for name in names if name not in overrides}
    directories = {path.parent for path in paths.values()}
    if len(paths) == len(names) and len(directories) == 1:
        yield directories.pop()
        return
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        for name in names:
            language_bytes = overrides[name] if name in overrides else paths[name].read_bytes()
            Path(directory, f"{name}.traineddata").write_bytes(language_bytes)
        yield Path(directory)


def download_language(name: str, base_url: str = TESSDATA_URL) -> Path:
    """Download the language `name` from `base_url`, and return the path of its file.

    Raises:
        TextsrError: `name` is unknown, the download fails, or the file does not match its pinned checksum.
    """
    rows = (row.split() for row in files("textsr.ocr.tesseract").joinpath("tessdata.sha256").read_text().splitlines())
    checksums = {file_name.removesuffix(".traineddata"): checksum for checksum, file_name in rows}
    if name not in checksums:
        raise TextsrError(f"Tesseract has no language '{name}'. It has: {' '.join(checksums)}.")
    url = f"{base_url}/{name}.traineddata"
    try:
        with urllib.request.urlopen(url, timeout=_DOWNLOAD_TIMEOUT_SECONDS) as response:
            language_bytes = response.read()
    except OSError as error:
        raise TextsrError(
            f"Could not fetch {url} ({error}); your system may package it as tesseract-ocr-{name}."
        ) from error
    if hashlib.sha256(language_bytes).hexdigest() != checksums[name]:
        raise TextsrError(f"{url} does not match its pinned checksum, so it was not installed.")
    path = get_download_directory() / f"{name}.traineddata"
    write_atomically(path, language_bytes)
    return path
