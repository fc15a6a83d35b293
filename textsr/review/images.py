"""The images on the review page."""

from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw

from textsr.imaging.geometry import box_to_quad, crop_line, get_image_box, get_quad_size
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import Pixels, convert_channels, encode_png, rescale_image
from textsr.review.pages import ReviewPage
from textsr.review.session import ReviewLine

_LINE_HEIGHT_PX = 96  # twice the displayed height, for dense screens
_MAX_WIDTH_PX = 4000
_CONTEXT_LINE_HEIGHTS = 3
_OUTLINE_COLOR = (37, 99, 235)
_OUTLINE_WIDTH_PX = 3


@lru_cache(maxsize=4)
def _load_page(page: ReviewPage) -> Pixels:
    return read_page(page.path, page.index).pixels


def render_line(line: ReviewLine, has_context: bool) -> bytes:
    """Return `line` as an upright PNG. With `has_context`, it is outlined among the text around it.

    It is interpolated and never enhanced, because an enhancer would draw the letters that the model expects.
    """
    pixels = _load_page(line.page)
    corners = line.correction.scale_corners(pixels) if line.correction.corners else box_to_quad(get_image_box(pixels))
    height = max(1, get_quad_size(corners)[1])
    padding_px = round(_CONTEXT_LINE_HEIGHTS * height) if has_context and line.correction.corners else 0
    crop = crop_line(pixels, corners, padding_px)
    factor = min(_LINE_HEIGHT_PX / height, _MAX_WIDTH_PX / crop.shape[1])
    crop = rescale_image(crop, factor, "lanczos")
    if not padding_px:
        return encode_png(crop)
    image, margin = Image.fromarray(convert_channels(crop, 3)), factor * padding_px
    box = margin, margin, image.width - margin, image.height - margin
    ImageDraw.Draw(image).rectangle(box, outline=_OUTLINE_COLOR, width=_OUTLINE_WIDTH_PX)
    return encode_png(np.asarray(image))
