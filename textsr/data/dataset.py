"""The Parquet dataset. It is written and read one row group at a time, so memory use does not grow with its size."""

import base64
import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import Field

from textsr import migrations
from textsr.data.settings import DEFAULT_MAX_SCORED_SAMPLES
from textsr.errors import TextsrError
from textsr.imaging.transforms import Layout, Pixels, decode_png
from textsr.settings import VersionedRecord
from textsr.utils.files import replace_atomically

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")

DATASET_FILE = "dataset.parquet"

_METADATA_KEY = b"textsr"
_SPLIT_RECORD_KEY = b"textsr.splits"
_MIXED_LAYOUT_FORMAT = 3  # earlier releases would take each line for a page
_LINE_ID_SUFFIX = re.compile(r"@\d+$")
_ROW_GROUP_BYTES = 4 << 20
_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("group", pa.string()),
        ("split", pa.string()),
        ("low_png", pa.binary()),
        ("high_png", pa.binary()),
        ("text", pa.string()),
        ("machine_read", pa.bool_()),
        ("lines", pa.list_(pa.struct([("text", pa.string()), ("box", pa.list_(pa.int32()))]))),
        ("has_high", pa.bool_()),  # selects the rows with an HR image without reading the images
        ("layout", pa.string()),
    ]
)
_INDEX_COLUMNS = ["group", "split", "text", "machine_read", "has_high", "layout"]


class LabeledLine(NamedTuple):
    """A line of a label, with its bounding box."""

    text: str
    box: tuple[int, int, int, int]  # left, top, right, bottom, in LR pixels


@dataclass(frozen=True)
class Sample:
    """One row of a dataset: a line or a page."""

    id: str
    group: str  # the source document
    split: Split
    lr_png: bytes
    hr_png: bytes | None = None
    text: str | None = None
    is_pseudo_labeled: bool = False  # `text` is OCR output, not a label from the source
    lines: tuple[LabeledLine, ...] = ()  # empty unless the label has line boxes
    layout: Layout | None = None  # set on every sample that is read from a dataset

    @property
    def lr_image(self) -> Pixels:
        """The low-resolution image, decoded on each access."""
        return decode_png(self.lr_png)

    @property
    def hr_image(self) -> Pixels | None:
        """The high-resolution image, if there is one, decoded on each access."""
        return decode_png(self.hr_png) if self.hr_png else None


class ImageRecord(NamedTuple):
    """The split of one page or line image of a source."""

    id: str
    group: str
    split: Split
    pixel_digest: str  # empty if it is unknown


class SplitRecord(NamedTuple):
    """How a source was split. It includes the images that gave no sample, so a later import can keep every split."""

    settings_digest: str | None  # of the settings that affect the split; None if it is unknown
    images: Sequence[ImageRecord]


def _to_row(sample: Sample, default_layout: Layout) -> dict[str, Any]:
    return {
        "id": sample.id,
        "group": sample.group,
        "split": sample.split,
        "low_png": sample.lr_png,
        "high_png": sample.hr_png,
        "text": sample.text,
        "machine_read": sample.is_pseudo_labeled,
        "lines": [{"text": line.text, "box": line.box} for line in sample.lines],
        "has_high": bool(sample.hr_png),
        "layout": sample.layout or default_layout,
    }


def _from_row(row: dict[str, Any], default_layout: Layout) -> Sample:
    return Sample(
        id=row["id"],
        group=row["group"],
        split=row["split"],
        lr_png=row["low_png"],
        hr_png=row["high_png"],
        text=row["text"],
        is_pseudo_labeled=row["machine_read"],
        lines=tuple(LabeledLine(line["text"], tuple(line["box"])) for line in migrations.get_line_boxes(row)),
        layout=row.get("layout", default_layout),
    )


class DatasetInfo(VersionedRecord):
    """The metadata of a dataset file."""

    max_format: ClassVar[int] = _MIXED_LAYOUT_FORMAT

    format: int = 2
    source: str  # a description for display
    layout: Layout  # "page" if there is any page
    scale: Literal[2, 4]
    max_scored_samples: Annotated[int, Field(alias="most_scored")]  # per split
    is_self_labeled: Annotated[bool, Field(alias="read_from_low")] = False  # all text is OCR output on LR images
    skipped: tuple[str, ...] = ()  # one message per unused input
    fingerprint: str = ""  # a hash of the images, texts and splits

    @property
    def has_degraded_held_out_lines(self) -> bool:
        """Whether the validation and test lines were degraded after they were pseudo-labeled."""
        return migrations.has_degraded_held_out_lines(self.model_dump())


def write_dataset(
    path: Path,
    samples: Iterable[Sample],
    info: DatasetInfo,
    skipped: Iterable[str] = (),
    split_record: SplitRecord | None = None,
) -> "Dataset":
    """Write a dataset file atomically, and open it.

    Args:
        path: The file to write.
        samples: The rows, in order.
        info: The metadata. Its `fingerprint` and `skipped` are replaced.
        skipped: Messages about unused inputs. It is read after `samples` is exhausted, so it may grow until then.
        split_record: How the source was split.
    """
    digest = hashlib.sha256(f"{info.layout} {info.scale} {info.max_scored_samples}".encode())
    with (
        replace_atomically(path) as temporary_path,
        pq.ParquetWriter(
            temporary_path,
            _SCHEMA,
            use_dictionary=False,
            write_statistics=False,
            compression="none",
            write_page_checksum=True,
        ) as writer,
    ):
        rows, buffered_bytes = [], 0
        for sample in samples:
            if sample.layout not in (None, info.layout):
                digest.update(repr((sample.id, sample.layout)).encode())
                info = info.model_copy(update={"format": _MIXED_LAYOUT_FORMAT})
            # An unlabeled LR image affects no score. It is not hashed, so adding one keeps a workspace valid.
            if sample.text is not None or sample.hr_png or info.is_self_labeled:
                digest.update(repr((sample.id, sample.split, sample.text)).encode())
                digest.update(sample.lr_png + (sample.hr_png or b""))
            rows.append(_to_row(sample, info.layout))
            buffered_bytes += len(sample.lr_png) + len(sample.hr_png or b"")
            if buffered_bytes > _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
                rows, buffered_bytes = [], 0
        writer.write_table(pa.Table.from_pylist(rows, _SCHEMA))
        info = info.model_copy(update={"fingerprint": digest.hexdigest()[:16], "skipped": tuple(skipped)})
        writer.add_key_value_metadata({_METADATA_KEY: info.model_dump_json()})
        if split_record:
            compressed_record = base64.b64encode(zlib.compress(json.dumps(split_record).encode()))
            writer.add_key_value_metadata({_SPLIT_RECORD_KEY: compressed_record})
    return Dataset(path)


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    path.open("rb").close()  # a missing or unreadable file raises `OSError` here, and is not reported as damaged
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise TextsrError(f"{path} is damaged, or is not a Parquet file.") from error


def is_dataset(path: Path) -> bool:
    """Return whether `path` is a Parquet file that textsr wrote. Raise `TextsrError` if it is a damaged one."""
    if not (path.is_file() and path.suffix == ".parquet"):
        return False
    with _open_parquet(path) as file:
        return _METADATA_KEY in (file.metadata.metadata or {})


def has_dataset(directory: Path) -> bool:
    """Return whether `directory` contains an import. A damaged file does not count, because its origin is unknown."""
    try:
        return is_dataset(directory / DATASET_FILE)
    except (TextsrError, OSError):
        return False


class Dataset:
    """A dataset file. Opening it loads an index of the rows, but no images.

    Attributes:
        path: The Parquet file.
        info: Its metadata.
        document_counts: The number of documents in each split.
        pseudo_label_counts: The number of pseudo-labeled samples in each split.
    """

    def __init__(self, path: Path) -> None:
        if not is_dataset(path):
            raise TextsrError(f"{path} is not a textsr dataset.")
        self.path = path
        with _open_parquet(path) as file:
            self.info = DatasetInfo.from_json(file.metadata.metadata[_METADATA_KEY], path)
            index_table = file.read(_INDEX_COLUMNS)
            index_table.validate(full=True)
        self._has_text = np.array(index_table["text"].is_valid().to_pylist(), bool)
        columns = index_table.drop_columns("text").to_pydict()
        self._splits = np.array(columns["split"])
        self._layouts = np.array(columns.get("layout", [self.info.layout] * len(self._splits)))
        self._has_hr = np.array(migrations.get_hr_flags(columns, self._has_hr_in_first_row), bool)
        self.pseudo_label_counts = Counter(self._splits[np.array(columns["machine_read"], bool)].tolist())
        documents = set(zip(columns["group"], columns["split"], strict=True))
        self.document_counts = Counter(split for _, split in documents)

    @property
    def has_hr_images(self) -> bool:
        """Whether at least one training sample has an HR image."""
        return self.count_samples("train", with_hr=True) > 0

    def count_samples(
        self, split: Split, *, with_text: bool = False, with_hr: bool = False, layout: Layout | None = None
    ) -> int:
        """Count the samples of `split`. `with_text`, `with_hr` and `layout` filter them as in `iter_samples`."""
        return len(self._select_rows([split], with_text, with_hr, layout))

    def iter_samples(
        self,
        *splits: Split,
        limit: int | None = None,
        with_text: bool = False,
        with_hr: bool = False,
        layout: Layout | None = None,
    ) -> Iterator[Sample]:
        """Yield the samples of `splits` in stored order.

        Args:
            splits: The splits to read.
            limit: The size of a random subset. The seed is fixed, so a smaller subset is part of a larger one.
            with_text: Whether to yield only samples that have text.
            with_hr: Whether to yield only samples that have an HR image.
            layout: The layout of the samples to yield. By default, both.
        """
        shuffled_indices = np.random.default_rng(0).permutation(self._select_rows(splits, with_text, with_hr, layout))
        return self._read_rows(np.sort(shuffled_indices[:limit]))

    def load_scored_samples(self, split: Split) -> list[Sample]:
        """Return the samples of `split` on which a search scores every candidate. Lines do not displace pages."""
        limits = {"line": DEFAULT_MAX_SCORED_SAMPLES["line"], "page": 0, self.info.layout: self.info.max_scored_samples}
        return [
            *self.iter_samples(split, limit=limits["page"], with_text=True, layout="page"),
            *self.iter_samples(split, limit=limits["line"], with_text=True, layout="line"),
        ]

    def load_labels(self, split: Split) -> dict[str, str]:
        """Return the texts of `split` that are not pseudo-labels, by id, without reading any image."""
        with _open_parquet(self.path) as file:
            rows = file.read(["id", "split", "text", "machine_read"]).to_pylist()
        return {it["id"]: it["text"] for it in rows if it["split"] == split and it["text"] and not it["machine_read"]}

    def load_split_record(self) -> SplitRecord:
        """Return the stored record of the split, or else what the rows show of it."""
        with _open_parquet(self.path) as file:
            if compressed_record := file.metadata.metadata.get(_SPLIT_RECORD_KEY):
                try:
                    settings_digest, images = json.loads(zlib.decompress(base64.b64decode(compressed_record)))
                except (ValueError, zlib.error) as error:
                    raise TextsrError(f"{self.path} is damaged.") from error
                return SplitRecord(settings_digest, [ImageRecord(*image) for image in images])
            rows = file.read(["id", "group", "split"]).to_pylist()
        records = (ImageRecord(_LINE_ID_SUFFIX.sub("", row["id"]), row["group"], row["split"], "") for row in rows)
        return SplitRecord(None, list(dict.fromkeys(records)))

    def _select_rows(
        self, splits: Sequence[Split], with_text: bool, with_hr: bool, layout: Layout | None
    ) -> NDArray[np.intp]:
        is_selected = np.isin(self._splits, splits)
        if with_text:
            is_selected &= self._has_text
        if with_hr:
            is_selected &= self._has_hr
        if layout:
            is_selected &= self._layouts == layout
        return np.flatnonzero(is_selected)

    def _read_rows(self, row_indices: NDArray[np.intp]) -> Iterator[Sample]:
        with _open_parquet(self.path) as file:
            start = 0
            for group_index in range(file.num_row_groups):
                end = start + file.metadata.row_group(group_index).num_rows
                offsets = row_indices[(row_indices >= start) & (row_indices < end)] - start
                if len(offsets):
                    row_group = file.read_row_group(group_index, use_threads=False)
                    yield from (_from_row(row, self.info.layout) for row in row_group.take(offsets).to_pylist())
                start = end

    def _has_hr_in_first_row(self) -> bool:
        return any(sample.hr_png for sample in self._read_rows(np.array([0])))
