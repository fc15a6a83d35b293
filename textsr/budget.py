"""The wall-clock budget of one search call, and the estimates of what fits in it, based on measured OCR times."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from textsr.errors import TextsrError

DEFAULT_BUDGET_SECONDS = 300

# Process startup and shutdown take about the same time on any machine that can run a search.
MIN_STARTUP_SECONDS = 12  # starting Ray and the first OCR calls
RAY_TUNE_STARTUP_SECONDS = 8
RAY_TRAIN_STARTUP_SECONDS = 20
TRIAL_OVERHEAD_SECONDS = 2  # building and exporting a trial's networks
_SHUTDOWN_SECONDS = 13  # writing the report, registering the champion and stopping Ray

Stage = Literal["resize", "rapidocr", "test", "extra", "untrained", "lines", "view", "fusion", "inverted_input"]
# The maximum fraction of the budget for each stage. Training gets the remainder.
BUDGET_FRACTIONS: dict[Stage, float] = {
    "resize": 0.01,  # selecting the scale of the resize baseline
    "rapidocr": 0.25,  # evaluating the RapidOCR package on the test split
    "test": 0.35,  # evaluating the champion, the default reader and the resize baseline on the test split
    "extra": 0.02,  # each optional evaluation: extra baselines, other finalists, or an expensive bundled model
    "untrained": 0.015,  # searching the inference options
    "lines": 0.12,  # extracting training lines from pages
    "view": 0.06,  # reading the validation and test lines in other views, as further branches
    "fusion": 0.14,  # the smallest useful search for the weights of enhancers
    "inverted_input": 0.01,  # evaluating one enhancer on inverted input, as a candidate for fusion
}
_GRACE_FRACTION = 0.03  # of the budget: a trial may overrun by this much, to avoid a pause just before its end
_EXTRA_FINALIST_COUNT = 2
_FUSION_FRACTION = 0.04  # of the budget: the time for fusion, if its smallest search takes less
_REDUCED_FUSION_TIME_RATIO = 0.75  # of that smallest search, if it uses half of its lines
# The workload of the screening images, in characters, at a budget of ten minutes. It grows as the square root.
_SCREENING_WORKLOAD = 5000
_SCREENING_REFERENCE_SECONDS = 600
# Sweeping and decoding the cached posteriors of one image, relative to reading it with the slowest engine.
_COMBINATION_TIME_RATIO = 0.7
# The time of a secondary branch relative to the same primary one. It detects no lines, and skips the confident ones.
_SECONDARY_TIME_RATIO = 0.6

_SURROGATE_OCR_CALLS_PER_LINE = 8
_SWEEP_OCR_CALLS_PER_LINE = 60  # for the exact sweep of one pair
_TORCH_IMPORT_SECONDS = 4
_SURROGATE_RUN_OCR_CALLS = 150  # the time of one surrogate optimization, in OCR calls on a line

_TRAINING_TIME_RATIO = 4  # training time per pixel divided by inference time per pixel
_GPU_SPEEDUP = 100  # over one CPU core

_GRID_EVALUATION_FRACTION = 0.15  # of a trial's training time
_MAX_GRID_EVALUATIONS = 10
_MIN_GRID_STEPS = 20
# Of the remaining time. Steps are timed on an idle machine, and one unfinished trial invalidates its whole seed.
_GRID_TIME_FRACTION = 0.85
_MAX_GRID_OVERHEAD_FRACTION = 0.45  # of a trial's time, for setup and evaluation; above it, the grid uses fewer seeds


def _sum_branch_seconds(branch_seconds: Sequence[float]) -> float:
    """Return the time per image of a reader whose branches, the primary first, take `branch_seconds` alone."""
    return sum(branch_seconds[:1]) + _SECONDARY_TIME_RATIO * sum(branch_seconds[1:])


@dataclass(frozen=True)
class CostModel:
    """Measured times on one core for one image of the dataset. A cost is in multiply-adds per input pixel."""

    engine_seconds: Mapping[str, float]
    seconds_per_cost: float  # an enhancer's time divided by its cost
    image_pixels: float
    typical_cost: int  # of the enhancer that trials start from
    direct_engines: tuple[str, ...] = ()  # those of `engine_seconds` that need no enhancer

    def estimate_read_seconds(self, engine: str, cost: int = 0) -> float:
        """Estimate the time to read one image with `engine` behind an enhancer of `cost`."""
        return self.engine_seconds[engine] + cost * self.seconds_per_cost

    def estimate_typical_seconds(self, engine: str) -> float:
        """Estimate the time to read one image with `engine`, behind the typical enhancer if it needs one."""
        return self.estimate_read_seconds(engine, 0 if engine in self.direct_engines else self.typical_cost)

    @property
    def enhanced_read_seconds(self) -> float:
        """The time per image of the primary engine, which is the first, behind the typical enhancer."""
        return self.estimate_read_seconds(next(iter(self.engine_seconds)), self.typical_cost)

    @property
    def max_read_seconds(self) -> float:
        """The time per image of the slowest single-branch reader that a search is likely to produce."""
        return max(map(self.estimate_typical_seconds, self.engine_seconds))

    @property
    def ensemble_read_seconds(self) -> float:
        """The time per image of the likely champion: two fine-tuned recognizers, if the engines give posteriors."""
        seconds = sorted(self.engine_seconds[engine] for engine in self.direct_engines)
        return max(self.max_read_seconds, _sum_branch_seconds((2 * seconds)[:2]))

    def estimate_step_seconds(self, cost: int, batch_pixels: int, has_gpu: bool) -> float:
        """Estimate the time of one training step on `batch_pixels` pixels for a network of `cost`."""
        cpu_seconds = _TRAINING_TIME_RATIO * cost * self.seconds_per_cost * batch_pixels / self.image_pixels
        return cpu_seconds / (_GPU_SPEEDUP if has_gpu else 1)


@dataclass(frozen=True)
class VariantTiming:
    """The measured times of one variant of a seed grid."""

    setup_seconds: float
    evaluation_seconds: float
    step_seconds: float
    phase_count: int = 1

    def count_evaluations(self, steps: int) -> int:
        """Return the number of evaluations in a trial of `steps` steps, as a multiple of `phase_count`."""
        affordable_count = int(_GRID_EVALUATION_FRACTION * steps * self.step_seconds / self.evaluation_seconds)
        return max(1, min(_MAX_GRID_EVALUATIONS, steps, affordable_count) // self.phase_count) * self.phase_count

    def estimate_trial_seconds(self, steps: int) -> float:
        """Estimate the duration of a trial of `steps` steps, including setup and evaluations."""
        evaluation_seconds = (1 + self.count_evaluations(steps)) * self.evaluation_seconds
        return TRIAL_OVERHEAD_SECONDS + self.setup_seconds + evaluation_seconds + steps * self.step_seconds


class GridSize(NamedTuple):
    steps: int
    seed_count: int


def compute_makespan(durations: Sequence[float], slot_count: int) -> float:
    """Return the makespan of `durations` on `slot_count` slots under longest-processing-time-first scheduling."""
    loads = [0.0] * min(slot_count, max(1, len(durations)))
    for duration in sorted(durations, reverse=True):
        loads[loads.index(min(loads))] += duration
    return max(loads)


@dataclass
class TimeBudget:
    """The time of one call. The `reserve_*` methods move the deadline earlier; the other queries change nothing."""

    total_seconds: float  # infinite if there is no budget
    start_time: float
    clock: Callable[[], float] = time.time
    cpu_count: int = 1
    cost_model: CostModel = field(default_factory=lambda: CostModel({}, 0, 1, 0))  # replaced by calibration
    node_wait_seconds: float = 0  # not counted against the budget
    finalization_seconds: float = _SHUTDOWN_SECONDS  # reserved for the test split and the report
    overtime_seconds: float = 0  # added to the budget, mainly for a test split that does not fit in it
    test_image_count: float = 0  # in images of the validation split's mean workload

    @property
    def is_limited(self) -> bool:
        return math.isfinite(self.total_seconds)

    @property
    def deadline(self) -> float:
        """The time at which the studies must end."""
        end_time = self.start_time + self.node_wait_seconds + self.total_seconds + self.overtime_seconds
        return end_time - self.finalization_seconds

    @property
    def remaining_seconds(self) -> float:
        return self.deadline - self.clock()

    @property
    def grace_seconds(self) -> float:
        return _GRACE_FRACTION * self.total_seconds

    @property
    def screening_workload(self) -> float:
        """The workload, in characters, of the validation images on which intermediate checkpoints are scored."""
        return _SCREENING_WORKLOAD * math.sqrt(self.total_seconds / _SCREENING_REFERENCE_SECONDS)

    @property
    def grid_seconds(self) -> float:
        """The time that a seed grid is sized to fill."""
        return _GRID_TIME_FRACTION * (self.remaining_seconds - RAY_TRAIN_STARTUP_SECONDS)

    def suggest_minutes(self, required_seconds: float) -> int:
        """Return a budget, in minutes, that would have left `required_seconds` at this point."""
        elapsed_seconds = self.clock() - self.start_time - self.node_wait_seconds
        return math.ceil(1.5 * (elapsed_seconds + required_seconds + self.finalization_seconds) / 60)

    def check_remaining_time(self, required_seconds: float, description: str) -> None:
        """Raise `TextsrError` if `required_seconds`, the time for `description`, exceeds `remaining_seconds`."""
        if required_seconds > self.remaining_seconds:
            raise TextsrError(
                f"--budget {self.total_seconds:g}s is too short for {description}: {required_seconds:.0f} s are "
                f"required and {max(0, self.remaining_seconds):.0f} s remain. "
                f"Use --budget {self.suggest_minutes(required_seconds)}m."
            )

    def get_time_limit(self, stage: Stage) -> float:
        """Return the seconds that `stage` may take from now."""
        return max(0, min(BUDGET_FRACTIONS[stage] * self.total_seconds, self.remaining_seconds))

    def estimate_wall_seconds(self, seconds_per_image: float, image_count: float) -> float:
        """Estimate the wall time to process `image_count` images on all cores."""
        return seconds_per_image * math.ceil(image_count / self.cpu_count)

    def fits_budget(self, stage: Stage, seconds_per_image: float, image_count: float) -> bool:
        """Return whether `image_count` images can be processed within the time limit of `stage`."""
        return self.estimate_wall_seconds(seconds_per_image, image_count) <= self.get_time_limit(stage)

    def count_affordable_images(self, stage: Stage, seconds_per_image: float, available_count: int) -> int:
        """Return how many of `available_count` images fit in the time limit of `stage`, with equal loads per core."""
        images_per_core = min(available_count, self.get_time_limit(stage) / max(seconds_per_image, 1e-6))
        return min(available_count, max(self.cpu_count, int(images_per_core) * self.cpu_count))

    def reserve_test_time(self, baseline_seconds: float, image_count: float) -> float:
        """Reserve time for the finalists to read the whole test split, and return the resulting overtime.

        `baseline_seconds` is the time per image of the mandatory baselines. They are evaluated immediately, so they
        need no reserve. The time by which the test split exceeds its limit is added to the budget.
        """
        champion_seconds = self.cost_model.ensemble_read_seconds
        required_seconds = self.estimate_wall_seconds(baseline_seconds + champion_seconds, image_count)
        self.overtime_seconds = max(0, required_seconds - BUDGET_FRACTIONS["test"] * self.total_seconds)
        extra_seconds = _EXTRA_FINALIST_COUNT * self.cost_model.enhanced_read_seconds
        if not self.fits_budget("extra", extra_seconds, image_count):
            extra_seconds = 0
        test_seconds = self.estimate_wall_seconds(champion_seconds + extra_seconds, image_count)
        self.finalization_seconds = _SHUTDOWN_SECONDS + test_seconds
        self.test_image_count = image_count
        return self.overtime_seconds

    def reserve_champion_time(self, branch_seconds: Sequence[float]) -> None:
        """Raise the reserve for the test split to that of a champion whose branches take `branch_seconds` per image."""
        test_seconds = self.estimate_wall_seconds(_sum_branch_seconds(branch_seconds), self.test_image_count)
        self.finalization_seconds = max(self.finalization_seconds, _SHUTDOWN_SECONDS + test_seconds)

    def restore_reserve(self, seconds: float) -> None:
        """Extend the budget, by at most twice its grace period, so that the `seconds` that a stage was left remain."""
        self.overtime_seconds += min(max(0, seconds - self.remaining_seconds), 2 * self.grace_seconds)

    def has_time_to_test(self, image_count: float) -> bool:
        """Return whether one more finalist can read `image_count` images after the studies have ended."""
        seconds = self.remaining_seconds + self.finalization_seconds - _SHUTDOWN_SECONDS + self.grace_seconds / 2
        return self.estimate_wall_seconds(self.cost_model.max_read_seconds, image_count) < seconds

    def estimate_branch_seconds(self, read_seconds: float, validation_count: int, is_cached: bool = False) -> float:
        """Estimate the time that an optional branch of `read_seconds` per image adds to validation and the test."""
        validation_seconds = 0 if is_cached else self.estimate_wall_seconds(read_seconds, validation_count)
        test_seconds = self.estimate_wall_seconds(_SECONDARY_TIME_RATIO * read_seconds, self.test_image_count)
        return validation_seconds + test_seconds

    def estimate_combination_seconds(self, validation_count: int) -> float:
        """Estimate the time to sweep and decode the cached posteriors of `validation_count` images."""
        seconds_per_image = _COMBINATION_TIME_RATIO * self.cost_model.max_read_seconds
        return TRIAL_OVERHEAD_SECONDS + self.estimate_wall_seconds(seconds_per_image, validation_count)

    def estimate_averaging_seconds(self, validation_count: int) -> float:
        """Estimate the time to average the weights of the fastest engine's trials, and to validate the result."""
        read_seconds = min(map(self.cost_model.estimate_typical_seconds, self.cost_model.engine_seconds))
        return _TORCH_IMPORT_SECONDS + self.estimate_wall_seconds(read_seconds, validation_count)

    def estimate_view_seconds(self, validation_count: int, view_costs: Sequence[int]) -> float:
        """Estimate the time of the fastest direct engine's views with `view_costs`, without those past the limit."""
        cost_model, total_seconds = self.cost_model, 0.0
        for cost in view_costs if cost_model.direct_engines else ():
            read_seconds = min(cost_model.estimate_read_seconds(it, cost) for it in cost_model.direct_engines)
            seconds = self.estimate_branch_seconds(read_seconds, validation_count)
            if total_seconds + seconds <= BUDGET_FRACTIONS["view"] * self.total_seconds:
                total_seconds += seconds
        return total_seconds

    def estimate_fusion_seconds(self, min_seconds: float) -> float:
        """Return the time to leave for a fusion that takes `min_seconds`, or 0 if even a reduced one does not fit."""
        max_seconds = BUDGET_FRACTIONS["fusion"] * self.total_seconds
        if not self.is_limited or _REDUCED_FUSION_TIME_RATIO * min_seconds > max_seconds:
            return 0
        return min(max_seconds, 3 * min_seconds, max(min_seconds, _FUSION_FRACTION * self.total_seconds))

    def estimate_weight_search_seconds(
        self, engine: str, costs: Sequence[int], sweep_count: int, lines_per_image: float
    ) -> tuple[float, float]:
        """Estimate a search for fusion weights of members with `costs`: the fixed seconds and the seconds per line."""
        ocr_seconds = self.cost_model.engine_seconds[engine] / lines_per_image
        enhancer_seconds = sum(costs) * self.cost_model.seconds_per_cost / lines_per_image
        surrogate_run_count = 3 if len(costs) > 2 else 1
        fixed_seconds = _TORCH_IMPORT_SECONDS + surrogate_run_count * _SURROGATE_RUN_OCR_CALLS * ocr_seconds
        ocr_call_count = _SURROGATE_OCR_CALLS_PER_LINE + sweep_count * _SWEEP_OCR_CALLS_PER_LINE
        return fixed_seconds, (ocr_call_count * ocr_seconds + enhancer_seconds) / self.cpu_count

    def estimate_ensemble_validation_seconds(self, engine: str, costs: Sequence[int], validation_count: int) -> float:
        """Estimate the time to validate the best pair and the best set of members with `costs`."""
        seconds_per_image = self.cost_model.estimate_read_seconds(engine, sum(sorted(costs)[-3:]))
        return min(2, len(costs) - 1) * self.estimate_wall_seconds(seconds_per_image, validation_count)

    def size_grid(
        self, timings: Sequence[VariantTiming], slot_count: int, seed_counts: Sequence[int], max_trials: int | None
    ) -> GridSize:
        """Return the first of `seed_counts` with acceptable overhead, and the steps that fill `grid_seconds`."""
        for seed_count in seed_counts:
            steps = _find_max_steps(([*timings] * seed_count)[:max_trials], slot_count, self.grid_seconds)
            training_seconds = sum(timing.step_seconds * steps for timing in timings)
            total_seconds = sum(timing.estimate_trial_seconds(steps) for timing in timings)
            if training_seconds >= (1 - _MAX_GRID_OVERHEAD_FRACTION) * total_seconds:
                break
        return GridSize(max(steps, _MIN_GRID_STEPS), seed_count)

    def count_affordable_seeds(self, timings: Sequence[VariantTiming], slot_count: int, steps: int) -> int:
        """Return how many seeds of every variant fit in `grid_seconds` at `steps` steps per trial."""
        durations = [timing.estimate_trial_seconds(steps) for timing in timings]
        seed_count = 0
        while compute_makespan(durations * (seed_count + 1), slot_count) <= self.grid_seconds:
            seed_count += 1
        return seed_count


def _find_max_steps(timings: Sequence[VariantTiming], slot_count: int, seconds: float) -> int:
    """Find by bisection the largest step count at which one trial per entry of `timings` fits in `seconds`."""
    low, high = 0, 10**8
    while high - low > 1:
        middle = (low + high) // 2
        if compute_makespan([timing.estimate_trial_seconds(middle) for timing in timings], slot_count) <= seconds:
            low = middle
        else:
            high = middle
    return low
