import os
import subprocess
import sys

import pytest

SCRIPT_HEADER = """
import time
import ray
from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import *
"""
CANCEL_SCRIPT = """
with connect_cluster(ClusterSettings(cpus=1)):
    for _ in range(20):
        completing_tasks = [submit_task(int).reference for _ in range(200)]
        ray.wait(completing_tasks)
        cancel_tasks(completing_tasks)
    long_tasks = [submit_task(time.sleep, 600, isolated=True).reference for _ in range(3)]
    cancel_tasks(long_tasks, force=True)
    ended_tasks, _ = ray.wait(long_tasks, num_returns=3, timeout=60)
    print(len(ended_tasks))
"""
OUT_OF_MEMORY_SCRIPT = """
with connect_cluster(ClusterSettings(cpus=1)):
    for isolated in (False, True):
        result = submit_task(time.sleep, 600, isolated=isolated)
        assert ray.wait([result.reference], timeout=120)[0], "the task is still being retried"
        try:
            result.get()
        except WorkerCrashError as error:
            print(error)
"""


def run_driver(script, **environment):
    """Run `script` in a new process, which has its own Ray configuration and may abort, and return its output lines."""
    command = [sys.executable, "-c", SCRIPT_HEADER + script]
    driver = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert driver.returncode == 0, driver.stderr
    return driver.stdout.splitlines()


def test_cancel_tasks_handles_completing_running_and_queued_tasks():
    assert run_driver(CANCEL_SCRIPT) == ["3"]


@pytest.mark.drill
def test_task_that_the_memory_monitor_kills_raises_a_crash_error():
    """At this threshold, Ray kills every task."""
    assert run_driver(OUT_OF_MEMORY_SCRIPT, RAY_memory_usage_threshold="0.001") == ["its node ran out of memory"] * 2
