"""The settings of a training run. This module does not import PyTorch.

The field names are documented, and are stored in trial records and as MLflow parameters.
"""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from textsr.data.settings import RenderSettings
from textsr.models.settings import ModelSettings
from textsr.settings import Settings

Weighting = Literal["none", "sqrt", "linear", "square"]


class LossSettings(Settings):
    """The loss of an enhancer that is trained on image pairs."""

    pixel: Literal["mse", "l1", "cross_entropy"] = "mse"  # the per-pixel loss; cross_entropy needs a clean target
    weighting: Weighting = "none"  # the function f in Zhang et al.'s per-pixel weight f(Sobel magnitude)
    recogniser: NonNegativeFloat = 0.0  # weight of the CTC loss through Tesseract's recognizer
    stroke: float = Field(default=0.0, ge=-1, le=1)  # output pixels added to each side of a clean target's strokes


class OptimiserSettings(Settings):
    """The optimizer, its learning-rate schedule and its gradient clipping."""

    kind: Literal["muon", "adam", "sgd"] = "muon"  # the optimization algorithm
    rate: PositiveFloat = 2e-3  # peak learning rate
    # linear: warmup, then linear decay to 0. quarters: divided by 10 after each quarter of the run.
    schedule: Literal["linear", "quarters", "constant"] = "linear"
    weight_decay: NonNegativeFloat = 0.02  # the weight decay coefficient
    clip: PositiveFloat = 1.0  # maximum gradient norm
    adaptive_clip: bool = False  # VDSR's adjustable clipping: `clip` is divided by the current learning rate


class PatchSettings(Settings):
    """The patches cropped from the dataset's image pairs. Sizes are (height, width) in network input pixels."""

    batch: PositiveInt = 8  # patches per step
    size: tuple[PositiveInt, PositiveInt] = (24, 48)  # the size of a patch
    stride: tuple[PositiveInt, PositiveInt] = (1, 2)  # the spacing of the positions at which patches are cropped
    padded: bool = True  # whether patches are cropped from the image as it is padded at inference
    variants: int = Field(default=0, ge=0, le=64)  # augmented pairs per high-resolution image, for long runs


class RenderedSettings(RenderSettings):
    """The synthetic training data."""

    share: float = Field(default=0.0, ge=0, le=1)  # fraction of steps that are synthetic; the rest use the dataset
    lines: float = Field(default=0.3, ge=0, le=1)  # fraction of synthetic steps on lines; the rest use page regions
    pixels: int = Field(default=24_576, ge=1024)  # low-resolution pixels per batch


class GanSettings(Settings):
    """The adversarial phase, which follows a phase with only the pixel loss."""

    begins: float = Field(default=0.5, ge=0, lt=1)  # fraction of the run at which the phase starts
    rate: PositiveFloat = 1e-4  # learning rate of the generator and the discriminator
    rounds: PositiveInt = 1  # schedule cycles; the learning rate is divided by 10 for the last 30 % of each
    adversarial: NonNegativeFloat = 1e-3  # weight of the adversarial loss
    discriminator: Literal["document", "srgan"] = "document"  # the discriminator's architecture
    narrowing: PositiveInt = 1  # divisor of the discriminator's widths
    features: Literal["vgg19", "recogniser", "none"] = "vgg19"  # feature extractor of the perceptual loss
    feature_weight: NonNegativeFloat = 2e-6  # weight of the perceptual loss
    vgg19: Path | None = None  # a safetensors file; if None, the trainer downloads the weights from Hugging Face


class TrainSettings(Settings):
    """The training of an enhancer with a pixel loss."""

    model: ModelSettings = ModelSettings()
    start_from: str | None = None  # initial weights: a bundled model's name or an exported file
    teacher: str | None = None  # for distillation: the model whose output replaces the target
    loss: LossSettings = LossSettings()
    optimiser: OptimiserSettings = OptimiserSettings()
    patches: PatchSettings = PatchSettings()
    rendered: RenderedSettings = RenderedSettings()
    gan: GanSettings | None = None
    seed: int = Field(default=0, ge=0)  # the random seed

    @model_validator(mode="after")
    def _check_compatibility(self) -> Self:
        if self.loss.pixel == "cross_entropy" and self.model.target != "clean":
            raise ValueError('loss.pixel = "cross_entropy" requires model.target = "clean"')
        if self.gan and self.rendered.share:
            raise ValueError("a GAN trains only on the dataset's pairs, so rendered.share must be 0")
        return self

    @property
    def needs_recognizer(self) -> bool:
        """Whether a loss term runs Tesseract's recognizer."""
        return self.loss.recogniser > 0 or (self.gan is not None and self.gan.features == "recogniser")


class LineSettings(Settings):
    """Training on labeled lines with the CTC loss. A component whose learning rate is 0 is frozen."""

    engine: str = Field(min_length=1)  # the engine whose trainable recognizer computes the loss
    start_from: str | None = None  # the model that provides the initial enhancer and fine-tuned recognizer, if any
    enhancer_rate: NonNegativeFloat = 0  # the enhancer's learning rate
    recogniser_rate: NonNegativeFloat = 0  # the recognizer's learning rate
    depth: float = Field(default=0.28, gt=0, le=1)  # trainable fraction of the layers, if the recognizer freezes any
    replays: PositiveInt = 1  # steps per new batch; above 1 when preparing a batch costs more than a step
    # the exported weights are a moving average over this fraction of the steps so far; 0 exports the last weights
    averaging: float = Field(default=0, ge=0, le=1, exclude_if=lambda value: not value)
    anchor: NonNegativeFloat = 2.0  # weight of the consistency loss, which keeps an enhancer near its initial output
    augmentation: float = Field(default=0.5, ge=0, le=1)  # augmentation strength
    rendered: float = Field(default=0.1, ge=0, lt=1)  # synthetic fraction of the text, against forgetting digits
    batch: PositiveInt = 60  # total width of a step's lines, in line heights
    seed: int = Field(default=0, ge=0)  # the random seed

    @model_validator(mode="after")
    def _check_learning_rates(self) -> Self:
        if not (self.enhancer_rate or self.recogniser_rate):
            raise ValueError("enhancer_rate or recogniser_rate must be positive")
        return self


class TrainingDuration(Settings):
    """The length of a run: in `steps`, which is reproducible, or in `seconds`, which fits a time budget."""

    steps: PositiveInt | None = None
    seconds: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_unit(self) -> Self:
        if (self.steps is None) == (self.seconds is None):
            raise ValueError("exactly one of steps and seconds must be set")
        return self

    def get_progress(self, steps: int, seconds: float) -> float:
        """Return the fraction of the run that is complete after `steps` steps and `seconds` of training."""
        return steps / self.steps if self.steps else seconds / (self.seconds or 1)
