"""The list, in an output directory, of the inputs that batches could not use."""

import os
from collections.abc import Sequence
from pathlib import Path

from textsr.utils.files import write_atomically

FAILURES_FILE = "textsr-failures.log"
_HEADER = b"# Inputs that textsr could not use\n"  # marks the file as one that textsr may replace


def _to_entry(message: str) -> bytes:
    """Return `message`, which begins with a path, as one line that begins with the absolute path."""
    absolute_message = os.path.join(Path.cwd(), message)  # noqa: PTH118, since `Path` would normalize the whole message
    return absolute_message.replace("\n", "\\n").replace("\r", "\\r").encode(errors="replace")


def update_failure_log(directory: Path, inputs: Sequence[Path], failures: Sequence[str]) -> bool:
    """Replace the entries for `inputs` by `failures`, and return whether the log lists them.

    Entries for other inputs stay. An empty log is deleted. A file of the user's that has the log's name is not touched.
    """
    path = directory / FAILURES_FILE
    previous = path.read_bytes() if path.is_file() else None
    if path.exists() and not (previous or b"").startswith(_HEADER):
        return False
    names = [_to_entry(str(input_path.absolute())) for input_path in inputs]
    prefixes = tuple(name + end for name in names for end in (os.sep.encode(), b": ", b", page "))
    entries = [_to_entry(line.decode(errors="replace")) for line in (previous or b"").splitlines()[1:]]
    entries = [*(entry for entry in entries if not entry.startswith(prefixes)), *map(_to_entry, failures)]
    if entries:
        write_atomically(path, _HEADER + b"".join(entry + b"\n" for entry in dict.fromkeys(entries)))
    else:
        path.unlink(missing_ok=True)
    return bool(failures)
