"""The result of a search in a few sentences."""

from collections.abc import Sequence

from textsr.evaluation.baselines import BEST_RESIZE, DEFAULT_READER, RAPIDOCR
from textsr.report.summary import Outcome, Summary, format_gain

_CHAMPION_LABEL = "After this search"
_NO_SEARCH_LABEL = "With no search"
_DEFAULT_READER_LABEL = "The default reader"
_RAPIDOCR_LABEL = "RapidOCR alone"
_BEST_RESIZE_LABEL = "Best interpolation"


def get_headline_errors(summary: Summary) -> dict[str, float]:
    """Return the main error rates of `summary` by label: on the test split, or on validation if nothing was tested."""
    row_names = {
        _CHAMPION_LABEL: summary.champion,
        _NO_SEARCH_LABEL: summary.default_model,
        _DEFAULT_READER_LABEL: DEFAULT_READER if summary.default_model != DEFAULT_READER else None,
        _RAPIDOCR_LABEL: RAPIDOCR,
        _BEST_RESIZE_LABEL: BEST_RESIZE,
    }
    is_tested = any(row.test for row in summary.rows)
    errors: dict[str | None, float] = {}
    for row in summary.rows:
        if metrics := row.test if is_tested else row.validation:
            errors[row.name] = metrics[summary.error_metric_name]
    return {label: errors[name] for label, name in row_names.items() if name in errors}


def classify_outcome(summary: Summary) -> Outcome:
    """Return how the champion of `summary` compares with the default model on the test split."""
    champion = summary.get_row(summary.champion)
    if not champion.test:
        return "interrupted"
    gain = champion.gain_over_default.gain if champion.gain_over_default else 0
    if gain == 0:
        return "none"
    return "gain" if gain > 0 else "loss"


def _format_relative_change(error: float, baseline_error: float) -> str | None:
    """Format the difference of two unequal error rates in percent of `baseline_error`, never rounded to 0 or 100.

    Return None if either is zero: the rates are rounded, so the ratio is then unknown.
    """
    if not (error and baseline_error):
        return None
    percent = 100 * abs(error - baseline_error) / baseline_error
    decimals = 0
    while (error < baseline_error and round(percent, decimals) == 100) or round(percent, decimals) == 0:
        decimals += 1
    return f"{percent:.{decimals}f} %"


def _describe_relative_error(error: float, baseline_error: float) -> str:
    if error == baseline_error:
        return "as many errors as"
    relation = f"{'fewer' if error < baseline_error else 'more'} errors than"
    change = _format_relative_change(error, baseline_error)
    return f"{change} {relation}" if change else relation


def _describe_champion(summary: Summary) -> str:
    description = summary.describe_model(str(summary.champion))
    return (
        f"The champion, {summary.champion}, is {description}."
        if description
        else f"The champion is {summary.champion}."
    )


def _describe_round(summary: Summary) -> str | None:
    """Compare the champion with that of the previous round, if there was one."""
    if len(summary.rounds) < 2 or not ((current := summary.rounds[-1]).test and current.initial_test):
        return None
    error, initial_error = (metrics[summary.error_metric_name] for metrics in (current.test, current.initial_test))
    return (
        f"On the same test images, it makes {_describe_relative_error(error, initial_error)} the champion of round "
        f"{current.index - 1} ({initial_error:.2f} %)."
    )


def _describe_interruption(summary: Summary) -> str:
    errors = get_headline_errors(summary)
    comparison = f", against {errors[_NO_SEARCH_LABEL]:.2f} % with no search" if _NO_SEARCH_LABEL in errors else ""
    return (
        f"The search was interrupted, and nothing was tested. {summary.champion} is the best so far, with a "
        f"validation {summary.error_label} of {errors[_CHAMPION_LABEL]:.2f} %{comparison}."
    )


def _describe_result(summary: Summary) -> str:
    outcome = classify_outcome(summary)
    if outcome == "interrupted":
        return _describe_interruption(summary)
    errors = get_headline_errors(summary)
    champion_error, default_error = errors[_CHAMPION_LABEL], errors[_NO_SEARCH_LABEL]
    test_result = f"a test {summary.error_label} of {champion_error:.2f} %"
    comparison = f"{test_result}, against {default_error:.2f} % with no search"
    change = _format_relative_change(champion_error, default_error) if champion_error < default_error else None
    first_sentences = {
        "gain": f"The search reduced the errors{f' by {change}' if change else ''}: the champion has {comparison}.",
        "loss": f"The search made the results worse: the champion was selected on validation, but has {comparison}.",
        "none": f"The search found no improvement: the champion has {test_result}, as with no search.",
    }
    sentences = [first_sentences[outcome]]
    gain = summary.get_row(summary.champion).gain_over_default
    if outcome != "none" and gain and gain.has_zero_in_interval:
        sentences.append(f"That is not statistically significant: the gain is {format_gain(gain)} points.")
    if _RAPIDOCR_LABEL in errors:
        relation = _describe_relative_error(champion_error, errors[_RAPIDOCR_LABEL])
        sentences.append(f"It makes {relation} RapidOCR alone ({errors[_RAPIDOCR_LABEL]:.2f} %).")
    if _DEFAULT_READER_LABEL in errors:
        sentences.append(f"The default reader, which this search excluded, has {errors[_DEFAULT_READER_LABEL]:.2f} %.")
    return " ".join(filter(None, [*sentences, _describe_round(summary), _describe_champion(summary)]))


def format_verdict(summary: Summary, grid_ids: Sequence[str] = ()) -> str:
    """Describe the result in `summary`.

    `grid_ids` are the seed grids that this call ran. They exist to compare variants, so their verdicts come first.
    """
    result = " ".join(filter(None, [summary.training_problem, _describe_result(summary)]))
    if failed_count := sum(trial.state == "failed" for trial in summary.trials):
        result += f" {failed_count} of the {len(summary.trials)} trials failed."
    grid_verdicts = [grid.verdict for grid in summary.grids if grid.study in grid_ids]
    return "\n".join([*grid_verdicts, f"As a reader: {result}"]) if grid_verdicts else result
