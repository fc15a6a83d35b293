"""The subprocess Tesseract engine, through pytesseract. It supports versions from 3.05 on."""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from PIL import Image
from pytesseract import pytesseract

from textsr.errors import TextsrError
from textsr.imaging.transforms import Layout, Pixels
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract.api import SINGLE_LINE_PAGE_MODE, group_words_into_lines, parse_tsv_words
from textsr.ocr.text import Line

_QUERY_TIMEOUT_SECONDS = 60


class TesseractCliEngine:
    """An engine that runs a Tesseract executable once for each image."""

    def __init__(self, settings: OcrSettings, program: str) -> None:
        """Find the executable `program`. Raise `TextsrError` if it, or its data for `settings.lang`, is missing."""
        program_path = shutil.which(program)
        if program_path is None:
            raise TextsrError(
                f"There is no Tesseract program at '{program}'; install one, or use the tesserocr engine."
            )
        self._settings, self._program_path = settings, program_path
        listing = self._query_program("--list-langs")
        names = settings.lang.split("+")
        if missing_names := set(names) - set(listing.split()):
            name = min(missing_names)
            raise TextsrError(
                f"{program_path} has no language data for '{name}'; your system may package it as tesseract-ocr-{name}."
            )
        match = re.search(r'"(.+)"', listing)  # Tesseract 3 does not print its data directory
        directory = Path(match[1]) if match else Path(program_path).resolve().parent.parent / "share" / "tessdata"
        self._language_paths = [path for name in names if (path := directory / f"{name}.traineddata").exists()]

    def _query_program(self, option: str) -> str:
        result = subprocess.run(
            [self._program_path, option], capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS
        )
        return result.stdout + result.stderr

    @property
    def identity(self) -> dict[str, str]:
        """The program's version, and the checksum of the language files."""
        language_bytes = b"".join(path.read_bytes() for path in self._language_paths)
        return {
            "version": self._query_program("--version").split()[1],
            "language_sha256": hashlib.sha256(language_bytes).hexdigest() if language_bytes else "unknown",
        }

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Return the lines of `image`, which is a `layout`, in reading order."""
        settings = self._settings
        options = ["--psm", str(SINGLE_LINE_PAGE_MODE if layout == "line" else settings.page_mode)]
        if settings.whitelist:
            options += ["-c", f"tessedit_char_whitelist={settings.whitelist}"]
        pytesseract.tesseract_cmd = self._program_path
        # The thread limit is set in a copy of the environment, so that it does not apply to PyTorch in this process.
        pytesseract.environ = os.environ | {"OMP_THREAD_LIMIT": "1"}
        tsv = pytesseract.image_to_data(
            Image.fromarray(image), settings.lang, shlex.join(options), timeout=settings.get_timeout_seconds(layout)
        )
        lines = group_words_into_lines(parse_tsv_words(tsv))
        return lines[:1] if layout == "line" else lines
