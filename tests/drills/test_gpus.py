"""GPU scheduling by the real Ray, on nodes that declare GPUs which they do not have."""

import os
from contextlib import closing, contextmanager

import psutil
import pytest
import ray
from heads import run_fixed_cluster, set_loopback_environment
from ray.util.placement_group import remove_placement_group
from support import run_textsr, wait_until

from textsr.distributed.autoscaling import reserve_on_node
from textsr.distributed.cluster import Cluster
from textsr.distributed.gpu_probe import diagnose_node_gpus
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import submit_task
from textsr.errors import TextsrError

pytestmark = pytest.mark.drill


@pytest.fixture(scope="module")
def shared_cluster():
    with pytest.MonkeyPatch.context() as monkeypatch:
        set_loopback_environment(monkeypatch)
        with run_fixed_cluster({"num_cpus": 2, "num_gpus": 2}, {"num_cpus": 2, "num_gpus": 2}) as cluster:
            ray.init(cluster.address)
            yield cluster


@pytest.fixture
def ray_cluster(shared_cluster):
    """The shared cluster, after the previous test's GPUs have been freed."""
    wait_until(lambda: ray.available_resources().get("GPU") == 4)
    return shared_cluster


@contextmanager
def occupy_gpus(node_id, gpu_count):
    """Reserve the first `gpu_count` GPUs of a node, as another job would."""
    reservation = reserve_on_node({"GPU": gpu_count}, node_id)
    assert reservation.wait(60)
    try:
        yield
    finally:
        remove_placement_group(reservation)


def test_workers_get_distinct_usable_gpus(ray_cluster):
    usable_node_id = ray_cluster.head_node.node_id

    def probe_gpus():
        return None if ray.get_runtime_context().get_node_id() == usable_node_id else "too old"

    @ray.remote
    class Worker:
        def get_node_and_gpu(self):
            return ray.get_runtime_context().get_node_id(), *ray.get_gpu_ids()

    with closing(Cluster(ClusterSettings(workers_per_trial=2), probe_gpus)) as cluster:
        resources = cluster.reserve_resources(1)
        assert cluster.gpus == 2
        assert cluster.count_trial_slots(resources) == 1
        wait_until(lambda: ray.available_resources()["GPU"] == 2)
        workers = [Worker.options(num_cpus=resources.cpus, num_gpus=resources.gpus).remote() for _ in range(2)]
        assignments = ray.get([worker.get_node_and_gpu.remote() for worker in workers])
        assert sorted(assignments) == [(usable_node_id, 0), (usable_node_id, 1)]
        for worker in workers:
            ray.kill(worker)


@pytest.mark.parametrize(("occupied_count", "expected_gpu_ids"), [(1, "[1]"), (2, "[]")])
def test_probe_gets_no_gpu_that_another_job_reserved(ray_cluster, occupied_count, expected_gpu_ids):
    node_id = ray_cluster.head_node.node_id
    with occupy_gpus(node_id, occupied_count):
        assert diagnose_node_gpus(node_id, 2, lambda: str(ray.get_gpu_ids())) == expected_gpu_ids


@pytest.mark.parametrize(("gpu_count", "is_usable"), [(1, False), (2, True)])
def test_full_gpu_disables_a_node_only_if_it_has_no_other(ray_cluster, gpu_count, is_usable):
    problem = diagnose_node_gpus(ray_cluster.head_node.node_id, gpu_count, lambda: "CUDA error: out of memory")
    assert (problem is None) == is_usable


def test_gpu_task_is_retried_after_a_crash(ray_cluster, tmp_path):
    def crash_once():
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return "retried"

    assert submit_task(crash_once, gpus=1).get() == "retried"


def test_gpu_task_exits_its_process(ray_cluster):
    """A process that stayed alive would keep the device's memory."""
    process_id = submit_task(lambda: psutil.Process().pid, gpus=0.25).get()
    wait_until(lambda: not psutil.pid_exists(process_id), timeout_seconds=20)


def test_trial_larger_than_any_node_is_rejected(ray_cluster):
    with pytest.raises(TextsrError, match="needs 3 CPU and 3 GPU on one node"):
        Cluster(ClusterSettings(gpus_per_trial=3), lambda: None).reserve_resources(1)


def test_check_falls_back_to_cpus_if_gpus_are_unusable(ray_cluster, tmp_path):
    result = run_textsr("check", "--address", ray_cluster.address, "--out", tmp_path / "ws")
    assert "finds no CUDA device" in result.stderr
    assert "4 CPUs and 0 GPUs" in result.stdout
    assert "trained on cpu" in result.stdout
    assert "The cluster is ready" in result.stdout


def test_check_fails_if_required_gpus_are_unusable(ray_cluster, tmp_path):
    config_path = tmp_path / "gpu.toml"
    config_path.write_text("[cluster]\ngpus_per_trial = 1\n")
    options = ["--address", ray_cluster.address, "--out", tmp_path / "ws", "--config", config_path]
    assert "PyTorch cannot use its GPUs" in run_textsr("check", *options, expected_exit_code=1).stderr
