"""Directories of images and PDFs, unpaired or as LR/HR pairs."""

from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from textsr.data.dataset import Split
from textsr.data.sources.label_files import LabelLoader, normalize_file_name, replace_surrogates
from textsr.data.sources.types import SPLIT_NAMES, ImageKind, Source, SourceItem

_KIND_BY_DIRECTORY: dict[str, ImageKind] = {"low": "low", "lr": "low", "high": "sharp", "hr": "sharp"}


class _ImageFile(NamedTuple):
    name: Path  # relative to the root, without the directory that names its resolution
    path: Path

    @property
    def pair_key(self) -> str:
        """A key that the LR and the HR file of a pair have in common."""
        return normalize_file_name(self.name.with_suffix("").as_posix())


def is_reserved_directory(name: str) -> bool:
    """Return whether the directory `name` denotes a split or a resolution."""
    return name.lower() in _KIND_BY_DIRECTORY or name.lower() in SPLIT_NAMES


def scan_directory(root: Path, image_paths: list[Path]) -> Source:
    """Create an item for each page of `image_paths`, which are below `root`.

    Reserved directory names set an item's split and resolution. The first other directory in which the paths differ
    is its document.
    """
    files_by_kind = _group_by_kind(root, image_paths)
    image_kind: ImageKind = next((kind for kind, files in files_by_kind.items() if files), "auto")
    is_paired = bool(files_by_kind["low"] and files_by_kind["sharp"])
    source = Source("pairs" if is_paired else "images")
    label_loader = LabelLoader(source, root)
    if image_kind != "auto":
        directory_name = "low" if image_kind == "low" else "high"
        for file in files_by_kind["auto"]:
            source.report_skipped(file.path, f"it is outside the {directory_name}/ directories")
    hr_files = files_by_kind["sharp"] if is_paired else []
    hr_paths = {file.pair_key: file.path for file in hr_files}
    groups = _assign_groups([file.name for file in files_by_kind[image_kind]])
    for file in files_by_kind[image_kind]:
        hr_path = hr_paths.get(file.pair_key)
        if is_paired and hr_path is None:
            source.report_skipped(file.path, "it has no high-resolution counterpart")
            continue
        page_ids = source.list_page_ids(file.name.as_posix(), file.path)
        if not page_ids:
            continue
        labeled_paths = [hr_path, file.path] if hr_path else [file.path]
        transcripts, annotated_path = label_loader.load_transcripts(labeled_paths, len(page_ids))
        source.items += [
            SourceItem(
                id=page_ids[page_index],
                group=groups[file.name],
                image_path=file.path,
                page_index=page_index,
                hr_path=hr_path,
                text=transcript.text,
                split=_find_split(file.name),
                image_kind=image_kind,
                transcript=transcript,
                annotated_path=annotated_path,
            )
            for page_index, transcript in enumerate(transcripts)
        ]
    used_hr_paths = {item.hr_path for item in source.items}
    for file in hr_files:
        if file.path not in used_hr_paths:
            source.report_skipped(file.path, "it has no low-resolution counterpart")
    return source


def _find_split(name: Path) -> Split | None:
    return next((SPLIT_NAMES[part.lower()] for part in name.parts[:-1] if part.lower() in SPLIT_NAMES), None)


def _group_by_kind(root: Path, image_paths: list[Path]) -> dict[ImageKind, list[_ImageFile]]:
    """Group `image_paths` by the resolution that their directories name.

    If no files form a pair and there are other image directories, a name such as HR is an ordinary name, for example
    that of a department.
    """
    all_files = [_ImageFile(Path(replace_surrogates(path.relative_to(root).as_posix())), path) for path in image_paths]
    files_by_kind: dict[ImageKind, list[_ImageFile]] = {"low": [], "sharp": [], "auto": []}
    for name, path in all_files:
        directories = name.parts[:-1]
        kinds = [_KIND_BY_DIRECTORY[part.lower()] for part in directories if part.lower() in _KIND_BY_DIRECTORY]
        other_directories = [part for part in directories if part.lower() not in _KIND_BY_DIRECTORY]
        files_by_kind[kinds[0] if kinds else "auto"].append(_ImageFile(Path(*other_directories, name.name), path))
    lr_files, hr_files = files_by_kind["low"], files_by_kind["sharp"]
    has_pairs = not {file.pair_key for file in lr_files}.isdisjoint(file.pair_key for file in hr_files)
    ancestors = {directory for file in lr_files + hr_files for directory in file.path.parents}
    if not has_pairs and any(file.path.parent not in ancestors for file in files_by_kind["auto"]):
        return {"low": [], "sharp": [], "auto": all_files}
    return files_by_kind


def _assign_groups(names: list[Path]) -> dict[Path, str]:
    """Map each of `names` to its document.

    Files that differ only in their extension are one document. Equal names in different splits are not.
    """
    directories_by_name = {
        name: [part for part in name.parts[:-1] if part.lower() not in SPLIT_NAMES] for name in names
    }
    levels = zip(*directories_by_name.values(), strict=False)
    common_depth = len(list(takewhile(lambda level: len(set(level)) == 1, levels)))
    groups = {}
    for name, directories in directories_by_name.items():
        if len(directories) > common_depth:
            groups[name] = "/".join(filter(None, [_find_split(name), *directories[: common_depth + 1]]))
        else:
            groups[name] = name.with_suffix("").as_posix()
    return groups
