"""Finding the label of an image: a sidecar file, or the text layer of a PDF."""

import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from textsr.data.sources.label_formats import Transcript, read_transcripts
from textsr.data.sources.types import Source
from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.image_io import PAGE_SUFFIXES, read_text_layer
from textsr.markup.encoding import get_encoding_warning
from textsr.reader.provenance import is_unedited_output

# In order of precedence.
LABEL_SUFFIXES = (
    ".gt.txt",
    ".txt",
    ".truth.hocr",
    ".hocr",
    ".alto.xml",
    ".page.xml",
    ".alto",
    ".xml",
    ".html",
    ".box",
    ".csv",
)
# A label directory is a child or a sibling of the image directory.
_LABEL_DIRECTORY_NAMES = ("gt", "labels", "annotations", "page", "alto", "box")
_MIN_PAGE_NUMBER_DIGITS = 3  # as `textsr read` names the pages of one file
# Python decodes each byte of a file name that is not valid UTF-8 as a lone surrogate.
_SURROGATES_TO_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def replace_surrogates(name: str) -> str:
    """Return `name` with its undecodable bytes interpreted as Latin-1, so that it can be printed and stored."""
    return name.translate(_SURROGATES_TO_LATIN_1)


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case, encoding or Unicode normalization form."""
    return unicodedata.normalize("NFC", replace_surrogates(name)).lower()


class FileIndex:
    """Looks up files by `normalize_file_name`, and caches the directory listings."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_child(self, directory: Path, name: str) -> Path | None:
        """Return the entry of `directory` that matches `name`. Among several matches, only an exact one counts."""
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            with suppress(OSError, ValueError):  # an unreadable directory is reported when a file in it is opened
                for path in directory.iterdir():
                    listing.setdefault(normalize_file_name(path.name), []).append(path)
        matches = self._listings[directory].get(normalize_file_name(name), [])
        return matches[0] if len(matches) == 1 else next((path for path in matches if path.name == name), None)

    def resolve_path(self, directory: Path, relative_path: str) -> Path:
        """Join `relative_path` to `directory`. A component that matches no entry is kept as written."""
        path = directory
        for component in Path(relative_path).parts:
            path = self.find_child(path, component) or path / component
        return path


class LabelLoader:
    """Loads labels from within `root`, and records in `source` each label file that it uses or skips."""

    def __init__(self, source: Source, root: Path) -> None:
        self._source = source
        self._root = root
        self._file_index = FileIndex()

    def load_transcripts(self, image_paths: list[Path], page_count: int) -> tuple[list[Transcript], Path]:
        """Load the label of the first of `image_paths` that has one, or else the text layer of the first.

        Returns:
            One transcript per page, and the image that they belong to. If the label is invalid, the list is empty,
            so that the image is skipped and not pseudo-labeled.
        """
        image_by_label = {
            label_path: image_path
            for image_path in image_paths
            for label_path in self._find_label_paths(image_path, _list_label_stems(image_path))
        }
        try:
            if match := self._read_first_label(list(image_by_label), page_count):
                return match[0], image_by_label[match[1]]
            return self._load_pages(image_paths[0], page_count), image_paths[0]
        except TextsrError as error:
            self._source.skipped.append(f"{image_paths[0]}: its label is unusable. {error}")
            self._source.handled_paths.update(image_paths)
            return [], image_paths[0]

    def _read_first_label(self, label_paths: list[Path], page_count: int) -> tuple[list[Transcript], Path] | None:
        """Return the transcripts and the path of the first of `label_paths` that is a label."""
        for index, label_path in enumerate(label_paths):
            if transcripts := self._read_label_file(label_path, page_count):
                for unused_path in label_paths[index + 1 :]:
                    self._source.report_skipped(unused_path, f"{label_path.name} takes precedence as the label")
                return transcripts, label_path
        return None

    def _load_pages(self, image_path: Path, page_count: int) -> list[Transcript]:
        """Load each page's own label file, or else its text layer."""
        transcripts = [self._read_page_label(image_path, index, page_count) for index in range(page_count)]
        if image_path.suffix.lower() == ".pdf" and is_unedited_output(image_path):
            self._source.report_skipped(image_path, "its text layer is textsr's output, so it is not a label")
            return [transcript or Transcript("") for transcript in transcripts]
        return [it or Transcript(_read_pdf_text(image_path, index)) for index, it in enumerate(transcripts)]

    def _read_page_label(self, image_path: Path, page_index: int, page_count: int) -> Transcript | None:
        """Read the label of one page of a multi-page file, such as scan-002.txt, unless it has an image of its own."""
        stem = f"{image_path.stem}-{page_index + 1:0{max(_MIN_PAGE_NUMBER_DIGITS, len(str(page_count)))}}"
        label_paths = list(self._find_label_paths(image_path, [stem])) if page_count > 1 else []
        if not label_paths or any(self._file_index.find_child(image_path.parent, stem + it) for it in PAGE_SUFFIXES):
            return None
        match = self._read_first_label(label_paths, 1)
        return match[0][0] if match else None

    def _read_label_file(self, path: Path, page_count: int) -> list[Transcript]:
        self._source.handled_paths.add(path)
        if is_unedited_output(path):
            self._source.report_skipped(path, "it is the unedited output of `textsr read`, so it is not a label")
            return []
        transcripts = read_transcripts(path)
        if not transcripts:
            self._source.report_skipped(path, "it is not hOCR, ALTO, PAGE XML or a box file")
            return []
        while len(transcripts) > page_count and not transcripts[-1].text:  # a form feed may also end the last page
            transcripts.pop()
        if page_count == 1 and len(transcripts) > 1:
            transcripts = [Transcript("\n".join(transcript.text for transcript in transcripts))]
        if len(transcripts) != page_count:
            raise TextsrError(
                f"{path} contains {len(transcripts)} pages of text, not {page_count}; separate them by form feeds."
            )
        if not any(transcript.text for transcript in transcripts):
            self._source.report_skipped(path, "it contains no text")
        elif warning := get_encoding_warning(path):
            self._source.report_skipped(path, warning)
        return transcripts

    def _find_label_paths(self, image_path: Path, stems: list[str]) -> Iterator[Path]:
        image_directory = image_path.parent
        parents = [image_directory] if image_directory == self._root else [image_directory, image_directory.parent]
        label_directories = [
            self._file_index.find_child(parent, name) for parent in parents for name in _LABEL_DIRECTORY_NAMES
        ]
        label_names = [f"{stem}{suffix}" for suffix in LABEL_SUFFIXES for stem in stems]
        for directory in (image_directory, *filter(None, label_directories)):
            yield from filter(None, (self._file_index.find_child(directory, name) for name in label_names))


def _list_label_stems(image_path: Path) -> list[str]:
    return [image_path.stem, image_path.name, f"gt_{image_path.stem}"]


def _read_pdf_text(path: Path, page_index: int) -> str:
    try:
        return read_text_layer(path, page_index)
    except InvalidImageError:  # it is reported when the page is converted to a sample
        return ""
