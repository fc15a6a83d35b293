"""Configuration, synthetic inputs and subprocess measurement that the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from textsr.data.dataset import Dataset, Split
from textsr.data.importer import import_source
from textsr.data.settings import DataSettings
from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.fonts import list_bundled_fonts
from textsr.imaging.transforms import Pixels

SEED = 77  # of the synthetic inputs; no model or threshold was tuned on it
TEXTSR_COMMAND = [sys.executable, "-m", "textsr"]


@dataclass(frozen=True)
class BenchmarkConfig:
    """The command-line options of `run.py`.

    Attributes:
        temporary_directory: Deleted when the run ends.
        cache_directory: Holds datasets, predictions and workspaces; `--keep` preserves it between runs.
        data_directory: The public datasets, or None if only synthetic inputs are available.
        suite_names: The suites to evaluate; empty for all.
        split: The split that the sections `shipped` and `enhanced` evaluate.
    """

    temporary_directory: Path
    cache_directory: Path
    data_directory: Path | None
    suite_names: list[str]
    split: Split = "test"

    @property
    def icdar_archive(self) -> Path:
        assert self.data_directory
        return self.data_directory / "icdar2015-textsr.zip"

    def load_icdar(self, validation_count: int | None = None) -> Dataset:
        """Import ICDAR once, with `validation_count` validation lines; by default a fifth of the training lines."""
        path = self.cache_directory / f"icdar-{validation_count or 'fifth'}.parquet"
        if not path.exists():
            import_source(self.icdar_archive, path, DataSettings(validation_count=validation_count))
        return Dataset(path)


class ResourceUsage(NamedTuple):
    wall_seconds: float
    peak_megabytes: float


def render_page(index: int, height: int = 450, width: int = 300) -> Pixels:
    """Render synthetic page number `index`: prose at a font size of 7.5 pixels, like a book scanned at 50 dpi."""
    random = Random(SEED + index)
    words = Corpus().generate_words("prose", random)
    font = ImageFont.truetype(random.choice(list_bundled_fonts()), 30)
    image = Image.new("L", (4 * width, 4 * height), 255)
    for top in range(160, image.height - 200, 42):
        line = next(words)
        while font.getlength(line) < image.width - 480:
            line += f" {next(words)}"
        ImageDraw.Draw(image).text((140, top), line, 0, font)
    return np.asarray(image.reduce(4))


def run_command(*arguments: object, core_count: int | None = None) -> ResourceUsage:
    """Run the command `arguments`, pinned to `core_count` cores (by default all), and return its resource usage."""
    affinity_command = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))]
    with tempfile.NamedTemporaryFile("r") as usage_file:
        # GNU time measures the memory, because a direct child would inherit the peak of this process.
        command = ["time", "-f", "%M", "-o", usage_file.name, *affinity_command, *map(str, arguments)]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        return ResourceUsage(time.perf_counter() - start_time, int(usage_file.read()) / 1000)


def save_images(directory: Path, images: list[Pixels]) -> Path:
    """Create `directory`, save `images` in it as 0.png, 1.png and so on, and return it."""
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{index}.png")
    return directory
