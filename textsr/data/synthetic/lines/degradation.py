"""From glyph coverage to what a scanner or a camera records. Images are (line, 1, height, width), in about 0..1."""

import math
from random import Random

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.image_ops import apply_motion_blur, compress_jpeg, sample_photograph
from textsr.data.synthetic.lines.sampling import LineRandom

_MAX_MOTION_BLUR_ASPECT_RATIO = 5


def blur_separably(images: Tensor, sigma_y: Tensor, sigma_x: Tensor, radius: int) -> Tensor:
    """Apply a Gaussian blur with one sigma for each image and axis, in time that is linear in the width."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    blurred = F.pad(images.transpose(0, 1), (radius,) * 4, mode="replicate")
    for sigma, shape in ((sigma_y, (-1, 1)), (sigma_x, (1, -1))):
        kernels = (-0.5 * (offsets / sigma.reshape(-1, 1).clamp(min=0.05)) ** 2).softmax(1)
        blurred = F.conv2d(blurred, kernels.view(len(images), 1, *shape), groups=len(images))
    return blurred.transpose(0, 1)


def apply_printing(random: LineRandom, coverage: Tensor, is_scene: Tensor) -> Tensor:
    """Return gray levels with stroke spread, dropout, texture, show-through, and outlined text over photographs."""
    height = coverage.shape[2]
    fine, medium, coarse = (random.sample_field(coverage, cell_px) for cell_px in (2, 9, 50))
    sigma = random.sample_uniform(0.4, 2.0)
    spread = blur_separably(coverage, sigma, sigma * random.sample_uniform(0.7, 1.4), 4)
    texture = 0.3 * fine + 0.2 * medium + 0.15 * coarse
    density = spread / spread.amax((2, 3), keepdim=True).clamp(min=0.3) * (1 + random.sample_uniform() ** 2 * texture)
    density += fine * medium.abs() > random.sample_optional(0.2, 2.2, 4, math.inf)  # specks
    foreground = torch.sigmoid((density - random.sample_uniform(0.17, 0.55)) * random.sample_uniform(9, 25))
    foreground = torch.where(random.sample_bernoulli(0.6), foreground - foreground.amin((2, 3), keepdim=True), coverage)
    foreground *= 1 - random.sample_optional(0.25, 0, 0.75) * torch.sigmoid(coarse + 3 * texture - 1)  # fading
    is_dead_column = random.sample_field(foreground[:, :, :1], 3) > 1.5  # of a thermal printer or a fax
    foreground *= 1 - is_dead_column * random.sample_optional(0.04, 0.3, 1)

    background = 1 + random.sample_optional(0.5, 0, 0.12) * coarse + random.sample_optional(0.4, 0, 0.06) * medium
    background += random.sample_optional(0.15, 0, 0.2) * fine
    background -= random.sample_optional(0.12, 0, 0.3) * spread.roll((1, height // 5), (0, 2)).flip(3)  # the other side
    edge_distance = (
        torch.arange(height, device=foreground.device)[:, None] - height * random.sample_uniform().round()
    ).abs()
    background += random.sample_optional(0.05 + 0.15 * is_scene, -0.9, 0.3) * (
        edge_distance < random.sample_uniform(2, 9)
    )

    is_caption = random.sample_bernoulli(0.06 + 0.1 * is_scene + 0.5 * (coverage.mean((2, 3), keepdim=True) < 0.002))
    scenery = torch.lerp(0.6 + 0.25 * coarse, 0.25 + sample_photograph(foreground, random), random.sample_uniform())
    halo = torch.where(random.sample_bernoulli(0.4), spread.roll((2, 2), (2, 3)), spread) * random.sample_uniform(0, 8)
    scenery = scenery.clamp_(0.35, 1.1)
    background = torch.where(is_caption, scenery + (1 - scenery) * halo.clamp_(max=1), background)

    contrast = random.sample_optional(0.5 + 0.45 * is_scene, 0.22, 0.9, 0.9)
    black_level = ((1 - contrast) * random.sample_uniform(0.45, 1.25)).clamp(max=1 - 0.88 * contrast)
    image = background * (1 - foreground) * contrast + black_level
    is_inverted = random.sample_bernoulli(torch.where(is_caption, 0.8, 0.08 + 0.4 * is_scene))
    return torch.where(is_inverted, 1 - image, image)


def apply_capture(random: LineRandom, batch_random: Random, images: Tensor, is_scene: Tensor, height: int) -> Tensor:
    """Return `images` after optics, sampling at `height` pixels, noise, thresholding and JPEG compression.

    `batch_random` makes the choices that the whole batch shares.
    """
    factor = images.shape[2] / height
    size = height, round(images.shape[3] / factor)
    sigma = factor * random.sample_optional(0.6, 0, 0.45 if height < 12 else 0.7)
    sigma += random.sample_optional((height > 12) * (0.05 + 0.7 * is_scene), 1, 4.5)  # defocus
    images = blur_separably(
        images, sigma * random.sample_uniform(0.7, 1.2), sigma * random.sample_uniform(0.8, 1.5), radius=10
    )
    filtered = F.interpolate(images, size, mode=batch_random.choice(["bicubic", "bicubic", "bilinear"]), antialias=True)
    aliased = F.interpolate(images, size, mode="bilinear")
    images = torch.lerp(filtered, aliased, random.sample_optional(0.25, 0, 1 if height > 12 else 0.5))
    if size[1] <= _MAX_MOTION_BLUR_ASPECT_RATIO * height:  # its cost is quadratic in the width
        images = apply_motion_blur(images, random.sample_optional(0.03 + 0.4 * is_scene, 0, 0.16 * height), random)
    sharpening = random.sample_optional(0.2 + 0.3 * is_scene, 0, 1.5)
    images += sharpening * (images - F.avg_pool2d(images, 3, 1, 1, count_include_pad=False))

    darkest, lightest = images.amin((2, 3), keepdim=True), images.amax((2, 3), keepdim=True)
    noise_level = (lightest - darkest) * random.sample_optional(0.65, 0, 0.27) ** 2
    images += random.sample_noise(*size) * noise_level * torch.where(is_scene, 0.5, 1)
    if height >= 14:  # faxes and bilevel scans
        mean = images.mean((2, 3), keepdim=True)
        foreground = torch.where(mean - darkest > lightest - mean, darkest, lightest)
        is_above = images > torch.lerp(mean, foreground, random.sample_uniform(0.15, 0.42))
        images = torch.where(random.sample_bernoulli(0.16) & ~is_scene, is_above.float(), images)
    images = images.clamp(0, 1) ** random.sample_uniform(-0.4, 0.4).exp()

    top, left = batch_random.randrange(8), batch_random.randrange(8)  # a crop is not aligned with JPEG's blocks
    quality = 97 - 62 * random.sample_uniform() * (lightest - darkest).clamp(0, 1).sqrt()
    compressed = compress_jpeg(F.pad(images, (left, 0, top, 0), mode="replicate"), quality)[..., top:, left:]
    images = torch.where(random.sample_bernoulli(0.6), compressed, images)
    return (images.clamp(0, 1) * 255).round() / 255
