"""The interface for study scripts, such as those in `search/`. The searching commands use it too."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from textsr.cli.error_handling import create_app, run_app
from textsr.cli.options import add_settings_options
from textsr.utils.logging import log_to_console

if TYPE_CHECKING:
    from textsr.searching.session import Search
    from textsr.searching.settings import SearchSettings

# The first search of a process counts its budget from here, so that the budget includes the slow imports.
_import_time: float | None = time.time()


def _consume_start_time() -> float:
    """Return the time of this module's import on the first call, and the current time on later calls."""
    global _import_time
    start_time = _import_time or time.time()
    _import_time = None
    return start_time


@contextmanager
def reported_search(settings: SearchSettings) -> Iterator[Search]:
    """Open a search for the block. Afterwards, write the models and the report, and print the results.

    Each block of a script gets the whole of `settings.budget`.

    Args:
        settings: The settings of the search.

    Yields:
        The open search, whose methods run studies.

    Raises:
        TextsrError: A setting or the data is invalid, or the workspace is in use.
    """
    start_time = _consume_start_time()
    from textsr.report.summary import Summary
    from textsr.report.tables import print_summary
    from textsr.searching.finalization import run_search

    with log_to_console(), run_search(settings, start_time) as search:
        yield search
    directory = search.workspace.directory
    printed_directory = directory.relative_to(Path.cwd()) if directory.is_relative_to(Path.cwd()) else directory
    print_summary(Summary.from_workspace(search.workspace), printed_directory)
    print(f"Model: {search.workspace.champion_file}\nReport: {search.workspace.report_file}")


def run_script(study: Callable[..., None], *options: str) -> None:
    """Run `study` as a command, and exit the process.

    Args:
        study: A function that takes the `SearchSettings`, and then any Typer options of its own.
        *options: The names of the shared options to offer. By default, all the options of `textsr search`.
    """
    app = create_app()
    add_shared_options = add_settings_options(options) if options else add_settings_options()
    app.command()(add_shared_options(study))
    run_app(app)
