"""Every use of Ray's private interfaces and undocumented behavior.

These were written for Ray 2.61, which the requirements pin. Check each of them when upgrading Ray.
"""

import ctypes
import json
import logging
import os
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import ray
from platformdirs import user_cache_path
from ray._private import ray_constants
from ray.autoscaler.v2.sdk import get_cluster_status
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.experimental.internal_kv import _internal_kv_get
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from textsr.utils.files import write_atomically

logger = logging.getLogger(__name__)

# Mangled C++ names of ray::rpc::DrainServerCallExecutor() and ray::rpc::ResetServerCallExecutor().
_DRAIN_EXECUTOR_SYMBOL = "_ZN3ray3rpc23DrainServerCallExecutorEv"
_RESET_EXECUTOR_SYMBOL = "_ZN3ray3rpc23ResetServerCallExecutorEv"
_MAX_ERROR_LENGTH = 200  # characters
_JOB_COPY_DIRECTORY = "working_dir_files"  # the parent of the copies that `ray job submit --working-dir` makes


def create_head_environment() -> dict[str, str]:
    """Return the environment variables of a head that listens only on loopback and contacts no other host."""
    # A head probes cloud metadata addresses unless this file is in its home directory.
    home_directory: Path = user_cache_path("textsr") / "ray-home"
    write_atomically(home_directory / "ray_bootstrap_config.yaml", "{}\n")
    return {
        "HOME": str(home_directory),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "RAY_worker_niceness": "0",  # at Ray's default niceness, any other process would starve the workers
    }


def restrict_to_loopback() -> None:
    """Make a head that this process starts listen only on loopback.

    Ray reads the public environment variable on import, before it is known whether a cluster will be joined.
    """
    ray_constants.ENABLE_RAY_CLUSTER = False


def _find_agent_processes() -> list[psutil.Process]:
    raylets = [child for child in psutil.Process().children() if child.name() == "raylet"]
    children = (child for raylet in raylets for child in raylet.children())
    return [child for child in children if "agent" in " ".join(child.cmdline()[:3]).lower()]


@contextmanager
def run_agent_watchdog() -> Iterator[None]:
    """Kill the agents of the embedded Ray if this process dies inside the block.

    The agents would otherwise outlive a killed driver by a minute. The watchdog is a shell that blocks on a pipe from
    this process, and kills them at end of file.
    """
    agent_ids = [str(agent.pid) for agent in _find_agent_processes()]
    watchdog = subprocess.Popen(
        ["sh", "-c", 'read _; kill -9 "$@"', "sh", *agent_ids],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    with watchdog:
        try:
            yield
        finally:
            watchdog.kill()


def shutdown_ray() -> None:
    """Shut Ray down without a race condition that can crash the driver.

    While Ray destroys the driver, it posts the reply to each open request to an executor thread, and frees the reply's
    memory without joining that thread. On a loaded machine the thread runs late, and the process dies of a silent
    segmentation fault. So the executor is drained first, and reset afterwards for the next `ray.init`.
    """
    core_library = ctypes.CDLL(ray._raylet.__file__)
    if not (hasattr(core_library, _DRAIN_EXECUTOR_SYMBOL) and hasattr(core_library, _RESET_EXECUTOR_SYMBOL)):
        ray.shutdown()
        return
    core_library[_DRAIN_EXECUTOR_SYMBOL]()
    try:
        ray.shutdown()
    finally:
        core_library[_RESET_EXECUTOR_SYMBOL]()


def limit_out_of_memory_retries(retry_count: int) -> None:
    """Retry a task that Ray's memory monitor kills at most `retry_count` times. Call this before `ray.init`.

    Such kills do not count against a task's `max_retries`, and by default they are retried without limit.
    """
    os.environ.setdefault("RAY_task_oom_retries", str(retry_count))


@contextmanager
def redirect_raylet_errors() -> Iterator[None]:
    """Log the first line of each error that Ray publishes inside the block, such as the death of a worker or a node.

    Ray prints them to standard output even without `log_to_driver`, where they would corrupt a command's results.
    """

    def log_error(data: dict[str, Any], ignore_prefix: bool) -> None:
        for message in data["lines"]:
            logger.warning("Ray: %s", textwrap.shorten(message.partition("\n")[0], _MAX_ERROR_LENGTH))

    worker_module: Any = ray._private.worker
    print_to_stdstream, worker_module.print_to_stdstream = worker_module.print_to_stdstream, log_error
    try:
        yield
    finally:
        worker_module.print_to_stdstream = print_to_stdstream


def create_fail_fast_affinity(node_id: str) -> NodeAffinitySchedulingStrategy:
    """Return a strategy that runs a task on `node_id` now, or else fails it with `TaskUnschedulableError`."""
    return NodeAffinitySchedulingStrategy(node_id, soft=False, _fail_on_unavailable=True)


class AutoscalerStatus(NamedTuple):
    """The progress of the autoscaler's node launches."""

    starting_count: int  # nodes that are being launched or set up
    failure: str | None  # the cause of the latest failed launch


def _get_autoscaler_v1_status() -> AutoscalerStatus:
    # Autoscaler v1 publishes its status only as the JSON that `ray status` formats.
    status = json.loads(_internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS) or "{}")
    report = status.get("autoscaler_report", {})
    starting_count = len(report.get("pending_nodes", ())) + sum(report.get("pending_launches", {}).values())
    failures = [f"the setup of {address} failed" for address, _ in report.get("failed_nodes", ())]
    return AutoscalerStatus(starting_count, failures[-1] if failures else None)


def get_autoscaler_status(since_time: float) -> AutoscalerStatus:
    """Return the autoscaler's status. Under autoscaler v2, failures before the Unix time `since_time` are ignored."""
    if not is_autoscaler_v2(fetch_from_server=True):
        return _get_autoscaler_v1_status()
    status = get_cluster_status(ray.get_runtime_context().gcs_address)
    starting_count = len(status.pending_nodes) + sum(launch.count for launch in status.pending_launches)
    failures = [launch.details for launch in status.failed_launches if (launch.failed_ts_s or 0) >= since_time]
    return AutoscalerStatus(starting_count, failures[-1] if failures else None)


def create_torch_trainer(*arguments: Any, **options: Any) -> Any:
    """Return `TorchTrainer(*arguments, **options)`, modified to request nodes only through its placement group.

    Ray Train also registers each run with a detached coordinator. If the run is killed, that request keeps its nodes
    for 200 s, and adds to the request of the run that replaces it. The coordinator also overwrites every
    `request_resources` call on the cluster from then on.
    """
    # Imported here, because Ray Train imports PyTorch and pandas.
    from ray.train.torch import TorchTrainer
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy

    class UncoordinatedScalingPolicy(FixedScalingPolicy):
        def _skip_request(self) -> None:
            """Send nothing to the coordinator."""

        _send_resource_request = _maybe_send_resource_request = _cancel_resource_request = _skip_request

    trainer: Any = TorchTrainer(*arguments, **options)
    run_controller = trainer._initialize_and_run_controller
    override = {"scaling_policy": UncoordinatedScalingPolicy(trainer.scaling_config)}
    trainer._initialize_and_run_controller = lambda **controller_options: run_controller(
        **controller_options | override
    )
    return trainer


def resolve_persistent_path(path: Path) -> Path:
    """Return a location for `path` that outlives a Ray job.

    A job that is submitted with `--working-dir` runs in a copy that Ray may delete. In such a job, a relative `path`
    is resolved against `TEXTSR_HOME`, or else `~/textsr`. Otherwise `path` is returned unchanged.
    """
    if _JOB_COPY_DIRECTORY in Path.cwd().parts:
        return Path(os.environ.get("TEXTSR_HOME") or Path.home() / "textsr") / path
    return path
