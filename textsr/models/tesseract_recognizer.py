"""Tesseract's LSTM line recognizer as a differentiable PyTorch module.

The names of submodule attributes are state-dict keys, which checkpoints store.
"""

import re
import unicodedata

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.ocr.tesseract.traineddata import Layer, parse_lstm_model

_ACTIVATIONS = {"Tanh": nn.Tanh, "Relu": nn.ReLU, "Logistic": nn.Sigmoid, "Linear": nn.Identity, "Softmax": nn.Identity}
# Unicode bidirectional classes, reduced to left-to-right (L), right-to-left (R) and number (N).
_BIDI_GROUPS = {"L": "L", "R": "R", "AL": "R", "EN": "N", "AN": "N"}


class TesseractRecognizer(nn.Module):
    """Maps lines of shape (N, `height`, W), with black at -1 and white at 1, to logits of shape (N, frames, classes).

    The weights come from `language_file`, the bytes of a `.traineddata` file, and are initially frozen.
    """

    def __init__(self, language_file: bytes) -> None:
        super().__init__()
        model = parse_lstm_model(language_file)
        self.height = model.network.children[0].sizes[1]
        self.blank_index = model.blank
        self._codes = model.codes
        self._unichar_pattern = re.compile("|".join(map(re.escape, sorted(model.codes, key=len, reverse=True))))
        *feature_layers, classifier = model.network.children
        self.body = _TesseractLayer(Layer("Series", children=feature_layers))
        self.classifier = _TesseractLayer(classifier)
        self.requires_grad_(False)

    def extract_features(self, lines: Tensor, width_fractions: Tensor | None = None) -> Tensor:
        """Return the classifier's input for `lines`, of shape (N, frames, features)."""
        if width_fractions is None:
            width_fractions = lines.new_ones(len(lines))
        features: Tensor = self.body(lines[..., None], width_fractions)[:, 0]
        return features

    def forward(self, lines: Tensor, width_fractions: Tensor | None = None) -> Tensor:
        """Return the logits for `lines`.

        `width_fractions` is the fraction of the width that each line occupies. A right-to-left LSTM starts there,
        because a long run of padding would corrupt its state.
        """
        logits: Tensor = self.classifier(self.extract_features(lines, width_fractions), width_fractions)
        return logits

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text`, or None if it is empty or the language lacks one of its characters."""
        unichars = self._unichar_pattern.findall(text)  # in Indic scripts, a unichar may be several code points
        if not text or "".join(unichars) != text:
            return None
        return [code for unichar in _to_visual_order(unichars) for code in self._codes[unichar]]

    def get_weight_matrices(self) -> list[NDArray[np.float32]]:
        """Return the weight matrices in the language file's order and layout, with the bias as the last column."""
        matrices = []
        for module in self.modules():
            if isinstance(module, nn.Linear):
                matrices.append(torch.column_stack([module.weight, module.bias]))
            elif isinstance(module, nn.LSTM):
                input_weight, hidden_weight, input_bias, hidden_bias = module.parameters()
                gates = torch.column_stack([input_weight, hidden_weight, input_bias + hidden_bias])
                input_gate, forget_gate, cell_gate, output_gate = gates.chunk(4)
                matrices += [cell_gate, input_gate, forget_gate, output_gate]
        return [matrix.detach().cpu().numpy() for matrix in matrices]


def _to_visual_order(unichars: list[str]) -> list[str]:
    """Reorder `unichars` from left to right, the direction in which the recognizer always scans.

    A right-to-left line (Arabic, Hebrew) is reversed, except within its numbers and Latin words.
    """
    groups = "".join(_BIDI_GROUPS.get(unicodedata.bidirectional(unichar[0]), " ") for unichar in unichars)
    if groups.count("R") <= groups.count("L"):
        return unichars
    runs = [unichars[match.start() : match.end()] for match in re.finditer(r"[LN](?:[LN ]*[LN])?|.", groups)]
    return [unichar for run in reversed(runs) for unichar in run]


class _TesseractLayer(nn.Module):
    """One layer of Tesseract's network. Its input and output have the layout (N, y, x, depth)."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.kind, self.sizes = layer.kind, layer.sizes
        self.parts = nn.ModuleList(map(_TesseractLayer, layer.children))
        self.weighted: nn.Module | None = None
        if layer.matrices:
            self.weighted = _build_dense_layer(layer) if layer.kind in _ACTIVATIONS else _LstmLayer(layer)

    def forward(self, x: Tensor, width_fractions: Tensor) -> Tensor:
        match self.kind:
            case _ if self.weighted:
                x = self.weighted(x)
            case "Input" | "Series":
                for child in self.parts:
                    x = child(x, width_fractions)
            case "Convolve":  # im2col only, in x-major order; the dense layer that follows holds the weights
                radius_x, radius_y = self.sizes
                padded = F.pad(x, (0, 0, radius_x, radius_x, radius_y, radius_y))
                height, width = x.shape[1:3]
                shifted = [
                    padded[:, top : top + height, left : left + width]
                    for left in range(2 * radius_x + 1)
                    for top in range(2 * radius_y + 1)
                ]
                x = torch.cat(shifted, -1)
            case "Maxpool":
                x = F.max_pool2d(x.permute(0, 3, 1, 2), self.sizes[::-1]).permute(0, 2, 3, 1)
            case "XYTranspose":
                x = self.parts[0](x.transpose(1, 2), torch.ones_like(width_fractions)).transpose(1, 2)
            case "TTBReversed":
                x = self.parts[0](x.flip(1), width_fractions).flip(1)
            case "RTLReversed":  # reverses each line within its own width, so that the padding stays last
                frame_count = x.shape[2]
                lengths = (width_fractions[:, None] * frame_count).round().long()
                order = ((lengths - 1 - torch.arange(frame_count, device=x.device)) % frame_count)[:, None, :, None]
                x = self.parts[0](x.take_along_dim(order, 2), width_fractions).take_along_dim(order, 2)
            case _:  # parallel layers
                x = torch.cat([child(x, width_fractions) for child in self.parts], -1)
        return x


def _build_dense_layer(layer: Layer) -> nn.Module:
    matrix = torch.from_numpy(layer.matrices[0])
    linear = nn.Linear(matrix.shape[1] - 1, matrix.shape[0])
    linear.load_state_dict({"weight": matrix[:, :-1], "bias": matrix[:, -1]})
    return nn.Sequential(linear, _ACTIVATIONS[layer.kind]())


class _LstmLayer(nn.Module):
    def __init__(self, layer: Layer) -> None:
        super().__init__()
        cell_gate, input_gate, forget_gate, output_gate = map(torch.from_numpy, layer.matrices)
        gates = torch.cat([input_gate, forget_gate, cell_gate, output_gate])
        hidden_size = len(cell_gate)
        input_size = gates.shape[1] - hidden_size - 1
        self.returns_last_state = layer.kind == "SummLSTM"
        self.lstm = nn.LSTM(input_size, hidden_size, batch_first=True)
        self.lstm.load_state_dict(
            {
                "weight_ih_l0": gates[:, :input_size],
                "weight_hh_l0": gates[:, input_size:-1],
                "bias_ih_l0": gates[:, -1],
                "bias_hh_l0": torch.zeros(4 * hidden_size),
            }
        )

    def forward(self, x: Tensor) -> Tensor:
        states: Tensor = self.lstm(x.flatten(0, 1))[0]
        return torch.unflatten(states[:, -1:] if self.returns_last_state else states, 0, x.shape[:2])
