"""The non-text elements of a canvas (highlights, frames, borders and graphics), and its affine distortion."""

import math
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from textsr.data.synthetic.typesetting import (
    Canvas,
    CanvasBox,
    Plane,
    RegionStyle,
    TextSpan,
    TypesetWord,
    compute_bounding_box,
)

# An entry is repeated to raise its probability.
_HIGHLIGHT_STYLES = [*[RegionStyle.LOW_CONTRAST] * 3, RegionStyle.SHADED, RegionStyle.INVERTED]
_BORDER_STYLES = [RegionStyle.SHADED, *[RegionStyle.INVERTED] * 2, RegionStyle.PHOTOGRAPH]


def sample_log_uniform(random: Random, low: float, high: float) -> float:
    """Return a value between `low` and `high` whose logarithm is uniformly distributed."""
    return math.exp(random.uniform(math.log(low), math.log(high)))


def highlight_words(
    canvas: Canvas, line: list[TypesetWord], left: float, baseline: float, font_size_px: float, random: Random
) -> None:
    """Give a random range of the words in `line` a low-contrast, shaded or inverted style."""
    first_index = random.choice([0, random.randrange(len(line))])
    last_index = random.choice([len(line) - 1, random.randrange(first_index, len(line))])
    box = (
        left + compute_bounding_box(line[first_index].glyphs)[0] - 0.1 * font_size_px,
        baseline - 0.85 * font_size_px,
        left + compute_bounding_box(line[last_index].glyphs)[2] + 0.1 * font_size_px,
        baseline + 0.27 * font_size_px,
    )
    canvas.fill_box(Plane.STYLE, box, random.choice(_HIGHLIGHT_STYLES))


def draw_frame(canvas: Canvas, box: CanvasBox, random: Random) -> None:
    """Draw a rule of random thickness along each side of `box`."""
    left, top, right, bottom = box
    thickness = random.uniform(1, 5)
    for rule in [
        (left, top - thickness, right, top),
        (left, bottom, right, bottom + thickness),
        (left - thickness, top, left, bottom),
        (right, top, right + thickness, bottom),
    ]:
        canvas.fill_box(Plane.FOREGROUND, rule, 255)


def draw_borders(canvas: Canvas, text_box: CanvasBox, font_size_px: float, random: Random) -> None:
    """Draw, on random sides of `text_box`, the border of the banner or table cell that the line was cropped from."""
    height, width = canvas.planes.shape[1:]
    for side in range(4):  # an index into a box: left, top, right, bottom
        if random.random() >= 0.13:
            continue
        direction = 1 if side > 1 else -1
        max_margin_em = 0.7 if side % 2 == 0 else 0.3
        inner_edge = text_box[side] + font_size_px * random.uniform(0.08, max_margin_em) * direction
        edges = [0.0, 0.0, width, height]
        edges[(side + 2) % 4] = inner_edge
        if random.random() < 0.3:  # a thin stripe, instead of a region that extends to the canvas edge
            edges[side] = inner_edge + random.uniform(2, 8) * direction
        left, top, right, bottom = edges
        canvas.fill_box(Plane.STYLE, (left, top, right, bottom), random.choice(_BORDER_STYLES))


def draw_graphics(canvas: Canvas, box: CanvasBox, random: Random) -> None:
    """Draw polylines, bars and dots in `box`: foreground that is not text, like charts, engravings and dirt."""
    image = Image.fromarray(canvas.planes[Plane.FOREGROUND])
    draw = ImageDraw.Draw(image)
    left, top, right, bottom = box
    for _ in range(random.randint(2, 30)):
        points = [(random.uniform(left, right), random.uniform(top, bottom)) for _ in range(random.randint(2, 4))]
        x, y = points[0]
        shape_selector = random.random()
        if shape_selector < 0.5:
            draw.line(points, fill=255, width=random.randint(1, 6))
        elif shape_selector < 0.6:
            bar_right = min(x + random.uniform(20, 90), max(right, x))
            draw.rectangle((x, y, bar_right, max(bottom, y)), fill=random.randint(60, 255))
        else:
            draw.ellipse((x, y, x + random.uniform(1, 9), y + random.uniform(1, 9)), fill=255)
    canvas.planes[Plane.FOREGROUND] = np.asarray(image)


def warp_canvas(canvas: Canvas, random: Random, *, scale_width: bool = True, max_skew_degrees: float = 3.0) -> None:
    """Rotate `canvas` by up to `max_skew_degrees`, and scale it horizontally if `scale_width` is true.

    Spans that no longer fit on the canvas are removed.
    """
    height, width = canvas.planes.shape[1:]
    slope = math.radians(max_skew_degrees) * random.triangular(-1, 1) * random.random()
    x_scale = sample_log_uniform(random, 0.82, 1.18) if scale_width else 1.0
    center = np.array([width / 2, height / 2])
    matrix = np.array([[x_scale, -slope], [slope, 1]])
    inverse_matrix = np.linalg.inv(matrix)
    coefficients = tuple(np.column_stack([inverse_matrix, center - inverse_matrix @ center]).ravel())
    for plane in Plane:
        resampling = Image.Resampling.NEAREST if plane == Plane.STYLE else Image.Resampling.BILINEAR
        image = Image.fromarray(canvas.planes[plane])
        canvas.planes[plane] = np.asarray(image.transform(image.size, Image.Transform.AFFINE, coefficients, resampling))
    spans = []
    for text, left, top, right, bottom in canvas.spans:
        corners = (np.array([[left, top], [right, top], [left, bottom], [right, bottom]]) - center) @ matrix.T + center
        (x0, y0), (x1, y1) = corners.min(0), corners.max(0)
        if x0 >= 0 and y0 >= 0 and x1 <= width and y1 <= height:
            spans.append(TextSpan(text, x0, y0, x1, y1))
    canvas.spans = spans
