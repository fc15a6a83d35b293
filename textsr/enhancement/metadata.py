"""The metadata of an exported enhancer. Each field is one entry of the ONNX metadata."""

import json
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, ValidationError

from textsr.errors import TextsrError
from textsr.imaging.transforms import Layout
from textsr.settings import Settings

FORMAT_VERSION = 1
INPUT_NAME, OUTPUT_NAME = "image", "enhanced"
Polarity = Literal["as_input", "dark_on_light"]


class EnsembleMember(Settings):
    """One network of an ensemble."""

    name: str
    weight: float = 1.0
    model: dict[str, Any]  # its settings, unparsed, so that inference does not need the training code


class EnhancerMetadata(Settings):
    """What inference needs to know about an enhancer's graph. A field's alias, or else its name, is a stored key."""

    textsr_format: int = FORMAT_VERSION
    scale: Literal[2, 4]
    channels: Literal[1, 3]
    polarity: Polarity
    margin: int = Field(ge=0, le=200)  # in pixels, around an enhanced line
    # The receptive radius in input pixels, and so the overlap of tiles.
    receptive_radius: int = Field(ge=0, le=1000, alias="reach")
    cost: int  # multiply-adds per input pixel
    members: tuple[EnsembleMember, ...]
    # Clean pages of legible text bypass the network.
    skips_clean_pages: bool = Field(default=False, alias="spares_clean_pages")
    # On a noisy page, the weight with which the interpolated input is mixed into the text that the network outputs.
    noisy_page_input_weight: float = Field(default=0, ge=0, le=1)
    lanczos_scale: int | None = Field(default=None, ge=1, le=8)  # every image is interpolated, to this scale
    # A line whose output is light on dark is inverted.
    normalizes_line_polarity: bool = Field(default=False, alias="flip_lines")
    layout: Layout | None = None  # of the dataset that it was selected on; None for a general model
    engine: dict[str, Any] = {}
    scores: dict[str, float] = {}
    dataset_fingerprint: str | None = Field(default=None, alias="dataset")  # of the same dataset

    def to_onnx_properties(self) -> dict[str, str]:
        """Return each field as a JSON string, by name."""
        return {name: json.dumps(value) for name, value in self.model_dump(mode="json").items()}

    @classmethod
    def from_onnx_properties(cls, metadata: Mapping[str, str], source: str) -> "EnhancerMetadata":
        """Parse the ONNX `metadata` of the file named `source`. Raise `TextsrError` if it is not valid."""
        if "textsr_format" not in metadata:
            raise TextsrError(f"{source} is an ONNX file, but not one that textsr exported.")
        try:
            if int(metadata["textsr_format"]) > FORMAT_VERSION:
                raise TextsrError(f"{source} has model format {metadata['textsr_format']}; upgrade textsr to use it.")
            keys = (field.alias or name for name, field in cls.model_fields.items())
            return cls.model_validate({key: json.loads(metadata[key]) for key in keys if key in metadata})
        except (ValueError, ValidationError) as error:
            raise TextsrError(f"{source} is damaged: its metadata cannot be read.") from error


def read_metadata(model_bytes: bytes, source: str = "The model") -> EnhancerMetadata:
    """Read the metadata of `model_bytes`, named `source` in errors. Opening a session takes 100 times as long."""
    import onnx
    from google.protobuf.message import DecodeError

    try:
        entries = onnx.load_from_string(model_bytes).metadata_props
    except DecodeError as error:
        raise TextsrError(f"{source} is damaged, or is not an ONNX model.") from error
    return EnhancerMetadata.from_onnx_properties({entry.key: entry.value for entry in entries}, source)
