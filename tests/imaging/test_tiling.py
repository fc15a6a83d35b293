import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.imaging.tiling import apply_in_tiles, split_axis
from textsr.imaging.transforms import blur_image

SPLIT_ARGUMENTS = st.integers(1, 500), st.integers(8, 100), st.integers(0, 30), st.sampled_from([1, 4])


@given(*SPLIT_ARGUMENTS)
def test_cores_partition_the_axis(length, tile_length, overlap, alignment):
    spans = split_axis(length, tile_length, overlap, alignment)
    assert [index for span in spans for index in range(span.core.start, span.core.stop)] == list(range(length))


@given(*SPLIT_ARGUMENTS)
def test_tiles_start_at_multiples_of_the_alignment(length, tile_length, overlap, alignment):
    assert {span.padded.start % alignment for span in split_axis(length, tile_length, overlap, alignment)} == {0}


@pytest.mark.parametrize("shape", [(70, 90), (70, 90, 3), (5, 90)])
def test_tiled_output_equals_the_whole_image_output(shape):
    def blur_and_upscale(tile):
        return blur_image(tile, 1).repeat(2, 0).repeat(2, 1)

    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    tiled = apply_in_tiles(blur_and_upscale, image, tile_px=24, overlap_px=6, alignment_px=4, scale=2)
    assert np.array_equal(tiled, blur_and_upscale(image))
