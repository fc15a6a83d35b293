"""Fusion of enhancers by a weighted pixel average, searched on training lines and then scored on validation."""

import hashlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from textsr.budget import TimeBudget
from textsr.data.dataset import Sample
from textsr.distributed.evaluator import ClusterEvaluator
from textsr.distributed.tasks import DeadlineExceededError, WorkerCrashError
from textsr.enhancement.metadata import read_metadata
from textsr.export.onnx_editing import invert_input
from textsr.fusion.error_matrix import WEIGHT_TOTAL
from textsr.fusion.weight_search import FusionResult, FusionSettings, search_weights
from textsr.studies.ensemble_scorer import EnsembleScorer, get_nonzero_weights
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.records import Candidate, FusionRecord

FUSION_TIMEOUT_NOTE = "No enhancers were fused, because the budget ran out."
_MIN_LINE_COUNT = 64
_MIN_TIME_FRACTION = 0.6  # of the estimate for the smallest useful search; with less time, fusion is skipped
_MAX_SHORTLIST_SIZE = 24  # the best models by validation error, which the surrogate optimizer considers
_MAX_ERROR_RATIO = 3
_ERROR_TOLERANCE_POINTS = 1


def is_competitive(candidate: Candidate, best_candidate: Candidate) -> bool:
    """Return whether the validation error of `candidate` is close enough to that of `best_candidate` to combine."""
    return candidate.validation.error <= _MAX_ERROR_RATIO * best_candidate.validation.error + _ERROR_TOLERANCE_POINTS


@dataclass(frozen=True)
class FusionStudy:
    """Selects a pool of enhancers, searches their weights, and registers the best pair and the best set."""

    leaderboard: Leaderboard
    evaluator: ClusterEvaluator
    budget: TimeBudget
    settings: FusionSettings
    max_cost: float
    add_note: Callable[[str], None]

    def _load_enhancer(self, candidate: Candidate) -> bytes:
        return self.leaderboard.workspace.load_bundle(candidate).enhancer_bytes or b""

    def _register_inverted_inputs(self, candidates: list[Candidate]) -> list[Candidate]:
        """Register the first `candidates` as run on inverted input, which adds diverse members without training."""
        leaderboard = self.leaderboard
        inverted_candidates = []
        for candidate in candidates[: self.settings.negatives]:
            read_seconds = self.budget.cost_model.estimate_read_seconds(leaderboard.engines[0], candidate.cost)
            if self.budget.fits_budget("inverted_input", read_seconds, len(leaderboard.validation_samples)):
                bundle = leaderboard.create_enhancer_bundle(invert_input(self._load_enhancer(candidate)))
                inverted_candidates.append(
                    leaderboard.register_candidate(f"{candidate.name}-negative", "negative", bundle)
                )
        return inverted_candidates

    def select_candidate_pool(self) -> list[Candidate]:
        """Return two or more enhancers of one polarity, best first, or an empty list. Named members take precedence."""
        leaderboard = self.leaderboard
        if self.settings.members:
            return [leaderboard.workspace.get_candidate(name) for name in self.settings.members]
        kinds = ("trial", "start", "shipped") if leaderboard.allows_bundled else ("trial", "start")
        candidates = [candidate for candidate in leaderboard.list_candidates("enhancer") if candidate.kind in kinds]
        if not self.settings.exhaustive:
            shortlist = candidates[:_MAX_SHORTLIST_SIZE]
            candidates = [candidate for candidate in shortlist if is_competitive(candidate, shortlist[0])]
        pools_by_polarity = defaultdict(list)
        for candidate in candidates:
            pools_by_polarity[read_metadata(self._load_enhancer(candidate)).polarity].append(candidate)
        for polarity, pool in pools_by_polarity.items():
            if polarity == "dark_on_light":
                pool.extend(self._register_inverted_inputs(pool))
            if len(pool) > 1:
                return sorted(pool, key=lambda candidate: (candidate.validation.error, candidate.name))
        return []

    def estimate_min_seconds(self, lines_per_image: float) -> float:
        """Estimate the time of the smallest useful search, that of one pair, before the pool is known."""
        costs = [self.budget.cost_model.typical_cost] * 2
        fixed_seconds, seconds_per_line = self._estimate_search_seconds(costs, lines_per_image)
        return fixed_seconds + _MIN_LINE_COUNT * seconds_per_line + self._estimate_validation_seconds(costs)

    def _estimate_search_seconds(self, costs: list[int], lines_per_image: float) -> tuple[float, float]:
        sweep_count = self.settings.count_sweeps(len(costs))
        engine = self.leaderboard.engines[0]
        return self.budget.estimate_weight_search_seconds(engine, costs, sweep_count, lines_per_image)

    def _estimate_validation_seconds(self, costs: list[int]) -> float:
        image_count = len(self.leaderboard.validation_samples)
        return self.budget.estimate_ensemble_validation_seconds(self.leaderboard.engines[0], costs, image_count)

    def _count_affordable_lines(self, pool: list[Candidate], lines_per_image: float) -> float:
        costs = [read_metadata(self._load_enhancer(candidate)).cost for candidate in pool]
        fixed_seconds, seconds_per_line = self._estimate_search_seconds(costs, lines_per_image)
        search_seconds = self.budget.remaining_seconds - self._estimate_validation_seconds(costs)
        return (search_seconds - fixed_seconds) / seconds_per_line

    def _reduce_pool(self, pool: list[Candidate], line_count: int, lines_per_image: float) -> list[Candidate]:
        """Drop the most expensive members of `pool`, never the best, until `line_count` lines fit in the budget."""
        if self.settings.members:
            return pool
        while len(pool) > 2 and self._count_affordable_lines(pool, lines_per_image) < line_count:
            dropped = max(pool[1:], key=lambda candidate: (candidate.cost, candidate.validation.error))
            pool = [candidate for candidate in pool if candidate is not dropped]
        return pool

    def fuse_enhancers(self, lines: list[Sample], lines_per_image: float) -> None:
        """Search weights on as many of `lines`, which must be in random order, as the budget allows."""
        # Checked first, because selecting the pool spends time on the inverted inputs.
        if self.budget.remaining_seconds < _MIN_TIME_FRACTION * self.estimate_min_seconds(lines_per_image):
            return self.add_note(FUSION_TIMEOUT_NOTE)
        pool = self.select_candidate_pool() if lines else []
        if not pool:
            return self.add_note(
                "No enhancers were fused: fusion requires two good enhancers of one polarity, and training text."
            )
        target_count = min(len(lines), _MIN_LINE_COUNT)
        pool = self._reduce_pool(pool, target_count, lines_per_image)
        line_count = int(min(len(lines), self._count_affordable_lines(pool, lines_per_image)))
        if line_count < target_count / 2:
            return self.add_note(FUSION_TIMEOUT_NOTE)
        enhancers = [self._load_enhancer(candidate) for candidate in pool]
        costs = [read_metadata(enhancer).cost for enhancer in enhancers]
        deadline = self.budget.deadline - self._estimate_validation_seconds(costs) + self.budget.grace_seconds
        scorer = EnsembleScorer(self.evaluator, enhancers, lines[:line_count], deadline)
        results, record = self._search_weights(scorer, pool, costs, lines[:line_count], len(lines))
        self.leaderboard.workspace.save_fusion(record)
        if not record.is_complete:
            self.add_note("The budget ran out before fusion tried sets." if results else FUSION_TIMEOUT_NOTE)
        for result in results.values():
            self._register_ensemble(scorer, pool, result)

    def _search_weights(
        self, scorer: EnsembleScorer, pool: list[Candidate], costs: list[int], lines: list[Sample], available_count: int
    ) -> tuple[dict[str, FusionResult], FusionRecord]:
        """Return the best result of each stage that finishes before the deadline, and the record of the search."""
        matrix = scorer.create_error_matrix(len(lines))
        results = {}
        is_complete = True
        try:
            for result in search_weights(matrix, scorer.optimize_weights, costs, self.settings, self.max_cost):
                results[result.stage] = result
        except (DeadlineExceededError, WorkerCrashError):
            is_complete = False
        best_pair = None
        accuracy_by_weight = {}
        if "pair" in results and (sweep := results["pair"].sweep):
            best_pair = pool[sweep.first_member].name, pool[sweep.second_member].name
            character_count = scorer.count_characters(len(lines))
            accuracy_by_weight = {
                weight: 100 - 100 * errors / character_count for weight, errors in sweep.errors_by_weight.items()
            }
        return results, FusionRecord(
            candidate_pool=tuple(candidate.name for candidate in pool),
            image_count=len(lines),
            available_image_count=available_count,
            sample_ids=tuple(line.id for line in lines),
            prediction_count=matrix.ocr_call_count,
            is_complete=is_complete,
            best_pair=best_pair,
            accuracy_by_weight=accuracy_by_weight,
        )

    def _register_ensemble(self, scorer: EnsembleScorer, pool: list[Candidate], result: FusionResult) -> None:
        weights = get_nonzero_weights(result.weights)
        if len(weights) < 2:
            return
        digest = hashlib.sha256(scorer.get_cache_key(result.weights).encode()).hexdigest()[:6]
        members = {pool[member].name: weight / WEIGHT_TOTAL for member, weight in weights.items()}
        bundle = self.leaderboard.create_enhancer_bundle(scorer.export_ensemble(result.weights))
        self.leaderboard.register_candidate(f"{result.stage}-{digest}", "ensemble", bundle, members)
