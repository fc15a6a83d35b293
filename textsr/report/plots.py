"""The report's plots, as SVG."""

import io
from collections import defaultdict
from collections.abc import Callable
from statistics import mean
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from textsr.evaluation.baselines import BEST_RESIZE, RAPIDOCR
from textsr.report.summary import ResultRow, Summary

_MAX_VARIANTS = 14
_MAX_POINTS = 20
_MAX_CURVES = 10  # the length of Matplotlib's color cycle
_MAX_LEGEND_CHARACTERS = 24
_LABEL_WIDTH = 0.2  # as a fraction of the axes
_LABEL_HEIGHT = 0.04
_LABEL_OFFSET = 0.03
_LEADER_LINE_STYLE = {"arrowstyle": "-", "color": "#bbbbbb", "linewidth": 0.5, "relpos": (0, 0.5)}
_BASELINE_LINE_STYLES = {RAPIDOCR: "--", BEST_RESIZE: ":"}
_GRAY = "#888888"
_KIND_COLORS = {
    "trial": "#4477aa",
    "ensemble": "#228833",
    "vote": "#ee7733",
    "average": "#ccbb44",
    "decoder": "#ee6677",
    "start": "#222255",
    "untrained": "#66ccee",
    "shipped": "#aa3377",
    "interpolation": _GRAY,
    "negative": "#8e6bbf",
}
_KIND_LABELS = {  # any other kind is its own label
    "shipped": "bundled",
    "negative": "inverted input",
    "vote": "combination",
    "ensemble": "pixel fusion",
    "average": "weight average",
    "decoder": "other word prior",
    "start": "starting model",
}


class _PlotPoint(NamedTuple):
    row: ResultRow
    x: float
    y: float


def _get_error_axis_label(summary: Summary) -> str:
    return f"Validation {summary.error_label}, %"


def _plot_labeled_points(axes: Axes, points: list[_PlotPoint]) -> None:
    """Plot `points` with their row names, or a trial's number. Overlapping labels move up, and have leader lines."""
    for kind in dict.fromkeys(point.row.kind for point in points):
        x_values, y_values = zip(*((point.x, point.y) for point in points if point.row.kind == kind), strict=True)
        color, legend_label = _KIND_COLORS.get(kind, _GRAY), _KIND_LABELS.get(kind, kind)
        axes.plot(x_values, y_values, "o", color=color, label=legend_label, alpha=0.8)
    axes.margins(0.1, 0.12)
    axes.autoscale_view()
    left, right = axes.get_xlim()
    axes.set_xlim(left, right + _LABEL_WIDTH * (right - left))
    label_positions: list[tuple[float, float]] = []
    for row, x, y in sorted(points, key=lambda point: point.y):
        label_x, label_y = axes.transLimits.transform((x, y))
        for other_x, other_y in label_positions:
            if abs(other_x - label_x) < _LABEL_WIDTH:
                label_y = max(label_y, other_y + _LABEL_HEIGHT)
        label_positions.append((label_x, label_y))
        axes.annotate(
            row.name.rpartition("-")[2] if row.kind == "trial" else row.name,
            (x, y),
            (label_x + _LABEL_OFFSET, label_y),
            textcoords="axes fraction",
            va="center",
            size=7,
            arrowprops=dict(_LEADER_LINE_STYLE),
        )


def _select_best_rows(summary: Summary, metric_name: str) -> list[tuple[ResultRow, dict[str, float]]]:
    """Return the lowest-error rows that have the validation metric `metric_name`, each with its validation metrics."""
    rows = [(row, row.validation) for row in summary.rows if row.validation and metric_name in row.validation]
    return sorted(rows, key=lambda entry: entry[1][summary.error_metric_name])[:_MAX_POINTS]


def _plot_error_against_cost(axes: Axes, summary: Summary) -> bool:
    points = []
    for row, metrics in _select_best_rows(summary, summary.error_metric_name):
        error = metrics[summary.error_metric_name]
        if row.cost is not None:
            points.append(_PlotPoint(row, row.cost / 1000, error))
        if row.name in _BASELINE_LINE_STYLES:
            axes.axhline(error, color=_GRAY, linestyle=_BASELINE_LINE_STYLES[row.name], label=row.name)
    for row, x, y in points:
        if row.name == summary.champion:
            axes.plot(x, y, "o", color="black", fillstyle="none", markersize=12, label="champion")
    _plot_labeled_points(axes, points)
    axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(
        xlabel="Cost, thousands of multiply-adds per pixel",
        ylabel=_get_error_axis_label(summary),
        title="Error rate against inference cost",
    )
    return True


def _plot_variant_errors(axes: Axes, summary: Summary) -> bool:
    errors_by_variant = defaultdict(list)
    for trial in summary.trials:
        if trial.validation:
            errors_by_variant[trial.variant].append(trial.validation[summary.error_metric_name])
    best_variants = sorted(errors_by_variant, key=lambda variant: -mean(errors_by_variant[variant]))[-_MAX_VARIANTS:]
    for index, variant in enumerate(best_variants):
        errors = errors_by_variant[variant]
        axes.plot(errors, [index] * len(errors), "o", color=_KIND_COLORS["trial"], alpha=0.7)
        axes.plot(mean(errors), index, "|", color="black", markersize=16)
    axes.set_yticks(range(len(best_variants)), best_variants, parse_math=False, fontsize=8)
    axes.margins(y=0.15)
    axes.set(xlabel=_get_error_axis_label(summary), title="Variants: a dot for each trial, a bar at the mean")
    return any(len(errors) > 1 for errors in errors_by_variant.values())


def _plot_trial_curves(axes: Axes, summary: Summary, metric_name: str) -> bool:
    """Plot `metric_name` by step for the trials that trained the longest. Return whether any has two points."""
    trials = [trial for trial in summary.trials if len(trial.curves.get(metric_name, ())) > 1]
    longest_trials = sorted(trials, key=lambda trial: -trial.training_seconds)[:_MAX_CURVES]
    for trial in sorted(longest_trials, key=lambda trial: trial.id):
        label = f"{trial.id.rpartition('-')[2]} {trial.kind or trial.variant[:_MAX_LEGEND_CHARACTERS]}"
        color = f"C{summary.trials.index(trial) % _MAX_CURVES}"  # the same in every plot
        axes.plot(*zip(*trial.curves[metric_name], strict=True), ".-", color=color, label=label)
    if trials:
        for text in axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), frameon=False).get_texts():
            text.set_parse_math(False)
    axes.set_xlabel("Training step")
    return bool(trials)


def _plot_error_curves(axes: Axes, summary: Summary) -> bool:
    axes.set(ylabel=_get_error_axis_label(summary), title="Error rate of each checkpoint")
    return _plot_trial_curves(axes, summary, summary.error_metric_name)


def _plot_loss_curves(axes: Axes, summary: Summary) -> bool:
    axes.set(ylabel="Loss", yscale="log", title="Training loss, which compares only within a kind")
    return _plot_trial_curves(axes, summary, "loss")


def _plot_pair_sweep(axes: Axes, pair: tuple[str, str], error_by_weight: dict[int, float], color: str) -> None:
    """Plot the errors by the weight of the first member of `pair`, which is in hundredths."""
    weights = sorted(error_by_weight)
    axes.plot([weight / 100 for weight in weights], [error_by_weight[weight] for weight in weights], ".-", color=color)
    axes.set_xlabel(f"Weight of {pair[0]}\nagainst {pair[1]}", parse_math=False)


def _plot_fusion_sweep(axes: Axes, summary: Summary) -> bool:
    if not (summary.fusion and summary.fusion.best_pair):
        return False
    errors = {weight: 100 - accuracy for weight, accuracy in summary.fusion.accuracy_by_weight.items()}
    _plot_pair_sweep(axes, summary.fusion.best_pair, errors, _KIND_COLORS["ensemble"])
    axes.set(ylabel="Training character error rate, %", title="Averaging the images of the best two enhancers")
    return True


def _plot_combination_sweep(axes: Axes, summary: Summary) -> bool:
    if not (summary.combination and summary.combination.best_pair):
        return False
    _plot_pair_sweep(axes, summary.combination.best_pair, summary.combination.error_by_weight, _KIND_COLORS["vote"])
    axes.set(ylabel=_get_error_axis_label(summary), title="Combining the posteriors of the best two readers")
    return True


def _plot_error_against_psnr(axes: Axes, summary: Summary) -> bool:
    points = [
        _PlotPoint(row, metrics["psnr"], metrics[summary.error_metric_name])
        for row, metrics in _select_best_rows(summary, "psnr")
    ]
    _plot_labeled_points(axes, points)
    axes.set(xlabel="PSNR, dB", ylabel=_get_error_axis_label(summary), title="Error rate against PSNR")
    return any(point.row.kind == "trial" for point in points)


# By the name of the MLflow artifact. Each function returns whether its plot has enough data to be shown.
_PLOT_FUNCTIONS: dict[str, Callable[[Axes, Summary], bool]] = {
    "error_curves": _plot_error_curves,
    "loss_curves": _plot_loss_curves,
    "error_against_cost": _plot_error_against_cost,
    "variants": _plot_variant_errors,
    "combination_curve": _plot_combination_sweep,
    "fusion_curve": _plot_fusion_sweep,
    "ocr_against_psnr": _plot_error_against_psnr,
}


def render_plots(summary: Summary) -> dict[str, bytes]:
    """Return the SVG of each plot for which `summary` has enough data, by name."""
    plots = {}
    for name, plot_function in _PLOT_FUNCTIONS.items():
        figure = Figure((6.2, 3.8), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        if plot_function(axes, summary):
            # The title is centered on the figure, because long tick labels would push an axes title off the edge.
            figure.suptitle(axes.get_title(), fontsize=11)
            axes.set_title("")
            buffer = io.BytesIO()
            figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
            plots[name] = buffer.getvalue()
    return plots
