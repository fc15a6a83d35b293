"""RapidOCR's recognizer as an ONNX graph: simplification, class selection and int8 quantization."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper
from PIL import Image, ImageDraw, ImageFont

from textsr.errors import TextsrError
from textsr.ocr.rapidocr import charsets
from textsr.ocr.rapidocr.model_io import (
    CHARACTERS_METADATA_KEY,
    FOREIGN_LETTER_PENALTY_NATS,
    INPUT_NAME,
    parse_class_list,
    prepare_line_input,
    read_pretrained_model,
)
from textsr.utils.onnx_session import create_session
from textsr.utils.quantization import quantize_per_channel

ONNX_RUNTIME_DOMAIN = "com.microsoft"
_SPACE_BONUS_NATS = 1.0  # in small text, the recognizer deletes more spaces than it inserts
_RARE_MARKS = "~^"  # it outputs these for gaps and noise more often than they are printed
_GELU_OPS = ["Div", "Erf", "Add", "Mul", "Mul"]
_MLP_BLOCK_OPS = ["Conv", "Gelu", "Conv"]  # both convolutions are pointwise

Weights = dict[str, NDArray[np.float32]]


class RecognizerGraph:
    """An editable ONNX recognizer: its `nodes` in topological order, their `arrays`, and its `classes`."""

    def __init__(self, model_bytes: bytes) -> None:
        self._model = onnx.load_from_string(model_bytes)
        graph = self._model.graph
        self.output = graph.output[0].name
        self.nodes = list(graph.node)
        self.arrays: Weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        metadata = {entry.key: entry.value for entry in self._model.metadata_props}
        self.classes = parse_class_list(metadata.get(CHARACTERS_METADATA_KEY, ""))

    def to_bytes(self, output_names: Sequence[str] = ()) -> bytes:
        """Serialize the graph as a model that RapidOCR can run, or with the tensors `output_names` as its outputs."""
        used_names = {name for node in self.nodes for name in node.input}
        tensors = [numpy_helper.from_array(array, name) for name, array in self.arrays.items() if name in used_names]
        outputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in output_names or [self.output]
        ]
        model = helper.make_model(
            helper.make_graph(self.nodes, "rapidocr", self._model.graph.input, outputs, tensors),
            opset_imports=[self._model.opset_import[0], helper.make_opsetid(ONNX_RUNTIME_DOMAIN, 1)],
            ir_version=self._model.ir_version,
        )
        helper.set_model_props(model, {CHARACTERS_METADATA_KEY: "\n".join(self.classes[1:-1])})
        return bytes(model.SerializeToString())

    def simplify_nodes(self) -> None:
        """Remove constant and identity nodes, and fuse biases and GELUs. A third of the nodes remain."""
        aliases: dict[str, str] = {}
        nodes: list[NodeProto] = []
        for node in self.nodes:
            node.input[:] = [aliases.get(name, name) for name in node.input]
            if node.op_type == "Constant":
                self.arrays[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            elif node.op_type == "Identity" and node.output[0] != self.output:
                aliases[node.output[0]] = node.input[0]
            elif node.op_type == "Add" and nodes[-1].op_type == "Conv" and node.input[1] in self.arrays:
                self.arrays[node.input[1]] = self.arrays[node.input[1]].ravel()
                nodes[-1].input.append(node.input[1])
                nodes[-1].output[0] = node.output[0]
            elif [candidate.op_type for candidate in (*nodes[-4:], node)] == _GELU_OPS:
                nodes[-4:] = [helper.make_node("Gelu", nodes[-4].input[:1], node.output, domain=ONNX_RUNTIME_DOMAIN)]
            else:
                nodes.append(node)
        self.nodes = nodes

    def find_split_index(self, max_index: int) -> int:
        """Return the last index up to `max_index` at which only the preceding node's output crosses a split."""
        for split_index in range(max_index, 0, -1):
            earlier_outputs = {node.output[0] for node in self.nodes[: split_index - 1]}
            if earlier_outputs.isdisjoint(name for node in self.nodes[split_index:] for name in node.input):
                return split_index
        return 0

    def extract_prefix(self, split_index: int) -> "RecognizerGraph":
        """Return a graph of the nodes before `split_index`."""
        prefix = copy.copy(self)
        prefix.nodes, prefix.arrays = copy.deepcopy(self.nodes[:split_index]), dict(self.arrays)
        prefix.output = prefix.nodes[-1].output[0]
        return prefix

    @property
    def classifier_weight_names(self) -> tuple[str, str]:
        """The names of the classifier's matrix and bias."""
        product, addition = self.nodes[-3:-1]
        return product.input[1], addition.input[1]

    def select_classes(self, characters: Sequence[str]) -> None:
        """Restrict the classifier to `characters`. A new class is initialized to the mean of the retained ones."""
        old_columns = {character: index for index, character in enumerate(self.classes)}
        mean_column = len(old_columns)
        self.classes = ["", *(character for character in characters if character != " "), " "]
        columns = [old_columns.get(character, mean_column) for character in self.classes]
        retained = [column for column in columns if column < mean_column]
        matrix_name, bias_name = self.classifier_weight_names
        matrix, bias = self.arrays[matrix_name], self.arrays[bias_name]
        self.arrays[matrix_name] = np.column_stack([matrix, matrix[:, retained].mean(1)])[:, columns]
        self.arrays[bias_name] = np.append(bias, bias[retained].mean())[columns]

    def penalize_characters(self, characters: str, penalty_nats: float) -> None:
        """Subtract `penalty_nats` from the logit of each of `characters`."""
        bias_name = self.classifier_weight_names[1]
        is_penalized = np.isin(self.classes, list(characters))
        self.arrays[bias_name] = self.arrays[bias_name] - penalty_nats * is_penalized.astype(np.float32)


def _load_pretrained_graph() -> RecognizerGraph:
    graph = RecognizerGraph(read_pretrained_model("rec"))
    graph.simplify_nodes()
    return graph


def load_pretrained_graph(lang: str, whitelist: str | None = None, extra_characters: str = "") -> RecognizerGraph:
    """Load the pretrained recognizer, restricted to `whitelist` or the alphabet of `lang`, plus `extra_characters`.

    Fine-tuning starts from this graph, so its classes fix the shapes in stored checkpoints.
    """
    graph = _load_pretrained_graph()
    known_characters = set(graph.classes)
    if characters := whitelist or charsets.get_alphabet(lang):
        supported = [character for character in characters if character in known_characters]
        graph.select_classes(list(dict.fromkeys([*supported, *extra_characters])))
    elif missing := [character for character in dict.fromkeys(extra_characters) if character not in known_characters]:
        graph.select_classes([*graph.classes[1:], *missing])
    rare_characters = set(charsets.get_loanword_letters(lang) + _RARE_MARKS) - set(extra_characters)
    graph.penalize_characters("".join(rare_characters), FOREIGN_LETTER_PENALTY_NATS)
    graph.penalize_characters(" ", -_SPACE_BONUS_NATS)
    return graph


def add_supplementary_classes(graph: RecognizerGraph) -> None:
    """Give `graph` the pretrained classifier's column for each symbol and Latin letter that it lacks.

    An added variant is labeled with its canonical form, so two classes may have the same label.
    """
    pretrained = _load_pretrained_graph()
    pretrained.penalize_characters("".join(charsets.LATIN_LETTERS), FOREIGN_LETTER_PENALTY_NATS)
    missing = {*charsets.LATIN_LETTERS, *charsets.SYMBOLS, *charsets.CANONICAL_FORMS} - set(graph.classes)
    columns = [index for index, character in enumerate(pretrained.classes) if character in missing]
    for name, pretrained_name in zip(graph.classifier_weight_names, pretrained.classifier_weight_names, strict=True):
        own, added = graph.arrays[name], pretrained.arrays[pretrained_name][..., columns]
        graph.arrays[name] = np.concatenate([own[..., :-1], added, own[..., -1:]], axis=-1)  # the space stays last
    characters = [pretrained.classes[index] for index in columns]
    graph.classes[-1:-1] = [charsets.CANONICAL_FORMS.get(character, character) for character in characters]


def build_inference_model(lang: str, whitelist: str | None, fine_tuned_model: bytes | None) -> bytes:
    """Return the quantized ONNX model of the recognizer `fine_tuned_model`, or of the pretrained one for `lang`.

    It has only the classes in `whitelist` if that is given, and otherwise the supplementary classes too.
    """
    try:
        graph = RecognizerGraph(fine_tuned_model) if fine_tuned_model else load_pretrained_graph(lang, whitelist)
        if fine_tuned_model and whitelist:
            graph.select_classes([character for character in graph.classes[1:] if character in whitelist])
        if not whitelist:
            add_supplementary_classes(graph)
        quantize_graph(graph)
    except (DecodeError, LookupError, ValueError) as error:
        raise TextsrError("The fine-tuned RapidOCR recognizer is damaged.") from error
    return graph.to_bytes()


def _render_calibration_input() -> NDArray[np.float32]:
    line = Image.new("L", (330, 18), 235)
    ImageDraw.Draw(line).text((3, 1), "Quick wax 1,284.50 (JUMPY) fog; the Vexed brz", 30, ImageFont.load_default(14))
    return prepare_line_input(np.asarray(line))


def quantize_graph(graph: RecognizerGraph) -> None:
    """Quantize the pointwise convolutions in the MLP blocks of `graph` to int8, with bias correction.

    Rounding a layer's weights shifts its mean output. The shift is measured on a calibration line and subtracted.
    """
    op_types = [node.op_type for node in graph.nodes]
    starts = [start for start in range(len(op_types)) if op_types[start : start + 3] == _MLP_BLOCK_OPS]
    input_names = [graph.nodes[start + offset].input[0] for start in starts for offset in (0, 2)]
    session = create_session(graph.to_bytes(input_names), "RapidOCR's recognizer", 1)
    activations = session.run(None, {INPUT_NAME: _render_calibration_input()})
    means = {name: activation.mean((0, 2, 3)) for name, activation in zip(input_names, activations, strict=True)}
    for start in reversed(starts):
        expansion, gelu, projection = graph.nodes[start : start + 3]
        names = [f"{gelu.output[0]}/{index}" for index in range(4)]
        graph.nodes[start : start + 3] = [
            helper.make_node("Transpose", expansion.input[:1], [names[0]], perm=[0, 2, 3, 1]),
            _quantize_convolution(graph, expansion, means[expansion.input[0]], names[0], names[1]),
            helper.make_node("Gelu", [names[1]], [names[2]], domain=ONNX_RUNTIME_DOMAIN),
            _quantize_convolution(graph, projection, means[projection.input[0]], names[2], names[3]),
            helper.make_node("Transpose", [names[3]], projection.output, perm=[0, 3, 1, 2]),
        ]


def _quantize_convolution(
    graph: RecognizerGraph, convolution: NodeProto, input_mean: NDArray[np.float32], input_name: str, output_name: str
) -> NodeProto:
    """Return an int8 matrix product that replaces the pointwise `convolution`, and add its arrays to `graph`."""
    _, weight_name, bias_name = convolution.input
    matrix = graph.arrays[weight_name][:, :, 0, 0].T
    # Processors without VNNI add the products of adjacent weights in 16 bits, so each pair's sum must fit in int8 too.
    quantized, scales = quantize_per_channel(matrix, channel_axis=1, extra_values=matrix[0::2] + matrix[1::2])
    graph.arrays[bias_name] = graph.arrays[bias_name] + input_mean @ (matrix - quantized * scales)
    quantized_name, scale_name = f"{weight_name}/int8", f"{weight_name}/scale"
    new_arrays: dict[str, NDArray[Any]] = {quantized_name: quantized, scale_name: scales.ravel()}
    graph.arrays |= new_arrays
    inputs = [input_name, quantized_name, scale_name, "", bias_name]
    return helper.make_node("DynamicQuantizeMatMul", inputs, [output_name], domain=ONNX_RUNTIME_DOMAIN)
