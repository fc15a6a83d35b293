"""The record of the files that textsr wrote in a directory, which is a hidden JSON Lines file beside them."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

MANIFEST_FILE = ".textsr-outputs.jsonl"
_CHECKSUM_DIGITS = 32


def compute_checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_CHECKSUM_DIGITS]


def get_file_state(path: Path) -> tuple[int, ...]:
    """Return a value that changes when the file at `path` is modified, or replaced by another of equal size and age."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def compute_text_checksum(text: str) -> str:
    """Return a checksum of the words of `text`, which ignores line endings, indentation and a byte order mark."""
    return compute_checksum(" ".join(text.removeprefix("\ufeff").split()).encode(errors="replace"))


class PageSummary(BaseModel, frozen=True):
    """A row of a batch's page table."""

    source: str
    page: int
    expected_word_error: float
    word_count: int
    unread_line_count: int
    warnings: tuple[str, ...]


class OutputRecord(BaseModel, frozen=True):
    """An output file, as it was written."""

    name: str  # the file's name, in the manifest's directory
    checksum: str  # of its bytes
    text_checksum: str | None = None  # of its words, for a format that cannot embed one
    format: str | None = None
    source: str | None = None  # the input's path, relative to the manifest's directory if it can be
    job_key: str | None = None  # a hash of the input's state and of the settings
    pages: tuple[PageSummary, ...] = ()
    is_preexisting: bool = False  # the file already had this content, so it may be the user's own label


class Manifest:
    """The records of one directory. The file is only appended to, so several processes can share it.

    The last record for a name counts. A damaged line is ignored.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.records: dict[str, OutputRecord] = {}  # by name
        self.subdirectories: set[str] = set()  # the relative paths of those that a batch wrote in
        with suppress(OSError):
            for line in (directory / MANIFEST_FILE).read_bytes().splitlines():
                with suppress(ValueError):
                    self._index_entry(json.loads(line))

    def _index_entry(self, entry: object) -> None:
        if isinstance(entry, str):
            self.subdirectories.add(entry)
        elif (record := OutputRecord.model_validate(entry)).name == Path(record.name).name:
            self.records[record.name] = record

    def _append_entry(self, entry: object) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        with (self.directory / MANIFEST_FILE).open("ab", buffering=0) as file:
            file.write(f"\n{json.dumps(entry)}".encode())  # the leading newline ends a line that a crash truncated
        self._index_entry(entry)

    def add_record(self, record: OutputRecord) -> None:
        if self.records.get(record.name) != record:
            self._append_entry(record.model_dump(exclude_defaults=True))

    def add_subdirectory(self, relative_path: str) -> None:
        if relative_path not in self.subdirectories:
            self._append_entry(relative_path)

    def find_matching_record(self, name: str) -> OutputRecord | None:
        """Return the record of the file `name`, or None if that is missing, edited or not an output."""
        record = self.records.get(name)
        try:
            return (
                record if record and record.checksum == compute_checksum((self.directory / name).read_bytes()) else None
            )
        except OSError:
            return None
