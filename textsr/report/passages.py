"""Comparing predictions with a reference text, whatever the order in which each traverses the page.

Words are matched first, so a word that is in both texts is never part of a difference. As in the word error rate of
a page, a word that has only moved is not an error.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from rapidfuzz.distance import Levenshtein

_CONTEXT_WORDS = 2  # on each side of a change
_MAX_LOCAL_OFFSET_WORDS = 6
# The minimum length in words of a match, and whether it must be near the preceding match. A short sequence occurs
# all over a page, so it is matched locally first.
_MATCHING_PASSES = ((8, False), (4, False), (2, True), (1, True), (2, False), (1, False))
_MIN_SIMILARITY = 0.4  # below this, the characters that two texts share are a coincidence
_MAX_CONFUSION_LENGTH = 2  # characters
_MIN_CONFUSION_CONTEXT = 2  # correct characters on each side of a confusion


class Segment(NamedTuple):
    tag: Literal["equal", "wrong", "missing"]  # the text of "missing" is the reference's, the others the prediction's
    text: str


class Difference(NamedTuple):
    """The reference's words from index `start` to `end`, and the text that was predicted instead."""

    start: int
    end: int
    reference: str
    prediction: str


def _match_words(predicted_words: list[str], reference_words: list[str]) -> dict[int, int]:
    """Return a maximal matching of equal words, as the reference's index by the prediction's, long sequences first."""
    matches: dict[int, int] = {}
    unmatched_words: list[str | None] = list(reference_words)

    def count_equal_words(index: int, reference_index: int) -> int:
        limit = min(len(predicted_words) - index, len(reference_words) - reference_index)
        count = 0
        while count < limit and index + count not in matches:
            if predicted_words[index + count] != unmatched_words[reference_index + count]:
                break
            count += 1
        return count

    for min_length, is_local in _MATCHING_PASSES:
        starts_by_words = defaultdict(list)
        for start in range(len(reference_words) - min_length + 1):
            starts_by_words[tuple(unmatched_words[start : start + min_length])].append(start)
        offset = 0  # from the prediction's index to the reference's, at the preceding match
        for index in range(len(predicted_words)):
            if index not in matches:
                starts = starts_by_words.get(tuple(predicted_words[index : index + min_length]), ())
                for distance, start in sorted((abs(start - index - offset), start) for start in starts):
                    if is_local and distance > _MAX_LOCAL_OFFSET_WORDS:
                        break
                    if (length := count_equal_words(index, start)) >= min_length:
                        matches.update((index + step, start + step) for step in range(length))
                        unmatched_words[start : start + length] = [None] * length
                        break
            if index in matches:
                offset = matches[index] - index
    return matches


def _find_unmatched_ranges(word_count: int, matched_indices: set[int]) -> Iterator[tuple[int, int]]:
    for is_matched, group in groupby(range(word_count), matched_indices.__contains__):
        if not is_matched:
            indices = list(group)
            yield indices[0], indices[-1] + 1


def find_differences(prediction: str, reference: str) -> list[Difference]:
    """Return the differences between `prediction` and `reference`, in the order of `reference`."""
    predicted_words, reference_words = prediction.split(), reference.split()
    matches = _match_words(predicted_words, reference_words)
    gap_ends = dict(_find_unmatched_ranges(len(reference_words), set(matches.values())))  # by start
    gap_starts = {end: start for start, end in gap_ends.items()}
    differences = []

    def create_difference(start: int, end: int, text: str) -> Difference:
        return Difference(start, end, " ".join(reference_words[start:end]), text)

    for start, end in _find_unmatched_ranges(len(predicted_words), set(matches)):
        text = " ".join(predicted_words[start:end])
        # The text replaces the reference's gap after its left neighbor, or the one before its right neighbor.
        left_index, right_index = matches.get(start - 1, -1) + 1, matches.get(end, len(reference_words))
        options = [
            create_difference(gap_start, gap_ends[gap_start], text)
            for gap_start in (left_index, gap_starts.get(right_index, -1))
            if gap_start in gap_ends
        ]
        if options:
            differences.append(min(options, key=lambda option: Levenshtein.normalized_distance(option.reference, text)))
            del gap_ends[differences[-1].start]
        else:
            index = left_index if start else right_index
            differences.append(create_difference(index, index, text))
    return sorted(differences + [create_difference(start, end, "") for start, end in gap_ends.items()])


def diff_characters(prediction: str, reference: str) -> list[Segment]:
    """Split `prediction` into equal and wrong segments, between which are the missing segments of `reference`."""
    if Levenshtein.normalized_similarity(reference, prediction) < _MIN_SIMILARITY:
        return [segment for segment in (Segment("missing", reference), Segment("wrong", prediction)) if segment.text]
    return [
        Segment("missing", reference[opcode.src_start : opcode.src_end])
        if opcode.tag == "delete"
        else Segment("equal" if opcode.tag == "equal" else "wrong", prediction[opcode.dest_start : opcode.dest_end])
        for opcode in Levenshtein.opcodes(reference, prediction)
    ]


@dataclass(frozen=True)
class ChangedPassage:
    """A passage of the reference that two models, `before` and `after`, predict differently."""

    reference: str
    before: tuple[Segment, ...]
    after: tuple[Segment, ...]
    error_change: int  # in characters; negative for an improvement


def _mark_passage(words: list[str], start: int, end: int, differences: list[Difference]) -> tuple[Segment, ...]:
    """Return the prediction that has `differences` from the reference's `words[start:end]`."""
    parts: list[list[Segment]] = []
    for difference in differences:
        parts += [[Segment("equal", word)] for word in words[start : difference.start]]
        parts.append(diff_characters(difference.prediction, difference.reference))
        start = difference.end
    parts += [[Segment("equal", word)] for word in words[start:end]]
    segments = [segment for part in parts for segment in (Segment("equal", " "), *part)][1:]
    return tuple(
        Segment(tag, "".join(segment.text for segment in group))
        for tag, group in groupby(segments, lambda segment: segment.tag)
    )


def _count_errors(differences: list[Difference]) -> int:
    return sum(Levenshtein.distance(difference.reference, difference.prediction) for difference in differences)


def find_changed_passages(reference: str, before: str, after: str) -> Iterator[ChangedPassage]:
    """Yield each passage of `reference` in which the predictions `before` and `after` have different errors."""
    words = reference.split()
    all_differences = find_differences(before, reference), find_differences(after, reference)
    # A passage is a maximal sequence of differences whose contexts overlap, so it has every error among its words.
    windows: list[tuple[int, int]] = []
    for difference in sorted([*all_differences[0], *all_differences[1]]):
        start, end = max(0, difference.start - _CONTEXT_WORDS), min(len(words), difference.end + _CONTEXT_WORDS)
        if windows and difference.start <= windows[-1][1]:
            start, previous_end = windows.pop()
            end = max(end, previous_end)
        windows.append((start, end))
    for start, end in windows:
        before_differences, after_differences = (
            [difference for difference in differences if start <= difference.start and difference.end <= end]
            for differences in all_differences
        )
        if before_differences != after_differences:
            yield ChangedPassage(
                " ".join(words[start:end]),
                _mark_passage(words, start, end, before_differences),
                _mark_passage(words, start, end, after_differences),
                _count_errors(after_differences) - _count_errors(before_differences),
            )


class _AlignedSegment(NamedTuple):
    is_equal: bool
    reference: str
    prediction: str


def _align_texts(prediction: str, reference: str) -> Iterator[_AlignedSegment]:
    """Yield alternating equal and unequal segments of the Levenshtein alignment."""
    for is_equal, group in groupby(Levenshtein.opcodes(reference, prediction), lambda opcode: opcode.tag == "equal"):
        opcodes = list(group)
        first, last = opcodes[0], opcodes[-1]
        yield _AlignedSegment(
            is_equal, reference[first.src_start : last.src_end], prediction[first.dest_start : last.dest_end]
        )


def count_confusions(predictions: Iterable[str], references: Iterable[str]) -> Counter[tuple[str, str]]:
    """Count the short errors of `predictions` against `references`, by expected and predicted characters.

    Only errors between correct characters count, because the alignment of others is ambiguous.
    """
    counts: Counter[tuple[str, str]] = Counter()
    padding = " " * _MIN_CONFUSION_CONTEXT
    for texts in zip(predictions, references, strict=True):
        for _, _, reference, prediction in find_differences(*texts):
            segments = list(_align_texts(f"{padding}{prediction}{padding}", f"{padding}{reference}{padding}"))
            for left, middle, right in zip(segments, segments[1:], segments[2:], strict=False):
                is_short = max(len(middle.reference), len(middle.prediction)) <= _MAX_CONFUSION_LENGTH
                has_context = min(len(left.reference), len(right.reference)) >= _MIN_CONFUSION_CONTEXT
                if not middle.is_equal and is_short and has_context:
                    counts[middle.reference, middle.prediction] += 1
    return counts
