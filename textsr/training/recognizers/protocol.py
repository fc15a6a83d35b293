"""The interface through which a search fine-tunes an engine's line recognizer with the CTC loss.

The search driver imports this module and the built-in implementations, so they import PyTorch only inside methods.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

from textsr.errors import TextsrError
from textsr.ocr.registry import get_engine_spec

if TYPE_CHECKING:
    import numpy as np
    import torch
    from optuna.trial import BaseTrial
    from torch import Tensor, nn

    from textsr.data.line_extraction import TrainingLine
    from textsr.imaging.transforms import Pixels
    from textsr.training.settings import LineSettings

# How GPU kernels are selected for each new input shape: by timing them, by cuDNN's heuristics, or without cuDNN.
CudnnMode = Literal["benchmark", "heuristic", "off"]
DEFAULT_AVERAGING = 0.1  # the value of `LineSettings.averaging` that built-in recognizers suggest


@dataclass(frozen=True)
class TrialKindSpec:
    """A kind of trial that fine-tunes a recognizer.

    Attributes:
        name: The entry in `[space] kinds`, and the value of the Optuna parameter `kind`.
        trains_enhancer: Whether the enhancer in front of the recognizer is trained jointly with it.
        duration_fraction: The trial's duration as a fraction of a full-length trial.
    """

    name: str
    trains_enhancer: bool = False
    duration_fraction: float = 0.5


@dataclass(frozen=True)
class RecognizerConfig:
    """The arguments from which a trial creates its recognizer.

    Attributes:
        settings: The trial's settings.
        lang: The reader's languages, such as `"eng+deu"`.
        device: The training device. The trainer moves the recognizer's `module` to it.
        weights: An earlier result of `export_weights` to continue from, or None for the pretrained weights.
        language_file: The pretrained `.traineddata` file of the first language, if it is available.
        required_characters: Characters that are frequent in the labels. The recognizer may add classes for them.
    """

    settings: LineSettings
    lang: str
    device: torch.device
    weights: bytes | None = None
    language_file: bytes | None = None
    required_characters: str = ""


class RecognizerBatch(NamedTuple):
    """The input of a recognizer's trainable layers for N lines.

    Attributes:
        inputs: A tensor whose first dimension is N. The rest of its layout is the recognizer's choice.
        width_fractions: Shape (N,). The fraction of the width that each line occupies; the rest is right padding.
    """

    inputs: Tensor
    width_fractions: Tensor


class TrainableRecognizer(Protocol):
    """A CTC line recognizer in PyTorch. The class defines the search space, and an instance serves one trial.

    Attributes:
        trial_kinds: The kinds of trial that fine-tune this recognizer.
        cudnn_mode: The kernel selection on a GPU. Most batches have a new width, so `"benchmark"` is rarely faster.
        module: Holds the trainable parameters. The trainer optimizes and checkpoints it.
        blank_index: The class index of the CTC blank.
    """

    trial_kinds: ClassVar[tuple[TrialKindSpec, ...]]
    cudnn_mode: ClassVar[CudnnMode] = "heuristic"
    module: nn.Module
    blank_index: int

    def __init__(self, config: RecognizerConfig) -> None:
        """Load `config.weights`, or the pretrained weights if that is None."""

    @classmethod
    def suggest_params(cls, trial: BaseTrial, kind: TrialKindSpec, ranges: Mapping[str, Any]) -> dict[str, Any]:
        """Sample the recognizer's hyperparameters from the Optuna `trial`.

        The search itself samples `afresh`, `augmentation`, `view` and the enhancer's `tuning_rate` and `anchor`.

        Args:
            trial: The Optuna trial.
            kind: One of `trial_kinds`.
            ranges: The `[space]` settings, by key.

        Returns:
            Fields of `LineSettings`, including `recogniser_rate`.
        """
        ...

    @classmethod
    def get_initial_params(cls, kind: TrialKindSpec, word_error: float | None) -> dict[str, Any]:
        """Return the Optuna parameters of the first trial of `kind`. Optuna samples any that are omitted.

        Args:
            kind: One of `trial_kinds`.
            word_error: The best validation word error rate so far, in percent, or None if nothing is scored yet.
        """
        ...

    @classmethod
    def average_weights(cls, weights: Sequence[bytes]) -> bytes | None:
        """Return the mean of `weights`, results of `export_weights` with a common start, or None if unsupported."""
        return None

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text`, or None if a character has no class."""
        ...

    def prepare_batch(
        self, images: Sequence[Pixels | Tensor], lines: Sequence[TrainingLine], rng: np.random.Generator
    ) -> RecognizerBatch:
        """Preprocess `images` as the engine does at inference, and apply any frozen layers.

        Args:
            images: One image per line, at an integer multiple of the size of `line.pixels`, including its context
                margin. Each is a uint8 array, or an enhancer's output as an (H, W) tensor in 0..1. Gradients must
                flow through a tensor.
            lines: The lines that `images` show.
            rng: The only permitted source of randomness, so that a resumed trial gets the same batches.
        """
        ...

    def compute_logits(self, batch: RecognizerBatch) -> Tensor:
        """Run the forward pass on `batch`, and return logits of shape (N, frames, classes)."""
        ...

    def export_weights(self) -> bytes:
        """Serialize the weights in the format that both the engine and `RecognizerConfig.weights` accept."""
        ...


def get_recognizer_class(engine: str) -> type[TrainableRecognizer]:
    """Return the trainable recognizer of `engine`.

    Raises:
        TextsrError: `engine` is unknown or has no trainable recognizer.
    """
    reference = get_engine_spec(engine).trainable_recognizer
    if reference is None:
        raise TextsrError(f"The engine '{engine}' has no trainable recognizer.")
    recognizer_class: type[TrainableRecognizer] = (
        pkgutil.resolve_name(reference) if isinstance(reference, str) else reference
    )
    return recognizer_class


class EngineTrialKind(NamedTuple):
    """A kind of trial, with the engine and the recognizer class that define it."""

    engine: str
    recognizer_class: type[TrainableRecognizer]
    spec: TrialKindSpec


def collect_trial_kinds(engines: Iterable[str]) -> dict[str, EngineTrialKind]:
    """Return the trial kinds of the trainable engines among `engines`, by kind name."""
    trial_kinds = {}
    for engine in engines:
        if get_engine_spec(engine).is_trainable:
            recognizer_class = get_recognizer_class(engine)
            for spec in recognizer_class.trial_kinds:
                trial_kinds[spec.name] = EngineTrialKind(engine, recognizer_class, spec)
    return trial_kinds
