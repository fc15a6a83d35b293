"""Explaining why a tuning study could not train, so that its result is not blamed on the data."""

import math
from collections.abc import Sequence

import psutil

from textsr.budget import TimeBudget
from textsr.workspace.records import TrialRecord

_MIN_USEFUL_STEPS = 40
_SUGGESTED_STEPS = 300
_SUGGESTED_TRAINING_SECONDS = 60
_MAX_LOAD_PER_CPU = 2  # a search alone stays below it
_MIN_CPU_FRACTION = 0.7  # of a core, for a trial on a machine that is not loaded


def describe_short_budget(budget: TimeBudget) -> str:
    """Return the problem of a search whose budget holds no trial."""
    problem = "The search could not train, because the baselines and the test split take the whole budget"
    minutes = budget.suggest_minutes(_SUGGESTED_TRAINING_SECONDS)
    load, cpu_count = psutil.getloadavg()[0], psutil.cpu_count() or 1
    if load > _MAX_LOAD_PER_CPU * cpu_count:
        return (
            f"{problem} on this machine, whose load is {load:.0f} on {cpu_count} CPUs. "
            f"Run it on an idle machine, or use --budget {minutes}m."
        )
    return f"{problem}. Use --budget {minutes}m."


def diagnose_training(trials: Sequence[TrialRecord], budget: TimeBudget) -> str | None:
    """Return the problem if none of the time-limited `trials` took a useful number of steps, or else None."""
    timed_trials = [trial for trial in trials if trial.duration.seconds]
    longest = max(timed_trials, key=lambda trial: trial.steps, default=None)
    if longest is None or longest.steps >= _MIN_USEFUL_STEPS:
        return None
    if not longest.steps:
        return describe_short_budget(budget)
    problem = f"The search could not train: its longest trial took only {longest.steps} steps"
    cpu_fraction = longest.training_cpu_seconds / longest.training_seconds
    required_seconds = _SUGGESTED_STEPS * longest.training_seconds / longest.steps
    minutes = max(budget.suggest_minutes(required_seconds), math.ceil(2 * budget.total_seconds / 60))
    if 0 < cpu_fraction < _MIN_CPU_FRACTION:
        return (
            f"{problem}, because other processes left it {100 * cpu_fraction:.0f} % of a core. "
            f"Run it on an idle machine, or use --budget {minutes}m."
        )
    return f"{problem}, because the budget left it {longest.training_seconds:.0f} s. Use --budget {minutes}m."
