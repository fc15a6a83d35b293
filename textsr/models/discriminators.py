"""The discriminators of SRGAN and of the document-restoration GAN."""

import math
from typing import Literal

from torch import Tensor, nn

DiscriminatorKind = Literal["document", "srgan"]

# Each entry is (output channels, kernel size, stride).
_CONVOLUTIONS: dict[DiscriminatorKind, list[tuple[int, int, int]]] = {
    "document": [
        (128, 3, 1),
        (128, 3, 1),
        (256, 3, 2),
        (512, 5, 2),
        (1024, 7, 2),
        (2048, 1, 1),
        (1024, 3, 2),
        (128, 1, 1),
    ],
    "srgan": [(64, 3, 1), (64, 3, 2), (128, 3, 1), (128, 3, 2), (256, 3, 1), (256, 3, 2), (512, 3, 1), (512, 3, 2)],
}
_SRGAN_HIDDEN_FEATURES = 1024


class Discriminator(nn.Module):
    """Maps (N, C, H, W) in 0..1 to one logit per image, which is positive for a real image.

    Args:
        kind: The paper whose architecture is used.
        width_divisor: Divides the width of every layer.
        channels: The channel count of the input.
        image_size: The height and width of the input.
    """

    def __init__(self, kind: DiscriminatorKind, width_divisor: int, channels: int, image_size: tuple[int, int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        height, width = image_size
        for index, (full_channels, kernel_size, stride) in enumerate(_CONVOLUTIONS[kind]):
            output_channels = max(4, full_channels // width_divisor)
            layers.append(nn.Conv2d(channels, output_channels, kernel_size, stride, kernel_size // 2))
            if index > 0:
                layers.append(nn.BatchNorm2d(output_channels))
            layers.append(nn.LeakyReLU(0.2))
            channels, height, width = output_channels, math.ceil(height / stride), math.ceil(width / stride)
        feature_count = channels * height * width
        layers.append(nn.Flatten())
        if kind == "srgan":
            hidden_count = _SRGAN_HIDDEN_FEATURES // width_divisor
            layers += [nn.Linear(feature_count, hidden_count), nn.LeakyReLU(0.2)]
            feature_count = hidden_count
        self.layers = nn.Sequential(*layers, nn.Linear(feature_count, 1))

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.layers(2 * image - 1)
        return logits
