"""Exporting a `LineNetwork` as an ONNX graph that reads one line, and importing it again.

The graph is written node by node, which takes milliseconds, and its initializers are named after the network's modules.
"""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from textsr.models.line_network import LineNetwork, ResidualBlock, SequenceBlock
from textsr.ocr.line_network.model_io import (
    CLASSES_METADATA_KEY,
    FRAMES_PER_POSITION,
    INPUT_HEIGHT_PX,
    LANGUAGES_METADATA_KEY,
    POSITION_WIDTH_PX,
)
from textsr.utils.quantization import quantize_per_channel

_RUNTIME_DOMAIN = "com.microsoft"
_OPSET = 20
_PADDING_POSITIONS = 3  # of zeros after a line, as in a training batch; they are dropped after the backbone


class _GraphWriter:
    def __init__(self, network: LineNetwork, is_quantized: bool) -> None:
        self._names = {module: name for name, module in network.named_modules()}
        self._is_quantized = is_quantized
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[TensorProto] = []

    def add_node(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        output = f"{operator}{len(self.nodes)}"
        names = [
            value if isinstance(value, str) else self.add_array(f"{output}.{index}", value)
            for index, value in enumerate(inputs)
        ]
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def add_array(self, name: str, array: NDArray[Any]) -> str:
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def add_parameters(self, module: nn.Module, **arrays: torch.Tensor | NDArray[Any]) -> list[str]:
        return [self.add_array(f"{self._names[module]}.{key}", np.asarray(array)) for key, array in arrays.items()]

    def add_convolution(self, module: nn.Module, source: str) -> str:
        """Add a `Conv2d`, or a `Sequential` of one and its batch normalization, which is folded into it."""
        convolution = module[0] if isinstance(module, nn.Sequential) else module
        assert isinstance(convolution, nn.Conv2d)
        fused = nn.utils.fuse_conv_bn_eval(*module) if isinstance(module, nn.Sequential) else convolution
        assert fused.bias is not None
        weight, bias = self.add_parameters(convolution, weight=fused.weight.detach().half(), bias=fused.bias.detach())
        return self.add_node(
            "Conv",
            source,
            self.add_node("Cast", weight, to=TensorProto.FLOAT),
            bias,
            strides=convolution.stride,
            pads=[(size - 1) // 2 for size in convolution.kernel_size] * 2,
            group=convolution.groups,
        )

    def add_linear(self, linear: nn.Linear, source: str) -> str:
        matrix, bias = linear.weight.detach().numpy().T, linear.bias.detach()
        if not self._is_quantized:
            weight_name, bias_name = self.add_parameters(linear, matrix=matrix, bias=bias)
            return self.add_node("Add", self.add_node("MatMul", source, weight_name), bias_name)
        # Processors without VNNI add the products of two neighboring weights in 16 bits, so their sum must fit in 8.
        integers, scales = quantize_per_channel(matrix, 1, extra_values=matrix[0::2] + matrix[1::2])
        integers_name, scale_name, bias_name = self.add_parameters(linear, matrix=integers, scale=scales[0], bias=bias)
        return self.add_node(
            "DynamicQuantizeMatMul", source, integers_name, scale_name, "", bias_name, domain=_RUNTIME_DOMAIN
        )

    def add_normalization(self, norm: nn.LayerNorm, source: str) -> str:
        parameters = self.add_parameters(norm, weight=norm.weight.detach(), bias=norm.bias.detach())
        return self.add_node("LayerNormalization", source, *parameters, epsilon=norm.eps)

    def add_backbone_layer(self, layer: nn.Module, source: str) -> str:
        if isinstance(layer, nn.ReLU):
            return self.add_node("Relu", source)
        if isinstance(layer, ResidualBlock):
            hidden = self.add_node("Relu", self.add_convolution(layer.conv1, source))
            return self.add_node("Relu", self.add_node("Add", self.add_convolution(layer.conv2, hidden), source))
        return self.add_convolution(layer, source)

    def add_sequence_block(self, block: SequenceBlock, source: str) -> str:
        """`source` is (1, 1, position, dimension)."""
        expanded = self.add_linear(block.expand, self.add_normalization(block.norm1, source))
        values, gates = f"{expanded}.values", f"{expanded}.gates"
        self.nodes.append(helper.make_node("Split", [expanded], [values, gates], axis=-1, num_outputs=2))
        values = self.add_convolution(block.depthwise, self.add_node("Transpose", values, perm=[0, 3, 1, 2]))
        values = self.add_node("Transpose", values, perm=[0, 2, 3, 1])
        gates = self.add_node("QuickGelu", gates, alpha=1.0, domain=_RUNTIME_DOMAIN)  # which is SiLU
        source = self.add_node("Add", source, self.add_linear(block.project, self.add_node("Mul", values, gates)))
        hidden = self.add_node("Gelu", self.add_linear(block.up, self.add_normalization(block.norm2, source)))
        return self.add_node("Add", source, self.add_linear(block.down, hidden))


def export_line_network(
    network: LineNetwork, classes: Sequence[str], languages: Sequence[str], is_quantized: bool = True
) -> bytes:
    """Return `network`, which must be on the CPU and in evaluation mode, as an ONNX file.

    The inputs are `image`, float32 (1, 1, INPUT_HEIGHT_PX, width), and `language`, an int64 (1,) index into
    `languages`. The output is the posteriors, (frame, class). If `is_quantized`, matrix products are in int8.
    """
    writer = _GraphWriter(network, is_quantized)
    features = writer.add_node("Pad", "image", np.array([0] * 7 + [_PADDING_POSITIONS * POSITION_WIDTH_PX]))
    for layer in network.backbone:
        features = writer.add_backbone_layer(layer, features)
    features = writer.add_node("Slice", features, np.array([0]), np.array([-_PADDING_POSITIONS]), np.array([3]))
    features = writer.add_node("Transpose", features, perm=[0, 3, 2, 1])
    sequence = writer.add_node("Reshape", features, np.array([1, 1, -1, network.embed.in_features]))
    (embeddings,) = writer.add_parameters(network.language, weight=network.language.weight.detach())
    language = writer.add_node("Gather", embeddings, "language")
    sequence = writer.add_node("Add", writer.add_linear(network.embed, sequence), language)
    for block in network.blocks:
        assert isinstance(block, SequenceBlock)
        sequence = writer.add_sequence_block(block, sequence)
    sequence = writer.add_linear(network.split, writer.add_normalization(network.norm, sequence))
    frames = writer.add_node("Reshape", sequence, np.array([-1, network.split.out_features // FRAMES_PER_POSITION]))
    posteriors = writer.add_node("Softmax", writer.add_linear(network.head, frames))
    graph = helper.make_graph(
        writer.nodes,
        "textsr",
        [
            helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, INPUT_HEIGHT_PX, "width"]),
            helper.make_tensor_value_info("language", TensorProto.INT64, [1]),
        ],
        [helper.make_tensor_value_info(posteriors, TensorProto.FLOAT, ["frame", len(classes)])],
        writer.initializers,
    )
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    metadata = {CLASSES_METADATA_KEY: classes, LANGUAGES_METADATA_KEY: languages}
    helper.set_model_props(model, {key: json.dumps(list(values)) for key, values in metadata.items()})
    return bytes(model.SerializeToString())


def import_line_network(model_bytes: bytes) -> tuple[LineNetwork, list[str], list[str]]:
    """Return the network in evaluation mode, the classes and the languages that `export_line_network` wrote.

    Each batch normalization only adds its convolution's bias, so it must stay in evaluation mode during training.
    """
    model = onnx.load_from_string(model_bytes)
    arrays = {it.name: torch.tensor(numpy_helper.to_array(it)).float() for it in model.graph.initializer}
    network = LineNetwork.from_shapes(arrays).eval()
    state = network.state_dict()
    for name, module in network.named_modules():
        if isinstance(module, nn.Linear):
            arrays[f"{name}.weight"] = (arrays[f"{name}.matrix"] * arrays.get(f"{name}.scale", 1)).T
        elif isinstance(module, nn.BatchNorm2d):
            arrays[f"{name}.bias"] = arrays[f"{name.removesuffix('1')}0.bias"]
            arrays[f"{name}.running_var"] = torch.full([module.num_features], 1 - module.eps)
    network.load_state_dict({name: arrays.get(name, tensor) for name, tensor in state.items()})
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    return network, metadata[CLASSES_METADATA_KEY], metadata[LANGUAGES_METADATA_KEY]
