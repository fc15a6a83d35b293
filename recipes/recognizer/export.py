#!/usr/bin/env python
"""Export a checkpoint as ONNX with int8 matrix products. Usage: export.py CHECKPOINT OUTPUT."""

import sys
from pathlib import Path

from safetensors.torch import load_file

from textsr.data.synthetic.charset import CLASSES, LANGUAGES
from textsr.export.line_network_onnx import export_line_network
from textsr.models.line_network import LineNetwork
from textsr.utils.files import write_atomically

if __name__ == "__main__":
    network = LineNetwork.from_state_dict(load_file(sys.argv[1])).eval()
    write_atomically(Path(sys.argv[2]), export_line_network(network, CLASSES, LANGUAGES))
