"""Foreground masks, projection-profile runs and the baseline of one text line."""

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.geometry import Box, Quad, get_quad_size, map_to_page
from textsr.imaging.transforms import Pixels, compute_contrast, to_gray

Mask = NDArray[np.bool_]

LOW_CONTRAST_FRACTION = 0.22  # of a crop's maximum contrast; faded glyphs and thin strokes exceed it
_MIN_TEXT_SCORE = 0.68  # the detector's mean probability
_MIN_TEXT_ASPECT = 3
_MIN_STROKE_HEIGHT_FRACTION = 0.22  # of a quad's height, in a column that crosses a glyph's stem
_MIN_STROKE_COLUMN_FRACTION = 0.15
_MAX_BASELINE_SAMPLES = (64, 256)  # rows and columns
_DEFAULT_BASELINE_FRACTION = 0.75  # of the quad's height, if the quad has no foreground
_DENSE_ROW_FRACTION = 0.45  # of the densest row's foreground; rows of descenders have less


def sample_quad[Value: np.generic](
    image: NDArray[Value], quad: Quad, shape: tuple[int, int] | None = None
) -> NDArray[Value]:
    """Sample `quad` by nearest neighbor on a grid of `shape` (rows, columns), by default one sample per pixel."""
    width, height = get_quad_size(quad)
    rows, columns = (
        (np.arange(count) + 0.5) / count for count in shape or (max(1, round(height)), max(1, round(width)))
    )
    x, y = (
        (quad[0, axis] + columns * (quad[1, axis] - quad[0, axis]) + rows[:, None] * (quad[3, axis] - quad[0, axis]))
        .astype(np.intp)
        .clip(0, image.shape[1 - axis] - 1)
        for axis in (0, 1)
    )
    return np.asarray(image[y, x])


def compute_foreground(crop: Pixels, min_contrast_fraction: float = 0.4) -> Mask:
    """`min_contrast_fraction` is relative to the maximum contrast in `crop`."""
    contrast = compute_contrast(to_gray(crop))
    return np.asarray(contrast > min_contrast_fraction * contrast.max())


def find_bounds(mask: Mask) -> Box | None:
    ys, xs = np.nonzero(mask)
    return (int(xs.min()), int(ys.min()), int(xs.max()) + 1, int(ys.max()) + 1) if len(xs) else None


def find_runs(profile: Mask, min_gap: float = 0) -> NDArray[np.intp]:
    """Return the (start, end) of each run of true values, joining runs that are less than `min_gap` apart."""
    edges = np.flatnonzero(np.diff(profile, prepend=False, append=False))
    is_kept = np.ones(len(edges), bool)
    is_kept[1:-1] = np.repeat(edges[2::2] - edges[1:-1:2] >= min_gap, 2)
    return edges[is_kept].reshape(-1, 2)


def is_text_like(image: Pixels, quad: Quad, detection_score: float) -> bool:
    """Whether `quad` holds a run of several glyphs, as opposed to a picture, a rule, a dot leader or noise."""
    width, height = get_quad_size(quad)
    if detection_score < _MIN_TEXT_SCORE or width < _MIN_TEXT_ASPECT * height:
        return False
    foreground = compute_foreground(sample_quad(image, quad), LOW_CONTRAST_FRACTION)
    return bool(np.mean(foreground.mean(0) >= _MIN_STROKE_HEIGHT_FRACTION) >= _MIN_STROKE_COLUMN_FRACTION)


def estimate_baseline(page: Pixels, quad: Quad) -> NDArray[np.float64]:
    """Return the start and end points of the baseline: the lower edge of the dense rows at the center of `quad`."""
    row_count, column_count = (
        np.clip(np.round(get_quad_size(quad)[::-1]), 1, _MAX_BASELINE_SAMPLES).astype(int).tolist()
    )
    profile = compute_foreground(sample_quad(page, quad, (row_count, column_count))).sum(1)
    runs = find_runs(profile > _DENSE_ROW_FRACTION * profile.max(), min_gap=0.25 * row_count)
    fraction = _DEFAULT_BASELINE_FRACTION
    if len(runs):
        fraction = runs[np.abs(runs.mean(1) - row_count / 2).argmin(), 1] / row_count
    return map_to_page(quad, np.array([[0, fraction], [1, fraction]]))
