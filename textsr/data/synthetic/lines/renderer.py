"""Whole batches of labeled lines, as a recognizer takes them."""

from dataclasses import dataclass
from random import Random

import torch
from torch import Tensor
from torch.nn import functional as F

from textsr.data.synthetic.charset import LANGUAGES
from textsr.data.synthetic.lines.assets import LineAssets
from textsr.data.synthetic.lines.degradation import apply_capture, apply_printing
from textsr.data.synthetic.lines.glyph_selection import GlyphSelector
from textsr.data.synthetic.lines.sampling import LineRandom
from textsr.data.synthetic.lines.typesetting import Typesetter

_OVERSAMPLING = 2
# Ranges of the height at which a line is captured, in pixels, and the relative frequency of each.
_CAPTURE_HEIGHTS = {(7, 10): 16, (10, 14): 33, (14, 20): 30, (20, 40): 21}
_CAPTURE_GROUP_COUNT = 4  # lines of a group share their capture height
_SCENE_ASPECT_RATIO = 4  # photographed words are commonly resized to this


@dataclass(frozen=True)
class RenderedLines:
    images: Tensor  # (line, 1, height, width), in 0..1
    widths: Tensor  # (line,): columns past these are padding
    class_ids: Tensor  # (line, character)
    lengths: Tensor  # (line,): class ids past these are padding
    languages: Tensor  # (line,): the hint that the recognizer gets, which is often absent and sometimes wrong


class LineRenderer:
    def __init__(self, assets: LineAssets, seed: int) -> None:
        self._generator = torch.Generator(assets.cells.device).manual_seed(seed)
        self._batch_random = Random(seed)
        self._selector, self._typesetter = GlyphSelector(assets, self._generator), Typesetter(assets.cells)

    @torch.no_grad()
    def render_batch(self, line_count: int, height: int, width: int) -> RenderedLines:
        random = LineRandom(line_count, self._generator)
        is_scene = random.sample_bernoulli(0.45 if width == _SCENE_ASPECT_RATIO * height else 0)
        runs = self._selector.sample_runs(random, width // 6 + 2)
        canvas_size = _OVERSAMPLING * height, _OVERSAMPLING * width
        lines = self._typesetter.set_lines(random, runs, is_scene[:, 0, 0], canvas_size)
        printed = apply_printing(random, lines.coverage, is_scene)

        # The lines whose text is smallest in its crop get the highest resolutions, so that few are unreadable.
        priority = lines.cap_heights * (1 + 0.15 * random.sample_noise(1, 1).flatten())
        order = (priority * torch.where(is_scene.flatten(), 0.6, 1)).argsort(descending=True)
        ranges = self._batch_random.choices(
            list(_CAPTURE_HEIGHTS), list(_CAPTURE_HEIGHTS.values()), k=_CAPTURE_GROUP_COUNT
        )
        capture_heights = sorted(self._batch_random.randrange(*bounds) for bounds in ranges)
        groups = []
        for indices, capture_height in zip(order.tensor_split(_CAPTURE_GROUP_COUNT), capture_heights, strict=True):
            group_random = LineRandom(len(indices), self._generator)
            captured = apply_capture(
                group_random, self._batch_random, printed[indices], is_scene[indices], capture_height
            )
            groups.append(F.interpolate(captured, (height, width), mode="bilinear", antialias=capture_height > height))

        draw = random.sample_column()[:, 0]
        wrong_languages = torch.where(draw < 0.06, LANGUAGES.index("en"), random.sample_indices(len(LANGUAGES))[:, 0])
        return RenderedLines(
            images=torch.cat(groups),
            widths=(lines.widths[order] / _OVERSAMPLING).round().long(),
            class_ids=runs.class_ids[order],
            lengths=lines.lengths[order],
            languages=torch.where(draw < 0.08, wrong_languages, runs.languages[order] * (draw > 0.28)),
        )
