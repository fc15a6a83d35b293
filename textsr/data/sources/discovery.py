"""Detecting the kind of a source, extracting zip archives, and reporting every file that is not used."""

import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from textsr.data.corrections import CORRECTIONS_SUFFIX, get_corrections_path
from textsr.data.dataset import DATASET_FILE, has_dataset
from textsr.data.import_directory import REPORT_FILES, REVIEW_DIRECTORY, is_unedited_report
from textsr.data.sources.directory import is_reserved_directory, scan_directory
from textsr.data.sources.label_files import LABEL_SUFFIXES, replace_surrogates
from textsr.data.sources.manifest import has_image_and_text_columns, read_manifest
from textsr.data.sources.public_datasets import scan_doclaynet, scan_icdar
from textsr.data.sources.tables import TABLE_SUFFIXES
from textsr.data.sources.types import Source
from textsr.errors import TextsrError
from textsr.imaging.image_io import PAGE_SUFFIXES, is_image_or_pdf
from textsr.reader.manifest import MANIFEST_FILE, Manifest
from textsr.reader.output_directory import PAGE_TABLE_FILE
from textsr.utils.files import list_visible_files

MAX_EXTRACTED_BYTES = 100 * 10**9
_MANIFEST_STEMS = ("manifest", "labels", "metadata")
_ZIP_UTF_8_FLAG = 0x800
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError)


@contextmanager
def open_source(path: Path) -> Iterator[Source]:
    """Discover the images and labels at `path`. Files extracted from an archive or a table exist until the block ends.

    Args:
        path: A directory, a zip archive, a manifest, an image or a PDF.

    Raises:
        TextsrError: `path` does not exist, or it is a damaged archive or an invalid manifest.
    """
    if not path.exists():
        raise TextsrError(f"There is no file or directory at {path}.")
    with tempfile.TemporaryDirectory(prefix="textsr-") as temporary_directory:

        def format_message(message: str) -> str:
            return replace_surrogates(message.replace(temporary_directory, str(path)))

        try:
            source = _scan_path(path, Path(temporary_directory))
            source.format_message = format_message
            yield source
        except TextsrError as error:
            error.args = (format_message(str(error)),)
            raise


def _scan_path(path: Path, temporary_directory: Path) -> Source:
    if path.is_dir():
        return _scan_tree(path, temporary_directory)
    if path.suffix.lower() == ".zip":
        _extract_zip(path, temporary_directory)
        return _scan_tree(temporary_directory, temporary_directory, is_extracted=True)
    if path.suffix.lower() in TABLE_SUFFIXES:
        return read_manifest(path, temporary_directory)
    return scan_directory(path.parent, [path])


def list_source_files(root: Path, skipped: list[str]) -> list[Path]:
    """Return the files below `root` that may be input. A message for each other file is appended to `skipped`."""
    return _exclude_read_output(_exclude_textsr_output(root, list_visible_files(root, skipped), skipped), skipped)


def _scan_tree(root: Path, temporary_directory: Path, *, is_extracted: bool = False, is_nested: bool = False) -> Source:
    """Scan every file below `root`. `is_extracted` means that it came from an archive; `is_nested`, an inner one."""
    skipped: list[str] = []
    paths = list_source_files(root, skipped)
    archives = [path for path in paths if path.suffix.lower() == ".zip"]
    has_images = any(path.suffix.lower() in PAGE_SUFFIXES for path in paths)
    if len(archives) == 1 and not is_nested and not has_images:  # such as the download of a repository
        (archive,) = archives
        inner_root = temporary_directory / archive.stem / "unpacked"
        _extract_zip(archive, inner_root)
        source = _scan_tree(inner_root, temporary_directory, is_extracted=True, is_nested=True)
        source.handled_paths.add(archive)
    else:
        archive_root = _find_archive_root(root, paths) if is_extracted else ""
        source = _scan_files(root / archive_root, paths, temporary_directory)
        source.archive_root = replace_surrogates(archive_root)
    source.skipped += skipped
    used_paths = source.image_paths | set(map(get_corrections_path, source.image_paths))
    for path in paths:
        if path not in used_paths and path not in source.handled_paths:
            source.report_skipped(path, _get_skip_reason(path, source))
    return source


def _find_archive_root(root: Path, paths: list[Path]) -> str:
    """Return the name of the directory that the archive extracted to `root` was created from, or "" if it has none."""
    top_level_names = {path.relative_to(root).parts[0] for path in paths}
    if len(top_level_names) != 1:
        return ""
    (name,) = top_level_names
    return name if (root / name).is_dir() and not is_reserved_directory(name) else ""


def _exclude_textsr_output(root: Path, paths: list[Path], skipped: list[str]) -> list[Path]:
    """Return `paths` without the files of any workspace or import below `root`, whose images are not input data."""
    output_directories = {path.parent for path in paths if path.name == DATASET_FILE and has_dataset(path.parent)}
    if not output_directories:
        return paths
    output_paths = output_directories - {root}
    if root in output_directories:
        output_paths |= {root / name for name in (DATASET_FILE, REVIEW_DIRECTORY, "artifacts")}
        output_paths |= {root / name for name in REPORT_FILES if is_unedited_report(root / name) is not False}
    skipped += [f"{path}: it is the output of an import or a search." for path in sorted(output_paths) if path.exists()]
    return [path for path in paths if output_paths.isdisjoint((path, *path.parents))]


def _exclude_read_output(paths: list[Path], skipped: list[str]) -> list[Path]:
    """Return `paths` without the PDFs and tables that `textsr read` wrote. `LabelLoader` checks its other files."""
    load_manifest = cache(Manifest)

    def is_output(path: Path) -> bool:
        if not (path.suffix in (".pdf", *TABLE_SUFFIXES) and (path.parent / MANIFEST_FILE).exists()):
            return False
        return path.name == PAGE_TABLE_FILE or bool(load_manifest(path.parent).find_matching_record(path.name))

    output_paths = set(filter(is_output, paths))
    skipped += [f"{path}: it is the output of `textsr read`." for path in sorted(output_paths)]
    return [path for path in paths if path not in output_paths]


def _scan_files(root: Path, paths: list[Path], temporary_directory: Path) -> Source:
    tables = [path for path in paths if path.suffix.lower() in TABLE_SUFFIXES]
    manifests = [path for path in tables if path.stem.lower() in _MANIFEST_STEMS]
    manifests = [path for path in manifests if path.suffix.lower() != ".xlsx"] or manifests  # prefer an exported copy
    if len(manifests) > 1:
        raise TextsrError(f"{root} contains several manifests; pass the one to use, such as {manifests[0]}.")
    if manifests:
        return read_manifest(manifests[0], temporary_directory)
    source = scan_icdar(paths) or scan_doclaynet(paths) or scan_directory(root, list(filter(is_image_or_pdf, paths)))
    # A table with any other name may be unrelated, so it is used only if no image has a label.
    if not any(item.text for item in source.items):
        manifests = list(filter(has_image_and_text_columns, tables))
        if len(manifests) == 1:
            return read_manifest(manifests[0], temporary_directory)
    return source


def _get_skip_reason(path: Path, source: Source) -> str:
    if path.name.endswith(CORRECTIONS_SUFFIX):
        return "it is not beside its image; give its directory as --corrections"
    if path.suffix.lower() in TABLE_SUFFIXES:
        return "it is not used; to use it as a manifest, pass it instead of its directory"
    if source.kind == "manifest":
        return "the manifest does not use it"
    if not source.is_plain_directory:
        return f"it is not part of {source.kind}"
    if path.name.lower().endswith(LABEL_SUFFIXES):
        return "it is not the label of any imported image"
    return "it is not an image, a PDF or a supported label format"


def _extract_zip(path: Path, output_directory: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_EXTRACTED_BYTES:
                raise TextsrError(
                    f"{path} extracts to more than {MAX_EXTRACTED_BYTES // 10**9} GB; extract it and import the result."
                )
            for member in archive.infolist():
                member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes
                if not member.flag_bits & _ZIP_UTF_8_FLAG:  # macOS writes UTF-8 without setting the flag
                    with suppress(UnicodeError):
                        member.filename = member.filename.encode("cp437").decode()
                archive.extract(member, output_directory)
    except _ZIP_ERRORS as error:
        raise TextsrError(f"{path} cannot be unpacked: {getattr(error, 'strerror', None) or error}.") from error
