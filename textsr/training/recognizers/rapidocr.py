"""The `TrainableRecognizer` of RapidOCR. The search driver imports it, so only its methods import PyTorch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from textsr.ocr.rapidocr.model_io import FRAME_WIDTH_PX, INPUT_HEIGHT_PX, prepare_line_input
from textsr.ocr.rapidocr.onnx_graph import RecognizerGraph, load_pretrained_graph
from textsr.training.recognizers.protocol import (
    DEFAULT_AVERAGING,
    RecognizerBatch,
    RecognizerConfig,
    TrainableRecognizer,
    TrialKindSpec,
)

if TYPE_CHECKING:
    import numpy as np
    from optuna.trial import BaseTrial
    from torch import Tensor

    from textsr.data.line_extraction import TrainingLine
    from textsr.imaging.transforms import Pixels
    from textsr.models.rapidocr_recognizer import RapidOcrRecognizer

_TRAINABLE_FRACTIONS = (0.28, 0.45, 1.0)  # of the layers: from the last two blocks, from the last four, or all
# Training all layers is slower and forgets more. It is better only above this word error rate.
_FULL_TRAINING_WORD_ERROR_PERCENT = 40


def _load_graph(config: RecognizerConfig) -> RecognizerGraph:
    """Load the initial graph. Fine-tuned weights get the pretrained column of each required class that they lack."""
    if not config.weights:
        return load_pretrained_graph(config.lang, extra_characters=config.required_characters)
    graph = RecognizerGraph(config.weights)
    if missing := sorted(set(config.required_characters) - set(graph.classes)):
        pretrained = load_pretrained_graph(config.lang, extra_characters="".join(missing))
        graph.select_classes([*graph.classes[1:], *missing])
        columns, pretrained_columns = ([it.classes.index(label) for label in missing] for it in (graph, pretrained))
        for name in graph.classifier_weight_names:
            graph.arrays[name][..., columns] = pretrained.arrays[name][..., pretrained_columns]
    return graph


class TrainableRapidOcr(TrainableRecognizer):
    """Fine-tunes the last layers of RapidOCR's recognizer, and exports the whole graph as ONNX."""

    trial_kinds = (TrialKindSpec("rapidocr", duration_fraction=1),)
    cudnn_mode = "off"  # planning the convolutions for a new batch shape takes cuDNN as long as several steps
    module: RapidOcrRecognizer

    def __init__(self, config: RecognizerConfig) -> None:
        from textsr.models.rapidocr_recognizer import RapidOcrRecognizer

        self._device = config.device
        graph = _load_graph(config)
        # An enhancer's gradient passes through every layer, so none can run in ONNX Runtime.
        self.module = RapidOcrRecognizer(graph, 1 if config.settings.enhancer_rate else config.settings.depth)
        self.blank_index = self.module.blank_index

    @classmethod
    def suggest_params(cls, trial: BaseTrial, kind: TrialKindSpec, ranges: Mapping[str, Any]) -> dict[str, Any]:
        """Sample the learning rate and the trainable fraction of the layers."""
        return {
            "recogniser_rate": trial.suggest_float("rapidocr_rate", *ranges["rapidocr_rate"], log=True),
            "depth": trial.suggest_categorical("depth", _TRAINABLE_FRACTIONS),
            "averaging": DEFAULT_AVERAGING,
        }

    @classmethod
    def get_initial_params(cls, kind: TrialKindSpec, word_error: float | None) -> dict[str, Any]:
        """Return the parameters of the first trial, which trains all layers only if `word_error` is high."""
        params = {"rapidocr_rate": 2e-3, "depth": 0.28, "augmentation": 0.5, "view": "plain"}
        if word_error is not None and word_error > _FULL_TRAINING_WORD_ERROR_PERCENT:
            params |= {"rapidocr_rate": 1e-3, "depth": 1.0}
        return params

    @classmethod
    def average_weights(cls, weights: Sequence[bytes]) -> bytes | None:
        """Return the mean of `weights`, or None if their classes or sizes differ."""
        from textsr.export.weight_averaging import average_rapidocr_graphs

        return average_rapidocr_graphs(weights)

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text`, or None if a character has no class."""
        return self.module.encode_text(text)

    def prepare_batch(
        self, images: Sequence[Pixels | Tensor], lines: Sequence[TrainingLine], rng: np.random.Generator
    ) -> RecognizerBatch:
        """Crop `images`, stretch them to one width, and run the frozen layers."""
        import torch

        from textsr.training.line_batches import crop_with_jitter, resize_line, sample_batch_width

        width = sample_batch_width(lines, INPUT_HEIGHT_PX, FRAME_WIDTH_PX, rng)
        inputs = []
        for image, line in zip(images, lines, strict=True):
            crop = crop_with_jitter(image, line, rng)
            if isinstance(crop, torch.Tensor):
                inputs.append(2 * resize_line(crop, INPUT_HEIGHT_PX, width).expand(1, 3, -1, -1) - 1)
            else:
                inputs.append(torch.from_numpy(prepare_line_input(crop, width)))
        return RecognizerBatch(self.module.run_frozen_layers(torch.cat(inputs)), torch.ones(len(lines)))

    def compute_logits(self, batch: RecognizerBatch) -> Tensor:
        """Return the logits for `batch`, computed in mixed precision."""
        from textsr.training.device import enable_autocast

        with enable_autocast(self._device):
            logits: Tensor = self.module(batch.inputs)
        return logits

    def export_weights(self) -> bytes:
        """Return the ONNX model with the current weights."""
        return self.module.to_bytes()
