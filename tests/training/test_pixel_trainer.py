import gc
import weakref
from functools import cache
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from safetensors.torch import load, save, save_file
from support import generate_prose, render_text_image

from textsr.data.training_pairs import TrainingPair
from textsr.errors import DivergenceError, TextsrError
from textsr.imaging.transforms import rescale_image
from textsr.models.settings import Compact, ModelSettings, UNet
from textsr.models.super_resolution import SuperResolutionModel
from textsr.models.vgg import HUB_REPOSITORY, Vgg19Features, resolve_vgg19_weights
from textsr.studies import presets
from textsr.training import device
from textsr.training.batch import Batch
from textsr.training.optimizers import ScheduledOptimizer
from textsr.training.patch_batches import PatchBatches
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import GanSettings, LossSettings, TrainingDuration, TrainSettings

CPU = torch.device("cpu")
FAITHFUL_SETTINGS = TrainSettings(model=ModelSettings(network=Compact(width=16, blocks=1)))
CLEAN_SETTINGS = TrainSettings(
    model=ModelSettings(network=UNet(widths=(8, 8, 8)), scale=4, target="clean"),
    loss=LossSettings(pixel="cross_entropy"),
)
RESUME_CASES = {
    "muon": CLEAN_SETTINGS.edited(rendered={"share": 0.5, "pixels": 4096}, loss={"recogniser": 0.05}),
    "sgd": presets.zhang("sqrt").edited(model={"network": {"layers": 4, "width": 8}}),
    "gan": presets.gan_variants(4)["narrow-recogniser"].edited(gan={"begins": 0.25}, patches={"batch": 2}),
}


@cache
def render_pairs(pair_count=6, line_count=1):
    pairs = []
    for seed in range(pair_count):
        text = generate_prose(seed, line_count, 3)
        hr_image = rescale_image(render_text_image(text, 9), 4)
        pairs.append(TrainingPair(rescale_image(hr_image, 0.25), hr_image, text if line_count == 1 else None, hr_image))
    return pairs


def create_trainer(settings, steps, language_file=None):
    return PixelTrainer(
        settings, TrainingDuration(steps=steps), render_pairs(), device=CPU, language_file=language_file
    )


@pytest.fixture(scope="module")
def vgg19_path(tmp_path_factory):
    """Random weights in the layout of the published file."""
    path = tmp_path_factory.mktemp("vgg19") / "model.safetensors"
    save_file(Vgg19Features().state_dict(), path)
    return path


@pytest.mark.parametrize("settings", [FAITHFUL_SETTINGS, presets.zhang("none")], ids=["compact", "vdsr"])
def test_patches_are_aligned_with_their_targets(settings):
    model = SuperResolutionModel(settings.model)
    batch = PatchBatches(render_pairs(), model, settings, CPU, 0).get_batch(3)
    upscaled = batch.inputs if model.network_scale == 1 else model.bicubic(batch.inputs)
    aligned_error, shifted_error = (
        ((upscaled.roll(shift, 3) - batch.target).abs() * batch.edge_map.sign()).mean() for shift in (0, 1)
    )
    assert aligned_error < 0.6 * shifted_error


def test_patch_count_matches_the_vdsr_paper():
    lr_image, settings = np.zeros((14, 50), np.uint8), presets.zhang("none")
    pair = TrainingPair(lr_image, rescale_image(lr_image, 2))
    assert len(PatchBatches([pair], SuperResolutionModel(settings.model), settings, CPU, 0)) == 6 * 17


@pytest.mark.parametrize("progress", [0, 0.3, 0.9])
def test_adaptive_clip_bounds_the_update_at_every_learning_rate(progress):
    layer = torch.nn.Linear(4, 4, bias=False)
    torch.nn.init.zeros_(layer.weight)
    optimizer = ScheduledOptimizer(layer, presets.zhang("none").optimiser, CPU)
    optimizer.apply_schedule(progress)
    optimizer.minimize_loss(1e6 * layer.weight.sum())
    assert layer.weight.norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [FAITHFUL_SETTINGS, CLEAN_SETTINGS, CLEAN_SETTINGS.edited(rendered={"share": 1, "pixels": 4096, "lines": 1})],
    ids=["faithful", "clean", "synthetic"],
)
def test_training_reduces_the_loss(settings):
    trainer = create_trainer(settings.edited(optimiser={"rate": 5e-3}), 60)
    initial_loss, _, final_loss = (trainer.train_until(progress) for progress in (0.1, 0.7, 1))
    assert final_loss < 0.8 * initial_loss


@pytest.mark.parametrize("case", RESUME_CASES)
def test_resumed_run_equals_uninterrupted_run(case, english):
    uninterrupted, resumed = (create_trainer(RESUME_CASES[case], 8, english) for _ in range(2))
    uninterrupted.train_until(0.5)
    checkpoint = save(uninterrupted.state_dict())
    uninterrupted.train_until(1)
    resumed.load_state_dict(load(checkpoint))
    resumed.train_until(1)
    expected, actual = uninterrupted.state_dict(), resumed.state_dict()
    assert [key for key in expected if not torch.equal(expected[key], actual[key])] == ["clock"]


def test_divergence_raises_an_error():
    trainer = create_trainer(FAITHFUL_SETTINGS.edited(optimiser={"rate": 1e12, "kind": "adam"}), 20)
    with pytest.raises(DivergenceError):
        trainer.train_until(1)


def test_default_gan_settings_download_vgg19(monkeypatch, vgg19_path):
    requested_repositories = []

    def download_file(repository, filename):
        requested_repositories.append(repository)
        return str(vgg19_path)

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    gan_settings = GanSettings(begins=0, narrowing=32)
    trainer = create_trainer(FAITHFUL_SETTINGS.edited(gan=gan_settings, patches={"batch": 2, "size": (8, 16)}), 1)
    assert requested_repositories == [HUB_REPOSITORY]
    assert np.isfinite(trainer.train_until(1))


def test_failed_vgg19_download_suggests_alternatives(monkeypatch):
    def fail_download(repository, filename):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", fail_download)
    with pytest.raises(TextsrError, match="--vgg19"):
        resolve_vgg19_weights(None)


def test_vgg19_rejects_other_weights(tmp_path):
    save_file({"features.0.weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(TextsrError, match="does not contain VGG19"):
        resolve_vgg19_weights(tmp_path / "other.safetensors")


@pytest.mark.drill
def test_full_size_gan_trains_in_both_phases(vgg19_path):
    settings = presets.document_gan(vgg19=vgg19_path).edited(patches={"batch": 2}, gan={"begins": 0.5})
    trainer = PixelTrainer(settings, TrainingDuration(steps=2), render_pairs(2, line_count=6), device=CPU)
    assert trainer.get_batch().target.shape == (2, 3, 224, 224)
    states = [trainer.state_dict()]
    for progress in (0.5, 1):
        assert np.isfinite(trainer.train_until(progress))
        states.append(trainer.state_dict())

    def detect_changes(key):
        return [not torch.equal(states[step][key], states[step + 1][key]) for step in (0, 1)]

    assert detect_changes("model/network.head.0.weight") == [True, True]
    assert detect_changes("discriminator/layers.0.weight") == [False, True]
    assert states[0]["discriminator/layers.11.weight"].shape == (1024, 512, 7, 7)


@pytest.mark.parametrize("case", RESUME_CASES)
def test_closed_trainer_is_freed_without_the_garbage_collector(english, case):
    with device.disable_garbage_collection():
        trainer = create_trainer(RESUME_CASES[case], 2, english)
        trainer.train_until(1)
        trainer.close()
        references = weakref.ref(trainer), weakref.ref(next(trainer.model.parameters()))
        del trainer
        assert [reference() is None for reference in references] == [True, True]


def test_garbage_collector_is_disabled_only_during_a_cuda_graph_capture(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock())
    collector_states = []
    graph_step, batch = device.CudaGraphStep(), Batch(*torch.zeros(3, 1, 1, 2, 2))
    for _ in range(5):  # three warm-up steps, the capture, and a replay
        graph_step(lambda batch: collector_states.append(gc.isenabled()), batch)
    assert collector_states == [True, True, True, False]
    assert gc.isenabled()
