"""The probability that a word is right: a logistic model over what the branches and the word prior say about it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from textsr.decoding.beam_search import ScoreWord
from textsr.decoding.word_prior import MAX_BONUS_NATS
from textsr.ocr.text import Line, Token

Coefficients = Mapping[str, float]  # by feature name; a missing one is 0
WordFeatures = dict[str, float]

_MIN_ERROR_PROBABILITY = 1e-4  # an engine's confidence is clipped to this distance from 0 and 1
_MIN_MEAN_ERROR_PROBABILITY = 0.003  # of a line or a page
_MIN_DICTIONARY_WORD_LENGTH = 4  # a shorter word that the prior lacks is often an abbreviation

# `recipes/confidence.py` fits these on rendered text, for a primary engine with posteriors and for one without.
POSTERIOR_COEFFICIENTS: Coefficients = {
    "intercept": -0.74, "page_log_error": -0.2, "line_log_error": -0.16, "log_odds": 0.41, "greedy_log_odds": 0.1,
    "is_corrected": -0.16, "confirmation": 0.76, "contradiction": -0.37, "log_length": -0.05, "prior_bonus": 0.61,
    "is_unknown_word": -0.56, "is_number": 0.04, "has_letters_and_digits": -0.15, "has_mixed_case": 0.02,
    "has_punctuation": 0.16, "is_one_character": -0.15,
}  # fmt: skip
WORD_COEFFICIENTS: Coefficients = {
    "intercept": -2.07, "page_log_error": -0.73, "line_log_error": -0.27, "log_odds": 0.41, "greedy_log_odds": 0.35,
    "log_length": -0.04, "is_number": 0.49, "has_letters_and_digits": -0.91, "has_mixed_case": -0.33,
    "has_punctuation": -0.12, "is_one_character": -0.01,
}  # fmt: skip


def _to_log_odds(confidence: float) -> float:
    return math.log((confidence + _MIN_ERROR_PROBABILITY) / (1 - confidence + _MIN_ERROR_PROBABILITY))


def _compute_log_error(tokens: Sequence[Token]) -> float:
    mean_confidence = sum(token.confidence for token in tokens) / max(1, len(tokens))
    return math.log(1 - mean_confidence + _MIN_MEAN_ERROR_PROBABILITY)


def _find_confidence(line: Line, text: str) -> float | None:
    return min((token.confidence for token in line.tokens if token.text == text), default=None)


def _describe_spelling(text: str, score_word: ScoreWord | None) -> WordFeatures:
    letters = "".join(filter(str.isalpha, text))
    has_digit = any(map(str.isdigit, text))
    bonus = min(1, score_word(text) / MAX_BONUS_NATS) if score_word else 0
    is_plain_word = len(letters) >= _MIN_DICTIONARY_WORD_LENGTH and not has_digit
    return {
        "log_length": math.log(len(text)),
        "prior_bonus": bonus,
        "is_unknown_word": bool(score_word and is_plain_word and not bonus),
        "is_number": has_digit and not letters,
        "has_letters_and_digits": has_digit and bool(letters),
        "has_mixed_case": not letters.isupper() and any(map(str.isupper, letters[1:])),
        "has_punctuation": not text.isalnum(),
        "is_one_character": len(text) == 1,
    }


def _describe_evidence(token: Token, primary: Line, secondary_lines: Sequence[Line]) -> WordFeatures:
    greedy_confidence = _find_confidence(primary, token.text)
    confirmations = [_find_confidence(line, token.text) for line in secondary_lines]
    branch_count = max(1, len(confirmations))
    return {
        "log_odds": _to_log_odds(token.confidence),
        "greedy_log_odds": _to_log_odds(greedy_confidence) if greedy_confidence is not None else 0,
        "is_corrected": greedy_confidence is None,
        "confirmation": sum(confidence or 0 for confidence in confirmations) / branch_count,
        "contradiction": confirmations.count(None) / branch_count,
    }


def extract_word_features(
    lines: Sequence[Line],
    primary_lines: Sequence[Line],
    secondary_lines: Sequence[Mapping[int, Line]],
    score_word: ScoreWord | None,
) -> list[WordFeatures]:
    """Return the features of each word of a page, in order.

    Args:
        lines: The page's fused lines.
        primary_lines: For each of them, the primary branch's greedy reading.
        secondary_lines: For each of them, what the other branches read.
        score_word: The word prior, if the reader has one.
    """
    page_log_error = _compute_log_error([token for line in primary_lines for token in line.tokens])
    features = []
    for line, primary, others in zip(lines, primary_lines, secondary_lines, strict=True):
        context = {
            "intercept": 1,
            "page_log_error": page_log_error,
            "line_log_error": _compute_log_error(primary.tokens),
        }
        features += [
            context
            | _describe_evidence(token, primary, [*others.values()])
            | _describe_spelling(token.text, score_word)
            for token in line.tokens
        ]
    return features


def predict_confidences(features: Sequence[WordFeatures], coefficients: Coefficients) -> NDArray[np.float64]:
    """Return the probability that each word is right."""
    log_odds = np.array([sum(coefficients.get(name, 0) * value for name, value in word.items()) for word in features])
    return np.asarray(0.5 + 0.5 * np.tanh(log_odds / 2))


def replace_confidences(lines: Sequence[Line], confidences: NDArray[np.float64]) -> list[Line]:
    """Return `lines` with `confidences`, which has one value for each of their words."""
    values = iter(confidences.tolist())
    return [replace(line, tokens=tuple(it._replace(confidence=next(values)) for it in line.tokens)) for line in lines]
