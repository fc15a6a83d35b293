"""Overlapped tiling, which bounds the memory that a network needs for a large image."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels


class TileSpan(NamedTuple):
    """The extent of a tile along one axis. The cores of consecutive tiles partition the axis."""

    core: slice
    padded: slice  # the core and the overlap on both sides, clipped to the axis


def split_axis(length: int, tile_length: int, overlap: int, alignment: int = 1) -> list[TileSpan]:
    """Split an axis of `length` into equal cores of about `tile_length` at most, each padded by `overlap`.

    Every span starts at a multiple of `alignment`, to which `overlap` is rounded up.
    """
    tile_count = math.ceil(length / tile_length)
    overlap = math.ceil(overlap / alignment) * alignment
    starts = [length * index // tile_count // alignment * alignment for index in range(tile_count)]
    return [
        TileSpan(slice(start, stop), slice(max(0, start - overlap), min(length, stop + overlap)))
        for start, stop in itertools.pairwise([*starts, length])
    ]


def apply_in_tiles[Value: np.generic](
    function: Callable[[Pixels], NDArray[Value]],
    image: Pixels,
    *,
    tile_px: int,
    overlap_px: int,
    alignment_px: int = 1,
    scale: int = 1,
) -> NDArray[Value]:
    """Apply `function` to overlapping tiles of `image`, and join the cores of its outputs.

    Args:
        function: Maps a tile to an array whose first two axes are `scale` times as long as the tile's.
        image: The image to split.
        tile_px: The approximate maximum side of a tile's core.
        overlap_px: The context on each side of a core; at least the receptive radius of `function`.
        alignment_px: Tiles start at multiples of this, such as the total stride of a network.
        scale: The upscaling factor of `function`.
    """
    height, width = image.shape[:2]
    output: NDArray[Value] | None = None

    def scale_core(span: TileSpan, origin: int = 0) -> slice:
        return slice((span.core.start - origin) * scale, (span.core.stop - origin) * scale)

    for y, x in itertools.product(*(split_axis(side, tile_px, overlap_px, alignment_px) for side in (height, width))):
        tile_output = function(np.ascontiguousarray(image[y.padded, x.padded]))
        if output is None:
            output = np.empty((height * scale, width * scale, *tile_output.shape[2:]), tile_output.dtype)
        output[scale_core(y), scale_core(x)] = tile_output[scale_core(y, y.padded.start), scale_core(x, x.padded.start)]
    assert output is not None
    return output
