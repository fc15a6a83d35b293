"""The models that the rapidocr package installs, and their input format."""

import hashlib
import importlib.util
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from textsr.errors import TextsrError
from textsr.imaging.transforms import Pixels, convert_channels, resize_image

# Saved readers depend on these exact files, which are not part of the rapidocr package's API.
MODEL_SHA256 = {
    "det": "090f04abcd9d9a7498bc4ebf677e4cb9bdce1fe4197ddb7e529f1ef44e1ff94f",
    "rec": "6f327246b50388f3c176ae304bd95767ea6dc0c9ae92153ef8cbe210b3c14884",
}
INPUT_NAME = "x"
# The metadata entry that lists the classes between the blank and the space, one per line.
CHARACTERS_METADATA_KEY = "character"
# The height of the recognizer's input, and the input width that corresponds to one output frame.
INPUT_HEIGHT_PX, FRAME_WIDTH_PX = 48, 8
FOREIGN_LETTER_PENALTY_NATS = 2.0  # subtracted from the logits of letters that are not native to the language
_MIN_FRAME_COUNT = 2
_MIN_FRAME_LIMIT = 2400  # a line gets at most this many frames, or one for each pixel of its width if that is more


def read_pretrained_model(kind: Literal["det", "rec"]) -> bytes:
    """Return the ONNX file of the detector if `kind` is "det", or of the recognizer if it is "rec".

    Raises:
        TextsrError: No model of the rapidocr package has the hash `MODEL_SHA256[kind]`.
    """
    spec = importlib.util.find_spec("rapidocr")
    for path in Path(spec.origin).parent.glob(f"models/*_{kind}*.onnx") if spec and spec.origin else ():
        model_bytes = path.read_bytes()
        if hashlib.sha256(model_bytes).hexdigest() == MODEL_SHA256[kind]:
            return model_bytes
    raise TextsrError(
        f"The model PP-OCRv6_{kind}_small.onnx with the SHA-256 {MODEL_SHA256[kind][:16]}... is not installed; "
        "install rapidocr 3.10.1."
    )


def parse_class_list(metadata_value: str) -> list[str]:
    """Return the character of each class, from the `metadata_value` of `CHARACTERS_METADATA_KEY`."""
    return ["", *metadata_value.removesuffix("\n").split("\n"), " "]  # CTC's blank comes first


def to_input_tensor(image: Pixels) -> NDArray[np.float32]:
    """Convert `image` to the input of both networks: shape (1, 3, height, width), BGR order, range -1..1."""
    planes = np.ascontiguousarray(convert_channels(image, 3).transpose(2, 0, 1)[None, ::-1])
    scaled: NDArray[np.float32] = planes * np.float32(2 / 255) - np.float32(1)
    return scaled


def resize_line(crop: Pixels, width: float | None = None) -> Pixels:
    """Resize `crop` to the recognizer's height and to about `width`, which by default keeps the aspect ratio.

    The kernel is bilinear: the recognizer takes the ringing of sharper kernels for strokes, and loses spaces by it.
    """
    frame_count = round((width or crop.shape[1] * INPUT_HEIGHT_PX / crop.shape[0]) / FRAME_WIDTH_PX)
    frame_limit = max(_MIN_FRAME_LIMIT, crop.shape[1])
    return resize_image(
        crop, INPUT_HEIGHT_PX, FRAME_WIDTH_PX * min(max(frame_count, _MIN_FRAME_COUNT), frame_limit), "bilinear"
    )


def prepare_line_input(crop: Pixels, width: float | None = None) -> NDArray[np.float32]:
    """Return the recognizer's input tensor for `crop`, resized to `width` as `resize_line` does."""
    return to_input_tensor(resize_line(crop, width))
