"""Training speed, on the GPU if there is one, and the memory and fidelity of training."""

import sys
import time

import numpy as np
import torch
from harness import BenchmarkConfig, render_page, run_command
from PIL import Image

from textsr.data.training_pairs import TrainingPair, load_training_pairs
from textsr.enhancement.enhancer import Enhancer
from textsr.evaluation.metrics import average_fidelity, compute_fidelity
from textsr.export.onnx_export import export_network
from textsr.imaging.transforms import rescale_image
from textsr.models.super_resolution import SuperResolutionModel
from textsr.studies import presets
from textsr.training.device import get_default_device
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import TrainingDuration


def measure_eager_step(step_count: int) -> float:
    """Return the wall time per step of a plain PyTorch loop whose batch is already on the device."""
    network = SuperResolutionModel(presets.zhang("sqrt").model).network.to(get_default_device())
    optimizer = torch.optim.SGD(network.parameters(), 1e-2, momentum=0.9, weight_decay=1e-4)
    inputs, target, weight = torch.rand(3, 64, 1, 18, 18, device=get_default_device())
    for iteration_count in (step_count // 10, step_count):  # a warm-up, then the measurement
        start_time = time.perf_counter()
        for _ in range(iteration_count):
            optimizer.zero_grad()
            loss = ((inputs + network(inputs) - target).square() * weight).sum() / 128
            loss.backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 0.01)
            optimizer.step()
        loss.item()
    return (time.perf_counter() - start_time) / step_count


def measure_trainer_step(step_count: int) -> float:
    """Return the wall time per step of `PixelTrainer`, after `step_count` warm-up steps."""
    random = np.random.default_rng(0)
    pairs = [
        TrainingPair(*(random.integers(256, size=(14 * scale, 150 * scale), dtype=np.uint8) for scale in (1, 2)))
        for _ in range(500)
    ]
    trainer = PixelTrainer(
        presets.zhang("sqrt"), TrainingDuration(steps=2 * step_count), pairs, device=get_default_device()
    )
    trainer.train_until(0.5)
    start_time = time.perf_counter()
    trainer.train_until(1)
    return (time.perf_counter() - start_time) / step_count


def measure_training_step(_: BenchmarkConfig) -> None:
    """Print the time of one VDSR training step in a plain PyTorch loop and in `PixelTrainer`."""
    has_gpu = get_default_device().type == "cuda"
    torch.set_num_threads(1)
    step_count = 400 if has_gpu else 10
    eager_ms, trainer_ms = 1000 * measure_eager_step(step_count), 1000 * measure_trainer_step(step_count)
    device = torch.cuda.get_device_name() if has_gpu else "one core"
    print(
        f"VDSR on {device}: eager float32 {eager_ms:.2f} ms, textsr {trainer_ms:.2f} ms, {eager_ms / trainer_ms:.1f}x"
    )


def measure_faithful_model(config: BenchmarkConfig) -> None:
    """Train on one core and the paper's 537 lines, and print the PSNR. The time includes loading and export."""
    dataset, settings = config.load_icdar(presets.ZHANG_VALIDATION_LINES), presets.faithful()
    torch.set_num_threads(1)
    start_time = time.process_time()
    trainer = PixelTrainer(
        settings, TrainingDuration(seconds=585), load_training_pairs(dataset, 10**7), device=torch.device("cpu")
    )
    trainer.train_until(1)
    model = Enhancer(export_network(settings.model, trainer.model.state_dict(), "faithful"))
    print(f"{trainer.step} steps in {time.process_time() - start_time:.0f} CPU seconds")
    for split in ("validation", "test"):
        model_psnr, bicubic_psnr = (
            average_fidelity(
                compute_fidelity(upscale(sample.lr_image), sample.hr_image) for sample in dataset.iter_samples(split)
            )["psnr"]
            for upscale in (model.run_network, lambda lr_image: rescale_image(lr_image, 2))
        )
        print(f"{split}: {model_psnr:.2f} dB, bicubic {bicubic_psnr:.2f} dB")


_IMPORT_AND_TRAIN_SCRIPT = """
import sys, pathlib, torch
from textsr.data.importer import import_source
from textsr.data.training_pairs import load_training_pairs
from textsr.data.settings import DataSettings
from textsr.studies import presets
from textsr.training.settings import TrainingDuration
from textsr.training.pixel_trainer import PixelTrainer
directory = pathlib.Path(sys.argv[1])
dataset = import_source(directory, directory.with_suffix(".parquet"), DataSettings(images="sharp", scale=2))
pairs = load_training_pairs(dataset, 1_500_000)
PixelTrainer(presets.small("none"), TrainingDuration(steps=20), pairs, device=torch.device("cpu")).train_until(1)
"""


def measure_large_datasets(config: BenchmarkConfig) -> None:
    """Print the wall time and peak memory to import thousands of pages and train on them."""
    originals = [render_page(index) for index in range(10)]
    for page_count in (1000, 10_000):
        directory = config.temporary_directory / f"pages{page_count}"
        directory.mkdir()
        for index in range(page_count):
            # Each page is shifted, because the import counts identical images once.
            shifted = np.roll(originals[index % 10], divmod(index // 10, 32), (0, 1))
            Image.fromarray(shifted).save(directory / f"{index}.png", compress_level=1)
            (directory / f"{index}.txt").write_text("a page of words " * 150)
        usage = run_command(sys.executable, "-c", _IMPORT_AND_TRAIN_SCRIPT, directory)
        print(f"import and train on {page_count} pages: {usage.wall_seconds:.0f} s, peak {usage.peak_megabytes:.0f} MB")
