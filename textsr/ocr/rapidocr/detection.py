"""RapidOCR's DBNet, the network behind text detection."""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels
from textsr.layout.detection import DEFAULT_X_HEIGHT_PX, Detector, Network, detect_text
from textsr.ocr.rapidocr.model_io import INPUT_NAME, read_pretrained_model, to_input_tensor
from textsr.utils.onnx_session import create_session


@cache
def _get_shared_network(thread_count: int) -> Network:
    session = create_session(read_pretrained_model("det"), "RapidOCR's detector", thread_count)

    def run_network(tile: Pixels) -> NDArray[np.float32]:
        return np.asarray(session.run(None, {INPUT_NAME: to_input_tensor(tile)})[0][0, 0])

    return run_network


def get_shared_detector(thread_count: int, x_height_px: float = DEFAULT_X_HEIGHT_PX) -> Detector:
    """Return a thread-safe detector that uses `thread_count` threads for each image, and scales it to `x_height_px`."""
    return partial(detect_text, _get_shared_network(thread_count), x_height_px=x_height_px)
