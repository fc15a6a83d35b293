"""Creating a low-resolution image from a high-resolution one."""

import io

import numpy as np
from PIL import Image

from textsr.imaging.transforms import Pixels, rescale_image


def downscale_image(image: Pixels, factor: float, jpeg_quality: int | None = None) -> Pixels:
    """Downscale `image` by `factor`, then compress and decode it at `jpeg_quality` if that is given."""
    lr_image = rescale_image(image, 1 / factor)
    if jpeg_quality is None:
        return lr_image
    buffer = io.BytesIO()
    Image.fromarray(lr_image).save(buffer, "JPEG", quality=jpeg_quality)
    return np.asarray(Image.open(buffer))
