"""The commands that the report suggests. They are stored relative to the workspace, so they survive a move."""

import shlex
from pathlib import Path

from textsr.report.summary import NextStep, Summary

_RECOMMENDED_LABEL_COUNTS = {"page": 30, "line": 1000}  # labeled images in the training split, by layout


def _get_scoring_options(summary: Summary) -> str:
    """Return the options with which `textsr evaluate` scores as the search of `summary` did."""
    normalization = summary.engine.get("normalisation", {})
    options = {
        " --metric words": summary.metric == "words",
        " --ignore-case": normalization.get("ignore_case"),
        " --ignore-punctuation": normalization.get("ignore_punctuation"),
    }
    return "".join(option for option, is_set in options.items() if is_set)


def suggest_next_steps(summary: Summary, tesseract_options: str | None, is_fusion_incomplete: bool) -> list[NextStep]:
    """Return the commands to suggest after a search, for a shell whose working directory is the workspace.

    Args:
        summary: The results of the search, with its outcome.
        tesseract_options: The `tesseract` options for the model in `tesseract/`, or None to omit that suggestion.
        is_fusion_incomplete: Whether the budget ran out during the search for fusion weights.
    """
    commands = {}  # by purpose
    if summary.outcome == "loss":
        commands["Read scan.png with the default reader"] = f"textsr read scan.png --lang {summary.lang}"
    else:
        commands["Read scan.png with the champion"] = "textsr read scan.png --model ./best.textsr"
    if summary.outcome in ("none", "loss") or summary.training_problem:
        commands["Train for longer"] = "textsr search --out . --budget 30m"
    elif is_fusion_incomplete:
        commands["Fusion ran out of time; finish it"] = "textsr combine --out ."
    layout, train_counts = summary.dataset["layout"], summary.dataset["splits"]["train"]
    label_count = train_counts["with_text"] - train_counts["machine_read"]
    suggests_labels = summary.outcome == "gain" or label_count < _RECOMMENDED_LABEL_COUNTS[layout]
    if summary.dataset.get("source", "").startswith("built-in"):  # other data cannot extend it
        commands["Search on your own images in scans/"] = "textsr search scans/ --out scans-workspace"
    elif suggests_labels and summary.outcome != "interrupted" and not summary.training_problem:
        purpose = f"Correct lines of your images in scans/ ({label_count} training {layout}s have labels)"
        commands[purpose] = "textsr review scans/ --model ."
        commands["Then train on them, in a new round"] = "textsr search scans/ --out ."
    commands["Score it again on the test split"] = (
        f"textsr evaluate ./dataset.parquet --model ./best.textsr --model default{_get_scoring_options(summary)}"
    )
    if tesseract_options:
        commands["Read scan.png with your own Tesseract"] = (
            "textsr enhance scan.png --model ./tesseract/enhancer.onnx --out enhanced && "
            f"tesseract enhanced/scan.png - --tessdata-dir ./tesseract {tesseract_options}"
        )
    commands["Open MLflow"] = "textsr ui --out ."
    return [NextStep(purpose=purpose, command=command) for purpose, command in commands.items()]


def resolve_command(command: str, workspace_directory: Path) -> str:
    """Return `command` with its paths in the workspace, `.` and `./NAME`, rewritten to `workspace_directory`."""

    def resolve_argument(argument: str) -> str:
        if argument != "." and not argument.startswith("./"):
            return argument
        path = str(workspace_directory / argument)
        return shlex.quote(f"./{path}" if path.startswith(("-", "~")) else path)

    return " ".join(map(resolve_argument, command.split(" ")))
