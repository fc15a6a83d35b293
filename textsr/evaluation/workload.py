"""The OCR workload of samples, estimated from their labels, and subsets and shards of a given workload."""

from collections.abc import Iterable, Sequence
from itertools import batched
from random import Random

from textsr.data.dataset import Sample
from textsr.imaging.transforms import Layout

_IMAGE_OVERHEAD_CHARACTERS = 20  # the fixed cost of an image, as a length of text
_LINES_PER_SHARD = 32


def measure_workload(samples: Iterable[Sample]) -> int:
    """Return the workload of `samples` in characters. The time of OCR is roughly proportional to it."""
    return sum(len(sample.text or "") + _IMAGE_OVERHEAD_CHARACTERS for sample in samples)


def select_screening_samples(samples: Sequence[Sample], max_workload: float) -> list[Sample]:
    """Return a seeded subset of `samples`, in their order, of at most `max_workload`, or else the smallest sample."""
    shuffled = Random(0).sample(samples, len(samples))
    selected_ids, total_workload = set(), 0
    for sample in shuffled:
        if total_workload + (workload := measure_workload([sample])) <= max_workload:
            selected_ids.add(sample.id)
            total_workload += workload
    selected = [sample for sample in samples if sample.id in selected_ids]
    return selected or sorted(samples, key=lambda sample: measure_workload([sample]))[:1]


def split_into_shards(samples: Sequence[Sample], default_layout: Layout) -> list[list[Sample]]:
    """Group `samples` into the inputs of tasks: each page alone, and line images in batches."""
    pages = [sample for sample in samples if (sample.layout or default_layout) == "page"]
    lines = [sample for sample in samples if (sample.layout or default_layout) == "line"]
    return [[page] for page in pages] + [list(batch) for batch in batched(lines, _LINES_PER_SHARD)]
