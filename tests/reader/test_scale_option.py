"""`scale` reaches a primary branch that has no enhancer."""

import numpy as np
from support import SENTENCE, render_text_image

import textsr


def test_scale_upscales_for_the_default_reader_and_keeps_the_boxes():
    image = render_text_image(font_size_px=12)
    (original,), (upscaled,) = textsr.read(image), textsr.read(image, scale=4)
    assert (upscaled.steps["scale"], upscaled.text) == (4, SENTENCE)
    assert np.abs(np.subtract(*([word.box for word in page.words] for page in (original, upscaled)))).max() <= 3
