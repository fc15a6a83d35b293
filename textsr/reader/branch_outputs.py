"""What a reader's branches read in one image, and fusing that into one text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from textsr.decoding.confidence import WordFeatures, extract_word_features
from textsr.decoding.decoder import PageDecoder, WeightedLine
from textsr.decoding.voting import combine_hypotheses
from textsr.imaging.transforms import Layout
from textsr.ocr.text import Line
from textsr.reader.preprocessing import PreprocessedImage
from textsr.reader.results import PageText, build_page
from textsr.reader.spec import Branch


@dataclass(frozen=True)
class BranchOutputs:
    """The lines of every branch, before fusion.

    Attributes:
        image_size: The input's width and height.
        layout: Whether the image was read as a page or as one line.
        preprocessed: The primary engine's input.
        preprocessing_seconds: The time that it took to make `preprocessed`.
        primary_lines: What the primary branch read, in reading order.
        secondary_lines: For each of `primary_lines`, what the secondary branches read, by branch index.
        unread_lines: The lines that were detected as text but not read, or only in part.
        decoder: The decoder for these lines, if the reader has one.
        routed_branch: The secondary branch that read the image alone, in place of the primary one, if any did.
    """

    image_size: tuple[int, int]
    layout: Layout
    preprocessed: PreprocessedImage
    preprocessing_seconds: float
    primary_lines: list[Line]
    secondary_lines: list[dict[int, Line]]
    unread_lines: Sequence[Line] = ()
    decoder: PageDecoder | None = None
    routed_branch: Branch | None = None

    def decode_primary_lines(self) -> list[Line]:
        """Return what the primary branch alone reads. Its confidences decide which lines the other branches read."""
        if self.decoder is None:
            return self.primary_lines
        return self.decoder.decode_lines([[(line, 1)] for line in self.primary_lines])

    def apply_fallback_threshold(self, threshold: float) -> Self:
        """Return the outputs of a reader whose `fallback_threshold` is the lower `threshold`."""
        pairs = zip(self.decode_primary_lines(), self.secondary_lines, strict=True)
        return replace(self, secondary_lines=[others if line.confidence < threshold else {} for line, others in pairs])

    def fuse_lines(self, weights: Mapping[int, float]) -> list[Line]:
        """Return one text for each line, from the branches whose indices are in `weights`.

        A decoder fuses the branches that have posteriors. The remaining branches then vote with its result.
        """
        page_hypotheses = [
            [(line, weights[index]) for index, line in {0: primary, **others}.items() if index in weights]
            for primary, others in zip(self.primary_lines, self.secondary_lines, strict=True)
        ]
        if self.decoder is None:
            return [combine_hypotheses(hypotheses) for hypotheses in page_hypotheses]
        return [
            combine_hypotheses(_replace_decoded_lines(hypotheses, decoded), self.decoder.score_word)
            for hypotheses, decoded in zip(page_hypotheses, self.decoder.decode_lines(page_hypotheses), strict=True)
        ]

    def extract_word_features(self, lines: Sequence[Line]) -> list[WordFeatures]:
        """Return the features that determine the confidence of each word of `lines`, a result of `fuse_lines`."""
        score_word = self.decoder.score_word if self.decoder else None
        return extract_word_features(lines, self.primary_lines, self.secondary_lines, score_word)

    def to_page_text(self, lines: Sequence[Line], source: str = "", page_number: int = 1, /, **steps: Any) -> PageText:
        return replace(build_page(source, page_number, self.image_size, lines, self.unread_lines), steps=steps)


def _replace_decoded_lines(hypotheses: list[WeightedLine], decoded: Line) -> list[WeightedLine]:
    """Return `hypotheses` with `decoded`, at their total weight, in place of the lines that have posteriors."""
    if not decoded.posteriors:
        return hypotheses
    total_weight = sum(weight for line, weight in hypotheses if line.posteriors)
    return [(decoded, total_weight), *((line, weight) for line, weight in hypotheses if not line.posteriors)]
