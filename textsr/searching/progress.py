"""A periodic log message, so that a search is never silent for long, even when its output is not a terminal."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from textsr.budget import TimeBudget

logger = logging.getLogger(__name__)

_INTERVAL_SECONDS = 25


class ProgressLogger:
    """Logs the elapsed time of `budget` and the current stage.

    Attributes:
        stage: What the search is doing, as a lowercase phrase.
        describe_trials: Returns the progress of the running trials, or an empty string.
    """

    def __init__(self, budget: TimeBudget) -> None:
        self._budget = budget
        self.stage = "starting"
        self.describe_trials: Callable[[], str] = lambda: ""

    def _format_message(self) -> str:
        budget = self._budget
        limit = f" of {budget.total_seconds:.0f}" if budget.is_limited else ""
        trials = self.describe_trials()
        return f"{budget.clock() - budget.start_time:.0f}{limit} s: {self.stage}{trials and f' ({trials})'}."

    @contextmanager
    def log_periodically(self, interval_seconds: float = _INTERVAL_SECONDS) -> Iterator[None]:
        """Log a message every `interval_seconds`, from a thread, for the duration of the block."""
        stop_event = threading.Event()

        def log_until_stopped() -> None:
            while not stop_event.wait(interval_seconds):
                logger.info(self._format_message())

        threading.Thread(target=log_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            stop_event.set()
