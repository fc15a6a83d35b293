"""The destination of a batch: which outputs are finished, and which existing files may be replaced."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple

from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.image_io import count_pages
from textsr.reader.batch_plan import find_duplicate_names
from textsr.reader.manifest import (
    Manifest,
    OutputRecord,
    PageSummary,
    compute_checksum,
    compute_text_checksum,
    get_file_state,
)
from textsr.reader.page_processor import PageTask
from textsr.reader.provenance import verify_embedded_checksums
from textsr.reader.results import PageText
from textsr.reader.writers.page_xml import remove_timestamps
from textsr.reader.writers.tables import PageRow, format_page_table
from textsr.utils.files import create_output_directory, remove_partial_files, replace_atomically

logger = logging.getLogger(__name__)

PAGE_TABLE_FILE = "textsr-pages.csv"
BACKUP_DIRECTORY = ".textsr-backup"
_IMAGE_SUFFIXES = {".png", ".pdf"}

# "unedited" and "corrected" files were written by textsr. It has no record of a "foreign" one.
_FileStatus = Literal["missing", "unedited", "corrected", "foreign"]


class OutputFile(NamedTuple):
    name: str  # relative to the output directory
    format: str
    task: PageTask  # its first page
    job_key: str  # a hash of the settings, and of the state of its input files


def build_job_key(config_key: str, tasks: Sequence[PageTask]) -> str:
    """Return a hash that changes if the configuration, or any file that `tasks` read, does."""
    paths = dict.fromkeys([tasks[0].source_path, *(task.segmentation.path for task in tasks if task.segmentation)])
    states = []
    for path in paths:
        with suppress(OSError):  # reading the page reports the error
            states.append(get_file_state(path))
    return compute_checksum(repr((config_key, tasks[0].page_index, states)).encode())


def get_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to the resolved `directory`, or as an absolute path if it is on another drive."""
    path = path.parent.resolve() / path.name
    return (path.relative_to(directory, walk_up=True) if path.anchor == directory.anchor else path).as_posix()


def _summarize_page(page: PageText) -> PageSummary:
    return PageSummary(
        source=page.source.encode(errors="replace").decode(),
        page=page.page,
        expected_word_error=page.expected_word_error,
        word_count=len(page.words),
        unread_line_count=len(page.unread_lines),
        warnings=tuple(page.warnings),
    )


def _is_scan(path: Path) -> bool:
    try:
        return path.suffix in _IMAGE_SUFFIXES and count_pages(path) > 0
    except InvalidImageError:
        return False


class OutputDirectory:
    """A directory of outputs, each of which is recorded in the manifest beside it.

    With `overwrite`, an unedited output is replaced, and a foreign file is moved to `BACKUP_DIRECTORY` first. A
    corrected output, and an image or a PDF that textsr did not write, are never replaced.
    """

    def __init__(
        self, directory: Path, files: Sequence[OutputFile], input_paths: Iterable[Path], overwrite: bool
    ) -> None:
        self._directory = directory.resolve()
        self._files = files
        self._overwrite = overwrite
        self._manifests: dict[Path, Manifest] = {}
        self.corrected_paths: list[Path] = []  # the outputs that were kept because they were edited
        self.backup_paths: list[Path] = []
        names = [file.name for file in files]
        if duplicate_indices := find_duplicate_names(names):
            raise TextsrError(f"Several inputs would be written as {names[duplicate_indices[0]]}; rename one of them.")
        if conflicts := {self.get_path(name).resolve() for name in names} & {path.resolve() for path in input_paths}:
            raise TextsrError(f"{min(conflicts)} is an input and would be overwritten; choose another --out.")
        create_output_directory(directory)
        for parent in {self.get_path(name).parent for name in names}:
            remove_partial_files(parent)

    def get_path(self, name: str) -> Path:
        return self._directory / name

    def _get_manifest(self, directory: Path) -> Manifest:
        if directory not in self._manifests:
            self._manifests[directory] = Manifest(directory)
        return self._manifests[directory]

    def is_recorded(self, path: Path) -> bool:
        """Whether textsr wrote a file at `path`, in this directory or below it."""
        parent = path.parent.resolve()
        return parent.is_relative_to(self._directory) and path.name in self._get_manifest(parent).records

    def _inspect_file(self, path: Path) -> tuple[_FileStatus, OutputRecord | None]:
        """Return the status of `path`, and its record unless that no longer describes it."""
        manifest = self._get_manifest(path.parent)
        if not path.exists(follow_symlinks=False):
            return "missing", None
        if record := manifest.find_matching_record(path.name):
            return "foreign" if record.is_preexisting else "unedited", record
        record = manifest.records.get(path.name)
        if record and path.is_file() and (path.suffix not in _IMAGE_SUFFIXES or _is_scan(path)):
            return "corrected", record
        with suppress(OSError):
            if verify_embedded_checksums(path) is False:
                return "corrected", None
        return "foreign", None

    def is_pending(self, file: OutputFile) -> bool:
        """Whether `file` has to be computed, because it is neither up to date nor corrected."""
        path = self.get_path(file.name)
        status, record = self._inspect_file(path)
        if status == "corrected":
            self.corrected_paths.append(path)
            return False
        return record is None or record.job_key != file.job_key

    def write_file(self, file: OutputFile, content: bytes, pages: Sequence[PageText] = ()) -> None:
        """Write `content`, the output for `pages`. Raise `InvalidImageError` if that fails or is not allowed."""
        path = self.get_path(file.name)
        try:
            self._write_recorded(
                path,
                content,
                self._overwrite,
                source=get_relative_path(file.task.source_path, path.parent),
                format=file.format,
                job_key=file.job_key,
                pages=tuple(map(_summarize_page, pages)),
            )
        except InvalidImageError as error:
            raise InvalidImageError(f"{file.task.source_path}: {error}") from error

    def _write_recorded(self, path: Path, content: bytes, replaces_unedited: bool, **fields: object) -> None:
        status, _ = self._inspect_file(path)  # again, because a person may be correcting files during a long batch
        if status == "corrected":
            self.corrected_paths.append(path)
            return
        try:
            existing = path.read_bytes() if path.is_file() else None
            if existing is not None and remove_timestamps(existing) == remove_timestamps(content):
                content = existing
                fields["is_preexisting"] = status == "foreign" and path.suffix == ".txt"
            elif status == "foreign":
                self._back_up_file(path)
            elif status == "unedited" and not replaces_unedited:
                raise InvalidImageError(f"{path} already exists with different content; --overwrite replaces it.")
            if path.suffix not in _IMAGE_SUFFIXES:
                fields["text_checksum"] = compute_text_checksum(content.decode(errors="replace"))
            if path.parent != self._directory:
                self._get_manifest(self._directory).add_subdirectory(
                    path.parent.relative_to(self._directory).as_posix()
                )
            record = OutputRecord.model_validate({"name": path.name, "checksum": compute_checksum(content), **fields})
            if content == existing:
                self._get_manifest(path.parent).add_record(record)
                return
            # In this order, no crash leaves a file that differs from its record and so looks corrected.
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(content)
                path.unlink(missing_ok=True)
                self._get_manifest(path.parent).add_record(record)
        except OSError as error:
            raise InvalidImageError(f"{path} cannot be written ({error.strerror}).") from error

    def _back_up_file(self, path: Path) -> None:
        """Move the foreign file `path` out of the way, or raise `InvalidImageError` if it has to stay."""
        if path.is_dir() or _is_scan(path):
            raise InvalidImageError(
                f"{path} already exists, and textsr has no record of writing it. Even --overwrite does not replace "
                "such an image, PDF or directory; delete it, or choose another --out."
            )
        if not self._overwrite:
            raise InvalidImageError(f"{path} already exists with different content; --overwrite replaces it.")
        backup_directory = path.parent / BACKUP_DIRECTORY
        backup_directory.mkdir(exist_ok=True)
        candidates = (backup_directory / (f"{path.name}.{number}" if number else path.name) for number in count())
        self.backup_paths.append(path.rename(next(it for it in candidates if not it.exists(follow_symlinks=False))))

    def remove_stale_outputs(self, tasks: Sequence[PageTask], formats: Sequence[str]) -> list[Path]:
        """Find the outputs of the inputs of `tasks` in `formats` that belong to no page, as after a file shrank.

        With `overwrite`, the unedited ones are deleted. Return the others.
        """
        current_paths = {self.get_path(file.name) for file in self._files}
        sources = defaultdict(set)
        for source_path, directory in {(task.source_path, self.get_path(task.output_name).parent) for task in tasks}:
            sources[directory].add(get_relative_path(source_path, directory))
        stale_paths = []
        for directory, source_names in sources.items():
            for name, record in self._get_manifest(directory).records.items():
                path = directory / name
                if path in current_paths or record.source not in source_names or record.format not in formats:
                    continue
                status, _ = self._inspect_file(path)
                if status == "unedited" and self._overwrite:
                    path.unlink()
                elif status != "missing":
                    stale_paths.append(path)
        return sorted(stale_paths)

    def _iter_recorded_files(self) -> Iterator[tuple[Path, _FileStatus, OutputRecord]]:
        """Yield every output of every batch that has written to this directory, oldest first."""
        directories = [self._directory, *map(self.get_path, self._get_manifest(self._directory).subdirectories)]
        paths = [it / name for it in directories for name in self._get_manifest(it).records if (it / name).is_file()]
        for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
            status, record = self._inspect_file(path)
            if record:
                yield path, status, record

    def write_page_table(self) -> None:
        """Write the table of all pages that have an output here. If that is not possible, log the reason."""
        rows: dict[tuple[Path, int], PageRow] = {}
        for path, status, record in self._iter_recorded_files():
            source_path = (path.parent / (record.source or "")).resolve()
            for page in record.pages:
                row = rows.get((source_path, page.page), PageRow(page, [], False))
                names = sorted([*row.output_names, path.relative_to(self._directory).as_posix()])
                summary = row.summary if status == "corrected" else page
                rows[source_path, page.page] = PageRow(summary, names, row.is_corrected or status == "corrected")
        try:
            self._write_recorded(
                self.get_path(PAGE_TABLE_FILE), format_page_table(rows.values()), replaces_unedited=True
            )
        except InvalidImageError as error:
            logger.warning("The page table was not written: %s", error)
