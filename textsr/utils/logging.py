"""Console output of log messages and progress bars. Both use standard error, so that results can be piped."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

# Rich is imported on first use, which keeps `textsr --help` fast.
if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_MAX_LOGGED_PATHS = 5


@cache
def _get_console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class _ConsoleHandler(logging.Handler):
    """A handler that prints each message above any open progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            _get_console().print(self.format(record))
        except Exception:
            self.handleError(record)


@contextmanager
def log_to_console() -> Iterator[None]:
    """Print the messages of the `textsr` logger, from level INFO, on standard error for the duration of the block.

    A level or a handler that the caller has set on that logger takes precedence. The root logger is not consulted,
    because ONNX Runtime's quantizer adds a handler to it as a side effect.
    """
    logger = logging.getLogger("textsr")
    previous_level, previous_propagate = logger.level, logger.propagate
    handler = _ConsoleHandler()
    if previous_level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if not logger.handlers:
        logger.addHandler(handler)
        logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate


def log_paths(description: str, paths: Sequence[object]) -> None:
    """Log a warning with `description` and the first few of `paths`, unless there are none."""
    if paths:
        remainder = f" and {len(paths) - _MAX_LOGGED_PATHS} more" if len(paths) > _MAX_LOGGED_PATHS else ""
        listing = ", ".join(map(str, paths[:_MAX_LOGGED_PATHS]))
        logging.getLogger(__name__).warning("%s: %s%s.", description, listing, remainder)


@contextmanager
def open_progress_display() -> Iterator["Progress"]:
    """Yield a Rich progress display, which is shown only if standard error is a terminal."""
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = _get_console()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns,
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        yield progress


def track_progress[Item](items: Iterable[Item], total: int, description: str) -> Iterator[Item]:
    """Yield `items` while showing a progress bar of `total` steps, labeled with `description`."""
    with open_progress_display() as progress:
        yield from progress.track(items, total, description=description)
