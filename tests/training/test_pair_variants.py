import numpy as np
import pytest

from textsr.data.training_pairs import TrainingPair
from textsr.imaging.transforms import rescale_image
from textsr.training.pair_variants import add_pair_variants

VARIANT_COUNT = 6


@pytest.fixture(scope="module", params=[(2, (24, 80)), (4, (24, 80, 3))], ids=["2x-gray", "4x-color"])
def pairs(request):
    scale, shape = request.param
    hr_images = np.random.default_rng(0).integers(256, size=(9, *shape), dtype=np.uint8)
    return [TrainingPair(rescale_image(image, 1 / scale, "box"), image, None, image) for image in hr_images]


@pytest.fixture(scope="module")
def augmented_pairs(pairs):
    return add_pair_variants(pairs, VARIANT_COUNT)


def test_variants_are_distinct(pairs, augmented_pairs):
    assert len({pair.lr_image.tobytes() for pair in augmented_pairs}) > VARIANT_COUNT * len(pairs)


def test_variants_use_the_downscaling_filter_of_the_dataset(augmented_pairs):
    for pair in augmented_pairs:
        expected = rescale_image(pair.hr_image, len(pair.lr_image) / len(pair.hr_image), "box")
        assert np.abs(expected - pair.lr_image.astype(int)).max() <= 2


def test_clean_image_is_transformed_like_the_hr_image(augmented_pairs):
    assert all(np.array_equal(pair.clean_image, pair.hr_image) for pair in augmented_pairs)


def test_noisy_pair_gets_no_variants(pairs, augmented_pairs):
    noise = np.random.default_rng(1).integers(16, size=pairs[0].lr_image.shape, dtype=np.uint8)
    noisy_pair = TrainingPair(pairs[0].lr_image ^ noise, pairs[0].hr_image)
    assert len(add_pair_variants([*pairs, noisy_pair], VARIANT_COUNT)) == len(augmented_pairs) + 1
