"""Recognizing one text box under each hypothesis about its direction."""

import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np

from textsr.imaging.geometry import Quad, box_to_quad, crop_line, expand_quad, get_quad_size, map_to_page
from textsr.imaging.transforms import Pixels
from textsr.layout.foreground import compute_foreground, find_bounds, find_runs, sample_quad
from textsr.layout.frame import Frame, transform_points

MIN_VERTICAL_ASPECT = 1.5  # height over width of a box that may hold vertical text
CONFIDENT = 0.9  # a prediction that needs no alternative hypothesis
_MIN_STACK_GAP = 0.45  # between stacked glyphs, relative to their width; letters of a word are closer
_MAX_STACKED_GLYPH_ASPECT = 3.5  # height over the width of the stack's foreground
_MIN_GLYPH_BOX_HEIGHT = 0.45  # line heights; the dots of a colon give lower boxes
_STACK_CONFIDENCE = 0.8
_MIN_GLYPH_FILL = 0.58  # a lone glyph's height over its crop's
_GLYPH_PADDING = (0.3, 0.2)  # horizontal and vertical, relative to the glyph's height


class Prediction(Protocol):
    """What layout analysis needs of a recognizer's output."""

    @property
    def text(self) -> str: ...

    @property
    def mean_confidence(self) -> float:
        """0..1, over the line's glyphs; 0 if `text` is empty."""

    @property
    def unread_fraction(self) -> float:
        """0..1: the fraction of the line's glyphs that `text` does not account for; 0 if unknown."""


def rotate_quad(quad: Quad, quarter_turns: int) -> Quad:
    """Return the same rectangle, for text that is rotated clockwise by `quarter_turns`."""
    return np.roll(quad, -quarter_turns, 0)


def is_east_asian(text: str) -> bool:
    """Whether most of `text` is in a script that may be set vertically with upright glyphs."""
    return 2 * sum(unicodedata.east_asian_width(character) in "WF" for character in text) > len(text)


def split_glyph_stack(page: Pixels, quad: Quad) -> list[Quad]:
    """Split a tall `quad` into its glyphs if they are widely spaced; otherwise return nothing.

    DBNet takes a table's column of single digits for one vertical line.
    """
    foreground = compute_foreground(sample_quad(page, quad))
    height = len(foreground)
    foreground[:, foreground.mean(0) > 0.9] = False  # vertical rules
    foreground[foreground.mean(1) > 0.9] = False  # horizontal rules
    columns = np.flatnonzero(foreground.any(0))
    if not len(columns):
        return []
    glyph_width = np.ptp(columns) + 1
    runs = find_runs(foreground.any(1), 0.3 * glyph_width)
    runs = runs[(runs[:, 0] > 0) & (runs[:, 1] < height) | (runs[:, 1] - runs[:, 0] > 0.8 * glyph_width)]
    if len(runs) < 2:
        return []
    glyph_heights, gaps = runs[:, 1] - runs[:, 0], runs[1:, 0] - runs[:-1, 1]
    glyph_height = float(glyph_heights.max())
    if np.median(gaps) < _MIN_STACK_GAP * glyph_width or glyph_height > _MAX_STACKED_GLYPH_ASPECT * glyph_width:
        return []
    pitch = min(following - previous for previous, following in pairwise(runs.mean(1)))
    radius = max(0.6 * glyph_height, min(0.9 * glyph_height, pitch - 0.6 * glyph_height))
    return [map_to_page(quad, box_to_quad((0, (y - radius) / height, 1, (y + radius) / height))) for y in runs.mean(1)]


def recognize_with_glyph_retry[Result: Prediction](
    recognize_crop: Callable[[Pixels, Quad], Result], crop: Pixels, quad: Quad
) -> Result:
    """Recognize `crop`, and again in a tighter crop if it holds one character with much background around it.

    Given so much background, a recognizer takes 7 for 1 and S for s.
    """
    result = recognize_crop(crop, quad)
    if len(result.text) != 1 or not result.text.isalnum() or not (bounds := find_bounds(compute_foreground(crop))):
        return result
    left, top, right, bottom = bounds
    glyph_height = bottom - top
    if glyph_height >= _MIN_GLYPH_FILL * len(crop) or right - left > MIN_VERTICAL_ASPECT * glyph_height:
        return result
    tight_quad = expand_quad(box_to_quad(bounds), *np.multiply(_GLYPH_PADDING, glyph_height))
    retry = recognize_crop(crop_line(crop, tight_quad), map_to_page(quad, tight_quad / crop.shape[1::-1]))
    return retry if len(retry.text) == 1 and retry.mean_confidence >= min(CONFIDENT, result.mean_confidence) else result


@dataclass(frozen=True)
class BoxRecognizer[Result: Prediction]:
    """Recognizes quads that are given in a frame. Crops come from the original page, so are resampled only once."""

    page: Pixels
    frame: Frame
    recognize_crop: Callable[[Pixels, Quad], Result]  # from an upright crop, and its quad on the page

    def recognize_quad(self, quad: Quad) -> Result:
        page_quad = transform_points(self.frame.to_page, quad)
        return recognize_with_glyph_retry(self.recognize_crop, crop_line(self.page, page_quad), page_quad)

    def is_wider_than_tall(self, quad: Quad) -> bool:
        """Whether the foreground in `quad` is."""
        bounds = find_bounds(compute_foreground(sample_quad(self.page, transform_points(self.frame.to_page, quad))))
        return bounds is not None and bounds[2] - bounds[0] > bounds[3] - bounds[1]

    def split_stack(self, quad: Quad) -> list[Quad]:
        glyph_quads = split_glyph_stack(self.page, transform_points(self.frame.to_page, quad))
        return [transform_points(self.frame.from_page, glyph_quad) for glyph_quad in glyph_quads]

    def recognize_box(self, quad: Quad, line_height: float) -> list[tuple[Quad, Result]]:
        """Return one line, or one for each glyph of a stack. A box no taller than a line keeps the page's direction."""
        width, height = get_quad_size(quad)
        upright = quad, self.recognize_quad(quad)
        if height < MIN_VERTICAL_ASPECT * width:
            return [upright]
        glyph_quads = [
            glyph for glyph in self.split_stack(quad) if get_quad_size(glyph)[1] >= _MIN_GLYPH_BOX_HEIGHT * line_height
        ]
        stack = [(glyph_quad, self.recognize_quad(glyph_quad)) for glyph_quad in glyph_quads]
        if not stack and height < MIN_VERTICAL_ASPECT * line_height and upright[1].mean_confidence >= 0.5:
            return [upright]
        rotated = [(turned, self.recognize_quad(turned)) for turned in (rotate_quad(quad, 1), rotate_quad(quad, 3))]
        best = max(
            [upright, *(candidate for candidate in rotated if len(candidate[1].text) > 1)],
            key=lambda candidate: candidate[1].mean_confidence * len(candidate[1].text) ** 0.25,
        )
        is_vertical_script = is_east_asian(best[1].text) and best[1].mean_confidence >= _STACK_CONFIDENCE
        if stack and not is_vertical_script:
            stack_confidence = np.median([result.mean_confidence for _, result in stack])
            if stack_confidence >= min(_STACK_CONFIDENCE, best[1].mean_confidence):
                return stack
        return [best]
