"""The `TrainableRecognizer` of Tesseract. The search driver imports it, so only its methods import PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from textsr.ocr.tesseract.traineddata import add_characters, replace_weight_matrices
from textsr.training.recognizers.protocol import RecognizerBatch, RecognizerConfig, TrainableRecognizer, TrialKindSpec

if TYPE_CHECKING:
    import numpy as np
    from optuna.trial import BaseTrial
    from torch import Tensor

    from textsr.data.line_extraction import TrainingLine
    from textsr.imaging.transforms import Pixels
    from textsr.models.tesseract_recognizer import TesseractRecognizer


class TrainableTesseract(TrainableRecognizer):
    """Fine-tunes all layers of Tesseract's LSTM recognizer, and exports them as a `.traineddata` file."""

    trial_kinds = (TrialKindSpec("tesseract"), TrialKindSpec("together", trains_enhancer=True))
    cudnn_mode = "heuristic"  # cuDNN's LSTM saves more time than planning each new batch shape costs
    module: TesseractRecognizer

    def __init__(self, config: RecognizerConfig) -> None:
        from textsr.models.tesseract_recognizer import TesseractRecognizer

        self._device = config.device
        self._language_file = add_characters(config.weights or config.language_file or b"", config.required_characters)
        self.module = TesseractRecognizer(self._language_file)
        self.blank_index = self.module.blank_index

    @classmethod
    def suggest_params(cls, trial: BaseTrial, kind: TrialKindSpec, ranges: Mapping[str, Any]) -> dict[str, Any]:
        """Sample the learning rate. Behind a frozen enhancer, batches are larger and each is used twice."""
        fields = {"recogniser_rate": trial.suggest_float("tesseract_rate", *ranges["tesseract_rate"], log=True)}
        return fields if kind.trains_enhancer else fields | {"batch": 90, "replays": 2}

    @classmethod
    def get_initial_params(cls, kind: TrialKindSpec, word_error: float | None) -> dict[str, Any]:
        """Return the parameters of the first trial of `kind`, which do not depend on `word_error`."""
        params = {"tesseract_rate": 1.5e-3, "augmentation": 0.5}
        return params | {"tuning_rate": 1e-4, "anchor": 2.0} if kind.trains_enhancer else params

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text` in visual order, or None if a character has no class."""
        return self.module.encode_text(text)

    def prepare_batch(
        self, images: Sequence[Pixels | Tensor], lines: Sequence[TrainingLine], rng: np.random.Generator
    ) -> RecognizerBatch:
        """Apply Tesseract's line preprocessing to `images`, and pad them to one width."""
        from textsr.training.line_batches import to_gray_tensor
        from textsr.training.recognizers.tesseract_inputs import prepare_tesseract_batch

        tensors = [to_gray_tensor(image, self._device) for image in images]
        return prepare_tesseract_batch(tensors, lines, self.module.height, rng)

    def compute_logits(self, batch: RecognizerBatch) -> Tensor:
        """Return the logits for `batch`, computed in float32."""
        logits: Tensor = self.module(batch.inputs, batch.width_fractions)
        return logits

    def export_weights(self) -> bytes:
        """Return the language file with the current weights."""
        return replace_weight_matrices(self._language_file, self.module.get_weight_matrices())
