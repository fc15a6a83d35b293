"""Serialization of recognized lines for the caches of a workspace. No format uses pickle."""

import io
import json
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from textsr.ocr.ctc import CtcPosteriors
from textsr.ocr.text import Line, Token

_CLASS_SET_FIELDS = ("characters", "classes", "supplementary_characters")  # shared by the lines of one recognizer
_ARRAY_FIELDS = ("class_indices", "probabilities")


def _to_json(value: object) -> str:
    def convert_value(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else sorted(item)

    return json.dumps(value, default=convert_value)


def _get_fields(instance: Any, excluded_names: Sequence[str]) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance) if field.name not in excluded_names}


def _build_line(values: dict[str, Any], posteriors: CtcPosteriors | None = None) -> Line:
    converted: dict[str, Any] = {
        "tokens": tuple(Token(text, tuple(box), *rest) for text, box, *rest in values["tokens"]),
        "corners": np.array(values["corners"]),
        "baseline": values["baseline"] and np.array(values["baseline"]),
    }
    return Line(**values | converted, posteriors=posteriors)


def encode_layout(lines: Sequence[Line]) -> str:
    """Return `lines` as JSON, without their posteriors."""
    return _to_json([_get_fields(line, ["posteriors"]) for line in lines])


def decode_layout(content: str) -> list[Line]:
    """Parse a result of `encode_layout`."""
    return [_build_line(values) for values in json.loads(content)]


def encode_lines(lines_by_image: Sequence[Sequence[Line]]) -> bytes:
    """Return an NPZ file of the lines of several images, with their posteriors."""
    class_sets: dict[int, dict[str, Any]] = {}
    arrays: dict[str, Any] = {}

    def describe_posteriors(posteriors: CtcPosteriors) -> dict[str, Any]:
        class_set_id, array_prefix = id(posteriors.characters), str(len(arrays))
        class_sets[class_set_id] = {name: getattr(posteriors, name) for name in _CLASS_SET_FIELDS}
        arrays.update({f"{array_prefix} {name}": getattr(posteriors, name) for name in _ARRAY_FIELDS})
        values = _get_fields(posteriors, [*_CLASS_SET_FIELDS, *_ARRAY_FIELDS])
        return {"class_set": str(class_set_id), "array_prefix": array_prefix, "values": values}

    images = [
        [
            (_get_fields(line, ["posteriors"]), line.posteriors and describe_posteriors(line.posteriors))
            for line in lines
        ]
        for lines in lines_by_image
    ]
    index = _to_json({"class_sets": class_sets, "images": images})
    buffer = io.BytesIO()
    np.savez(buffer, index=np.frombuffer(index.encode(), np.uint8), **arrays)
    return buffer.getvalue()


def decode_lines(content: bytes) -> list[list[Line]]:
    """Parse a result of `encode_lines`. Lines that shared a class set object share one again."""
    with np.load(io.BytesIO(content)) as arrays:
        index = json.loads(arrays["index"].tobytes())
        for class_set in index["class_sets"].values():
            class_set["supplementary_characters"] = frozenset(class_set["supplementary_characters"])

        def build_posteriors(entry: dict[str, Any]) -> CtcPosteriors:
            array_values = {name: arrays[f"{entry['array_prefix']} {name}"] for name in _ARRAY_FIELDS}
            return CtcPosteriors(**array_values, **index["class_sets"][entry["class_set"]], **entry["values"])

        return [
            [_build_line(values, entry and build_posteriors(entry)) for values, entry in lines]
            for lines in index["images"]
        ]
