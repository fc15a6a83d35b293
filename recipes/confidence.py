#!/usr/bin/env python
"""Fit the default models of word confidence on rendered text, and print them for `textsr/decoding/confidence.py`."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from random import Random

import torch

from textsr.data.settings import RenderSettings
from textsr.data.synthetic.degradation import SceneBatch, degrade_scenes
from textsr.data.synthetic.layouts import SceneRenderer
from textsr.evaluation.confidence import fit_coefficients, label_words
from textsr.imaging.transforms import Pixels
from textsr.reader.loading import create_enhanced_reader, load_reader_bundle
from textsr.reader.reader import Reader

FONT_SIZE_RANGE_PX = (6, 13)
BLOCK_SIZE_EM = (9, 28)
READERS = {"POSTERIOR_COEFFICIENTS": load_reader_bundle(), "WORD_COEFFICIENTS": create_enhanced_reader("fast")}
# Rendered text is less predictable than real text, so the first model is averaged with the decoder's own confidence.
# The weight was selected on the validation splits.
DECODER_COEFFICIENTS, DECODER_WEIGHT = {"intercept": 0.5, "log_odds": 0.75}, 0.4


def render_blocks(settings: RenderSettings, count: int) -> Iterator[tuple[Pixels, str]]:
    renderer, random, generator = SceneRenderer(settings), Random(0), torch.Generator().manual_seed(0)
    for _ in range(count):
        font_size_px = random.uniform(*FONT_SIZE_RANGE_PX)
        height, width = (round(font_size_px * side) for side in BLOCK_SIZE_EM)
        scene = renderer.render_text_block(height, width, font_size_px, random)
        image = degrade_scenes(SceneBatch.from_scenes([scene]), generator).lr_images[0, 0]
        yield (255 * image).round().byte().numpy(), " ".join(span.text for span in scene.canvas.spans)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fonts", type=Path, nargs="*", default=[], help="font files or directories")
    parser.add_argument("--corpus", type=Path, nargs="*", default=[], help="files of English text")
    parser.add_argument("--blocks", type=int, default=240, help="of about 40 words each")
    options = parser.parse_args()
    blocks = list(render_blocks(RenderSettings(fonts=options.fonts, corpus=options.corpus), options.blocks))
    for name, bundle in READERS.items():
        reader, weight = Reader(bundle), DECODER_WEIGHT if bundle.spec.decoder else 0
        words = [
            word
            for image, text in blocks
            for word in label_words(bundle, reader.run_branches(image, "page"), text, str)
        ]
        coefficients = {
            key: (1 - weight) * value + weight * DECODER_COEFFICIENTS.get(key, 0)
            for key, value in fit_coefficients(words, {}, prior_precision=1).items()
        }
        print(f"# {len(words)} words, {sum(not word.is_correct for word in words)} of them wrong")
        print(f"{name}: Coefficients =", {key: round(value, 2) for key, value in coefficients.items() if value})


if __name__ == "__main__":
    main()
