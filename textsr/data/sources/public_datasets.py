"""The directory layouts of DocLayNet and of ICDAR2015-TextSR (Peyrard, Baccouche, Mamalet and Garcia)."""

import json
import re
from pathlib import Path

from textsr.data.sources.types import SPLIT_NAMES, Source, SourceItem
from textsr.errors import TextsrError
from textsr.markup.encoding import read_text

_ICDAR_FILE_NAME = re.compile(r"(train|test)-(lr|hr|hd|annot)-(\d+)\.(?:pgm|txt)")
_MAX_PAGE_ASPECT_RATIO = 10


def scan_icdar(paths: list[Path]) -> Source | None:
    """Return the ICDAR2015-TextSR lines among `paths`, or None if there are none."""
    paths_by_key = {match.groups(): path for path in paths if (match := _ICDAR_FILE_NAME.fullmatch(path.name))}
    source = Source("ICDAR2015-TextSR")
    for (split, role, serial_number), lr_path in sorted(paths_by_key.items()):
        if role != "lr":
            continue
        hr_path, hd_path, label_path = (
            paths_by_key.get((split, other_role, serial_number)) for other_role in ("hr", "hd", "annot")
        )
        if hr_path is None:
            source.report_skipped(lr_path, "it has no HR image")
            continue
        text = None
        if label_path:
            # Two labels begin or end with an underscore. The resulting space is kept, as in the published results.
            text = read_text(label_path).strip().replace("_", " ")
            source.handled_paths.add(label_path)
        item_id = f"{split}-{serial_number}"
        source.items.append(
            SourceItem(
                id=item_id,
                group=item_id,
                image_path=lr_path,
                hr_path=hr_path,
                pseudo_label_image_path=hd_path,
                text=text,
                split=SPLIT_NAMES[split],
            )
        )
    return source if source.items else None


def scan_doclaynet(paths: list[Path]) -> Source | None:
    """Return the DocLayNet pages among `paths` (images in PNG/, text in JSON/), or None if there are none."""
    json_paths = {path.stem: path for path in paths if path.parent.name == "JSON" and path.suffix == ".json"}
    image_paths = [path for path in paths if path.parent.name == "PNG" and path.suffix == ".png"]
    if not (json_paths and image_paths):
        return None
    source = Source("DocLayNet")
    for image_path in image_paths:
        if json_path := json_paths.get(image_path.stem):
            source.items.append(_parse_doclaynet_page(image_path, json_path))
            source.handled_paths.add(json_path)
        else:
            source.report_skipped(image_path, "it has no JSON file")
    return source


def _parse_doclaynet_page(image_path: Path, json_path: Path) -> SourceItem:
    try:
        page = json.loads(read_text(json_path))
        metadata = page["metadata"]
        text = " ".join(cell["text"] for cell in page["cells"])
        aspect_ratio = None
        if "original_width" in metadata:  # DocLayNet resizes every page to a square
            aspect_ratio = float(metadata["original_width"] / metadata["original_height"])
            if not 1 / _MAX_PAGE_ASPECT_RATIO < aspect_ratio < _MAX_PAGE_ASPECT_RATIO:
                raise ValueError(f"original_width / original_height is {aspect_ratio:g}")
        group = str(metadata["original_filename"])
    except (ValueError, LookupError, TypeError, ArithmeticError) as error:
        raise TextsrError(f"{json_path} is not a DocLayNet page: {error!r}.") from error
    return SourceItem(image_path.name, group, image_path, text=text, image_kind="sharp", aspect_ratio=aspect_ratio)
