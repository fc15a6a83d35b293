"""Splitting a line at its certain spaces, and scoring the candidate texts of each segment under every recognizer."""

import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from textsr.decoding.beam_search import Frame, Hypothesis, ScoreWord, search_beam
from textsr.ocr.ctc import BLANK_INDEX, CtcPosteriors, compute_log_likelihoods

# A class below this posterior is never proposed, so the prior cannot override a confident prediction.
MIN_CANDIDATE_POSTERIOR = 0.01
_MIN_SPACE_POSTERIOR = 0.98  # of a space at which the line is split
MAX_PENALTY_NATS = 12.0  # from one recognizer against one text, so that none has a veto
_PERIOD_RADIUS_FRAMES = 2  # a period that is not the best class is proposed only this near to a decoded character
_MISSING_CLASS_POSTERIOR = 0.02  # in every frame, of a character for which a recognizer has no class


class Source(NamedTuple):
    """One recognizer's output for a line."""

    text: str  # decoded greedily
    posteriors: CtcPosteriors
    weight: float  # the weights of a line's sources sum to 1


class Segment(NamedTuple):
    """The part of a line between two spaces on which all sources agree."""

    start: int  # an index into the first source's text
    stop: int
    # With frames of the first source, and log-likelihoods weighted over all. The most likely comes first.
    hypotheses: list[Hypothesis]
    source_scores: np.ndarray | None = None  # (hypothesis, source): the terms of those sums, if there are several


def split_segments(sources: Sequence[Source], score_word: ScoreWord) -> Iterator[Segment]:
    """Yield the segments of the line that `sources` read, in order. The first source defines the indices."""
    primary = sources[0]
    candidates = [_list_candidates(source.posteriors) for source in sources]
    boundaries = [_align_spaces(primary.text, source) for source in sources]
    for before, after in pairwise(sorted(set.intersection(*map(set, boundaries)))):
        frame_ranges = [slice(frames[before], frames[after] + 1) for frames in boundaries]
        beams = [search_beam(frames[span], score_word) for frames, span in zip(candidates, frame_ranges, strict=True)]
        hypotheses, scores = (beams[0], None) if len(sources) == 1 else _rescore_beams(sources, beams, frame_ranges)
        offset = frame_ranges[0].start
        shifted = [it._replace(frames=tuple(frame + offset for frame in it.frames)) for it in hypotheses]
        yield Segment(before + 1, after, shifted, scores)


def _list_candidates(posteriors: CtcPosteriors) -> list[Frame]:
    frames: list[list[tuple[str, float]]] = [[] for _ in posteriors.probabilities]
    is_candidate = posteriors.probabilities >= MIN_CANDIDATE_POSTERIOR
    # A dot leader gives the period a low posterior in many frames, whose sum would add a random number of dots.
    is_visible = ~np.isin(posteriors.class_indices[:, 0], [BLANK_INDEX, posteriors.classes[" "]])
    is_gap = (
        np.convolve(is_visible, np.ones(2 * _PERIOD_RADIUS_FRAMES + 1))[_PERIOD_RADIUS_FRAMES:-_PERIOD_RADIUS_FRAMES]
        == 0
    )
    is_candidate &= ~(is_gap[:, None] & (posteriors.class_indices == posteriors.classes.get(".", -1)))
    for frame, class_index, posterior in zip(
        is_candidate.nonzero()[0].tolist(),
        posteriors.class_indices[is_candidate].tolist(),
        posteriors.probabilities[is_candidate].tolist(),
        strict=True,
    ):
        frames[frame].append((posteriors.characters[class_index], posterior))
    return list(frames)


def _align_spaces(primary_text: str, source: Source) -> dict[int, int]:
    """Map the index of each space in `primary_text` of which `source` is certain to its frame there.

    The indices -1 and `len(primary_text)` map to the first and the last frame.
    """
    posteriors = source.posteriors
    other_posteriors = 1 - posteriors.get_posteriors([posteriors.classes[" "]])[:, 0]
    frames = {-1: 0, len(primary_text): len(other_posteriors) - 1}
    for block in Levenshtein.editops(primary_text, source.text).as_matching_blocks():
        for offset in range(block.size):
            if primary_text[block.a + offset] == " ":
                frame = posteriors.character_frames[block.b + offset]
                if other_posteriors[max(0, frame - 1) : frame + 3].prod() <= 1 - _MIN_SPACE_POSTERIOR:
                    frames[block.a + offset] = frame
    return frames


def _rescore_beams(
    sources: Sequence[Source], beams: Sequence[list[Hypothesis]], frame_ranges: Sequence[slice]
) -> tuple[list[Hypothesis], np.ndarray]:
    """Pool the hypotheses of `beams`, and rank them by the weighted sum of every source's CTC log-likelihood.

    Also return those log-likelihoods, by hypothesis and source.
    """
    frame_count = frame_ranges[0].stop - frame_ranges[0].start
    frames_by_text = {
        # A text that only another recognizer proposed is spread evenly over the first one's frames.
        it.text: tuple(frame_count * (2 * index + 1) // (2 * len(it.text)) for index in range(len(it.text)))
        for beam in beams[1:]
        for it in beam
    } | {it.text: it.frames for it in beams[0]}
    texts = list(frames_by_text)
    scores = np.zeros((len(texts), len(sources)))
    for index, (source, span) in enumerate(zip(sources, frame_ranges, strict=True)) if len(texts) > 1 else ():
        log_likelihoods = _score_texts(source.posteriors, span, texts)
        scores[:, index] = np.maximum(log_likelihoods - log_likelihoods.max(), -MAX_PENALTY_NATS)
    totals = scores @ [source.weight for source in sources]
    order = np.argsort(-totals, kind="stable")
    return [Hypothesis(texts[index], frames_by_text[texts[index]], float(totals[index])) for index in order], scores[
        order
    ]


def _score_texts(posteriors: CtcPosteriors, span: slice, texts: Sequence[str]) -> np.ndarray:
    """Return the log-likelihood that the frames `span` spell each of `texts`, with optional spaces around it."""
    alphabet = sorted({" ", *"".join(texts)})
    known = [it if it in posteriors.classes else unicodedata.normalize("NFKD", it)[0] for it in alphabet]  # ſ as s
    class_indices = [posteriors.classes.get(character, BLANK_INDEX) for character in known]
    columns = posteriors.get_posteriors([BLANK_INDEX, *class_indices, BLANK_INDEX], span).astype(float)
    columns[:, 1:-1][:, np.equal(class_indices, BLANK_INDEX)] = _MISSING_CLASS_POSTERIOR
    columns[:, -1] += columns[:, 1 + alphabet.index(" ")]
    labels = [[1 + alphabet.index(character) for character in text] for text in texts]
    return compute_log_likelihoods(columns, labels, padding_index=len(alphabet) + 1)
