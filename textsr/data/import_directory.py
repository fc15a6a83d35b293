"""The reports that `textsr import` writes beside a dataset, and telling them from a user's files of the same names."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from textsr.data.corrections import hash_file
from textsr.utils.files import write_atomically

CONTACT_SHEET_FILE = "contact.png"
SKIPPED_FILE = "skipped.txt"
CHARACTERS_FILE = "characters.txt"
REPORT_FILES = (CONTACT_SHEET_FILE, SKIPPED_FILE, CHARACTERS_FILE)
REVIEW_DIRECTORY = "review"

_CHECKSUMS_FILE = ".textsr-import.json"


def write_reports(directory: Path, contents_by_name: Mapping[str, bytes | str]) -> None:
    """Write each report to `directory`, and record its checksum."""
    for name, content in contents_by_name.items():
        write_atomically(directory / name, content)
    checksums = {name: hash_file(directory / name) for name in contents_by_name}
    write_atomically(directory / _CHECKSUMS_FILE, json.dumps(checksums))


def is_unedited_report(path: Path) -> bool | None:
    """Return whether an import wrote the contents of `path`, or None if its directory has no record of checksums."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        checksums = json.loads((path.parent / _CHECKSUMS_FILE).read_bytes())
        return path.is_file() and checksums[path.name] == hash_file(path)
    return None
