"""Options that several commands and the study scripts share."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_OPTIONS: dict[str, Any] = {
    "data": Annotated[
        Path | None, Argument(help="A directory, zip file, manifest or dataset file.", show_default=False)
    ],
    "out": Annotated[Path | None, Option(metavar="DIR", help="The workspace.  [default: workspace]")],
    "budget": Annotated[str | None, Option(metavar="TIME", help="The wall time of this call.  [default: 5m]")],
    "trials": Annotated[int | None, Option(help="The total number of trials in the study.")],
    "steps": Annotated[
        int | None, Option(help="Training steps per trial. Without --budget, the result is reproducible.")
    ],
    "start_from": Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="A tuned reader to start from: a file, a workspace or a models:/ URI."),
    ],
    "config": Annotated[Path | None, Option(metavar="FILE.toml", help="A settings file. Options override it.")],
    "address": Annotated[str | None, Option(metavar="RAY", help="The address of a Ray cluster to join.")],
    "seed": Annotated[int | None, Option(help="The seed of the trials. It does not affect the data split.")],
    "most_cost": Annotated[int | None, Option(help="The champion's maximum cost, in multiply-adds per input pixel.")],
    "engine": Annotated[
        str | None, Option(help="tesserocr, rapidocr, pytesseract[:PROGRAM] or module:Class.  [default: the first two]")
    ],
    "lang": Annotated[str | None, Option(help="Tesseract language codes, such as eng or eng+fra.")],
    "metric": Annotated[
        str | None,
        Option(
            metavar="characters|words", help="The error rate to minimize. On pages, word order is ignored by 'words'."
        ),
    ],
    "ignore_case": Annotated[
        bool | None,
        Option(
            "--ignore-case/--keep-case", help="Whether scoring ignores case.  [default: if the labels have one case]"
        ),
    ],
    "ignore_punctuation": Annotated[
        bool | None, Option("--ignore-punctuation", help="Ignore the labels' punctuation in scoring and training.")
    ],
    "scale": Annotated[
        int | None, Option(metavar="2|4", help="The ratio of high-resolution to low-resolution image size.")
    ],
    "group_by": Annotated[
        str | None, Option(metavar="REGEX", help="Files whose names give the same match are one document.")
    ],
    "images": Annotated[
        str | None,
        Option(metavar="auto|sharp|low", help="Whether unpaired images are high-resolution or low-resolution."),
    ],
    "reduce": Annotated[
        float | None,
        Option(help="The downscale factor for high-resolution images.  [default: --scale, or by the text's x-height]"),
    ],
    "dpi": Annotated[float | None, Option(help="Downscale high-resolution images to this resolution instead.")],
    "corrections": Annotated[
        Path | None, Option(metavar="DIR", help="A review directory with corrected pseudo-labels.")
    ],
}
DATA_OPTIONS = ("data", "config", "scale", "group_by", "images", "reduce", "dpi", "corrections", "lang")
WORKSPACE_OPTIONS = ("out", "budget", "config", "address", "seed", "most_cost")


def add_settings_options(
    names: Collection[str] = tuple(_OPTIONS),
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds the options `names` to a command, and passes it their `SearchSettings` first."""

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            from textsr.searching.settings import build_search_settings

            settings = build_search_settings({name: arguments.pop(name) for name in names})
            command(settings, **arguments)

        command_parameters = list(inspect.signature(command).parameters.values())[1:]
        shared_parameters = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_OPTIONS[name])
            for name in names
        ]
        parameters = [
            *shared_parameters,
            *(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in command_parameters),
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        del run_command.__wrapped__
        return run_command

    return decorate_command
