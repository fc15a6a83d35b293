"""The files in which `textsr review` stores corrected lines, one for each image file."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import PositiveInt

from textsr.imaging.geometry import Quad
from textsr.imaging.transforms import Pixels
from textsr.markup.encoding import read_bytes
from textsr.markup.types import Point
from textsr.settings import Settings, VersionedRecord

CORRECTIONS_SUFFIX = ".review.json"


class Correction(Settings):
    """A line that a user has reviewed."""

    page: PositiveInt
    page_size: tuple[PositiveInt, PositiveInt]  # the width and height to which `corners` refer
    corners: tuple[Point, Point, Point, Point] | None  # clockwise from the text's top left; None for the whole image
    prediction: str
    text: str | None  # None if the line was skipped

    def scale_corners(self, image: Pixels) -> Quad:
        """Return `corners` in the pixels of `image`, which shows the page at any resolution."""
        return np.asarray(np.array(self.corners) * image.shape[1::-1] / self.page_size)


class CorrectionsFile(VersionedRecord):
    """The corrections of one image file. It is identified by its contents, so they never apply to another."""

    image_byte_count: int
    image_sha256: str
    lines: tuple[Correction, ...] = ()

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Load the corrections file at `path`, or raise `TextsrError` if it is unreadable or damaged."""
        return cls.from_json(read_bytes(path), path)

    @classmethod
    def for_image(cls, image_path: Path) -> Self:
        """Return a record of no corrections for the file at `image_path`."""
        return cls(image_byte_count=image_path.stat().st_size, image_sha256=hash_file(image_path))


def hash_file(path: Path) -> str:
    """Return the SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_corrections_path(image_path: Path) -> Path:
    """Return the path of the corrections file beside `image_path`."""
    return image_path.with_name(image_path.name + CORRECTIONS_SUFFIX)
