"""Manifests: tables that list images and their text."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from textsr.data.sources.label_files import FileIndex, LabelLoader
from textsr.data.sources.label_formats import Transcript
from textsr.data.sources.tables import read_rows
from textsr.data.sources.types import SPLIT_NAMES, ImageKind, Source, SourceItem
from textsr.errors import TextsrError

# The accepted headings of each column, in order of precedence.
_COLUMN_ALIASES = {
    "image": ("image", "file", "filename", "file_name", "path", "image_path", "img"),
    "low": ("low", "lr"),
    "high": ("high", "hr"),
    "text": ("text", "transcription", "label", "ground_truth", "gt", "truth", "transcript"),
    "group": ("group", "document"),
    "split": ("split",),
}
_KIND_BY_IMAGE_COLUMN: dict[str, ImageKind] = {"low": "low", "image": "auto", "high": "sharp"}
_Record = dict[str, object]  # the non-empty cells of a row, by column


def read_manifest(path: Path, temporary_directory: Path) -> Source:
    """Create an item for each page that the table at `path` lists. Embedded images go to `temporary_directory`.

    Raises:
        TextsrError: The table is damaged, has no header row, or has an ambiguous row.
    """
    parser = _ManifestParser(path, temporary_directory)
    for location, record in _read_records(path, parser.source):
        parser.add_record(location, record)
    return parser.source


def has_image_and_text_columns(path: Path) -> bool:
    """Return whether the table at `path` could be a manifest with labels."""
    with suppress(TextsrError):
        _, header = next(read_rows(path, _count_known_columns, lambda warning: None), (0, []))
        return "text" in _find_column_indices(header)
    return False


def _normalize_headings(cells: Sequence[object]) -> list[str]:
    return ["_".join(str(cell or "").lower().replace("-", " ").split()) for cell in cells]


def _find_column_indices(cells: Sequence[object]) -> dict[str, int]:
    """Map each known column to its index in `cells`. A row with no image column is not a header, and gives `{}`."""
    headings = _normalize_headings(cells)
    column_indices = {}
    for column, aliases in _COLUMN_ALIASES.items():
        if heading := next((alias for alias in aliases if alias in headings), None):
            column_indices[column] = headings.index(heading)
    return column_indices if column_indices.keys() & _KIND_BY_IMAGE_COLUMN.keys() else {}


def _count_known_columns(cells: Sequence[object]) -> int:
    return len(_find_column_indices(cells))


def _is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip()) or (type(cell) is float and math.isnan(cell))


def _read_records(path: Path, source: Source) -> Iterator[tuple[str, _Record]]:
    """Yield the location and the record of each row, skipping titles, empty rows and repeated headers."""
    rows = read_rows(path, _count_known_columns, lambda warning: source.report_skipped(path, warning))
    _, header = next(rows, (0, []))
    column_indices = _find_column_indices(header)
    if not column_indices:
        raise TextsrError(f"{path} has no header row with a column named image, low or high.")
    headings = _normalize_headings(header)
    for column, index in column_indices.items():
        if headings.count(headings[index]) > 1:
            raise TextsrError(f"{path} has two columns for '{column}'.")
    row_unit = "line" if path.suffix.lower() in (".csv", ".tsv") else "row"
    unused_indices: set[int] = set()
    for row_number, cells in rows:
        filled_indices = {index for index, cell in enumerate(cells) if not _is_empty(cell)}
        if not filled_indices or cells == header:
            continue
        location = f"{row_unit} {row_number}"
        # An unquoted delimiter splits the text, and the remainder overflows into a column that has no heading.
        last_index = max(filled_indices)
        if last_index >= len(header) or (column_indices.get("text") == last_index - 1 and not headings[last_index]):
            raise TextsrError(
                f"{path}, {location}, has more cells than the header; quote any text that contains the delimiter."
            )
        unused_indices |= filled_indices - set(column_indices.values())
        yield location, {column: cells[index] for column, index in column_indices.items() if index in filled_indices}
    for index in sorted(unused_indices):
        name = f"the column '{header[index]}'" if headings[index] else f"column {index + 1}, which has no heading,"
        source.report_skipped(path, f"{name} is not used; the known ones are {', '.join(_COLUMN_ALIASES)}")


class _ManifestParser:
    """Converts records to items of `source`. A `location`, such as "line 7", identifies a record in messages."""

    def __init__(self, path: Path, temporary_directory: Path) -> None:
        self.source = Source("manifest", handled_paths={path})
        self._path = path
        self._temporary_directory = temporary_directory
        self._file_index = FileIndex()
        self._label_loader = LabelLoader(self.source, path.parent)
        self._location_by_name: dict[str, str] = {}

    def add_record(self, location: str, record: _Record) -> None:
        prefix = f"{self._path}, {location}"
        image_columns = [column for column in _KIND_BY_IMAGE_COLUMN if column in record]
        if not image_columns:
            self.source.skipped.append(f"{prefix}: the image cell is empty.")
            return
        if image_columns[:2] == ["low", "image"]:
            self.source.skipped.append(f"{prefix}: 'image' is not used, because 'low' is set.")
        name, image_path = self._resolve_image(location, record, image_columns[0])
        hr_path = self._resolve_image(location, record, "high")[1] if "high" in image_columns[1:] else None
        first_location = self._location_by_name.setdefault(name, location)
        if first_location != location:
            raise TextsrError(f"{self._path} lists {name} twice, on {first_location} and {location}.")
        text = self._parse_string(location, "text", record.get("text", ""))
        split_name = self._parse_string(location, "split", record.get("split", "")).lower()
        if split_name and split_name not in SPLIT_NAMES:
            raise TextsrError(f"{prefix}: the split '{split_name}' is not train, validation or test.")
        page_ids = self.source.list_page_ids(name, image_path)
        if not page_ids:
            return
        if not text:
            labeled_paths = [hr_path, image_path] if hr_path else [image_path]
            transcripts, annotated_path = self._label_loader.load_transcripts(labeled_paths, len(page_ids))
        elif len(page_ids) == 1:
            transcripts, annotated_path = [Transcript(text)], image_path
        else:
            raise TextsrError(f"{prefix}: {name} has {len(page_ids)} pages but one text; list single pages.")
        self.source.items += [
            SourceItem(
                id=page_ids[page_index],
                group=str(record.get("group", name)).strip(),
                image_path=image_path,
                page_index=page_index,
                hr_path=hr_path,
                text=transcript.text or None,
                split=SPLIT_NAMES.get(split_name),
                image_kind=_KIND_BY_IMAGE_COLUMN[image_columns[0]],
                transcript=transcript,
                annotated_path=annotated_path,
            )
            for page_index, transcript in enumerate(transcripts)
        ]

    def _parse_string(self, location: str, column: str, cell: object) -> str:
        if not isinstance(cell, str):
            raise TextsrError(
                f"{self._path}, {location}: the {column} is stored as {str(cell)[:40]}, which may differ from the "
                "displayed value; store that column as text."
            )
        return str(cell).strip()

    def _resolve_image(self, location: str, record: _Record, column: str) -> tuple[str, Path]:
        """Return the name and the file of the image in `column`.

        A Parquet cell may embed the image, as bytes or as a Hugging Face struct of `bytes` and `path`.
        """
        cell = record[column]
        image_bytes, listed_path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, cell)
        if isinstance(image_bytes, bytes):
            path = self._temporary_directory / f"{location}, {column}"
            path.write_bytes(image_bytes)
            name = listed_path if isinstance(listed_path, str) and listed_path else location
            unique_name = f"{name} ({location})" if name in self._location_by_name else name
            return unique_name, path
        name = self._parse_string(location, column, listed_path).replace("\\", "/")
        return unicodedata.normalize("NFC", name), self._file_index.resolve_path(self._path.parent, name)
