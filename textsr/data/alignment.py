"""Fuzzy alignment of OCR predictions for single lines with the reference text of their page."""

import re
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from textsr.ocr.settings import is_separator

# Similarities are percentages. Each pass has a lower threshold than the last, so the best matches consume their text
# first and leave the weaker ones few wrong candidates.
_SIMILARITY_THRESHOLDS = (100, 90, 78, 62)
_UNAMBIGUOUS_SIMILARITY = 90
_MIN_SIMILARITY_MARGIN = 12  # by which a less similar match must beat every match with different text
_COARSE_SIMILARITY_TOLERANCE = 10  # the coarse match may be this far below the threshold before it is refined
_MAX_BOUNDARY_SHIFT_CHARACTERS = 5
_MID_WORD_PENALTY_EDITS = 1.5  # for a match that starts or ends inside a word, except at a hyphenated line break
_CONSUMED = "\0"  # replaces each character that has been matched
_WORD_BOUNDARIES = " " + _CONSUMED


class _Match(NamedTuple):
    start: int
    end: int
    similarity: float


def align_lines(predictions: Sequence[str], reference_text: str) -> list[str | None]:
    """Return the substring of `reference_text` that matches each of `predictions`, or None where none does.

    Matching is greedy and ignores case. The substrings do not overlap.
    """
    reference_text = " ".join(reference_text.split())
    unmatched_text = _fold_case(reference_text)
    labels: dict[int, str] = {}
    longest_first = sorted(range(len(predictions)), key=lambda index: -len(predictions[index]))
    for threshold, index in product(_SIMILARITY_THRESHOLDS, longest_first):
        if index in labels:
            continue
        prediction = _fold_case(predictions[index])
        match = _find_best_match(prediction, unmatched_text, threshold)
        if match is None:
            continue
        start, end, similarity = match
        remaining_text = unmatched_text[:start] + _CONSUMED * (end - start) + unmatched_text[end:]
        if similarity < _UNAMBIGUOUS_SIMILARITY:
            runner_up = _find_best_match(prediction, remaining_text, similarity - _MIN_SIMILARITY_MARGIN)
            if runner_up and remaining_text[runner_up.start : runner_up.end] != unmatched_text[start:end]:
                continue
        ends_inside_word = end < len(reference_text) and reference_text[end - 1 : end + 1].isalpha()
        hyphen = "-" if prediction.endswith("-") and ends_inside_word else ""
        labels[index] = reference_text[start:end] + hyphen
        unmatched_text = remaining_text
    return [labels.get(index) for index in range(len(predictions))]


def _fold_case(text: str) -> str:
    """Convert `text` to lowercase without changing its length."""
    return "".join(character.lower()[0] for character in text)


def _find_best_match(prediction: str, text: str, min_similarity: float) -> _Match | None:
    if not prediction:
        return None
    if exact_match := re.search(f"(?<![^ ]){re.escape(prediction)}(?![^ ])", text):
        return _Match(*exact_match.span(), 100)
    if min_similarity == 100:
        return None
    coarse_cutoff = max(0, min_similarity - _COARSE_SIMILARITY_TOLERANCE)
    coarse_match = fuzz.partial_ratio_alignment(f" {prediction} ", f" {text} ", score_cutoff=coarse_cutoff)
    if not coarse_match:
        return None
    starts, ends = (
        range(
            max(0, boundary - _MAX_BOUNDARY_SHIFT_CHARACTERS),
            min(len(text), boundary + _MAX_BOUNDARY_SHIFT_CHARACTERS) + 1,
        )
        for boundary in (coarse_match.dest_start, coarse_match.dest_end - 2)  # without the two padding spaces
    )
    costs = {
        (start, end): _compute_match_cost(prediction, text, start, end)
        for start, end in product(starts, ends)
        if start < end and text[start] != " " and text[end - 1] != " " and _CONSUMED not in text[start:end]
    }
    if not costs:
        return None
    start, end = min(costs, key=costs.__getitem__)
    similarity = 100 * (1 - costs[start, end] / max(len(prediction), end - start))
    return _Match(start, end, similarity) if similarity >= min_similarity else None


def _compute_match_cost(prediction: str, text: str, start: int, end: int) -> float:
    """Return the Levenshtein distance from `prediction` to `text[start:end]`, plus a penalty per mid-word boundary."""
    starts_inside_word = start > 0 and text[start - 1] not in _WORD_BOUNDARIES
    ends_inside_word = end < len(text) and text[end] not in _WORD_BOUNDARIES
    is_hyphenated = ends_inside_word and prediction.endswith("-") and text[end - 1 : end + 1].isalpha()
    distance = Levenshtein.distance(prediction, text[start:end] + ("-" if is_hyphenated else ""))
    return distance + _MID_WORD_PENALTY_EDITS * sum([starts_inside_word, ends_inside_word and not is_hyphenated])


def transfer_case(prediction: str, label: str) -> str:
    """Return `label` with each word in uppercase, lowercase or title case, as that word is in `prediction`."""
    predicted_characters: dict[int, str] = {}  # by index in `label`
    for opcode in Levenshtein.opcodes(_fold_case(label), _fold_case(prediction)):
        if opcode.tag in ("equal", "replace"):
            predicted_characters.update(enumerate(prediction[opcode.dest_start : opcode.dest_end], opcode.src_start))

    def convert_word(match: re.Match[str]) -> str:
        word = match[0]
        initial, *others = (predicted_characters.get(index, "") for index in range(*match.span()))
        uppercase_surplus = sum(map(str.isupper, others)) - sum(map(str.islower, others))
        if uppercase_surplus > 0 or (uppercase_surplus == 0 and not initial.islower()):
            converted_word = word.upper()
        else:
            converted_word = word.lower() if initial.islower() else word.capitalize()
        return converted_word if len(converted_word) == len(word) else word

    return re.sub(r"[^\W\d_]+", convert_word, label)


def _split_separators(text: str) -> tuple[str, list[str]]:
    """Return the letters and digits of `text`, and the possibly empty separator before each and after the last."""
    alphanumerics, separators = "", [""]
    for character in text:
        if is_separator(character):
            separators[-1] += character
        else:
            alphanumerics += character
            separators.append("")
    return alphanumerics, separators


def transfer_punctuation(prediction: str, label: str) -> str:
    """Return the words of `label`, with the punctuation and spaces that surround them in `prediction`."""
    predicted_characters, predicted_separators = _split_separators(prediction)
    characters, separators = _split_separators(label)
    if not (predicted_characters and characters):
        return prediction if predicted_characters == characters else label
    for opcode in Levenshtein.opcodes(_fold_case(characters), _fold_case(predicted_characters)):
        if opcode.tag in ("equal", "replace"):
            aligned_separators = predicted_separators[opcode.dest_start : opcode.dest_end + 1]
            for index, separator in enumerate(aligned_separators, opcode.src_start):
                if separators[index] and separator:  # only `label` defines the word boundaries
                    separators[index] = separator
    separators[0], separators[-1] = predicted_separators[0], predicted_separators[-1]
    return "".join(separator + character for separator, character in zip(separators, [*characters, ""], strict=True))
