"""Trials on Ray Train. Starting a worker group takes seconds, so each group runs several trials in sequence."""

import itertools
import os
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import ray
import ray.train
import torch
from torch.nn.parallel import DistributedDataParallel

from textsr.distributed.ray_workarounds import create_torch_trainer
from textsr.distributed.resources import TrialFunction, TrialResources, WorkerContext
from textsr.distributed.tasks import cancel_tasks, submit_task
from textsr.distributed.trial_queue import TrialQueue
from textsr.errors import TextsrError
from textsr.workspace.trial_store import TrialStore

_POLL_INTERVAL_SECONDS = 0.3
_SHUTDOWN_TIMEOUT_SECONDS = 10  # for idle worker groups, which may be waiting for a node that never starts


def _broadcast_value[Value](value: Value) -> Value:
    values = [value]
    torch.distributed.broadcast_object_list(values)
    return values[0]


def _wrap_data_parallel(module: torch.nn.Module) -> torch.nn.Module:
    # Buffers stay local: a discriminator runs twice before its backward pass, and a broadcast would overwrite them.
    return DistributedDataParallel(module, broadcast_buffers=False)


def _create_worker_context() -> WorkerContext:
    train_context = ray.train.get_context()
    if train_context.get_world_size() == 1:
        return WorkerContext()
    return WorkerContext(
        rank=train_context.get_world_rank(), wrap_module=_wrap_data_parallel, broadcast=_broadcast_value
    )


def _run_worker_group(
    function: TrialFunction, queue: Any, group_id: int, resources: TrialResources, scratch_store: TrialStore
) -> None:
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.3")

    def run_queued_trials() -> None:
        worker = _create_worker_context()
        while True:
            assigned_id = ray.get(queue.assign_next_trial.remote(group_id)) if worker.rank == 0 else None
            trial_id = worker.broadcast(assigned_id)
            if not trial_id:
                return
            if fatal_error := function(trial_id, worker):
                ray.get(queue.abort_search.remote(fatal_error))

    create_torch_trainer(
        run_queued_trials,
        scaling_config=ray.train.ScalingConfig(
            num_workers=resources.worker_count,
            use_gpu=resources.gpus > 0,
            resources_per_worker=resources.worker_resources,
        ),
        # The name is unique, because a trial resumes from its own checkpoint and never from Ray's state.
        run_config=ray.train.RunConfig(
            name=uuid.uuid4().hex[:8], storage_path=scratch_store.root, storage_filesystem=scratch_store.filesystem
        ),
    ).fit()


def run_train_trials(
    function: TrialFunction,
    trial_ids: Sequence[str],
    resources: TrialResources,
    count_slots: Callable[[], int],
    scratch_store: TrialStore,
    on_trial_lost: Callable[[str], None],
    start_deadline: float,
) -> None:
    """Run a fixed list of trials on Ray Train worker groups.

    Args:
        function: Runs one trial, on each worker of a group.
        trial_ids: The trials, in the order in which they start.
        resources: The resources of each worker group.
        count_slots: Returns the number of worker groups that fit on the cluster now.
        scratch_store: Receives Ray's own files.
        on_trial_lost: Is called with the id of a trial whose workers crashed after every restart.
        start_deadline: The `time.time()` after which no trial starts.

    Raises:
        TextsrError: If a trial returns a fatal error, or the workers cannot start.
    """
    # The queue runs on the driver's node, so that it survives the loss of any other node.
    driver_node = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    queue_actor = ray.remote(TrialQueue).options(num_cpus=0, label_selector=driver_node)
    queue: Any = queue_actor.remote(trial_ids, start_deadline)
    # Groups run in tasks, because a thread inside `fit` cannot be stopped and exits the process when Ray shuts down.
    running_groups: dict[Any, int] = {}  # group ids, by task reference
    group_ids = itertools.count()
    try:
        while True:
            status = ray.get(queue.get_status.remote())
            if status.fatal_error:
                raise TextsrError(status.fatal_error)
            if not status.unfinished_count:
                break
            for _ in range(min(count_slots(), status.unfinished_count) - len(running_groups)):
                group_id = next(group_ids)
                arguments = function, queue, group_id, resources, scratch_store
                running_groups[submit_task(_run_worker_group, *arguments, cpus=0, isolated=True).reference] = group_id
            time.sleep(_POLL_INTERVAL_SECONDS)
            finished, _ = ray.wait(list(running_groups), timeout=0)
            for reference in finished:
                group_id = running_groups.pop(reference)
                try:
                    ray.get(reference)
                except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
                    # Ray's own restart limit is not used, because it would add up the crashes of different trials.
                    if lost_trial_id := ray.get(queue.record_crash.remote(group_id, str(error))):
                        on_trial_lost(lost_trial_id)
        if running_groups:
            references = list(running_groups)
            finished, _ = ray.wait(references, num_returns=len(references), timeout=_SHUTDOWN_TIMEOUT_SECONDS)
            for reference in finished:
                del running_groups[reference]
    finally:
        cancel_tasks(running_groups, force=True)
