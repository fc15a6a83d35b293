"""Building a dataset from a source, and the key that identifies that source."""

import hashlib
import logging
import shutil
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random

from textsr import migrations
from textsr.data.characters import count_characters, format_code_point, is_unprintable, normalize_label
from textsr.data.dataset import (
    SPLITS,
    Dataset,
    DatasetInfo,
    ImageRecord,
    Sample,
    Split,
    SplitRecord,
    is_dataset,
    write_dataset,
)
from textsr.data.growth import inherit_splits, match_records
from textsr.data.import_plan import ImportPlan, create_sample, crop_corrected_lines, plan_import
from textsr.data.pseudo_labels import PseudoLabeler, apply_corrections
from textsr.data.settings import DataSettings
from textsr.data.sources.corrected_lines import attach_corrections, list_corrections_paths
from textsr.data.sources.discovery import open_source
from textsr.data.sources.label_files import replace_surrogates
from textsr.data.sources.types import SPLIT_NAMES, Source, SourceItem
from textsr.data.splits import assign_splits, find_originals, regroup_items
from textsr.errors import InvalidImageError, TextsrError
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import Layout
from textsr.ocr.text import MIN_MEAN_CONFIDENCE
from textsr.utils.concurrency import map_in_threads
from textsr.utils.files import replace_atomically
from textsr.utils.logging import track_progress

logger = logging.getLogger(__name__)

_MAX_LOGGED_CHARACTERS = 8
# These two apply to a source that has neither text nor HR images.
_MAX_SELF_LABELED_TRAINING_IMAGES = 100
_MIN_SELF_LABELED_LINES = 60
_UNSCORABLE_REASON = "it is held out, but has no text, and no high-resolution image to pseudo-label."


def build_dataset(
    source_path: Path | None,
    output_path: Path,
    settings: DataSettings,
    splits: Sequence[Split] | None = SPLITS,
    lang: str = "eng",
    previous: Dataset | None = None,
) -> Dataset:
    """Write a dataset for any value of DATA.

    If `source_path` is None, the built-in dataset is rendered. A dataset file is copied. Anything else is passed to
    `import_source`, which describes the other parameters.

    Raises:
        TextsrError: The source is invalid, or it is a dataset file and `settings` are not the defaults.
    """
    if source_path is None:
        from textsr.data.synthetic.datasets import render_builtin_dataset  # imports PyTorch and fontTools

        return render_builtin_dataset(output_path, settings)
    if is_dataset(source_path):
        if settings != DataSettings():
            raise TextsrError(
                f"{source_path} is imported already, so its scale and splits are fixed; omit the data options."
            )
        with replace_atomically(output_path) as temporary_path:
            shutil.copyfile(source_path, temporary_path)
        return Dataset(output_path)
    return import_source(source_path, output_path, settings, splits, lang, previous)


def import_source(
    source_path: Path,
    output_path: Path,
    settings: DataSettings,
    splits: Sequence[Split] | None = SPLITS,
    lang: str = "eng",
    previous: Dataset | None = None,
) -> Dataset:
    """Convert a user's images and labels to a dataset.

    Args:
        source_path: A directory, a zip archive, a manifest, an image or a PDF.
        output_path: The Parquet file to write.
        settings: How to classify, downscale and split the images.
        splits: The splits to keep. If None, every image is a test image.
        lang: The language in which unlabeled images are pseudo-labeled.
        previous: An earlier import. Its images keep their splits, unless `settings` ask for a different split.

    Raises:
        TextsrError: The source is invalid, or has too little text to score against.
    """
    with open_source(source_path) as source:
        if not source.items:
            raise TextsrError(f"No usable image in {source_path}. {' '.join(source.skipped[:1])}".strip())
        items = attach_corrections(source, settings.corrections)
        items = regroup_items(items, settings.group_by) if settings.group_by else items
        items = [replace(item, text=normalize_label(item.text, settings.character_map)) for item in items]
        _log_unprintable_characters(items)
        plan = plan_import(items, settings)
        importer = _Importer(items, plan, settings, source.skipped)
        layout = "line" if importer.is_self_labeled else plan.layout
        description = plan.describe_images(items)
        info = DatasetInfo(
            source=description if source.is_plain_directory else f"{source.kind}, {description}",
            layout=layout,
            scale=plan.scale,
            max_scored_samples=settings.get_max_scored_samples(layout),
            is_self_labeled=importer.is_self_labeled,
        )
        selected_items, split_record = importer.split_items(splits, previous)
        samples = importer.generate_samples(selected_items, PseudoLabeler(lang))
        if settings.corrections:
            samples = apply_corrections(samples, settings.corrections, settings.character_map, source.skipped)
        samples = importer.validate_samples(samples, splits or ["test"])
        return write_dataset(output_path, samples, info, map(source.format_message, source.skipped), split_record)


def _log_unprintable_characters(items: Sequence[SourceItem]) -> None:
    counts = count_characters(item.text for item in items if item.text)
    if characters := [character for character, _ in counts.most_common() if is_unprintable(character)]:
        logger.warning(
            f"The labels have {sum(map(counts.__getitem__, characters))} private-use or control characters, such as "
            f"{', '.join(map(format_code_point, characters[:_MAX_LOGGED_CHARACTERS]))}. No pretrained model outputs "
            "them; data.character_map can replace them."
        )


@dataclass
class _Importer:
    """The stages of one import. Each appends a message to `skipped` for every item that it omits."""

    items: list[SourceItem]
    plan: ImportPlan
    settings: DataSettings
    skipped: list[str]

    @cached_property
    def is_self_labeled(self) -> bool:
        """Whether the source has neither text nor HR images, so that all labels are read from the LR images."""
        return all(self.plan.is_lr_only(item) and not item.label_length for item in self.items)

    def _is_scorable_whole(self, item: SourceItem) -> bool:
        """Return False for an unlabeled LR image in a source that has other references. It is for training only."""
        return self.is_self_labeled or bool(item.text) or not self.plan.is_lr_only(item)

    def _is_scorable(self, item: SourceItem) -> bool:
        return self._is_scorable_whole(item) or bool(item.corrections)

    def _match_previous_images(self, previous: Dataset | None) -> dict[str, ImageRecord]:
        """Return the record in `previous` of each item, by id, or none if it was split with other settings."""
        record = previous.load_split_record() if previous else SplitRecord(None, [])
        if record.settings_digest not in (None, self.settings.compute_split_digest()):
            return {}
        return match_records({item.id: self.plan.pixel_digests.get(item.id, "") for item in self.items}, record.images)

    def split_items(
        self, splits: Sequence[Split] | None, previous: Dataset | None
    ) -> tuple[list[SourceItem], SplitRecord | None]:
        """Return the items that belong to `splits`, with their split set, and the record of all items' splits.

        If `splits` is None, all are test items.
        """
        items = self.items
        if not splits:
            self.skipped += [f"{item.id}: {_UNSCORABLE_REASON}" for item in items if not self._is_scorable(item)]
            return [replace(item, split="test") for item in items if self._is_scorable(item)], None
        previous_records = self._match_previous_images(previous)
        items, previous_splits = inherit_splits(items, previous_records)
        originals = find_originals(items, self.plan.pixel_digests, previous_records)
        scorable_originals = [item for item in items if self._is_scorable(item) and originals[item.id] is item]
        split_by_group = {
            item.group: item.split for item in assign_splits(scorable_originals, self.settings, previous_splits)
        }
        for item in sorted(items, key=lambda item: originals[item.id] is not item):
            # A document that contains only duplicates gets the split of its first original.
            default_split = previous_splits.get(item.group) or split_by_group.get(originals[item.id].group)
            split_by_group.setdefault(item.group, item.split or default_split or "train")
        records = []
        selected_items = []
        for item in items:
            split, original = split_by_group[item.group], originals[item.id]
            is_held_out = split != "train" or item.split not in (None, "train")
            if split != split_by_group[original.group]:
                self.skipped.append(f"{item.id}: it is a copy of {original.id}, which is in another split.")
                continue
            records.append(ImageRecord(item.id, item.group, split or "train", self.plan.pixel_digests.get(item.id, "")))
            if is_held_out and not self._is_scorable(item):
                self.skipped.append(f"{item.id}: {_UNSCORABLE_REASON}")
            elif split in splits:
                selected_items.append(replace(item, split=split))
        return selected_items, SplitRecord(self.settings.compute_split_digest(), records)

    def _select_for_labeling(self, items: list[SourceItem]) -> set[str]:
        """Return the ids of the items to pseudo-label. OCR is slow, so these are only as many as a search uses."""

        def get_quota(split: Split | None, layout: Layout) -> int:
            minimum = _MAX_SELF_LABELED_TRAINING_IMAGES if self.is_self_labeled and split == "train" else 0
            return max(minimum, self.settings.get_max_scored_samples(layout))

        labeled_counts = Counter((item.split, self.plan.layouts[item.id]) for item in items if item.text)
        selected_ids = set()
        for item in Random(self.settings.seed).sample(items, len(items)):
            key = item.split, self.plan.layouts[item.id]
            if not item.text and labeled_counts[key] < get_quota(*key) and self._is_scorable_whole(item):
                labeled_counts[key] += 1
                selected_ids.add(item.id)
        return selected_ids

    def generate_samples(self, items: list[SourceItem], labeler: PseudoLabeler) -> Iterator[Sample]:
        """Convert `items` to samples in a thread pool, pseudo-labeling a subset of the unlabeled ones."""
        ids_to_label = self._select_for_labeling(items)

        def convert_item(item: SourceItem) -> list[Sample] | InvalidImageError:
            try:
                return self._convert_item(item, labeler if item.id in ids_to_label else None)
            except InvalidImageError as error:
                return error

        if self.is_self_labeled and len(ids_to_label) < len(items):
            unread_count = len(items) - len(ids_to_label)
            self.skipped.append(f"{unread_count} images were not read, because data.most_scored is reached.")
            items = [item for item in items if item.id in ids_to_label]
        for result in track_progress(map_in_threads(convert_item, items), len(items), "Importing"):
            if isinstance(result, InvalidImageError):
                self.skipped.append(str(result))
            else:
                yield from result

    def _convert_item(self, item: SourceItem, labeler: PseudoLabeler | None) -> list[Sample]:
        sample, original_image = create_sample(item, self.plan, self.settings)
        corrected_lines = list(crop_corrected_lines(item, sample, self.settings))
        layout = self.plan.layouts[item.id]
        if labeler is None:
            is_used = sample.split == "train" or self._is_scorable_whole(item)
            return [sample, *corrected_lines] if is_used else corrected_lines
        if self.is_self_labeled:
            line_samples = labeler.extract_confident_lines(sample, layout)
            if not line_samples:
                raise InvalidImageError(
                    f"{item.id}: none of its lines reaches the confidence that a pseudo-label needs."
                )
            return line_samples
        if item.pseudo_label_image_path:
            original_image = read_page(item.pseudo_label_image_path).pixels
        text = normalize_label(labeler.predict_text(original_image, layout))
        return [replace(sample, text=text, is_pseudo_labeled=text is not None), *corrected_lines]

    def validate_samples(self, samples: Iterator[Sample], splits: Sequence[Split]) -> Iterator[Sample]:
        """Yield `samples`, then raise `TextsrError` if `splits` cannot be scored. No dataset file results then."""
        labeled_counts: Counter[str] = Counter()
        for sample in samples:
            if sample.text is not None:
                labeled_counts[sample.split] += 1
            yield sample
        if self.is_self_labeled and labeled_counts.total() < _MIN_SELF_LABELED_LINES * len(splits) / len(SPLITS):
            raise TextsrError(
                f"These images have no labels, and only {labeled_counts.total()} of their lines are read with a "
                f"confidence of {MIN_MEAN_CONFIDENCE}; {_MIN_SELF_LABELED_LINES} are needed. "
                "Add images, or put the text of some in "
                ".gt.txt files beside them."
            )
        for split in splits:
            if split != "train" and not labeled_counts[split]:
                first_reason = " ".join(self.skipped[:1])
                raise TextsrError(f"No {split} image has any text to score against. {first_reason}".strip())


def get_reimport_settings(dataset: Dataset, settings: DataSettings) -> DataSettings:
    """Return `settings`, adjusted so that importing the source of `dataset` again gives the same fingerprint."""
    return settings.edited(**migrations.get_reimport_overrides(dataset.info.model_dump(), settings.model_dump()))


def compute_source_key(source_path: Path | None, settings: DataSettings) -> str:
    """Hash the contents of a source with `settings`. Equal keys give equal datasets, so a rerun can skip the import."""
    return _hash_source(source_path, settings, settings.compute_digest(), _serialize_item)


def compute_format_1_source_key(source_path: Path | None, settings: DataSettings) -> str:
    """Return the key that a format-1 workspace stored for `source_path` and `settings`."""
    settings_digest = migrations.hash_format_1_settings(settings.model_dump_json(exclude_defaults=True))
    return _hash_source(source_path, settings, settings_digest, _serialize_format_1_item)


def _serialize_item(item: SourceItem, source: Source) -> str:
    """Return the text of `item` that is hashed. Workspaces store the hash, so this text must never change."""
    transcript = "None"
    if item.transcript:
        text, lines, page_size = item.transcript
        transcript = f"Transcript(text={text!r}, lines={lines!r}, size={page_size!r})"
    return (
        f"({item.id!r}, {item.group!r}, {item.text!r}, {item.split!r}, "
        f"{item.image_kind!r}, {transcript}, {item.aspect_ratio!r})"
    )


def _serialize_format_1_item(item: SourceItem, source: Source) -> str:
    item_id, group = item.id, item.group
    if source.is_plain_directory:
        file_name = replace_surrogates(item.image_path.name)
        item_id, group = migrations.get_format_1_id_and_group(
            item_id, group, file_name, source.archive_root, SPLIT_NAMES
        )
    return repr((item_id, group, item.text, item.split))


def _hash_source(
    source_path: Path | None,
    settings: DataSettings,
    settings_digest: str,
    serialize_item: Callable[[SourceItem, Source], str],
) -> str:
    digest = hashlib.sha256(settings_digest.encode())
    if source_path and is_dataset(source_path):
        digest.update(Dataset(source_path).info.fingerprint.encode())
    elif source_path:
        with open_source(source_path) as source:
            for item in source.items:
                digest.update(serialize_item(item, source).encode())
            image_paths = dict.fromkeys(path for item in source.items for path in (item.image_path, item.hr_path))
            correction_paths = sorted(settings.corrections.glob("*.txt")) if settings.corrections else []
            correction_paths += list_corrections_paths(source, settings.corrections)
            for path in filter(None, [*image_paths, *correction_paths]):
                with suppress(OSError):  # the import reports unreadable files
                    digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
