import subprocess
import sys
from pathlib import Path

import pytest

from textsr.distributed.ray_workarounds import resolve_persistent_path

# An object that an actor and a task both borrow, as in a seed grid, leaves a request open on the driver.
DRIVER_SCRIPT = """
import time
import ray
from textsr.distributed.connection import connect_cluster
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import submit_task

@ray.remote
class Borrower:
    def keep_references(self, references):
        self.references = references
        ray.get(references)

with connect_cluster(ClusterSettings(cpus=1)):
    large_object = ray.put(bytes(10**6))
    borrower = Borrower.remote()
    ray.get(borrower.keep_references.remote([large_object]))
    submit_task(len, large_object, cpus=0).get()
    time.sleep(1)
    print(ray._private.worker._global_node.get_logs_dir_path())
"""


def test_shutdown_sends_no_reply_after_the_driver_is_destroyed():
    """The driver is a subprocess, because Ray logs only the first such reply of a process."""
    driver = subprocess.run([sys.executable, "-c", DRIVER_SCRIPT], capture_output=True, text=True, check=True)
    (log_path,) = Path(driver.stdout.strip()).glob("python-core-driver-*.log")
    log_text = log_path.read_text()
    assert "Not sending reply" not in log_text[log_text.index("Core worker is destructed") :]


@pytest.mark.parametrize(
    ("working_directory", "path", "expected"),
    [
        ("runtime_resources/working_dir_files/_ray_pkg_1", "ws", "/checkout/ws"),
        ("runtime_resources/working_dir_files/_ray_pkg_1", "/data/ws", "/data/ws"),
        ("project", "ws", "ws"),
    ],
)
def test_persistent_path_is_outside_the_job_copy(tmp_path, monkeypatch, working_directory, path, expected):
    (tmp_path / working_directory).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / working_directory)
    monkeypatch.setenv("TEXTSR_HOME", "/checkout")
    assert resolve_persistent_path(Path(path)) == Path(expected)
