import numpy as np
import pytest

from textsr.utils.quantization import quantize_per_channel


@pytest.mark.parametrize(
    ("channel_axis", "expected_shape"), [(0, (4, 1, 1)), (1, (1, 5, 1)), (-1, (1, 1, 6))], ids=["0", "1", "-1"]
)
def test_each_channel_has_its_own_scale(channel_axis, expected_shape):
    _, scales = quantize_per_channel(np.random.default_rng(0).normal(size=(4, 5, 6)), channel_axis)
    assert scales.shape == expected_shape


def test_rounding_error_is_at_most_half_a_step_of_each_channel():
    weights = np.random.default_rng(0).normal(size=(3, 50)) * [[1e-3], [1], [1e3]]
    quantized, scales = quantize_per_channel(weights, 0)
    assert (np.abs(quantized * scales - weights) <= np.abs(weights).max(1, keepdims=True) / 254).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scales_have_the_dtype_of_the_weights(dtype):
    _, scales = quantize_per_channel(np.ones((2, 2), dtype), 0)
    assert scales.dtype == dtype


def test_all_zero_channel_has_a_positive_scale():
    _, scales = quantize_per_channel(np.zeros((1, 3), np.float32), 0)
    assert scales.item() > 0


def test_extra_values_widen_the_range():
    weights = np.array([[1.0, 1.0], [3.0, -1.0]])
    quantized, _ = quantize_per_channel(weights, 1, extra_values=weights[:1] + weights[1:])
    assert quantized.tolist() == [[32, 127], [95, -127]]
