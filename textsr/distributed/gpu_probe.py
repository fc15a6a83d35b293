"""A test of whether PyTorch can use a node's GPUs, which allocates nothing on a GPU that another task has reserved."""

from collections.abc import Callable
from typing import Any

import ray

from textsr.distributed.ray_workarounds import create_fail_fast_affinity

# Parts of the CUDA errors that concern one occupied device, and say nothing about the node's other devices.
_OCCUPIED_DEVICE_MESSAGES = ("out of memory", "busy or unavailable", "ALLOC_FAILED")


def probe_assigned_gpu() -> str | None:
    """Return the reason why PyTorch cannot train on this task's GPU, or None. Without one, test only the driver."""
    import torch  # only the task's process needs PyTorch

    from textsr.training.device import diagnose_gpu

    return None if torch.cuda.is_available() and not ray.get_gpu_ids() else diagnose_gpu()


def _run_probe(probe: Callable[[], str | None], node_id: str, gpus: int) -> str | None:
    strategy: Any = create_fail_fast_affinity(node_id)
    task: Any = ray.remote(num_cpus=0, num_gpus=gpus, max_retries=0, max_calls=1, scheduling_strategy=strategy)(probe)
    problem: str | None = ray.get(task.remote())
    return problem


def diagnose_node_gpus(node_id: str, gpu_count: int, probe: Callable[[], str | None]) -> str | None:
    """Return the reason why none of the `gpu_count` GPUs of the node `node_id` is usable, or None.

    `probe` runs in a task that reserves a whole GPU there, or no GPU if all of them are reserved.
    """
    try:
        try:
            problem = _run_probe(probe, node_id, gpus=1)
        except ray.exceptions.TaskUnschedulableError:
            return _run_probe(probe, node_id, gpus=0)
    except ray.exceptions.RayError:
        return "the process that tested them crashed"
    if problem and gpu_count > 1 and any(message in problem for message in _OCCUPIED_DEVICE_MESSAGES):
        return None
    return problem
