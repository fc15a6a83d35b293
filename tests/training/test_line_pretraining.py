"""The synthetic line renderer, and pretraining and exporting a small `LineNetwork` with it."""

from random import Random

import numpy as np
import pytest
import torch
from fontTools.ttLib import TTFont
from support import FONT_PATHS, generate_prose

from textsr.data.synthetic.charset import CLASSES, GLYPHS, LANGUAGES, SPACE_CLASS
from textsr.data.synthetic.lines.assets import build_assets
from textsr.data.synthetic.lines.atlas import TrainingFont
from textsr.data.synthetic.lines.corpus import GENRES, LineCorpus
from textsr.data.synthetic.lines.renderer import LineRenderer
from textsr.export.line_network_onnx import export_line_network, import_line_network
from textsr.models.line_network import LineNetwork, standardize_lines
from textsr.ocr.line_network.model_io import INPUT_HEIGHT_PX, POSITION_WIDTH_PX
from textsr.training.line_pretraining import LinePretrainer, sum_robustly
from textsr.utils.onnx_session import create_session

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")

WORDS = {"en": generate_prose(0, 1, 200), "de": "das ist schön fast", "la": "et sunt", "grc": "καὶ λόγος ἀρχῇ"}
TEXT_SOURCES = {
    "words": {language: (words, [1.0] * len(words.split())) for language, words in WORDS.items()},
    "prose": {},
    "fields": {},
    "code": "x = f(y[0])",
}


def load_font(name, group):
    character_map = TTFont(FONT_PATHS[name]).getBestCmap()
    coverage = "".join(glyph for glyph in GLYPHS[1:] if ord(glyph) in character_map)
    return TrainingFont(FONT_PATHS[name].read_bytes(), coverage, name, "Regular", group)


@pytest.fixture(scope="module")
def assets():
    fonts = [load_font("DejaVuSans", "common"), load_font("STIXGeneral", "blackletter")]
    return build_assets(fonts, TEXT_SOURCES, chunk_count=100, seed=0, device=torch.device("cpu"))


@pytest.fixture(scope="module")
def training_run(assets):
    torch.manual_seed(0)
    network = LineNetwork(len(CLASSES), len(LANGUAGES), channels=4, dimension=32, depth=2)
    trainer = LinePretrainer(network, LineRenderer(assets, seed=0), batch_columns=2048, seed=0)
    losses = [trainer.train_step(learning_rate=0.02).item() for _ in range(25)]
    return network.eval(), losses


def test_classes_are_unique():
    assert len(set(GLYPHS)) == len(GLYPHS)


def test_fraktur_text_has_no_long_s_at_the_end_of_a_word():
    corpus, random = LineCorpus(TEXT_SOURCES), Random(0)
    chunks = (corpus.sample_chunk(random) for _ in range(200))
    chunk = next(chunk for chunk in chunks if GENRES[chunk.genre_index] == "fraktur")
    words = "".join(CLASSES[class_id] for class_id in chunk.class_ids).split()
    assert {"das", "iſt", "ſchön"} <= set(words)
    assert "daſ" not in words


def test_rendering_is_a_function_of_the_seed(assets):
    first, second = (LineRenderer(assets, seed=3).render_batch(8, INPUT_HEIGHT_PX, 128) for _ in range(2))
    assert torch.equal(first.images, second.images)


@pytest.mark.parametrize("width", [64, 128, 512])
def test_labels_have_no_blank_and_no_space_at_either_end(assets, width):
    lines = LineRenderer(assets, seed=width).render_batch(16, INPUT_HEIGHT_PX, width)
    labels = [class_ids[:length] for class_ids, length in zip(lines.class_ids, lines.lengths, strict=True) if length]
    assert all(label.min() > 0 and SPACE_CLASS not in (label[0], label[-1]) for label in labels)


def compute_line_weights(losses, length=20):
    losses = torch.tensor(losses, requires_grad=True)
    sum_robustly(losses, torch.full_like(losses, length)).backward()
    return losses.grad.tolist()


def test_illegible_line_gets_little_weight():
    *legible_weights, illegible_weight = compute_line_weights([0.0, 1.0, 4.0, 60.0])
    assert min(legible_weights) > 0.9
    assert illegible_weight < 0.1


def test_line_with_no_text_keeps_its_weight():
    assert compute_line_weights([0.0, 30.0], length=0) == [1, 1]


def test_weights_stay_large_while_every_line_has_a_high_loss():
    assert min(compute_line_weights([110.0, 120.0, 130.0])) > 0.4


def test_training_lowers_the_loss(training_run):
    _, losses = training_run
    assert np.mean(losses[-5:]) < 0.5 * losses[0]


@pytest.mark.parametrize(("is_quantized", "tolerance"), [(False, 0.002), (True, 0.05)])
def test_exported_network_matches_pytorch(assets, training_run, is_quantized, tolerance):
    network, _ = training_run
    session = create_session(export_line_network(network, CLASSES, LANGUAGES, is_quantized), "the network", 1)
    width, language = 96, torch.tensor([1])
    images = LineRenderer(assets, seed=1).render_batch(4, INPUT_HEIGHT_PX, 256).images[:1]
    padded = standardize_lines(images, torch.tensor([width]))
    (posteriors,) = session.run(None, {"image": padded[..., :width].numpy(), "language": language.numpy()})
    with torch.no_grad():
        logits, _ = network(padded, language, torch.tensor([width // POSITION_WIDTH_PX]))
    assert posteriors == pytest.approx(logits[0, : len(posteriors)].softmax(1).numpy(), abs=tolerance)


@pytest.mark.parametrize(("is_quantized", "tolerance"), [(False, 0.002), (True, 0.05)])
def test_imported_network_matches_the_exported_one(training_run, is_quantized, tolerance):
    network, _ = training_run
    imported, classes, languages = import_line_network(export_line_network(network, CLASSES, LANGUAGES, is_quantized))
    assert (classes, languages) == (CLASSES, LANGUAGES)
    images = torch.randn(2, 1, INPUT_HEIGHT_PX, 96, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        expected, actual = (it(images, torch.tensor([0, 1]), torch.tensor([12, 12]))[0] for it in (network, imported))
    assert actual.softmax(2).numpy() == pytest.approx(expected.softmax(2).numpy(), abs=tolerance)


def test_second_round_trip_changes_no_weight_by_more_than_a_quantization_step(training_run):
    first, *_ = import_line_network(export_line_network(training_run[0], CLASSES, LANGUAGES))
    second, *_ = import_line_network(export_line_network(first, CLASSES, LANGUAGES))
    for name, expected in first.state_dict().items():
        if name.startswith("backbone"):
            assert torch.equal(second.state_dict()[name], expected)
        else:  # a channel's scale also covers sums of two weights, which rounding changes by up to one step
            assert (second.state_dict()[name] - expected).abs().max() <= expected.abs().max() / 127
