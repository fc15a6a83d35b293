"""Requests to the cluster's autoscaler.

Every request is a placement group, which Ray removes when the job that created it ends, even by SIGKILL. Ray's
`request_resources` is not used: its request outlives the job, and any other caller on the cluster overwrites it.
"""

import logging
import time
from collections.abc import Sequence

import ray
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group

from textsr.distributed.ray_workarounds import get_autoscaler_status
from textsr.distributed.resources import Node, TrialResources

logger = logging.getLogger(__name__)

# Three update intervals of the autoscaler. If it has launched no node by then, it will not.
_AUTOSCALER_RESPONSE_SECONDS = 15
_STATUS_INTERVAL_SECONDS = 30
# One byte of Ray's logical memory. A node with any reserved resource is not idle, and no trial reserves this one.
_HOLD_RESOURCES = {"memory": 1.0}


def has_autoscaler() -> bool:
    """Return whether any node has the group label that Ray's cluster launcher and KubeRay set."""
    return any("ray.io/node-group" in node["Labels"] for node in ray.nodes())


def reserve_on_node(resources: dict[str, float], node_id: str) -> PlacementGroup:
    """Reserve `resources` on the node `node_id`, until the returned group is removed or the job ends."""
    group: PlacementGroup = placement_group([resources], bundle_label_selector=[{"ray.io/node-id": node_id}])
    return group


def wait_for_nodes(resources: TrialResources, trial_count: int, timeout_seconds: float) -> str | None:
    """Wait until `trial_count` trials fit on the cluster. Return None on success, or else the reason for failure.

    Each trial is a separate request, so the autoscaler satisfies as many of them as it can.
    """
    groups = [placement_group([resources.worker_resources] * resources.worker_count) for _ in range(trial_count)]
    pending_groups = [group.ready() for group in groups]
    start_time = last_launch_time = time.time()
    last_message_time = 0.0
    try:
        while True:
            _, pending_groups = ray.wait(pending_groups, num_returns=len(pending_groups), timeout=1)
            if not pending_groups:
                return None
            now, status = time.time(), get_autoscaler_status(start_time)
            if status.starting_count:
                last_launch_time = now
            if now > last_message_time + _STATUS_INTERVAL_SECONDS:
                logger.info(
                    f"Waiting for nodes, {now - start_time:.0f} s: {trial_count - len(pending_groups)} of "
                    f"{trial_count} trials have resources ({resources}); {status.starting_count} nodes are starting."
                )
                last_message_time = now
            if now > last_launch_time + _AUTOSCALER_RESPONSE_SECONDS or now > start_time + timeout_seconds:
                if status.failure:
                    return f"the autoscaler could not start a node: {status.failure}"
                if status.starting_count:
                    return f"no node started within cluster.patience, {timeout_seconds:g} s"
                return "the autoscaler has no such node type, or has reached its maximum node count"
    finally:
        for group in groups:
            remove_placement_group(group)


class NodeHold:
    """Keeps the autoscaler from terminating the nodes that a search needs, while they are idle between trials.

    Attributes:
        trial_count: The number of concurrent trials for which nodes are kept.
    """

    def __init__(self) -> None:
        self.trial_count = 0
        self._resources = TrialResources(cpus=1, gpus=0)
        self._groups_by_node_id: dict[str, PlacementGroup] = {}

    def set_capacity(self, resources: TrialResources, trial_count: int, nodes: Sequence[Node]) -> None:
        """Keep enough of the live `nodes` for `trial_count` trials with `resources`, and release the others."""
        self._resources, self.trial_count = resources, trial_count
        self.update_nodes(nodes)

    def update_nodes(self, nodes: Sequence[Node]) -> None:
        """Select the nodes to keep from the live `nodes`, so that a replacement takes over from a lost node."""
        driver_node_id = ray.get_runtime_context().get_node_id()
        # The driver's node runs in any case. Nodes that are already kept come next.
        nodes = sorted(nodes, key=lambda node: (node.id != driver_node_id, node.id not in self._groups_by_node_id))
        node_ids = {node.id for node in self._resources.select_nodes(nodes, self.trial_count)}
        for node_id in self._groups_by_node_id.keys() - node_ids:
            remove_placement_group(self._groups_by_node_id.pop(node_id))
        for node_id in node_ids - self._groups_by_node_id.keys():
            self._groups_by_node_id[node_id] = reserve_on_node(_HOLD_RESOURCES, node_id)

    def release_nodes(self) -> None:
        """Let the autoscaler terminate every node."""
        self.set_capacity(self._resources, 0, [])
