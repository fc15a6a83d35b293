"""The deskewed frame: a coordinate system in which a page's text runs from left to right."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from textsr.imaging.geometry import box_to_quad, get_image_box
from textsr.imaging.transforms import Pixels, estimate_background_color

Points = NDArray[np.float64]  # (..., 2) as x, y
Matrix = NDArray[np.float64]  # (3, 3) affine transform of homogeneous column vectors


def transform_points(matrix: Matrix, points: Points) -> Points:
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])


def warp_image(image: Pixels, to_image: Matrix, size: tuple[int, int], resampling: Image.Resampling) -> Pixels:
    """Return an image of `size` whose points `to_image` maps into `image`. The rest gets the background color."""
    fill = estimate_background_color(image).tolist()
    coefficients = to_image[:2].ravel().tolist()
    fill_color = tuple(fill) if image.ndim == 3 else fill
    return np.asarray(
        Image.fromarray(image).transform(size, Image.Transform.AFFINE, coefficients, resampling, fillcolor=fill_color)
    )


@dataclass(frozen=True)
class Frame:
    """A similarity transform of a page, and the size of the image that holds the transformed page."""

    from_page: Matrix
    to_page: Matrix
    size: tuple[int, int]  # width and height

    @classmethod
    def from_angle(cls, page: Pixels, angle_degrees: float, scale: float = 1) -> Self:
        """`angle_degrees` is the direction of the text on `page`, clockwise from the x axis."""
        cosine, sine = (scale * round(function(math.radians(angle_degrees)), 12) for function in (math.cos, math.sin))
        matrix = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]], np.float64)
        page_quad = transform_points(matrix, box_to_quad(get_image_box(page)))
        matrix[:2, 2] = -page_quad.min(0)
        width, height = np.ceil(np.ptp(page_quad, axis=0)).astype(int).tolist()
        return cls(matrix, np.linalg.inv(matrix).astype(np.float64), (width, height))

    def warp_image(self, page: Pixels, resampling: Image.Resampling = Image.Resampling.BILINEAR) -> Pixels:
        return warp_image(page, self.to_page, self.size, resampling)
