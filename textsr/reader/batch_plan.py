"""The pages of a batch: input discovery, output naming, and each page's given segmentation."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.image_io import count_pages, is_image_or_pdf
from textsr.reader.manifest import Manifest
from textsr.reader.page_processor import PageTask, SegmentationSource
from textsr.utils.files import list_visible_files

_MIN_PAGE_NUMBER_DIGITS = 3
_SEGMENTATION_SUFFIXES = (".page.xml", ".alto.xml", ".xml", ".hocr")  # in order of preference


class BatchPlan(NamedTuple):
    tasks: list[PageTask]
    errors: list[str]  # for each input that cannot be used, a message that begins with its path
    skipped_paths: list[Path]  # the files of the input directories that are neither images nor PDFs


class InputFile(NamedTuple):
    path: Path
    relative_path: PurePosixPath  # the path that a copy would have, relative to the output directory
    page_count: int


def _list_candidate_names(file: InputFile, page_index: int) -> list[str]:
    """Return a page's possible output names, shortest first: `scan`, `scan.jpg` and `directory/scan.jpg`.

    If `file` has several pages, each name ends with the page number.
    """
    digit_count = max(_MIN_PAGE_NUMBER_DIGITS, len(str(file.page_count)))
    page_suffix = f"-{page_index + 1:0{digit_count}}" if file.page_count > 1 else ""
    parent_name = file.path.absolute().parent.name
    return [
        f"{name}{page_suffix}"
        for name in (file.relative_path.with_suffix(""), file.relative_path, parent_name / file.relative_path)
    ]


def find_duplicate_names(names: Sequence[str]) -> list[int]:
    """Return the indices of the `names` that occur more than once, ignoring case as Windows and macOS do."""
    counts = Counter(name.casefold() for name in names)
    return [index for index, name in enumerate(names) if counts[name.casefold()] > 1]


def assign_output_names(files: Sequence[InputFile]) -> list[str]:
    """Return an output name for each page of `files`, in order. Two are equal only if their longest candidates are."""
    candidates = [_list_candidate_names(file, page_index) for file in files for page_index in range(file.page_count)]
    while True:
        names = [page_candidates[0] for page_candidates in candidates]
        resolvable_indices = [index for index in find_duplicate_names(names) if len(candidates[index]) > 1]
        if not resolvable_indices:
            return names
        for index in resolvable_indices:
            del candidates[index][0]


def plan_batch(
    inputs: Sequence[Path],
    output_directory: Path | None = None,
    output_suffixes: Collection[str] = (),
    segmentation_path: Path | None = None,
) -> BatchPlan:
    """Create a task for every page of `inputs`.

    Args:
        inputs: Files and directories.
        output_directory: The directory for the results, or None if none are written.
        output_suffixes: The suffixes of the files that this command can write. Those that it wrote earlier in
            `output_directory` are not inputs.
        segmentation_path: A directory with an ALTO, PAGE XML or hOCR file for each page or input file, or such a file.

    Raises:
        TextsrError: There is no image or PDF, or two pages would have the same file in `output_directory`.
    """
    errors: list[str] = []
    skipped_paths, unique_paths = [], {}
    for path, relative_path, is_from_directory in _iter_input_paths(inputs, output_directory, output_suffixes, errors):
        if not is_from_directory or is_image_or_pdf(path):
            unique_paths[path.absolute()] = path, relative_path
        else:
            skipped_paths.append(path)
    if not unique_paths:
        raise TextsrError(" ".join([f"There is no image or PDF in {', '.join(map(str, inputs))}.", *errors[:1]]))
    files, damaged_paths = [], set()
    for path, relative_path in unique_paths.values():
        try:
            files.append(InputFile(path, relative_path, count_pages(path)))
        except InvalidImageError as error:  # its name stays reserved, so that repairing it renames no other output
            files.append(InputFile(path, relative_path, 1))
            damaged_paths.add(path)
            errors.append(str(error))
    names = assign_output_names(files)
    if output_directory and (duplicate_indices := find_duplicate_names(names)):
        raise TextsrError(
            f"Several inputs would be written as {names[duplicate_indices[0]]}; pass their common directory instead."
        )
    document_names = assign_output_names([file._replace(page_count=1) for file in files])
    pages = (
        (file, name, index)
        for file, name in zip(files, document_names, strict=True)
        for index in range(file.page_count)
    )
    tasks = [
        PageTask(file.path, page_index, name, document_name, str(file.path), file.page_count)
        for (file, document_name, page_index), name in zip(pages, names, strict=True)
        if file.path not in damaged_paths
    ]
    if segmentation_path:
        tasks = _add_segmentations(tasks, segmentation_path, errors)
    return BatchPlan(tasks, errors, skipped_paths)


def _iter_input_paths(
    inputs: Sequence[Path], output_directory: Path | None, output_suffixes: Collection[str], errors: list[str]
) -> Iterator[tuple[Path, PurePosixPath, bool]]:
    """Yield each file of `inputs`, its `InputFile.relative_path`, and whether it was found by listing a directory."""
    load_manifest = cache(Manifest)
    resolved_output = output_directory and output_directory.resolve()

    def is_earlier_output(path: Path, directory: Path) -> bool:
        if not (resolved_output and resolved_output.is_relative_to(directory) and path.suffix in output_suffixes):
            return False
        parent = path.parent.resolve()
        return parent.is_relative_to(resolved_output) and bool(load_manifest(parent).find_matching_record(path.name))

    for input_path in inputs:
        if not input_path.is_dir():
            yield input_path, PurePosixPath(input_path.name), False
            continue
        directory = input_path.resolve()
        prefix = directory.name if len(inputs) > 1 else ""  # with several inputs, each directory keeps its name
        for path in list_visible_files(input_path, errors=errors):
            if not is_earlier_output(path, directory):
                yield path, PurePosixPath(prefix, path.relative_to(input_path).as_posix()), True


def _add_segmentations(tasks: Sequence[PageTask], segmentation_path: Path, errors: list[str]) -> list[PageTask]:
    """Return the `tasks` that have a file in `segmentation_path`, and append a message to `errors` for each other."""
    if not segmentation_path.exists():
        raise TextsrError(f"The segmentation {segmentation_path} does not exist.")
    if not segmentation_path.is_dir() and len({task.source_path for task in tasks}) > 1:
        raise TextsrError(f"For several inputs, the segmentation must be a directory, but {segmentation_path} is not.")
    base_name_counts = Counter(PurePosixPath(task.output_name).name for task in tasks)

    def find_source(task: PageTask) -> SegmentationSource | None:
        document_position = task.page_index, task.page_count
        if not segmentation_path.is_dir():
            return SegmentationSource(segmentation_path.absolute(), *document_position)
        has_unique_base_name = base_name_counts[PurePosixPath(task.output_name).name] == 1
        candidates = (
            SegmentationSource(segmentation_path.absolute() / f"{stem}{suffix}", *position)
            for name, position in ((task.output_name, (0, 1)), (task.document_name, document_position))
            for stem in ([name, PurePosixPath(name).name] if has_unique_base_name else [name])
            for suffix in _SEGMENTATION_SUFFIXES
        )
        return next((candidate for candidate in candidates if candidate.path.is_file()), None)

    tasks = [task._replace(segmentation=find_source(task)) for task in tasks]
    suffixes = ", ".join(_SEGMENTATION_SUFFIXES)
    errors += [
        f"{task.label}: there is no segmentation {segmentation_path / task.output_name} with one of {suffixes}."
        for task in tasks
        if not task.segmentation
    ]
    return [task for task in tasks if task.segmentation]
