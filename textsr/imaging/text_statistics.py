"""Statistics of the text in an image: its size, its sharpness, and whether it is a single line.

Text is where vertical strokes are. The image is cut into narrow vertical strips, and each strip gives a horizontal
projection profile of edge strength. A run of rows with a high profile is the dense middle of a line of text, and the
typical height of such runs is the x-height.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import (
    Layout,
    Pixels,
    blur_image,
    estimate_background_level,
    rescale_image,
    to_high_contrast_gray,
)

Profiles = NDArray[np.float32]  # (strip, row)
Strips = NDArray[np.int16]  # (strip, row, column)


@dataclass(frozen=True)
class MeasurementThresholds:
    """The thresholds of `measure_text`. A name ends in its unit; levels are gray levels out of 255."""

    # Strips
    strip_width_px: int = 64  # narrow enough that skew and columns do not merge lines
    max_strip_count: int = 24
    min_image_width_px: int = 8  # a narrower image has no measurable stroke
    max_blank_line_height_px: int = 32  # a taller image with no text is a page
    sample_stride_px: tuple[int, int] = (3, 5)  # in rows and columns, for statistics of the gray levels

    # Edges
    gradient_distance_px: int = 2
    min_edge_levels: int = 10
    min_edge_to_noise_ratio: float = 3  # the noise is the median gradient
    max_edge_width_px: int = 6  # within which a blurred edge completes its rise

    # Runs of the projection profile
    profile_percentiles: tuple[float, float] = (3, 97)  # its floor, which rules and noise raise, and its peak
    min_peak_fraction: float = 0.4  # of its maximum; replaces the peak in a nearly empty strip
    min_run_fraction: float = 0.35  # of the peak, for a row to be in a run
    min_run_height_px: int = 3  # a lower run is a rule
    x_height_quantile: float = 0.4  # of the runs' heights; below the median, to favor the smaller text

    # One line or several
    min_two_line_x_heights: float = 2.6
    min_two_line_px: int = 16
    max_line_image_x_heights: float = 14  # a taller image is a page, however little text it has
    min_second_line_x_heights: float = 0.6  # accents and slivers of cropped neighbors are lower
    min_second_line_fraction: float = 0.1  # of the main line's edge strength, over the whole width
    min_short_line_fraction: float = 0.25  # of the main line's edge strength, within one strip

    # Halftones, which resemble tiny text
    max_halftone_x_height_px: int = 7
    min_halftone_page_area_px: int = 2_000_000  # text on so large a page is seldom that small

    # Dot-matrix print
    dot_pitches_px: range = range(3, 10)  # closer dots have merged already
    dot_core_fraction: float = 0.72  # of the maximum contrast; neighboring dots touch, but their cores do not
    min_pitch_correlation: float = 0.15  # the fraction of core pixels that have another one pitch away
    max_half_pitch_ratio: float = 0.82  # of the correlation at half a pitch to that at a whole one
    x_height_pitches: tuple[int, int] = (4, 14)  # outside this range the dots are a halftone
    dot_blur_pitches: float = 0.42  # the sigma that merges dots into strokes

    # A clean page
    min_clean_background_level: int = 180
    clean_tolerance_levels: int = 8
    min_clean_background_fraction: float = 0.65  # of the pixels, within that tolerance
    clean_foreground_percentile: float = 0.5
    min_clean_contrast_levels: int = 100  # between the background and that percentile


THRESHOLDS = MeasurementThresholds()


@dataclass(frozen=True)
class TextStatistics:
    x_height: float  # the x-height of the smaller text in pixels, or the height of capitals; 0 if there is no text
    edge_width: float  # the width of a stroke's edge in pixels
    layout: Layout
    is_clean: bool = False  # the text is dark, on a light and uniform background
    dot_pitch: int = 0  # the distance in pixels between the dots of dot-matrix print; 0 for solid strokes


class _Runs(NamedTuple):
    """The runs of projection profiles. Each array has one entry for each run."""

    top: NDArray[np.intp]
    height: NDArray[np.intp]
    strength: NDArray[np.float32]  # the sum of the profile


def measure_text(pixels: Pixels) -> TextStatistics:
    """Estimate the x-height, edge width and layout of the text in `pixels`."""
    gray = to_high_contrast_gray(pixels)
    if pitch := _find_dot_pitch(gray):
        merged = _measure_strokes(rescale_image(merge_dots(gray, pitch), 1 / pitch))  # one pixel for each dot
        min_pitches, max_pitches = THRESHOLDS.x_height_pitches
        if min_pitches <= merged.x_height <= max_pitches:
            return replace(merged, x_height=merged.x_height * pitch, dot_pitch=pitch)
    statistics = _measure_strokes(gray)
    if gray.size >= THRESHOLDS.min_halftone_page_area_px and statistics.x_height < THRESHOLDS.max_halftone_x_height_px:
        # Halftones and dithered rules fade at half size, where large text is still distinct.
        half_size = _measure_strokes(rescale_image(gray, 1 / 2))
        if half_size.x_height >= THRESHOLDS.max_halftone_x_height_px:
            return replace(statistics, x_height=2 * half_size.x_height, layout=half_size.layout)
    return statistics


def merge_dots(image: Pixels, pitch: int) -> Pixels:
    """Blur `image` so that dots `pitch` pixels apart form strokes."""
    return blur_image(image, THRESHOLDS.dot_blur_pitches * pitch)


def _measure_strokes(gray: Pixels) -> TextStatistics:
    height, width = gray.shape
    no_text = TextStatistics(0, 1, "line" if height <= THRESHOLDS.max_blank_line_height_px else "page")
    if width < THRESHOLDS.min_image_width_px:
        return no_text
    strips = _cut_strips(gray)
    gradients = _compute_gradients(strips, THRESHOLDS.gradient_distance_px)
    noise = float(np.median(_subsample_strips(gradients)))
    min_gradient = max(THRESHOLDS.min_edge_levels, THRESHOLDS.min_edge_to_noise_ratio * noise)
    profiles = np.maximum(gradients - np.float32(min_gradient), 0).sum(2, dtype=np.float32)
    runs = _find_runs(profiles)
    if not (runs.height >= THRESHOLDS.min_run_height_px).any():
        return no_text
    x_height = _estimate_x_height(runs)
    layout: Layout = "line" if _is_single_line(profiles, runs, x_height) else "page"
    return TextStatistics(x_height, _estimate_edge_width(strips, profiles), layout, _is_clean(gray, strips))


def _cut_strips(gray: Pixels) -> Strips:
    """Return vertical strips of `gray`, spread evenly over its width."""
    width = gray.shape[1]
    strip_width = min(THRESHOLDS.strip_width_px, width)
    strip_count = min(THRESHOLDS.max_strip_count, math.ceil(width / strip_width))
    starts = np.linspace(0, width - strip_width, strip_count).astype(int)
    return np.stack([gray[:, start : start + strip_width] for start in starts]).astype(np.int16)


def _compute_gradients(strips: Strips, distance_px: int) -> Strips:
    return np.asarray(np.abs(strips[..., distance_px:] - strips[..., :-distance_px]), np.int16)


def _subsample_strips(strips: Strips) -> Strips:
    row_stride, column_stride = THRESHOLDS.sample_stride_px
    return strips[:, ::row_stride, ::column_stride]


def _find_runs(profiles: Profiles) -> _Runs:
    floor, peak = np.percentile(profiles, THRESHOLDS.profile_percentiles, axis=1, keepdims=True)
    # A zero at each end keeps the strips' runs apart once the profiles are flattened.
    padded = np.pad(profiles - floor, ((0, 0), (1, 1)))
    reference = np.maximum(peak - floor, THRESHOLDS.min_peak_fraction * padded.max(1, keepdims=True))
    is_text = (padded > THRESHOLDS.min_run_fraction * reference).ravel()
    starts, stops = (np.flatnonzero(is_text[1:] != is_text[:-1]) + 1).reshape(-1, 2).T
    cumulative = np.cumsum(padded.ravel(), dtype=np.float64)
    strengths = (cumulative[stops - 1] - cumulative[starts - 1]).astype(np.float32)
    return _Runs((starts - 1) % padded.shape[1], stops - starts, strengths)


def _estimate_x_height(runs: _Runs) -> float:
    """Return a quantile of the heights of `runs`, weighted by edge density so that headings count little."""
    order = np.argsort(runs.height)
    weights = np.where(runs.height >= THRESHOLDS.min_run_height_px, runs.strength / runs.height, 0)
    cumulative = np.cumsum(weights[order])
    return float(runs.height[order][np.searchsorted(cumulative, THRESHOLDS.x_height_quantile * cumulative[-1])])


def _estimate_edge_width(strips: Strips, profiles: Profiles) -> float:
    """Return the ratio of an edge's whole rise to its steepest one-pixel step."""
    step, rise = (
        np.sum(_compute_gradients(strips, distance_px).max(2) * profiles)
        for distance_px in (1, THRESHOLDS.max_edge_width_px)
    )
    return float(rise / max(1.0, step))


def _is_clean(gray: Pixels, strips: Strips) -> bool:
    background, levels = estimate_background_level(gray), _subsample_strips(strips)
    background_fraction = np.mean(np.abs(levels - background) <= THRESHOLDS.clean_tolerance_levels)
    contrast = background - np.percentile(levels, THRESHOLDS.clean_foreground_percentile)
    return bool(
        background > THRESHOLDS.min_clean_background_level
        and background_fraction > THRESHOLDS.min_clean_background_fraction
        and contrast > THRESHOLDS.min_clean_contrast_levels
    )


def _is_single_line(profiles: Profiles, runs: _Runs, x_height: float) -> bool:
    row_count = profiles.shape[1]
    two_line_height = THRESHOLDS.min_two_line_x_heights * x_height
    if row_count < max(two_line_height, THRESHOLDS.min_two_line_px):
        return True
    full_width_runs = _find_runs(profiles.sum(0, keepdims=True))
    tops, heights, strengths = full_width_runs
    if row_count >= THRESHOLDS.max_line_image_x_heights * x_height or heights.max(initial=0) >= two_line_height:
        return False
    min_height = max(THRESHOLDS.min_run_height_px, THRESHOLDS.min_second_line_x_heights * x_height)
    min_strength = THRESHOLDS.min_second_line_fraction * strengths.max(initial=0)
    if np.sum((heights >= min_height) & (strengths >= min_strength)) > 1:
        return False
    # A short line vanishes in the full-width profile, but in its own strip it is comparable to the main line.
    main_center = (tops + heights / 2)[strengths.argmax()] if tops.size else 0
    is_off_main_line = np.abs(runs.top + runs.height / 2 - main_center) > (x_height + runs.height) / 2
    if is_off_main_line.all():
        return True
    is_uncropped = (runs.top > 0) & (runs.top + runs.height < row_count)
    is_strong = runs.strength >= THRESHOLDS.min_short_line_fraction * np.median(runs.strength[~is_off_main_line])
    return not np.any(is_uncropped & is_off_main_line & is_strong & (runs.height >= min_height))


def _find_dot_pitch(gray: Pixels) -> int:
    """Return the lag at which the foreground's autocorrelation peaks on both axes, or 0 if it only decays."""
    if min(gray.shape) < min(THRESHOLDS.x_height_pitches) * min(THRESHOLDS.dot_pitches_px):
        return 0
    contrast = np.abs(_cut_strips(gray) - np.int16(estimate_background_level(gray)))
    cores = contrast > max(THRESHOLDS.min_edge_levels, THRESHOLDS.dot_core_fraction * np.median(contrast.max((1, 2))))
    core_count = max(1, int(np.count_nonzero(cores)))

    def compute_correlation(mask: NDArray[np.bool_], pitch: int) -> float:
        at_pitch, at_half_pitch = (
            np.count_nonzero(mask[:, lag:] & mask[:, :-lag]) / core_count for lag in (pitch, math.ceil(pitch / 2))
        )
        is_peak = at_half_pitch < THRESHOLDS.max_half_pitch_ratio * at_pitch
        return float(at_pitch) if is_peak and at_pitch > THRESHOLDS.min_pitch_correlation else 0.0

    correlations = {
        pitch: vertical + horizontal
        for pitch in THRESHOLDS.dot_pitches_px
        if (vertical := compute_correlation(cores, pitch))
        and (horizontal := compute_correlation(cores.swapaxes(1, 2), pitch))
    }
    return max(correlations, key=correlations.__getitem__, default=0)
