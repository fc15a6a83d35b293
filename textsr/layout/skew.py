"""One skew angle per page: a length-weighted median over long kernels, refined by projection profiles."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from textsr.layout.boxes import TextBox, compute_weighted_median, measure_quads
from textsr.layout.frame import Points

_MIN_LONG_ASPECT = 6  # of a kernel whose own direction is evidence
_MAX_SEARCH_DEGREES = 20
_MIN_SEARCH_KERNEL_COUNT = 4  # fewer short kernels are collinear by chance
_SEARCH_STEP_COUNT = 20  # on each side of the current estimate
_MAX_POINT_COUNT = 20_000
_MIN_SHARPNESS_GAIN = 1.03  # over the initial estimate


def compute_profile_sharpness(positions: NDArray[np.float64], bin_width: float) -> float:
    """Return the energy of the projection profile of `positions`, with linear interpolation between bins."""
    indices, fractions = np.divmod((positions - positions.min()) / bin_width, 1)
    bins = indices.astype(np.intp)
    profile = np.bincount(np.concatenate([bins, bins + 1]), np.concatenate([1 - fractions, fractions]))
    return float(np.square(np.convolve(profile, [1, 2, 1])).sum())


def _sample_center_lines(quads: Points, sizes: Points) -> Points:
    """Return points along each kernel's long axis, about one for each glyph."""
    counts = np.round(sizes.max(1) / sizes.min(1) / 2).clip(1).astype(int)
    axes = np.where((sizes[:, 0] >= sizes[:, 1])[:, None], quads[:, 1] - quads[:, 0], quads[:, 3] - quads[:, 0])
    offsets = np.concatenate([(np.arange(count) + 0.5) / count - 0.5 for count in counts])
    points = np.repeat(quads.mean(1), counts, 0) + offsets[:, None] * np.repeat(axes, counts, 0)
    return np.asarray(points[:: 1 + len(points) // _MAX_POINT_COUNT])


def estimate_skew(kernels: Sequence[TextBox]) -> float:
    """Return the clockwise angle in degrees between the page's axes and its text's, modulo a quarter turn."""
    quads = np.array([kernel.quad for kernel in kernels])
    sizes = measure_quads(list(quads))
    lengths, aspects = sizes.max(1), sizes.max(1) / sizes.min(1)
    is_long = aspects >= _MIN_LONG_ASPECT
    initial_degrees, radius_degrees = 0.0, float(_MAX_SEARCH_DEGREES)
    if is_long.any():
        x, y = (quads[is_long, 1] - quads[is_long, 0]).T
        initial_degrees = compute_weighted_median(np.degrees(np.arctan2(y, x)), lengths[is_long])
        if lengths[is_long].sum() > 0.3 * lengths.sum():  # a kernel's direction errs by up to its thickness
            radius_degrees = math.degrees(0.5 / compute_weighted_median(aspects[is_long], lengths[is_long]))
    if len(kernels) < _MIN_SEARCH_KERNEL_COUNT:
        return initial_degrees
    points, bin_width = _sample_center_lines(quads, sizes), float(np.median(sizes.min(1))) / 3

    def score_angle(degrees: float) -> float:
        cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        return sum(compute_profile_sharpness(points @ axis, bin_width) for axis in ((cosine, sine), (-sine, cosine)))

    best_degrees = initial_degrees
    for radius in (radius_degrees, radius_degrees / _SEARCH_STEP_COUNT):
        best_degrees = max(best_degrees + np.linspace(-radius, radius, 2 * _SEARCH_STEP_COUNT + 1), key=score_angle)
    is_better = score_angle(best_degrees) > _MIN_SHARPNESS_GAIN * score_angle(initial_degrees)
    return float(best_degrees) if is_better else initial_degrees
