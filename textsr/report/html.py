"""`report.html` and a trial's `samples.html`, which are self-contained pages without scripts."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader

from textsr.report.passages import ChangedPassage, count_confusions, find_changed_passages
from textsr.report.summary import Summary, format_gain
from textsr.report.tables import format_leaderboard, format_rounds, format_seed_grid, format_trials, rank_rows
from textsr.report.verdict import get_headline_errors
from textsr.workspace.records import TrialRecord

_MAX_IMPROVED_EXAMPLES = 12  # every image that regressed is shown
_MAX_CONFUSIONS = 12


@dataclass(frozen=True)
class ImageExample:
    """An image that two models have read. Each pair holds the value before the search or the trial, and after it."""

    name: str
    png_bytes: bytes
    reference_text: str
    predictions: tuple[str, str]
    error_counts: tuple[int, int]

    @property
    def error_change(self) -> int:
        """The change in errors; negative for an improvement."""
        return self.error_counts[1] - self.error_counts[0]

    @property
    def changed_passages(self) -> list[ChangedPassage]:
        """The passages that changed, starting with those that changed most in the direction of the whole image."""
        passages = find_changed_passages(self.reference_text, *self.predictions)
        return sorted(passages, key=lambda passage: -passage.error_change * self.error_change)


def _find_top_confusions(examples: Sequence[ImageExample]) -> list[tuple[str, str, int, int]]:
    """Return the expected and the predicted characters of the top confusions, with the counts before and after."""
    references = [example.reference_text for example in examples]
    before = count_confusions((example.predictions[0] for example in examples), references)
    after = count_confusions((example.predictions[1] for example in examples), references)
    return [(*pair, before[pair], after[pair]) for pair, _ in (before | after).most_common(_MAX_CONFUSIONS)]


def _render_template(name: str, **values: object) -> str:
    environment = Environment(
        loader=PackageLoader("textsr.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    return environment.get_template(name).render(values)


def render_trial_examples(trial: TrialRecord, examples: Sequence[ImageExample]) -> str:
    """Return a page that shows how the training of `trial` changed the text of `examples`."""
    changed_examples = [example for example in examples if example.predictions[0] != example.predictions[1]]
    return _render_template("samples.html", trial=trial, changed_examples=changed_examples, example_count=len(examples))


def render_report(summary: Summary, plots: dict[str, bytes], examples: Sequence[ImageExample]) -> str:
    """Return the HTML report of `summary`, with the SVG `plots` and the test images `examples` embedded."""
    sorted_examples = sorted(examples, key=lambda example: example.error_change)
    rows = rank_rows(summary)
    return _render_template(
        "report.html",
        summary=summary,
        headline_errors=get_headline_errors(summary),
        rows=rows,
        leaderboard=format_leaderboard(summary, rows),
        round_table=format_rounds(summary),
        trial_table=format_trials(summary),
        plots=plots,
        regressed_examples=[example for example in reversed(sorted_examples) if example.error_change > 0],
        improved_examples=[example for example in sorted_examples if example.error_change < 0],
        max_improved_examples=_MAX_IMPROVED_EXAMPLES,
        confusions=_find_top_confusions(examples),
        format_seed_grid=format_seed_grid,
        format_gain=format_gain,
    )
