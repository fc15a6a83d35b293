"""Conversion of PIL images and arrays to upright 8-bit grayscale or color pages."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFilter, ImageOps

from textsr.errors import InvalidImageError
from textsr.imaging.transforms import Pixels, resize_image

MAX_PAGE_PIXELS = 160_000_000  # A0 at 300 dpi has 140 million
_MAX_SQUARE_PIXEL_ASPECT = 1.1
_MAX_PLAUSIBLE_DPI = 100_000
_TRANSPOSING_ORIENTATIONS = range(5, 9)  # the EXIF orientations that swap the axes

# Processing can leave a float image with samples beyond its nominal range.
_FLOAT_PEAK_PERCENTILE = 99  # of the positive samples; anything above it may be an outlier
_MAX_FLOAT_OVERSHOOT = 1.25  # the ratio of that peak to the nominal white
_MAX_UNIT_RANGE_PEAK = 2.0  # an image with no higher peak is in 0..1

# Outlined letters on a transparent background
_MIN_FILL_FRACTION = 0.1  # of the opaque pixels
_MIN_OUTLINE_FRACTION = 0.9  # of the boundary of those pixels
_MAX_OUTLINE_WIDTH_PX = 8


class Page(NamedTuple):
    pixels: Pixels
    dpi: float | None


def check_image_size(width: float, height: float) -> None:
    """Raise `InvalidImageError` if `width` times `height` exceeds `MAX_PAGE_PIXELS`."""
    if width * height > MAX_PAGE_PIXELS:
        raise InvalidImageError(
            f"{width:.0f} x {height:.0f} pixels exceeds the limit of {MAX_PAGE_PIXELS // 10**6} megapixels."
        )


def convert_array(array: object) -> Pixels:
    """Convert `array`, a uint8 image of up to four channels, to gray or RGB, or raise `InvalidImageError`."""
    if not isinstance(array, np.ndarray) or array.dtype != np.uint8:
        raise InvalidImageError("An image must be a uint8 array or a PIL image.")
    if array.ndim not in (2, 3) or not array.size or (array.ndim == 3 and array.shape[2] > 4):
        raise InvalidImageError(
            f"An image must have the shape (height, width) or (height, width, channels), not {array.shape}."
        )
    return convert_pil_image(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)).pixels


def convert_pil_image(image: Image.Image) -> Page:
    """Convert `image` to an upright page with square pixels, which is gray if its channels are equal."""
    check_image_size(*image.size)
    x_dpi, y_dpi = _get_resolution(image)
    if image.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS:
        x_dpi, y_dpi = y_dpi, x_dpi
    pixels = _to_uint8(ImageOps.exif_transpose(image))
    if pixels.ndim == 3 and (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 1] == pixels[..., 2]).all():
        pixels = np.ascontiguousarray(pixels[..., 0])
    return _make_pixels_square(pixels, x_dpi, y_dpi)


def _make_pixels_square(pixels: Pixels, x_dpi: float, y_dpi: float) -> Page:
    """Resample `pixels` to the higher of `x_dpi` and `y_dpi`. In a fax, one is twice the other."""
    if not (x_dpi and y_dpi):
        return Page(pixels, None)
    dpi = max(x_dpi, y_dpi)
    if dpi / min(x_dpi, y_dpi) > _MAX_SQUARE_PIXEL_ASPECT:
        height, width = round(pixels.shape[0] * dpi / y_dpi), round(pixels.shape[1] * dpi / x_dpi)
        check_image_size(width, height)
        pixels = resize_image(pixels, height, width)
    return Page(pixels, dpi)


def _get_resolution(image: Image.Image) -> tuple[float, float]:
    """Return the horizontal and vertical dpi that `image` states, or zeros."""
    x_dpi, y_dpi = (float(value) for value in image.info.get("dpi", (0, 0)))
    # Pillow reports 72 for a JPEG whose EXIF block has no resolution, and 1 for such a TIFF.
    is_pillow_default = (
        image.format == "JPEG" and not image.info.get("jfif_unit") and ExifTags.Base.XResolution not in image.getexif()
    )
    is_plausible = all(1 < dpi < _MAX_PLAUSIBLE_DPI for dpi in (x_dpi, y_dpi))
    return (x_dpi, y_dpi) if is_plausible and not is_pillow_default else (0, 0)


def _to_uint8(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        samples = np.nan_to_num(np.asarray(image).astype(np.float32), copy=False).clip(0, None)
        white = _estimate_float_white(samples) if image.mode == "F" else _get_integer_white(float(samples.max()))
        return np.asarray(np.round(samples.clip(max=white) * (255 / white)), np.uint8)
    if not image.has_transparency_data:
        return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    rgba = image.convert("RGBA")
    luminance, alpha = (np.asarray(band) for band in rgba.convert("LA").split())
    background = Image.new("RGBA", rgba.size, "black" if _needs_dark_background(luminance, alpha) else "white")
    return np.asarray(Image.alpha_composite(background, rgba).convert("RGB"))


def _get_integer_white(peak: float) -> float:
    """Return the maximum of the smallest bit depth that holds `peak`: 12-bit scanners write 16-bit files."""
    return float(2 ** max(8, int(peak).bit_length()) - 1)


def _estimate_float_white(samples: NDArray[np.float32]) -> float:
    """Return the value that stands for white in `samples`, which may be in 0..1 or in an integer range."""
    positive = samples[samples > 0]
    peak = float(np.percentile(positive, _FLOAT_PEAK_PERCENTILE, method="lower")) if positive.size else 0.0
    return max(peak, 1.0 if peak <= _MAX_UNIT_RANGE_PEAK else _get_integer_white(peak / _MAX_FLOAT_OVERSHOOT))


def _needs_dark_background(luminance: Pixels, alpha: Pixels) -> bool:
    """Return whether an image with `luminance` and `alpha` should be composited on black.

    Plain text gets the contrasting background. Outlined text gets the outline's shade, and a mostly opaque image its
    own.
    """
    is_opaque, is_light = alpha >= 128, luminance >= 128
    boundary = is_opaque & _dilate_mask(~is_opaque, 1)
    for has_dark_outline, fill in ((True, is_opaque & is_light), (False, is_opaque & ~is_light)):
        has_fill = boundary.any() and fill.sum() > _MIN_FILL_FRACTION * is_opaque.sum()
        is_enclosed = has_fill and (~fill[boundary]).mean() > _MIN_OUTLINE_FRACTION
        if is_enclosed and _dilate_mask(fill, _MAX_OUTLINE_WIDTH_PX)[boundary].mean() > _MIN_OUTLINE_FRACTION:
            return has_dark_outline
    opacity = alpha.mean() / 255
    is_content_light = (luminance * (alpha / np.float32(255))).mean() >= 128 * opacity
    is_mostly_transparent = opacity < 0.5
    return bool(opacity and is_content_light == is_mostly_transparent)


def _dilate_mask(mask: NDArray[np.bool_], radius_px: int) -> NDArray[np.bool_]:
    return np.asarray(Image.fromarray(mask).convert("L").filter(ImageFilter.BoxBlur(radius_px))) > 0
