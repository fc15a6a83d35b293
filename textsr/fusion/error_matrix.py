"""A lazily evaluated matrix of edit distances by weight vector and image, with branch-and-bound minimization."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

WEIGHT_TOTAL = 100  # weights are integer percentages
Weights = tuple[int, ...]  # one per member; they sum to WEIGHT_TOTAL
Scorer = Callable[[list[tuple[Weights, int]]], Sequence[int]]  # maps (weights, image index) pairs to edit distances

_NOT_EVALUATED = -1
_MIN_ROUND_CANDIDATES = 8
_EXPLORATION_PRIOR = 3e-4  # expected errors of an image without observed errors; the least evaluated one ranks first


class ErrorMatrix:
    """The edit distance of each weighted average on each image. An entry is computed by OCR when it is first needed.

    Args:
        scorer: Computes entries.
        image_count: The number of images.
        batch_size: The number of entries per call of `scorer` that keeps every core busy.
        min_errors: Per image, a lower bound on the errors of every weight vector. The default is 0.
    """

    def __init__(self, scorer: Scorer, image_count: int, batch_size: int = 256, min_errors: Sequence[int] = ()) -> None:
        self.image_count = image_count
        self.batch_size = batch_size
        self.ocr_call_count = 0
        self._scorer = scorer
        self._min_errors = np.array(min_errors[:image_count] or [0] * image_count)
        self._rows: dict[Weights, NDArray[np.int64]] = {}

    def evaluate_rows(self, candidates: Sequence[Weights]) -> NDArray[np.int64]:
        """Evaluate `candidates` on every image, and return the errors with shape (candidates, images)."""
        self._evaluate_entries(dict.fromkeys(candidates, np.arange(self.image_count)))
        return np.stack([self._get_row(weights) for weights in candidates])

    def get_lower_bound(self, weights: Weights) -> int:
        """Return a lower bound on the total errors of `weights`. It is the exact total if the row is complete."""
        row = self._get_row(weights)
        return int(np.where(row == _NOT_EVALUATED, self._min_errors, row).sum())

    def is_complete(self, weights: Weights) -> bool:
        """Return whether `weights` has been evaluated on every image."""
        return bool((self._get_row(weights) != _NOT_EVALUATED).all())

    def find_minima(self, candidates: Sequence[Weights], initial_candidates: Sequence[Weights]) -> list[Weights]:
        """Return all weight vectors of both arguments with the fewest total errors, by exact branch and bound.

        `initial_candidates` are evaluated on every image, which gives the first upper bound. `candidates` are added in
        rounds of doubling size, so that earlier rounds predict which images to evaluate first. A candidate is pruned
        once its lower bound exceeds the best total.
        """
        self.evaluate_rows(initial_candidates)
        ordered = sorted(dict.fromkeys([*initial_candidates, *candidates]), key=self.is_complete, reverse=True)
        active_count = sum(map(self.is_complete, ordered))
        while active_count < len(ordered):
            active_count += max(active_count, _MIN_ROUND_CANDIDATES)
            self._complete_or_prune(ordered[:active_count])
        best_total = self._get_best_total(ordered)
        return [
            weights for weights in ordered if self.is_complete(weights) and self.get_lower_bound(weights) == best_total
        ]

    def _get_row(self, weights: Weights) -> NDArray[np.int64]:
        if weights not in self._rows:
            self._rows[weights] = np.full(self.image_count, _NOT_EVALUATED)
        return self._rows[weights]

    def _select_unevaluated(self, weights: Weights, image_indices: NDArray[np.intp]) -> NDArray[np.intp]:
        return image_indices.compress(self._get_row(weights)[image_indices] == _NOT_EVALUATED)

    def _evaluate_entries(self, requests: Mapping[Weights, NDArray[np.intp]]) -> None:
        jobs = [
            (weights, int(image_index))
            for weights, image_indices in requests.items()
            for image_index in self._select_unevaluated(weights, image_indices)
        ]
        if not jobs:
            return
        for (weights, image_index), error_count in zip(jobs, self._scorer(jobs), strict=True):
            self._rows[weights][image_index] = error_count
        self.ocr_call_count += len(jobs)

    def _get_best_total(self, candidates: Sequence[Weights]) -> int:
        return min(self.get_lower_bound(weights) for weights in candidates if self.is_complete(weights))

    def _complete_or_prune(self, candidates: Sequence[Weights]) -> None:
        """Evaluate entries until each of `candidates` is complete or has a lower bound above the best total."""
        while True:
            best_total = self._get_best_total(candidates)
            pending = [
                weights
                for weights in candidates
                if self.get_lower_bound(weights) <= best_total and not self.is_complete(weights)
            ]
            if not pending:
                return
            max_image_count = max(1, self.batch_size // len(pending), self.image_count // 64)
            requests = {}
            for weights, expected_errors in zip(pending, self._predict_errors(pending, candidates), strict=True):
                image_indices = self._select_unevaluated(weights, np.argsort(-expected_errors, kind="stable"))
                errors_to_prune = best_total - self.get_lower_bound(weights) + 2
                count_to_prune = np.searchsorted(np.cumsum(expected_errors[image_indices]), errors_to_prune) + 1
                requests[weights] = image_indices[: min(max_image_count, count_to_prune)]
            self._evaluate_entries(requests)

    def _predict_errors(self, queries: Sequence[Weights], neighbors: Sequence[Weights]) -> NDArray[np.float64]:
        """Predict the errors above `min_errors`, with shape (queries, images), by inverse distance weighting."""
        rows = np.stack([self._get_row(weights) for weights in neighbors])
        distances = np.abs(np.array(queries)[:, None] - np.array(neighbors)).sum(2) / 2
        similarities = (1 + distances) ** -2.0
        excess_errors = similarities @ (rows - self._min_errors).clip(min=0)
        return np.asarray((excess_errors + _EXPLORATION_PRIOR) / (similarities @ (rows != _NOT_EVALUATED)))
