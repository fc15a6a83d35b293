"""CTC prefix beam search with a bonus for each word."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

BEAM_WIDTH = 12
_MAX_BEAM_SPREAD_NATS = 12.0  # a prefix this far below the best one cannot be saved by the bonus of a word
_RESCALE_INTERVAL_FRAMES = 64

Frame = Sequence[tuple[str, float]]  # the candidate characters of a frame and their posteriors; "" is the blank
ScoreWord = Callable[[str], float]


class Hypothesis(NamedTuple):
    text: str  # with single spaces, and none at either end
    frames: tuple[int, ...]  # where each character of `text` begins
    log_likelihood: float  # summed over all alignments that the beam kept


class _Prefix:
    """The probabilities of the alignments that spell one text, by whether they end in a blank."""

    __slots__ = ("best_arrival", "bonus", "ends_blank", "ends_character", "frames")

    def __init__(self, bonus: float) -> None:
        self.bonus = bonus  # of the finished words
        self.ends_blank = self.ends_character = self.best_arrival = 0.0
        self.frames: tuple[int, ...] = ()

    @property
    def log_likelihood(self) -> float:
        return math.log(self.ends_blank + self.ends_character + 1e-300)


def search_beam(frames: Sequence[Frame], score_word: ScoreWord, beam_width: int = BEAM_WIDTH) -> list[Hypothesis]:
    """Return up to `beam_width` texts for `frames`, in descending order of log-likelihood.

    `score_word` gives the bonus, in nats, with which a finished word takes part in pruning. Spaces at either end and
    repeated spaces count as blanks.
    """
    beam = {"": _Prefix(0.0)}
    beam[""].ends_blank = 1.0
    log_scale = 0.0  # factored out of the probabilities, which would underflow on a long line
    for frame_index, candidates in enumerate(frames):
        if frame_index % _RESCALE_INTERVAL_FRAMES == _RESCALE_INTERVAL_FRAMES - 1:
            log_scale += _rescale_beam(beam)
        extended: dict[str, _Prefix] = {}
        for text, prefix in beam.items():
            total, last = prefix.ends_blank + prefix.ends_character, text[-1:]
            for character, posterior in candidates:
                is_blank = not character or (character == " " and last in ("", " "))
                if is_blank or character == last:
                    mass = posterior * (total if is_blank else prefix.ends_character)
                    _add_mass(extended, text, prefix.bonus, prefix.frames, mass, is_blank)
                if not is_blank:
                    mass = posterior * (prefix.ends_blank if character == last else total)
                    bonus = prefix.bonus + (score_word(text.rpartition(" ")[2]) if character == " " else 0.0)
                    _add_mass(extended, text + character, bonus, (*prefix.frames, frame_index), mass, False)
        beam = _prune_beam(extended, beam_width) if len(extended) > 1 else extended or beam

    hypotheses: dict[str, Hypothesis] = {}
    for text, prefix in sorted(beam.items(), key=lambda item: -item[1].log_likelihood):
        stripped, log_likelihood = text.rstrip(), prefix.log_likelihood + log_scale
        if twin := hypotheses.get(stripped):
            hypotheses[stripped] = twin._replace(log_likelihood=np.logaddexp(twin.log_likelihood, log_likelihood))
        else:
            hypotheses[stripped] = Hypothesis(stripped, prefix.frames[: len(stripped)], log_likelihood)
    return sorted(hypotheses.values(), key=lambda hypothesis: -hypothesis.log_likelihood)


def _add_mass(
    beam: dict[str, _Prefix], text: str, bonus: float, frames: tuple[int, ...], mass: float, is_blank: bool
) -> None:
    if not mass:
        return
    prefix = beam.get(text) or beam.setdefault(text, _Prefix(bonus))
    if is_blank:
        prefix.ends_blank += mass
    else:
        prefix.ends_character += mass
    if mass > prefix.best_arrival:
        prefix.best_arrival, prefix.frames = mass, frames


def _rescale_beam(beam: dict[str, _Prefix]) -> float:
    """Divide the probabilities in `beam` by their sum, and return its logarithm."""
    total = sum(prefix.ends_blank + prefix.ends_character for prefix in beam.values())
    for prefix in beam.values():
        prefix.ends_blank /= total
        prefix.ends_character /= total
    return math.log(total)


def _prune_beam(beam: dict[str, _Prefix], beam_width: int) -> dict[str, _Prefix]:
    ranked = sorted(((prefix.log_likelihood + prefix.bonus, text) for text, prefix in beam.items()), reverse=True)
    min_score = ranked[0][0] - _MAX_BEAM_SPREAD_NATS
    return {text: beam[text] for score, text in ranked[:beam_width] if score >= min_score}
