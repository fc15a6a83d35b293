"""Data-parallel training on the real Ray Train."""

import hashlib
import json
import math

import pytest
import torch
from support import ROOT

from textsr.data.dataset import Dataset
from textsr.data.training_pairs import load_training_pairs
from textsr.distributed.connection import connect_cluster
from textsr.distributed.ray_train import run_train_trials
from textsr.distributed.resources import TrialResources
from textsr.distributed.settings import ClusterSettings
from textsr.distributed.tasks import ObjectHandle
from textsr.studies import presets
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import TrainingDuration
from textsr.workspace.trial_store import TrialStore

pytestmark = pytest.mark.drill


@pytest.fixture
def two_cpu_ray(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    with connect_cluster(ClusterSettings(cpus=2)):
        yield


def test_data_parallel_workers_get_different_batches_and_keep_equal_weights(tiny_dataset, tmp_path, two_cpu_ray):
    pairs = ObjectHandle.put(load_training_pairs(Dataset(tiny_dataset), 10**5))
    settings = presets.gan_variants(2)["narrow-srgan"]

    def train_and_write_hashes(trial_id, worker):
        trainer = PixelTrainer(
            settings,
            TrainingDuration(steps=8),
            pairs.get(),
            device=torch.device("cpu"),
            wrap_module=worker.wrap_module,
            rank=worker.rank,
        )
        batch = trainer.get_batch().inputs
        trainer.train_until(1)
        parameters = (*trainer.model.parameters(), *trainer.gan_loss.discriminator.parameters())
        tensors = {"batch": batch, "weights": torch.cat([parameter.detach().flatten() for parameter in parameters])}
        hashes = {name: hashlib.sha256(tensor.contiguous().numpy()).hexdigest() for name, tensor in tensors.items()}
        (tmp_path / f"rank{worker.rank}.json").write_text(json.dumps(hashes))

    resources, scratch_store = TrialResources(1, 0, worker_count=2), TrialStore(tmp_path / "ray")
    run_train_trials(train_and_write_hashes, ["ddp"], resources, lambda: 1, scratch_store, pytest.fail, math.inf)
    first_hashes, second_hashes = (json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in (0, 1))
    assert first_hashes["batch"] != second_hashes["batch"]
    assert first_hashes["weights"] == second_hashes["weights"]
