"""Logging runs to MLflow from a background thread, so that a slow or unavailable server does not stall a search."""

import logging
import threading
import time
from collections import Counter
from pathlib import Path

from textsr.errors import TextsrError
from textsr.tracking.run_record import MetricUpdate, RunRecord
from textsr.tracking.run_writer import RunWriter
from textsr.tracking.store import configure_client, describe_error

logger = logging.getLogger(__name__)

QueuedRecord = RunRecord | MetricUpdate

_MAX_WRITE_ATTEMPTS = 3  # per run, while the store is reachable
_RETRY_INTERVAL_SECONDS = 3
_CLOSE_TIMEOUT_SECONDS = 90


class RunLogger:
    """Queues the runs of one workspace, and writes them to MLflow on a background thread.

    While the store is unreachable, the queue waits and retries every `retry_interval_seconds`. A run that fails
    repeatedly while the store is reachable is skipped, so that it does not block the others. It is tried again when it
    is next logged, and by `close`.
    """

    def __init__(
        self,
        workspace_directory: Path,
        workspace_id: str,
        error_metric_name: str = "cer",
        retry_interval_seconds: float = _RETRY_INTERVAL_SECONDS,
    ) -> None:
        configure_client(is_search=True)
        self._writer_arguments = workspace_directory, workspace_id, error_metric_name
        self._retry_interval_seconds = retry_interval_seconds
        self._condition = threading.Condition()  # guards the attributes below
        self._pending_runs: dict[str, QueuedRecord] = {}  # in insertion order, so parents precede their children
        self._skipped_runs: dict[str, QueuedRecord] = {}
        self._failure_counts: Counter[str] = Counter()  # consecutive failed writes, by run id
        self._is_failing = False
        self._is_closed = False
        threading.Thread(target=self._process_queue, daemon=True).start()

    def log_run(self, run: QueuedRecord) -> None:
        """Queue `run`, replacing any queued record with the same id."""
        with self._condition:
            self._skipped_runs.pop(run.id, None)
            self._pending_runs[run.id] = run
            self._condition.notify_all()

    def close(self, timeout_seconds: float = _CLOSE_TIMEOUT_SECONDS) -> None:
        """Wait until the queue is empty, and stop the thread. `timeout_seconds` applies only while writes fail."""
        deadline = time.monotonic() + timeout_seconds
        with self._condition:
            for run in list(self._skipped_runs.values()):
                self.log_run(run)
            while self._pending_runs and not self._is_closed and (not self._is_failing or time.monotonic() < deadline):
                self._condition.wait(1)
            self._stop()
            unwritten_count = len(self._pending_runs) + len(self._skipped_runs)
        if unwritten_count:
            logger.warning(
                f"MLflow did not accept every run ({unwritten_count} missing or incomplete). The workspace has all "
                "the records, and the next search or `textsr combine` sends them again."
            )

    def _stop(self) -> None:
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()

    def _process_queue(self) -> None:
        writer = None
        while not self._is_closed:
            run = None
            try:
                writer = writer or RunWriter(*self._writer_arguments)
                run = self._wait_for_run()
                if isinstance(run, MetricUpdate):
                    writer.update_metrics(run)
                elif run:
                    writer.write_run(run)
                if run:
                    self._record_success(run)
            except Exception as error:
                # A write may have succeeded without an acknowledgment, so the next writer reloads the stored runs.
                # That also tests the connection: while the store is unreachable, no failure is charged to a run.
                writer = None
                if run is None and isinstance(error, TextsrError):  # the database is unusable until the user acts
                    logger.warning(f"{describe_error(error)} The search continues without MLflow.")
                    self._stop()
                    return
                self._record_failure(run, describe_error(error))
                time.sleep(self._retry_interval_seconds)

    def _wait_for_run(self) -> QueuedRecord | None:
        with self._condition:
            self._condition.wait_for(lambda: self._pending_runs or self._is_closed)
            return next(iter(self._pending_runs.values()), None)

    def _record_success(self, run: QueuedRecord) -> None:
        with self._condition:
            if self._pending_runs[run.id] is run:  # otherwise a newer record was queued during the write
                del self._pending_runs[run.id]
            del self._failure_counts[run.id]
            self._is_failing = False
            self._condition.notify_all()

    def _record_failure(self, run: QueuedRecord | None, error_message: str) -> None:
        with self._condition:
            if not self._is_failing:
                logger.warning(
                    f"MLflow is not accepting runs ({error_message}). The search continues, and they will be resent."
                )
                self._is_failing = True
            if run is None:
                return
            self._failure_counts[run.id] += 1
            if self._failure_counts[run.id] < _MAX_WRITE_ATTEMPTS:
                return
            if self._failure_counts[run.id] == _MAX_WRITE_ATTEMPTS:
                logger.warning(
                    f"Skipping the MLflow run '{run.name}' after {_MAX_WRITE_ATTEMPTS} failures ({error_message})."
                )
            self._skipped_runs[run.id] = self._pending_runs.pop(run.id)
            self._condition.notify_all()
