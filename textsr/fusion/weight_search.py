"""The search for the best weighted pair, and the best weighted set, in a pool of enhancers."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, groupby

import numpy as np
from pydantic import Field, NonNegativeInt

from textsr.fusion.error_matrix import WEIGHT_TOTAL, ErrorMatrix, Weights
from textsr.settings import Settings

# Maps member indices to the fractional weights that minimize a differentiable loss, which is far cheaper than OCR.
SurrogateOptimizer = Callable[[Sequence[int]], Sequence[float]]

_SURROGATE_OFFSETS = (0, -12, 12, -24, 24, -36, 36)  # percentage points added to the surrogate's weight
_OFFSET_COUNT_WITH_SET_STAGE = 3  # fewer offsets leave OCR time for the set stage
# Every weight from coarse to fine, so that evaluated neighbors predict the images on which each weight has errors.
_COARSE_TO_FINE_WEIGHTS = list(
    dict.fromkeys(
        [*range(0, WEIGHT_TOTAL + 1, 10), *range(5, WEIGHT_TOTAL, 10), *range(2, WEIGHT_TOTAL, 5), *range(WEIGHT_TOTAL)]
    )
)


class FusionSettings(Settings):
    """The `[fusion]` table, which configures the weight search."""

    library: int = Field(default=6, ge=2)  # size of the candidate pool after the surrogate optimizer's first pass
    most_members: int = Field(default=4, ge=2)  # maximum size of an ensemble
    swept_pairs: NonNegativeInt = 0  # number of top-ranked pairs that get the exact sweep
    exhaustive: bool = False  # whether every pair gets the exact sweep
    negatives: NonNegativeInt = 3  # number of top clean-target models that are also candidates with inverted input
    members: tuple[str, ...] = ()  # names of the models to fuse; by default, every trial and bundled model

    def count_sweeps(self, member_count: int) -> int:
        """Return how many pairs among `member_count` members get the exact sweep.

        Naming exactly two `members` reproduces the experiment of Zhang et al., which is a sweep.
        """
        pair_count = math.comb(member_count, 2)
        return pair_count if self.exhaustive or len(self.members) == 2 else min(pair_count, self.swept_pairs)


@dataclass(frozen=True)
class PairSweep:
    """The result of varying the weights of two members."""

    first_member: int
    second_member: int
    best_weights: Weights
    errors_by_weight: dict[int, int]  # total errors by the first member's weight, for fully evaluated weights only


@dataclass(frozen=True)
class FusionResult:
    """The best weights so far in one stage of the search. A later result of the same stage supersedes it."""

    stage: str  # "pair" or "set"
    weights: Weights
    sweep: PairSweep | None = None


def search_weights(
    matrix: ErrorMatrix,
    surrogate: SurrogateOptimizer,
    costs: Sequence[int],
    settings: FusionSettings,
    max_cost: float = math.inf,
) -> Iterator[FusionResult]:
    """Search for the best pair of members, and then for the best larger set.

    Args:
        matrix: The OCR errors, which decide between weight vectors.
        surrogate: Ranks the members and proposes weights.
        costs: The inference cost of each member.
        settings: The limits of the search.
        max_cost: The maximum total cost of the members with a nonzero weight.

    Yields:
        Each improvement as it is found, so that a caller that reaches its deadline keeps the best result so far.
    """
    member_count = len(costs)
    sweep_count = settings.count_sweeps(member_count)
    fractions = surrogate(range(member_count)) if member_count > 2 else (0.5, 0.5)
    candidate_pool = sorted(range(len(fractions)), key=lambda member: -fractions[member])
    if not settings.exhaustive:
        candidate_pool = candidate_pool[: settings.library]
    pairs = [pair for pair in combinations(candidate_pool, 2) if sum(costs[member] for member in pair) <= max_cost]
    pairs.sort(key=lambda pair: -fractions[pair[0]] * fractions[pair[1]])

    def get_sort_key(weights: Weights) -> tuple[int, int]:
        return matrix.get_lower_bound(weights), _sum_costs(weights, costs)

    best_weights = None
    for pair in pairs[: max(1, sweep_count)]:
        if sweep_count:
            sweep = sweep_pair(matrix, *pair, costs)
        else:
            center = round(WEIGHT_TOTAL * surrogate(pair)[0])
            offsets = _SURROGATE_OFFSETS[:_OFFSET_COUNT_WITH_SET_STAGE] if member_count > 2 else _SURROGATE_OFFSETS
            sweep = _scan_pair(matrix, *pair, [center + offset for offset in offsets], member_count)
        if best_weights is None or get_sort_key(sweep.best_weights) < get_sort_key(best_weights):
            best_weights = sweep.best_weights
            yield FusionResult("pair", best_weights, sweep)

    members = _select_members(candidate_pool, costs, settings.most_members, max_cost)
    if best_weights and len(members) > 2:
        optimized = [fractions[member] for member in members] if len(members) == member_count else surrogate(members)
        uniform = [1.0] * len(members)  # uniform weights cannot overfit the training lines
        candidates = [
            expand_weights(dict(zip(members, round_weights(proposal), strict=True)), member_count)
            for proposal in (optimized, uniform)
        ]
        minima = matrix.find_minima(candidates, initial_candidates=candidates[:1])
        yield FusionResult("set", min(minima, key=lambda weights: _sum_costs(weights, costs)))


def sweep_pair(matrix: ErrorMatrix, first_member: int, second_member: int, costs: Sequence[int]) -> PairSweep:
    """Find the exact optimum over all weights of `first_member` and `second_member`, in steps of 0.01.

    Ties are broken by the lower total of `costs`, and then by the middle of the longest run of optimal weights.
    """
    grid = [_expand_pair(first_member, second_member, weight, len(costs)) for weight in range(WEIGHT_TOTAL + 1)]
    minima = matrix.find_minima(
        [grid[weight] for weight in _COARSE_TO_FINE_WEIGHTS],
        initial_candidates=[grid[WEIGHT_TOTAL // 2], grid[0], grid[WEIGHT_TOTAL]],
    )
    min_cost = min(_sum_costs(weights, costs) for weights in minima)
    optimal_weights = sorted(weights[first_member] for weights in minima if _sum_costs(weights, costs) == min_cost)
    # Consecutive integers have the same difference from their index.
    groups = groupby(enumerate(optimal_weights), lambda entry: entry[1] - entry[0])
    runs = [[weight for _, weight in group] for _, group in groups]
    longest_run = max(runs, key=lambda run: (len(run), -abs(sum(run) / len(run) - WEIGHT_TOTAL / 2)))
    best_weights = grid[longest_run[len(longest_run) // 2]]
    return PairSweep(first_member, second_member, best_weights, _collect_totals(matrix, first_member, grid))


def expand_weights(weight_by_member: Mapping[int, int], member_count: int) -> Weights:
    """Return the weight vector of length `member_count` that is 0 for members absent from `weight_by_member`."""
    return tuple(weight_by_member.get(member, 0) for member in range(member_count))


def round_weights(fractions: Sequence[float]) -> Weights:
    """Scale `fractions` to integers that sum to `WEIGHT_TOTAL`, by the largest remainder method."""
    exact_weights = np.array(fractions) * WEIGHT_TOTAL / sum(fractions)
    weights = np.floor(exact_weights).astype(int)
    weights[np.argsort(weights - exact_weights, kind="stable")[: WEIGHT_TOTAL - weights.sum()]] += 1
    return tuple(weights.tolist())


def _scan_pair(
    matrix: ErrorMatrix, first_member: int, second_member: int, first_weights: Sequence[int], member_count: int
) -> PairSweep:
    """Evaluate each of `first_weights` as the weight of `first_member`. A tie goes to the earlier weight."""
    candidates = [
        _expand_pair(first_member, second_member, min(WEIGHT_TOTAL, max(0, weight)), member_count)
        for weight in first_weights
    ]
    best_weights = candidates[matrix.evaluate_rows(candidates).sum(1).argmin()]
    return PairSweep(first_member, second_member, best_weights, _collect_totals(matrix, first_member, candidates))


def _expand_pair(first_member: int, second_member: int, first_weight: int, member_count: int) -> Weights:
    return expand_weights({first_member: first_weight, second_member: WEIGHT_TOTAL - first_weight}, member_count)


def _sum_costs(weights: Weights, costs: Sequence[int]) -> int:
    return sum(cost for weight, cost in zip(weights, costs, strict=True) if weight)


def _collect_totals(matrix: ErrorMatrix, member: int, candidates: Sequence[Weights]) -> dict[int, int]:
    return {weights[member]: matrix.get_lower_bound(weights) for weights in candidates if matrix.is_complete(weights)}


def _select_members(
    candidate_pool: Sequence[int], costs: Sequence[int], max_member_count: int, max_cost: float
) -> list[int]:
    """Select members greedily, in the order of `candidate_pool`, within `max_member_count` and `max_cost`."""
    members: list[int] = []
    total_cost = 0
    for member in candidate_pool:
        if len(members) < max_member_count and total_cost + costs[member] <= max_cost:
            members.append(member)
            total_cost += costs[member]
    return members
