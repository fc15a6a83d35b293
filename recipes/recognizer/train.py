#!/usr/bin/env python
"""Pretrain the recognizer on synthetic lines, on a GPU if there is one. A rerun resumes from the checkpoint."""

import argparse
import time
from pathlib import Path

import safetensors
import torch
from safetensors.torch import load_file, save

from textsr.data.synthetic.charset import CLASSES, LANGUAGES
from textsr.data.synthetic.lines.assets import build_assets, read_sources
from textsr.data.synthetic.lines.renderer import LineRenderer
from textsr.models.line_network import LineNetwork
from textsr.training.line_pretraining import LinePretrainer
from textsr.utils.files import write_atomically

WARMUP_STEPS = 150
DECAY_FRACTION = 0.7  # the learning rate falls linearly over this last part of the schedule
CHECKPOINT_INTERVAL_SECONDS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("assets", type=Path, help="the directory that prepare_fonts.py and prepare_text.py wrote")
    parser.add_argument("checkpoint", type=Path, help="a .safetensors file, which is resumed if it exists")
    parser.add_argument(
        "--seconds", type=float, required=True, help="training time, earlier runs included; CPU time without a GPU"
    )
    parser.add_argument("--size", type=int, nargs=3, default=(32, 256, 8), metavar=("CHANNELS", "DIMENSION", "DEPTH"))
    parser.add_argument("--batch-columns", type=int, default=262_144, help="columns per batch; 16384 suits a CPU")
    parser.add_argument("--learning-rate", type=float, default=2.5e-3)
    parser.add_argument("--chunks", type=int, default=100_000, help="of sampled text; 20000 suits a CPU")
    parser.add_argument("--compile", action="store_true", help="compile the sequence blocks")
    return parser.parse_args()


def save_checkpoint(path: Path, network: LineNetwork, seconds: float) -> None:
    state = {
        name: (tensor.half() if tensor.ndim > 1 else tensor).contiguous()
        for name, tensor in network.state_dict().items()
    }
    write_atomically(path, save(state, {"seconds": str(seconds)}))


def main() -> None:
    options = parse_arguments()
    if options.checkpoint.exists():
        network = LineNetwork.from_state_dict(load_file(options.checkpoint))
        with safetensors.safe_open(options.checkpoint, "pt") as checkpoint:
            seconds = float(checkpoint.metadata()["seconds"])
    else:
        torch.manual_seed(0)
        network, seconds = LineNetwork(len(CLASSES), len(LANGUAGES), *options.size), 0.0
    seed = round(seconds)  # a resumed run renders new lines
    # Counting the devices does not start CUDA, which must wait until `build_assets` has forked its workers.
    device = torch.device("cuda" if torch.cuda.device_count() else "cpu")
    assets = build_assets(*read_sources(options.assets), options.chunks, seed, device)
    torch.set_float32_matmul_precision("high")
    torch.set_flush_denormal(True)
    network.to(device, memory_format=torch.channels_last)
    for block in network.blocks if options.compile else ():
        block.compile(dynamic=True)
    trainer = LinePretrainer(network, LineRenderer(assets, seed), options.batch_columns, seed)
    trainer.train_step(0)  # compilation is not training time
    clock = time.monotonic if device.type == "cuda" else time.process_time  # a suspended run keeps its schedule

    while seconds < options.seconds:
        start_time, losses = clock() - seconds, []
        checkpoint_seconds = min(options.seconds, seconds + CHECKPOINT_INTERVAL_SECONDS)
        while seconds < checkpoint_seconds:
            decay = (1 - seconds / options.seconds) / DECAY_FRACTION
            losses.append(trainer.train_step(options.learning_rate * min(1, trainer.step_count / WARMUP_STEPS, decay)))
            seconds = clock() - start_time
        loss = torch.stack(losses).mean().item()
        print(f"{seconds:.0f} s: step {trainer.step_count}, {trainer.line_count} lines, loss {loss:.4f}", flush=True)
        save_checkpoint(options.checkpoint, network, seconds)


if __name__ == "__main__":
    main()
