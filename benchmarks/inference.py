"""Speed and memory of the bundled models, through the Python API and the command line."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
import torch
from harness import SEED, TEXTSR_COMMAND, BenchmarkConfig, render_page, run_command, save_images
from suites import load_office_samples

from textsr.data.downscaling import downscale_image
from textsr.data.synthetic.datasets import render_lines
from textsr.enhancement.enhancer import Enhancer
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import Pixels
from textsr.models.super_resolution import SuperResolutionModel
from textsr.ocr.pool import EnginePool
from textsr.ocr.settings import OcrSettings
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.studies import presets
from textsr.training.patch_batches import to_image_tensor
from textsr.utils.concurrency import get_cpu_count, map_in_threads


def render_line_images(line_count: int) -> list[Pixels]:
    return [sample.lr_image for sample in render_lines("test", line_count, 2, SEED)]


def measure_cpu_seconds(function: Callable[[Pixels], object], images: list[Pixels]) -> float:
    """Return the mean CPU time of `function` over `images`, after one warm-up call."""
    function(images[0])
    start_time = time.process_time()
    for image in images:
        function(image)
    return (time.process_time() - start_time) / len(images)


def measure_enhancer_speed(config: BenchmarkConfig) -> None:
    """Print the CPU time of each bundled enhancer, beside that of VDSR-20 on lines and of Tesseract on pages."""
    torch.set_num_threads(1)
    vdsr = SuperResolutionModel(presets.zhang("none").model).eval()
    engine = EnginePool(OcrSettings())
    enhancers = {name: Enhancer.from_file(path, thread_count=1) for name, path in BUNDLED_ENHANCERS.items()}
    line_sets = {"synthetic line": render_line_images(100)}
    page_sets = {"synthetic page": [render_page(index) for index in range(3)]}
    if config.data_directory:
        line_sets["ICDAR line"] = [sample.lr_image for sample in config.load_icdar().iter_samples("test")]
        book_paths = sorted((config.data_directory / "books").glob("*.tif"))[::4]
        page_sets["book page"] = [downscale_image(read_page(path).pixels, 6) for path in book_paths]
        page_sets["office page"] = [sample.lr_image for sample in load_office_samples(config.data_directory / "office")]
    for label, images in line_sets.items():
        with torch.no_grad():
            vdsr_ms = 1000 * measure_cpu_seconds(lambda image: vdsr(to_image_tensor(image, 1)), images)
        for name, enhancer in enhancers.items():
            enhancer_ms = 1000 * measure_cpu_seconds(enhancer, images)
            print(f"{name}, {label}: {enhancer_ms:.2f} ms, VDSR-20 {vdsr_ms:.0f} ms, {vdsr_ms / enhancer_ms:.0f}x")
    for label, images in page_sets.items():
        for name, enhancer in enhancers.items():
            enhancer_seconds = measure_cpu_seconds(enhancer, images)
            enhanced_images = [enhancer(image) for image in images]
            ocr_seconds = measure_cpu_seconds(lambda image: engine.recognize_lines(image, "page"), enhanced_images)
            print(
                f"{name}, {label}: {enhancer_seconds:.3f} s, then Tesseract {ocr_seconds:.2f} s, "
                f"ratio {enhancer_seconds / ocr_seconds:.2f}"
            )


def measure_thread_scaling(_: BenchmarkConfig) -> None:
    """Compare the wall time of all cores on one image with that of one image per core, which batch commands use."""
    core_count = get_cpu_count()
    image_sets = {"lines": render_line_images(200), "pages": [render_page(index) for index in range(2 * core_count)]}
    for (name, path), (label, images) in itertools.product(BUNDLED_ENHANCERS.items(), image_sets.items()):
        seconds = []
        for threads_per_image in (core_count, 1):
            enhancer = Enhancer.from_file(path, thread_count=threads_per_image)
            enhancer(images[0])
            start_time = time.perf_counter()
            list(map_in_threads(enhancer, images, core_count // threads_per_image))
            seconds.append(time.perf_counter() - start_time)
        print(f"{name}, {len(images)} {label}: all cores per image {seconds[0]:.2f} s, one core {seconds[1]:.2f} s")


def measure_startup_time(config: BenchmarkConfig) -> None:
    """Print the median wall time of commands that do little work."""
    image_path = save_images(config.temporary_directory / "one-line", render_line_images(1)) / "0.png"
    commands = {
        "python alone": [sys.executable, "-c", ""],
        "--help": [*TEXTSR_COMMAND, "--help"],
        "read one line": [*TEXTSR_COMMAND, "read", image_path],
        "read one line, fast": [*TEXTSR_COMMAND, "read", image_path, "--model", "fast"],
    }
    for label, command in commands.items():
        print(f"{label}: {statistics.median(run_command(*command).wall_seconds for _ in range(5)):.2f} s")


def measure_batch_throughput(config: BenchmarkConfig) -> None:
    """Print the wall time of `textsr read` on one and on two cores, and its peak memory."""
    directory = config.temporary_directory
    pages = [render_page(index, 220, 300) for index in range(100)]
    input_directories = {
        "1,000 lines": save_images(directory / "lines", render_line_images(1000)),
        "100 pages": save_images(directory / "pages", pages),
    }
    for label, input_directory in input_directories.items():
        command = [*TEXTSR_COMMAND, "read", input_directory, "--out"]
        one_core, two_cores = (
            run_command(*command, directory / f"{label} {core_count}", core_count=core_count) for core_count in (1, 2)
        )
        print(
            f"read {label}: one core {one_core.wall_seconds:.1f} s, two cores {two_cores.wall_seconds:.1f} s, "
            f"{one_core.wall_seconds / two_cores.wall_seconds:.2f}x; peak {two_cores.peak_megabytes:.0f} MB"
        )
    usage = run_command(*TEXTSR_COMMAND, "read", save_images(directory / "ten-pages", pages[:10]), core_count=2)
    print(f"read 10 pages: peak {usage.peak_megabytes:.0f} MB")


def measure_huge_page(config: BenchmarkConfig) -> None:
    """Print the wall time and peak memory of `textsr enhance` for an output of 100 megapixels."""
    directory = config.temporary_directory
    input_directory = save_images(directory / "huge", [np.tile(render_page(0, 500, 500), (5, 5))])
    usage = run_command(*TEXTSR_COMMAND, "enhance", input_directory, "--out", directory / "upscaled", "--scale", 4)
    print(f"enhance to 100 megapixels: {usage.wall_seconds:.0f} s, peak {usage.peak_megabytes:.0f} MB")
