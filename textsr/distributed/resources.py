"""The resources of nodes and trials, and the context of a trial's worker. This module does not import Ray."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from textsr.distributed.settings import ClusterSettings

_SMALL_TRIAL_GPU_FRACTION = 0.25


@dataclass(frozen=True)
class Node:
    """A live node of the cluster."""

    id: str
    name: str
    cpus: int
    gpus: int = 0  # only those on which PyTorch can train
    gpu_problem: str | None = None  # why the GPUs that Ray reports on this node are not counted


@dataclass(frozen=True)
class TrialResources:
    """The resources that one trial reserves."""

    cpus: int  # per worker
    gpus: float  # per worker
    worker_count: int = 1
    max_concurrent: int | None = None  # trials

    @property
    def worker_resources(self) -> dict[str, float]:
        """The resources of one worker, as a Ray placement group bundle."""
        return {"CPU": self.cpus, "GPU": self.gpus} if self.gpus else {"CPU": self.cpus}

    def _count_workers(self, node: Node) -> int:
        cpu_limit = node.cpus // self.cpus
        if not self.gpus:
            return cpu_limit
        # A fractional GPU cannot span two devices.
        gpu_limit = node.gpus * int(1 / self.gpus + 1e-9) if self.gpus < 1 else int(node.gpus / self.gpus)
        return min(cpu_limit, gpu_limit)

    def count_slots(self, nodes: Sequence[Node]) -> int:
        """Return the number of trials that can run concurrently on `nodes`. A worker cannot span nodes."""
        slot_count = sum(map(self._count_workers, nodes)) // self.worker_count
        return min(slot_count, self.max_concurrent or slot_count)

    def select_nodes(self, nodes: Sequence[Node], trial_count: int) -> list[Node]:
        """Return the first of `nodes` that can run a worker, as many as `trial_count` concurrent trials need."""
        selected_nodes = []
        missing_count = trial_count * self.worker_count
        for node in nodes:
            if missing_count > 0 and (worker_count := self._count_workers(node)):
                selected_nodes.append(node)
                missing_count -= worker_count
        return selected_nodes

    def __str__(self) -> str:
        amounts = " and ".join(f"{amount:g} {name}" for name, amount in self.worker_resources.items())
        workers = f", for each of {self.worker_count} workers" if self.worker_count > 1 else ""
        return f"{amounts} on one node{workers}"


def compute_trial_resources(settings: ClusterSettings, nodes: Sequence[Node], is_large: bool) -> TrialResources:
    """Return the resources of one trial, filling in from `nodes` what `settings` leaves unset.

    By default a trial gets a whole GPU if `is_large`, and otherwise shares one.
    """
    cpus_per_gpu = [node.cpus / node.gpus for node in nodes if node.gpus]
    if settings.gpus_per_trial is not None:
        gpus = settings.gpus_per_trial
    elif cpus_per_gpu:
        gpus = 1 if is_large else _SMALL_TRIAL_GPU_FRACTION
    else:
        gpus = 0
    # NCCL rejects two ranks on one device, and Ray rejects fractional amounts above 1.
    if settings.workers_per_trial > 1 or gpus > 1:
        gpus = math.ceil(gpus)
    cpus = settings.cpus_per_trial or max(1, int(gpus * min(cpus_per_gpu, default=0)))
    return TrialResources(cpus, gpus, settings.workers_per_trial, settings.most_concurrent)


@dataclass(frozen=True)
class WorkerContext:
    """What the training function needs from Ray Train or Ray Tune. The defaults suit a single process.

    Attributes:
        rank: The rank of this worker in its worker group.
        wrap_module: Wraps a module for data-parallel training; None if the trial has one worker.
        broadcast: Returns the value of rank 0 on every rank.
    """

    rank: int = 0
    wrap_module: Callable[[Any], Any] | None = None
    broadcast: Callable[[Any], Any] = lambda value: value


# Runs the trial with the given id. Returns the message of an error that must abort the search, or None.
TrialFunction = Callable[[str, WorkerContext], str | None]
