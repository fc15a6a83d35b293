"""Averaging the weights of exported recognizers that were fine-tuned from the same initial weights.

Such weights lie in one basin of the loss, so their mean is a model too (Wortsman et al., 2022), at the cost of one.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from textsr.export.line_network_onnx import export_line_network, import_line_network
from textsr.ocr.rapidocr.onnx_graph import RecognizerGraph


def _have_same_layout(class_lists: Sequence[list[str]], states: Sequence[Mapping[str, Any]]) -> bool:
    shapes = [{name: value.shape for name, value in state.items()} for state in states]
    return all(classes == class_lists[0] for classes in class_lists) and all(it == shapes[0] for it in shapes)


def average_line_networks(models: Sequence[bytes]) -> bytes | None:
    """Return the quantized mean of `models`, exported networks, or None if their classes or sizes differ."""
    networks, class_lists, language_lists = zip(*map(import_line_network, models), strict=True)
    states = [dict(network.named_parameters()) for network in networks]
    if not _have_same_layout(class_lists, states):
        return None
    for name, parameter in states[0].items():
        parameter.data = torch.stack([state[name].detach() for state in states]).mean(0)
    return export_line_network(networks[0], class_lists[0], language_lists[0])


def average_rapidocr_graphs(models: Sequence[bytes]) -> bytes | None:
    """Return the mean of `models`, fine-tuned RapidOCR recognizers, or None if their classes or sizes differ."""
    graphs = [RecognizerGraph(model) for model in models]
    if not _have_same_layout([graph.classes for graph in graphs], [graph.arrays for graph in graphs]):
        return None
    for name, array in graphs[0].arrays.items():
        if array.dtype == np.float32:  # the integer arrays are shapes and axes
            mean = np.mean([graph.arrays[name] for graph in graphs], 0, np.float64)
            graphs[0].arrays[name] = np.asarray(mean, np.float32)
    return graphs[0].to_bytes()
