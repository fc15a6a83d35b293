"""Detecting a page that a recognizer of modern Latin type cannot read: blackletter, Cyrillic or Greek."""

import re
from collections.abc import Sequence

from textsr.ocr.text import Line
from textsr.reader.branch_outputs import BranchOutputs

_CHARACTERS_PER_LONG_S = 30  # in blackletter, which has no other letter of its own
_OTHER_SCRIPT_WORD = re.compile(r"[\u0370-\u04ff\u1f00-\u1fff]{3,}")  # a shorter one may be a formula
_MIN_WORD_CONFIDENCE = 0.5  # an unknown script is read as words of lower confidence
_MIN_CHARACTER_COUNT = 8
_MIN_CHARACTER_FRACTION = 0.2


def count_characters(lines: Sequence[Line]) -> int:
    return sum(len(line.text) for line in lines)


def is_other_script(lines: Sequence[Line], page_character_count: int) -> bool:
    """Return whether `lines`, which a recognizer of those scripts has read, show that much of their page is in them."""
    tokens = [token for line in lines for token in line.tokens]
    long_s_count = sum(token.text.count("ſ") for token in tokens)
    confident_text = " ".join(token.text for token in tokens if token.confidence >= _MIN_WORD_CONFIDENCE)
    character_count = sum(map(len, _OTHER_SCRIPT_WORD.findall(confident_text)))
    character_count += _CHARACTERS_PER_LONG_S * max(0, long_s_count - 1)  # one may be a misread f
    return character_count >= max(_MIN_CHARACTER_COUNT, _MIN_CHARACTER_FRACTION * page_character_count)


def may_be_other_script(outputs: BranchOutputs, branch_index: int) -> bool:
    """Return whether the branch at `branch_index` must read the whole image to decide.

    Unread lines are not probed one by one, because a primary engine that cannot read them misjudges their rotation.
    """
    if outputs.layout == "line" and not outputs.primary_lines:
        return True
    if len(outputs.unread_lines) > _MIN_CHARACTER_FRACTION * len(outputs.primary_lines):
        return True
    lines = [others[branch_index] for others in outputs.secondary_lines if branch_index in others]
    return is_other_script(lines, count_characters(outputs.primary_lines))
