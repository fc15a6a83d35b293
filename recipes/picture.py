#!/usr/bin/env python
"""Generate the README's before-and-after image from synthetic text."""

from pathlib import Path

import textsr
from textsr.data.synthetic.datasets import render_lines
from textsr.imaging.transforms import add_margin, rescale_image
from textsr.report.images import encode_image_grid

if __name__ == "__main__":
    enhancer = textsr.load()
    lr_images = [sample.lr_image for sample in render_lines("test", 30, 4, seed=3) if sample.lr_image.shape[1] > 80]
    rows = [
        [add_margin(rescale_image(image, 4, "lanczos"), enhancer.metadata.margin), enhancer(image, scale=4)]
        for image in lr_images[:6]
    ]
    Path("docs/before-after.png").write_bytes(encode_image_grid(rows))
