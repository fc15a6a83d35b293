"""The network of textsr's own recognizer: fully convolutional, with a CTC output, for low-resolution lines."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.ocr.line_network.model_io import FRAMES_PER_POSITION, INPUT_HEIGHT_PX, MIN_DEVIATION, POSITION_WIDTH_PX


def _build_convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False), nn.BatchNorm2d(out_channels))


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.conv2 = _build_convolution(channels, channels), _build_convolution(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.conv2(F.relu(self.conv1(features))))


class SequenceBlock(nn.Module):
    """A gated depthwise convolution over positions, then a feed-forward layer, on (line, position, dimension)."""

    def __init__(self, dimension: int, kernel_size: int = 9, expansion: int = 3) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(dimension), nn.LayerNorm(dimension)
        self.expand, self.project = nn.Linear(dimension, 2 * dimension), nn.Linear(dimension, dimension)
        self.depthwise = nn.Conv2d(dimension, dimension, (1, kernel_size), padding="same", groups=dimension)
        self.up, self.down = nn.Linear(dimension, expansion * dimension), nn.Linear(expansion * dimension, dimension)

    def forward(self, features: Tensor, mask: Tensor | None) -> Tensor:
        values, gates = self.expand(self.norm1(features)).chunk(2, -1)
        values = values if mask is None else values * mask
        values = self.depthwise(values[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        features = features + self.project(values * F.silu(gates))
        output: Tensor = features + self.down(F.gelu(self.up(self.norm2(features))))
        return output


class LineNetwork(nn.Module):
    def __init__(self, class_count: int, language_count: int, channels: int, dimension: int, depth: int) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(1, channels, 4, 2, 1),
            nn.ReLU(),
            _build_convolution(channels, 2 * channels, 2),
            nn.ReLU(),
            ResidualBlock(2 * channels),
            _build_convolution(2 * channels, 4 * channels, 2),
            nn.ReLU(),
            ResidualBlock(4 * channels),
        )
        self.embed = nn.Linear(4 * channels * INPUT_HEIGHT_PX // POSITION_WIDTH_PX, dimension)
        self.language = nn.Embedding(language_count, dimension)
        nn.init.normal_(self.language.weight, std=0.05)
        self.blocks = nn.ModuleList(SequenceBlock(dimension) for _ in range(depth))
        self.norm, self.split = nn.LayerNorm(dimension), nn.Linear(dimension, dimension)
        self.head = nn.Linear(dimension // FRAMES_PER_POSITION, class_count)

    @classmethod
    def from_shapes(cls, state: Mapping[str, Tensor]) -> Self:
        """Build a randomly initialized network with the sizes that `state` implies."""
        depth = 1 + max(int(name.split(".")[1]) for name in state if name.startswith("blocks."))
        sizes = (len(state[name]) for name in ("head.bias", "language.weight", "backbone.0.bias", "embed.bias"))
        return cls(*sizes, depth=depth)  # type: ignore[misc]

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor]) -> Self:
        network = cls.from_shapes(state)
        network.load_state_dict(state)
        return network

    def embed_features(self, features: Tensor, languages: Tensor) -> Tensor:
        """Turn the backbone's `features` into a sequence, (line, position, dimension)."""
        sequence: Tensor = self.embed(features.permute(0, 3, 2, 1).flatten(2)) + self.language(languages)[:, None]
        return sequence

    def classify_frames(self, sequence: Tensor) -> Tensor:
        logits: Tensor = self.head(
            self.split(self.norm(sequence)).unflatten(2, (FRAMES_PER_POSITION, -1)).flatten(1, 2)
        )
        return logits

    def forward(self, images: Tensor, languages: Tensor, position_counts: Tensor) -> tuple[Tensor, Tensor]:
        """Return the final logits, (line, frame, class), and those of the middle block for an intermediate CTC loss.

        Args:
            images: (line, 1, INPUT_HEIGHT_PX, width), from `standardize_lines`.
            languages: (line,) indices of the language hint.
            position_counts: (line,) positions that are not padding.
        """
        sequence = middle = self.embed_features(self.backbone(images), languages)
        mask = (torch.arange(sequence.shape[1], device=images.device) < position_counts[:, None])[..., None]
        for index, block in enumerate(self.blocks):
            if index == len(self.blocks) // 2:
                middle = sequence
            sequence = block(sequence, mask)
        return self.classify_frames(sequence), self.classify_frames(middle)


def standardize_lines(images: Tensor, widths: Tensor) -> Tensor:
    """Give the first `widths` columns of each image (in 0..1) zero mean and about unit variance, and zero the rest."""
    widths = widths.view(-1, 1, 1, 1)
    is_inside = torch.arange(images.shape[3], device=images.device) < widths
    area = widths * images.shape[2]
    centered = (images - (images * is_inside).sum((2, 3), keepdim=True) / area) * is_inside
    return centered / ((centered.square().sum((2, 3), keepdim=True) / area).sqrt() + MIN_DEVIATION)
