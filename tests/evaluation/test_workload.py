"""Screening subsets and shards."""

from hypothesis import given
from hypothesis import strategies as st

from textsr.data.dataset import Sample
from textsr.evaluation.workload import measure_workload, select_screening_samples, split_into_shards

SAMPLE_LISTS = st.lists(st.tuples(st.integers(0, 3000), st.sampled_from(["line", "page", None])), min_size=1).map(
    lambda entries: [
        Sample(str(index), "", "validation", b"", text="a" * length, layout=layout)
        for index, (length, layout) in enumerate(entries)
    ]
)


@given(SAMPLE_LISTS, st.integers(1, 10_000))
def test_screening_samples_fit_the_workload_and_are_never_empty(samples, max_workload):
    selected = select_screening_samples(samples, max_workload)
    assert selected == [sample for sample in samples if sample in selected] != []
    assert len(selected) == 1 or measure_workload(selected) <= max_workload


@given(SAMPLE_LISTS)
def test_shards_hold_every_sample_once_and_each_page_alone(samples):
    shards = split_into_shards(samples, "page")
    assert sorted(sample.id for shard in shards for sample in shard) == sorted(sample.id for sample in samples)
    assert all(len(shard) == 1 or {sample.layout for sample in shard} == {"line"} for shard in shards)
