import numpy as np
import pytest
import torch
from support import render_text_image

from textsr.enhancement.enhancer import Enhancer
from textsr.export.onnx_editing import read_model_settings, read_weights
from textsr.export.onnx_export import export_network
from textsr.export.quantization import quantize_model
from textsr.reader.loading import BUNDLED_ENHANCERS


@pytest.fixture(scope="module")
def float_model():
    model_bytes = BUNDLED_ENHANCERS["default"].read_bytes()
    weights = {name: torch.from_numpy(array) for name, array in read_weights(model_bytes).items()}
    return export_network(read_model_settings(model_bytes, "default"), weights, "test")


@pytest.fixture(scope="module")
def int8_model(float_model):
    return quantize_model(float_model, [render_text_image("Quiz 1908, by J. Marx", font_size) for font_size in (7, 12)])


def test_quantization_reduces_the_file_size(float_model, int8_model):
    assert len(int8_model) < 0.3 * len(float_model)


def test_quantization_preserves_the_output(float_model, int8_model):
    assert (
        np.abs(
            Enhancer(int8_model)(render_text_image()).astype(int) - Enhancer(float_model)(render_text_image())
        ).mean()
        < 1.5
    )


def test_read_weights_dequantizes_every_weight(float_model, int8_model):
    expected, actual = read_weights(float_model), read_weights(int8_model)
    assert actual.keys() == expected.keys()
    for name, array in actual.items():
        assert np.abs(array - expected[name]).max() <= np.abs(array).max() / 100, name
