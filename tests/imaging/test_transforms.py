import numpy as np
import pytest
from support import generate_prose, render_text_image, render_text_mask

from textsr.imaging.transforms import (
    add_margin,
    estimate_background_color,
    estimate_background_level,
    is_light_on_dark,
    to_high_contrast_gray,
)


def render_levels(text_level, background_level, noise_sigma=0, **options):
    image = background_level + render_text_mask(**options) / 255 * (text_level - background_level)
    return np.random.default_rng(0).normal(image, noise_sigma).round().clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("noise_sigma", [0, 4, 20])
@pytest.mark.parametrize(("text_level", "background_level"), [(20, 200), (230, 60)])
def test_background_level_is_found(text_level, background_level, noise_sigma):
    image = render_levels(text_level, background_level, noise_sigma)
    assert estimate_background_level(image) == pytest.approx(background_level, abs=noise_sigma)


def test_scanner_border_is_not_the_background():
    assert estimate_background_level(np.pad(render_text_image(generate_prose(0, 8)), 5)) == 255


def test_background_has_a_level_for_each_channel():
    image = np.stack([render_levels(0, level) for level in (250, 200, 90)], -1)
    assert estimate_background_color(image).tolist() == [250, 200, 90]


@pytest.mark.parametrize("channel_shape", [(), (3,)], ids=["gray", "color"])
def test_margin_is_filled_with_the_median_of_the_border(channel_shape):
    image = np.full((20, 20, *channel_shape), 90, np.uint8)
    image[1:-1, 1:-1] = 250
    assert np.unique(add_margin(image, 3)[:3]).tolist() == [90]


@pytest.mark.parametrize("border_em", [0, 10])
@pytest.mark.parametrize(("text_level", "background_level"), [(0, 255), (255, 0), (10, 90), (255, 170)])
def test_polarity_is_found(text_level, background_level, border_em):
    image = render_levels(text_level, background_level, 3, border_em=border_em)
    assert is_light_on_dark(image) == (text_level > background_level)


@pytest.mark.parametrize("text_color", [(0, 0, 238), (205, 0, 0)])
def test_colored_line_among_white_ones_keeps_its_contrast(text_color):
    line = render_text_mask(font_size_px=14)
    page = np.vstack([line[..., None] / 255 * color for color in ((255,) * 3, text_color, (255,) * 3)]).astype(np.uint8)
    assert to_high_contrast_gray(page)[len(line) : 2 * len(line)].max() > 0.9 * max(text_color)
