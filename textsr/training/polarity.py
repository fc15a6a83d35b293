"""Estimation of a text line's contrast and polarity, to normalize it to dark on light as Tesseract does."""

from typing import NamedTuple

import torch
from torch import Tensor


class ContrastEstimate(NamedTuple):
    """The dark and light intensity levels of lines, and whether the text is the darker of the two."""

    dark_level: Tensor
    light_level: Tensor
    is_dark_on_light: Tensor


def estimate_contrast(intensities: Tensor, dark_quantile: float, light_quantile: float) -> ContrastEstimate:
    """Estimate contrast along the last axis of `intensities`, ignoring NaN.

    The levels are the quantiles `dark_quantile` and `light_quantile`. The background covers most of a line, so it is
    the level that is closer to the median.
    """
    quantiles = intensities.new_tensor([dark_quantile, 0.5, light_quantile])
    dark_level, median, light_level = torch.nanquantile(intensities, quantiles, dim=-1)
    return ContrastEstimate(dark_level, light_level, 2 * median >= dark_level + light_level)
