"""Settings for importing a source and for rendering synthetic text."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from textsr.imaging.transforms import Layout
from textsr.settings import Settings

DEFAULT_MAX_SCORED_SAMPLES: dict[Layout, int] = {"line": 1000, "page": 8}


class DataSettings(Settings):
    """The `[data]` section: how a source is converted to a dataset.

    Attributes:
        scale: The ratio of HR to LR size. By default, that of the image pairs, or one that suits the text size.
        images: Whether unpaired images are high-resolution ("sharp"), low-resolution ("low") or classified one by one.
        layout: Whether each image is a line or a page. By default, each is classified.
        group_by: A regular expression. Images whose names give the same match belong to one document.
        reduce: The factor by which HR images are downscaled. By default `scale` if that is set, and otherwise the
            factor that gives each image an x-height of about 3.6 pixels.
        dpi: The resolution to which HR images are downscaled, as an alternative to `reduce`.
        jpeg: The JPEG quality at which downscaled images are compressed.
        stretch_back: Whether to upscale held-out LR images to their HR size again, as the GAN paper's test does.
        validation_count: The number of validation images. By default, a fifth of the training data.
        most_scored: The maximum number of images per split that a search scores. By default, 1,000 lines or 8 pages.
        corrections: A directory of corrected labels: the `--out` of `textsr review`, or an import's `review`.
        character_map: Replacements in the labels, such as `{"ſ" = "s"}`. A key may have several characters.
        seed: The random seed of the split.
    """

    scale: Literal[2, 4] | None = None
    images: Literal["auto", "sharp", "low"] = "auto"
    layout: Literal["auto"] | Layout = "auto"
    group_by: str | None = None
    reduce: float | None = Field(default=None, ge=1, le=32)
    dpi: float | None = Field(default=None, ge=10, le=1200)
    jpeg: int | None = Field(default=None, ge=1, le=100)
    stretch_back: bool = False
    validation_count: PositiveInt | None = None
    most_scored: PositiveInt | None = None
    corrections: Path | None = None
    character_map: dict[str, str] = {}
    seed: int = Field(default=0, ge=0)

    @field_validator("group_by")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from error
        return pattern

    @field_validator("character_map")
    @classmethod
    def _validate_character_map(cls, character_map: dict[str, str]) -> dict[str, str]:
        if "" in character_map:
            raise ValueError("a key is empty")
        return character_map

    @model_validator(mode="after")
    def _validate_downscaling(self) -> Self:
        if self.reduce and self.dpi:
            raise ValueError("set reduce or dpi, not both")
        return self

    def compute_split_digest(self) -> str:
        """Return a hash of the settings that affect the split."""
        settings = DataSettings(group_by=self.group_by, validation_count=self.validation_count, seed=self.seed)
        return settings.compute_digest()

    def get_max_scored_samples(self, layout: Layout) -> int:
        """Return `most_scored`, or its default for `layout`."""
        return self.most_scored or DEFAULT_MAX_SCORED_SAMPLES[layout]


class RenderSettings(Settings):
    """The `[render]` section: the fonts and the words of synthetic text.

    Attributes:
        fonts: Font files or directories. By default, the DejaVu and STIX fonts that Matplotlib installs.
        corpus: Text files. By default, the English sentences in PyTorch's source files.
    """

    fonts: tuple[Path, ...] = ()
    corpus: tuple[Path, ...] = ()
