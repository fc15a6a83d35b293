"""New classes, frozen layers and weight averaging, on small random networks."""

import pytest
import torch
from torch.nn import functional as F

from textsr.data.synthetic.charset import CLASSES
from textsr.export.line_network_onnx import export_line_network, import_line_network
from textsr.export.weight_averaging import average_line_networks
from textsr.models.line_network import LineNetwork
from textsr.models.line_network_tuning import SplitLineNetwork, add_classes, find_base_character
from textsr.ocr.line_network.model_io import INPUT_HEIGHT_PX
from textsr.training.moving_average import MovingAverage

SMALL_CLASSES = ["", " ", "a", "r"]


def create_network(seed=0, depth=4):
    torch.manual_seed(seed)
    return LineNetwork(len(SMALL_CLASSES), 2, channels=2, dimension=8, depth=depth).eval()


def export_network(network, classes=SMALL_CLASSES):
    return export_line_network(network, classes, ["", "en"], is_quantized=False)


@pytest.mark.parametrize(
    ("character", "expected"),
    [
        ("ǎ", "a"),
        ("ꝛ", "r"),
        ("ﬅ", "s"),
        ("⸗", "-"),
        ("ϐ", "β"),
        ("ẞ", "ß"),
        ("˘", None),
        ("\u0364", None),
        ("中", None),
    ],
)
def test_base_character(character, expected):
    assert find_base_character(character, CLASSES) == expected


def test_new_classes_start_below_their_base_characters():
    network = create_network()
    sequence = torch.randn(1, 5, 8)
    initial_logits = network.classify_frames(sequence)
    assert add_classes(network, SMALL_CLASSES, "中aꝛ") == [*SMALL_CLASSES, "中", "ꝛ"]
    logits = network.classify_frames(sequence)
    torch.testing.assert_close(logits[..., :4], initial_logits)
    torch.testing.assert_close(logits[..., 4], initial_logits[..., 2:].mean(2) - 2)
    torch.testing.assert_close(logits[..., 5], initial_logits[..., 3] - 2)


@pytest.mark.parametrize("trainable_fraction", [0.01, 0.25, 0.5, 0.625, 0.75, 0.875, 1])
def test_split_network_equals_the_network_and_trains_exactly_its_trainable_layers(trainable_fraction):
    network, images = create_network(), torch.randn(2, 1, INPUT_HEIGHT_PX, 64)
    expected, _ = network(F.pad(images, (0, 24)), torch.tensor([1, 1]), torch.tensor([8, 8]))
    split_network = SplitLineNetwork(network, trainable_fraction, language_index=1)
    split_network.trainable_layers.requires_grad_(True)
    features = split_network.run_frozen_layers(images)
    logits = split_network.compute_logits(features)
    torch.testing.assert_close(logits, expected[:, :16])
    assert not features.requires_grad
    logits.sum().backward()
    assert {it for it in network.parameters() if it.grad is not None} == {*split_network.trainable_layers.parameters()}


def test_average_of_exported_networks_has_the_mean_weights():
    models = [export_network(create_network(seed)) for seed in range(3)]
    states = [import_line_network(model)[0].state_dict() for model in models]
    average, *_ = import_line_network(average_line_networks(models))
    for name, parameter in average.named_parameters():
        torch.testing.assert_close(parameter, sum(state[name] for state in states) / 3, atol=5e-3, rtol=0)  # int8


def test_networks_with_different_classes_or_sizes_have_no_average():
    model = export_network(create_network())
    assert average_line_networks([model, export_network(create_network(), ["", " ", "a", "b"])]) is None
    assert average_line_networks([model, export_network(create_network(depth=2))]) is None


def test_moving_average_over_all_steps_is_the_mean():
    module = torch.nn.Linear(1, 1, bias=False)
    average = MovingAverage(module, window_fraction=1)
    for step, value in enumerate([1.0, 2.0, 6.0]):
        torch.nn.init.constant_(module.weight, value)
        average.update_averages(step)
    with average.use_averages():
        assert module.weight.item() == pytest.approx(3)
    assert module.weight.item() == 6
