"""Storage for the records, checkpoints and models of trials."""

import contextlib
import posixpath
from pathlib import Path

from pyarrow import ArrowException, fs

from textsr.errors import TextsrError
from textsr.utils.files import write_atomically
from textsr.workspace.records import TrialRecord

RECORD_FILE = "record.json"
CHECKPOINT_FILE = "checkpoint.safetensors"
INITIAL_BUNDLE_FILE = "start.textsr"


class TrialStore:
    """A directory with one subdirectory per trial. File names are POSIX paths relative to `root`.

    Args:
        location: A local path, or a URI that pyarrow can open, such as `s3://bucket/prefix`.

    Raises:
        TextsrError: If pyarrow cannot open `location`.
    """

    def __init__(self, location: str | Path) -> None:
        # A path is converted to a URI, so that a "?" or "%" in it is not parsed as a query or an escape.
        self.location = str(location) if "://" in str(location) else Path(location).resolve().as_uri()
        try:
            self.filesystem, self.root = fs.FileSystem.from_uri(self.location)
        except (ArrowException, OSError) as error:
            raise TextsrError(f"Cannot use {location} as storage: {error}") from error

    @property
    def local_path(self) -> Path | None:
        """The directory, unless it is in an object store."""
        return Path(self.root) if isinstance(self.filesystem, fs.LocalFileSystem) else None

    def get_substore(self, name: str) -> "TrialStore":
        """Return the store in the subdirectory `name`."""
        base_uri, separator, query = self.location.partition("?")
        return TrialStore(f"{base_uri.rstrip('/')}/{name}{separator}{query}")

    def write_file(self, name: str, data: bytes) -> None:
        """Write `data` to the file `name` atomically."""
        path = posixpath.join(self.root, name)
        if isinstance(self.filesystem, fs.LocalFileSystem):
            write_atomically(Path(path), data)
        else:  # uploads to an object store are atomic
            with self.filesystem.open_output_stream(path) as stream:
                stream.write(data)

    def read_file(self, name: str) -> bytes | None:
        """Return the bytes of the file `name`, or None if it does not exist."""
        try:
            with self.filesystem.open_input_stream(posixpath.join(self.root, name)) as stream:
                return bytes(stream.read())
        except FileNotFoundError:
            return None

    def has_file(self, name: str) -> bool:
        """Return whether the file `name` exists."""
        return bool(self.filesystem.get_file_info(posixpath.join(self.root, name)).is_file)

    def list_names(self, directory: str = "") -> list[str]:
        """Return the sorted names of the entries in `directory`; none if it does not exist."""
        selector = fs.FileSelector(posixpath.join(self.root, directory), allow_not_found=True)
        return sorted(info.base_name for info in self.filesystem.get_file_info(selector))

    def list_trial_ids(self) -> list[str]:
        """Return the sorted ids of all trials."""
        return [name for name in self.list_names() if not name.startswith(".")]

    def remove_file(self, name: str) -> None:
        """Delete the file `name` if it exists."""
        with contextlib.suppress(FileNotFoundError):
            self.filesystem.delete_file(posixpath.join(self.root, name))

    def remove_directory(self, name: str) -> None:
        """Delete the directory `name` and its contents, as far as possible."""
        with contextlib.suppress(OSError):
            self.filesystem.delete_dir(posixpath.join(self.root, name))

    def load_record(self, trial_id: str) -> TrialRecord | None:
        """Return the record of `trial_id`, or None if it has none."""
        name = f"{trial_id}/{RECORD_FILE}"
        record_json = self.read_file(name)
        return None if record_json is None else TrialRecord.from_json(record_json, f"{self.root}/{name}")

    def load_records(self) -> list[TrialRecord]:
        """Return the records of all trials, sorted by id."""
        return [record for record in map(self.load_record, self.list_trial_ids()) if record]

    def save_record(self, record: TrialRecord) -> None:
        """Write `record`, and delete the files that its trial no longer needs.

        Those are superseded models and, once the trial has ended, its initial bundle and its checkpoint.
        """
        self.write_file(f"{record.id}/{RECORD_FILE}", record.model_dump_json(indent=1).encode())
        required_names = {RECORD_FILE}
        if record.best_candidate:
            required_names.add(posixpath.basename(record.best_candidate.file))
        if not record.has_ended:
            required_names |= {CHECKPOINT_FILE, INITIAL_BUNDLE_FILE}
        for name in set(self.list_names(record.id)) - required_names:
            self.remove_file(f"{record.id}/{name}")

    def copy_trial_to(self, destination: "TrialStore", record: TrialRecord) -> bool:
        """Copy `record` and its best model to `destination`.

        Returns:
            False, with nothing copied, if the trial has replaced that model since `record` was loaded.
        """
        model_name = posixpath.basename(record.best_candidate.file) if record.best_candidate else None
        if model_name and model_name not in destination.list_names(record.id):
            model_bytes = self.read_file(f"{record.id}/{model_name}")
            if model_bytes is None:
                return False
            destination.write_file(f"{record.id}/{model_name}", model_bytes)
        destination.save_record(record)
        return True
