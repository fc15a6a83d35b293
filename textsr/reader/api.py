"""`textsr.read` with a given segmentation or with output files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from PIL import Image

from textsr.errors import InvalidImageError
from textsr.imaging.image_io import count_pages, describe_ignored_frames
from textsr.imaging.transforms import Pixels, encode_png
from textsr.reader.batch import DirectoryWriter
from textsr.reader.batch_plan import plan_batch
from textsr.reader.diagnostics import log_warnings
from textsr.reader.loading import find_required_language_files
from textsr.reader.page_processor import PageJobConfig, convert_image, recognize_tasks
from textsr.reader.results import PageText

_IN_MEMORY_NAME = "image.png"


@contextmanager
def _open_as_file(source: str | PathLike[str] | Pixels | Image.Image) -> Iterator[Path]:
    if isinstance(source, str | PathLike):
        yield Path(source)
        return
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        path = Path(directory, _IN_MEMORY_NAME)
        path.write_bytes(encode_png(*convert_image(source)))
        yield path


def read_to_directory(
    source: str | PathLike[str] | Pixels | Image.Image,
    config: PageJobConfig,
    *,
    segmentation_path: Path | None,
    output_directory: Path | None,
    overwrite: bool,
    worker_count: int | None,
) -> list[PageText]:
    """Recognize every page of `source`, and write the formats of `config` if there is an `output_directory`."""
    find_required_language_files(config.bundle)
    frame_warnings = describe_ignored_frames(source) if isinstance(source, Image.Image) else []
    with _open_as_file(source) as path:
        count_pages(path)  # raises for a directory, which `plan_batch` would list
        tasks, errors, _ = plan_batch([path], output_directory, segmentation_path=segmentation_path)
        if errors:
            raise InvalidImageError(errors[0])
        if not isinstance(source, str | PathLike):
            tasks = [task._replace(source_name="") for task in tasks]
        writer = output_directory and DirectoryWriter(config, tasks, output_directory, overwrite)
        pages = recognize_tasks(config, tasks, worker_count)
        if frame_warnings:
            log_warnings(replace(pages[0], warnings=frame_warnings))
            pages[0].warnings.extend(frame_warnings)
        if writer:
            write_errors = [error for pair in zip(tasks, pages, strict=True) for error in writer.write_page(*pair)]
            writer.finish_batch()
            if write_errors:
                raise write_errors[0]
    return pages
