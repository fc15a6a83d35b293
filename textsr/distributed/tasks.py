"""Ray tasks, and values in Ray's object store."""

import math
import time
from collections.abc import Callable, Collection, Generator, Sequence
from itertools import islice
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from textsr.errors import TextsrError

MAX_TASK_RETRIES = 2  # after the loss of a worker or a node
_CANCEL_TIMEOUT_SECONDS = 5
_DEADLINE_POLL_SECONDS = 0.5
_CRASH_ERRORS = (
    ray.exceptions.WorkerCrashedError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.NodeDiedError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.TaskUnschedulableError,
)


class DeadlineExceededError(Exception):
    """The deadline passed before all tasks completed."""


class WorkerCrashError(Exception):
    """The process or the node that ran a task died, or Ray killed the task because its node ran out of memory."""


class ObjectHandle[Value]:
    """A reference to a value in Ray's object store. Passing the handle to a task does not fetch the value."""

    def __init__(self, reference: "ray.ObjectRef[Value]") -> None:
        self.reference = reference

    @classmethod
    def put(cls, value: Value) -> "ObjectHandle[Value]":
        """Store `value` in the object store, as `ray.put` does."""
        return cls(ray.put(value))

    def get(self) -> Value:
        """Wait for the value and return it, as `ray.get` does.

        A `TextsrError` or `OSError` of the task is raised without Ray's wrapper.

        Raises:
            WorkerCrashError: If the task's process or node died in its last attempt.
        """
        try:
            return ray.get(self.reference)
        except ray.exceptions.RayTaskError as error:
            is_expected = isinstance(error.cause, TextsrError | OSError | WorkerCrashError)
            raise (error.cause if is_expected else error) from None
        except _CRASH_ERRORS as error:
            is_out_of_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
            raise WorkerCrashError("its node ran out of memory" if is_out_of_memory else "its process died") from error


def _call_function(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


_retried_task = ray.remote(max_retries=MAX_TASK_RETRIES)(_call_function)
_gpu_task = ray.remote(max_retries=MAX_TASK_RETRIES, max_calls=1)(_call_function)
_isolated_task = ray.remote(max_retries=0, max_calls=1)(_call_function)


def submit_task[Value](
    function: Callable[..., Value],
    *arguments: Any,
    cpus: int = 1,
    gpus: float = 0,
    node_id: str | None = None,
    isolated: bool = False,
) -> ObjectHandle[Value]:
    """Run `function(*arguments)` as a Ray task, and return a handle to its result.

    Args:
        function: The function to call.
        *arguments: Its positional arguments.
        cpus: The number of CPUs to reserve.
        gpus: The number of GPUs to reserve. The process of a GPU task exits after it, to free the device's memory.
        node_id: The node to run on; by default, any.
        isolated: Whether the worker process exits after the task. An isolated task is not retried.
    """
    task: Any = _isolated_task if isolated else _gpu_task if gpus else _retried_task
    if cpus != 1 or gpus or node_id:
        strategy = NodeAffinitySchedulingStrategy(node_id, soft=False) if node_id else "DEFAULT"
        task = task.options(num_cpus=cpus, num_gpus=gpus, scheduling_strategy=strategy)
    return ObjectHandle(task.remote(function, *arguments))


def _cancel_references(references: list[Any], force: bool) -> None:
    for reference in references:
        ray.cancel(reference, force=force)


def cancel_tasks(references: Collection[Any], force: bool = False) -> None:
    """Cancel the tasks of `references`; with `force`, kill the workers that are running them.

    Ray 2.61 aborts a process that cancels its own task while another of its threads records that task's completion.
    That same thread serves requests from other processes, so a second process makes the request.
    """
    if references:
        local_node_id = ray.get_runtime_context().get_node_id()
        request = submit_task(_cancel_references, list(references), force, cpus=0, node_id=local_node_id)
        ray.wait([request.reference], timeout=_CANCEL_TIMEOUT_SECONDS)


def iter_completed_tasks[Value](
    function: Callable[..., Value],
    argument_tuples: Sequence[tuple[Any, ...]],
    max_concurrent: int,
    deadline: float = math.inf,
    *,
    cpus: int = 1,
    gpus: float = 0,
) -> Generator[tuple[int, ObjectHandle[Value]]]:
    """Run one task for each of `argument_tuples`, and yield its index and its result handle when it completes.

    Tasks that are still pending when the iteration ends are canceled.

    Args:
        function: The function that each task calls.
        argument_tuples: The positional arguments of each task, in the order of submission.
        max_concurrent: The maximum number of submitted, unfinished tasks. The autoscaler starts nodes, even GPU nodes,
            for every queued task, so this must not exceed the capacity that the caller intends to use.
        deadline: The `time.time()` at which unfinished tasks are canceled.
        cpus: The number of CPUs that each task reserves.
        gpus: The number of GPUs that each task reserves.

    Raises:
        DeadlineExceededError: If `deadline` passes first.
    """
    unsubmitted = enumerate(argument_tuples)
    pending_indices: dict[Any, int] = {}  # by task reference

    def submit_next_tasks() -> None:
        for index, arguments in islice(unsubmitted, max(1, max_concurrent) - len(pending_indices)):
            pending_indices[submit_task(function, *arguments, cpus=cpus, gpus=gpus).reference] = index

    try:
        submit_next_tasks()
        while pending_indices:
            if time.time() > deadline:
                raise DeadlineExceededError
            references = list(pending_indices)
            ray.wait(references, timeout=_DEADLINE_POLL_SECONDS, fetch_local=False)
            ready, _ = ray.wait(references, num_returns=len(references), timeout=0, fetch_local=False)
            completed = [(pending_indices.pop(reference), ObjectHandle(reference)) for reference in ready]
            submit_next_tasks()  # first, so that the workers are busy while the caller handles the results
            yield from completed
    finally:
        cancel_tasks(pending_indices)


def run_tasks[Value](
    function: Callable[..., Value],
    argument_tuples: Sequence[tuple[Any, ...]],
    max_concurrent: int,
    deadline: float = math.inf,
    *,
    cpus: int = 1,
    gpus: float = 0,
) -> list[ObjectHandle[Value]]:
    """Wait for all tasks of `iter_completed_tasks`, and return their handles in the order of `argument_tuples`."""
    handles = dict(iter_completed_tasks(function, argument_tuples, max_concurrent, deadline, cpus=cpus, gpus=gpus))
    return [handles[index] for index in range(len(handles))]
