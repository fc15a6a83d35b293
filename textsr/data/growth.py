"""A source that grows between imports: keeping each image's split, and comparing the two datasets."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from textsr.data.dataset import SPLITS, Dataset, ImageRecord, Split
from textsr.data.sources.types import SourceItem

_MIN_RETAINED_FRACTION = 0.5  # of a dataset's images, for another dataset to come from the same source


@dataclass(frozen=True)
class DatasetChanges:
    """The differences from one dataset to a later one.

    Attributes:
        is_same_source: Whether the later dataset has at least half of the earlier one's images.
        added_count: The number of samples that have text only in the later dataset.
        moved_ids: The images whose split differs.
        stale_ids: The ids of samples in both datasets whose pixels, labels or layout differ.
    """

    is_same_source: bool
    added_count: int
    moved_ids: tuple[str, ...]
    stale_ids: tuple[str, ...]

    @property
    def is_grown(self) -> bool:
        """Whether a model that was trained on the earlier dataset can be evaluated on the later one."""
        return self.is_same_source and not self.moved_ids


def match_records(pixel_digests: Mapping[str, str], records: Iterable[ImageRecord]) -> dict[str, ImageRecord]:
    """Return the earlier record of each image in `pixel_digests`, which maps the current ids to their digests.

    An image is matched by its id if its pixels are unchanged, else by its pixels if it was renamed, else by its id.
    If most pixels differ, the source is another one, in which an equal id means nothing.
    """
    records_by_id = {record.id: record for record in records}
    renamed_records = {
        record.pixel_digest: record
        for record in records_by_id.values()
        if record.pixel_digest and pixel_digests.get(record.id) != record.pixel_digest
    }
    current_digests = set(pixel_digests.values())
    retained_count = sum(it.pixel_digest in current_digests or not it.pixel_digest for it in records_by_id.values())
    is_same_source = retained_count >= _MIN_RETAINED_FRACTION * len(records_by_id)
    matches = {}
    for image_id, digest in pixel_digests.items():
        record = records_by_id.get(image_id)
        if record is None or record.pixel_digest != digest:
            record = renamed_records.get(digest, record if is_same_source else None)
        if record:
            matches[image_id] = record
    return matches


def inherit_splits(
    items: Sequence[SourceItem], records_by_id: Mapping[str, ImageRecord]
) -> tuple[list[SourceItem], dict[str, Split]]:
    """Return `items`, and the split of each of their documents that has an image in `records_by_id`.

    A new top-level directory can merge documents from different splits. Those keep their earlier groups, and a new
    image joins the group of its directory.
    """
    splits_by_group = defaultdict(set)
    group_by_directory = {}
    for item in items:
        if record := records_by_id.get(item.id):
            splits_by_group[item.group].add(record.split)
            group_by_directory[PurePosixPath(item.id).parent] = record.group

    def restore_group(item: SourceItem) -> SourceItem:
        if record := records_by_id.get(item.id):
            return replace(item, group=record.group)
        return replace(item, group=group_by_directory.get(PurePosixPath(item.id).parent, item.group))

    items = [restore_group(item) if len(splits_by_group[item.group]) > 1 else item for item in items]
    return items, {item.group: records_by_id[item.id].split for item in items if item.id in records_by_id}


def compare_datasets(previous: Dataset, current: Dataset) -> DatasetChanges:
    """Return the changes from `previous` to `current`."""
    previous_records, current_records = previous.load_split_record().images, current.load_split_record().images
    matches = match_records({record.id: record.pixel_digest for record in current_records}, previous_records)
    previous_samples, current_samples = _hash_samples(previous), _hash_samples(current)
    shared_ids = [sample_id for sample_id in current_samples if sample_id in previous_samples]

    def has_same_pixels(record: ImageRecord) -> bool:
        match = matches[record.id]
        if record.pixel_digest and match.pixel_digest:
            return record.pixel_digest == match.pixel_digest
        old, new = previous_samples.get(match.id), current_samples.get(record.id)
        return old is None or new is None or old.pixel_digest == new.pixel_digest

    matched_records = [record for record in current_records if record.id in matches]
    labeled_ids = {sample_id for sample_id, sample in previous_samples.items() if sample.has_text}
    return DatasetChanges(
        is_same_source=sum(map(has_same_pixels, matched_records)) >= _MIN_RETAINED_FRACTION * len(previous_records),
        added_count=sum(it.has_text and sample_id not in labeled_ids for sample_id, it in current_samples.items()),
        moved_ids=tuple(record.id for record in matched_records if record.split != matches[record.id].split),
        stale_ids=tuple(it for it in shared_ids if previous_samples[it] != current_samples[it]),
    )


@dataclass(frozen=True)
class _SampleDigest:
    pixel_digest: bytes
    label_digest: bytes
    has_text: bool


def _hash_samples(dataset: Dataset) -> dict[str, _SampleDigest]:
    return {
        sample.id: _SampleDigest(
            hashlib.sha256(sample.lr_png + (sample.hr_png or b"")).digest(),
            hashlib.sha256(repr((sample.text, sample.lines, sample.layout)).encode()).digest(),
            sample.text is not None,
        )
        for sample in dataset.iter_samples(*SPLITS)
    }
