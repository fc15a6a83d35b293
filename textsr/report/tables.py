"""The cells of the result tables, which the terminal and the HTML report share."""

from pathlib import Path

from rich.console import Console
from rich.table import Column, Table

from textsr.data.dataset import SPLITS
from textsr.report.next_steps import resolve_command
from textsr.report.seed_analysis import SeedGridResult, VariantResult
from textsr.report.summary import ResultRow, RoundRow, Summary, TrialRow, format_gain

TableCells = dict[str, dict[str, str]]  # by row name, then by column heading

_MAX_UNTESTED_ROWS = 4  # in the terminal; the HTML report has all rows
_CONSOLE_WIDTH = 250  # wide enough that no number is truncated, whatever the terminal's width


def rank_rows(summary: Summary) -> list[ResultRow]:
    """Return the rows of `summary`: the champion, the other models by validation error, and then the baselines."""
    models = sorted(
        (row for row in summary.rows if row.kind != "baseline"),
        key=lambda row: (row.name != summary.champion, (row.validation or {}).get(summary.error_metric_name, 0)),
    )
    return models + [row for row in summary.rows if row.kind == "baseline"]


def _drop_empty_columns(table: TableCells) -> TableCells:
    used_headings = {heading for cells in table.values() for heading, text in cells.items() if text}
    return {
        name: {heading: text for heading, text in cells.items() if heading in used_headings}
        for name, cells in table.items()
    }


def _format_metric(metrics: dict[str, float] | None, name: str, decimals: int = 2) -> str:
    return f"{metrics[name]:.{decimals}f}" if metrics and name in metrics else ""


def format_leaderboard(summary: Summary, rows: list[ResultRow]) -> TableCells:
    """Return the leaderboard's cells for `rows` of `summary`, without empty columns."""
    other_heading, other_metric = (
        ("Character error", "cer") if summary.metric == "words" else ("Word error", "word_error")
    )

    def format_row(row: ResultRow) -> dict[str, str]:
        gain = row.gain_over_default
        return {
            "Validation error": _format_metric(row.validation, summary.error_metric_name),
            "Test error": _format_metric(row.test, summary.error_metric_name),
            "Gain over no search": format_gain(gain) if gain else "",
            "Better/worse": f"{gain.improved_count}/{gain.regressed_count}" if gain else "",
            other_heading: _format_metric(row.test, other_metric),
            "PSNR": _format_metric(row.test, "psnr"),
            "MSSIM": _format_metric(row.test, "mssim", decimals=4),
            "RMSE": _format_metric(row.test, "rmse"),
            "Cost": f"{row.cost / 1000:.0f}" if row.cost else "",
        }

    return _drop_empty_columns({row.name: format_row(row) for row in rows})


def format_trials(summary: Summary) -> TableCells:
    """Return the cells of the table of trials, without empty columns."""
    metric_name = summary.error_metric_name
    test_metrics = {row.name: row.test for row in summary.rows}

    def format_trial(trial: TrialRow) -> dict[str, str]:
        errors = dict(trial.curves.get(metric_name, ()))  # by step
        best_error = errors.get(trial.best_step) if trial.best_step else None
        initial_error = f"{errors[0]:.2f} to " if 0 in errors else ""
        return {
            "Kind": trial.kind or "",
            "State": trial.state_label,
            "Steps": str(trial.steps),
            "Best step": str(trial.best_step or ""),
            "Training seconds": f"{trial.training_seconds:.0f}",
            "Checkpoint error": "" if best_error is None else f"{initial_error}{best_error:.2f}",
            "Validation error": _format_metric(trial.validation, metric_name),
            "Test error": _format_metric(test_metrics.get(trial.id), metric_name),
        }

    return _drop_empty_columns({trial.id: format_trial(trial) for trial in summary.trials})


def format_rounds(summary: Summary) -> TableCells:
    """Return the cells of the table that compares the rounds; none if there has been only one."""
    metric_name = summary.error_metric_name

    def format_round(row: RoundRow) -> dict[str, str]:
        return {
            "Champion": row.champion,
            "Train/validation/test images": "/".join(str(row.image_counts.get(split, 0)) for split in SPLITS),
            "Validation error at start": _format_metric(row.initial_validation, metric_name),
            "Validation error": _format_metric(row.validation, metric_name),
            "Test error at start": _format_metric(row.initial_test, metric_name),
            "Test error": _format_metric(row.test, metric_name),
        }

    rounds = summary.rounds if len(summary.rounds) > 1 else ()
    return _drop_empty_columns({str(row.index): format_round(row) for row in rounds})


def format_seed_grid(grid: SeedGridResult) -> TableCells:
    """Return the cells of the table for `grid`, without empty columns."""

    def format_variant(variant: VariantResult) -> dict[str, str]:
        gap, deviation, phase_errors = variant.gap_to_best, variant.standard_deviation, variant.adversarial_errors
        interval = "" if grid.margin is None else f" ({gap - grid.margin:+.2f} to {gap + grid.margin:+.2f})"
        return {
            "Mean error": f"{variant.mean_error:.2f}",
            "Standard deviation": "" if deviation is None else f"{deviation:.2f}",
            "Difference from best": "" if variant is grid.variants[0] else f"{gap:+.2f}{interval}",
            "By seed": ", ".join(f"{error:.2f}" for error in variant.errors),
            "Adversarial phase": "{:.2f} to {:.2f}".format(*phase_errors) if phase_errors else "",
        }

    return _drop_empty_columns({variant.name: format_variant(variant) for variant in grid.variants})


def _create_terminal_table(name_heading: str, table: TableCells, bold_name: str | None = None) -> Table:
    columns = (Column(heading, justify="right") for heading in next(iter(table.values())))
    terminal_table = Table(name_heading, *columns, box=None, pad_edge=False)
    for name, cells in table.items():
        terminal_table.add_row(name, *cells.values(), style="bold" if name == bold_name else None)
    return terminal_table


def print_summary(summary: Summary, workspace_directory: Path = Path()) -> None:
    """Print the verdict, the next steps for `workspace_directory`, the tables and the notes of `summary`."""
    console = Console(markup=False, highlight=False, emoji=False, width=_CONSOLE_WIDTH)
    if summary.verdict:
        steps = "".join(
            f"  {step.purpose}: {resolve_command(step.command, workspace_directory)}\n" for step in summary.next_steps
        )
        console.print(f"\n{summary.verdict}\n\n{steps}", soft_wrap=True)
    for grid in summary.grids:
        console.print(_create_terminal_table(grid.study, format_seed_grid(grid)), "")
    if round_table := format_rounds(summary):
        console.print(_create_terminal_table("Round", round_table), "")
    rows = rank_rows(summary)
    untested_names = [row.name for row in rows if row.test is None and row.kind != "baseline"]
    visible_rows = [row for row in rows if row.name not in untested_names[_MAX_UNTESTED_ROWS:]]
    console.print(_create_terminal_table("Method", format_leaderboard(summary, visible_rows), summary.champion))
    descriptions = {row.name: summary.describe_model(row.name) for row in visible_rows}
    legend = [f"  {name}: {description}" for name, description in descriptions.items() if description]
    engine = " ".join(filter(None, (summary.engine.get(name) for name in ("engine", "version", "lang"))))
    heading = f"Errors are the {summary.error_label}, in percent. The baselines' engine is {engine}."
    console.print("\n".join(["", heading, *legend, *summary.notes]), soft_wrap=True)
