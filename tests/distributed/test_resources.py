import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from textsr.distributed.resources import Node, TrialResources, compute_trial_resources
from textsr.distributed.settings import ClusterSettings
from textsr.training import device


def create_nodes(*cpu_and_gpu_counts):
    return [Node(str(index), f"node {index}", *counts) for index, counts in enumerate(cpu_and_gpu_counts)]


MIXED_NODES = create_nodes((32, 0), (8, 1), (8, 1))
SINGLE_GPU_NODES = create_nodes(*[(8, 1)] * 8)


@pytest.mark.parametrize(("is_large", "cpus", "gpus"), [(False, 2, 0.25), (True, 8, 1)])
def test_only_a_large_trial_gets_a_whole_gpu(is_large, cpus, gpus):
    assert compute_trial_resources(ClusterSettings(), MIXED_NODES, is_large) == TrialResources(cpus, gpus)


@pytest.mark.parametrize(
    ("nodes", "settings", "is_large", "expected"),
    [
        pytest.param(MIXED_NODES, {}, False, 8, id="small trials share GPUs"),
        pytest.param(MIXED_NODES, {}, True, 2, id="large trials do not"),
        pytest.param(MIXED_NODES, {"gpus_per_trial": 0}, True, 48, id="CPU trials use every node"),
        pytest.param(SINGLE_GPU_NODES, {"gpus_per_trial": 2}, True, 0, id="a worker cannot span nodes"),
        pytest.param(SINGLE_GPU_NODES, {"workers_per_trial": 2}, True, 4, id="a trial can span nodes"),
        pytest.param(SINGLE_GPU_NODES, {"gpus_per_trial": 0.4}, False, 16, id="a fraction cannot span GPUs"),
    ],
)
def test_slot_count(nodes, settings, is_large, expected):
    assert compute_trial_resources(ClusterSettings(**settings), nodes, is_large).count_slots(nodes) == expected


@given(st.none() | st.floats(0.01, 3), st.integers(2, 4), st.booleans())
def test_data_parallel_workers_get_whole_gpus(gpus_per_trial, worker_count, is_large):
    settings = ClusterSettings(gpus_per_trial=gpus_per_trial, workers_per_trial=worker_count)
    assert compute_trial_resources(settings, create_nodes((16, 4)), is_large).gpus in (1, 2, 3)


@given(
    st.lists(st.tuples(st.integers(0, 16), st.integers(0, 2)), max_size=6),
    st.builds(TrialResources, st.integers(1, 4), st.sampled_from([0, 0.25, 1]), st.integers(1, 3)),
    st.integers(0, 12),
)
def test_selected_nodes_are_sufficient_and_the_last_is_necessary(node_sizes, resources, trial_count):
    nodes = create_nodes(*node_sizes)
    selected_nodes = resources.select_nodes(nodes, trial_count)
    assert resources.count_slots(selected_nodes) >= min(trial_count, resources.count_slots(nodes))
    assert not selected_nodes or resources.count_slots(selected_nodes[:-1]) < trial_count


@pytest.fixture
def memory_limits(monkeypatch):
    """Simulate a CUDA device, and record the memory fractions that are set on it."""
    limits = []
    monkeypatch.setattr(device, "get_default_device", lambda: torch.device("cuda", 0))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda fraction, _: limits.append(fraction))
    return limits


@pytest.mark.parametrize(("gpu_fraction", "expected_type"), [(0, "cpu"), (0.25, "cuda"), (1, "cuda")])
def test_trial_uses_a_gpu_only_if_it_reserved_one(memory_limits, gpu_fraction, expected_type):
    assert device.acquire_device(gpu_fraction).type == expected_type


@pytest.mark.parametrize(("gpu_fraction", "expected_limits"), [(0, []), (0.25, [0.225]), (1, [1])])
def test_gpu_memory_is_limited_to_the_reserved_fraction(memory_limits, gpu_fraction, expected_limits):
    device.acquire_device(gpu_fraction)
    assert memory_limits == pytest.approx(expected_limits)
