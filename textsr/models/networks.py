"""The super-resolution networks.

The names of submodule attributes are state-dict keys, which exported ONNX files and checkpoints store. Renaming one
makes those files unloadable.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.models.interpolation import KERNEL_RADIUS_PX, Interpolation
from textsr.models.settings import Compact, Lanczos, Srgan, UNet, Vdsr


class Network(nn.Module):
    """Maps (N, C, H, W) in 0..1 to logits or residuals at the output size.

    `SuperResolutionModel` pads the input, converts the output to an image and crops it.

    Attributes:
        receptive_radius: The radius of the receptive field, in pixels of the network's input.
        size_multiple: The input's height and width must be multiples of this.
        takes_upscaled_input: Whether the input is the bicubic upscaling instead of the low-resolution image.
        predicts_residual: Whether the output for the faithful target is a residual over the bicubic upscaling.
    """

    receptive_radius: int
    size_multiple = 1
    takes_upscaled_input = False
    predicts_residual = True


class _ResidualBlock(nn.Module):
    """Two convolutions without biases, each of which would cost a pass over memory for no measurable gain."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.second(F.relu_(self.first(x)))
        return residual.add_(x)


def _build_blocks(width: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(*(_ResidualBlock(width) for _ in range(block_count)))


def _build_subpixel_layer(width: int, scale: int, channels: int) -> nn.Sequential:
    """Build a zero-initialized sub-pixel convolution, so that an untrained faithful model equals bicubic upscaling."""
    convolution = nn.Conv2d(width, channels * scale**2, 3, padding=1)
    for parameter in convolution.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(convolution, nn.PixelShuffle(scale))


def _build_upsampler(input_width: int, output_width: int) -> nn.Sequential:
    # Unlike a transposed convolution, this pair stays in ONNX Runtime's fast blocked (NCHWc) layout.
    return nn.Sequential(nn.Conv2d(input_width, output_width, 1, bias=False), nn.Upsample(scale_factor=2))


class CompactNetwork(Network):
    """The network that `Compact` describes."""

    def __init__(self, settings: Compact, scale: int, channels: int) -> None:
        super().__init__()
        self.head = nn.Conv2d(channels, settings.width, 5, padding=2)
        self.body = _build_blocks(settings.width, settings.blocks)
        self.tail = _build_subpixel_layer(settings.width, scale, channels)
        self.receptive_radius = 3 + 2 * settings.blocks

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.tail(self.body(self.head(2 * x - 1)))
        return output


class UNetwork(Network):
    """The network that `UNet` describes. Its input is the image and its local contrast normalization."""

    size_multiple = 4
    _NORMALIZATION_RADIUS_PX = 7  # a local window, not the whole image, so that tiling does not change the output

    def __init__(self, settings: UNet, scale: int, channels: int) -> None:
        super().__init__()
        fine_width, middle_width, coarse_width = settings.widths
        block_counts = settings.blocks
        self.head = nn.Conv2d(2 * channels, fine_width, 5, padding=2)
        self.fine_in = _build_blocks(fine_width, block_counts[0])
        self.middle_in = nn.Sequential(
            nn.Conv2d(fine_width, middle_width, 2, 2, bias=False), _build_blocks(middle_width, block_counts[1])
        )
        self.coarse = nn.Sequential(
            nn.Conv2d(middle_width, coarse_width, 2, 2, bias=False),
            _build_blocks(coarse_width, block_counts[2]),
            _build_upsampler(coarse_width, middle_width),
        )
        self.middle_out = nn.Sequential(
            _build_blocks(middle_width, block_counts[3]), _build_upsampler(middle_width, fine_width)
        )
        self.fine_out = _build_blocks(fine_width, block_counts[4])
        self.tail = _build_subpixel_layer(fine_width, scale, channels)
        strides = (1, 2, 4, 2, 1)
        block_radius = 2 * sum(count * stride for count, stride in zip(block_counts, strides, strict=True))
        self.receptive_radius = self._NORMALIZATION_RADIUS_PX + 6 + block_radius

    def _compute_local_mean(self, x: Tensor) -> Tensor:
        radius = self._NORMALIZATION_RADIUS_PX
        window = 2 * radius + 1
        x = F.avg_pool2d(x, (1, window), 1, (0, radius), count_include_pad=False)
        return F.avg_pool2d(x, (window, 1), 1, (radius, 0), count_include_pad=False)

    def forward(self, x: Tensor) -> Tensor:
        x = 2 * x - 1
        mean = self._compute_local_mean(x)
        std = (self._compute_local_mean(x * x) - mean * mean + 0.002).sqrt()
        fine = self.fine_in(self.head(torch.cat([x, (x - mean) / std], 1)))
        middle = self.middle_in(fine)
        output: Tensor = self.tail(self.fine_out(fine + self.middle_out(middle + self.coarse(middle))))
        return output


class VdsrNetwork(Network):
    """The network that `Vdsr` describes."""

    takes_upscaled_input = True

    def __init__(self, settings: Vdsr, scale: int, channels: int) -> None:
        super().__init__()
        widths = [channels, *[settings.width] * (settings.layers - 1), channels]
        *hidden_layers, self.tail = (nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in pairwise(widths))
        self.body = nn.Sequential(*(module for layer in hidden_layers for module in (layer, nn.ReLU(inplace=True))))
        for layer in (*hidden_layers, self.tail):
            assert layer.bias is not None
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
        self.receptive_radius = settings.layers

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.tail(self.body(x))
        return output


class _SkipConnection(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = x + super().forward(x)  # type: ignore[no-untyped-call]
        return output


class SrganNetwork(Network):
    """The network that `Srgan` describes."""

    def __init__(self, settings: Srgan, scale: int, channels: int) -> None:
        super().__init__()
        width = settings.width

        def build_conv_norm() -> list[nn.Module]:
            return [nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)]

        def build_2x_upsampler() -> nn.Module:
            return nn.Sequential(nn.Conv2d(width, 4 * width, 3, padding=1), nn.PixelShuffle(2), nn.PReLU())

        self.head = nn.Sequential(nn.Conv2d(channels, width, 9, padding=4), nn.PReLU())
        blocks = [_SkipConnection(*build_conv_norm(), nn.PReLU(), *build_conv_norm()) for _ in range(settings.blocks)]
        self.body = _SkipConnection(*blocks, *build_conv_norm())
        self.enlarge = nn.Sequential(*(build_2x_upsampler() for _ in range(int(math.log2(scale)))))
        self.tail = nn.Conv2d(width, channels, settings.last_kernel, padding="same")
        self.predicts_residual = settings.residual
        if self.predicts_residual:
            for parameter in self.tail.parameters():
                nn.init.zeros_(parameter)
        self.receptive_radius = 9 + 2 * settings.blocks

    def forward(self, x: Tensor) -> Tensor:
        # `SuperResolutionModel` applies a sigmoid, and sigmoid(2z) equals the papers' tanh(z) mapped to 0..1.
        output: Tensor = 2 * self.tail(self.enlarge(self.body(self.head(2 * x - 1))))
        return output


class LanczosNetwork(Network):
    """Lanczos upscaling, expressed as a residual over bicubic upscaling."""

    receptive_radius = KERNEL_RADIUS_PX

    def __init__(self, settings: Lanczos, scale: int, channels: int) -> None:
        super().__init__()
        self.lanczos = Interpolation(scale, channels, "lanczos")
        self.bicubic = Interpolation(scale, channels)

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self.lanczos(x) - self.bicubic(x)
        return residual


NETWORKS: dict[str, type[Network]] = {
    "compact": CompactNetwork,
    "unet": UNetwork,
    "vdsr": VdsrNetwork,
    "srgan": SrganNetwork,
    "lanczos": LanczosNetwork,
}
