"""One orientation per page, from the recognizer's confidence on a few probes; and lines that are upside down."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from textsr.imaging.geometry import Quad, box_to_quad, get_quad_size, map_to_page
from textsr.layout.boxes import TextBox, measure_quads
from textsr.layout.recognition import CONFIDENT, BoxRecognizer, Prediction, is_east_asian, rotate_quad

_MAX_PROBE_ASPECT = 10  # longer lines are cropped, which bounds the cost
_MAX_PROBED_ASPECT = 40  # summed over the probes
_MAX_PROBE_COUNT = 24
_MIN_LINE_ASPECT = 2  # a shorter box has no reliable axis
_ROTATION_MARGIN = 0.1  # the confidence by which a rotation must beat the upright prediction
_GLYPH_ROTATION_MARGIN = 0.02  # the same for many single glyphs, some of which are symmetric
_MIN_GLYPH_PROBE_COUNT = 8
_DECISIVE_PROBE_COUNT, _DECISIVE_CONFIDENCE = 2, 0.93  # this many long lines, read this well, make a page upright
_INVERSION_MARGIN = 0.15
_MAX_FAILED_INVERSION_COUNT = 3


def _select_probes[Result: Prediction](recognizer: BoxRecognizer[Result], boxes: Sequence[TextBox]) -> list[Quad]:
    """Return the longest lines, cropped. A stack of glyphs gives its glyphs, since its axis is not the text's."""
    sizes = measure_quads([box.quad for box in boxes])
    aspects = sizes.max(1) / sizes.min(1)
    lines: list[Quad] = []
    glyphs: list[Quad] = []
    probed_aspect = 0.0
    for index in np.argsort(-aspects * [box.score for box in boxes], kind="stable")[:_MAX_PROBE_COUNT]:
        quad, is_wide = boxes[index].quad, int(sizes[index, 0] > sizes[index, 1])
        stack = recognizer.split_stack(rotate_quad(quad, is_wide)) if aspects[index] >= _MIN_LINE_ASPECT else []
        if stack and not is_east_asian(recognizer.recognize_quad(rotate_quad(quad, 1 - is_wide)).text):
            glyphs += [rotate_quad(glyph, -is_wide) for glyph in stack]
            continue
        fraction = min(1, _MAX_PROBE_ASPECT / aspects[index])
        lines.append(map_to_page(quad, box_to_quad((0, 0, fraction, 1) if is_wide else (0, 0, 1, fraction))))
        probed_aspect += fraction * aspects[index]
        if probed_aspect >= _MAX_PROBED_ASPECT:
            return lines
    return (lines + glyphs)[:_MAX_PROBE_COUNT]


def _score_probe[Result: Prediction](recognizer: BoxRecognizer[Result], quad: Quad) -> float:
    """A recognizer that knows vertical text reads a sideways digit as well as an upright one, so its shape decides."""
    width, height = get_quad_size(quad)
    if height >= _MIN_LINE_ASPECT * width:
        return 0
    result = recognizer.recognize_quad(quad)
    is_sideways_digit = len(result.text) == 1 and result.text in "0123456789oO" and recognizer.is_wider_than_tall(quad)
    return 0 if is_sideways_digit else result.mean_confidence


def estimate_orientation[Result: Prediction](recognizer: BoxRecognizer[Result], boxes: Sequence[TextBox]) -> int:
    """Return the clockwise quarter turns of the text in the recognizer's frame: 0 unless the evidence is strong."""
    probes = _select_probes(recognizer, boxes)
    sizes = measure_quads(probes)
    aspects = sizes.max(1) / sizes.min(1)
    is_line = aspects >= _MIN_LINE_ASPECT

    @cache
    def score_probe(index: int, quarter_turns: int) -> float:
        return _score_probe(recognizer, rotate_quad(probes[index], quarter_turns))

    def score_orientation(quarter_turns: int) -> float:
        scores = [score_probe(index, quarter_turns) for index in range(len(probes))]
        return float(np.average(scores, weights=aspects**2))

    # Most pages are upright, and the remaining probes cost a twentieth of their time.
    has_long_probes = (aspects >= _MAX_PROBE_ASPECT / 2)[:_DECISIVE_PROBE_COUNT].sum() == _DECISIVE_PROBE_COUNT
    if has_long_probes and all(score_probe(index, 0) >= _DECISIVE_CONFIDENCE for index in range(_DECISIVE_PROBE_COUNT)):
        return 0
    has_lines = (aspects[is_line] ** 2).sum() > (aspects[~is_line] ** 2).sum()
    margin = _ROTATION_MARGIN if has_lines or len(probes) < _MIN_GLYPH_PROBE_COUNT else _GLYPH_ROTATION_MARGIN
    upright_score = score_orientation(0)
    if upright_score + margin >= 1:
        return 0
    scores = [upright_score + margin, *map(score_orientation, (1, 2, 3))]
    return int(np.argmax(scores))


def correct_inverted_lines[Result: Prediction](
    recognizer: BoxRecognizer[Result], lines: Sequence[tuple[Quad, Result]]
) -> list[tuple[Quad, Result]]:
    """Recognize low-confidence lines again upside down, worst first, until several in a row gain nothing."""
    corrected, failure_count = list(lines), 0
    candidates = [
        index
        for index, (quad, result) in enumerate(lines)
        if result.mean_confidence < CONFIDENT - _INVERSION_MARGIN
        and np.divide(*get_quad_size(quad)) >= _MIN_LINE_ASPECT
    ]
    for index in sorted(
        candidates, key=lambda index: (lines[index][1].mean_confidence - 1) * get_quad_size(lines[index][0])[0]
    ):
        quad = rotate_quad(lines[index][0], 2)
        result = recognizer.recognize_quad(quad)
        if result.mean_confidence >= CONFIDENT and len(result.text) > 2:
            corrected[index], failure_count = (quad, result), 0
        elif (failure_count := failure_count + 1) == _MAX_FAILED_INVERSION_COUNT:
            break
    return corrected
