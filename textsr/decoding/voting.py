"""ROVER-style voting: the transcriptions of a line are aligned, and each voter scores the hypotheses that differ."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from typing import NamedTuple, Self

from rapidfuzz.distance import Levenshtein

from textsr.decoding.beam_search import ScoreWord
from textsr.decoding.decoder import MIN_SIMILARITY, WeightedLine
from textsr.decoding.segments import MAX_PENALTY_NATS
from textsr.imaging.geometry import Box, union_boxes
from textsr.ocr.text import Line, Token

# The log odds, in nats, of a word read at full confidence by an engine that cannot score other hypotheses.
# They fall with the square of the confidence, since Tesseract is mostly wrong below 0.5.
_CONFIDENCE_LOG_ODDS_SCALE = 3.0


class _Character(NamedTuple):
    text: str
    box: Box
    confidence: float


def _split_characters(line: Line) -> list[_Character]:
    """Return the characters of `line`. A space has the lower confidence of the words beside it."""
    characters: list[_Character] = []
    for token in line.tokens:
        left, top, right, bottom = token.box
        if characters:
            confidence = min(token.confidence, characters[-1].confidence)
            characters.append(_Character(" ", (left, top, left, bottom), confidence))
        edges = [round(left + (right - left) * index / len(token.text)) for index in range(len(token.text) + 1)]
        characters += [
            _Character(letter, (start, top, end, bottom), token.confidence)
            for letter, (start, end) in zip(token.text, pairwise(edges), strict=True)
        ]
    return characters


@dataclass(frozen=True)
class _Voter:
    """A transcription aligned with the primary one. `before` and `after` are indices of matched primary characters."""

    line: Line
    weight: float
    characters: list[_Character]
    alignment: dict[int, int]  # from an index in the primary text to that of its match here; -1 and the length match

    @classmethod
    def from_line(cls, primary: Line, line: Line, weight: float) -> Self:
        blocks = Levenshtein.editops(primary.text, line.text).as_matching_blocks()
        matches = {block.a + offset: block.b + offset for block in blocks for offset in range(block.size)}
        return cls(line, weight, _split_characters(line), {-1: -1, **matches, len(primary.text): len(line.text)})

    def get_hypothesis(self, before: int, after: int) -> list[_Character]:
        return self.characters[self.alignment[before] + 1 : self.alignment[after]]

    def score_hypotheses(self, hypotheses: Sequence[str], before: int, after: int) -> list[float]:
        """Return the score, in nats, of each of `hypotheses` for the text between `before` and `after`."""
        first, last, text, posteriors = (
            self.alignment[before],
            self.alignment[after],
            self.line.text,
            self.line.posteriors,
        )
        if posteriors is None:
            confidence = min(character.confidence for character in self.characters[max(0, first) : last + 1])
            score = _CONFIDENCE_LOG_ODDS_SCALE * confidence**2
            return [score if hypothesis == text[first + 1 : last] else 0.0 for hypothesis in hypotheses]
        frames = [0, *posteriors.character_frames, len(posteriors.probabilities) - 1]
        prefix, suffix = text[max(0, first) : first + 1], text[last : last + 1]
        log_likelihoods = [
            posteriors.compute_log_likelihood(prefix + hypothesis + suffix, frames[first + 1], frames[last + 1])
            for hypothesis in hypotheses
        ]
        return [max(-MAX_PENALTY_NATS, value - max(log_likelihoods)) for value in log_likelihoods]


def combine_hypotheses(lines: Sequence[WeightedLine], score_word: ScoreWord | None = None) -> Line:
    """Combine `lines` by vote. The first is the primary: it wins ties and sets all boxes.

    `score_word`, if given, adds a bonus for the word that a hypothesis would complete.
    """
    primary = lines[0][0]
    voters = [
        _Voter.from_line(primary, line, weight)
        for line, weight in lines
        if line.tokens and Levenshtein.normalized_similarity(primary.text, line.text) >= MIN_SIMILARITY
    ]
    if all(voter.line.text == primary.text for voter in voters):
        return primary
    runs = groupby(_elect_characters(voters, score_word), lambda character: character.text == " ")
    words = [list(run) for is_space, run in runs if not is_space]
    tokens = (
        Token("".join(texts), union_boxes(boxes), min(confidences))
        for texts, boxes, confidences in (zip(*word, strict=True) for word in words)
    )
    return replace(primary, tokens=tuple(tokens), posteriors=None)


def _elect_characters(voters: Sequence[_Voter], score_word: ScoreWord | None) -> Iterator[_Character]:
    primary_characters = voters[0].characters
    unanimous_indices = sorted(set.intersection(*(set(voter.alignment) for voter in voters)))
    for before, after in pairwise(unanimous_indices):
        winner = _elect_hypothesis(voters, before, after, score_word)
        replaced = primary_characters[before + 1 : after] or [primary_characters[max(0, before)]]
        for index, character in enumerate(winner):
            yield character._replace(box=replaced[index * len(replaced) // len(winner)].box)
        yield from primary_characters[after : after + 1]


def _elect_hypothesis(
    voters: Sequence[_Voter], before: int, after: int, score_word: ScoreWord | None
) -> list[_Character]:
    """Return the hypothesis with the highest weighted score for the text between `before` and `after`."""
    hypotheses: dict[str, list[_Character]] = {}
    for voter in voters:
        characters = voter.get_hypothesis(before, after)
        hypotheses.setdefault("".join(character.text for character in characters), characters)
    texts = list(hypotheses)
    if len(texts) == 1:
        return hypotheses[texts[0]]
    # Tesseract cannot output a character outside the language's alphabet, so its dissent is no evidence against one.
    posteriors = voters[0].line.posteriors
    if posteriors and not posteriors.supplementary_characters.isdisjoint(texts[0]):
        voters = [voter for voter in voters if voter.line.posteriors]
    scores = [[voter.weight * score for score in voter.score_hypotheses(texts, before, after)] for voter in voters]
    totals = [sum(column) for column in zip(*scores, strict=True)]
    if score_word:
        primary_text = voters[0].line.text
        prefix, suffix = primary_text[: before + 1].rpartition(" ")[2], primary_text[after:].partition(" ")[0]
        bonuses = [max(map(score_word, (prefix + text + suffix).split()), default=0) for text in texts]
        totals = [total + voters[0].weight * bonus for total, bonus in zip(totals, bonuses, strict=True)]
    return hypotheses[texts[totals.index(max(totals))]]
