import numpy as np
import pytest

from textsr.data.dataset import Sample
from textsr.imaging.transforms import decode_png, encode_png
from textsr.report.images import encode_dataset_grid


@pytest.mark.parametrize("has_hr_images", [(True, False), (False, True)])
def test_dataset_grid_allows_samples_without_an_hr_image(has_hr_images):
    lr_png, hr_png = encode_png(np.zeros((10, 30), np.uint8)), encode_png(np.zeros((20, 60), np.uint8))
    samples = [Sample("id", "group", "train", lr_png, hr_png if has_hr else None) for has_hr in has_hr_images]
    black_pixel_count = (decode_png(encode_dataset_grid(samples, 2)).max(axis=-1) == 0).sum()
    assert black_pixel_count == 3 * 20 * 60
