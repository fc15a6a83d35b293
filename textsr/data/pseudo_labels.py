"""Pseudo-labels for images that have no text, and the review files in which a user corrects them."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from textsr import migrations
from textsr.data.characters import normalize_label
from textsr.data.dataset import Dataset, Sample
from textsr.data.downscaling import downscale_image
from textsr.errors import TextsrError
from textsr.imaging.conversion import convert_array
from textsr.imaging.geometry import crop_line
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import Layout, Pixels, encode_png, rescale_image
from textsr.markup.encoding import read_text
from textsr.ocr.settings import RAPIDOCR_ENGINE
from textsr.reader.loading import load_bundled_reader
from textsr.reader.reader import Reader
from textsr.utils.files import write_atomically

# A reader makes no errors against its own prediction for the same image, so held-out lines are degraded further.
_HELD_OUT_DOWNSCALE_FACTOR = 1.25
_HELD_OUT_JPEG_QUALITY = 75
_MAX_REVIEWED_SAMPLES = 40
_REVIEW_UPSCALE_FACTOR = 3
_LABEL_SUFFIX = ".gt.txt"


class PseudoLabeler:
    """Labels images with the bundled default reader for the language `lang`. It is thread-safe."""

    def __init__(self, lang: str) -> None:
        bundle = load_bundled_reader("default", lang)
        self._lr_reader = Reader(bundle)
        # RapidOCR is accurate enough on HR images, and alone it has no errors in common with Tesseract.
        is_rapidocr = bundle.spec.primary_branch.engine == RAPIDOCR_ENGINE
        self._hr_reader = Reader(bundle.edit_spec(branches=bundle.spec.branches[:1]) if is_rapidocr else bundle)

    def predict_text(self, hr_image: Pixels, layout: Layout) -> str:
        """Return the text of `hr_image`."""
        return self._hr_reader.recognize_page(hr_image, layout).text

    def extract_confident_lines(self, sample: Sample, layout: Layout) -> list[Sample]:
        """Return one pseudo-labeled sample for each high-confidence line in the LR image of `sample`."""
        lr_image = sample.lr_image
        line_samples = []
        for line_number, line in enumerate(self._lr_reader.recognize_lines(lr_image, layout), 1):
            if not line.is_confident:
                continue
            crop = lr_image if layout == "line" else crop_line(lr_image, line.corners)
            if sample.split != "train":
                crop = downscale_image(crop, _HELD_OUT_DOWNSCALE_FACTOR, _HELD_OUT_JPEG_QUALITY)
            line_id = sample.id if layout == "line" else f"{sample.id}@{line_number}"
            line_samples.append(
                replace(
                    sample, id=line_id, lr_png=encode_png(crop), text=line.text, is_pseudo_labeled=True, layout="line"
                )
            )
        return line_samples


def write_review_files(dataset: Dataset, directory: Path) -> int:
    """Write pseudo-labeled validation images and their text to `directory`, and return the number of samples.

    Existing files are not overwritten, so corrections are preserved.
    """
    pseudo_labeled_samples = [
        sample for sample in dataset.load_scored_samples("validation") if sample.is_pseudo_labeled
    ]
    samples = pseudo_labeled_samples[:_MAX_REVIEWED_SAMPLES]
    for sample in samples:
        stem = _get_review_stem(sample, directory)
        image_path, label_path = directory / f"{stem}.png", directory / f"{stem}{_LABEL_SUFFIX}"
        if not image_path.exists():
            write_atomically(image_path, encode_png(_get_review_image(sample)))
        if not label_path.exists():
            write_atomically(label_path, f"{sample.text}\n")
    return len(samples)


def apply_corrections(
    samples: Iterator[Sample], directory: Path, character_map: Mapping[str, str], skipped: list[str]
) -> Iterator[Sample]:
    """Yield `samples` with the corrected labels in `directory`. A label from the source is never replaced.

    Label files that match no sample are reported in `skipped`.
    """
    if not directory.is_dir():
        raise TextsrError(f"There is no directory of corrections at {directory}.")
    unused_paths = set(directory.glob(f"*{_LABEL_SUFFIX}"))
    for sample in samples:
        if sample.is_pseudo_labeled or sample.text is None:
            label_path = directory / f"{_get_review_stem(sample, directory)}{_LABEL_SUFFIX}"
            if label_path in unused_paths:
                unused_paths.remove(label_path)
                text = read_text(label_path).strip()
                if normalize_label(text) != sample.text:
                    sample = replace(sample, text=normalize_label(text, character_map), is_pseudo_labeled=False)
        yield sample
    skipped += [
        f"{path}: it matches no pseudo-labeled image of this source, with these options."
        for path in sorted(unused_paths)
    ]


def _get_review_stem(sample: Sample, directory: Path) -> str:
    """Return the stem of the review files of `sample`. It hashes the pixels too, because datasets may share ids."""
    old_path = directory / f"{migrations.get_format_1_review_name(sample.id)}.png"
    if old_path.is_file() and np.array_equal(read_page(old_path).pixels, _get_review_image(sample)):
        return old_path.stem
    id_digest = hashlib.sha256(sample.id.encode()).hexdigest()[:10]
    pixel_digest = hashlib.sha256(sample.lr_image.tobytes()).hexdigest()[:8]
    return f"{id_digest}-{pixel_digest}"


def _get_review_image(sample: Sample) -> Pixels:
    hr_image = sample.hr_image
    return convert_array(
        rescale_image(sample.lr_image, _REVIEW_UPSCALE_FACTOR, "lanczos") if hr_image is None else hr_image
    )
