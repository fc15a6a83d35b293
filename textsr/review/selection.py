"""Active learning: the order in which lines are offered for correction."""

import heapq
import itertools
from collections import Counter
from collections.abc import Hashable, Sequence

from textsr.ocr.text import Token

_NGRAM_LENGTH = 3
_PAGE_DISCOUNT = 0.1  # each line that was offered from a page divides its other lines' scores by this much more
_MAX_WORD_ERROR = 0.5  # a less confident word is as likely to be a stamp or handwriting as to be instructive


class LineSelector[Item]:
    """A pool of lines that yields first those with the most uncertain words that are unlike earlier ones.

    A word's value is its uncertainty times the novelty of its character n-grams, and a line's score is the sum over its
    words. Offering a line only lowers the other scores, so they are recomputed lazily (Minoux's accelerated greedy
    algorithm).
    """

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, Item, Sequence[Token], Hashable]] = []
        self._serial_numbers = itertools.count()
        self._ngram_counts: Counter[str] = Counter()
        self._page_counts: Counter[Hashable] = Counter()

    def __len__(self) -> int:
        return len(self._heap)

    def add_line(self, item: Item, tokens: Sequence[Token], page_key: Hashable) -> None:
        """Add `item`, a line on the page `page_key` that was read as `tokens`."""
        score = self._compute_score(tokens, page_key)
        heapq.heappush(self._heap, (-score, next(self._serial_numbers), item, tokens, page_key))

    def record_offered_line(self, words: Sequence[str], page_key: Hashable) -> None:
        """Lower the score of lines that resemble `words` or are on the page `page_key`."""
        self._ngram_counts.update(ngram for word in words for ngram in _list_ngrams(word))
        self._page_counts[page_key] += 1

    def pop_line(self) -> Item:
        """Remove and return the line with the highest score. Raise `IndexError` if the pool is empty."""
        while True:
            _, serial_number, item, tokens, page_key = heapq.heappop(self._heap)
            entry = -self._compute_score(tokens, page_key), serial_number, item, tokens, page_key
            if not self._heap or entry[:2] <= self._heap[0][:2]:
                self.record_offered_line([token.text for token in tokens], page_key)
                return item
            heapq.heappush(self._heap, entry)

    def _compute_score(self, tokens: Sequence[Token], page_key: Hashable) -> float:
        score = sum(
            min(1 - token.confidence, _MAX_WORD_ERROR) / (1 + self._ngram_counts[ngram])
            for token in tokens
            for ngram in _list_ngrams(token.text)
        )
        return score / (1 + _PAGE_DISCOUNT * self._page_counts[page_key])


def _list_ngrams(word: str) -> list[str]:
    padded_word = f" {word} "
    return [padded_word[start : start + _NGRAM_LENGTH] for start in range(len(padded_word) - _NGRAM_LENGTH + 1)]
