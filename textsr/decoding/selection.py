"""Choosing the text of each segment, by its likelihood and the word prior."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from textsr.decoding.beam_search import Hypothesis, ScoreWord

_HYPHENS = ("-", "¬", "⸗")


class Choice(NamedTuple):
    hypothesis: Hypothesis
    word_posteriors: list[float]  # for each of its words, the summed posterior of the hypotheses that have that word


def is_code(token: str) -> bool:
    """Return whether `token` is a figure or a code, as opposed to a word with one letter misread as a digit."""
    digit_count = sum(map(str.isdigit, token))
    return digit_count > 1 or (digit_count == 1 and sum(map(str.isalpha, token)) < 3)


def is_hyphenated(text: str) -> bool:
    return text.endswith(_HYPHENS) and text[-2:-1].isalpha()


def choose_hypothesis(hypotheses: Sequence[Hypothesis], score_word: ScoreWord) -> Choice:
    """Return the best of `hypotheses`, of which the first is the most likely without the prior."""
    return _choose_by_score(hypotheses, score_hypotheses(hypotheses, score_word))


def choose_hyphenated_pair(
    heads: Sequence[Hypothesis], tails: Sequence[Hypothesis], score_word: ScoreWord
) -> tuple[Choice, Choice]:
    """Choose the end of one line from `heads` and the start of the next from `tails`, scoring their joined word."""
    heads = [head for head in heads if is_hyphenated(head.text)]
    pairs = [(head, tail) for head in heads for tail in tails]
    joined = [
        Hypothesis(head.text[:-1] + tail.text, (), head.log_likelihood + tail.log_likelihood) for head, tail in pairs
    ]
    # The hyphen may also belong to the word, as in well-known.
    kept = [it._replace(text=head.text + tail.text) for it, (head, tail) in zip(joined, pairs, strict=True)]
    scores = list(map(max, score_hypotheses(joined, score_word), score_hypotheses(kept, score_word)))
    return _choose_by_score([pair[0] for pair in pairs], scores), _choose_by_score([pair[1] for pair in pairs], scores)


def score_hypotheses(hypotheses: Sequence[Hypothesis], score_word: ScoreWord) -> list[float]:
    """Return each log-likelihood plus its bonus. A hypothesis that changes a code of the first gets no bonus."""
    first_words = hypotheses[0].text.split()
    codes = list(filter(is_code, first_words))
    scores = []
    for hypothesis in hypotheses:
        words = hypothesis.text.split()
        bonus = sum(map(score_word, words)) if list(filter(is_code, words)) == codes else 0.0
        # Splitting a word must not pay by itself.
        scores.append(hypothesis.log_likelihood + bonus * min(1, max(1, len(first_words)) / max(1, len(words))))
    return scores


def _choose_by_score(hypotheses: Sequence[Hypothesis], scores: Sequence[float]) -> Choice:
    best_score = max(scores)
    best = hypotheses[scores.index(best_score)]
    masses = [(it.text.split(), math.exp(score - best_score)) for it, score in zip(hypotheses, scores, strict=True)]
    total = sum(mass for _, mass in masses)
    return Choice(best, [sum(mass for words, mass in masses if word in words) / total for word in best.text.split()])
