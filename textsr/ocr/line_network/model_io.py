"""The recognizer's model file, its languages and its input format."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from textsr.imaging.transforms import Pixels, resize_image, to_high_contrast_gray

PRETRAINED_MODEL_PATH = Path(__file__).parent / "weights" / "recognizer.onnx"
CLASSES_METADATA_KEY, LANGUAGES_METADATA_KEY = "classes", "languages"  # each is a JSON list of strings

INPUT_HEIGHT_PX = 32
POSITION_WIDTH_PX = 8  # input columns for each position of the sequence
FRAMES_PER_POSITION = 2
MIN_DEVIATION = 0.02  # added to a line's standard deviation, so that a blank image is not amplified into noise
_MIN_WIDTH_LIMIT_PX = 10_000  # a line is widened to at most this, or to 4 times its width if that is more

# A line is trimmed to a multiple of its core band, which is its x-height or, if it has mostly capitals, their height.
_TRIMMED_HEIGHT_CORES, _UPPER_MARGIN_FRACTION = 2.2, 0.57
_MIN_CORE_FRACTION = 0.2  # of the crop's height; a thinner band is a row of dots or dashes
_MIN_TRIMMED_ASPECT_RATIO = 2  # a narrower crop has too few letters to show a band
_PROFILE_OVERSAMPLING = 4


def find_text_rows(gray_crop: Pixels) -> slice:
    """Return the rows of `gray_crop` without its excess margins, which would leave the text few of the input's pixels.

    The core band is the rows that have at least half of the greatest horizontal gradient.
    """
    height, width = gray_crop.shape
    if width <= _MIN_TRIMMED_ASPECT_RATIO * height:
        return slice(0, height)
    gradients = np.abs(np.diff(gray_crop.astype(np.float32), axis=1)).mean(1)
    positions = np.arange(_PROFILE_OVERSAMPLING * height + 1) / _PROFILE_OVERSAMPLING
    profile = np.interp(positions, np.arange(height) + 0.5, gradients - gradients.min())
    top, bottom = positions[profile >= profile.max() / 2][[0, -1]] + np.array([-0.5, 0.5]) / _PROFILE_OVERSAMPLING
    if bottom - top < _MIN_CORE_FRACTION * height:
        return slice(0, height)
    margin = (_TRIMMED_HEIGHT_CORES - 1) * (bottom - top)
    top, bottom = top - _UPPER_MARGIN_FRACTION * margin, bottom + (1 - _UPPER_MARGIN_FRACTION) * margin
    return slice(max(0, round(top)), min(height, round(bottom)))


def prepare_line_input(crop: Pixels) -> NDArray[np.float32]:
    """Return `crop` in grayscale, trimmed, resized and standardized, as (1, 1, INPUT_HEIGHT_PX, width)."""
    gray_crop = to_high_contrast_gray(crop)
    gray_crop = gray_crop[find_text_rows(gray_crop)]
    height, width = gray_crop.shape
    scaled_width = min(width * INPUT_HEIGHT_PX / height, max(_MIN_WIDTH_LIMIT_PX, 4 * width))
    input_width = POSITION_WIDTH_PX * max(1, round(scaled_width / POSITION_WIDTH_PX))
    image = resize_image(gray_crop, INPUT_HEIGHT_PX, input_width, "bilinear") / np.float32(255)
    return np.asarray((image - image.mean()) / (image.std() + MIN_DEVIATION), np.float32)[None, None]
