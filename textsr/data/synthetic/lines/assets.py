"""Turning the prepared fonts and text into the arrays that the renderer samples from."""

import json
import lzma
import multiprocessing
import tarfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random

import numpy as np
import torch
from torch import Tensor

from textsr.data.synthetic.lines.atlas import RasterStyle, TrainingFont, rasterize_font
from textsr.data.synthetic.lines.corpus import Chunk, LineCorpus, TextSources

FONTS_FILE, FONT_INDEX, TEXT_FILE = "fonts.tar.xz", "index.json", "text.json.xz"

# Relative number of lines set in each group of fonts. Blackletter is also chosen for all text of the genre `fraktur`,
# and the Greek fonts compete only for Greek text.
GROUP_WEIGHTS = {
    "common": 29, "other": 35, "display": 2, "typewriter": 11, "monospace": 8, "greek": 12, "blackletter": 0.4,
    "small_caps": 0.6, "antialiased": 4, "bitmap": 7, "dots": 2.5,
}  # fmt: skip
# For each derived raster style: how many fonts to make per 1,000 given ones, and the range of their pixel sizes.
_DERIVED_STYLES: dict[RasterStyle, tuple[int, int, int]] = {
    "antialiased": (100, 10, 16),
    "bitmap": (160, 11, 22),
    "dots": (50, 10, 15),
    "small_caps": (30, 100, 100),
}
_CHUNKS_PER_TASK = 100

_corpus: LineCorpus  # set before the worker processes fork, so that they inherit it


@dataclass(frozen=True)
class LineAssets:
    """Glyphs and text, on the device that renders."""

    cells: Tensor  # uint8 (cell, column, row); cell 0 is empty
    cell_indices: Tensor  # (font, glyph); 0 where the font lacks the glyph
    metrics: Tensor  # (font, glyph, 3): advance, top and bottom
    font_weights: Tensor  # (font,)
    is_blackletter: Tensor  # (font,)
    is_typewriter: Tensor  # (font,)
    class_ids: Tensor  # int16 (chunk, CHUNK_LENGTH)
    languages: Tensor  # (chunk,)
    genres: Tensor  # (chunk,)


def read_sources(directory: Path) -> tuple[list[TrainingFont], TextSources]:
    """Read the files that the scripts in `recipes/recognizer` wrote to `directory`."""
    with tarfile.open(directory / FONTS_FILE) as archive:
        files = {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    fonts = [
        TrainingFont(files[str(index)], entry["coverage"], entry["family"], entry["style"], entry["group"])
        for index, entry in enumerate(json.loads(files[FONT_INDEX]))
    ]
    return fonts, json.loads(lzma.decompress((directory / TEXT_FILE).read_bytes()))


def build_assets(
    fonts: Sequence[TrainingFont], text: TextSources, chunk_count: int, seed: int, device: torch.device
) -> LineAssets:
    """Rasterize `fonts` and sample `chunk_count` chunks of `text`, on every core. Call it before CUDA starts."""
    global _corpus
    _corpus = LineCorpus(text)
    random = Random(seed)
    fonts = [*fonts, *_derive_fonts(fonts, random)]
    task_seeds = [random.getrandbits(64) for _ in range(-(-chunk_count // _CHUNKS_PER_TASK))]
    with multiprocessing.get_context("fork").Pool() as pool:
        pending_chunks = pool.map_async(_sample_chunks, task_seeds, 1)
        cells, metrics_by_font = zip(*pool.map(rasterize_font, fonts, 4), strict=True)
        class_ids, languages, genres = zip(*(chunk for task in pending_chunks.get() for chunk in task), strict=True)
    metrics = np.stack(metrics_by_font)
    has_glyph = metrics[..., 0] > 0
    groups = np.array([font.group for font in fonts])
    arrays = {
        "cell_indices": (has_glyph.cumsum().reshape(has_glyph.shape) - 1) * has_glyph,
        "metrics": metrics,
        "font_weights": _compute_font_weights(fonts),
        "is_blackletter": groups == "blackletter",
        "is_typewriter": groups == "typewriter",
        "class_ids": np.stack(class_ids),
        "languages": np.array(languages),
        "genres": np.array(genres),
    }
    return LineAssets(
        cells=torch.cat([torch.from_numpy(font_cells).to(device) for font_cells in cells]),
        **{name: torch.from_numpy(array).to(device) for name, array in arrays.items()},
    )


def _sample_chunks(seed: int) -> list[Chunk]:
    random = Random(seed)
    return [_corpus.sample_chunk(random) for _ in range(_CHUNKS_PER_TASK)]


def _is_slanted(font: TrainingFont) -> bool:
    return "italic" in font.style.lower() or "oblique" in font.style.lower()


def _derive_fonts(fonts: Sequence[TrainingFont], random: Random) -> list[TrainingFont]:
    """Return screen, printer and small-capital renderings of a sample of the upright fonts."""
    group_weights = {"common": 5, "monospace": 4, "typewriter": 3, "other": 0.4}
    weights = [0 if _is_slanted(font) else group_weights.get(font.group, 0) for font in fonts]
    return [
        replace(font, raster_style=style, group=style, pixel_size=random.randint(min_size, max_size))
        for style, (count, min_size, max_size) in _DERIVED_STYLES.items()
        for font in random.choices(fonts, weights, k=max(1, count * len(fonts) // 1000))
    ]


def _compute_font_weights(fonts: Sequence[TrainingFont]) -> np.ndarray:
    """Divide each group's weight among its fonts, preferring regular styles and discounting large families."""
    family_sizes = Counter((font.group, font.family) for font in fonts)
    weights = np.array(
        [
            (4 if font.style in ("Regular", "Book", "Roman", "Medium", "Normal") else 0.8 if _is_slanted(font) else 1.3)
            / family_sizes[font.group, font.family] ** 0.5
            for font in fonts
        ],
        np.float32,
    )
    groups = np.array([font.group for font in fonts])
    for group in set(groups):
        weights[groups == group] *= GROUP_WEIGHTS[group] / weights[groups == group].sum()
    return weights
