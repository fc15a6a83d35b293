"""Turning a batch's page results into its outputs, in a directory or on a stream."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Protocol

from textsr.errors import InvalidImageError, TextsrError
from textsr.reader.formats import OUTPUT_FORMATS, PDF_FORMAT, PNG_FORMAT
from textsr.reader.output_directory import (
    BACKUP_DIRECTORY,
    OutputDirectory,
    OutputFile,
    build_job_key,
    get_relative_path,
)
from textsr.reader.page_processor import EnhancedPage, PageJobConfig, PageResult, PageTask
from textsr.reader.results import PageText
from textsr.utils.logging import log_paths


class BatchWriter(Protocol):
    pending_tasks: list[PageTask]  # the pages that have to be processed

    def write_page(self, task: PageTask, result: PageResult | None) -> list[InvalidImageError]:
        """Write the outputs that `result` completes, and return their errors. It is None for a page that failed."""

    def finish_batch(self) -> None: ...


class _DocumentBuffer:
    """The results for one input file, until its last page completes its PDF."""

    def __init__(self) -> None:
        self.pages: list[PageText] = []

    def add_page(self, task: PageTask, result: PageResult | None) -> bytes | None:
        """Return the PDF if `task` is the last page of its file, and no page has failed or is missing."""
        if self.pages and (self.pages[-1].source != task.source_name or self.pages[-1].page > task.page_index):
            self.pages = []
        if isinstance(result, PageText):
            self.pages.append(result)
        if len(self.pages) < task.page_count:
            return None
        from textsr.reader.writers.pdf import build_searchable_pdf  # imported late, with pikepdf and fontTools

        return build_searchable_pdf(task.source_path, self.pages)


class StreamWriter:
    """Writes every page of `tasks`, in the only format of `config`, by calling `write_bytes`."""

    def __init__(self, config: PageJobConfig, tasks: Sequence[PageTask], write_bytes: Callable[[bytes], None]) -> None:
        if len(config.formats) > 1:
            raise TextsrError("Standard output takes one format; give --out DIR to write several.")
        (name,) = config.formats
        self._format = OUTPUT_FORMATS.get(name)  # None for a PDF
        document_count = len(tasks) if self._format else len({task.source_path for task in tasks})
        if document_count > 1 and (self._format is None or self._format.is_single_page):
            raise TextsrError(f"--format {name} gives {document_count} files for these inputs; give --out DIR.")
        self.pending_tasks = list(tasks)
        self._write_bytes = write_bytes
        self._document = _DocumentBuffer()
        self._write_text(self._format.header if self._format else "")

    def _write_text(self, text: str) -> None:
        self._write_bytes(text.encode(errors="replace"))

    def write_page(self, task: PageTask, result: PageResult | None) -> list[InvalidImageError]:
        if self._format is None:
            try:
                self._write_bytes(self._document.add_page(task, result) or b"")
            except InvalidImageError as error:
                return [error]
            return []
        if task.page_index:  # also for a failed page, so that later pages keep their numbers
            self._write_text(self._format.page_separator)
        if isinstance(result, PageText):
            self._write_text(self._format.format_page(result))
        return []

    def finish_batch(self) -> None:
        self._write_text(self._format.footer if self._format else "")


class DirectoryWriter:
    """Writes the pages of `tasks` to `directory`, in every format of `config`, except those that are finished."""

    def __init__(self, config: PageJobConfig, tasks: Sequence[PageTask], directory: Path, overwrite: bool) -> None:
        self._formats = config.formats
        self._tasks = tasks
        self._document = _DocumentBuffer()
        tasks_by_file = self._plan_files(config.key)
        input_paths = {task.source_path for task in tasks} | {it.segmentation.path for it in tasks if it.segmentation}
        self.directory = OutputDirectory(directory, [file for file, _ in tasks_by_file], input_paths, overwrite)
        self._pending_files: dict[PageTask, list[OutputFile]] = defaultdict(list)
        for file, file_tasks in tasks_by_file:
            if self.directory.is_pending(file):
                for task in file_tasks:
                    self._pending_files[task].append(file)
        self.pending_tasks = [task for task in tasks if task in self._pending_files]

    def _plan_files(self, config_key: str) -> list[tuple[OutputFile, list[PageTask]]]:
        """Return every output file, with the pages that it holds."""
        files = []
        for name in self._formats:
            is_document = name == PDF_FORMAT
            suffix = OUTPUT_FORMATS[name].suffix if name in OUTPUT_FORMATS else f".{name}"
            for _, group in groupby(self._tasks, lambda task: task.source_path if is_document else task):  # noqa: B023
                tasks = list(group)
                stem = tasks[0].document_name if is_document else tasks[0].output_name
                files.append((OutputFile(stem + suffix, name, tasks[0], build_job_key(config_key, tasks)), tasks))
        return files

    def _write_file(self, file: OutputFile, task: PageTask, result: PageResult | None) -> None:
        if file.format == PDF_FORMAT:
            if pdf_bytes := self._document.add_page(task, result):
                self.directory.write_file(file, pdf_bytes, self._document.pages)
        elif isinstance(result, EnhancedPage):
            self.directory.write_file(file, result.png_bytes)
        elif result:
            output_format, page = OUTPUT_FORMATS[file.format], result
            if output_format.is_single_page and task.source_name == str(task.source_path):
                # Editors look for the image of an ALTO or PAGE file relative to that file.
                parent = self.directory.get_path(file.name).parent
                page = replace(result, source=get_relative_path(task.source_path, parent))
            self.directory.write_file(file, output_format.format_document(page).encode(errors="replace"), [result])

    def write_page(self, task: PageTask, result: PageResult | None) -> list[InvalidImageError]:
        errors = []
        for file in self._pending_files.get(task, []):
            try:
                self._write_file(file, task, result)
            except InvalidImageError as error:
                errors.append(error)
        return errors

    def finish_batch(self) -> None:
        """Remove stale outputs, write the page table, and log the files that need the user's attention."""
        directory = self.directory
        stale_paths = directory.remove_stale_outputs(self._tasks, self._formats)
        if PNG_FORMAT not in self._formats:
            directory.write_page_table()
        log_paths("Kept, because edited since textsr wrote them (delete one to renew it)", directory.corrected_paths)
        log_paths(f"Moved to {BACKUP_DIRECTORY}, because textsr has no record of writing them", directory.backup_paths)
        log_paths("Left from an earlier version of an input (--overwrite deletes unedited ones)", stale_paths)
