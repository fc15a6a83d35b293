import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from support import render_text_image, render_text_mask

from textsr.enhancement.enhancer import Enhancer
from textsr.errors import TextsrError
from textsr.export.ensemble import average_outputs, build_ensemble
from textsr.export.onnx_editing import invert_input, update_metadata
from textsr.export.onnx_export import export_interpolation, export_network
from textsr.models.settings import Compact, ModelSettings, Srgan, Vdsr
from textsr.models.super_resolution import SuperResolutionModel
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.preprocessing import preprocess_image
from textsr.reader.spec import ResizeSpec


@pytest.fixture(scope="module")
def members():
    torch.manual_seed(0)
    member_settings = [
        ModelSettings(network=Compact(width=8), scale=4),
        ModelSettings(network=Vdsr(width=8, layers=3)),
        ModelSettings(network=Srgan(width=8, blocks=1), scale=4, channels=3),
    ]
    return [
        export_network(settings, SuperResolutionModel(settings).state_dict(), settings.network.kind)
        for settings in member_settings
    ]


@pytest.fixture(scope="module")
def ensemble(members):
    return build_ensemble(members, [20, 30, 50], 4)


@pytest.mark.parametrize("weights", [(33, 33, 34), (1, 98, 1), (50, 25, 25)])
def test_ensemble_graph_equals_numpy_average(members, weights):
    image = render_text_image()
    member_outputs = [Enhancer(build_ensemble([member], [100], 4)).run_network(image) for member in members]
    output = Enhancer(build_ensemble(members, weights, 4)).run_network(image)
    assert np.array_equal(output, average_outputs(member_outputs, weights))


def test_ensemble_passes_the_onnx_checker(ensemble):
    onnx.checker.check_model(onnx.load_from_string(ensemble))


def test_ensemble_metadata_lists_member_weights(ensemble):
    weights = {member.name: member.weight for member in Enhancer(ensemble).metadata.members}
    assert weights == pytest.approx({"compact": 0.2, "vdsr": 0.3, "srgan": 0.5})


def test_ensemble_runs_without_textsr(ensemble, tmp_path):
    model_path = tmp_path / "model.onnx"
    model_path.write_bytes(ensemble)
    script = (
        "import sys, numpy, onnxruntime; session = onnxruntime.InferenceSession(sys.argv[1]);"
        "print(session.run(None, {'image': numpy.zeros((5, 7), 'uint8')})[0].shape)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, model_path], text=True) == "(20, 28)\n"


def test_inverted_member_equals_the_model_on_the_inverted_image():
    model_bytes, image = BUNDLED_ENHANCERS["fast"].read_bytes(), render_text_image()
    outputs = [Enhancer(model_bytes).run_network(pixels) for pixels in (image, 255 - image)]
    enhancer = Enhancer(build_ensemble([model_bytes, invert_input(model_bytes)], [40, 60], 4))
    assert not np.array_equal(*outputs)
    assert np.array_equal(enhancer.run_network(image), average_outputs(outputs, [40, 60]))


def test_invert_input_renames_the_member():
    (member,) = Enhancer(invert_input(BUNDLED_ENHANCERS["fast"].read_bytes())).metadata.members
    assert member.name == "fast-negative"


def test_build_ensemble_rejects_mixed_polarities(members):
    with pytest.raises(TextsrError, match="polarities"):
        build_ensemble([members[0], BUNDLED_ENHANCERS["fast"].read_bytes()], [50, 50], 4)


def remove_metadata(model_bytes):
    model = onnx.load_from_string(model_bytes)
    del model.metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("modify_model", "expected_message"),
    [
        pytest.param(lambda model_bytes: model_bytes[:900], "damaged", id="truncated"),
        pytest.param(remove_metadata, "not one that textsr exported", id="no-metadata"),
        pytest.param(lambda model_bytes: update_metadata(model_bytes, textsr_format=2), "upgrade textsr", id="newer"),
    ],
)
def test_invalid_model_file_is_rejected(members, modify_model, expected_message):
    model_bytes = modify_model(members[0])
    with pytest.raises(TextsrError, match=expected_message):
        Enhancer(model_bytes)


@pytest.mark.parametrize(
    "image", [render_text_mask(font_size_px=8), render_text_image(font_size_px=40)], ids=["small-inverted", "large"]
)
@pytest.mark.parametrize(
    "resize_spec",
    [ResizeSpec(kernel="lanczos", scale=3, margin=12, normalizes_polarity=True), ResizeSpec(kernel="lanczos", scale=4)],
    ids=str,
)
def test_exported_interpolation_equals_the_resize_preprocessor(resize_spec, image):
    enhancer = Enhancer(export_interpolation(resize_spec))
    assert np.array_equal(enhancer(image, "line"), preprocess_image(image, "line", resize_spec, {}.get).image)
