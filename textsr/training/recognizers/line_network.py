"""The `TrainableRecognizer` of the engine textsr. The search driver imports it, so only its methods import PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from textsr.imaging.transforms import to_high_contrast_gray
from textsr.ocr.ctc import BLANK_INDEX
from textsr.ocr.line_network.languages import get_language_index
from textsr.ocr.line_network.model_io import INPUT_HEIGHT_PX, POSITION_WIDTH_PX, PRETRAINED_MODEL_PATH, find_text_rows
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

_SYNTHETIC_FRACTION = 0.03  # more synthetic text slows the adaptation to a collection
_WIDTH_JITTER = 0.22  # about the range of an ensemble's widened and narrowed views
_TRAINABLE_FRACTIONS = (0.5, 0.75, 1.0)  # from the sequence blocks, from the backbone's last stage, or all layers


def _trim_margins(image: Pixels | Tensor, line: TrainingLine) -> tuple[Pixels | Tensor, TrainingLine]:
    """Return `image`, which shows `line` at an integer scale, and `line` without the rows that the engine trims."""
    from textsr.data.line_extraction import LINE_PADDING_PX

    rows = find_text_rows(line.gray_pixels[LINE_PADDING_PX:-LINE_PADDING_PX, LINE_PADDING_PX:-LINE_PADDING_PX])
    top, bottom, scale = rows.start, rows.stop + 2 * LINE_PADDING_PX, len(image) // len(line.pixels)
    trimmed_line = replace(line, pixels=line.pixels[top:bottom], gray_pixels=line.gray_pixels[top:bottom])
    return image[scale * top : scale * bottom], trimmed_line


class TrainableLineNetwork(TrainableRecognizer):
    """Fine-tunes some or all layers of textsr's recognizer, and exports the whole network as ONNX."""

    trial_kinds = (TrialKindSpec("textsr", duration_fraction=1),)
    cudnn_mode = "off"  # planning the convolutions for a new batch shape takes cuDNN as long as several steps
    blank_index = BLANK_INDEX

    def __init__(self, config: RecognizerConfig) -> None:
        from textsr.export.line_network_onnx import import_line_network
        from textsr.models.line_network_tuning import SplitLineNetwork, add_classes

        self._device = config.device
        network, classes, self._languages = import_line_network(config.weights or PRETRAINED_MODEL_PATH.read_bytes())
        self._classes = add_classes(network, classes, config.required_characters)
        self._class_indices = {character: index for index, character in enumerate(self._classes)}
        self._network = network.to(config.device)
        language_index = get_language_index(config.lang, self._languages)
        self._split_network = SplitLineNetwork(network, config.settings.depth, language_index)
        self.module = self._split_network.trainable_layers

    @classmethod
    def suggest_params(cls, trial: BaseTrial, kind: TrialKindSpec, ranges: Mapping[str, Any]) -> dict[str, Any]:
        """Sample the learning rate and the trainable fraction of the layers."""
        return {
            "recogniser_rate": trial.suggest_float("textsr_rate", *ranges["textsr_rate"], log=True),
            "depth": trial.suggest_categorical("textsr_depth", _TRAINABLE_FRACTIONS),
            "averaging": DEFAULT_AVERAGING,
            "rendered": _SYNTHETIC_FRACTION,
        }

    @classmethod
    def get_initial_params(cls, kind: TrialKindSpec, word_error: float | None) -> dict[str, Any]:
        """Return the parameters of the first trial, which do not depend on `word_error`."""
        return {"textsr_rate": 4e-4, "textsr_depth": 1.0, "augmentation": 0.5, "view": "plain"}

    @classmethod
    def average_weights(cls, weights: Sequence[bytes]) -> bytes | None:
        """Return the mean of `weights`, or None if their classes or sizes differ."""
        from textsr.export.weight_averaging import average_line_networks

        return average_line_networks(weights)

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text`, or None if a character has no class."""
        if not self._class_indices.keys() >= set(text):
            return None
        return [self._class_indices[character] for character in text]

    def prepare_batch(
        self, images: Sequence[Pixels | Tensor], lines: Sequence[TrainingLine], rng: np.random.Generator
    ) -> RecognizerBatch:
        """Trim and crop `images`, stretch them to one width, standardize them, and run the frozen layers."""
        import torch

        from textsr.models.line_network import standardize_lines
        from textsr.training.line_batches import crop_with_jitter, resize_line, sample_batch_width, to_gray_tensor

        trimmed_pairs = [_trim_margins(image, line) for image, line in zip(images, lines, strict=True)]
        trimmed_lines = [line for _, line in trimmed_pairs]
        width = sample_batch_width(trimmed_lines, INPUT_HEIGHT_PX, POSITION_WIDTH_PX, rng, _WIDTH_JITTER)
        resized_crops = []
        for image, line in trimmed_pairs:
            crop = crop_with_jitter(image, line, rng)
            if not isinstance(crop, torch.Tensor):
                crop = to_gray_tensor(to_high_contrast_gray(crop), self._device)
            resized_crops.append(resize_line(crop, INPUT_HEIGHT_PX, width))
        inputs = standardize_lines(torch.stack(resized_crops)[:, None], torch.tensor(width, device=self._device))
        return RecognizerBatch(self._split_network.run_frozen_layers(inputs), torch.ones(len(lines)))

    def compute_logits(self, batch: RecognizerBatch) -> Tensor:
        """Return the logits for `batch`, computed in mixed precision."""
        from textsr.training.device import enable_autocast

        with enable_autocast(self._device):
            return self._split_network.compute_logits(batch.inputs)

    def export_weights(self) -> bytes:
        """Return the quantized ONNX model with the current weights."""
        from textsr.export.line_network_onnx import export_line_network

        return export_line_network(copy.deepcopy(self._network).cpu(), self._classes, self._languages)
