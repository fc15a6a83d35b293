"""Saving corrections, beside their images or in a directory of their own."""

import logging
from collections.abc import Iterator
from pathlib import Path

from textsr.data.corrections import CORRECTIONS_SUFFIX, Correction, CorrectionsFile, get_corrections_path
from textsr.errors import TextsrError
from textsr.utils.files import write_atomically

logger = logging.getLogger(__name__)


class CorrectionStore:
    """The corrections of the images below `image_root`, at the same relative paths below `directory`."""

    def __init__(self, image_root: Path, directory: Path) -> None:
        self._image_root = image_root
        self._directory = directory
        self._empty_files: dict[Path, CorrectionsFile] = {}  # caches the hash of each image

    def load_corrections(self, image_path: Path) -> CorrectionsFile:
        """Return the corrections of `image_path`, which may be none.

        Raises:
            TextsrError: The corrections file is damaged or belongs to another image, and so must not be replaced.
        """
        if image_path not in self._empty_files:
            self._empty_files[image_path] = CorrectionsFile.for_image(image_path)
        path, empty_file = self._get_path(image_path), self._empty_files[image_path]
        file = CorrectionsFile.from_path(path) if path.exists() else empty_file
        if file.image_sha256 != empty_file.image_sha256:
            raise TextsrError(f"{image_path} has changed since it was reviewed; remove {path} to review it again.")
        return file

    def save_correction(self, image_path: Path, correction: Correction) -> None:
        """Write `correction`, in place of any earlier one of the same line."""
        file = self.load_corrections(image_path)
        lines = {(line.page, line.corners): line for line in (*file.lines, correction)}
        file = file.model_copy(update={"lines": tuple(lines.values())})
        write_atomically(self._get_path(image_path), file.model_dump_json(indent=1))

    def iter_corrections(self) -> Iterator[tuple[Path, Correction]]:
        """Yield every stored correction with its image's path, without opening the images."""
        for path in sorted(self._directory.rglob(f"*{CORRECTIONS_SUFFIX}")):
            image_path = self._image_root / str(path.relative_to(self._directory)).removesuffix(CORRECTIONS_SUFFIX)
            try:
                yield from ((image_path, line) for line in CorrectionsFile.from_path(path).lines)
            except TextsrError as error:
                logger.warning("Skipped: %s", error)

    def _get_path(self, image_path: Path) -> Path:
        return get_corrections_path(self._directory / image_path.relative_to(self._image_root))
