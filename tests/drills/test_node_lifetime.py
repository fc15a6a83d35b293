"""Which nodes Ray's real autoscaler starts and terminates for textsr. The nodes are local processes."""

import math
import subprocess
import sys
import time
from contextlib import closing

import psutil
import pytest
import ray
from heads import (
    IDLE_TIMEOUT_SECONDS,
    SLOW_LAUNCH_SECONDS,
    SlowNodeProvider,
    kill_process_tree,
    list_worker_raylets,
    run_autoscaling_head,
    set_loopback_environment,
)
from support import generate_prose, render_text_image, wait_until

from textsr.data.dataset import DatasetInfo, Sample, write_dataset
from textsr.distributed.connection import connect_cluster
from textsr.distributed.evaluator import ClusterEvaluator
from textsr.distributed.settings import ClusterSettings
from textsr.evaluation.cache import PredictionCache
from textsr.evaluation.evaluator import EvaluationContext
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings
from textsr.reader.spec import ReaderBundle
from textsr.trials.line_dataset import LineDataset

pytestmark = pytest.mark.drill

PAGE_COUNT = 400
# Reserves two nodes, is idle until a line arrives on standard input, and then runs a trial that never ends.
DRIVER_SCRIPT = """
import math, sys, time
from pathlib import Path
from ray.autoscaler.sdk import request_resources
from textsr.distributed.cluster import get_short_node_id
from textsr.distributed.connection import connect_cluster
from textsr.distributed.ray_train import run_train_trials
from textsr.distributed.settings import ClusterSettings
from textsr.workspace.trial_store import TrialStore

address, directory = sys.argv[1], Path(sys.argv[2])

def run_trial(trial_id, worker):
    (directory / f"trial-{get_short_node_id()}").touch()
    time.sleep(1000)

with connect_cluster(ClusterSettings(address=address)) as cluster:
    resources = cluster.reserve_resources(2)
    request_resources(bundles=[])  # as Ray Train, Ray Data or a second search on the cluster would
    (directory / "reserved").touch()
    input()
    count_slots = lambda: cluster.count_trial_slots(resources)
    run_train_trials(run_trial, ["endless"], resources, count_slots, TrialStore(directory / "ray"), print, math.inf)
"""


@pytest.fixture(autouse=True)
def loopback_environment(monkeypatch):
    set_loopback_environment(monkeypatch)


def test_nodes_are_kept_and_replaced_until_the_driver_is_killed(tmp_path):
    def wait_for_trial_starts(count):
        wait_until(lambda: len(list(tmp_path.glob("trial-*"))) == count, driver, 300, interval_seconds=0.5)

    with run_autoscaling_head(tmp_path, {"CPU": 1}, max_workers=4) as (address, head):
        command = [sys.executable, "-c", DRIVER_SCRIPT, address, tmp_path]
        driver = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        try:
            wait_until((tmp_path / "reserved").exists, driver, interval_seconds=0.5)
            reserved_raylets = list_worker_raylets(head)
            assert len(reserved_raylets) == 2
            time.sleep(2 * IDLE_TIMEOUT_SECONDS)
            assert list_worker_raylets(head) == reserved_raylets

            driver.stdin.write(b"\n")
            driver.stdin.flush()
            wait_for_trial_starts(1)
            assert list_worker_raylets(head) == reserved_raylets
            for raylet in reserved_raylets:
                kill_process_tree(raylet)
            wait_for_trial_starts(2)
            assert list_worker_raylets(head)
        finally:
            driver.kill()
        kill_time = time.monotonic()
        wait_until(lambda: not list_worker_raylets(head), interval_seconds=0.5)
        assert time.monotonic() - kill_time < 2 * IDLE_TIMEOUT_SECONDS


def write_page_dataset(path):
    texts = (generate_prose(index, words_per_line=2) for index in range(PAGE_COUNT))
    samples = (
        Sample(str(index), str(index), "train", encode_png(render_text_image(text, 14)), text=text)
        for index, text in enumerate(texts)
    )
    return write_dataset(path, samples, DatasetInfo(source="tiny", layout="page", scale=2, max_scored_samples=1000))


@pytest.mark.parametrize(("ocr_cpus", "expected_node_count"), [(None, 1), (2, 2)])
def test_labeling_starts_only_the_requested_nodes(ocr_cpus, expected_node_count, tmp_path, english):
    dataset = write_page_dataset(tmp_path / "pages.parquet")
    with (
        run_autoscaling_head(tmp_path, {"CPU": 1}, max_workers=4) as (address, _),
        connect_cluster(ClusterSettings(address=address, gpus_per_trial=0, ocr_cpus=ocr_cpus)) as cluster,
        closing(PredictionCache(tmp_path / "cache.db")) as cache,
    ):
        cluster.acquire_first_node()
        context = EvaluationContext(OcrSettings(engine="tesserocr"), "page", {"eng": english})
        evaluator = ClusterEvaluator(context, cache, cluster.ocr_cpus)
        line_dataset = LineDataset(dataset, evaluator, ReaderBundle.from_engine("tesserocr"))
        line_dataset.load_lines(math.inf)
        assert line_dataset.image_count == PAGE_COUNT
        assert len(ray.nodes()) == 1 + expected_node_count  # the list includes the head and terminated nodes


def test_search_waits_for_a_slow_node_under_autoscaler_v1(tmp_path):
    """`clusters/machines.yaml` selects this version."""
    with (
        run_autoscaling_head(tmp_path, {"CPU": 1}, 1, version=1, provider_class=SlowNodeProvider) as (address, _),
        connect_cluster(ClusterSettings(address=address)) as cluster,
    ):
        cluster.reserve_resources(1)
        assert cluster.cpus == 1
        assert cluster.node_wait_seconds > SLOW_LAUNCH_SECONDS
