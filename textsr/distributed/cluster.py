"""The cluster's live nodes, and the resources that trials get on them."""

import logging
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray.util.placement_group import PlacementGroup, remove_placement_group

from textsr.distributed.autoscaling import NodeHold, has_autoscaler, reserve_on_node, wait_for_nodes
from textsr.distributed.gpu_probe import diagnose_node_gpus, probe_assigned_gpu
from textsr.distributed.resources import Node, TrialResources, compute_trial_resources
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import WorkerCrashError, submit_task
from textsr.errors import TextsrError
from textsr.workspace.trial_store import TrialStore

logger = logging.getLogger(__name__)

_NODE_CACHE_SECONDS = 1


def get_short_node_id() -> str:
    """Return the last eight characters of the id of the node that this process runs on."""
    return str(ray.get_runtime_context().get_node_id())[-8:]


def _find_access_problem(store: TrialStore, marker_name: str, paths: list[Path]) -> str | None:
    try:
        if store.read_file(marker_name) is None:
            return f"cannot see {store.root}; set cluster.storage to a shared directory or an s3:// URI"
    except OSError as error:
        return f"cannot read {store.root} ({error})"
    return next((f"has no {path}" for path in paths if not path.exists()), None)


class Cluster:
    """The nodes of the connected Ray cluster.

    Args:
        settings: The resources of each trial, and the timeout for nodes.
        probe_gpus: Runs once on each node that has GPUs. Returns the reason why they are unusable, or None.

    Attributes:
        has_autoscaler: Whether an autoscaler can add nodes.
        node_wait_seconds: The total time spent waiting for the autoscaler.
    """

    def __init__(self, settings: ClusterSettings, probe_gpus: Callable[[], str | None] = probe_assigned_gpu) -> None:
        self._settings = settings
        self._probe_gpus = probe_gpus
        self.has_autoscaler = has_autoscaler()
        self._node_hold = NodeHold()
        self._nodes_by_id: dict[str, Node] = {}
        self._live_nodes: list[Node] = []
        self._refresh_time = 0.0
        self._unusable_gpu_counts: dict[str, float] = {}  # by node id
        self._unusable_gpu_reservations: list[PlacementGroup] = []
        self._no_slots_since: float | None = None
        self.node_wait_seconds = 0.0

    @property
    def nodes(self) -> list[Node]:
        """The live nodes."""
        if time.monotonic() > self._refresh_time + _NODE_CACHE_SECONDS:
            self._refresh_nodes()
        return self._live_nodes

    @property
    def cpus(self) -> int:
        """The number of CPUs on the live nodes."""
        return sum(node.cpus for node in self.nodes)

    @property
    def ocr_cpus(self) -> int:
        """The number of OCR tasks to run concurrently. The autoscaler starts nodes for those that exceed `cpus`."""
        requested_cpus = self._settings.ocr_cpus or self.cpus
        return requested_cpus if self.has_autoscaler else min(requested_cpus, self.cpus)

    @property
    def gpus(self) -> int:
        """The number of usable GPUs on the live nodes."""
        return sum(node.gpus for node in self.nodes)

    def _refresh_nodes(self) -> None:
        node_infos = {info["NodeID"]: info for info in ray.nodes() if info["Alive"]}
        for node_id, info in node_infos.items():
            if node_id not in self._nodes_by_id:
                self._nodes_by_id[node_id] = self._inspect_node(info)
        self._live_nodes = [self._nodes_by_id[node_id] for node_id in node_infos]
        self._refresh_time = time.monotonic()
        self._node_hold.update_nodes(self._live_nodes)
        # Reserve the unusable GPUs, or Ray would schedule GPU trials on them.
        while self._unusable_gpu_counts and any(node.gpus for node in self._live_nodes):
            node_id, gpus = self._unusable_gpu_counts.popitem()
            self._unusable_gpu_reservations.append(reserve_on_node({"GPU": gpus}, node_id))

    def _inspect_node(self, info: dict[str, Any]) -> Node:
        node_id, hostname, resources = info["NodeID"], info["NodeManagerHostname"], info["Resources"]
        cpus = int(resources.get("CPU", 0))
        gpus = 0 if self._settings.gpus_per_trial == 0 else int(resources.get("GPU", 0))
        problem = diagnose_node_gpus(node_id, gpus, self._probe_gpus) if gpus else None
        if problem:
            logger.warning(f"The GPUs of {hostname} are not used: {problem}.")
            self._unusable_gpu_counts[node_id] = gpus
        return Node(node_id, hostname, cpus, 0 if problem else gpus, problem)

    def _scale_up(self, resources: TrialResources, trial_count: int) -> str | None:
        """Request nodes for `trial_count` trials. Return None on success, or else the reason for failure."""
        if not self.has_autoscaler:
            return "it has no autoscaler"
        start_time = time.time()
        failure_reason = None
        if resources.count_slots(self.nodes) < trial_count:
            failure_reason = wait_for_nodes(resources, trial_count, self._settings.patience)
            self._refresh_nodes()
        self.node_wait_seconds += time.time() - start_time
        return failure_reason

    def acquire_first_node(self) -> None:
        """Ensure that one trial fits, on a GPU node if the autoscaler can start one."""
        if self.has_autoscaler and self._settings.gpus_per_trial is None and not self.gpus:
            failure_reason = self._scale_up(TrialResources(cpus=1, gpus=1), 1)
            if failure_reason:
                logger.warning(f"Training on CPUs, because no GPU node is available: {failure_reason}.")
        self.reserve_resources(1)

    def reserve_resources(
        self, trial_count: int, is_large: bool = False, is_data_parallel: bool = True
    ) -> TrialResources:
        """Scale the cluster up for `trial_count` concurrent trials, or as far as it can go, and keep those nodes.

        Args:
            trial_count: The requested number of concurrent trials.
            is_large: Whether a trial gets a whole GPU by default.
            is_data_parallel: Whether `workers_per_trial` applies; otherwise a trial has one worker.

        Returns:
            The resources of each trial.

        Raises:
            TextsrError: If not even one trial fits.
        """
        settings = self._settings if is_data_parallel else self._settings.edited(workers_per_trial=1)
        requested_count = min(trial_count, settings.most_concurrent or trial_count)
        failure_reason = self._scale_up(compute_trial_resources(settings, self.nodes, is_large), requested_count)
        resources = compute_trial_resources(settings, self.nodes, is_large)  # new nodes can change the defaults
        if slot_count := resources.count_slots(self.nodes):
            if self.has_autoscaler:
                self._node_hold.set_capacity(resources, min(requested_count, slot_count), self.nodes)
            return resources
        gpu_problems = [node.gpu_problem for node in self.nodes if node.gpu_problem]
        if resources.gpus and gpu_problems:
            failure_reason = f"PyTorch cannot use its GPUs: {gpu_problems[0]}"
        node_sizes = ", ".join(sorted({f"{node.cpus} CPU and {node.gpus} GPU" for node in self.nodes}))
        raise TextsrError(f"A trial needs {resources}. The cluster's nodes have {node_sizes}, and {failure_reason}.")

    def count_trial_slots(self, resources: TrialResources) -> int:
        """Return the number of trials with `resources` to run now. A running study polls this method.

        Under an autoscaler the count includes the reserved slots on lost nodes. The trials that wait for those slots
        are the demand that makes the autoscaler replace the nodes.

        Raises:
            TextsrError: If no trial has fitted on the live nodes for longer than the `patience` setting.
        """
        slot_count = resources.count_slots(self.nodes)
        timeout_seconds = self._settings.patience
        if slot_count:
            self._no_slots_since = None
        elif self._no_slots_since is None:
            logger.warning(
                f"No remaining node can run a trial ({resources}); waiting up to {timeout_seconds:g} s for one."
            )
            self._no_slots_since = time.time()
        elif time.time() > self._no_slots_since + timeout_seconds:
            raise TextsrError(
                f"The lost nodes were not replaced within cluster.patience, {timeout_seconds:g} s. "
                "The same command resumes."
            )
        return max(slot_count, self._node_hold.trial_count)

    def check_node_access(self, store: TrialStore, paths: list[Path]) -> None:
        """Check that every other node with a CPU can read `store` and has all of `paths`.

        Raises:
            TextsrError: If `store` is not writable here, or a node lacks the store, a path or textsr itself.
        """
        local_node_id = ray.get_runtime_context().get_node_id()
        remote_nodes = [node for node in self.nodes if node.id != local_node_id and node.cpus]
        marker_name = f".marker-{secrets.token_hex(4)}"
        try:
            store.write_file(marker_name, b"")
        except OSError as error:
            raise TextsrError(f"Cannot write to {store.root}: {error}") from error
        try:
            results = {
                node: submit_task(_find_access_problem, store, marker_name, paths, cpus=0, node_id=node.id)
                for node in remote_nodes
            }
            for node, result in results.items():
                if problem := result.get():
                    raise TextsrError(f"The node {node.name} {problem}.")
        except WorkerCrashError:
            pass  # a node was lost during the check, which a search tolerates
        except ray.exceptions.RayError as error:
            last_line = str(error).splitlines()[-1]
            raise TextsrError(f"A node cannot run textsr; is it installed there? {last_line}") from error
        finally:
            store.remove_file(marker_name)

    def close(self) -> None:
        """Release all reservations, so that the autoscaler can scale down."""
        for reservation in self._unusable_gpu_reservations:
            remove_placement_group(reservation)
        self._node_hold.release_nodes()
