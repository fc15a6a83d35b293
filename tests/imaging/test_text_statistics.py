import numpy as np
import pytest
from hard_cases import generate_hard_case
from support import generate_prose, render_text_image, render_text_mask

from textsr.imaging.text_statistics import measure_text
from textsr.imaging.transforms import rescale_image


@pytest.fixture(params=[7, 10, 16, 28, 48])
def font_size_px(request):
    return request.param


@pytest.fixture(params=[render_text_image, render_text_mask], ids=["dark on light", "light on dark"])
def render_text(request):
    return request.param


@pytest.mark.parametrize(("line_count", "expected"), [(1, "line"), (2, "page"), (12, "page")])
def test_layout_follows_the_line_count(render_text, font_size_px, line_count, expected):
    assert measure_text(render_text(generate_prose(font_size_px, line_count, 6), font_size_px)).layout == expected


@pytest.mark.parametrize("line_count", [1, 2, 12])
def test_x_height_follows_the_font_size(render_text, font_size_px, line_count):
    assert (
        0.4 * font_size_px
        <= measure_text(render_text(generate_prose(font_size_px, line_count, 6), font_size_px)).x_height
        <= 0.8 * font_size_px
    )


@pytest.mark.parametrize("seed", range(8))
def test_short_line_beside_a_long_one_makes_a_page(seed):
    assert measure_text(generate_hard_case("short-line", seed).image).layout == "page"


@pytest.mark.parametrize("seed", range(4))
def test_dot_pitch_is_found(seed):
    assert 3 <= measure_text(generate_hard_case("dot-matrix", seed).image).dot_pitch <= 5


@pytest.mark.parametrize("seed", range(4))
def test_dot_matrix_x_height_is_that_of_its_letters(seed):
    statistics = measure_text(generate_hard_case("dot-matrix", seed).image)
    assert 7 <= statistics.x_height / statistics.dot_pitch <= 11


@pytest.mark.parametrize("font_size_px", [6, 8, 12])
def test_small_monospaced_text_has_no_dot_pitch(font_size_px):
    assert not measure_text(
        render_text_image(generate_prose(font_size_px, 20, 9), font_size_px, font_name="DejaVuSansMono")
    ).dot_pitch


def test_sharp_text_has_narrow_edges():
    assert measure_text(render_text_image(generate_prose(0, 5), 40)).edge_width < 2


def test_blurred_text_has_wide_edges():
    downscaled = rescale_image(render_text_image(generate_prose(0, 5), 40), 0.25)
    assert measure_text(rescale_image(downscaled, 4)).edge_width > 2.6


def test_dithered_rules_are_not_taken_for_small_text():
    page = np.full((1600, 1400), 255, np.uint8)
    text = render_text_image(generate_prose(0, 4), 36)
    page[: len(text), : text.shape[1]] = text
    for top in range(400, 1600, 30):
        page[top : top + 4] = 255 * (np.random.default_rng(top).random((4, 1400)) < 0.6)
    assert measure_text(page).x_height > 16


def test_small_text_on_a_large_page_is_not_taken_for_a_halftone():
    assert measure_text(np.tile(render_text_image(generate_prose(0, 30, 9), 8), (6, 8))).x_height < 7
