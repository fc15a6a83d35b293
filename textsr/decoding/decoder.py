"""From the posteriors of a page's lines to their words."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from textsr.decoding.beam_search import ScoreWord
from textsr.decoding.segments import Segment, Source, split_segments
from textsr.decoding.selection import Choice, choose_hyphenated_pair, choose_hypothesis, is_hyphenated
from textsr.imaging.geometry import Box, box_to_quad, map_to_page, quad_to_box
from textsr.ocr.ctc import UNREAD_GLYPH_CONFIDENCE, average_posteriors
from textsr.ocr.text import Line, Token

MIN_SIMILARITY = 0.5  # to the primary text; a line below it is of something else, and is ignored
_WORD_BOX_MARGIN = 0.15  # of a line's height, above and below a word whose box is derived from its frames

WeightedLine = tuple[Line, float]


class _DecodedLine(NamedTuple):
    primary: Line  # with posteriors averaged over the branches of its recognizer
    segments: list[Segment]
    choices: list[Choice]
    result: Line


class PageDecoder:
    """Decodes the lines of one page with the word prior `score_word`, which returns a token's bonus in nats.

    It caches each line's result, because a search decodes the same page with many weights.
    """

    def __init__(self, score_word: ScoreWord) -> None:
        self.score_word = score_word
        # The value keeps the lines alive, so that their ids stay unique.
        self._cache: dict[object, tuple[Sequence[WeightedLine], _DecodedLine]] = {}

    def decode_lines(self, page_hypotheses: Sequence[Sequence[WeightedLine]]) -> list[Line]:
        """Return the primary lines with their new tokens, and with posteriors that are aligned to the new text.

        `page_hypotheses` has, for each line in reading order, what the branches read and their weights. The first is
        the primary line. Lines without posteriors are ignored, or returned unchanged if primary.
        """
        lines = [self._decode_line(hypotheses) for hypotheses in page_hypotheses]
        for index in range(len(lines) - 1):
            line, following = lines[index : index + 2]
            is_line_break = line.segments and following.segments and line.primary.row != following.primary.row
            if is_line_break and is_hyphenated(line.segments[-1].hypotheses[0].text):
                head, tail = choose_hyphenated_pair(
                    line.segments[-1].hypotheses, following.segments[0].hypotheses, self.score_word
                )
                lines[index] = _apply_choices(line.primary, line.segments, [*line.choices[:-1], head])
                lines[index + 1] = _apply_choices(following.primary, following.segments, [tail, *following.choices[1:]])
        return [line.result for line in lines]

    def _decode_line(self, hypotheses: Sequence[WeightedLine]) -> _DecodedLine:
        key = id(hypotheses[0][0]), *((id(line), weight) for line, weight in hypotheses if line.posteriors)
        if key not in self._cache:
            primary, sources = _average_branches(hypotheses)
            segments = list(split_segments(sources, self.score_word)) if sources else []
            choices = [choose_hypothesis(segment.hypotheses, self.score_word) for segment in segments]
            self._cache[key] = hypotheses, _apply_choices(primary, segments, choices)
        return self._cache[key][1]


def _apply_choices(primary: Line, segments: list[Segment], choices: list[Choice]) -> _DecodedLine:
    return _DecodedLine(primary, segments, choices, _build_line(primary, segments, choices))


def _average_branches(hypotheses: Sequence[WeightedLine]) -> tuple[Line, list[Source]]:
    """Return the primary line and one source for each recognizer, with the posteriors of its branches averaged."""
    primary = hypotheses[0][0]
    if not (primary.posteriors and primary.tokens):
        return primary, []
    groups: dict[tuple[int, int], list[Source]] = {}
    for line, weight in hypotheses:
        if line.posteriors and Levenshtein.normalized_similarity(primary.text, line.text) >= MIN_SIMILARITY:
            key = id(line.posteriors.characters), len(line.posteriors.probabilities)  # the same classes and frames
            groups.setdefault(key, []).append(Source(line.text, line.posteriors, weight))
    total_weight = sum(member.weight for members in groups.values() for member in members)
    sources = [
        Source(
            members[0].text,
            average_posteriors([member.posteriors for member in members], [member.weight for member in members]),
            sum(member.weight for member in members) / total_weight,
        )
        for members in groups.values()
    ]
    return replace(primary, posteriors=sources[0].posteriors), sources


def _build_line(line: Line, segments: Sequence[Segment], choices: Sequence[Choice]) -> Line:
    if not (segments and line.posteriors):
        return line
    token_starts = [0, *accumulate(len(token.text) + 1 for token in line.tokens)]
    tokens: list[Token] = []
    frames: list[int] = []
    for segment, (hypothesis, word_posteriors) in zip(segments, choices, strict=True):
        old_tokens = line.tokens[token_starts.index(segment.start) : token_starts.index(segment.stop + 1)]
        words = hypothesis.text.split()
        if not words:
            continue
        has_same_words = len(words) == len(old_tokens)
        boxes = [it.box for it in old_tokens] if has_same_words else _locate_words(line, words, hypothesis.frames)
        old_frames = line.posteriors.character_frames[segment.start : segment.stop]
        max_confidence = (
            1 if set(old_frames).isdisjoint(line.posteriors.unread_glyph_frames) else UNREAD_GLYPH_CONFIDENCE
        )
        frames += [line.posteriors.character_frames[segment.start - 1]] if tokens else []  # the space before it
        frames += hypothesis.frames
        tokens += map(Token, words, boxes, np.minimum(word_posteriors, max_confidence).tolist())
    return replace(line, tokens=tuple(tokens), posteriors=replace(line.posteriors, character_frames=frames))


def _locate_words(line: Line, words: Sequence[str], frames: Sequence[int]) -> list[Box]:
    """Return the boxes on the page of `words`, whose characters and the spaces between them are at `frames`."""
    assert line.posteriors
    pitch = float(np.median(np.diff(frames))) if len(frames) > 1 else 2.0
    boxes, start = [], 0
    for word in words:
        extent = np.array([frames[start] - pitch / 2, frames[start + len(word) - 1] + pitch / 2]) + 0.5
        left, right = (extent / len(line.posteriors.probabilities)).clip(0, 1)
        quad = box_to_quad((left, _WORD_BOX_MARGIN, right, 1 - _WORD_BOX_MARGIN))
        boxes.append(quad_to_box(map_to_page(line.corners, quad)))
        start += len(word) + 1
    return boxes
