"""Splitting by source document, so that no document is used for both training and evaluation."""

import math
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from random import Random

from textsr.data.dataset import Split
from textsr.data.settings import DataSettings
from textsr.data.sources.types import SourceItem
from textsr.errors import TextsrError

_HELD_OUT_FRACTION = 0.2
_HELD_OUT_SPLITS: tuple[Split, ...] = ("test", "validation")  # in the order in which they are filled
# A random split is rejected if a held-out split has more than this multiple of its intended text, or less than the
# inverse. If every draw is rejected, the best is kept.
_MAX_IMBALANCE_RATIO = 2
_MAX_DRAW_COUNT = 100
_EXTENSION_AND_PAGE = re.compile(r"\.\w+(#\d+)?$")


class TooFewDocumentsError(TextsrError):
    """The source has too few documents to give each split one."""


def regroup_items(items: list[SourceItem], pattern: str) -> list[SourceItem]:
    """Set each item's group to the match of `pattern` in its id, or to the first capture group if there is one."""
    expression = re.compile(unicodedata.normalize("NFC", pattern))

    def match_group(item: SourceItem) -> str:
        name = unicodedata.normalize("NFC", item.id)
        match = expression.search(name) or expression.search(_EXTENSION_AND_PAGE.sub("", name))
        if match is None:
            raise TextsrError(f"--group-by '{pattern}' does not match the name {item.id}.")
        return match[1] if expression.groups and match[1] is not None else match[0]

    return [replace(item, group=match_group(item)) for item in items]


def find_originals(
    items: list[SourceItem], pixel_digests: Mapping[str, str], previous_ids: Container[str] = ()
) -> dict[str, SourceItem]:
    """Map each item's id to the one item that represents all items with the same pixel digest.

    Test items take precedence, then validation items, then those in `previous_ids`, then labeled items; ties go
    to the first in `items`.
    """

    def get_rank(item: SourceItem) -> tuple[bool, ...]:
        return item.split != "test", item.split != "validation", item.id not in previous_ids, not item.text

    originals: dict[str, SourceItem] = {}
    for item in sorted(items, key=get_rank):
        originals.setdefault(pixel_digests.get(item.id, item.id), item)
    return {item.id: originals[pixel_digests.get(item.id, item.id)] for item in items}


def assign_splits(
    items: list[SourceItem], settings: DataSettings, previous_splits: Mapping[str, Split] | None = None
) -> list[SourceItem]:
    """Give every item a split. Splits that the source defines are kept; the others are sampled from its training data.

    Args:
        items: The images that can be scored.
        settings: The seed, and the size of the validation split.
        previous_splits: The split of each document in an earlier import, which is kept unless the source defines it.

    Raises:
        TextsrError: The source puts one document in two splits.
        TooFewDocumentsError: A split would be empty.
    """
    source_splits: dict[str, Split] = {}
    for item in items:
        if item.split and source_splits.setdefault(item.group, item.split) != item.split:
            raise TextsrError(f"The document '{item.group}' is in both {source_splits[item.group]} and {item.split}.")
    missing_splits = [split for split in _HELD_OUT_SPLITS if split not in source_splits.values()]
    pool = [item for item in items if source_splits.get(item.group, "train") == "train"]
    pool_groups = {item.group for item in pool}
    fixed_splits = {
        group: split
        for group, split in (previous_splits or {}).items()
        if group in pool_groups and (group not in source_splits or split in ("train", *missing_splits))
    }
    if len(pool_groups) <= len(missing_splits):
        raise TooFewDocumentsError(
            "Training, validation and test each need a document of their own, and there are only "
            f"{len({item.group for item in items})}. "
            "Identical images count once. Add more, or use --group-by '.*' to count every page as one."
        )
    split_by_group = source_splits | _SplitSampler(pool, fixed_splits, missing_splits, settings).sample_splits()
    return [replace(item, split=split_by_group[item.group]) for item in items]


class _SplitSampler:
    """Fills `missing_splits` with random documents of `items`, other than those of `fixed_splits`."""

    def __init__(
        self,
        items: Sequence[SourceItem],
        fixed_splits: dict[str, Split],
        missing_splits: Sequence[Split],
        settings: DataSettings,
    ) -> None:
        self._fixed_splits = fixed_splits
        self._missing_splits = missing_splits
        self._settings = settings
        self._image_counts = Counter(item.group for item in items)
        mean_length = round(statistics.fmean([item.label_length for item in items if item.label_length] or [1]))
        self._text_lengths: Counter[str] = Counter()
        for item in items:
            self._text_lengths[item.group] += item.label_length or mean_length

    def sample_splits(self) -> dict[str, Split]:
        """Return the split of every document, from the first draw whose text is balanced."""
        random = Random(self._settings.seed)
        draws = []
        for index in range(_MAX_DRAW_COUNT):
            groups = sorted(self._image_counts.keys() - self._fixed_splits.keys())
            random.shuffle(groups)
            # The first draw counts images, so that editing a label seldom changes a split.
            draws.append(self._fill_splits(groups, self._text_lengths if index else self._image_counts))
            if self._measure_imbalance(draws[-1]) <= _MAX_IMBALANCE_RATIO:
                return draws[-1]
        return min(draws, key=self._measure_imbalance)

    def _fill_splits(self, groups: list[str], group_sizes: Counter[str]) -> dict[str, Split]:
        """Move documents from the end of `groups` to each missing split, until it is nearest to its intended size."""
        split_by_group: dict[str, Split] = {**dict.fromkeys(groups, "train"), **self._fixed_splits}
        for index, split in enumerate(self._missing_splits):
            sizes = group_sizes
            target_size = _HELD_OUT_FRACTION * _sum_sizes(sizes, split_by_group, "train", split)
            if split == "validation" and self._settings.validation_count:
                sizes, target_size = self._image_counts, self._settings.validation_count
            empty_splits = {"train", *self._missing_splits[index + 1 :]} - set(self._fixed_splits.values())
            split_size = _sum_sizes(sizes, split_by_group, split)
            while len(groups) > len(empty_splits):
                if split_size and split_size + sizes[groups[-1]] / 2 > target_size:
                    break
                split_size += sizes[groups[-1]]
                split_by_group[groups.pop()] = split
        return split_by_group

    def _measure_imbalance(self, split_by_group: Mapping[str, Split]) -> float:
        """Return the largest ratio, either way, between the text of a missing split and its intended amount."""
        ratios = [1.0]
        remaining_length = self._text_lengths.total()
        for split in self._missing_splits:
            length = _sum_sizes(self._text_lengths, split_by_group, split)
            if not (split == "validation" and self._settings.validation_count):
                target_length = _HELD_OUT_FRACTION * remaining_length
                ratios.append(max(length / target_length, target_length / length) if length else math.inf)
            remaining_length -= length
        return max(ratios)


def _sum_sizes(group_sizes: Counter[str], split_by_group: Mapping[str, Split], *splits: Split) -> int:
    return sum(group_sizes[group] for group, split in split_by_group.items() if split in splits)
