"""The combination stage: averaging recognizers' weights, and fusing readers' posteriors with swept weights."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from textsr.budget import TimeBudget
from textsr.distributed.tasks import submit_task
from textsr.evaluation.significance import select_champion
from textsr.fusion.error_matrix import WEIGHT_TOTAL
from textsr.fusion.posterior_sweep import Combination, SweepResult, search_combinations
from textsr.ocr.registry import get_engine_spec
from textsr.reader.spec import Branch, ReaderBundle, ResizeSpec
from textsr.studies.fusion import is_competitive
from textsr.studies.posterior_tasks import RECOVERABLE_ERRORS, PosteriorScorer, ReaderVariant
from textsr.studies.views import list_views
from textsr.training.recognizers.protocol import get_recognizer_class
from textsr.workspace.leaderboard import Leaderboard
from textsr.workspace.posterior_cache import extract_branch
from textsr.workspace.records import Candidate, CandidateKind, CombinationRecord

logger = logging.getLogger(__name__)

_MAX_READER_COUNT = 4  # in the pool, not counting their views
# The products of this stage and of pixel fusion are no members, so that a rerun finds the same pool.
_EXCLUDED_KINDS = ("decoder", "ensemble", "negative", "interpolation")
_MAX_AVERAGED_COUNT = 4
_MAX_AVERAGED_ERROR_RATIO = 1.25  # to the best of the averaged trials
_VOTER_WEIGHTS = (0.4, 0.7, 1.0, 1.5)  # relative to the other branches together; a vote cannot be swept by arithmetic
_ROUNDING_TOLERANCE_SECONDS = 0.01
_TIMEOUT_FACTOR = 6  # a step is abandoned after this multiple of its estimate, if the budget has also ended


class _Member(NamedTuple):
    name: str
    bundle: ReaderBundle  # of one branch


def _average_weights(engine: str, weights: list[bytes]) -> bytes | None:
    return get_recognizer_class(engine).average_weights(weights)


def _join_members(members: list[_Member]) -> ReaderBundle:
    bundle = members[0].bundle
    for member in members[1:]:
        bundle = bundle.add_branch(member.bundle, 1)
    return bundle


def _to_variant(combination: Combination) -> ReaderVariant:
    weights = {index: weight / WEIGHT_TOTAL for index, weight in enumerate(combination.weights) if weight}
    return ReaderVariant(weights, combination.prior_weight / WEIGHT_TOTAL)


def _estimate_view_seconds(budget: TimeBudget, validation_count: int) -> float:
    return budget.estimate_view_seconds(validation_count, [view.bundle.enhancer_cost for view in list_views()])


def estimate_stage_seconds(budget: TimeBudget, validation_count: int) -> float:
    """Estimate the time of the steps that always run: one weight average, the fastest engine's views and the sweep."""
    return (
        budget.estimate_averaging_seconds(validation_count)
        + _estimate_view_seconds(budget, validation_count)
        + budget.estimate_combination_seconds(validation_count)
    )


@dataclass
class CombinationStudy:
    """Registers the best combinations of the leaderboard's readers.

    Weights are selected on the validation split, because fine-tuned recognizers have memorized the training lines.

    Attributes:
        leaderboard: Provides the members, and receives the results.
        scorer: Runs the tasks on the validation split.
        budget: Decides which further branches are read, beyond those of `estimate_stage_seconds`.
        reserved_seconds: The time to leave for later studies.
        max_cost: The maximum cost of a combination, in multiply-adds per input pixel.
        add_note: Logs a message and adds it to the report.
    """

    leaderboard: Leaderboard
    scorer: PosteriorScorer
    budget: TimeBudget
    reserved_seconds: float
    max_cost: float
    add_note: Callable[[str], None]

    @property
    def _validation_count(self) -> int:
        return len(self.scorer.samples)

    def _get_deadline(self) -> float:
        timeout_seconds = _TIMEOUT_FACTOR * estimate_stage_seconds(self.budget, self._validation_count)
        return max(self.budget.deadline, self.budget.clock() + timeout_seconds) + self.budget.grace_seconds

    def _get_spare_seconds(self) -> float:
        sweep_seconds = self.budget.estimate_combination_seconds(self._validation_count)
        return self.budget.remaining_seconds + self.budget.grace_seconds / 2 - self.reserved_seconds - sweep_seconds

    def _estimate_read_seconds(self, bundle: ReaderBundle) -> float:
        return self.budget.cost_model.estimate_read_seconds(bundle.spec.primary_branch.engine, bundle.enhancer_cost)

    def _get_branch(self, candidate: Candidate) -> Branch:
        return self.leaderboard.workspace.get_spec(candidate).primary_branch

    def _load_member(self, candidate: Candidate) -> _Member:
        return _Member(candidate.name, self.leaderboard.load_named_bundle(candidate.name))

    def _list_readers(self, has_posteriors: bool) -> list[Candidate]:
        return [
            candidate
            for candidate in self.leaderboard.list_candidates("single_branch")
            if candidate.kind not in _EXCLUDED_KINDS
            and get_engine_spec(self._get_branch(candidate).engine).has_posteriors == has_posteriors
        ]

    def _register_result(self, kind: CandidateKind, bundle: ReaderBundle, members: dict[str, float]) -> Candidate:
        for candidate in self.leaderboard.list_candidates():
            if candidate.key == bundle.key:
                return candidate
        candidate = self.leaderboard.register_candidate(f"{kind}-{bundle.key[:6]}", kind, bundle, members)
        weights = " + ".join(f"{weight:.2f} {name}" for name, weight in members.items())
        logger.info(f"{candidate.name} ({weights}): validation error {candidate.validation.error:.2f} %")
        return candidate

    def combine_readers(self, includes_voters: bool = True) -> None:
        """Run the stage. With `includes_voters`, an engine without posteriors may also join the result by vote."""
        try:
            self._register_weight_averages()
            members, variant = self._fuse_posteriors()
            if includes_voters:
                self._add_voter(members, variant)
        except RECOVERABLE_ERRORS as error:
            self.add_note(f"The combination stage did not finish: {str(error).rstrip('.') or 'the budget ran out'}.")

    def _iter_averaged_groups(self) -> Iterator[list[Candidate]]:
        """Yield each group of good trials that fine-tuned one recognizer from the same weights, best first."""
        settings_by_id = {
            record.id: record.settings for record in self.leaderboard.workspace.trial_store.load_records()
        }
        groups = defaultdict(list)
        for candidate in self._list_readers(has_posteriors=True):
            branch = self._get_branch(candidate)
            if candidate.kind == "trial" and branch.fine_tuned_keys:
                groups[branch.engine, branch.preprocessor, settings_by_id[candidate.name].start_from].append(candidate)
        for group in groups.values():
            max_error = _MAX_AVERAGED_ERROR_RATIO * group[0].validation.error
            if len(group := [it for it in group[:_MAX_AVERAGED_COUNT] if it.validation.error <= max_error]) > 1:
                yield group

    def _register_weight_averages(self) -> None:
        for group in self._iter_averaged_groups():
            bundles = [self._load_member(candidate).bundle for candidate in group]
            seconds = self.budget.estimate_wall_seconds(self._estimate_read_seconds(bundles[0]), self._validation_count)
            if seconds > max(self._get_spare_seconds(), self.budget.estimate_averaging_seconds(self._validation_count)):
                continue
            engine = bundles[0].spec.primary_branch.engine
            weights_key = get_engine_spec(engine).get_weights_key(bundles[0].spec.lang)
            weights = [it.artifacts[it.spec.primary_branch.fine_tuned_keys[weights_key]] for it in bundles]
            if averaged := submit_task(_average_weights, engine, weights).get():
                averaged_branch = ReaderBundle.from_engine(engine, bundles[0].enhancer_bytes, {weights_key: averaged})
                variants, deadline = [ReaderVariant({0: 1})], self._get_deadline()
                (bundle,) = self.scorer.predict_variants(
                    bundles[0].replace_branches(averaged_branch), variants, deadline
                )
                self._register_result("average", bundle, {candidate.name: 1 / len(group) for candidate in group})

    def _list_members(self) -> list[_Member]:
        """Return the readers with posteriors in order of preference: the best of each engine, and then the others."""
        readers = self._list_readers(has_posteriors=True)
        if not readers and self.leaderboard.allows_bundled:
            pretrained_bundle = self.leaderboard.pretrained_bundle
            return [
                _Member(f"{spec.short_name}-untuned", pretrained_bundle.edit_primary_branch(engine=spec.name))
                for spec in map(get_engine_spec, self.leaderboard.engines)
                if spec.has_posteriors and not spec.needs_enhancer
            ]
        readers = [candidate for candidate in readers if is_competitive(candidate, readers[0])]
        best_by_engine = {self._get_branch(candidate).engine: candidate for candidate in reversed(readers)}
        # The primary branch reads every line and the others only the uncertain ones, so a tie goes to the cheapest.
        primary = select_champion(list(best_by_engine.values())) if readers else None
        readers.sort(key=lambda candidate: (candidate != primary, candidate not in best_by_engine.values()))
        return [self._load_member(candidate) for candidate in readers[:_MAX_READER_COUNT]]

    def _list_views(self, members: list[_Member]) -> list[_Member]:
        """Return the views of each engine's best of `members` that has no preprocessor, the fastest engine's first."""
        best_by_engine = {
            member.bundle.spec.primary_branch.engine: member
            for member in reversed(members)
            if member.bundle.spec.primary_branch.preprocessor == ResizeSpec()
        }
        return [
            _Member(f"{name} {view.label}", view.apply_to(bundle))
            for name, bundle in sorted(best_by_engine.values(), key=lambda it: self._estimate_read_seconds(it.bundle))
            for view in list_views()
        ]

    def _select_pool(self) -> list[_Member]:
        """Return the members and views that there is time to read and to test. The first is the primary branch."""
        members = self._list_members()
        views = self._list_views(members)
        fastest_views, other_views = views[: len(list_views())], views[len(list_views()) :]
        # The views gain more than their time would in a later stage, so they run even if the trials have ended late.
        spare_seconds = max(self._get_spare_seconds(), _estimate_view_seconds(self.budget, self._validation_count))
        pool = members[:1]
        for member in (*members[1:2], *fastest_views, *members[2:], *other_views):
            is_cached = self.scorer.is_cached(member.bundle)
            seconds = self.budget.estimate_branch_seconds(
                self._estimate_read_seconds(member.bundle), self._validation_count, is_cached
            )
            if is_cached and len(pool) == 1:  # the budget has reserved the test time of a pair
                pool.append(member)
            elif seconds <= spare_seconds + _ROUNDING_TOLERANCE_SECONDS:
                pool.append(member)
                spare_seconds -= seconds
        return pool

    def _reserve_test_time(self, bundle: ReaderBundle) -> None:
        branches = (extract_branch(bundle, index) for index in range(len(bundle.spec.branches)))
        self.budget.reserve_champion_time(list(map(self._estimate_read_seconds, branches)))

    def _fuse_posteriors(self) -> tuple[list[_Member], ReaderVariant]:
        """Sweep the pool's weights, register the results, and return the members and the weights of the best."""
        pool = self._select_pool()
        if not pool:
            readers = self._list_readers(has_posteriors=False)
            return [self._load_member(candidate) for candidate in readers[:1]], ReaderVariant({0: 1})
        bundle = _join_members(pool)
        costs = [member.bundle.cost for member in pool]
        result = search_combinations(
            self.scorer.create_error_table(bundle, self._get_deadline()),
            [branch.engine for branch in bundle.spec.branches],
            lambda weights: sum(cost for cost, weight in zip(costs, weights, strict=True) if weight) <= self.max_cost,
        )
        self.leaderboard.workspace.save_combination(self._create_record(pool, result))
        # The best of several pairs has an optimistic validation error, so it does not compete with a set.
        ensemble = result.best if result.best.source_count > 1 else result.pair
        variants = [_to_variant(combination) for combination in (result.single, ensemble) if combination]
        results = []
        for variant, variant_bundle in zip(
            variants, self.scorer.predict_variants(bundle, variants, self._get_deadline()), strict=True
        ):
            members = {pool[index].name: weight for index, weight in variant.branch_weights.items()}
            candidate = self._register_result("vote" if len(members) > 1 else "decoder", variant_bundle, members)
            results.append((candidate.validation.error, variant, variant_bundle))
        _, best_variant, best_bundle = min(results, key=lambda entry: entry[0])
        self._reserve_test_time(best_bundle)
        best_weights = dict(enumerate(best_variant.branch_weights.values()))
        return [pool[index] for index in best_variant.branch_weights], best_variant._replace(
            branch_weights=best_weights
        )

    def _create_record(self, pool: list[_Member], result: SweepResult) -> CombinationRecord:
        context = self.scorer.evaluator.context
        references = [context.normalize_text(sample.text, sample.layout) for sample in self.scorer.samples]
        length = max(1, sum(len(text.split() if context.settings.metric == "words" else text) for text in references))
        record = CombinationRecord(
            candidate_pool=tuple(member.name for member in pool),
            error_by_prior_weight={
                weight: 100 * count / length for weight, count in result.best.errors_by_weight.items()
            },
        )
        if not result.pair:
            return record
        errors = {WEIGHT_TOTAL - weight: 100 * count / length for weight, count in result.pair.errors_by_weight.items()}
        names = tuple(member.name for member, weight in zip(pool, result.pair.weights, strict=True) if weight)
        return record.edited(best_pair=names, error_by_weight=dict(sorted(errors.items())))

    def _add_voter(self, members: list[_Member], variant: ReaderVariant) -> None:
        """Register the best vote of `variant` of `members` with the best other reader that gives no posteriors."""
        best_candidate = self.leaderboard.get_best_candidate("single_branch")
        voters = [it for it in self._list_readers(has_posteriors=False) if it.name not in dict(members)]
        if not (members and voters and best_candidate and is_competitive(voters[0], best_candidate)):
            return
        members = [*members, self._load_member(voters[0])]
        bundle = _join_members(members)
        seconds = self.budget.estimate_branch_seconds(
            self._estimate_read_seconds(members[-1].bundle), self._validation_count
        )
        if seconds > self._get_spare_seconds() or bundle.cost > self.max_cost:
            return
        variants = [
            variant._replace(branch_weights=variant.branch_weights | {len(members) - 1: it}) for it in _VOTER_WEIGHTS
        ]
        best_bundle = min(
            self.scorer.predict_variants(bundle, variants, self._get_deadline()),
            key=lambda it: self.leaderboard.score_bundle(it).error,
        )
        weights = {
            member.name: branch.weight for member, branch in zip(members, best_bundle.spec.branches, strict=True)
        }
        if self._register_result("vote", best_bundle, weights) == self.leaderboard.get_best_candidate():
            self._reserve_test_time(best_bundle)
