"""RapidOCR's recognizer as a PyTorch module that interprets its ONNX graph."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from onnx import helper
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.ocr.rapidocr.model_io import INPUT_NAME
from textsr.ocr.rapidocr.onnx_graph import RecognizerGraph, quantize_graph
from textsr.utils.onnx_session import create_session

NodeAttributes = dict[str, Any]
_MIN_WEIGHT_SCALE = 0.02
_TRAINABLE_OP_TYPES = ("Conv", "MatMul")


def _apply_auto_pad(x: Tensor, kernel_shape: list[int], attributes: NodeAttributes) -> Tensor:
    if attributes.get("auto_pad", b"NOTSET") == b"NOTSET":
        return x
    total_y, total_x = (size - 1 for size in kernel_shape)  # the graph uses auto_pad only with stride 1
    return F.pad(x, (total_x // 2, total_x - total_x // 2, total_y // 2, total_y - total_y // 2))


def _run_conv(attributes: NodeAttributes, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    x = _apply_auto_pad(x, list(weight.shape[2:]), attributes)
    if weight.shape[2:] == (1, 1) and attributes["strides"] == [1, 1] and attributes["group"] == 1:
        # Unlike a convolution, a matrix product needs no new execution plan for each line width.
        return F.linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)
    padding = attributes.get("pads", [0, 0])[:2]
    return F.conv2d(x, weight, bias, attributes["strides"], padding, 1, attributes["group"])


def _run_batch_norm(
    attributes: NodeAttributes, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    gain: Tensor = scale * (variance + attributes["epsilon"]).rsqrt()
    return (x - mean[:, None, None]) * gain[:, None, None] + bias[:, None, None]


def _run_max_pool(attributes: NodeAttributes, x: Tensor) -> Tensor:
    return F.max_pool2d(_apply_auto_pad(x, attributes["kernel_shape"], attributes), attributes["kernel_shape"], 1)


def _run_reshape(attributes: NodeAttributes, x: Tensor, shape: Tensor) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _run_slice(
    attributes: NodeAttributes, x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, *steps: Tensor
) -> Tensor:
    for start, end, axis in zip(starts.tolist(), ends.tolist(), axes.tolist(), strict=True):
        x = x[(slice(None),) * axis + (slice(start, end),)]
    return x


def _run_unsqueeze(attributes: NodeAttributes, x: Tensor) -> Tensor:
    for axis in attributes["axes"]:
        x = x.unsqueeze(axis)
    return x


def _ignore_attributes(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda attributes, *inputs: function(*inputs)


# Each function takes the node's attributes, followed by its inputs.
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": _ignore_attributes(operator.add),
    "AveragePool": lambda attributes, x: F.avg_pool2d(x, attributes["kernel_shape"], attributes["strides"]),
    "BatchNormalization": _run_batch_norm,
    "Concat": lambda attributes, *inputs: torch.cat(inputs, attributes["axis"]),
    "Conv": _run_conv,
    "Div": _ignore_attributes(operator.truediv),
    "Gelu": _ignore_attributes(F.gelu),
    "HardSigmoid": lambda attributes, x: (x * attributes["alpha"] + attributes["beta"]).clamp(0, 1),
    "Identity": lambda attributes, x: x,
    "MatMul": _ignore_attributes(torch.matmul),
    "MaxPool": _run_max_pool,
    "Mul": _ignore_attributes(operator.mul),
    "Pow": _ignore_attributes(operator.pow),
    "ReduceMean": lambda attributes, x: x.mean(attributes["axes"], keepdim=bool(attributes.get("keepdims", 1))),
    "Relu": _ignore_attributes(F.relu),
    "Reshape": _run_reshape,
    "Shape": lambda attributes, x: torch.tensor(x.shape),
    "Sigmoid": _ignore_attributes(torch.sigmoid),
    "Slice": _run_slice,
    "Softmax": lambda attributes, x: x.softmax(attributes["axis"]),
    "Sqrt": _ignore_attributes(torch.sqrt),
    "Squeeze": lambda attributes, x: x.squeeze(tuple(attributes["axes"])),
    "Sub": _ignore_attributes(operator.sub),
    "Transpose": lambda attributes, x: x.permute(attributes["perm"]),
    "Unsqueeze": _run_unsqueeze,
}


class RapidOcrRecognizer(nn.Module):
    """The last `trainable_fraction` of the layers of `graph`, initially with `requires_grad` off.

    `run_frozen_layers` maps lines of shape (N, 3, 48, W) in -1..1 to features, and `forward` maps those to logits of
    shape (N, W / 8, classes). The frozen layers run in ONNX Runtime in int8, as they do at inference.
    """

    blank_index = 0

    def __init__(self, graph: RecognizerGraph, trainable_fraction: float) -> None:
        super().__init__()
        self._graph = graph
        self._class_indices = {character: index for index, character in enumerate(graph.classes)}
        layer_indices = [
            index
            for index, node in enumerate(graph.nodes)
            if node.op_type in _TRAINABLE_OP_TYPES and node.input[1] in graph.arrays
        ]
        frozen_count = min(len(layer_indices) - 1, round(len(layer_indices) * (1 - trainable_fraction)))
        split_index = graph.find_split_index(layer_indices[frozen_count])
        self._input_name, self._frozen_session = INPUT_NAME, None
        if split_index:
            frozen_graph = graph.extract_prefix(split_index)
            quantize_graph(frozen_graph)
            self._input_name = frozen_graph.output
            self._frozen_session = create_session(
                frozen_graph.to_bytes(), "RapidOCR's recognizer", torch.get_num_threads()
            )
        nodes = graph.nodes[split_index:-1]  # the last node is the softmax
        self._operations = [
            (node, {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute})
            for node in nodes
        ]
        self._weight_names = [
            name for index in layer_indices if index >= split_index for name in graph.nodes[index].input[1:]
        ]
        self._weight_names.append(graph.classifier_weight_names[1])
        # Batch normalization is folded into the weights, so their magnitudes differ by a factor of 100. Each parameter
        # is its weight divided by the weight's standard deviation, which makes the learning rate relative.
        self._weight_scales = [max(_MIN_WEIGHT_SCALE, float(graph.arrays[name].std())) for name in self._weight_names]
        self.learnt = nn.ParameterList(  # the attribute name is a state-dict key in checkpoints
            torch.tensor(graph.arrays[name] / scale)
            for name, scale in zip(self._weight_names, self._weight_scales, strict=True)
        )
        constant_names = {name for node in nodes for name in node.input} - set(self._weight_names)
        self._constants = {name: torch.tensor(array) for name, array in graph.arrays.items() if name in constant_names}
        self.requires_grad_(False)

    def _compute_weights(self) -> dict[str, Tensor]:
        return {
            name: scale * parameter
            for name, scale, parameter in zip(self._weight_names, self._weight_scales, self.learnt, strict=True)
        }

    def run_frozen_layers(self, lines: Tensor) -> Tensor:
        """Return the input of the trainable layers for `lines`."""
        if not self._frozen_session:
            return lines
        # Dynamic quantization takes its range from the whole input, so each line runs separately, as at inference.
        outputs = [self._frozen_session.run(None, {INPUT_NAME: line[None].numpy()})[0] for line in lines.cpu()]
        return torch.cat([torch.from_numpy(output) for output in outputs])

    def forward(self, features: Tensor) -> Tensor:
        self._constants = {
            name: value.to(features.device) if value.is_floating_point() else value
            for name, value in self._constants.items()
        }
        values = {self._input_name: features.contiguous(memory_format=torch.channels_last), **self._constants}
        values |= self._compute_weights()
        for node, attributes in self._operations:
            values[node.output[0]] = _OPERATORS[node.op_type](attributes, *(values[name] for name in node.input))
        last_node, _ = self._operations[-1]
        return values[last_node.output[0]]

    def encode_text(self, text: str) -> list[int] | None:
        """Return the class indices of `text`, or None if a character has no class."""
        if not self._class_indices.keys() >= set(text):
            return None
        return [self._class_indices[character] for character in text]

    def to_bytes(self) -> bytes:
        """Serialize the whole graph, with the current weights, as ONNX."""
        self._graph.arrays |= {name: value.detach().cpu().numpy() for name, value in self._compute_weights().items()}
        return self._graph.to_bytes()
