"""The requirements that every network must meet. A new network needs only an entry in `MODELS`."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from textsr.enhancement.enhancer import Enhancer
from textsr.export.onnx_editing import read_weights
from textsr.export.onnx_export import Uint8Wrapper, export_network
from textsr.export.quantization import compress_weights
from textsr.imaging.transforms import rescale_image
from textsr.models.settings import Compact, Lanczos, ModelSettings, Srgan, UNet, Vdsr
from textsr.models.super_resolution import SuperResolutionModel, pad_image

MODELS = {
    "compact": ModelSettings(network=Compact(width=40, blocks=2), padding="none"),
    "compact-recursive": ModelSettings(
        network=Compact(width=8, blocks=1), padding="recursive", target="clean", scale=4
    ),
    "unet": ModelSettings(network=UNet(widths=(8, 8, 16)), target="clean", scale=4),
    "vdsr": ModelSettings(network=Vdsr(width=8, layers=6), padding="recursive"),
    "srgan-color": ModelSettings(network=Srgan(width=8, blocks=2), scale=4, channels=3),
    "lanczos": ModelSettings(network=Lanczos()),
}


class ExportedModel(NamedTuple):
    model: SuperResolutionModel
    model_bytes: bytes


def create_noise_image(settings, height, width):
    shape = (height, width, 3) if settings.channels == 3 else (height, width)
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


def run_in_pytorch(model, image):
    with torch.no_grad():
        return Uint8Wrapper(model)(torch.from_numpy(image)).numpy().astype(int)


@pytest.fixture(scope="module", params=MODELS)
def exported(request):
    torch.manual_seed(0)
    model = SuperResolutionModel(MODELS[request.param]).eval()
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    if model.settings.target == "clean":
        model.network.tail[0].weight.data *= 30  # produces confident foreground, so that not all output is suppressed
    return ExportedModel(model, export_network(model.settings, model.state_dict(), "test"))


@pytest.mark.parametrize("size", [(1, 1), (9, 16), (14, 131), (37, 5)])
def test_onnx_output_matches_pytorch_within_one_gray_level(exported, size):
    settings = exported.model.settings
    image = create_noise_image(settings, *size)
    expected = run_in_pytorch(exported.model, image)
    assert expected.shape[:2] == (settings.scale * size[0], settings.scale * size[1])
    assert np.abs(Enhancer(exported.model_bytes).run_network(image) - expected).max() <= 1


@pytest.mark.parametrize("tile_size", [48, 100])
def test_tiled_output_matches_untiled_output(exported, tile_size):
    image = create_noise_image(exported.model.settings, 171, 190)
    expected = Enhancer(exported.model_bytes).run_network(image).astype(int)
    assert expected.std() > 1
    assert np.abs(Enhancer(exported.model_bytes, tile_size_px=tile_size).run_network(image) - expected).max() <= 1


@pytest.mark.parametrize(("convert", "tolerance"), [(bytes, 0), (compress_weights, 2e-3)])
def test_read_weights_recovers_the_state_dict(exported, convert, tolerance):
    weights = read_weights(convert(exported.model_bytes))
    for name, expected in exported.model.state_dict().items():
        if expected.is_floating_point():
            assert np.abs(weights[name] - expected.numpy()).max() <= tolerance, name


@pytest.mark.parametrize(("network", "kernel"), [(Compact(), "bicubic"), (Lanczos(), "lanczos")])
def test_untrained_model_matches_pillow_interpolation(network, kernel):
    settings = ModelSettings(network=network)
    image = create_noise_image(settings, 20, 20) // 2 + 64
    output = run_in_pytorch(SuperResolutionModel(settings), image)
    assert np.abs(output - rescale_image(image, 2, kernel))[6:-6, 6:-6].max() <= 1


def test_recursive_padding_matches_the_paper():
    def average_edge(edge):
        return [edge[max(0, index - 5) : index + 6].mean() for index in range(len(edge))]

    image = expected = np.random.default_rng(0).random((7, 19))
    for _ in range(3):
        expected = np.column_stack([average_edge(expected[:, 0]), expected, average_edge(expected[:, -1])])
        expected = np.vstack([average_edge(expected[0]), expected, average_edge(expected[-1])])
    assert np.allclose(pad_image(torch.from_numpy(image)[None, None], "recursive", 3)[0, 0], expected)


def test_vdsr_weight_count_matches_the_paper():
    model = SuperResolutionModel(ModelSettings(network=Vdsr()))
    weight_count = sum(parameter.numel() for parameter in model.parameters() if parameter.ndim > 1)
    assert weight_count == 18 * 64 * 64 * 9 + 2 * 64 * 9
