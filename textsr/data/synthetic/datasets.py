"""Labeled samples that are rendered on demand: degraded lines, and the built-in demonstration dataset.

The built-in dataset simulates pages from one worn typewriter. Its glyphs and its degradation are independent of the
training renderer, so it is as unfamiliar to the bundled models as a user's documents are.
"""

import itertools
import re
import string
from collections.abc import Iterator
from pathlib import Path
from random import Random

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from textsr.data.dataset import Dataset, DatasetInfo, Sample, Split, write_dataset
from textsr.data.downscaling import downscale_image
from textsr.data.settings import DataSettings, RenderSettings
from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.degradation import SceneBatch, degrade_scenes
from textsr.data.synthetic.fonts import list_bundled_fonts
from textsr.data.synthetic.layouts import SceneRenderer
from textsr.data.synthetic.typesetting import OVERSAMPLING_FACTOR
from textsr.imaging.transforms import Pixels, encode_png, rescale_image

_Coverage = NDArray[np.float32]  # 0 is background, and 1 is foreground

_LINE_SCENE_SIZE_PX = (20, 128)  # gives lines that are 9 to 12 pixels high
_LINE_BATCH_SIZE = 50
# English Tesseract cannot output accents or runs of symbols, so other lines would only add a constant error.
_RECOGNIZABLE_TEXT = re.compile(r"[A-Za-z0-9 .,:;%$/()-]{4,}")

BUILTIN_PAGE_COUNTS: dict[Split, int] = {"train": 36, "validation": 8, "test": 8}
_LINES_PER_PAGE = 8
_CHARACTERS_PER_LINE = 34
# These four lengths apply before the page is downscaled.
_CHARACTER_WIDTH_PX = 30
_LINE_HEIGHT_PX = 72
_FONT_SIZE_PX = 46
_MARGIN_PX = 60
_DOWNSCALE_FACTOR = 5.5
_JPEG_QUALITY = 70
_TYPEWRITER_CHARACTERS = string.ascii_letters + string.digits + ".,:;-/()%$"
_FILLED_CHARACTERS = "aeg"  # their counters are filled
_BROKEN_CHARACTERS = "dhmot"  # part of a stroke is missing


def render_lines(split: Split, count: int, scale: int, seed: int) -> Iterator[Sample]:
    """Yield `count` degraded, labeled lines, determined by `split` and `seed`. HR images are `scale` times as large."""
    renderer = SceneRenderer(RenderSettings())
    random = Random(f"built-in/{split}/{seed}")
    generator = torch.Generator().manual_seed(random.getrandbits(62))
    all_scenes = (renderer.render_line(*_LINE_SCENE_SIZE_PX, random) for _ in itertools.count())
    recognizable_scenes = (scene for scene in all_scenes if _RECOGNIZABLE_TEXT.fullmatch(scene.text or ""))
    for start_index in range(0, count, _LINE_BATCH_SIZE):
        scenes = list(itertools.islice(recognizable_scenes, min(_LINE_BATCH_SIZE, count - start_index)))
        batch = degrade_scenes(SceneBatch.from_scenes(scenes), generator)
        lr_images, hr_images = (
            (255 * images[:, 0]).round().byte().numpy() for images in (batch.lr_images, batch.hr_images)
        )
        for index, (scene, lr_image, hr_image) in enumerate(
            zip(scenes, lr_images, hr_images, strict=True), start_index
        ):
            lr_crop = _crop_window(lr_image, scene.window, 1)
            hr_crop = rescale_image(
                _crop_window(hr_image, scene.window, OVERSAMPLING_FACTOR), scale / OVERSAMPLING_FACTOR
            )
            sample_id = f"{split}-{index:04}"
            yield Sample(sample_id, sample_id, split, encode_png(lr_crop), encode_png(hr_crop), scene.text)


def _crop_window(image: Pixels, window: tuple[int, int, int, int], scale: int) -> Pixels:
    left, top, right, bottom = (scale * edge for edge in window)
    return image[top:bottom, left:right]


def render_builtin_dataset(output_path: Path, settings: DataSettings) -> Dataset:
    """Write the built-in dataset to `output_path`. Of `settings`, it uses `scale`, `most_scored` and `seed`."""
    info = DatasetInfo(
        source="built-in synthetic typewritten pages, a demonstration",
        layout="page",
        scale=settings.scale or 4,
        max_scored_samples=settings.get_max_scored_samples("page"),
    )
    return write_dataset(output_path, _generate_pages(settings.seed), info)


def _generate_pages(seed: int) -> Iterator[Sample]:
    random, corpus = np.random.default_rng(seed), Corpus()
    glyphs = _create_typewriter_glyphs(random)
    for split, page_count in BUILTIN_PAGE_COUNTS.items():
        for index in range(page_count):
            sample_id = f"{split}-{index:02}"
            lines = _wrap_words(corpus.generate_words("prose", Random(f"built-in/{sample_id}/{seed}")))
            lr_image = downscale_image(_render_page(lines, glyphs, random), _DOWNSCALE_FACTOR, _JPEG_QUALITY)
            yield Sample(sample_id, sample_id, split, encode_png(lr_image), text="\n".join(lines))


def _create_typewriter_glyphs(random: np.random.Generator) -> dict[str, _Coverage]:
    """Give each character a distortion, a baseline offset and defects, which are the same wherever it occurs."""
    font = ImageFont.truetype(next(path for path in list_bundled_fonts() if path.stem == "DejaVuSerif"), _FONT_SIZE_PX)
    size = (2 * _CHARACTER_WIDTH_PX, _LINE_HEIGHT_PX)
    center_x = _CHARACTER_WIDTH_PX
    x, y = np.meshgrid(*(np.arange(length, dtype=np.float32) for length in size))

    def sample_displacement() -> NDArray[np.floating]:
        coarse_field = random.normal(0, 1.3, (4, 3)).astype(np.float32)
        return np.asarray(cv2.resize(coarse_field, size, interpolation=cv2.INTER_CUBIC), np.float32)

    glyphs = {}
    for character in _TYPEWRITER_CHARACTERS:
        image = Image.new("L", size)
        ImageDraw.Draw(image).text((center_x, 0.72 * _LINE_HEIGHT_PX), character, 255, font, anchor="ms")
        x_compression = max(1, font.getlength(character) / (0.95 * _CHARACTER_WIDTH_PX))
        map_x = (center_x + (x - center_x) * x_compression + sample_displacement()).astype(np.float32)
        map_y = (y + sample_displacement() + random.normal(0, 2)).astype(np.float32)
        glyph = cv2.remap(np.asarray(image, np.float32) / 255, map_x, map_y, cv2.INTER_LINEAR)
        if character in _FILLED_CHARACTERS:
            glyph = np.maximum(glyph, 0.7 * cv2.morphologyEx(glyph, cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8)))
        if character in _BROKEN_CHARACTERS:
            foreground_pixels = np.argwhere(glyph > 0.5)
            gap_y, gap_x = foreground_pixels[random.integers(len(foreground_pixels))]
            glyph = glyph * (np.hypot(x - gap_x, y - gap_y) > 7)
        glyphs[character] = glyph.astype(np.float32)
    return glyphs


def _wrap_words(words: Iterator[str]) -> list[str]:
    """Fill the lines of one page with those of `words` that the typewriter can print."""
    lines = [""]
    for word in words:
        if not set(word) <= set(_TYPEWRITER_CHARACTERS):
            continue
        if len(lines[-1]) + len(word) < _CHARACTERS_PER_LINE:
            lines[-1] = f"{lines[-1]} {word}".strip()
        elif len(lines) == _LINES_PER_PAGE:
            break
        else:
            lines.append(word)
    return lines


def _render_page(lines: list[str], glyphs: dict[str, _Coverage], random: np.random.Generator) -> Pixels:
    height = _LINES_PER_PAGE * _LINE_HEIGHT_PX + 2 * _MARGIN_PX
    width = _CHARACTERS_PER_LINE * _CHARACTER_WIDTH_PX + 2 * _MARGIN_PX
    coverage = np.zeros((height, width), np.float32)
    for row, line in enumerate(lines):
        for column, character in enumerate(line):
            if character == " ":
                continue
            top = _MARGIN_PX + row * _LINE_HEIGHT_PX
            left = _MARGIN_PX + column * _CHARACTER_WIDTH_PX - _CHARACTER_WIDTH_PX // 2 + int(random.integers(-1, 2))
            region = coverage[top : top + _LINE_HEIGHT_PX, left : left + 2 * _CHARACTER_WIDTH_PX]
            np.maximum(region, glyphs[character] * random.uniform(0.6, 1), out=region)
    # A carbon copy is blurred, and has a weaker second impression at an offset.
    foreground = cv2.GaussianBlur(coverage + 0.25 * np.roll(coverage, (3, 4), (0, 1)), (0, 0), 1.6)
    background = 222 + cv2.resize(random.normal(0, 6, (12, 20)), (width, height), interpolation=cv2.INTER_CUBIC)
    return np.asarray((background * (1 - 0.8 * foreground.clip(0, 1))).clip(0, 255), np.uint8)
