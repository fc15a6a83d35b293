"""Int8 quantization of an exported enhancer: of the weights for a smaller file, or of the whole network for speed."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from textsr.enhancement.metadata import INPUT_NAME
from textsr.export.onnx_editing import INT8_SUFFIX, SCALE_SUFFIX
from textsr.imaging.transforms import Pixels
from textsr.utils.quantization import quantize_per_channel

_QUANTIZED_OP_TYPES = ["Conv", "Add", "Relu", "Resize"]
_MAX_UNCOMPRESSED_WEIGHT_COUNT = 10_000  # per convolution


def compress_weights(model_bytes: bytes) -> bytes:
    """Store the large convolution weights of `model_bytes` as per-channel int8. Inference still runs in float32."""
    model = onnx.load_from_string(model_bytes)
    graph = model.graph
    for initializer in list(graph.initializer):
        weights, name = numpy_helper.to_array(initializer), initializer.name
        if weights.ndim == 4 and weights.size > _MAX_UNCOMPRESSED_WEIGHT_COUNT:
            quantized, scales = quantize_per_channel(weights, channel_axis=0)
            int8_name, scale_name, float_name = name + INT8_SUFFIX, name + SCALE_SUFFIX, f"{name}:float"
            graph.initializer.remove(initializer)
            graph.initializer.append(numpy_helper.from_array(quantized, int8_name))
            graph.initializer.append(numpy_helper.from_array(scales, scale_name))
            graph.node.insert(0, helper.make_node("Mul", [float_name, scale_name], [name]))
            graph.node.insert(0, helper.make_node("Cast", [int8_name], [float_name], to=onnx.TensorProto.FLOAT))
    return bytes(model.SerializeToString())


class _CalibrationImages(CalibrationDataReader):
    def __init__(self, images: Iterable[Pixels]) -> None:
        self._feeds = ({INPUT_NAME: image} for image in images)

    def get_next(self) -> dict[str, Pixels] | None:
        return next(self._feeds, None)


def _find_quantizable_nodes(graph: onnx.GraphProto) -> Iterator[str]:
    """Yield the names of the nodes downstream of the network's first convolution.

    Operations on the image itself need more than 8 bits, and are cheap.
    """
    feature_names: set[str] = set()
    for node in graph.node:
        if "/model/network/" in node.name:
            consumes_features = not feature_names.isdisjoint(node.input)
            if consumes_features or node.op_type == "Conv":
                feature_names.update(node.output)
            if consumes_features and node.op_type in _QUANTIZED_OP_TYPES:
                yield node.name


def _is_error(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR


def quantize_model(model_bytes: bytes, calibration_images: Iterable[Pixels]) -> bytes:
    """Apply static int8 quantization to `model_bytes`, which makes it two to three times as fast on a CPU.

    Each activation's range is the average of its ranges on `calibration_images`, which should be typical inputs.
    """
    model = onnx.load_from_string(model_bytes)
    # ONNX Runtime recommends, through the root logger, a preprocessing step that would rename the weights.
    # A filter, unlike `logging.disable`, does not drop the messages that other threads send to the `textsr` logger.
    logging.root.addFilter(_is_error)
    try:
        with tempfile.TemporaryDirectory() as directory:
            output_path = Path(directory, "model.onnx")
            quantize_static(
                model,
                output_path,
                _CalibrationImages(calibration_images),
                op_types_to_quantize=_QUANTIZED_OP_TYPES,
                nodes_to_quantize=list(_find_quantizable_nodes(model.graph)),
                activation_type=QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,  # with 8-bit weights, accumulation overflows on processors without VNNI
                extra_options={"CalibMovingAverage": True},
            )
            return output_path.read_bytes()
    finally:
        logging.root.removeFilter(_is_error)
