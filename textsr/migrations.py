"""Compatibility with the files that earlier releases stored.

Every function takes and returns plain values, and every dict uses the stored keys. This module imports nothing from
textsr, so any package can call it.
"""

import hashlib
import re
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

Passage = tuple[int, int, int]  # error count, reference length, document index

# An engine's name is hashed into cache keys, so it keeps the import path that its class had when it was released.
MOVED_ENGINE_CLASSES = {"textsr.ocr.rapid_package:RapidOcrPackage": "textsr.ocr.rapidocr.baseline:RapidOcrPackage"}


def get_reimport_overrides(dataset_info: Mapping[str, Any], data_settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to `data_settings` that reproduce the dataset that `dataset_info` describes.

    Format 1 treated all images of a source as one kind, and downscaled high-resolution ones by a single factor. It
    recorded both decisions only in its description, `dataset_info["source"]`. Later formats need no change.
    """
    if dataset_info["format"] > 1 or data_settings["dpi"] or data_settings["reduce"]:
        return {}
    description = dataset_info["source"]
    if factor_match := re.search(r"reduced ([\d.]+)x", description):
        return {"reduce": float(factor_match[1])}
    if data_settings["images"] == "auto" and description.endswith("low-resolution images"):
        return {"images": "low"}
    return {}


def has_degraded_held_out_lines(dataset_info: Mapping[str, Any]) -> bool:
    """Return whether the import degraded its held-out lines after pseudo-labeling them, which format 1 never did."""
    return bool(dataset_info["read_from_low"] and dataset_info["format"] > 1)


def get_hr_flags(columns: Mapping[str, list[Any]], has_any_hr_image: Callable[[], bool]) -> list[bool]:
    """Return the `has_high` column of a dataset, deriving it if `columns` come from format 1.

    In format 1 either every row has a high-resolution image or none has, so `has_any_hr_image` may test a single row.
    """
    if "has_high" in columns:
        return columns["has_high"]
    return [has_any_hr_image()] * len(columns["split"])


def get_line_boxes(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the `lines` column of a dataset row. Format 1 stored no line boxes."""
    return list(row.get("lines", ()))


def hash_format_1_settings(settings_json: str) -> str:
    """Return the digest with which a format-1 source key begins, from the JSON of the non-default data settings."""
    return hashlib.sha256(settings_json.encode()).hexdigest()[:8]


def get_format_1_id_and_group(
    item_id: str, group: str, file_name: str, archive_root: str, split_names: Container[str]
) -> tuple[str, str]:
    """Return the id and the group that format 1 gave to an image in a directory source.

    Format 1 kept the top-level directory of a zip archive in each id. If all images had a parent directory in common,
    it made each file a group of its own.

    Args:
        item_id: The current id: a relative path, followed by a page number if the file has several pages.
        group: The current group. It has two or more components, apart from split directories, if the images have a
            parent directory in common.
        file_name: The name of the image file.
        archive_root: The top-level directory of the archive, if the current id omits it; otherwise "".
        split_names: The lowercase directory names that denote a split.
    """
    old_id = f"{archive_root}/{item_id}" if archive_root else item_id
    group_depth = sum(component.lower() not in split_names for component in group.split("/"))
    if archive_root or group_depth > 1:
        return old_id, (PurePosixPath(old_id).parent / file_name).with_suffix("").as_posix()
    return old_id, group


def get_format_1_review_name(sample_id: str) -> str:
    """Return the stem of a sample's review files in format 1, which depended on `sample_id` but not on the pixels."""
    return hashlib.sha256(sample_id.encode()).hexdigest()[:10]


def build_format_1_reader_spec(baseline_spec: Mapping[str, Any], enhancer_key: str) -> dict[str, Any]:
    """Return the reader spec of a format-1 candidate, whose file is an enhancer for the workspace's engine.

    Args:
        baseline_spec: The spec of that engine's pretrained reader.
        enhancer_key: The key of the candidate's file.
    """
    primary_branch, *secondary_branches = baseline_spec["voices"]
    enhanced_branch = {**primary_branch, "view": {"enhancer": enhancer_key}}
    return {**baseline_spec, "voices": (enhanced_branch, *secondary_branches)}


def get_comparable_passages(scores: Sequence[Mapping[str, Any]]) -> list[Sequence[Passage]]:
    """Return the passages of each score, in a unit that all of `scores` share.

    A format-1 score has only per-image `errors` and `lengths`. If `scores` include one, each image of every score
    counts as one passage and one document.
    """
    if all(score["passages"] for score in scores):
        return [score["passages"] for score in scores]
    return [list(zip(score["errors"], score["lengths"], range(len(score["errors"])), strict=True)) for score in scores]
