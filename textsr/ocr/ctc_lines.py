"""From a CTC recognizer's output for one crop to a line: its words, their boxes and its posteriors."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from textsr.imaging.geometry import Quad, box_to_quad, map_to_page, quad_to_box
from textsr.ocr.ctc import (
    UNREAD_GLYPH_CONFIDENCE,
    CtcPosteriors,
    DecodedCharacter,
    Probabilities,
    decode_greedily,
    select_top_classes,
)
from textsr.ocr.glyphs import LineProfile, Positions, UnreadText
from textsr.ocr.text import Line, Token

_WORD_EXTENT_PITCHES = (-0.9, 0.7)  # from the frames of a word's first and last characters to the limits of its box
_LONE_CHARACTER_PITCH_FRAMES = 3


class ClassSet(NamedTuple):
    """A recognizer's classes. The fields are those of `CtcPosteriors`."""

    characters: Sequence[str]
    classes: Mapping[str, int]
    supplementary_characters: frozenset[str] = frozenset()


def build_line(
    probabilities: Probabilities, class_set: ClassSet, profile: LineProfile, corners: Quad
) -> tuple[Line, UnreadText]:
    """Decode `probabilities` greedily, for the crop with `profile` that lies at `corners` on its page."""
    decoded = decode_greedily(probabilities, class_set.characters)
    unread = profile.find_unread_text(locate_characters(decoded, profile, len(probabilities)))
    tokens, character_frames, unread_frames = _split_words(decoded, unread, profile, len(probabilities), corners)
    posteriors = CtcPosteriors(
        *select_top_classes(probabilities),
        class_set.characters,
        class_set.classes,
        character_frames,
        unread.fraction,
        class_set.supplementary_characters,
        unread_frames,
    )
    return Line(tuple(tokens), corners, posteriors=posteriors), unread


def locate_characters(decoded: Sequence[DecodedCharacter], profile: LineProfile, frame_count: int) -> Positions:
    """Return the x coordinate, in the crop of `profile`, of each character in `decoded` other than a space."""
    centers = [(character.frame + character.end_frame) / 2 for character in decoded if not character.text.isspace()]
    return np.asarray(np.multiply(centers, profile.width / frame_count), np.float64)


def _separate_extents(extents: Positions, end_positions: Positions, profile: LineProfile) -> Positions:
    """Return the words' `extents`, each ending before the widest gap between its last character and the next word.

    `end_positions` are those of each word's first and last characters. All are fractions of the crop's width.
    """
    marks = np.reshape(profile.find_unread_marks(np.empty(0)), (-1, 2))  # with no character, every mark is unread
    gaps = np.column_stack([marks[:-1, 1], marks[1:, 0]])
    separated = extents * profile.width
    for index, (last, first) in enumerate(end_positions.ravel()[1:-1].reshape(-1, 2) * profile.width):
        widths = np.minimum(gaps[:, 1], first) - np.maximum(gaps[:, 0], last)
        middle = np.clip(gaps[widths.argmax()], last, first).mean() if (widths > 0).any() else (last + first) / 2
        column = math.floor(middle)  # which neither word gets
        separated[index, 1] = max(min(separated[index, 1], column - 0.01), separated[index, 0])
        separated[index + 1, 0] = min(max(separated[index + 1, 0], column + 1.01), separated[index + 1, 1])
    return np.asarray(separated / profile.width, np.float64)


def _split_words(
    decoded: Sequence[DecodedCharacter], unread: UnreadText, profile: LineProfile, frame_count: int, corners: Quad
) -> tuple[list[Token], list[int], list[int]]:
    """Return the words of `decoded`, with boxes on the page, and the frame of each character of their joined text.

    The word nearest to each of the `unread` glyphs gets a low confidence, and its first frame is in the third list.
    """
    frames = np.array([character.frame for character in decoded], int)
    words = [match.span() for match in re.finditer(r"\S+", "".join(character.text for character in decoded))]
    if not words:
        return [], [], []
    pitch = np.median(np.diff(frames)) if len(frames) > 1 else _LONE_CHARACTER_PITCH_FRAMES
    end_frames = frames[np.array(words) - [0, 1]]
    extents = ((end_frames + 0.5 + np.multiply(_WORD_EXTENT_PITCHES, pitch)) / frame_count).clip(0, 1)
    extents = _separate_extents(extents, (end_frames + 0.5) / frame_count, profile)
    confidences = [min(character.confidence for character in decoded[start:end]) for start, end in words]
    unread_frames = []
    for span in unread.glyphs:
        nearest = int(np.abs(extents - np.mean(span) / profile.width).min(1).argmin())
        confidences[nearest] = min(confidences[nearest], UNREAD_GLYPH_CONFIDENCE)
        unread_frames.append(int(end_frames[nearest, 0]))
    tokens: list[Token] = []
    character_frames: list[int] = []
    for (start, end), (left, right), confidence in zip(words, extents, confidences, strict=True):
        box = quad_to_box(map_to_page(corners, box_to_quad(profile.get_foreground_box(left, right))))
        character_frames += frames[start - 1 if tokens else start : end].tolist()  # with the space before the word
        tokens.append(Token("".join(character.text for character in decoded[start:end]), box, confidence))
    return tokens, character_frames, unread_frames
