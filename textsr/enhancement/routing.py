"""The per-image decisions and processing around an enhancer's graph. Scoring and every interface use them.

The steps are `choose_route`, `prepare_network_input`, the network, `downscale_output` and `postprocess_output`.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from textsr.enhancement.metadata import EnhancerMetadata
from textsr.enhancement.regions import find_binarization_losses, find_nonblank_regions, find_small_print, invert_panels
from textsr.errors import InvalidImageError
from textsr.imaging.geometry import Box
from textsr.imaging.text_statistics import TextStatistics, measure_text, merge_dots
from textsr.imaging.transforms import (
    Layout,
    Pixels,
    add_margin,
    compute_contrast,
    convert_channels,
    estimate_background_level,
    rescale_image,
    resize_image,
    to_dark_on_light,
    to_gray,
    to_high_contrast_gray,
)

LayoutChoice = Literal["auto", "line", "page"]
ScaleChoice = Literal["auto", 2, 4]
NetworkChoice = Literal["auto", "on", "off"]

MAX_OUTPUT_PIXELS = 500_000_000


@dataclass(frozen=True)
class RoutingThresholds:
    """The thresholds of this module. A name ends in its unit; levels are gray levels out of 255."""

    # Pairs of an x-height in pixels and the scale for text below it. From the last x-height up, text is large. A line
    # is cheap to enhance and often lies on a picture, so its limits are higher.
    line_scales: tuple[tuple[int, int], ...] = ((9, 4), (13, 3), (24, 2))
    page_scales: tuple[tuple[int, int], ...] = ((7, 4), (11, 3), (14, 2))
    fallback_scale: int = 2  # for a full-size page with no text found, or if a higher scale would exceed the limit
    min_full_page_area_px: int = 1_000_000  # on a smaller image, text may be too small to be found

    # A clean, full-size page that reads as well without the network
    min_legible_x_height_px: int = 11
    max_sharp_edge_px: float = 1.6  # a sharp scan has 1 to 1.5

    # Large, blurred text
    min_blurred_edge_px: float = 2.6
    min_blurred_edge_x_heights: float = 0.125
    downscale_factors: tuple[int, int] = (2, 4)  # the second is for text of at least the first times the large size

    # Regions of a page that is otherwise kept
    max_small_print_page_area_px: int = 4_000_000  # on a larger page even small print is large enough
    small_print_scales: tuple[int, int] = (3, 2)  # below and from `min_full_page_area_px`
    region_context_px: int = 16

    # A line on a plain background, as opposed to a photograph
    line_padding_px: int = 4  # so that the network takes no stroke for the crop's border
    min_plain_background_fraction: float = 0.35  # of the pixels
    min_white_level: int = 225
    white_tolerance_levels: int = 6  # a white background may be noisy, but a darker one must be exactly flat

    def get_scales(self, layout: Layout) -> dict[int, int]:
        """Return the scale below each x-height, for `layout`."""
        return dict(self.line_scales if layout == "line" else self.page_scales)


THRESHOLDS = RoutingThresholds()


@dataclass(frozen=True)
class Route:
    """How one image is enhanced."""

    layout: Layout
    scale: int  # of the result; 1 for text that is large already
    downscale_factor: int = 1  # large text is first downscaled to a size that the networks were trained on
    skips_network: bool = False  # the network does not run; at a scale above 1, Lanczos interpolation does
    regions: tuple[Box, ...] = ()  # if there are any, the network's output replaces only these
    padding_px: int = 0  # of background around the network's input
    x_height: float = 0  # in pixels; 0 if no text was found
    dot_pitch: int = 0  # in pixels, for dot-matrix print, whose dots are merged first


def choose_route(
    pixels: Pixels,
    model_scale: int,
    layout: LayoutChoice = "auto",
    scale: ScaleChoice = "auto",
    skips_clean_pages: bool = False,
    network: NetworkChoice = "auto",
    *,
    has_white_background: bool = False,
) -> Route:
    """Measure the text in `pixels` and decide how to enhance it.

    Args:
        pixels: The input image.
        model_scale: The network's scale, which an automatic choice does not exceed.
        layout: Overrides the measured layout.
        scale: Overrides the scale that the text's size calls for.
        skips_clean_pages: Whether a clean page of legible text bypasses the network.
        network: Forces the network on or off.
        has_white_background: Whether the network outputs black text on white, which regions and padding require.

    Raises:
        InvalidImageError: The result would exceed `MAX_OUTPUT_PIXELS`.
    """
    text = measure_text(pixels)
    if layout != "auto":
        text = replace(text, layout=layout)
    if scale == "auto":
        route = _route_by_text_size(text, _get_area(pixels), model_scale, skips_clean_pages)
    else:
        route = Route(text.layout, scale)
    if network == "on":
        route = replace(route, skips_network=False)
    elif network == "off":
        route = replace(route, skips_network=True, downscale_factor=1)
    elif route.skips_network and has_white_background:
        route = _route_by_regions(pixels, text) or route
    may_pad = has_white_background and route.layout == "line" and route.downscale_factor == 1
    if may_pad and _has_plain_background(to_high_contrast_gray(pixels)):
        route = replace(route, padding_px=THRESHOLDS.line_padding_px)
    check_output_size(pixels, route.scale)
    return replace(route, x_height=text.x_height, dot_pitch=text.dot_pitch)


def check_output_size(pixels: Pixels, scale: int) -> None:
    """Raise `InvalidImageError` if `pixels` upscaled by `scale` would exceed `MAX_OUTPUT_PIXELS`."""
    if _get_area(pixels) * scale**2 > MAX_OUTPUT_PIXELS:
        raise InvalidImageError(
            f"Upscaled {scale}x, it would exceed the limit of {MAX_OUTPUT_PIXELS // 10**6} megapixels."
        )


def _get_area(pixels: Pixels) -> int:
    return int(pixels.shape[0] * pixels.shape[1])


def _route_by_text_size(text: TextStatistics, area_px: int, model_scale: int, skips_clean_pages: bool) -> Route:
    scales = THRESHOLDS.get_scales(text.layout)
    unchanged = Route(text.layout, 1, skips_network=True)
    if text.dot_pitch:
        return Route(text.layout, 1, _choose_downscale_factor(text))
    if text.x_height >= max(scales):
        is_sharp = text.edge_width < max(
            THRESHOLDS.min_blurred_edge_px, THRESHOLDS.min_blurred_edge_x_heights * text.x_height
        )
        return unchanged if is_sharp else Route(text.layout, 1, _choose_downscale_factor(text))
    is_full_size = area_px >= THRESHOLDS.min_full_page_area_px
    is_legible = text.x_height >= THRESHOLDS.min_legible_x_height_px and text.edge_width < THRESHOLDS.max_sharp_edge_px
    if skips_clean_pages and text.layout == "page" and text.is_clean and is_legible and is_full_size:
        return unchanged
    scale = next(scale for max_x_height, scale in scales.items() if text.x_height < max_x_height)
    if (not text.x_height and is_full_size) or area_px * scale**2 > MAX_OUTPUT_PIXELS:
        scale = THRESHOLDS.fallback_scale
    return Route(text.layout, min(scale, model_scale))


def _choose_downscale_factor(text: TextStatistics) -> int:
    relative_size = text.x_height / max(THRESHOLDS.get_scales(text.layout))
    smaller_factor, larger_factor = THRESHOLDS.downscale_factors
    if relative_size < 1:
        return 1
    return smaller_factor if relative_size < smaller_factor else larger_factor


def _route_by_regions(pixels: Pixels, text: TextStatistics) -> Route | None:
    """Return a route that enhances only the regions of `pixels` that need it, or None if there are none."""
    area_px = _get_area(pixels)
    losses = find_binarization_losses(pixels, text.x_height)
    may_have_small_print = text.layout == "page" and area_px < THRESHOLDS.max_small_print_page_area_px
    if may_have_small_print and (small_print := find_small_print(pixels, text.x_height)):
        small_page_scale, full_page_scale = THRESHOLDS.small_print_scales
        scale = small_page_scale if area_px < THRESHOLDS.min_full_page_area_px else full_page_scale
        return Route(text.layout, scale, regions=(*losses, *small_print))
    return Route(text.layout, 1, _choose_downscale_factor(text), regions=tuple(losses)) if losses else None


def _has_plain_background(gray: Pixels) -> bool:
    """Return whether `gray` has a uniform background. A photograph has none to extend, and has non-text marks."""
    is_white = estimate_background_level(gray) >= THRESHOLDS.min_white_level
    tolerance = THRESHOLDS.white_tolerance_levels if is_white else 0
    return bool(np.mean(compute_contrast(gray) <= tolerance) >= THRESHOLDS.min_plain_background_fraction)


def prepare_network_input(pixels: Pixels, route: Route, metadata: EnhancerMetadata) -> Pixels:
    """Preprocess `pixels` for the network that `metadata` describes, as `route` specifies."""
    image = to_high_contrast_gray(pixels) if metadata.channels == 1 else convert_channels(pixels, 3)
    if route.layout == "page" and route.x_height and metadata.polarity == "dark_on_light" and metadata.channels == 1:
        image = invert_panels(image, route.x_height)
    if route.dot_pitch:
        image = merge_dots(image, route.dot_pitch)
    if route.padding_px:
        return add_margin(image, route.padding_px, estimate_background_level(to_gray(image)))
    return rescale_image(image, 1 / route.downscale_factor)


def select_network_regions(image: Pixels, route: Route, metadata: EnhancerMetadata) -> list[Box] | None:
    """Return the boxes of `image`, a network input, that need the network, or None for all of it.

    A blank background would come out white anyway.
    """
    if metadata.polarity != "dark_on_light" or image.ndim == 3 or route.layout == "line":
        return None
    if not route.regions:
        return find_nonblank_regions(image)
    height, width = image.shape
    boxes = np.array(route.regions) // route.downscale_factor + THRESHOLDS.region_context_px * np.array([-1, -1, 1, 1])
    return [(left, top, right, bottom) for left, top, right, bottom in boxes.clip(0, [width, height] * 2).tolist()]


def get_downscale_factor(route: Route, metadata: EnhancerMetadata) -> int:
    """Return the integer factor by which the output at `metadata.scale` exceeds the size that `route` needs."""
    return max(1, metadata.scale // (route.scale * route.downscale_factor))


def downscale_output(network_output: Pixels, factor: int) -> Pixels:
    """Downscale `network_output` by the integer `factor` with a box filter."""
    return np.asarray(Image.fromarray(network_output).reduce(factor)) if factor > 1 else network_output


def get_output_margin(route: Route, metadata: EnhancerMetadata) -> int:
    """Return the result's margin in pixels. A page gets none, so that boxes and PDF text layers still fit it."""
    return metadata.margin if route.layout == "line" else 0


def postprocess_output(network_output: Pixels, pixels: Pixels, route: Route, metadata: EnhancerMetadata) -> Pixels:
    """Postprocess `network_output` into the image that an engine reads.

    Args:
        network_output: The result of `downscale_output`, or `pixels` itself if `route` skips the network.
        pixels: The enhancer's input.
        route: The route of `pixels`.
        metadata: The network's metadata.
    """
    is_on_white = metadata.polarity == "dark_on_light" and not route.skips_network
    height, width = (side * route.scale for side in pixels.shape[:2])
    if is_on_white:
        if padding_px := route.padding_px * metadata.scale // get_downscale_factor(route, metadata):
            network_output = network_output[padding_px:-padding_px, padding_px:-padding_px]
        image = _merge_with_input(
            _resize_output(to_gray(network_output), height, width), to_high_contrast_gray(pixels), route, metadata
        )
    else:
        image = resize_image(network_output, height, width, "lanczos")
    if metadata.normalizes_line_polarity and route.layout == "line":
        image = to_dark_on_light(image)
    return add_margin(image, get_output_margin(route, metadata), 255 if is_on_white else None)


def _resize_output(network_output: Pixels, height: int, width: int) -> Pixels:
    if len(network_output) <= height:
        return resize_image(network_output, height, width, "lanczos")
    import cv2  # several times as fast as Pillow

    return np.asarray(cv2.resize(network_output, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)


def _merge_with_input(network_output: Pixels, gray: Pixels, route: Route, metadata: EnhancerMetadata) -> Pixels:
    """Add to `network_output` the parts of `gray` that it should not have erased, or that lie outside the regions."""
    from textsr.enhancement.postprocessing import mix_with_noisy_input, restore_foreground  # imports cv2

    is_page = route.layout == "page"
    if route.x_height and not route.dot_pitch and (is_page or _has_plain_background(gray)):
        network_output = restore_foreground(network_output, gray, route.x_height, is_page=is_page)
        if is_page and metadata.noisy_page_input_weight and route.scale > 1:
            network_output = mix_with_noisy_input(network_output, gray, metadata.noisy_page_input_weight)
    if not route.regions:
        return network_output
    gray = to_dark_on_light(gray)
    whitening_table = np.minimum(np.arange(256) * 255 // max(1, estimate_background_level(gray)), 255).astype(np.uint8)
    image = rescale_image(whitening_table[gray], route.scale, "lanczos").copy()
    for box in route.regions:
        left, top, right, bottom = (coordinate * route.scale for coordinate in box)
        image[top:bottom, left:right] = network_output[top:bottom, left:right]
    return image
