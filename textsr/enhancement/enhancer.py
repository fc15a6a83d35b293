"""Running an exported enhancer on images of any size."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self, get_args, overload

import numpy as np
from PIL import Image

from textsr.enhancement import routing
from textsr.enhancement.metadata import INPUT_NAME, EnhancerMetadata
from textsr.enhancement.routing import LayoutChoice, NetworkChoice, Route, ScaleChoice
from textsr.errors import TextsrError
from textsr.imaging.conversion import convert_array, convert_pil_image
from textsr.imaging.geometry import Box
from textsr.imaging.tiling import apply_in_tiles
from textsr.imaging.transforms import Pixels
from textsr.utils.onnx_session import create_session

_MIN_TILE_PX, _MAX_TILE_PX = 192, 704  # the side of an input tile, without its overlap
_TILE_ALIGNMENT_PX = 4  # so that a network's downsampled levels line up between tiles
_MAX_TILE_MULTIPLY_ADDS = 800_000 * _MAX_TILE_PX**2  # a costlier model gets smaller tiles, which bounds its memory


class Enhancer:
    """A super-resolution network with its routing, tiling and postprocessing. It is safe to share between threads."""

    def __init__(
        self,
        model_bytes: bytes,
        source: str = "The model",
        *,
        thread_count: int = 0,
        use_gpu: bool = True,
        tile_size_px: int | None = None,
    ) -> None:
        """Load an enhancer.

        Args:
            model_bytes: An ONNX file that textsr exported.
            source: Its name in error messages.
            thread_count: The number of threads for one image; 0 means every core.
            use_gpu: Whether to use ONNX Runtime's CUDA provider if it is available.
            tile_size_px: The side of a tile in input pixels. By default it depends on the model's cost.

        Raises:
            TextsrError: `model_bytes` is not such a file.
        """
        self._session = create_session(model_bytes, source, thread_count, use_gpu)
        self.metadata = EnhancerMetadata.from_onnx_properties(self._session.get_modelmeta().custom_metadata_map, source)
        cost_limited_px = math.isqrt(_MAX_TILE_MULTIPLY_ADDS // max(1, self.metadata.cost))
        tile_px = tile_size_px or min(max(cost_limited_px, _MIN_TILE_PX), _MAX_TILE_PX)
        self._tile_px = tile_px // _TILE_ALIGNMENT_PX * _TILE_ALIGNMENT_PX

    @classmethod
    def from_file(cls, path: Path, *, thread_count: int = 0, tile_size_px: int | None = None) -> Self:
        """Load the enhancer at `path`, with the constructor's `thread_count` and `tile_size_px`."""
        return cls(path.read_bytes(), str(path), thread_count=thread_count, tile_size_px=tile_size_px)

    @overload
    def __call__(
        self, image: Image.Image, layout: LayoutChoice = ..., scale: ScaleChoice = ..., network: NetworkChoice = ...
    ) -> Image.Image: ...
    @overload
    def __call__(
        self, image: Pixels, layout: LayoutChoice = ..., scale: ScaleChoice = ..., network: NetworkChoice = ...
    ) -> Pixels: ...

    def __call__(
        self,
        image: Pixels | Image.Image,
        layout: LayoutChoice = "auto",
        scale: ScaleChoice = "auto",
        network: NetworkChoice = "auto",
    ) -> Pixels | Image.Image:
        """Enhance an image for OCR.

        Args:
            image: A uint8 array or a PIL image.
            layout: "line" or "page" overrides the measured layout.
            scale: 2 or 4 overrides the scale that the text's size calls for.
            network: "on" always runs the network, and "off" interpolates instead.

        Returns:
            An image of the same type as `image`.

        Raises:
            TextsrError: `image` or an option is invalid, or the result would be too large.
        """
        pixels, dpi = convert_pil_image(image) if isinstance(image, Image.Image) else (convert_array(image), None)
        route = self.choose_route(pixels, layout, scale, network)
        enhanced = self.apply_route(pixels, route)
        if not isinstance(image, Image.Image):
            return enhanced if enhanced.flags.writeable else enhanced.copy()
        result = Image.fromarray(enhanced)
        if dpi:
            result.info["dpi"] = (dpi * route.scale,) * 2
        return result

    def choose_route(
        self,
        pixels: Pixels,
        layout: LayoutChoice = "auto",
        scale: ScaleChoice = "auto",
        network: NetworkChoice = "auto",
    ) -> Route:
        """Decide how to enhance `pixels`. `layout`, `scale` and `network` are as for calling the enhancer."""
        options = ("layout", layout, LayoutChoice), ("scale", scale, ScaleChoice), ("network", network, NetworkChoice)
        for name, value, choices in options:
            if value not in get_args(choices):
                raise TextsrError(f"{name} must be one of {', '.join(map(repr, get_args(choices)))}, not {value!r}.")
        metadata = self.metadata
        is_on_white = metadata.polarity == "dark_on_light"
        route = routing.choose_route(
            pixels, metadata.scale, layout, scale, metadata.skips_clean_pages, network, has_white_background=is_on_white
        )
        if metadata.lanczos_scale and scale == "auto":
            routing.check_output_size(pixels, metadata.lanczos_scale)
            return Route(route.layout, metadata.lanczos_scale, skips_network=True)
        return route

    def apply_route(self, pixels: Pixels, route: Route) -> Pixels:
        """Enhance `pixels` as `route` specifies."""
        if route.skips_network:
            return routing.postprocess_output(pixels, pixels, route, self.metadata)
        image = routing.prepare_network_input(pixels, route, self.metadata)
        regions = routing.select_network_regions(image, route, self.metadata)
        network_output = self.run_network(image, routing.get_downscale_factor(route, self.metadata), regions)
        return routing.postprocess_output(network_output, pixels, route, self.metadata)

    def run_network(self, pixels: Pixels, downscale_factor: int = 1, regions: Sequence[Box] | None = None) -> Pixels:
        """Return the graph's own output for `pixels`, downscaled by `downscale_factor`.

        If `regions` is given, the network runs only on those boxes, and the rest of the output is white.
        """
        if regions is None:
            return self._run_network(pixels, downscale_factor)
        scale = self.metadata.scale // downscale_factor
        output = np.full((len(pixels) * scale, pixels.shape[1] * scale, *pixels.shape[2:]), 255, np.uint8)
        for left, top, right, bottom in regions:
            if left < right and top < bottom:
                target = output[top * scale : bottom * scale, left * scale : right * scale]
                np.minimum(target, self._run_network(pixels[top:bottom, left:right], downscale_factor), out=target)
        return output

    def _run_network(self, pixels: Pixels, downscale_factor: int) -> Pixels:
        return apply_in_tiles(
            lambda tile: routing.downscale_output(self._session.run(None, {INPUT_NAME: tile})[0], downscale_factor),
            pixels,
            tile_px=self._tile_px,
            overlap_px=self.metadata.receptive_radius,
            alignment_px=_TILE_ALIGNMENT_PX,
            scale=self.metadata.scale // downscale_factor,
        )
