"""No kind of text is lost between the enhancer and pretrained Tesseract."""

import cv2
import numpy as np
import pytest
from hard_cases import CASE_GENERATORS, generate_hard_case
from PIL import Image
from support import generate_prose, recognize_text, render_text_image

import textsr
from textsr.data.downscaling import downscale_image
from textsr.enhancement.postprocessing import mix_with_noisy_input, restore_foreground
from textsr.enhancement.regions import find_binarization_losses, find_nonblank_regions, find_small_print
from textsr.evaluation.metrics import Score
from textsr.imaging.transforms import rescale_image

SEEDS = range(3)


@pytest.fixture(scope="module")
def enhancer():
    return textsr.load("fast")


@pytest.mark.parametrize("kind", CASE_GENERATORS)
def test_each_kind_is_read(enhancer, kind):
    """The median is used, since Tesseract occasionally reads a good page in another order."""
    error_rates = []
    for image, text in (generate_hard_case(kind, seed) for seed in SEEDS):
        prediction = recognize_text(enhancer(image), enhancer.choose_route(image).layout)
        error_rates.append(Score.from_texts([prediction], [" ".join(text.split())], "page").cer)
    assert np.median(error_rates) <= 5


def test_generator_is_deterministic():
    assert np.array_equal(generate_hard_case("dot-matrix", 0).image, generate_hard_case("dot-matrix", 0).image)


def test_generator_depends_on_the_seed():
    assert generate_hard_case("dot-matrix", 0).text != generate_hard_case("dot-matrix", 1).text


@pytest.fixture(scope="module")
def large_line():
    return render_text_image(font_size_px=36)


@pytest.fixture(scope="module")
def enhanced_lines(enhancer, large_line):
    """The enhanced rows of each of nine lines, of which the fifth was inverted."""
    return np.split(enhancer(np.vstack([*[large_line] * 4, 255 - large_line, *[large_line] * 4])), 9)


def test_inverted_line_of_large_text_becomes_dark_on_light(enhanced_lines, large_line):
    assert np.abs(enhanced_lines[4].astype(int) - large_line).mean() < 10


@pytest.mark.parametrize("index", [0, 2, 8])
def test_lines_away_from_an_inverted_line_are_unchanged(enhanced_lines, large_line, index):
    assert np.array_equal(enhanced_lines[index], large_line)


@pytest.mark.parametrize("find_regions", [find_binarization_losses, find_small_print])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_plain_page_has_no_regions_to_enhance(find_regions, is_inverted):
    page = render_text_image(generate_prose(0, 8), 32)
    assert find_regions(255 - page if is_inverted else page, 18) == []


@pytest.fixture(scope="module")
def sparse_page():
    paragraph = render_text_image(generate_prose(0, 3), 10)
    return np.pad(np.vstack([paragraph, np.full_like(paragraph, 255), paragraph]), 60, constant_values=255)


@pytest.fixture(scope="module")
def nonblank_mask(sparse_page):
    mask = np.zeros(sparse_page.shape, bool)
    for left, top, right, bottom in find_nonblank_regions(sparse_page):
        mask[top:bottom, left:right] = True
    return mask


def test_nonblank_regions_cover_the_text(sparse_page, nonblank_mask):
    assert nonblank_mask[sparse_page < 240].all()


def test_nonblank_regions_exclude_margins_and_gaps(nonblank_mask):
    assert nonblank_mask.mean() < 0.4


def restore_erased_marks(*, has_specks):
    """Return the pixels of a period and of a row of specks, after restoring an output that has neither."""
    words = render_text_image(font_size_px=14, border_em=4)
    page, y, x = words.copy(), *(indices.max() for indices in np.nonzero(words < 128))
    page[y - 1 : y + 1, x + 3 : x + 5] = 0
    if has_specks:
        page[5, 10::30] = 0
    result = restore_foreground(rescale_image(words, 2), page, 8, is_page=True)
    return result[2 * y, 2 * x + 8], result[:20]


@pytest.mark.parametrize(("has_specks", "is_restored"), [(False, True), (True, False)])
def test_erased_period_is_restored_unless_the_page_is_noisy(has_specks, is_restored):
    period, _ = restore_erased_marks(has_specks=has_specks)
    assert (period < 128) == is_restored


def test_specks_are_not_restored():
    _, specks = restore_erased_marks(has_specks=True)
    assert specks.min() == 255


def test_erased_low_contrast_word_is_restored():
    text, word = render_text_image(font_size_px=14), 255 - (255 - render_text_image("minimum", 14)) // 3
    page = np.pad(text, ((0, 60), (0, 0)), constant_values=255)
    network_output = rescale_image(page, 2)
    page[-len(word) :, : word.shape[1]] = word
    assert restore_foreground(network_output, page, 8, is_page=True)[-2 * len(word) :].min() < 64


@pytest.mark.parametrize("angle", [0, 3, -8, 90])
def test_page_on_a_black_scanner_bed_keeps_its_text(enhancer, angle):
    rotated = Image.fromarray(render_text_image(generate_prose(0, 6, 7), 8, border_em=3)).rotate(
        angle, Image.Resampling.BICUBIC, expand=True
    )
    page = np.pad(np.asarray(rotated), 120)
    enhanced = rescale_image(enhancer(page), 1 / enhancer.choose_route(page).scale)
    center = tuple(slice(side // 2 - 25, side // 2 + 25) for side in page.shape)
    assert np.abs(enhanced[center].astype(int) - page[center]).mean() < page[center].std() / 2


def test_jpeg_ringing_is_not_restored_as_marks():
    clean = render_text_image(generate_prose(0, line_count=6), 44, border_em=3, font_name="DejaVuSerif")
    clean = clean[: len(clean) // 4 * 4, : clean.shape[1] // 4 * 4]
    restored = restore_foreground(clean, downscale_image(clean, 4, 45), 6, is_page=False)
    assert np.sum((restored < 128) & (cv2.erode(clean, np.ones((9, 9))) == 255)) == 0


def test_only_a_noisy_input_is_mixed_in_and_only_near_the_text():
    clean = render_text_image(generate_prose(0, line_count=6), 44, border_em=3, font_name="DejaVuSerif")
    clean = clean[: len(clean) // 4 * 4, : clean.shape[1] // 4 * 4]
    assert np.array_equal(mix_with_noisy_input(clean, np.asarray(Image.fromarray(clean).reduce(4)), 0.5), clean)
    noisy = downscale_image(clean, 4, 45).copy()
    noisy[5:15, 5:15] = 0  # a picture, which the network erased
    mixed = mix_with_noisy_input(clean, noisy, 0.5)
    assert np.mean(mixed[clean == 0]) > 10
    assert mixed[:80].min() == 255
