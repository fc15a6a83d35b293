"""Restoring what a network that outputs only text erases: large type, small marks, low-contrast words and rules."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels, compute_contrast, resize_image

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class RestorationThresholds:
    """The thresholds of `restore_foreground`. A name ends in its unit; levels are gray levels out of 255."""

    # The input and the network's output
    min_foreground_levels: int = 40  # from the background; less is show-through
    min_output_levels: int = 40  # from white, where the network output something
    min_text_output_levels: int = 128  # from white, where it output a letter
    neighborhood_px: int = 3  # the dilation kernel that absorbs antialiasing
    uniform_tolerance_levels: int = 3
    min_uniform_fraction: float = 0.4  # of the pixels around a mark, within that tolerance of the background

    # Interpolating a component
    patch_padding_px: int = 2
    contrast_percentile: float = 90  # of its pixels; this contrast becomes black

    # Large type
    min_large_type_height_px: int = 34  # the network's receptive field holds too little of such a letter
    max_large_type_aspect_ratio: float = 4
    min_stroke_width_px: int = 5
    min_core_fraction: float = 0.25  # of its area, after erosion by that width
    max_core_range_levels: int = 60
    max_other_text_fraction: float = 0.01  # of its area, in the output within its box but off it
    min_reproduced_fraction: float = 0.5  # of its area, in the output; it is then a letter whatever is beside it

    # Faded marks
    max_faded_fraction: float = 0.45  # of a mark's contrast; binarization loses a mark with less in the output
    max_mark_width_x_heights: float = 2.8  # two underscores
    text_neighborhood_x_heights: tuple[float, float] = (1.5, 4)  # the kernel within which a mark belongs to a line
    max_speck_count: int = 2  # faded marks away from text, on a page that still counts as noise-free
    ringing_neighborhood_px: int = 7  # the dilation kernel within which JPEG compression leaves noise around text
    min_ringing_levels: int = 8
    max_ringing_fraction: float = 0.03  # of the background in that neighborhood, on a page that counts as noise-free

    # Words
    min_letter_height_x_heights: float = 0.7
    max_word_height_x_heights: float = 2.6
    max_word_width_x_heights: float = 30
    min_word_aspect_ratio: float = 1.5
    min_word_solidity: float = 0.35  # the fraction of its box that it fills, once its letters are joined

    # Horizontal rules
    min_rule_length_x_heights: float = 6
    max_rule_thickness_x_heights: float = 0.5
    rule_blur_px: int = 2  # added to that thickness
    rule_clearance_px: int = 2  # above and below, from any letter
    rule_clearance_x_heights: float = 1  # left and right

    # Dot leaders
    max_dot_height_x_heights: float = 0.4
    dot_height_floor_px: int = 3  # the limits on the height of a dot and of a leader are at least this
    max_dot_gap_x_heights: float = 1.5
    min_dot_count: int = 8
    min_dot_variation: float = 0.2  # the coefficient of variation of a leader's column sums
    dot_padding_px: int = 1


THRESHOLDS = RestorationThresholds()


class _Component(NamedTuple):
    rows: slice
    columns: slice
    mask: Mask  # within `rows` and `columns`


class _Components:
    """The connected components of a mask. Each array has an entry for each label; label 0 is the background."""

    def __init__(self, mask: Mask) -> None:
        _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
        self.labels = np.asarray(labels, np.int32)
        self.left, self.top, self.width, self.height, self.area = statistics.T

    def select_components(self, is_selected: Mask) -> Iterator[_Component]:
        for label in np.flatnonzero(is_selected[1:]) + 1:
            rows = slice(self.top[label], self.top[label] + self.height[label])
            columns = slice(self.left[label], self.left[label] + self.width[label])
            yield _Component(rows, columns, self.labels[rows, columns] == label)


def _apply_morphology(mask: Mask, operation: int, height: float, width: float) -> Mask:
    """Apply the OpenCV `operation` to `mask`, with a rectangular kernel of about `height` by `width`."""
    kernel = np.ones((round(height) | 1, round(width) | 1), np.uint8)
    if operation == cv2.MORPH_CLOSE:  # a zero border would erode what is near the image's edge
        return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, kernel)).view(np.bool_)
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), operation, kernel, borderValue=0)).view(np.bool_)


def _dilate_mask(mask: Mask) -> Mask:
    return _apply_morphology(mask, cv2.MORPH_DILATE, THRESHOLDS.neighborhood_px, THRESHOLDS.neighborhood_px)


def _has_ringing(contrast: Pixels) -> bool:
    """Return whether the background is noisy beside the text. JPEG compression leaves the rest of it uniform."""
    foreground, size_px = contrast > THRESHOLDS.min_foreground_levels, THRESHOLDS.ringing_neighborhood_px
    near_text = _apply_morphology(foreground, cv2.MORPH_DILATE, size_px, size_px)
    is_noisy = contrast[near_text & ~_dilate_mask(foreground)] > THRESHOLDS.min_ringing_levels
    return bool(is_noisy.sum() > THRESHOLDS.max_ringing_fraction * is_noisy.size)


def _pad_slice(span: slice, padding: float) -> slice:
    return slice(max(0, span.start - round(padding)), span.stop + round(padding))


def _scale_slice(span: slice, scale: int) -> slice:
    return slice(scale * span.start, scale * span.stop)


class _Comparison:
    """An input and the network's output for it, both at the input's size."""

    def __init__(self, gray: Pixels, network_output: Pixels, x_height: float) -> None:
        self.x_height = x_height
        self.contrast = compute_contrast(gray)
        self.foreground: Mask = self.contrast > THRESHOLDS.min_foreground_levels
        self.components = _Components(self.foreground)
        downscaled = cv2.resize(network_output, gray.shape[::-1], interpolation=cv2.INTER_AREA)
        self.output_contrast = 255 - np.asarray(downscaled, np.uint8)
        self.output_foreground: Mask = self.output_contrast > THRESHOLDS.min_output_levels

    def has_uniform_background(self, component: _Component) -> bool:
        """Return whether the background around `component` is so free of noise that any mark on it is printed."""
        patch = self.contrast[_pad_slice(component.rows, self.x_height), _pad_slice(component.columns, self.x_height)]
        return bool(np.mean(patch <= THRESHOLDS.uniform_tolerance_levels) > THRESHOLDS.min_uniform_fraction)

    def find_large_type(self) -> Iterator[_Component]:
        """Yield the thick, evenly colored components. A dark panel differs in having output text in its holes."""
        components, stroke_px = self.components, THRESHOLDS.min_stroke_width_px
        is_tall = components.height >= THRESHOLDS.min_large_type_height_px
        is_compact = components.width <= THRESHOLDS.max_large_type_aspect_ratio * components.height
        for component in components.select_components(is_tall & is_compact):
            rows, columns, mask = component
            area, core = mask.sum(), _apply_morphology(mask, cv2.MORPH_ERODE, stroke_px, stroke_px)
            if core.sum() < THRESHOLDS.min_core_fraction * area:
                continue
            if np.ptp(self.contrast[rows, columns][core]) > THRESHOLDS.max_core_range_levels:
                continue
            output = self.output_foreground[rows, columns]
            is_reproduced = (output & mask).sum() > THRESHOLDS.min_reproduced_fraction * area
            if is_reproduced or (output & ~_dilate_mask(mask)).sum() < THRESHOLDS.max_other_text_fraction * area:
                yield component

    def find_faded_marks(self) -> Iterator[_Component]:
        """Yield the small marks beside text that the network faded, if the page has no noise, as on a screen."""
        if _has_ringing(self.contrast):
            return
        components, foreground, x_height = self.components, self.foreground, self.x_height
        labels, contrast = components.labels[foreground], self.contrast[foreground]
        peak_contrasts = np.ones(len(components.area), np.uint8)
        np.maximum.at(peak_contrasts, labels, contrast)
        text = self.output_contrast > THRESHOLDS.min_text_output_levels
        kernel_size = np.multiply(THRESHOLDS.text_neighborhood_x_heights, x_height)
        near_text = _apply_morphology(text, cv2.MORPH_DILATE, *kernel_size)
        input_sums, output_sums, near_text_counts = (
            np.bincount(labels, values, len(peak_contrasts))
            for values in (contrast, self.output_contrast[foreground], near_text[foreground])
        )
        is_faded = (
            (output_sums / 255 < THRESHOLDS.max_faded_fraction * input_sums / peak_contrasts)
            & (components.height <= THRESHOLDS.max_word_height_x_heights * x_height)
            & (components.width <= THRESHOLDS.max_mark_width_x_heights * x_height)
        )
        is_small = components.height < THRESHOLDS.min_letter_height_x_heights * x_height
        if np.sum(is_faded & is_small & (near_text_counts == 0)) <= THRESHOLDS.max_speck_count:
            yield from components.select_components(is_faded & (near_text_counts > 0))

    def find_erased_words(self) -> Iterator[_Component]:
        """Yield the word-shaped groups of components that the network erased, even on a noisy page."""
        components, x_height = self.components, self.x_height
        max_height = THRESHOLDS.max_word_height_x_heights * x_height
        fits_word = (components.height <= max_height) & (
            components.width <= THRESHOLDS.max_word_width_x_heights * x_height
        )
        erased = self.foreground & fits_word[components.labels] & ~_dilate_mask(self.output_foreground)
        words = _Components(_apply_morphology(erased, cv2.MORPH_CLOSE, 1, x_height))
        yield from words.select_components(
            (words.height >= THRESHOLDS.min_letter_height_x_heights * x_height)
            & (words.height <= max_height)
            & (words.width >= THRESHOLDS.min_word_aspect_ratio * words.height)
            & (words.area > THRESHOLDS.min_word_solidity * words.width * words.height)
        )

    def find_leaders(self) -> Iterator[tuple[_Component, slice]]:
        """Yield each row of dots that leads from one word to another, with the columns of its whole entry."""
        components, x_height = self.components, self.x_height
        min_length = THRESHOLDS.min_rule_length_x_heights * x_height
        max_dot_height = max(THRESHOLDS.dot_height_floor_px, THRESHOLDS.max_dot_height_x_heights * x_height)
        max_run_height = max(THRESHOLDS.dot_height_floor_px, THRESHOLDS.max_rule_thickness_x_heights * x_height)
        dots = (components.height <= max_dot_height)[components.labels] & self.foreground
        letters = self.output_foreground & self.foreground & ~dots
        runs = _Components(_apply_morphology(dots, cv2.MORPH_CLOSE, 1, THRESHOLDS.max_dot_gap_x_heights * x_height))
        for run in runs.select_components((runs.width >= min_length) & (runs.height <= max_run_height)):
            if not self._is_dotted(run):
                continue
            is_occupied = letters[max(0, run.rows.start - round(x_height)) : run.rows.start].any(0)
            if is_occupied[run.columns][round(x_height) : -round(x_height)].any():
                continue  # a dotted line that was written on
            is_occupied[run.columns] = True
            entries = _Components(_apply_morphology(is_occupied[None], cv2.MORPH_CLOSE, 1, min_length))
            label = entries.labels[0, run.columns.start]
            left, right = entries.left[label], entries.left[label] + entries.width[label]
            if left < run.columns.start and right > run.columns.stop:
                yield run, slice(left, right)

    def _is_dotted(self, run: _Component) -> bool:
        column_sums = self.contrast[run.rows, run.columns].sum(0)
        is_dot = column_sums > column_sums.mean()
        is_varied = column_sums.std() >= THRESHOLDS.min_dot_variation * column_sums.mean()
        return bool(is_varied and np.sum(is_dot[1:] & ~is_dot[:-1]) >= THRESHOLDS.min_dot_count)

    def find_rules(self) -> Mask:
        """Return the top row of each thin horizontal rule, where it is clear of letters."""
        min_length = THRESHOLDS.min_rule_length_x_heights * self.x_height
        max_thickness = THRESHOLDS.max_rule_thickness_x_heights * self.x_height + THRESHOLDS.rule_blur_px
        long_runs = _apply_morphology(self.foreground, cv2.MORPH_OPEN, 1, min_length)
        rules = long_runs & ~_apply_morphology(long_runs, cv2.MORPH_OPEN, max_thickness, 1)
        rules[1:] &= ~rules[:-1]
        near_text = _apply_morphology(
            self.output_foreground,
            cv2.MORPH_DILATE,
            2 * THRESHOLDS.rule_clearance_px + 1,
            2 * THRESHOLDS.rule_clearance_x_heights * self.x_height,
        )
        return _apply_morphology(rules & ~near_text, cv2.MORPH_OPEN, 1, min_length)


def _interpolate_component(result: Pixels, contrast: Pixels, component: _Component, scale: int) -> None:
    """Upscale `component` of `contrast` by `scale`, and paint it on `result` at full contrast."""
    rows, columns = (_pad_slice(span, THRESHOLDS.patch_padding_px) for span in (component.rows, component.columns))
    patch = contrast[rows, columns]
    mask = np.zeros(patch.shape, np.bool_)
    top, left = component.rows.start - rows.start, component.columns.start - columns.start
    mask[top : top + component.mask.shape[0], left : left + component.mask.shape[1]] = component.mask
    gain = 255 / max(np.percentile(patch[mask], THRESHOLDS.contrast_percentile), THRESHOLDS.min_foreground_levels)
    normalized = (255 - (patch * _dilate_mask(mask) * gain).clip(max=255)).astype(np.uint8)
    target = result[_scale_slice(rows, scale), _scale_slice(columns, scale)]
    np.minimum(target, resize_image(normalized, len(target), target.shape[1], "lanczos"), out=target)


def _restore_layout_cues(result: Pixels, comparison: _Comparison, scale: int) -> None:
    """Paint on `result` the hairlines from which Tesseract infers the reading order."""
    # It follows a table's rows by their rules. It takes hairlines for rules, but reads thicker ones as text.
    result[::scale][comparison.find_rules().repeat(scale, 1)] = 0
    # It reads a leader's dots as letters, but with nothing in their place it separates an entry from its number.
    for dots, entry_columns in comparison.find_leaders():
        dot_rows = _pad_slice(dots.rows, THRESHOLDS.dot_padding_px)
        result[_scale_slice(dot_rows, scale), _scale_slice(dots.columns, scale)] = 255
        y = dots.rows.stop + round(THRESHOLDS.min_letter_height_x_heights * comparison.x_height)
        if not comparison.output_foreground[y : y + 1, entry_columns].any():
            result[scale * y : scale * y + 1, _scale_slice(entry_columns, scale)] = 0


def restore_foreground(network_output: Pixels, gray: Pixels, x_height: float, *, is_page: bool) -> Pixels:
    """Return `network_output` with the parts of `gray` that the network should have kept.

    Args:
        network_output: Black text on white, an integer multiple of the size of `gray`.
        gray: The enhancer's input.
        x_height: The size of its text, in pixels.
        is_page: Whether to restore rules and leaders too.
    """
    scale, result = len(network_output) // len(gray), network_output.copy()
    comparison = _Comparison(gray, network_output, x_height)
    for component in (*comparison.find_large_type(), *comparison.find_faded_marks(), *comparison.find_erased_words()):
        if comparison.has_uniform_background(component):
            _interpolate_component(result, comparison.contrast, component, scale)
    if is_page:
        _restore_layout_cues(result, comparison, scale)
    return result


def mix_with_noisy_input(network_output: Pixels, gray: Pixels, input_weight: float) -> Pixels:
    """If `gray` is noisy, return the mean of `network_output` and of `gray` interpolated, which has `input_weight`.

    From noise, a network guesses the letters of the fonts that it knows. The mean keeps the evidence for worn type and
    blackletter. Away from the text, the output stays white.
    """
    contrast = compute_contrast(gray)
    if not _has_ringing(contrast):
        return network_output
    output_contrast = 255 - cv2.resize(network_output, gray.shape[::-1], interpolation=cv2.INTER_AREA)
    near_text = _dilate_mask(output_contrast > THRESHOLDS.min_output_levels)
    if not near_text.any():
        return network_output
    gain = 255 / max(np.percentile(contrast[near_text], 99), THRESHOLDS.min_foreground_levels)
    normalized = (255 - (contrast * near_text * gain).clip(max=255)).astype(np.uint8)
    interpolated = resize_image(normalized, len(network_output), network_output.shape[1], "lanczos")
    return np.asarray(cv2.addWeighted(interpolated, input_weight, network_output, 1 - input_weight, 0), np.uint8)
