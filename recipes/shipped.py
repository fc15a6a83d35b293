#!/usr/bin/env python
"""Train a bundled model on synthetic text only, on one GPU, without Ray or Tesseract.

    python recipes/assets.py
    python recipes/shipped.py default --language-file /usr/share/tesseract-ocr/5/tessdata/eng.traineddata

The first stage trains on the clean target with cross-entropy; the second adds the recognizer loss. The bundled files
were trained before the renderer had source code, dense accents, low-contrast words, impact printing and motion blur.
"""

import argparse
from pathlib import Path

import torch

from textsr.export.onnx_editing import read_weights, update_metadata
from textsr.export.onnx_export import export_network
from textsr.export.quantization import compress_weights, quantize_model
from textsr.models.settings import ModelSettings, UNet
from textsr.models.super_resolution import SuperResolutionModel
from textsr.training.device import get_default_device
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import LossSettings, OptimiserSettings, RenderedSettings, TrainingDuration, TrainSettings
from textsr.training.synthetic_batches import SyntheticBatches
from textsr.utils.files import write_atomically

NETWORKS = {
    "default": UNet(widths=(64, 128, 192), blocks=(1, 2, 4, 2, 1)),
    "fast": UNet(widths=(32, 64, 96), blocks=(1, 1, 4, 1, 1)),
}
RECOGNIZER_LOSS_WEIGHT = 0.05
STAGE_SECONDS = {"default": (440, 305), "fast": (165, 135)}  # on an H100
STAGE_LEARNING_RATES = (1.5e-3, 4e-4)
_CALIBRATION_SEED = 9
_CALIBRATION_BATCH_COUNT = 48


def create_stage_settings(
    name: str, asset_directory: Path, recognizer_weight: float, learning_rate: float, seed: int
) -> TrainSettings:
    """Return the settings of one training stage of the network `name`."""
    font_directory = asset_directory / "fonts"
    fonts = (*[font_directory / "common"] * 3, font_directory / "varied")  # common fonts have 3 times the weight
    corpus = tuple(sorted(asset_directory.glob("corpus/*")))
    return TrainSettings(
        model=ModelSettings(network=NETWORKS[name], scale=4, target="clean"),
        loss=LossSettings(pixel="cross_entropy", recogniser=recognizer_weight),
        optimiser=OptimiserSettings(rate=learning_rate, weight_decay=0.05),
        rendered=RenderedSettings(share=1, lines=0.25, pixels=64 * 64 * 128, fonts=fonts, corpus=corpus),
        seed=seed,
    )


def train_stage(
    settings: TrainSettings, duration: TrainingDuration, name: str, initial_model: bytes | None, language_file: bytes
) -> bytes:
    """Train from the ONNX model `initial_model`, or from scratch if it is None, and return the result as ONNX."""
    weights = None
    if initial_model:
        weights = {key: torch.from_numpy(array) for key, array in read_weights(initial_model).items()}
    trainer = PixelTrainer(
        settings, duration, device=get_default_device(), weights=weights, language_file=language_file
    )
    for decile in range(1, 11):
        loss = trainer.train_until(decile / 10)
        print(f"{name}: step {trainer.step}, {trainer.elapsed_seconds:.0f} s, loss {loss:.5f}", flush=True)
    trainer.close()
    return export_network(settings.model, trainer.model.state_dict(), name)


def quantize_on_synthetic_images(model_bytes: bytes, settings: TrainSettings) -> bytes:
    """Quantize `model_bytes` to int8, calibrating on images from the training distribution of `settings`."""
    settings = settings.edited(rendered={"pixels": 16_384})
    batches = SyntheticBatches(SuperResolutionModel(settings.model), settings, torch.device("cpu"), _CALIBRATION_SEED)
    images = [
        (255 * image[0]).round().byte().numpy()
        for batch_index in range(_CALIBRATION_BATCH_COUNT)
        for image in batches.get_batch(batch_index).inputs[:2]
    ]
    return quantize_model(model_bytes, images)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=NETWORKS)
    parser.add_argument("--language-file", type=Path, required=True)
    parser.add_argument("--assets", type=Path, default=Path("assets"))
    parser.add_argument("--out", type=Path, default=Path("textsr/enhancement/weights"))
    options = parser.parse_args()
    language_file = options.language_file.read_bytes()
    stages = zip(STAGE_SECONDS[options.name], (0, RECOGNIZER_LOSS_WEIGHT), STAGE_LEARNING_RATES, strict=True)
    model_bytes = None
    for seed, (seconds, recognizer_weight, learning_rate) in enumerate(stages):
        settings = create_stage_settings(options.name, options.assets, recognizer_weight, learning_rate, seed)
        model_bytes = train_stage(settings, TrainingDuration(seconds=seconds), options.name, model_bytes, language_file)
    assert model_bytes
    if options.name == "fast":
        model_bytes = quantize_on_synthetic_images(model_bytes, settings)
    else:
        model_bytes = update_metadata(compress_weights(model_bytes), noisy_page_input_weight=0.5)
    write_atomically(options.out / f"{options.name}.onnx", update_metadata(model_bytes, skips_clean_pages=True))


if __name__ == "__main__":
    main()
