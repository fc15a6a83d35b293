"""Atomic file writes and directory listing."""

import os
import tempfile
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textsr.errors import TextsrError

_PARTIAL_NAME_LENGTH = 12
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:_PARTIAL_NAME_LENGTH]}.partial")
    try:
        yield temporary_path
        os.replace(temporary_path, path)
    except OSError as error:
        if error.errno and str(temporary_path) in f"{error.filename} {error}":  # report `path` instead
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        if temporary_path.exists():
            temporary_path.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes | str) -> None:
    """Write `data` to `path` so that no process sees a partial file. A string is encoded as UTF-8."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(data.encode() if isinstance(data, str) else data)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files that `replace_atomically` left in `directory` when its process was killed."""
    for partial_path in directory.glob(f".{'[0-9a-f]' * _PARTIAL_NAME_LENGTH}.partial"):
        partial_path.unlink(missing_ok=True)


def create_output_directory(directory: Path) -> None:
    """Create `directory`, and raise `TextsrError` if it is not writable, so that a job fails before it starts."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise TextsrError(f"Cannot write in {directory}: {cause}.") from error


def list_visible_files(directory: Path, errors: list[str] | None = None) -> list[Path]:
    """Return the sorted files under `directory`, except hidden files and operating systems' metadata files.

    Symbolic links are followed, but no directory is listed twice, and no ancestor of `directory` is listed.
    A message for each path that cannot be opened is appended to `errors`.
    """
    errors = [] if errors is None else errors
    files: list[Path] = []
    visited: set[Path] = set()
    ancestors = directory.resolve().parents
    queue = deque([directory])
    while queue:
        parent = queue.popleft()
        resolved_parent = parent.resolve()
        if resolved_parent in visited or resolved_parent in ancestors:
            continue
        visited.add(resolved_parent)
        try:
            for path in sorted(parent.iterdir()):
                if path.name.startswith(".") or path.name.lower() in _SYSTEM_FILES:
                    continue
                if path.is_dir() and path.is_symlink():
                    queue.append(path)  # links come last, so that a directory is listed under its real name
                elif path.is_dir():
                    queue.appendleft(path)
                elif path.is_file():
                    files.append(path)
                else:
                    errors.append(f"{path}: it is a broken link, or not a regular file.")
        except OSError as error:
            errors.append(f"{parent}: it cannot be opened ({error.strerror}).")
    return sorted(files)
