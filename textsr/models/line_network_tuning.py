"""Preparing a `LineNetwork` for fine-tuning: new classes, and the split into frozen and trainable layers."""

import unicodedata
from collections.abc import Container, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.models.line_network import LineNetwork
from textsr.ocr.line_network.model_io import POSITION_WIDTH_PX

_NEW_CLASS_PENALTY_NATS = 2.0  # below its base character's logit, so that adding a class changes no prediction
_BASE_CHARACTERS_BY_CATEGORY = {"Pd": "-", "Pi": '"', "Pf": '"', "Ps": "(", "Pe": ")"}
_PADDING_POSITIONS = 3  # of zeros after a line in the backbone, as in the exported graph
_BACKBONE_SPLIT_INDICES = (0, 4, 5, 7, 8)  # before and after each residual block


def find_base_character(character: str, classes: Container[str]) -> str | None:
    """Return the member of `classes` that `character` is a variant of, such as "r" for "ꝛ", or None."""
    candidates = [unicodedata.normalize("NFKD", character)[0], character.swapcase()]
    words = unicodedata.name(character, "").split()
    for word_count in range(len(words) - 1, 1, -1):  # a variant's name extends that of its base
        try:
            candidates.append(unicodedata.lookup(" ".join(words[:word_count])))
        except KeyError:
            continue
    candidates += _BASE_CHARACTERS_BY_CATEGORY.get(unicodedata.category(character), "")
    return next((candidate for candidate in candidates if candidate in classes and candidate != " "), None)


@torch.no_grad()
def add_classes(network: LineNetwork, classes: Sequence[str], characters: str) -> list[str]:
    """Append a class to `network` for each of `characters` that its `classes` lack, and return all its classes.

    A new class starts from its base character, or from the mean of the characters' classes if it has none.
    """
    indices = {character: index for index, character in enumerate(classes)}
    new_characters = sorted(set(characters) - indices.keys())
    base_characters = [find_base_character(character, indices) for character in new_characters]
    base_indices = [indices[base] if base else -1 for base in base_characters]  # -1 selects the mean
    is_character = torch.tensor([bool(character.strip()) for character in classes])
    head = network.head
    weight, bias = (
        torch.cat([rows, rows[is_character].mean(0, keepdim=True)])[base_indices] for rows in (head.weight, head.bias)
    )
    head.weight = nn.Parameter(torch.cat([head.weight, weight]))
    head.bias = nn.Parameter(torch.cat([head.bias, bias - _NEW_CLASS_PENALTY_NATS]))
    head.out_features = len(head.bias)
    return [*classes, *new_characters]


class SplitLineNetwork:
    """Runs `network` in two parts, on lines of equal width.

    Args:
        network: In evaluation mode. Its frozen layers get `requires_grad` off.
        trainable_fraction: 0.5 trains everything after the backbone. The range below 0.5 is divided evenly among the
            sequence blocks, and the range above it among the backbone's stages.
        language_index: The language hint, whose embedding is always frozen.

    Attributes:
        trainable_layers: A container of the trainable submodules of `network`.
    """

    def __init__(self, network: LineNetwork, trainable_fraction: float, language_index: int) -> None:
        self._network, self._language_index = network.requires_grad_(False), language_index
        layers = [*network.backbone, network.embed, *network.blocks]
        if trainable_fraction >= 0.5:
            stage_index = round((2 - 2 * trainable_fraction) * (len(_BACKBONE_SPLIT_INDICES) - 1))
            split_index = _BACKBONE_SPLIT_INDICES[stage_index]
        else:
            split_index = len(layers) - round(2 * trainable_fraction * len(network.blocks))
        self._frozen_layers, self._later_layers = layers[:split_index], layers[split_index:]
        self.trainable_layers = nn.ModuleList([*self._later_layers, network.norm, network.split, network.head])

    def run_frozen_layers(self, images: Tensor) -> Tensor:
        """Return the input of the trainable layers for the standardized `images`, (line, 1, height, width)."""
        return self._run_layers(self._frozen_layers, F.pad(images, (0, _PADDING_POSITIONS * POSITION_WIDTH_PX)))

    def compute_logits(self, features: Tensor) -> Tensor:
        """Return the logits, (line, frame, class), for `features`, a result of `run_frozen_layers`."""
        return self._network.classify_frames(self._run_layers(self._later_layers, features))

    def _run_layers(self, layers: Sequence[nn.Module], features: Tensor) -> Tensor:
        network = self._network
        for layer in layers:
            if layer is network.embed:
                language = torch.tensor([self._language_index], device=features.device)
                features = network.embed_features(features[..., :-_PADDING_POSITIONS], language)
            elif features.ndim == 4:
                features = layer(features.contiguous(memory_format=torch.channels_last))
            else:
                features = layer(features, None)
        return features
