"""VGG19 as a frozen feature extractor, for the perceptual loss of the GANs."""

from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from textsr.errors import TextsrError

HUB_REPOSITORY = "timm/vgg19.tv_in1k"
_STAGES = [(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)]  # (width, convolution count)


class Vgg19Features(nn.Module):
    """Maps (N, 1 or 3, H, W) in 0..1 to the activations of the last convolution."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 3
        for width, convolution_count in _STAGES:
            for _ in range(convolution_count):
                layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
                channels = width
            layers.append(nn.MaxPool2d(2))
        self.features = nn.Sequential(*layers[:-1])
        # The ImageNet channel statistics.
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406])[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225])[:, None, None], persistent=False)

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Load the safetensors file at `path`. Raise `TextsrError` if it does not contain VGG19's weights."""
        network = cls()
        try:
            network.load_state_dict(
                {name: value for name, value in load_file(path).items() if name.startswith("features.")}
            )
        except (OSError, RuntimeError, SafetensorError) as error:
            raise TextsrError(f"{path} does not contain VGG19's weights in the layout of {HUB_REPOSITORY}.") from error
        return network.requires_grad_(False).eval()

    def forward(self, image: Tensor) -> Tensor:
        features: Tensor = self.features((image - self.mean) / self.std)
        return features


def download_vgg19_weights() -> Path:
    """Return the path of VGG19's weights in the Hugging Face cache, downloading them if they are missing."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_REPOSITORY, "model.safetensors"))
    except Exception as error:  # the client's exceptions have no common base class
        raise TextsrError(
            f"VGG19's weights could not be fetched from huggingface.co/{HUB_REPOSITORY}; give the file with "
            "--vgg19 (gan.vgg19 in a script), or use --features recogniser."
        ) from error


def resolve_vgg19_weights(path: Path | None) -> Path:
    """Validate the weights at `path`, or download them if it is None, and return the file's absolute path.

    Raises:
        TextsrError: The download failed, or the file does not contain VGG19's weights.
    """
    path = path or download_vgg19_weights()
    Vgg19Features.from_file(path)
    return path.absolute()
