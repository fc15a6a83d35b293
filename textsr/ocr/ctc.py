"""The per-frame output of a recognizer trained with connectionist temporal classification (CTC)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLANK_INDEX = 0
TOP_CLASS_COUNT = 16  # classes stored for each frame
_OMITTED_CLASS_RATIO = 0.1  # the posterior assumed for a class that is not stored, relative to the smallest stored
_MIN_LOG_LIKELIHOOD = -30.0
UNREAD_GLYPH_CONFIDENCE = 0.5  # the maximum for the word nearest to a glyph that was not decoded

Probabilities = NDArray[np.float32]  # (frame, class)


class DecodedCharacter(NamedTuple):
    """A run of frames with the same most probable class."""

    text: str
    frame: int  # the first of the run
    end_frame: int  # exclusive
    confidence: float  # the maximum posterior in the run


def decode_greedily(probabilities: Probabilities, characters: Sequence[str]) -> list[DecodedCharacter]:
    """Decode the best path through `probabilities`, whose columns are the classes `characters`."""
    best_path = probabilities.argmax(1)
    best_posteriors = probabilities[np.arange(len(best_path)), best_path]
    starts = np.flatnonzero(np.diff(best_path, prepend=-1))
    runs = zip(
        best_path[starts].tolist(),
        starts.tolist(),
        [*starts[1:].tolist(), len(best_path)],
        np.maximum.reduceat(best_posteriors, starts).tolist(),
        strict=True,
    )
    return [DecodedCharacter(characters[index], *run) for index, *run in runs if index != BLANK_INDEX]


def select_top_classes(probabilities: Probabilities) -> tuple[NDArray[np.int32], Probabilities]:
    """Return the indices and posteriors of each frame's `TOP_CLASS_COUNT` most probable classes, best first."""
    count = min(TOP_CLASS_COUNT, probabilities.shape[1])
    indices = np.argpartition(probabilities, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(probabilities, indices, 1), axis=1)
    indices = np.take_along_axis(indices, order, 1)
    return indices.astype(np.int32), np.take_along_axis(probabilities, indices, 1)


@dataclass(frozen=True)
class CtcPosteriors:
    """The most probable classes of each frame of a line, which can score any text, not only the decoded one.

    The storage is sparse, so its size does not depend on the number of classes.
    """

    class_indices: NDArray[np.int32]  # (frame, rank), from `select_top_classes`
    probabilities: Probabilities  # (frame, rank)
    characters: Sequence[str]  # the character of each class index; the blank's is empty
    classes: Mapping[str, int]  # the class index of each character
    character_frames: Sequence[int]  # the frame index of each character of the line's text
    unread_fraction: float = 0.0  # of the line's glyph columns, those that no decoded character accounts for
    supplementary_characters: frozenset[str] = frozenset()  # the classes outside the language's alphabet
    unread_glyph_frames: Sequence[int] = ()  # for each glyph that was not decoded, the nearest character's frame

    @property
    def confidence(self) -> float:
        """The mean posterior of the decoded characters, discounted by the square of `unread_fraction`.

        The square spares a line that is half read, such as a label beside a signature.
        """
        if not self.character_frames:
            return 0.0
        return float(self.probabilities[list(self.character_frames), 0].mean()) * (1 - self.unread_fraction**2)

    def compute_log_likelihood(self, text: str, first_frame: int, last_frame: int) -> float:
        """Return the log probability that `first_frame` to `last_frame` spell `text`."""
        if not self.classes.keys() >= set(text):
            return _MIN_LOG_LIKELIHOOD
        class_indices = [BLANK_INDEX, *sorted({self.classes[character] for character in text})]
        columns = self.get_posteriors(class_indices, slice(first_frame, last_frame + 1))
        labels = [class_indices.index(self.classes[character]) for character in text]
        return max(_MIN_LOG_LIKELIHOOD, float(compute_log_likelihoods(columns, [labels])[0]))

    def get_posteriors(self, class_indices: Sequence[int], frames: slice = slice(None)) -> Probabilities:
        """Return the posteriors of `class_indices` in `frames`, with one column for each."""
        stored = self.probabilities[frames]
        matches = self.class_indices[frames, :, None] == np.array(class_indices)
        return np.asarray(np.maximum((stored[:, :, None] * matches).sum(1), _OMITTED_CLASS_RATIO * stored[:, -1:]))


def average_posteriors(members: Sequence[CtcPosteriors], weights: Sequence[float]) -> CtcPosteriors:
    """Return the weighted mean of `members`, which have the same frames and classes. Other fields are the first's."""
    if len(members) == 1:
        return members[0]
    used_classes, columns = np.unique(np.hstack([member.class_indices for member in members]), return_inverse=True)
    weighted = np.hstack([member.probabilities * weight for member, weight in zip(members, weights, strict=True)])
    mean = np.zeros((len(weighted), len(used_classes)), np.float32)
    np.add.at(mean, (np.arange(len(mean))[:, None], columns.reshape(weighted.shape)), weighted / sum(weights))
    top_columns, probabilities = select_top_classes(mean)
    return replace(members[0], class_indices=used_classes[top_columns], probabilities=probabilities)


def compute_log_likelihoods(
    posteriors: NDArray[np.floating], labels: Sequence[Sequence[int]], padding_index: int = 0
) -> NDArray[np.float64]:
    """Return the log probability of each of `labels` under `posteriors`, by the CTC forward algorithm.

    Args:
        posteriors: (frame, class), where class 0 is the blank.
        labels: Sequences of class indices.
        padding_index: The class that takes the place of the blank before the first label and after the last.
    """
    lengths = np.array([len(sequence) for sequence in labels])
    states = np.zeros((len(labels), 2 * lengths.max() + 1), int)
    for row, sequence in zip(states, labels, strict=True):
        row[1 : 2 * len(sequence) : 2] = sequence
        row[[0, 2 * len(sequence)]] = padding_index
    may_skip_blank = states[:, 2:] != states[:, :-2]
    may_skip_blank[:, ::2] = False
    forward = np.zeros(states.shape)
    forward[:, 0] = 1
    for emissions in posteriors[:, states]:
        incoming = forward.copy()
        incoming[:, 1:] += forward[:, :-1]
        incoming[:, 2:] += forward[:, :-2] * may_skip_blank
        forward = incoming * emissions
    rows = np.arange(len(labels))
    return np.asarray(np.log(forward[rows, 2 * lengths] + forward[rows, 2 * lengths - 1] * (lengths > 0) + 1e-300))
