"""The bundled enhancers on inputs that super-resolution for OCR commonly gets wrong."""

import string
from random import Random

import numpy as np
import pytest
import skimage.data
from PIL import Image
from support import SENTENCE, generate_prose, recognize_text, render_text_image, render_text_mask

import textsr
from textsr.enhancement.enhancer import Enhancer
from textsr.errors import TextsrError
from textsr.evaluation.metrics import Score
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import add_margin, rescale_image
from textsr.reader.loading import BUNDLED_ENHANCERS


@pytest.fixture(scope="module", params=BUNDLED_ENHANCERS)
def enhance(request):
    return textsr.load(request.param)


def test_bundled_models_total_under_6_mb():
    assert sum(path.stat().st_size for path in BUNDLED_ENHANCERS.values()) < 6e6


def colorize(alpha, color, background):
    return np.round(np.array(background) + alpha[..., None] / 255 * np.subtract(color, background)).astype(np.uint8)


def compute_page_cer(image, reference_text):
    return Score.from_texts([recognize_text(image, "page")], [" ".join(reference_text.split())], "page").cer


ALPHA = render_text_mask()
COLOR_VARIANTS = {
    "gray": 255 - ALPHA,
    "negative": ALPHA,
    "opaque RGBA": colorize(ALPHA, (0, 0, 0, 255), (255, 255, 255, 255)),
    "black on transparent": colorize(ALPHA, (0, 0, 0, 255), (0, 0, 0, 0)),
    "white on transparent": colorize(ALPHA, (255, 255, 255, 255), (255, 255, 255, 0)),
    "yellow on black": colorize(ALPHA, (255, 255, 0), (0, 0, 0)),
    "blue on black": colorize(ALPHA, (0, 0, 255), (0, 0, 0)),
    "red on green": colorize(ALPHA, (255, 0, 0), (0, 130, 0)),
}


@pytest.mark.parametrize("variant", COLOR_VARIANTS)
def test_line_is_read_in_any_colors(enhance, variant):
    assert recognize_text(enhance(COLOR_VARIANTS[variant])) == SENTENCE


@pytest.mark.parametrize(
    ("mode", "name", "options"),
    [("CMYK", "a.jpg", {"quality": 95}), ("P", "a.gif", {}), ("1", "a.tif", {"compression": "group4"})],
)
def test_line_is_read_in_other_image_modes(enhance, tmp_path, mode, name, options):
    Image.fromarray(render_text_image(font_size_px=16)).convert(mode, dither=Image.Dither.NONE).save(
        tmp_path / name, **options
    )
    assert recognize_text(enhance(read_page(tmp_path / name).pixels)) == SENTENCE


@pytest.mark.parametrize("seed", range(3))
def test_inverted_panel_whose_edge_touches_letters_is_read(enhance, seed):
    text = generate_prose(seed, 9)
    page = render_text_image(text, 10, border_em=2).copy()
    top, bottom = (round(fraction * len(page)) + seed for fraction in (0.4, 0.6))
    page[top:bottom] = 255 - page[top:bottom]
    assert compute_page_cer(enhance(page), text) < 3


@pytest.mark.parametrize("text", ["20481", "Total"])
@pytest.mark.parametrize("font_size_px", [10, 50])
def test_text_that_touches_the_edge_is_read(text, font_size_px):
    enhance, image = textsr.load(), render_text_image(text, font_size_px, border_em=0)
    assert recognize_text(enhance(image), enhance.choose_route(image).layout) == text


def test_large_sharp_text_is_unchanged(enhance):
    page = render_text_image(generate_prose(0, 6), 40, border_em=1)
    assert np.array_equal(enhance(page), page)


@pytest.fixture(scope="module")
def legible_page():
    return np.tile(render_text_image(generate_prose(0, 8), 22, border_em=3), (4, 2))


def test_clean_legible_page_is_unchanged(enhance, legible_page):
    assert np.array_equal(enhance(legible_page), legible_page)


def test_noisy_legible_page_goes_through_the_network(enhance, legible_page):
    noisy = np.random.default_rng(0).normal(0.7 * legible_page + 30, 15).clip(0, 255).astype(np.uint8)
    assert not enhance.choose_route(noisy).skips_network


def test_inverted_legible_page_goes_through_the_network(enhance, legible_page):
    assert not enhance.choose_route(255 - legible_page).skips_network


def test_clean_page_of_small_text_goes_through_the_network(enhance):
    assert not enhance.choose_route(render_text_image(generate_prose(0, 8), 17, border_em=3)).skips_network


def test_large_blurred_text_keeps_its_size(enhance):
    page = rescale_image(render_text_image(generate_prose(1, 2), 8, border_em=2), 5)
    assert enhance(page).shape == page.shape


def test_large_blurred_text_is_read(enhance):
    text = generate_prose(1, 6)
    page = rescale_image(render_text_image(text, 8, border_em=2), 5)
    assert compute_page_cer(enhance(page), text) < 2


def generate_noise(level, sigma):
    return np.random.default_rng(0).normal(level, sigma, (240, 200)).clip(0, 255).astype(np.uint8)


BLANK_IMAGES = {
    "white": generate_noise(255, 0),
    "black": generate_noise(0, 0),
    "grain": generate_noise(225, 6),
    "heavy noise": generate_noise(190, 25),
    "blotches": rescale_image(generate_noise(200, 18)[:60, :60], 4),
    "specks": np.where(generate_noise(128, 40) < 20, 0, 255).astype(np.uint8),
    "one pixel": np.zeros((1, 1), np.uint8),
}


@pytest.mark.parametrize("name", BLANK_IMAGES)
def test_blank_image_gives_no_text(enhance, name):
    result = enhance(BLANK_IMAGES[name])
    assert [recognize_text(result, "page", page_mode=mode) for mode in (3, 6)] == ["", ""]


@pytest.mark.parametrize("name", ["moon", "retina", "immunohistochemistry"])
def test_unseen_photograph_gives_no_text(enhance, name):
    assert recognize_text(enhance(rescale_image(getattr(skimage.data, name)(), 0.4)), "page") == ""


def test_serial_numbers_read_better_than_after_lanczos(enhance):
    random = Random(0)
    serials = ["".join(random.choices(string.ascii_uppercase + 2 * string.digits, k=12)) for _ in range(30)]
    images = [
        render_text_image(serial, 6, font_name=random.choice(["DejaVuSans", "DejaVuSansMono", "DejaVuSerif"]))
        for serial in serials
    ]
    enhanced, interpolated = (
        Score.from_texts([recognize_text(method(image)) for image in images], serials, "line")
        for method in (enhance, lambda image: add_margin(rescale_image(image, 4, "lanczos"), 12))
    )
    assert enhanced.cer < interpolated.cer


@pytest.mark.parametrize("name", BUNDLED_ENHANCERS)
@pytest.mark.parametrize("tile_px", [96, 160])
def test_tiled_output_matches_untiled_output(name, tile_px):
    page = render_text_image(generate_prose(0, 10, 6), 9)
    untiled, tiled = (
        Enhancer.from_file(BUNDLED_ENHANCERS[name], tile_size_px=tile_size_px)(page).astype(int)
        for tile_size_px in (None, tile_px)
    )
    assert np.abs(untiled - tiled).max() <= 1


def test_output_dpi_is_scaled(enhance):
    image = Image.fromarray(render_text_image())
    image.info["dpi"] = (100, 100)
    assert enhance(image, scale=2).info["dpi"] == (200, 200)


def test_pil_image_and_array_give_the_same_pixels(enhance):
    assert np.array_equal(enhance(Image.fromarray(render_text_image())), enhance(render_text_image()))


@pytest.mark.parametrize("image", [np.zeros((4, 4)), np.zeros((0, 4), np.uint8), "a.png"])
def test_invalid_image_is_rejected(enhance, image):
    with pytest.raises(TextsrError, match="An image must"):
        enhance(image)


@pytest.mark.parametrize(("option", "value"), [("layout", "word"), ("scale", 3), ("network", True)])
def test_invalid_option_is_rejected(enhance, option, value):
    with pytest.raises(TextsrError, match=f"{option} must be one of"):
        enhance(render_text_image(), **{option: value})
