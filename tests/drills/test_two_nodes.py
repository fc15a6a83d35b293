"""Two real Ray nodes, a real MLflow server and an S3 server, all on loopback."""

import os
import subprocess
import sys
import time
import urllib.request

import psutil
import pytest
from heads import find_free_port, kill_process_tree, run_fixed_cluster, set_loopback_environment
from moto.server import ThreadedMotoServer
from support import assert_trials_complete, load_summary, start_textsr, wait_for_exit, wait_until

from textsr.workspace.trial_store import TrialStore
from textsr.workspace.workspace import Workspace

pytestmark = pytest.mark.drill

OUTAGE_SECONDS = 60
TRIAL_COUNT = 3  # the last one starts during the outage
STEP_COUNT = 40


class MlflowServer:
    def __init__(self, directory):
        self.directory = directory
        self.port = find_free_port()
        self.uri = f"http://127.0.0.1:{self.port}"

    def start_process(self):
        command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(self.port)]
        command += ["--backend-store-uri", f"sqlite:///{self.directory}/server.db"]
        command += ["--artifacts-destination", self.directory]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(self.is_healthy)

    def is_healthy(self):
        try:
            return urllib.request.urlopen(f"{self.uri}/health", timeout=5).status == 200
        except OSError:
            return False

    def kill_process(self):
        kill_process_tree(self.process)
        self.process.wait()


@pytest.fixture
def mlflow_server(tmp_path):
    server = MlflowServer(tmp_path)
    server.start_process()
    yield server
    server.kill_process()


@pytest.fixture
def bucket_uri():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"127.0.0.1:{server.get_host_and_port()[1]}"
    urllib.request.urlopen(urllib.request.Request(f"http://{endpoint}/checkpoints", method="PUT")).close()
    yield f"s3://checkpoints/textsr?scheme=http&endpoint_override={endpoint}&region=us-east-1"
    server.stop()


@pytest.fixture
def ray_cluster(tmp_path, monkeypatch):
    (tmp_path / "nodes").mkdir()
    set_loopback_environment(
        monkeypatch, AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="a", NODE_RECORD_DIRECTORY=tmp_path / "nodes"
    )
    with run_fixed_cluster({"num_cpus": 1}, {"num_cpus": 1}) as cluster:
        yield cluster


def test_search_survives_a_lost_node_during_an_mlflow_outage(
    tiny_dataset, tmp_path, mlflow_server, bucket_uri, ray_cluster
):
    output_directory, config_path = tmp_path / "ws", tmp_path / "drill.toml"
    config_path.write_text(
        f'most_cost = 600000\n[cluster]\nstorage = "{bucket_uri}"\ncheckpoint_seconds = 0.3\n'
        '[space]\nstarts = ["fast"]\n'
    )
    options = ["--out", output_directory, "--trials", TRIAL_COUNT, "--steps", STEP_COUNT, "--config", config_path]
    options += ["--address", ray_cluster.address, "--engine", "faulty_engines:NodeRecordingEngine"]
    process = start_textsr("search/tune_ocr.py", tiny_dataset, *options, env={"MLFLOW_TRACKING_URI": mlflow_server.uri})

    (worker_node,) = ray_cluster.worker_nodes

    def is_worker_training():
        records = Workspace(output_directory).trial_store.load_records()
        return any(record.steps and record.devices[0].startswith(worker_node.node_id[-8:]) for record in records)

    wait_until(is_worker_training, process, timeout_seconds=400)
    mlflow_server.kill_process()
    outage_end_time = time.monotonic() + OUTAGE_SECONDS
    ray_cluster.remove_node(worker_node, allow_graceful=False)
    ray_cluster.add_node(num_cpus=1)
    time.sleep(max(0, outage_end_time - time.monotonic()))
    mlflow_server.start_process()
    output = wait_for_exit(process)

    assert "MLflow is not accepting runs" in output
    assert_trials_complete(output_directory, TRIAL_COUNT, mlflow_server.uri)
    trials = load_summary(output_directory)["trials"]
    assert {trial["steps"] for trial in trials} == {STEP_COUNT}
    assert any(len(set(trial["devices"])) == 2 for trial in trials)
    assert len(list((tmp_path / "nodes").iterdir())) >= 2
    assert (
        len(TrialStore(bucket_uri).get_substore(Workspace(output_directory).manifest.id).load_records()) == TRIAL_COUNT
    )
