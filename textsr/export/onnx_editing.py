"""Reading and editing an exported enhancer's metadata, weights and graph. This module does not import PyTorch."""

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from pydantic import ValidationError

from textsr.enhancement.metadata import INPUT_NAME, EnhancerMetadata, read_metadata
from textsr.errors import TextsrError
from textsr.models.settings import ModelSettings

OPSET_VERSION = 17
# `compress_weights` replaces an initializer by two, whose names have these suffixes.
INT8_SUFFIX = ":int8"
SCALE_SUFFIX = ":scale"
_WEIGHT_PREFIX = "model."  # an initializer's name is this prefix and its state-dict key


def read_model_settings(model_bytes: bytes, model_name: str) -> ModelSettings:
    """Return the settings of the single network in `model_bytes`, so that it can be fine-tuned.

    Args:
        model_bytes: An exported enhancer.
        model_name: Its name in error messages.

    Raises:
        TextsrError: The model is an ensemble, or its architecture is unknown to this installation.
    """
    members = read_metadata(model_bytes, model_name).members
    if len(members) > 1:
        raise TextsrError(f"Training cannot start from {model_name}, which is an ensemble; run `textsr distil` first.")
    try:
        return ModelSettings.model_validate(members[0].model)
    except ValidationError as error:
        raise TextsrError(f"Training cannot start from {model_name}: its architecture is not installed.") from error


def read_weights(model_bytes: bytes) -> dict[str, NDArray[np.float32]]:
    """Return the `SuperResolutionModel` state dict of the single network in `model_bytes`, dequantized to float32."""
    graph = onnx.load_from_string(model_bytes).graph
    arrays = {initializer.name: numpy_helper.to_array(initializer) for initializer in graph.initializer}
    compressed_names = [name.removesuffix(INT8_SUFFIX) for name in arrays if name.endswith(INT8_SUFFIX)]
    for name in compressed_names:
        arrays[name] = arrays.pop(name + INT8_SUFFIX) * arrays.pop(name + SCALE_SUFFIX)
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in arrays:
            quantized, scales, _zero_points = (arrays.pop(name) for name in node.input)
            arrays[node.input[0].removesuffix("_quantized")] = (quantized.T.astype(np.float32) * scales).T
    # The exporter deduplicates equal tensors, and refers to the duplicates through Identity nodes.
    arrays |= {
        node.output[0]: arrays[node.input[0]]
        for node in graph.node
        if node.op_type == "Identity" and node.input[0] in arrays
    }
    return {
        name.removeprefix(_WEIGHT_PREFIX): array.copy()
        for name, array in arrays.items()
        if name.startswith(f"{_WEIGHT_PREFIX}network.")
    }


def update_metadata(model_bytes: bytes, **changes: object) -> bytes:
    """Return a copy of `model_bytes` in which the metadata fields named in `changes` are replaced."""
    model = onnx.load_from_string(model_bytes)
    helper.set_model_props(
        model, EnhancerMetadata.model_validate(dict(read_metadata(model_bytes)) | changes).to_onnx_properties()
    )
    return bytes(model.SerializeToString())


def invert_input(model_bytes: bytes) -> bytes:
    """Return a copy of `model_bytes` that inverts its input, with `-negative` appended to its members' names.

    A clean-target model still outputs black text on white, but makes different errors, which helps an ensemble.
    """
    model = onnx.load_from_string(model_bytes)
    graph = model.graph
    for node in graph.node:
        node.input[:] = ["negative" if name == INPUT_NAME else name for name in node.input]
    graph.initializer.append(numpy_helper.from_array(np.arange(256, dtype=np.uint8)[::-1], "negative:levels"))
    graph.node.insert(0, helper.make_node("Gather", ["negative:levels", "negative:index"], ["negative"]))
    graph.node.insert(0, helper.make_node("Cast", [INPUT_NAME], ["negative:index"], to=onnx.TensorProto.INT32))
    members = [member.edited(name=f"{member.name}-negative") for member in read_metadata(model_bytes).members]
    return update_metadata(model.SerializeToString(), members=members)
