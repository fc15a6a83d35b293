"""Batch inference on a cluster, as one Ray task per page."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import MAX_TASK_RETRIES, ObjectHandle, WorkerCrashError, iter_completed_tasks
from textsr.errors import InvalidImageError, TextsrError
from textsr.reader.page_processor import PageJobConfig, PageProcessor, PageResult, PageTask
from textsr.utils.logging import log_to_console

# A CPU takes about as long to read this many pages as a new node takes to start.
_PAGES_PER_REQUESTED_CPU = 200
# By the config's object reference, so a process loads the model once.
_page_processors: dict[object, PageProcessor] = {}


def _process_page(config: ObjectHandle[PageJobConfig], task: PageTask) -> PageResult | InvalidImageError:
    if config.reference not in _page_processors:
        # No GPU is reserved.
        _page_processors[config.reference] = PageProcessor(config.get(), thread_count=1, use_gpu=False)
    with log_to_console():  # the worker's standard error goes to Ray's log files
        return _page_processors[config.reference](task)


def _get_output(task: PageTask, result: ObjectHandle[PageResult | InvalidImageError]) -> PageResult | InvalidImageError:
    try:
        return result.get()
    except WorkerCrashError as error:
        page_label = f"{task.source_path}, page {task.page_index + 1}"
        return InvalidImageError(f"{page_label}: the task failed {MAX_TASK_RETRIES + 1} times, because {error}.")


def process_on_cluster(
    config: PageJobConfig, tasks: Sequence[PageTask], address: str
) -> Iterator[PageResult | InvalidImageError]:
    """Process `tasks` on the cluster at `address`, and yield each page's output or error in order.

    Workers read the input files from the driver's paths. Only the driver writes files.

    Raises:
        TextsrError: If the cluster cannot be joined, or has neither a CPU nor an autoscaler.
    """
    if not tasks:
        return
    with connect_cluster(ClusterSettings(address=address, gpus_per_trial=0)) as cluster:
        if not (cluster.cpus or cluster.has_autoscaler):
            raise TextsrError(f"The Ray cluster at {address} has no CPU, and no autoscaler that could add one.")
        max_concurrent = max(cluster.cpus, len(tasks) // _PAGES_PER_REQUESTED_CPU)
        config_handle = ObjectHandle.put(config)
        argument_tuples = [(config_handle, task._replace(source_path=task.source_path.absolute())) for task in tasks]
        outputs: dict[int, PageResult | InvalidImageError] = {}  # by index, until all earlier pages are complete
        with closing(iter_completed_tasks(_process_page, argument_tuples, max_concurrent)) as results:
            for index in range(len(tasks)):
                while index not in outputs:
                    completed_index, result = next(results)
                    outputs[completed_index] = _get_output(tasks[completed_index], result)
                yield outputs.pop(index)
