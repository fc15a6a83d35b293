"""Attaching the lines that were corrected in `textsr review` to the items of a source."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from textsr.data.corrections import CORRECTIONS_SUFFIX, Correction, CorrectionsFile, get_corrections_path, hash_file
from textsr.data.sources.types import Source, SourceItem
from textsr.errors import TextsrError


def list_corrections_paths(source: Source, directory: Path | None) -> list[Path]:
    """Return the corrections files beside the images of `source`, and those below `directory`."""
    paths: list[Path] = []
    for image_path in sorted(source.image_paths):
        with suppress(OSError):  # the name may be too long with the suffix
            paths += filter(Path.is_file, [get_corrections_path(image_path)])
    paths += sorted(directory.rglob(f"*{CORRECTIONS_SUFFIX}")) if directory else []
    return list(dict.fromkeys(paths))


def attach_corrections(source: Source, directory: Path | None) -> list[SourceItem]:
    """Return the items of `source` with their corrected lines. A file that cannot be used is reported in `source`."""
    paths_by_byte_count = defaultdict(list)  # so that only a few images are hashed
    for image_path in source.image_paths:
        with suppress(OSError):
            paths_by_byte_count[image_path.stat().st_size].append(image_path)
    hash_image = cache(hash_file)
    corrections_by_page: dict[tuple[Path | None, int], dict[object, Correction]] = defaultdict(dict)
    for path in list_corrections_paths(source, directory):
        try:
            file = CorrectionsFile.from_path(path)
        except TextsrError as error:
            source.skipped.append(str(error))
            continue
        image_paths = [it for it in paths_by_byte_count[file.image_byte_count] if hash_image(it) == file.image_sha256]
        if not image_paths:
            source.report_skipped(path, "the image that it corrects has changed, or is not in this source")
        for image_path in image_paths:
            for line in file.lines:
                corrections_by_page[image_path, line.page - 1][line.corners] = line

    def get_corrections(item: SourceItem) -> dict[object, Correction]:
        hr_lines, lr_lines = (
            corrections_by_page.get((it, item.page_index), {}) for it in (item.hr_path, item.image_path)
        )
        return lr_lines | hr_lines

    return [_attach_to_item(item, get_corrections(item)) for item in source.items]


def _attach_to_item(item: SourceItem, corrections_by_corners: dict[object, Correction]) -> SourceItem:
    lines = [line for line in corrections_by_corners.values() if line.text and line.text.strip()]
    image_text = next((line.text for line in lines if line.corners is None), None)
    return replace(item, text=item.text or image_text, corrections=tuple(line for line in lines if line.corners))
