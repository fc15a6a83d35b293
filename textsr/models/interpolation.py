"""Bicubic and Lanczos upscaling as fixed convolutions.

PyTorch's bicubic interpolation uses the coefficient a = -0.75, whereas Pillow, MATLAB and the papers use a = -0.5.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.data.synthetic.image_ops import evaluate_cubic_kernel, evaluate_lanczos_kernel

KERNEL_RADIUS_PX = 3
_KERNELS = {"bicubic": evaluate_cubic_kernel, "lanczos": evaluate_lanczos_kernel}


class Interpolation(nn.Module):
    """A polyphase filter that upscales (N, `channels`, H, W) by `scale`."""

    taps: Tensor

    def __init__(self, scale: int, channels: int, kernel: Literal["bicubic", "lanczos"] = "bicubic") -> None:
        super().__init__()
        self.scale, self.channels = scale, channels
        phases = (torch.arange(scale)[:, None] + 0.5) / scale - 0.5
        distances = (torch.arange(-KERNEL_RADIUS_PX, KERNEL_RADIUS_PX + 1) - phases).abs()
        taps_1d = _KERNELS[kernel](distances)
        taps_1d = taps_1d / taps_1d.sum(1, keepdim=True)
        taps = torch.einsum("ay,bx->abyx", taps_1d, taps_1d).flatten(0, 1)[:, None]
        self.register_buffer("taps", taps.repeat(channels, 1, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        padded = F.pad(image, (KERNEL_RADIUS_PX,) * 4, mode="replicate")
        return F.pixel_shuffle(F.conv2d(padded, self.taps, groups=self.channels), self.scale)
