"""A complete trainable engine in one file: a small convolutional CTC recognizer for lines of digits.

Use it as `--engine toy_recognizer:ToyEngine`. It has no pretrained weights, so it reads nothing until it is trained.
"""

import numpy as np
import torch
from safetensors.torch import load, save
from torch import nn

from textsr.ocr.registry import EngineSpec
from textsr.training.line_batches import crop_with_jitter, get_aspect_ratio, resize_line, to_gray_tensor
from textsr.training.recognizers.protocol import RecognizerBatch, TrainableRecognizer, TrialKindSpec

ALPHABET = "0123456789"
BLANK_INDEX = len(ALPHABET)
LINE_HEIGHT_PX = 16


class ToyNetwork(nn.Module):
    """Maps lines of shape (N, 16, W) in 0..1 to logits of shape (N, W / 2, classes)."""

    def __init__(self, weights):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 5, padding=2),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(16, 48, (LINE_HEIGHT_PX // 2, 5), padding=(0, 2)),
            nn.ReLU(),
            nn.Conv2d(48, len(ALPHABET) + 1, 1),
        )
        if weights:
            self.load_state_dict(load(weights))

    def forward(self, lines):
        return self.layers(1 - lines[:, None])[:, :, 0].transpose(1, 2)


class ToyRecognizer(TrainableRecognizer):
    trial_kinds = (TrialKindSpec("toy"),)
    blank_index = BLANK_INDEX

    def __init__(self, config):
        self.module = ToyNetwork(config.weights)
        self._device = config.device

    @classmethod
    def suggest_params(cls, trial, kind, ranges):
        learning_rate = trial.suggest_float("toy_rate", 3e-3, 3e-2, log=True)
        return {"recogniser_rate": learning_rate, "batch": 24, "rendered": 0}  # synthetic lines are mostly letters

    @classmethod
    def get_initial_params(cls, kind, word_error):
        return {"toy_rate": 1e-2, "augmentation": 0.1}

    def encode_text(self, text):
        return [ALPHABET.index(character) for character in text] if set(text) <= set(ALPHABET) else None

    def prepare_batch(self, images, lines, rng):
        width = round(LINE_HEIGHT_PX * np.mean([get_aspect_ratio(line) for line in lines]))
        crops = [crop_with_jitter(image, line, rng) for image, line in zip(images, lines, strict=True)]
        inputs = [resize_line(to_gray_tensor(crop, self._device), LINE_HEIGHT_PX, width) for crop in crops]
        return RecognizerBatch(torch.stack(inputs), torch.ones(len(lines)))

    def compute_logits(self, batch):
        return self.module(batch.inputs)

    def export_weights(self):
        return save(self.module.state_dict())


class ToyEngine:
    spec = EngineSpec("toy", display_name="Toy", needs_enhancer=False)
    trainable_recognizer = ToyRecognizer

    def __init__(self, settings, weights, thread_count):
        self._network = ToyNetwork(weights["toy"]) if "toy" in weights else None

    @torch.no_grad()
    def read(self, image, layout):
        if self._network is None:
            return ""
        width = max(2, round(LINE_HEIGHT_PX * image.shape[1] / image.shape[0]))
        line = resize_line(to_gray_tensor(image, torch.device("cpu")), LINE_HEIGHT_PX, width)
        class_indices = self._network(line[None])[0].argmax(-1).unique_consecutive().tolist()
        return "".join(ALPHABET[index] for index in class_indices if index != BLANK_INDEX)
