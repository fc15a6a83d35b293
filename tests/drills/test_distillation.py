"""`textsr distil` from start to end."""

import numpy as np
import pytest
import torch
from support import SENTENCE, recognize_text, render_text_image, run_textsr

from textsr import load
from textsr.export.onnx_editing import read_model_settings, read_weights
from textsr.export.onnx_export import export_network
from textsr.reader.loading import BUNDLED_ENHANCERS

pytestmark = pytest.mark.drill


def export_bold_enhancer():
    """Return the fast model with a bias that makes its strokes thicker."""
    fast_bytes = BUNDLED_ENHANCERS["fast"].read_bytes()
    weights = read_weights(fast_bytes)
    weights["network.tail.0.bias"] -= 3
    state_dict = {name: torch.from_numpy(values) for name, values in weights.items()}
    return export_network(read_model_settings(fast_bytes, "fast"), state_dict, "bold")


def test_student_output_approaches_the_teacher_output(tiny_dataset, tmp_path):
    directory, teacher_path, config_path = tmp_path / "workspace", tmp_path / "bold.onnx", tmp_path / "data.toml"
    teacher_path.write_bytes(export_bold_enhancer())
    config_path.write_text("[data]\nscale = 2\n")
    run_textsr("search/combine.py", tiny_dataset, "--out", directory, "--engine", "tesserocr")
    options = ["--student", "shipped-fast", "--out", directory, "--steps", 40, "--config", config_path]
    run_textsr("distil", teacher_path, *options)
    student = load(directory / "distilled.onnx")
    expected_image = load(teacher_path)(render_text_image()).astype(int)
    initial_error, final_error = (
        np.abs(model(render_text_image()) - expected_image).mean() for model in (load("fast"), student)
    )
    assert final_error < 0.7 * initial_error
    assert recognize_text(student(render_text_image())) == SENTENCE
