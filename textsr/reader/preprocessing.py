"""Preprocessing an image for an engine, and mapping coordinates back to the original image."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from textsr.enhancement.routing import get_output_margin
from textsr.imaging.geometry import Quad
from textsr.imaging.transforms import Layout, Pixels, add_margin, resize_image, to_dark_on_light
from textsr.reader.spec import EnhancerSpec, PreprocessorSpec, ResizeSpec

if TYPE_CHECKING:
    from textsr.enhancement.enhancer import Enhancer


@dataclass(frozen=True)
class PreprocessedImage:
    image: Pixels  # the input, upscaled by `scale` and surrounded by `margin` pixels
    scale: int = 1
    margin: int = 0
    used_network: bool = False
    is_faithful: bool = False  # it approximates the high-resolution original, so that PSNR applies to it
    stretch: float = 1  # the horizontal scale divided by `scale`

    def map_to_input(self, points: Quad) -> Quad:
        return (points - self.margin) / (self.scale * self.stretch, self.scale)

    @property
    def image_without_margin(self) -> Pixels:
        height, width = self.image.shape[:2]
        return self.image[self.margin : height - self.margin, self.margin : width - self.margin]


def preprocess_image(
    pixels: Pixels, layout: Layout, spec: PreprocessorSpec, get_enhancer: Callable[[str], "Enhancer"]
) -> PreprocessedImage:
    """Apply the preprocessor `spec` to `pixels`. `get_enhancer` returns the enhancer for an artifact key."""
    if isinstance(spec, ResizeSpec):
        return _interpolate_image(pixels, spec)
    return _enhance_image(pixels, layout, spec, get_enhancer(spec.enhancer_key))


def _interpolate_image(pixels: Pixels, spec: ResizeSpec) -> PreprocessedImage:
    height, width = (spec.scale * side for side in pixels.shape[:2])
    stretched_width = max(1, round(spec.stretch * width))
    upscaled = resize_image(pixels, height, stretched_width, spec.kernel)
    image = add_margin(to_dark_on_light(upscaled) if spec.normalizes_polarity else upscaled, spec.margin)
    is_faithful = spec.scale > 1 and spec.stretch == 1 and not spec.normalizes_polarity
    return PreprocessedImage(image, spec.scale, spec.margin, is_faithful=is_faithful, stretch=stretched_width / width)


def _enhance_image(pixels: Pixels, layout: Layout, spec: EnhancerSpec, enhancer: "Enhancer") -> PreprocessedImage:
    route, metadata = enhancer.choose_route(pixels, layout, spec.scale, spec.network), enhancer.metadata
    return PreprocessedImage(
        enhancer.apply_route(pixels, route),
        route.scale,
        get_output_margin(route, metadata),
        used_network=not route.skips_network,
        is_faithful=metadata.polarity == "as_input" and not metadata.normalizes_line_polarity,
    )
