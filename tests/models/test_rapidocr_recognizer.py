import numpy as np
import torch
from support import render_text_image

from textsr.models.rapidocr_recognizer import RapidOcrRecognizer
from textsr.ocr.rapidocr.model_io import prepare_line_input
from textsr.ocr.rapidocr.onnx_graph import load_pretrained_graph
from textsr.utils.onnx_session import create_session


def test_module_output_matches_onnx_runtime():
    graph, line = load_pretrained_graph("eng"), prepare_line_input(render_text_image("Total 42"))
    (expected,) = create_session(graph.to_bytes(), "test", 1).run(None, {"x": line})
    probabilities = RapidOcrRecognizer(graph, 1)(torch.from_numpy(line)).softmax(-1).numpy()
    assert np.abs(probabilities - expected).max() < 1e-3
