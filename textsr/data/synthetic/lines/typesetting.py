"""Laying out glyphs on a line, and sampling the crop that a text detector would cut around it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.charset import CLASSES, KERNED_PAIRS, SPACE_CLASS
from textsr.data.synthetic.lines.atlas import BASELINE_PX, CAP_HEIGHT_PX, CELL_PX, ORIGIN_PX, X_HEIGHT_PX
from textsr.data.synthetic.lines.glyph_selection import GlyphRuns
from textsr.data.synthetic.lines.sampling import LineRandom

_MAX_CAPITAL_RISE_PX = 13
_HYPHEN_CLASS = CLASSES.index("-")
_EMPTY_PROBABILITY = 0.012  # lines with no text teach that dirt, rules and photographs are not text


@dataclass(frozen=True)
class TypesetLines:
    coverage: Tensor  # (line, 1, height, width), in 0..1
    lengths: Tensor  # (line,): how many characters of each run were set
    widths: Tensor  # (line,): the columns of `coverage` that belong to the crop
    cap_heights: Tensor  # (line,), in pixels of `coverage`


@dataclass(frozen=True)
class _Crop:
    """Where the output lies on a line's strip of glyphs. Tensors are (line, 1), in atlas pixels."""

    lengths: Tensor
    text_width: Tensor
    top: Tensor
    margin_left: Tensor
    margin_right: Tensor
    min_margin_y: Tensor
    max_margin_y: Tensor
    scale_x: Tensor  # atlas pixels per output pixel
    scale_y: Tensor


class Typesetter:
    def __init__(self, cells: Tensor) -> None:
        self._cell_columns = cells.view(-1, CELL_PX)
        self._is_capital = torch.tensor([character.isupper() for character in CLASSES], device=cells.device)
        self._is_punctuation = torch.tensor([it in set(".,;:!?") for it in CLASSES], device=cells.device)
        self._is_kerned = torch.zeros(len(CLASSES), len(CLASSES), dtype=torch.bool, device=cells.device)
        for pair in KERNED_PAIRS:
            self._is_kerned[CLASSES.index(pair[0]), CLASSES.index(pair[1])] = True

    def set_lines(self, random: LineRandom, runs: GlyphRuns, is_scene: Tensor, size: tuple[int, int]) -> TypesetLines:
        """Set as much of each of `runs` as fits in `size` (height, width).

        Lines for which `is_scene` (line, 1) is set have a word or two, stretched to the whole width.
        """
        height, width = size
        strip_width = 3 * width // 2
        advances = self._sample_advances(random, runs)
        ends = advances.cumsum(1)
        crop = _sample_crop(random, runs, ends, is_scene, size, strip_width)

        # Wear makes glyphs uneven in position and in strength.
        wear = random.sample_column(0, 0.55, 0.2) + runs.is_typewriter * random.sample_column(0, 0.55)
        jitter_x, jitter_y = random.sample_noise(2, ends.shape[1])[:, 0].unbind(1)
        rises, strengths = self._sample_strikes(random, runs, wear)
        columns = torch.arange(strip_width, device=ends.device).expand(random.batch_size, -1)
        nearest = torch.searchsorted(ends, (columns - ORIGIN_PX).float()).clamp(max=ends.shape[1] - 1)
        starts = (ends - advances + 2 * wear * jitter_x).round().long()
        strip = self._draw_strip(runs.cell_indices, starts, strengths, nearest, crop.lengths)

        x = (torch.arange(width, device=ends.device) + 0.5) * crop.scale_x - crop.margin_left + ORIGIN_PX
        y = (torch.arange(height, device=ends.device) + 0.5) * crop.scale_y + crop.top
        glyph_indices = nearest.gather(1, x.long().clamp(0, strip_width - 1))
        baseline_shifts = (2.4 * wear * jitter_y + rises).gather(1, glyph_indices)
        x, y = _distort(random, x[:, None, None], y[:, None, :, None], baseline_shifts, crop, is_scene)

        coverage = _sample_strip(strip, x, y)
        is_empty = random.sample_bernoulli(_EMPTY_PROBABILITY)
        pitch = torch.maximum(random.sample_uniform(39, 62), crop.max_margin_y[..., None, None] + 26)
        for sign in (-1, 1):  # parts of the lines above and below
            neighbor_x = (x + random.sample_uniform(0, width)) % (crop.text_width[..., None, None] + 2 * ORIGIN_PX)
            neighbor = _sample_strip(strip, neighbor_x, y + sign * pitch)
            coverage = torch.maximum(coverage, neighbor * random.sample_bernoulli(0.55))
        coverage = (coverage * ~is_empty + _draw_rules(random, x, y, crop)).clamp_(max=1)
        widths = (crop.text_width + crop.margin_left + crop.margin_right) / crop.scale_x
        return TypesetLines(
            coverage=coverage,
            lengths=crop.lengths[:, 0] * ~is_empty.flatten(),
            widths=widths[:, 0].clamp(height // 4, width),
            cap_heights=CAP_HEIGHT_PX / crop.scale_y[:, 0],
        )

    def _sample_advances(self, random: LineRandom, runs: GlyphRuns) -> Tensor:
        """Return the advances after tracking, kerning and word spacing."""
        length = runs.class_ids.shape[1]
        tracking = random.sample_column(-2.2, 1.8, 0.5) + random.sample_column(1, 9, 0.04)
        tracking -= runs.is_fraktur * random.sample_column(0, 1.5)
        tracking = tracking + runs.is_letterspaced * random.sample_column(4, 11)
        advances = runs.advances + tracking * ~runs.starts_ligature
        is_kerned = self._is_kerned[runs.class_ids, runs.class_ids.roll(-1, 1)]
        advances -= (is_kerned & ~runs.is_monospace & ~runs.starts_ligature) * random.sample_column(0, 3.5)
        # In metal type, a punctuation mark often has a wide body.
        precedes_punctuation = self._is_punctuation[runs.class_ids.roll(-1, 1)] & ~runs.is_monospace
        advances += precedes_punctuation * (
            random.sample_column(0, 6, 0.1) + runs.is_fraktur * random.sample_column(0, 6, 0.5)
        )
        tabs = (random.sample_row(length) < random.sample_column(0, 0.5, 0.25)) * random.sample_row(length) * 45
        spaces = advances * torch.where(runs.is_monospace, 1, random.sample_column(0.85, 2.2, 0.55, 1))
        spaces += 1.5 * torch.maximum(tracking, tracking.roll(1, 1)).clamp(min=0) + tabs
        return torch.where(runs.class_ids == SPACE_CLASS, spaces, advances).clamp(min=4)

    def _sample_strikes(self, random: LineRandom, runs: GlyphRuns, wear: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far each glyph is raised, (line, character), and the strength of each of its rows.

        A worn type bar prints its top or its bottom faintly. A capital that is typed before the shift key is fully
        down is raised, and loses its top.
        """
        length = runs.class_ids.shape[1]
        is_raised = runs.is_typewriter & self._is_capital[runs.class_ids]
        is_raised &= random.sample_row(length) < random.sample_column(0, 0.6, 0.25)
        rises = is_raised * random.sample_row(length) * _MAX_CAPITAL_RISE_PX
        tilts = 0.8 * wear * (2 * random.sample_row(length) - 1) ** 3 + rises / _MAX_CAPITAL_RISE_PX
        elevations = (BASELINE_PX - torch.arange(CELL_PX, device=wear.device)) / CAP_HEIGHT_PX - 0.5
        row_strengths = (1 - 2 * tilts[..., None] * elevations).clamp_(0, 1)
        return rises, (1 - 0.6 * wear * random.sample_row(length) ** 2)[..., None] * row_strengths

    def _draw_strip(
        self, cell_indices: Tensor, starts: Tensor, strengths: Tensor, nearest: Tensor, lengths: Tensor
    ) -> Tensor:
        """Return (line, 1, column, row), in which a column is the maximum over the three nearest glyphs."""
        columns, layers = torch.arange(nearest.shape[1], device=nearest.device), []
        line_indices = torch.arange(len(nearest), device=nearest.device)[:, None]
        for step in (-1, 0, 1):
            indices = (nearest + step).clamp(0, starts.shape[1] - 1)
            offsets = columns - starts.gather(1, indices)
            is_visible = (offsets >= 0) & (offsets < CELL_PX) & (indices < lengths)
            pixels = self._cell_columns[(cell_indices.gather(1, indices) * CELL_PX + offsets) * is_visible]
            layers.append(pixels * strengths[line_indices, indices])
        return torch.maximum(torch.maximum(layers[0], layers[1]), layers[2])[:, None] / 255


def _sample_crop(
    random: LineRandom, runs: GlyphRuns, ends: Tensor, is_scene: Tensor, size: tuple[int, int], strip_width: int
) -> _Crop:
    """Choose margins and an aspect ratio, and cut each run to fit the crop, usually after a word or a hyphen."""
    (height, width), uniform = size, random.sample_column
    positions = torch.arange(1, ends.shape[1] + 1, device=ends.device)
    margin_top, margin_bottom = (uniform(-1, 12) + uniform(0, 14, 0.2) for _ in range(2))
    margin_left, margin_right = (uniform(-0.5, 16) + uniform(0, 30, 0.15) for _ in range(2))
    margin_top, margin_bottom, margin_left, margin_right = (
        torch.where(is_scene, 0.55 * margin, margin)
        for margin in (margin_top, margin_bottom, margin_left, margin_right)
    )
    # Vertically, the crop lies between the glyphs' own extent and the font's.
    is_visible = positions <= torch.where(is_scene, 6, width // 32 + 1)
    top = torch.where(is_visible, runs.tops, BASELINE_PX - X_HEIGHT_PX).amin(1, keepdim=True)
    bottom = torch.where(is_visible, runs.bottoms, BASELINE_PX).amax(1, keepdim=True)
    top = torch.lerp(top, top.clamp(max=BASELINE_PX - CAP_HEIGHT_PX), uniform(0, 2).clamp(max=1)) - margin_top
    bottom = torch.lerp(bottom, bottom.clamp(min=BASELINE_PX + 5), uniform()) + margin_bottom
    scale_y = (bottom - top).clamp(min=30) / height
    aspect = uniform(-0.22, 0.22, 0.7).exp() * uniform(0.55, 0.9, 0.12, 1) * uniform(1.1, 1.8, 0.03, 1)
    aspect *= torch.where(runs.is_fraktur, uniform(0.72, 1.05), 1)  # the fonts are wider than newspaper type
    # Receipt printers have narrow characters.
    aspect = torch.where(runs.is_monospace & ~runs.is_typewriter & (uniform() < 0.4), uniform(0.6, 0.85), aspect)
    scale_x = scale_y / torch.where(is_scene, 0.6, aspect)

    max_width = width * scale_x * uniform(0.25 if width <= 2 * height else 0.8, 1)
    is_space = runs.class_ids == SPACE_CLASS
    is_inside = ends <= max_width.clamp(max=strip_width - CELL_PX) - margin_left - margin_right
    is_inside &= ~is_scene | (is_space.cumsum(1) <= (uniform() < 0.15)) | (positions <= 3)
    is_inside[:, 0], is_inside[:, -1] = True, False
    word_end = (positions * (is_inside & is_space.roll(-1, 1))).amax(1, keepdim=True)
    any_end = (positions * (is_inside & ~is_space & ~runs.starts_ligature)).amax(1, keepdim=True)
    lengths = torch.where((word_end > 0) & (uniform() < 0.93), word_end, any_end)
    hyphen_end = (positions * (is_inside & (runs.class_ids == _HYPHEN_CLASS))).amax(1, keepdim=True)
    lengths = torch.where((2 * hyphen_end > lengths) & (uniform() < 0.5), hyphen_end, lengths)
    text_width = ends.gather(1, (lengths - 1).clamp(min=0))
    stretched = torch.maximum((text_width + margin_left + margin_right) / width, scale_y / uniform(1.5, 4.5))
    return _Crop(
        lengths=lengths,
        text_width=text_width,
        top=top,
        margin_left=margin_left,
        margin_right=margin_right,
        min_margin_y=torch.minimum(margin_top, margin_bottom),
        max_margin_y=torch.maximum(margin_top, margin_bottom),
        scale_x=torch.where(is_scene, stretched, scale_x),
        scale_y=scale_y,
    )


def _distort(
    random: LineRandom, x: Tensor, y: Tensor, baseline_shifts: Tensor, crop: _Crop, is_scene: Tensor
) -> tuple[Tensor, Tensor]:
    """Return sampling coordinates with slope, curvature, slant, another x-height and elastic distortion."""
    progress = x / (crop.text_width[..., None, None] + 100) - 0.5
    slack = (crop.min_margin_y.clamp(min=1) + 3 * is_scene)[..., None, None]
    slope, wave = random.sample_optional(0.5, -2, 2), random.sample_optional(0.2, -0.6, 0.6)
    y = y + (baseline_shifts[:, None, None] + slack * (slope * progress + wave * torch.sin(7 * progress)))
    elevation = BASELINE_PX - y
    x = x - elevation * (random.sample_optional(0.3, -0.06, 0.06) + random.sample_optional(0.06, -0.15, 0.3))
    # This tent is 1 at the x-height, and 0 at the baseline and above the capitals.
    tent = torch.minimum(elevation / X_HEIGHT_PX, (CAP_HEIGHT_PX + 2 - elevation) / 10).clamp_(min=0)
    amplitude = random.sample_optional(0.4, 0, 0.8)
    y = y + tent * random.sample_optional(0.5, -2, 2) + amplitude * random.sample_field(y, 16)
    return x + amplitude * random.sample_field(x, 14), y


def _sample_strip(strip: Tensor, x: Tensor, y: Tensor) -> Tensor:
    grid = torch.stack([y[:, 0] * (2 / CELL_PX), x[:, 0] * (2 / strip.shape[2])], -1).sub_(1)
    return F.grid_sample(strip, grid, align_corners=False)


def _draw_rules(random: LineRandom, x: Tensor, y: Tensor, crop: _Crop) -> Tensor:
    """Return the coverage of an underline, solid or dotted, of a rule above the text and of a cell's side."""

    def draw_rule(coordinates: Tensor, position: Tensor, probability: float) -> Tensor:
        half_width = random.sample_optional(probability, 0.7, 2.2)
        return (half_width - (coordinates - position).abs_()).clamp_(0, 1)

    x = x[:, :, x.shape[2] // 2, None]
    is_foreground = torch.sin(x * random.sample_uniform(0.3, 0.8)) > random.sample_optional(0.25, -0.5, 0.3, -2)
    gap = random.sample_uniform(3, 14)
    side = ORIGIN_PX + torch.where(random.sample_bernoulli(0.5), -gap, crop.text_width[..., None, None] + gap)
    underline = draw_rule(y, BASELINE_PX + random.sample_uniform(1, 11), 0.09) * is_foreground
    return underline + draw_rule(y, random.sample_uniform(2, 13), 0.04) + draw_rule(x, side, 0.08)
