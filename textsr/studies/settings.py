"""The `[space]` settings: the choices and ranges that Optuna samples from."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, field_validator

from textsr.models.settings import Padding, Target
from textsr.settings import Settings
from textsr.training.settings import Weighting

# The two trial kinds that belong to no recognizer. Each trainable recognizer defines its own kinds.
ENHANCER_KIND = "enhancer"  # trains an enhancer with the CTC loss of the primary engine's recognizer
PIXELS_KIND = "pixels"  # trains an enhancer on high-resolution images and synthetic text
SCRATCH = "scratch"  # the entry of `starts` for random initial weights
RANGE_SETTINGS = (
    "prior_weight",
    "rate",
    "tuning_rate",
    "textsr_rate",
    "rapidocr_rate",
    "tesseract_rate",
    "recogniser",
    "stroke",
    "margin",
)

_StrokePx = Annotated[float, Field(ge=-1, le=1)]  # the bounds of `LossSettings.stroke`
_PriorWeight = Annotated[float, Field(ge=0, le=10)]  # the bounds of `DecoderSpec.prior_weight`
_MarginPx = Annotated[int, Field(ge=0, le=200)]  # the bounds of `ModelSettings.margin`


class SpaceSettings(Settings):
    """The search space of a tuning study. Each range is a (minimum, maximum) pair."""

    # The kinds of trial to run.
    kinds: tuple[str, ...] = Field(
        default=("rapidocr", "textsr", "enhancer", "together", "tesseract", "pixels"), min_length=1
    )
    # An enhancer's initial weights: "scratch", a bundled model's name, or the path of an exported network.
    starts: tuple[str, ...] = Field(default=("fast", "default", "scratch"), min_length=1)
    # The architectures for trials from scratch.
    networks: tuple[Literal["compact", "unet", "vdsr"], ...] = Field(default=("compact", "unet", "vdsr"), min_length=1)
    # The values of `ModelSettings.target` for trials from scratch.
    targets: tuple[Target, ...] = Field(default=("clean", "faithful"), min_length=1)
    # The values of `LossSettings.weighting`.
    weightings: tuple[Weighting, ...] = Field(default=("none", "sqrt", "linear", "square"), min_length=1)
    # The values of `ModelSettings.padding` for trials from scratch.
    paddings: tuple[Padding, ...] = Field(default=("duplicate", "recursive", "none"), min_length=1)
    rate: tuple[PositiveFloat, PositiveFloat] = (5e-4, 5e-3)  # the learning rate from scratch
    tuning_rate: tuple[PositiveFloat, PositiveFloat] = (2e-5, 6e-4)  # the learning rate from a trained enhancer
    # The learning rate of RapidOCR's recognizer, relative to each layer's typical weight.
    rapidocr_rate: tuple[PositiveFloat, PositiveFloat] = (5e-4, 6e-3)
    textsr_rate: tuple[PositiveFloat, PositiveFloat] = (2e-4, 8e-4)  # the learning rate of textsr's recognizer
    tesseract_rate: tuple[PositiveFloat, PositiveFloat] = (4e-4, 4e-3)  # the learning rate of Tesseract's recognizer
    prior_weight: tuple[_PriorWeight, _PriorWeight] = (0.6, 1.6)  # the weight of the word prior
    recogniser: tuple[NonNegativeFloat, NonNegativeFloat] = (0, 0.05)  # the weight of the recognizer loss
    stroke: tuple[_StrokePx, _StrokePx] = (-0.4, 0.8)  # output pixels added to each side of a clean stroke
    margin: tuple[_MarginPx, _MarginPx] = (4, 32)  # output pixels around a line
    sampler: Literal["tpe", "random"] = "tpe"  # the Optuna sampler: Tree-structured Parzen Estimator, or random search
    early_stopping: bool = True  # whether successive halving stops the least accurate trials

    @field_validator(*RANGE_SETTINGS)
    @classmethod
    def _check_range_order(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        minimum, maximum = bounds
        if minimum > maximum:
            raise ValueError(f"the minimum {minimum:g} exceeds the maximum {maximum:g}; write [minimum, maximum]")
        return bounds
