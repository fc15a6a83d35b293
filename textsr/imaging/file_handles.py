"""Constant-time access to a page of a long file, although opening the file takes time linear in its page count."""

import atexit
import functools
import io
import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Protocol, Self, cast

from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

_BIG_TIFF_MAGIC = 43  # in the header's third or fourth byte, by its byte order

_FileKey = tuple[Path, int, int, int]


class _Closable(Protocol):
    def close(self) -> object: ...


def _get_file_key(path: Path) -> _FileKey:
    """Return a cache key that changes when the file at `path` does."""
    status = path.stat()
    return path.absolute(), status.st_ino, status.st_size, status.st_mtime_ns


class HandleCache[Handle: _Closable]:
    """A least-recently-used cache of open files. It is not thread-safe."""

    def __init__(self, open_file: Callable[[Path], Handle], max_size: int, max_use_count: int) -> None:
        """Keep up to `max_size` handles from `open_file`, and close each after `max_use_count` uses."""
        self._open_file, self._max_size, self._max_use_count = open_file, max_size, max_use_count
        self._idle_handles: dict[_FileKey, tuple[Handle, int]] = {}
        atexit.register(self._evict_oldest, 0)

    @contextmanager
    def acquire_handle(self, path: Path, keep_open: bool) -> Iterator[Handle]:
        """Yield a handle of `path`, and cache it afterward if `keep_open`."""
        key = _get_file_key(path)
        handle, use_count = self._idle_handles.pop(key) if key in self._idle_handles else (self._open_file(path), 0)
        try:
            yield handle
            if keep_open and use_count + 1 < self._max_use_count:
                self._idle_handles[key] = handle, use_count + 1
        finally:
            if key not in self._idle_handles:  # also after an exception, which may leave a decoder in any state
                handle.close()
            self._evict_oldest(self._max_size)

    def _evict_oldest(self, max_size: int) -> None:
        while len(self._idle_handles) > max_size:
            handle, _ = self._idle_handles.pop(next(iter(self._idle_handles)))
            handle.close()


class _MappedFile(mmap.mmap):
    """A memory map that Pillow treats as an in-memory file."""

    def getvalue(self) -> Self:
        """Return the buffer that Pillow passes to libtiff. Without this method, Pillow would copy the whole file."""
        return self

    def fileno(self) -> int:
        """Raise as an in-memory file does, since the file on disk lacks the patched header."""
        raise io.UnsupportedOperation


@functools.lru_cache(maxsize=8)
def _read_page_offsets(path: Path, file_key: _FileKey) -> list[int]:
    """Return the offset of each image file directory in `path`. `file_key` only invalidates the cache."""
    with TiffImageFile(path) as image:
        offsets = []
        for index in range(image.n_frames):
            image.seek(index)
            offsets.append(image.tag_v2.offset or 0)
        return offsets


@contextmanager
def open_tiff_page(path: Path, index: int) -> Iterator[Image.Image]:
    """Open the page of the TIFF file `path` at `index`.

    libtiff traverses every page to reach any but the first, so it gets a copy-on-write map whose header points to this
    page.
    """
    offset = _read_page_offsets(path, _get_file_key(path))[index]
    with path.open("rb") as file, _MappedFile(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        offset_size = 8 if _BIG_TIFF_MAGIC in mapped[2:4] else 4  # in bytes; it is also the offset's position
        mapped[offset_size : 2 * offset_size] = offset.to_bytes(offset_size, "little" if mapped[:2] == b"II" else "big")
        with Image.open(cast(IO[bytes], mapped)) as image:
            yield image
