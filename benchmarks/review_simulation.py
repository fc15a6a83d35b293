"""Simulates `textsr review`: how much its lines teach, compared with random ones.

    python benchmarks/review_simulation.py --data DIR --split validation

The pretrained engine textsr reads the training pages. The corrections come from their labels, and a line that matches
no label is skipped. The recognizer is then fine-tuned for the same number of steps on each selection, and scored on
the detected lines of `--split`.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from optuna.trial import FixedTrial

from textsr.data.alignment import align_lines
from textsr.data.dataset import Dataset, LabeledLine, Split
from textsr.data.importer import build_dataset
from textsr.data.line_extraction import TrainingLine
from textsr.data.settings import DataSettings
from textsr.evaluation.metrics import count_character_errors, count_word_errors
from textsr.imaging.geometry import compute_intersection_area, crop_line, quad_to_box
from textsr.imaging.transforms import Pixels
from textsr.ocr.text import Line, Token
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle
from textsr.review.selection import LineSelector
from textsr.studies.settings import SpaceSettings
from textsr.training.ctc_trainer import CtcTrainer
from textsr.training.recognizers.protocol import get_recognizer_class
from textsr.training.settings import LineSettings, TrainingDuration

COLLECTIONS = {
    "typewritten-deu": DataSettings(),
    # The collection's two projects transcribe the same glyphs differently.
    "fraktur": DataSettings(character_map={"⸗": "-", "aͤ": "ä", "oͤ": "ö", "uͤ": "ü"}),
}
_ENGINE = "textsr"
_MIN_OVERLAP = 0.5  # of the smaller box, for a detected line and a label to match
_MAX_SCORED_LINES = 400


class DetectedLine(NamedTuple):
    page_id: str
    tokens: Sequence[Token]
    crop: Pixels
    label: str | None  # None if the simulated user skips the line


def find_label(line: Line, labeled_lines: Sequence[LabeledLine]) -> str | None:
    """Return the label that has the extent of `line`, or else the part of the overlapping labels that it reads."""
    box = quad_to_box(line.corners)
    area = compute_intersection_area(box, box)
    overlapping_lines = [
        it
        for it in labeled_lines
        if compute_intersection_area(box, it.box) >= _MIN_OVERLAP * min(area, compute_intersection_area(it.box, it.box))
    ]
    if len(overlapping_lines) == 1:
        text, label_box = overlapping_lines[0]
        if max(abs(box[0] - label_box[0]), abs(box[2] - label_box[2])) < (box[3] - box[1]):
            return text
    return align_lines([line.text], " ".join(it.text for it in sorted(overlapping_lines, key=lambda it: it.box)))[0]


def detect_lines(dataset: Dataset, split: Split, bundle: ReaderBundle) -> Iterator[DetectedLine]:
    reader = Reader(bundle)
    for sample in dataset.iter_samples(split):
        image = sample.lr_image
        for line in reader.recognize_lines(image, "page"):
            yield DetectedLine(sample.id, line.tokens, crop_line(image, line.corners), find_label(line, sample.lines))


def select_by_review(pool: Sequence[DetectedLine], count: int) -> tuple[list[DetectedLine], int]:
    """Return the first `count` lines with a label that `textsr review` offers, and the number that are skipped."""
    selector: LineSelector[DetectedLine] = LineSelector()
    for line in pool:
        selector.add_line(line, line.tokens, line.page_id)
    lines: list[DetectedLine] = []
    while len(selector) and len(lines) < count:
        lines += filter(lambda line: line.label, [selector.pop_line()])
    return lines, len(pool) - len(selector) - len(lines)


def fine_tune(bundle: ReaderBundle, lines: Sequence[DetectedLine], step_count: int, seed: int) -> ReaderBundle:
    """Return `bundle` after training on `lines`, with the settings of a search's first trial."""
    recognizer_class = get_recognizer_class(_ENGINE)
    kind = recognizer_class.trial_kinds[0]
    params = recognizer_class.get_initial_params(kind, None)
    fields = recognizer_class.suggest_params(FixedTrial(params), kind, dict(SpaceSettings()))
    settings = LineSettings(engine=_ENGINE, augmentation=params["augmentation"], seed=seed, **fields)
    training_lines = [TrainingLine.from_line_image(line.crop, line.label or "") for line in lines]
    duration, device = TrainingDuration(steps=step_count), torch.device("cpu")
    trainer = CtcTrainer(settings, duration, bundle, training_lines, [], device=device, language_file=None)
    trainer.train_until(1)
    return trainer.export_bundle("simulation")


def compute_error_rates(bundle: ReaderBundle, lines: Sequence[DetectedLine]) -> tuple[float, float]:
    """Return the character and the word error rate of `bundle` on `lines`, in percent."""
    reader = Reader(bundle)
    pairs = [(reader.recognize_page(line.crop, "line").text, line.label or "") for line in lines]
    character_errors = sum(count_character_errors(*pair) for pair in pairs)
    word_errors = sum(count_word_errors(*pair, "line") for pair in pairs)
    return (
        100 * character_errors / sum(len(label) for _, label in pairs),
        100 * word_errors / sum(len(label.split()) for _, label in pairs),
    )


def load_lines(
    data_directory: Path, name: str, split: Split, bundle: ReaderBundle
) -> tuple[list[DetectedLine], list[DetectedLine]]:
    """Return the lines of the training pages of the collection `name`, and a sample of the labeled ones of `split`."""
    with tempfile.TemporaryDirectory() as directory:
        source_path = data_directory / "collections" / f"{name}.zip"
        dataset = build_dataset(source_path, Path(directory, "dataset.parquet"), COLLECTIONS[name], lang="deu")
        labeled_lines = [line for line in detect_lines(dataset, split, bundle) if line.label]
        scored_lines = Random(0).sample(labeled_lines, min(_MAX_SCORED_LINES, len(labeled_lines)))
        return list(detect_lines(dataset, "train", bundle)), scored_lines


def simulate_collection(name: str, arguments: argparse.Namespace) -> None:
    bundle = ReaderBundle.from_engine(_ENGINE).edit_spec(lang="deu")
    pool, scored_lines = load_lines(arguments.data, name, arguments.split, bundle)
    labeled_pool = [line for line in pool if line.label]
    reviewed_lines, skipped_count = select_by_review(pool, arguments.lines)
    print(f"{name}: {len(pool)} lines to choose from, {len(scored_lines)} scored; review had {skipped_count} skipped")
    print("  pretrained: {:.2f} % of characters, {:.2f} % of words".format(*compute_error_rates(bundle, scored_lines)))
    seeds = range(arguments.seeds)
    selections = {f"{arguments.lines} by review": [reviewed_lines for _ in seeds]}
    for count in (arguments.lines, 2 * arguments.lines):
        selections[f"{count} random"] = [Random(seed).sample(labeled_pool, count) for seed in seeds]
    for label, lines_by_seed in selections.items():
        rates = [
            compute_error_rates(fine_tune(bundle, lines, arguments.steps, seed), scored_lines)
            for seed, lines in enumerate(lines_by_seed)
        ]
        character_rates, word_rates = (", ".join(f"{rate:.2f}" for rate in it) for it in zip(*rates, strict=True))
        length = statistics.fmean(sum(len(line.label or "") for line in lines) for lines in lines_by_seed)
        print(
            f"  {label} ({length:.0f} characters): {character_rates} % of characters, {word_rates} % of words",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the public datasets")
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    parser.add_argument("--collection", choices=COLLECTIONS, action="append", help="by default, all")
    parser.add_argument("--lines", type=int, default=150, help="the number of corrected lines")
    parser.add_argument("--steps", type=int, default=300, help="the training steps for each selection")
    parser.add_argument("--seeds", type=int, default=2, help="the runs of each selection")
    arguments = parser.parse_args()
    for name in arguments.collection or COLLECTIONS:
        simulate_collection(name, arguments)


if __name__ == "__main__":
    main()
