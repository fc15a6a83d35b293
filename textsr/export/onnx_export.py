"""Export of one PyTorch network to a self-contained ONNX enhancer."""

import io
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn

from textsr.enhancement.metadata import INPUT_NAME, OUTPUT_NAME, EnhancerMetadata, EnsembleMember
from textsr.export.onnx_editing import OPSET_VERSION, update_metadata
from textsr.models.settings import Lanczos, ModelSettings
from textsr.models.super_resolution import SuperResolutionModel
from textsr.reader.spec import ResizeSpec

_COST_INPUT_SIZE_PX = 64


class Uint8Wrapper(nn.Module):
    """The exported interface: maps a uint8 image of shape (H, W), or (H, W, 3) in color, to the upscaled image."""

    def __init__(self, model: SuperResolutionModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        is_color = self.model.settings.channels == 3
        channels_first = image.float().permute(2, 0, 1) if is_color else image.float()[None]
        enhanced: Tensor = (self.model(channels_first[None] / 255)[0] * 255).round().to(torch.uint8)
        return enhanced.permute(1, 2, 0) if is_color else enhanced[0]


def count_multiply_adds(settings: ModelSettings) -> int:
    """Return the multiply-adds per input pixel of the convolutions in the network that `settings` describes."""
    model = SuperResolutionModel(settings).eval()
    total = 0

    def count_layer(layer: nn.Module, _inputs: object, output: Tensor) -> None:
        nonlocal total
        total += output.numel() * layer.get_parameter("weight")[0].numel()

    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.register_forward_hook(count_layer)
    image = torch.zeros(1, settings.channels, _COST_INPUT_SIZE_PX, _COST_INPUT_SIZE_PX)
    with torch.no_grad():
        model.network(model.prepare_input(image))
    return total // _COST_INPUT_SIZE_PX**2


def export_interpolation(resize_spec: ResizeSpec) -> bytes:
    """Return an enhancer whose output under textsr equals that of the Lanczos preprocessor `resize_spec`.

    The ONNX graph itself, which runs without textsr, upscales by 2 if `resize_spec.scale` is 2 and otherwise by 4.
    """
    settings = ModelSettings(network=Lanczos(), scale=2 if resize_spec.scale == 2 else 4, margin=resize_spec.margin)
    model_bytes = export_network(settings, {}, "lanczos")
    return update_metadata(
        model_bytes, normalizes_line_polarity=resize_spec.normalizes_polarity, lanczos_scale=resize_spec.scale
    )


def export_network(settings: ModelSettings, weights: Mapping[str, Tensor], name: str) -> bytes:
    """Export a network as an ONNX enhancer with its metadata.

    Args:
        settings: The model's settings.
        weights: The state dict of its `SuperResolutionModel`.
        name: The name to record in the metadata.

    Returns:
        The bytes of the ONNX file.
    """
    model = SuperResolutionModel(settings).eval()
    model.load_state_dict(weights)
    example_input = torch.zeros((13, 21, 3) if settings.channels == 3 else (13, 21), dtype=torch.uint8)
    dynamic_axes = {INPUT_NAME: {0: "height", 1: "width"}, OUTPUT_NAME: {0: "enhanced_height", 1: "enhanced_width"}}
    buffer = io.BytesIO()
    # This runs at every checkpoint, and the TorchScript exporter takes under a second where the dynamo exporter takes
    # several. Constant folding is off so that the weights keep their names.
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Uint8Wrapper(model).eval(),
            (example_input,),
            buffer,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_axes=dynamic_axes,
            opset_version=OPSET_VERSION,
            do_constant_folding=False,
            dynamo=False,
        )
    onnx_model = onnx.load_from_string(buffer.getvalue())
    metadata = EnhancerMetadata(
        scale=settings.scale,
        channels=settings.channels,
        polarity="dark_on_light" if settings.target == "clean" else "as_input",
        margin=settings.margin,
        receptive_radius=model.receptive_radius,
        cost=count_multiply_adds(settings),
        members=(EnsembleMember(name=name, model=settings.model_dump(mode="json")),),
    )
    onnx.helper.set_model_props(onnx_model, metadata.to_onnx_properties())
    return bytes(onnx_model.SerializeToString())
