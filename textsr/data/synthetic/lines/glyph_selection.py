"""Choosing the text of each line, and the font and glyph of each of its characters."""

from dataclasses import dataclass

import torch
from torch import Tensor

from textsr.data.synthetic.charset import (
    ARCHAIC_UMLAUTS,
    CLASSES,
    GLYPHS,
    LIGATURES,
    SPACE_CLASS,
    is_greek,
)
from textsr.data.synthetic.lines.assets import LineAssets
from textsr.data.synthetic.lines.corpus import CHUNK_LENGTH, GENRES
from textsr.data.synthetic.lines.sampling import LineRandom

_MAX_WORD_LENGTH = 32
_FALLBACK_COUNT = 64  # substitute fonts sampled in advance for each glyph
_MISSING_LETTER_PENALTY = 1e-3  # multiplies a font's weight once for each letter of the line that it lacks
# Typewriters and receipt printers have only the ASCII forms.
_ASCII_PUNCTUATION = str.maketrans("–—“”„‘’‚", "--\"\"\"'''")


@dataclass(frozen=True)
class GlyphRuns:
    """More characters than fit on each line. Tensors are (line, character) unless stated otherwise."""

    class_ids: Tensor
    cell_indices: Tensor  # 0 for the second character of a ligature
    advances: Tensor
    tops: Tensor
    bottoms: Tensor
    starts_ligature: Tensor
    is_letterspaced: Tensor
    is_fraktur: Tensor  # (line, 1)
    is_monospace: Tensor  # (line, 1)
    is_typewriter: Tensor  # (line, 1)
    languages: Tensor  # (line,)


class GlyphSelector:
    def __init__(self, assets: LineAssets, generator: torch.Generator) -> None:
        self._assets, device = assets, generator.device
        self._has_glyph = assets.metrics[..., 0] > 0
        is_letter = torch.tensor([character.isalpha() for character in CLASSES], device=device)
        self._is_greek = torch.tensor([is_greek(character) for character in CLASSES], device=device)
        self._lacks_letter = (~self._has_glyph[:, : len(CLASSES)] & is_letter).float().T
        self._ascii_classes = torch.tensor(
            [CLASSES.index(character.translate(_ASCII_PUNCTUATION)) for character in CLASSES], device=device
        )
        self._archaic_glyphs = torch.tensor(
            [GLYPHS.index(ARCHAIC_UMLAUTS.get(character, character)) for character in CLASSES], device=device
        )
        self._ligature_glyphs = torch.zeros(len(CLASSES), len(CLASSES), dtype=torch.long, device=device)
        for pair, glyph in LIGATURES.items():
            self._ligature_glyphs[CLASSES.index(pair[0]), CLASSES.index(pair[1])] = GLYPHS.index(glyph)
        # Row 0 is for roman lines, and row 1 for blackletter ones.
        self._font_weights = torch.stack(
            [assets.font_weights, assets.font_weights * torch.where(assets.is_blackletter, 1, 1e-4)]
        )
        self._font_weights /= self._font_weights.sum(1, keepdim=True)
        self._fallback_fonts = torch.stack(
            [
                torch.multinomial(weights * self._has_glyph.T + 1e-20, _FALLBACK_COUNT, True, generator=generator)
                for weights in self._font_weights
            ]
        )

    def sample_runs(self, random: LineRandom, length: int) -> GlyphRuns:
        """Return `length` characters for each line, from the start of a word."""
        assets = self._assets
        chunks = random.sample_indices(len(assets.class_ids))
        offsets = torch.arange(length + _MAX_WORD_LENGTH, device=random.device)
        window = assets.class_ids[chunks, random.sample_indices(CHUNK_LENGTH - len(offsets)) + offsets].long()
        word_start = (window[:, :_MAX_WORD_LENGTH] == SPACE_CLASS).int().argmax(1, keepdim=True) + 1
        class_ids = window.gather(1, word_start + offsets[:length])
        word_indices = (class_ids == SPACE_CLASS).cumsum(1).clamp(max=length - 1)

        # Some words have a second font: italics or bold, roman among blackletter, or Greek among Latin letters.
        is_commentary = assets.genres[chunks] == GENRES.index("commentary")
        is_fraktur = (assets.genres[chunks] == GENRES.index("fraktur")) & (random.sample_column() < 0.97)
        is_emphasized = random.sample_row(length).gather(1, word_indices) < random.sample_column(0, 0.5, 0.2)
        is_letterspaced = is_emphasized & (random.sample_column() < torch.where(is_fraktur, 0.5, 0.12))
        is_secondary = torch.where(
            is_commentary & (random.sample_column() < 0.7), self._is_greek[class_ids], is_emphasized & ~is_letterspaced
        )
        primary = self._sample_font(random, class_ids * ~is_secondary, is_fraktur)
        is_monospace = assets.metrics[primary, CLASSES.index("i"), 0] == assets.metrics[primary, CLASSES.index("m"), 0]
        is_monospace &= self._has_glyph[primary, CLASSES.index("i")]
        class_ids = torch.where(is_monospace | assets.is_typewriter[primary], self._ascii_classes[class_ids], class_ids)
        is_secondary_fraktur = is_fraktur & (random.sample_column() < 0.6)
        fonts = torch.where(
            is_secondary, self._sample_font(random, class_ids * is_secondary, is_secondary_fraktur), primary
        )

        is_blackletter = assets.is_blackletter[fonts]
        glyphs = torch.where(
            is_blackletter & (random.sample_column() < 0.25), self._archaic_glyphs[class_ids], class_ids
        )
        # There are few blackletter fonts, so many lines take each letter of their alphabet from another one.
        is_mixed = is_blackletter & (
            random.sample_row(len(CLASSES)).gather(1, class_ids) < random.sample_column(0, 1, 0.5)
        )
        fallback_indices = random.sample_indices(_FALLBACK_COUNT, len(CLASSES)).gather(1, class_ids)
        fonts = self._replace_fonts(fonts, glyphs, is_mixed, is_blackletter, fallback_indices)

        ligatures = self._ligature_glyphs[class_ids, class_ids.roll(-1, 1)]
        ligature_fonts = self._replace_fonts(fonts, ligatures, is_mixed, is_blackletter, fallback_indices)
        ligature_fonts = torch.where(is_blackletter, ligature_fonts, fonts)
        starts_ligature = self._has_glyph[ligature_fonts, ligatures] & (random.sample_column() < 0.7)
        starts_ligature &= assets.is_blackletter[ligature_fonts] == is_blackletter
        starts_ligature[:, -1] = False
        starts_ligature &= ~starts_ligature.roll(1, 1) & ~is_monospace
        ends_ligature = starts_ligature.roll(1, 1)
        glyphs = torch.where(starts_ligature, ligatures, glyphs)
        fonts = torch.where(starts_ligature, ligature_fonts, fonts)

        advances, tops, bottoms = assets.metrics[fonts, glyphs].unbind(2)
        advances = torch.where(starts_ligature, advances / 2, advances)
        return GlyphRuns(
            class_ids=class_ids,
            cell_indices=assets.cell_indices[fonts, glyphs] * ~ends_ligature,
            advances=torch.where(ends_ligature, advances.roll(1, 1), advances),
            tops=tops,
            bottoms=bottoms,
            starts_ligature=starts_ligature,
            is_letterspaced=is_letterspaced,
            is_fraktur=is_fraktur,
            is_monospace=is_monospace,
            is_typewriter=assets.is_typewriter[primary],
            languages=assets.languages[chunks[:, 0]],
        )

    def _sample_font(self, random: LineRandom, class_ids: Tensor, is_fraktur: Tensor) -> Tensor:
        """Return (line, 1) fonts, strongly preferring roman ones that have every letter of `class_ids`."""
        is_used = torch.zeros(random.batch_size, len(CLASSES), device=random.device).scatter_(1, class_ids, 1)
        missing_counts = (is_used @ self._lacks_letter).clamp(max=6) * ~is_fraktur
        weights = self._font_weights[is_fraktur[:, 0].long()] * _MISSING_LETTER_PENALTY**missing_counts
        return random.sample_categories(weights)[:, None]

    def _replace_fonts(
        self, fonts: Tensor, glyphs: Tensor, is_forced: Tensor, is_blackletter: Tensor, fallback_indices: Tensor
    ) -> Tensor:
        """Substitute a font that has the glyph, where `fonts` lacks it or `is_forced` is set."""
        fallbacks = self._fallback_fonts[is_blackletter.long(), glyphs, fallback_indices]
        return torch.where(is_forced | ~self._has_glyph[fonts, glyphs], fallbacks, fonts)
