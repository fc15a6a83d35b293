"""Operations on images as uint8 arrays: (height, width) for gray and (height, width, 3) for RGB."""

import io
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

Pixels = NDArray[np.uint8]
Layout = Literal["line", "page"]
Kernel = Literal["bicubic", "lanczos", "bilinear", "box"]

LINE_CONTEXT_PX = 4  # pixels of replicated border around an image, in synthetic training and in inference alike
_LEVELS = np.arange(256)


@dataclass(frozen=True)
class GrayscaleThresholds:
    """The thresholds of `to_high_contrast_gray`. Levels are gray levels out of 255."""

    sample_row_count: int = 512  # at most, in the test for any color
    min_chroma_levels: int = 40  # between a channel and the luminance
    cell_size_px: tuple[int, int] = (3, 16)  # the rows and columns within which one channel is chosen
    smoothing_cells: int = 3
    min_global_gradient_ratio: float = 3  # of a channel to the luminance, to replace it everywhere
    min_local_gradient_ratio: float = 1.7  # the same, to replace it in one cell
    min_gradient_levels: int = 10  # per pixel; the end of a colored panel has less
    offset_stride_px: int = 4  # of the sample that gives the offset between two channels


@dataclass(frozen=True)
class BackgroundThresholds:
    """The thresholds of `estimate_background_level`."""

    max_unsampled_area_px: int = 10_000  # a larger image is subsampled
    sample_stride_px: int = 3
    mode_radius_levels: int = 4  # of the histogram's smoothing window
    min_mode_fraction: float = 0.25  # of the pixels, within that window, for the background to be uniform
    border_weight: int = 24  # of a pixel on the image's border, where it is not


GRAYSCALE, BACKGROUND = GrayscaleThresholds(), BackgroundThresholds()


def to_gray(pixels: Pixels) -> Pixels:
    """Return the luminance of `pixels`."""
    return pixels if pixels.ndim == 2 else np.asarray(Image.fromarray(pixels).convert("L"))


def to_high_contrast_gray(pixels: Pixels) -> Pixels:
    """Return the luminance of `pixels`, or a color channel where text differs mostly in hue, as blue on black does."""
    luminance = to_gray(pixels)
    if pixels.ndim == 2:
        return luminance
    sample = np.s_[:: 1 + len(pixels) // GRAYSCALE.sample_row_count, ::2]
    if np.abs(pixels[sample] - luminance[sample][..., None].astype(np.int16)).max() < GRAYSCALE.min_chroma_levels:
        return luminance
    planes = [luminance, *(np.ascontiguousarray(pixels[..., channel]) for channel in range(3))]
    gradients = [_compute_cell_gradients(plane) for plane in planes]
    totals = [gradient.sum() for gradient in gradients]
    base_index = int(np.argmax(totals)) if max(totals) > GRAYSCALE.min_global_gradient_ratio * totals[0] else 0
    min_gradients = np.maximum(
        GRAYSCALE.min_local_gradient_ratio * gradients[base_index], GRAYSCALE.min_gradient_levels
    )
    best_indices = np.argmax(gradients, 0)
    result = planes[base_index]
    for index, plane in enumerate(planes):
        is_better = (best_indices == index) & (gradients[index] > min_gradients)
        if is_better.any():
            result = _blend_cells(result, plane, is_better, planes[base_index])
    return result


def _compute_cell_gradients(plane: Pixels) -> NDArray[np.float32]:
    """Return the mean horizontal gradient of `plane` in and around each cell."""
    import cv2

    gradients = cv2.absdiff(plane, np.concatenate([plane[:, :1], plane[:, :-1]], 1))
    grid_shape = [math.ceil(side / size) for side, size in zip(plane.shape, GRAYSCALE.cell_size_px, strict=True)]
    means = cv2.resize(gradients, grid_shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    return np.asarray(cv2.blur(means, (GRAYSCALE.smoothing_cells,) * 2), np.float32)


def _blend_cells(image: Pixels, plane: Pixels, cell_mask: NDArray[np.bool_], base: Pixels) -> Pixels:
    """Blend `plane` into `image` around `cell_mask`, offset so that its background matches that of `base`."""
    import cv2

    sample = np.s_[:: GRAYSCALE.offset_stride_px, :: GRAYSCALE.offset_stride_px]
    offset = np.median(base[sample].astype(np.int16) - plane[sample])
    shifted = np.clip(_LEVELS + offset, 0, 255).astype(np.uint8)[plane]
    dilated = cv2.dilate(255 * cell_mask.astype(np.uint8), np.ones((1, GRAYSCALE.smoothing_cells), np.uint8))
    alpha = cv2.resize(dilated, image.shape[::-1])
    terms = cv2.multiply(shifted, alpha, scale=1 / 255), cv2.multiply(image, 255 - alpha, scale=1 / 255)
    return np.asarray(cv2.add(*terms), np.uint8)


def convert_channels(pixels: Pixels, channels: int) -> Pixels:
    """Convert `pixels` to gray if `channels` is 1, and otherwise to RGB."""
    if channels == 1:
        return to_gray(pixels)
    return pixels if pixels.ndim == 3 else np.stack([pixels] * 3, axis=-1)


def resize_image(pixels: Pixels, height: int, width: int, kernel: Kernel = "bicubic") -> Pixels:
    """Resample `pixels` to `height` by `width` with `kernel`."""
    if pixels.shape[:2] == (height, width):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling[kernel.upper()]))


def rescale_image(pixels: Pixels, factor: float, kernel: Kernel = "bicubic") -> Pixels:
    """Resample `pixels` by `factor` with `kernel`, to at least one pixel a side."""
    height, width = (max(1, round(side * factor)) for side in pixels.shape[:2])
    return resize_image(pixels, height, width, kernel)


def blur_image(pixels: Pixels, sigma: float) -> Pixels:
    """Apply a Gaussian blur of `sigma` pixels to `pixels`."""
    return np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(sigma)))


def _compute_histogram(gray: Pixels) -> NDArray[np.intp]:
    """Return the approximate number of pixels of `gray` at each level."""
    stride = BACKGROUND.sample_stride_px if gray.size > BACKGROUND.max_unsampled_area_px else 1
    return np.bincount(gray[::stride, ::stride].ravel(), minlength=len(_LEVELS)) * stride**2


def _get_border_pixels(pixels: Pixels) -> Pixels:
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def estimate_background_level(gray: Pixels) -> int:
    """Return the background level of the single-channel image `gray`.

    It is the histogram's mode if the background is uniform. Otherwise, as for a caption on video, it is a median that
    favors the image's border, which is background far more often than text.
    """
    histogram, radius = _compute_histogram(gray), BACKGROUND.mode_radius_levels
    smoothed = np.convolve(histogram, np.ones(2 * radius + 1), "same")
    center = int(smoothed.argmax())
    if smoothed[center] >= BACKGROUND.min_mode_fraction * histogram.sum():
        start = max(0, center - radius)
        return start + int(histogram[start : center + radius + 1].argmax())
    border = _get_border_pixels(gray)
    cumulative = np.cumsum(histogram + BACKGROUND.border_weight * np.bincount(border, minlength=len(_LEVELS)))
    return int(np.searchsorted(cumulative, cumulative[-1] / 2))


def estimate_background_color(pixels: Pixels) -> Pixels:
    """Return the background level of each channel of `pixels`, which is a scalar for a gray image."""
    levels = [estimate_background_level(plane) for plane in np.moveaxis(np.atleast_3d(pixels), -1, 0)]
    return np.array(levels, np.uint8).reshape(pixels.shape[2:])


def compute_contrast(gray: Pixels) -> Pixels:
    """Return the absolute difference between each pixel of `gray` and its background level."""
    contrast: Pixels = np.abs(_LEVELS - estimate_background_level(gray)).astype(np.uint8)[gray]
    return contrast


def is_light_on_dark(gray: Pixels) -> bool:
    """Return whether the text in `gray` is lighter than its background.

    The test is the sign of the third moment about the background level, in which high-contrast text outweighs shading.
    """
    return bool(_compute_histogram(gray) @ (_LEVELS - estimate_background_level(gray)) ** 3 > 0)


def to_dark_on_light(pixels: Pixels) -> Pixels:
    """Invert `pixels` if its text is lighter than its background."""
    return 255 - pixels if is_light_on_dark(to_gray(pixels)) else pixels


def add_margin(pixels: Pixels, margin: int, fill: int | None = None) -> Pixels:
    """Pad `pixels` by `margin` on each side with the level `fill`, or by default with its border's median.

    The median continues the border without adding an edge, which the background level may not. Stored readers were
    scored with it, so another default would change their output.
    """
    if not margin:
        return pixels
    height, width = pixels.shape[:2]
    padded = np.empty((height + 2 * margin, width + 2 * margin, *pixels.shape[2:]), np.uint8)
    padded[:] = np.median(_get_border_pixels(pixels), axis=0).astype(np.uint8) if fill is None else fill
    padded[margin:-margin, margin:-margin] = pixels
    return padded


def encode_png(pixels: Pixels, dpi: float | None = None) -> bytes:
    """Encode `pixels` as a PNG file, with `dpi` in its metadata if that is given."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1, dpi=(dpi, dpi) if dpi else None)
    return buffer.getvalue()


def decode_png(png_bytes: bytes) -> Pixels:
    """Decode `png_bytes`, a file from `encode_png`."""
    return np.asarray(Image.open(io.BytesIO(png_bytes)))
