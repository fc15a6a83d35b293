"""A cache of the lines and posteriors that single branches read, from which any ensemble of them can be decoded."""

import contextlib
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from textsr.data.dataset import Sample
from textsr.decoding.decoder import PageDecoder
from textsr.decoding.word_prior import WordPrior
from textsr.evaluation.evaluator import EvaluationContext
from textsr.evaluation.line_serialization import decode_lines, encode_lines
from textsr.imaging.geometry import box_to_quad, get_image_box
from textsr.ocr.text import Line
from textsr.reader.branch_outputs import BranchOutputs
from textsr.reader.preprocessing import PreprocessedImage
from textsr.reader.spec import ReaderBundle, ResizeSpec, hash_content
from textsr.version import __version__
from textsr.workspace.trial_store import TrialStore

_DIRECTORY = ".posteriors"

LinesByImage = list[list[Line]]


def extract_branch(bundle: ReaderBundle, index: int) -> ReaderBundle:
    """Return the reader that consists of the branch `index` of `bundle` alone."""
    spec = bundle.spec.remove_confidence_coefficients()
    defaults = {name: type(spec).model_fields[name].default for name in ("fallback_threshold", "scores")}
    spec = spec.edited(branches=[spec.branches[index].edited(weight=1.0)], **defaults)
    return ReaderBundle(spec, {key: bundle.artifacts[key] for key in spec.artifact_keys})


def create_decoder(bundle: ReaderBundle, prior_weight: float | None = None) -> PageDecoder | None:
    """Return the decoder of `bundle`, if it has one, with `prior_weight` instead of its own if that is given."""
    if bundle.spec.decoder is None:
        return None
    weight = bundle.spec.decoder.prior_weight if prior_weight is None else prior_weight
    return PageDecoder(WordPrior(bundle.spec.lang, bundle.custom_words, weight).score_token)


def _get_branch_key(bundle: ReaderBundle) -> str:
    """Return a key for the posteriors of the single-branch `bundle`, which do not depend on its word prior."""
    return ReaderBundle(extract_branch(bundle, 0).spec.replace_decoder(None)).key


@dataclass(frozen=True)
class PosteriorCache:
    """Stores one file per branch and shard of images in `store`, which every node can reach. It is picklable."""

    store: TrialStore

    def _get_file_name(self, bundles: Sequence[ReaderBundle], shard: Sequence[Sample]) -> str:
        """Name the lines of `bundles[0]`: those that it detects itself, or else those that `bundles[1]` detects."""
        contents = [__version__, *map(_get_branch_key, bundles), *(hash_content(sample.lr_png) for sample in shard)]
        return f"{_DIRECTORY}/{hash_content(repr(contents).encode())}.npz"

    def _load_file(self, name: str) -> LinesByImage | None:
        content = self.store.read_file(name)
        with contextlib.suppress(zipfile.BadZipFile, ValueError, KeyError, TypeError, EOFError):  # it is read again
            return decode_lines(content) if content else None
        return None

    def _load_or_read(self, name: str, read_lines: Callable[[], LinesByImage]) -> LinesByImage:
        if (lines := self._load_file(name)) is None:
            lines = read_lines()
            self.store.write_file(name, encode_lines(lines))
        return lines

    def save_lines(self, bundle: ReaderBundle, shard: Sequence[Sample], lines: LinesByImage) -> None:
        """Store the `lines` that the single-branch `bundle` detected and read in the images of `shard`."""
        self.store.write_file(self._get_file_name([bundle], shard), encode_lines(lines))

    def has_lines(self, bundle: ReaderBundle, shard: Sequence[Sample]) -> bool:
        """Return whether the lines that the single-branch `bundle` detects in `shard` are stored."""
        return self.store.has_file(self._get_file_name([bundle], shard))

    def clear(self) -> None:
        """Delete every entry."""
        self.store.remove_directory(_DIRECTORY)

    def read_branches(
        self, context: EvaluationContext, bundle: ReaderBundle, shard: Sequence[Sample]
    ) -> list[BranchOutputs]:
        """Return what every branch of `bundle` reads on every line of `shard`. Only uncached branches run.

        Raises:
            EngineError: An engine failed.
        """
        primary, *secondaries = (extract_branch(bundle, index) for index in range(len(bundle.spec.branches)))
        reader = context.open_reader(primary)
        primary_lines = self._load_or_read(
            self._get_file_name([primary], shard),
            lambda: [reader.run_branches(sample.lr_image).primary_lines for sample in shard],
        )
        lines_by_branch = [primary_lines] + [
            self._read_secondary(context, secondary, primary, shard, primary_lines) for secondary in secondaries
        ]
        _share_class_sets(bundle, lines_by_branch)
        outputs = []
        for sample, lines, *other_branches in zip(shard, *lines_by_branch, strict=True):
            secondary_lines: list[dict[int, Line]] = [{} for _ in lines]
            for branch_index, other_lines in enumerate(other_branches, 1):
                for line in other_lines:
                    secondary_lines[int(line.identifier or 0)][branch_index] = line
            image, layout = sample.lr_image, context.get_layout(sample)
            size = image.shape[1], image.shape[0]
            image_outputs = BranchOutputs(size, layout, PreprocessedImage(image), 0, lines, secondary_lines)
            outputs.append(replace(image_outputs, decoder=create_decoder(bundle)))
        return outputs

    def _read_secondary(
        self,
        context: EvaluationContext,
        bundle: ReaderBundle,
        primary: ReaderBundle,
        shard: Sequence[Sample],
        primary_lines: LinesByImage,
    ) -> LinesByImage:
        """Read `primary_lines` with `bundle`. The identifier of each result is the index of its primary line."""

        def read_lines() -> LinesByImage:
            # A preprocessor gives other pixels for a page than for its lines, so only unprocessed lines are reused.
            is_unprocessed = bundle.spec.primary_branch.preprocessor == ResizeSpec()
            stored = self._load_file(self._get_file_name([bundle], shard)) if is_unprocessed else None
            return [
                _read_at_lines(context, bundle, sample, lines, stored[index] if stored else [])
                for index, (sample, lines) in enumerate(zip(shard, primary_lines, strict=True))
            ]

        return self._load_or_read(self._get_file_name([bundle, primary], shard), read_lines)


def _read_at_lines(
    context: EvaluationContext, bundle: ReaderBundle, sample: Sample, lines: list[Line], known_lines: list[Line]
) -> list[Line]:
    """Return what `bundle` reads at each of `lines`. One of `known_lines` with the same corners is reused."""
    image = sample.lr_image
    known_by_corners = {line.corners.round(1).tobytes(): line for line in known_lines}
    results, missing_lines = [], []
    for index, line in enumerate(lines):
        is_whole_image = context.get_layout(sample) == "line" and len(lines) == 1
        corners = box_to_quad(get_image_box(image)) if is_whole_image else line.corners
        if known_line := known_by_corners.get(corners.round(1).tobytes()):
            results.append(replace(known_line, identifier=str(index)))
        else:
            missing_lines.append(replace(line, corners=corners, identifier=str(index)))
    if missing_lines:
        results += context.open_reader(bundle).run_branches(image, given_lines=missing_lines).primary_lines
    return results


def _share_class_sets(bundle: ReaderBundle, lines_by_branch: list[LinesByImage]) -> None:
    """Give the lines of one recognizer the same `characters` object, by which the decoder identifies its views."""
    shared: dict[tuple[str, str, int], Sequence[str]] = {}
    for branch, lines_by_image in zip(bundle.spec.branches, lines_by_branch, strict=True):
        for lines in lines_by_image:
            for index, line in enumerate(lines):
                if posteriors := line.posteriors:
                    key = branch.engine, repr(branch.fine_tuned_keys), len(posteriors.characters)
                    characters = shared.setdefault(key, posteriors.characters)
                    lines[index] = replace(line, posteriors=replace(posteriors, characters=characters))
