"""Real Ray clusters on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from ray._private import ray_constants
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)
from ray.cluster_utils import Cluster
from support import ROOT, wait_until

from textsr.distributed.ray_workarounds import create_head_environment, shutdown_ray

IDLE_TIMEOUT_SECONDS = 15
SLOW_LAUNCH_SECONDS = 25


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def set_loopback_environment(monkeypatch, **extra_variables):
    """Make every Ray node that the test starts listen only on loopback, and find the test modules."""
    test_variables = {"PYTHONPATH": ROOT / "tests", "RAY_enable_metrics_collection": 0}
    for name, value in (create_head_environment() | test_variables | extra_variables).items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", False)


def kill_process_tree(root_process):
    for process in [*root_process.children(recursive=True), root_process]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def list_worker_raylets(head):
    """Return the raylet of each worker node that the autoscaler of `head` is running."""
    raylets = set()
    for process in head.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.name() == "raylet" and process.ppid() != head.pid and process.status() != psutil.STATUS_ZOMBIE:
                raylets.add(process)
    return raylets


@contextmanager
def run_fixed_cluster(head_resources, *worker_resources):
    """Run a cluster without an autoscaler. Each argument is a dict of one node's `num_cpus` and `num_gpus`."""
    cluster = Cluster(initialize_head=True, head_node_args={**head_resources, "include_dashboard": False})
    try:
        for resources in worker_resources:
            cluster.add_node(**resources)
        yield cluster
    finally:
        shutdown_ray()
        cluster.shutdown()


class SlowNodeProvider(FakeMultiNodeProvider):
    """Takes SLOW_LAUNCH_SECONDS to launch a node."""

    def create_node_with_resources_and_labels(self, *arguments):
        time.sleep(SLOW_LAUNCH_SECONDS)
        super().create_node_with_resources_and_labels(*arguments)


def create_autoscaling_config(address, worker_resources, max_workers, provider_class):
    # The provider is "external", because Ray's wheel lacks the file of defaults for its built-in fake provider.
    provider = {"type": "external", "module": f"{provider_class.__module__}.{provider_class.__name__}"}
    provider |= {"gcs_address": address, "head_node_id": FAKE_HEAD_NODE_ID}
    provider_flags = ["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"]
    command_stages = ["initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"]
    return {
        "cluster_name": "drill",
        "provider": provider | dict.fromkeys(provider_flags, True),
        "max_workers": max_workers,
        "idle_timeout_minutes": IDLE_TIMEOUT_SECONDS / 60,
        "upscaling_speed": 8,
        "head_node_type": FAKE_HEAD_NODE_TYPE,
        "available_node_types": {
            FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker_resources, "node_config": {}, "min_workers": 0, "max_workers": max_workers},
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{stage}_commands": [] for stage in command_stages},
    }


@contextmanager
def run_autoscaling_head(directory, worker_resources, max_workers, version=2, provider_class=FakeMultiNodeProvider):
    """Run a head without CPUs under Ray's autoscaler of the given `version`, whose nodes are local processes.

    Yields the head's address and its process. The config and the log are written to `directory`.
    """
    port = find_free_port()
    address = f"127.0.0.1:{port}"
    config_path, log_path = directory / "autoscaling.yaml", directory / "head.log"
    config_path.write_text(
        json.dumps(create_autoscaling_config(address, worker_resources, max_workers, provider_class))
    )
    launcher_environment = {  # as `ray up` sets it
        "RAY_enable_autoscaler_v2": str(int(version == 2)),
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID,
        "RAY_NODE_TYPE_NAME": FAKE_HEAD_NODE_TYPE,
    }
    fake_provider_environment = {"RAY_FAKE_CLUSTER": "1", "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
    fake_provider_environment["AUTOSCALER_UPDATE_INTERVAL_S"] = "2"
    command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--include-dashboard=false"]
    command += ["--num-cpus=0", f"--port={port}", "--min-worker-port=0", "--max-worker-port=0"]
    with log_path.open("w") as log_file:
        head = psutil.Popen(
            [*command, f"--autoscaling-config={config_path}"],
            env=os.environ | launcher_environment | fake_provider_environment,
            stdout=log_file,
            stderr=subprocess.STDOUT,
        )
    try:
        wait_until(lambda: "--block" in log_path.read_text() or head.poll() is not None)
        assert head.poll() is None, log_path.read_text()
        yield address, head
    finally:
        kill_process_tree(head)
