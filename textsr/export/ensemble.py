"""The weighted average of several enhancers: as one ONNX graph, and in NumPy for the weight search."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from textsr.enhancement.metadata import INPUT_NAME, OUTPUT_NAME, EnhancerMetadata, read_metadata
from textsr.errors import TextsrError
from textsr.export.onnx_editing import OPSET_VERSION
from textsr.fusion.error_matrix import WEIGHT_TOTAL
from textsr.imaging.transforms import Pixels

_LUMA_COEFFICIENTS = [0.299, 0.587, 0.114]  # ITU-R BT.601


def average_outputs(member_outputs: Sequence[Pixels], weights: Sequence[int]) -> Pixels:
    """Return the average of `member_outputs` with `weights`, bit-identical to the output of `build_ensemble`."""
    total = np.full(member_outputs[0].shape, WEIGHT_TOTAL // 2, np.uint16)
    for output, weight in zip(member_outputs, weights, strict=True):
        total += output * np.uint16(weight)
    return (total // WEIGHT_TOTAL).astype(np.uint8)


def build_ensemble_metadata(
    member_metadata: Sequence[EnhancerMetadata], weights: Sequence[int], scale: int
) -> EnhancerMetadata:
    """Return the metadata of the ensemble at `scale`. Raise `TextsrError` if the members' polarities differ."""
    if len({metadata.polarity for metadata in member_metadata}) > 1:
        raise TextsrError("Models of the clean and the faithful target cannot be fused: their polarities may cancel.")
    members = [
        member.model_copy(update={"weight": member.weight * weight / WEIGHT_TOTAL})
        for metadata, weight in zip(member_metadata, weights, strict=True)
        for member in metadata.members
    ]
    _, dominant_margin = max(zip(weights, (metadata.margin for metadata in member_metadata), strict=True))
    return EnhancerMetadata.model_validate(
        {
            "scale": scale,
            "channels": 1,
            "polarity": member_metadata[0].polarity,
            "margin": dominant_margin,
            "receptive_radius": max(metadata.receptive_radius for metadata in member_metadata) + 1,
            "cost": sum(metadata.cost for metadata in member_metadata),
            "members": members,
        }
    )


class _GraphBuilder:
    """Collects nodes and initializers. Each method returns the name of the value that it adds."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def add_constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add_node(self, op_type: str, *inputs: str, output: str | None = None, **attributes: object) -> str:
        output = output or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))  # type: ignore[arg-type]
        return output

    def add_member(self, model: onnx.ModelProto, metadata: EnhancerMetadata, prefix: str, scale: int) -> str:
        """Inline `model`, and convert its output to grayscale at `scale`, rounded to integer gray levels."""
        graph = compose.add_prefix_graph(model.graph, prefix)
        if metadata.channels == 3:
            channel = self.add_node("Unsqueeze", INPUT_NAME, self.add_constant([2], np.int64))
            self.add_node("Concat", channel, channel, channel, axis=2, output=prefix + INPUT_NAME)
        else:
            self.add_node("Identity", INPUT_NAME, output=prefix + INPUT_NAME)
        self.nodes += graph.node
        self.initializers += graph.initializer
        output = self.add_node("Cast", prefix + OUTPUT_NAME, to=TensorProto.FLOAT)
        if metadata.channels == 3:
            weighted = self.add_node("Mul", output, self.add_constant(_LUMA_COEFFICIENTS))
            output = self.add_node("ReduceSum", weighted, self.add_constant([2], np.int64), keepdims=0)
        if metadata.scale != scale:
            output = self.add_node("Resize", output, "", self.add_constant([scale / metadata.scale] * 2), mode="linear")
        return self.add_node("Round", output)


def build_ensemble(enhancers: Sequence[bytes], weights: Sequence[int], scale: int) -> bytes:
    """Build one grayscale ONNX enhancer that outputs the weighted average of `enhancers`.

    Args:
        enhancers: The members' ONNX files.
        weights: One integer per member. They sum to `WEIGHT_TOTAL`.
        scale: The ensemble's upscaling factor. The output of a member with another factor is resized.

    Raises:
        TextsrError: The members' polarities differ.
    """
    models = [onnx.load_from_string(model_bytes) for model_bytes in enhancers]
    member_metadata = [read_metadata(model_bytes) for model_bytes in enhancers]
    metadata = build_ensemble_metadata(member_metadata, weights, scale)
    builder = _GraphBuilder()
    terms = []
    for index, model in enumerate(models):
        member_output = builder.add_member(model, member_metadata[index], f"member{index}/", scale)
        terms.append(builder.add_node("Mul", member_output, builder.add_constant(weights[index])))
    # The extra 0.5 keeps the quotient away from integers, where float division could round just below one.
    total = builder.add_node("Sum", *terms, builder.add_constant(WEIGHT_TOTAL / 2 + 0.5))
    mean = builder.add_node("Div", total, builder.add_constant(WEIGHT_TOTAL))
    builder.add_node("Cast", builder.add_node("Floor", mean), to=TensorProto.UINT8, output=OUTPUT_NAME)
    input_info = helper.make_tensor_value_info(INPUT_NAME, TensorProto.UINT8, ["height", "width"])
    output_info = helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.UINT8, ["enhanced_height", "enhanced_width"])
    graph = helper.make_graph(builder.nodes, "ensemble", [input_info], [output_info], builder.initializers)
    opsets = [helper.make_opsetid("", OPSET_VERSION)]
    ensemble = helper.make_model(graph, opset_imports=opsets, ir_version=models[0].ir_version)
    helper.set_model_props(ensemble, metadata.to_onnx_properties())
    return bytes(ensemble.SerializeToString())
