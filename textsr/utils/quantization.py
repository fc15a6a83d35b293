"""Symmetric per-channel int8 quantization of weight arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_INT8_MAX = 127
_MIN_MAGNITUDE = 1e-12  # keeps the scale of an all-zero channel positive


def quantize_per_channel(
    weights: NDArray[np.floating[Any]], channel_axis: int, *, extra_values: NDArray[np.floating[Any]] | None = None
) -> tuple[NDArray[np.int8], NDArray[np.floating[Any]]]:
    """Quantize `weights` to int8, with one scale per index of `channel_axis` and a zero point of 0.

    Args:
        weights: The array to quantize.
        channel_axis: The axis of the output channels.
        extra_values: Further values that each channel's range must cover, such as partial sums that must not
            overflow. It has the same number of dimensions and channels as `weights`.

    Returns:
        The int8 array, and the scales. The scales have the dtype of `weights` and length 1 on every other axis, so the
        product of the two arrays approximates `weights`.
    """
    other_axes = tuple(axis for axis in range(weights.ndim) if axis != channel_axis % weights.ndim)
    magnitudes = np.abs(weights).max(axis=other_axes, keepdims=True)
    if extra_values is not None:
        magnitudes = np.maximum(magnitudes, np.abs(extra_values).max(axis=other_axes, keepdims=True))
    scales = magnitudes.clip(min=_MIN_MAGNITUDE) / _INT8_MAX
    return np.round(weights / scales).astype(np.int8), scales
