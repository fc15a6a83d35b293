"""Assigning documents to splits."""

from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from textsr.data.dataset import SPLITS
from textsr.data.settings import DataSettings
from textsr.data.sources.types import SourceItem
from textsr.data.splits import TooFewDocumentsError, assign_splits, regroup_items
from textsr.errors import TextsrError

page_count_lists = st.lists(st.integers(1, 40), min_size=3, max_size=30)
seeds = st.integers(0, 99)


def create_items(page_counts, split=None):
    return [
        SourceItem(f"{document_index}-{page_index}", str(document_index), Path(), split=split)
        for document_index, page_count in enumerate(page_counts)
        for page_index in range(page_count)
    ]


@given(page_count_lists, seeds)
def test_no_split_is_empty(page_counts, seed):
    assert {item.split for item in assign_splits(create_items(page_counts), DataSettings(seed=seed))} == set(SPLITS)


@given(page_count_lists, seeds)
def test_each_document_is_in_one_split(page_counts, seed):
    items = assign_splits(create_items(page_counts), DataSettings(seed=seed))
    assert len({(item.group, item.split) for item in items}) == len(page_counts)


def test_two_documents_cannot_be_split():
    with pytest.raises(TooFewDocumentsError, match="only 2"):
        assign_splits(create_items([5, 5]), DataSettings())


@pytest.mark.parametrize(("validation_count", "expected_count"), [(None, 113), (30, 30)])
def test_validation_size_defaults_to_a_fifth_of_training(validation_count, expected_count):
    items = [*create_items([1] * 567, "train"), SourceItem("t", "t", Path(), split="test")]
    counts = Counter(item.split for item in assign_splits(items, DataSettings(validation_count=validation_count)))
    assert counts == {"train": 567 - expected_count, "validation": expected_count, "test": 1}


def test_regroup_items_uses_the_first_capture_group():
    assert [item.group for item in regroup_items(create_items([2, 2]), r"-(\d)")] == ["0", "1", "0", "1"]


def test_regroup_items_rejects_a_pattern_that_does_not_match():
    with pytest.raises(TextsrError, match="does not match"):
        regroup_items(create_items([1]), "x")


@given(seeds)
def test_splits_are_balanced_by_text(seed):
    lengths = [4000, 4000, 3000, 3000, 2000, *[50] * 10]
    items = [SourceItem(str(index), str(index), Path(), text="a" * length) for index, length in enumerate(lengths)]
    split_lengths = Counter()
    for item in assign_splits(items, DataSettings(seed=seed)):
        split_lengths[item.split] += len(item.text)
    assert 0.1 <= split_lengths["test"] / sum(lengths) <= 0.4
    assert 0.1 <= split_lengths["validation"] / (sum(lengths) - split_lengths["test"]) <= 0.4


@given(page_count_lists, page_count_lists, seeds)
def test_added_documents_move_no_earlier_one(page_counts, added_page_counts, seed):
    settings = DataSettings(seed=seed)
    previous_splits = {item.group: item.split for item in assign_splits(create_items(page_counts), settings)}
    items = assign_splits(create_items(page_counts + added_page_counts), settings, previous_splits)
    assert {item.group: item.split for item in items}.items() >= previous_splits.items()


def test_added_documents_fill_every_split():
    previous_splits = {item.group: item.split for item in assign_splits(create_items([1] * 5), DataSettings())}
    items = assign_splits(create_items([1] * 100), DataSettings(), previous_splits)
    assert Counter(item.split for item in items) == {"train": 64, "validation": 16, "test": 20}
