"""The pages that a review draws lines from. Files are opened one at a time, so a large directory starts at once."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from random import Random

from textsr.data.dataset import Dataset
from textsr.data.sources.discovery import list_source_files
from textsr.data.sources.label_files import LabelLoader, replace_surrogates
from textsr.data.sources.types import Source
from textsr.errors import TextsrError
from textsr.imaging.image_io import PAGE_SUFFIXES, is_image_or_pdf

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReviewPage:
    """A page of an image file."""

    id: str  # as an import of the same directory names it
    path: Path
    index: int


class PageSource:
    """The unlabeled pages at `path`, which is a directory or one file.

    Args:
        path: The images.
        dataset: The dataset of the model's workspace. Pages that it labels are omitted. If its validation and test
            splits have labels, so are their documents, because a search never trains on those.

    Raises:
        TextsrError: There is no image or PDF at `path`.
    """

    def __init__(self, path: Path, dataset: Dataset | None) -> None:
        if not path.exists():
            raise TextsrError(f"There is no file or directory at {path}.")
        self.root = path if path.is_dir() else path.parent
        self._paths = list_source_files(path, []) if path.is_dir() else [path]
        if not any(map(is_image_or_pdf, sorted(self._paths, key=lambda it: it.suffix.lower() not in PAGE_SUFFIXES))):
            raise TextsrError(f"There is no image or PDF in {path}.")
        self._omitted_names: set[str] = set()  # of pages and of directories
        if dataset:
            self._omitted_names.update(dataset.load_labels("train"))
            if dataset.load_labels("validation") and dataset.load_labels("test"):
                held_out_images = [it for it in dataset.load_split_record().images if it.split != "train"]
                self._omitted_names.update(name for it in held_out_images for name in (it.id, it.group))

    def iter_pages(self) -> Iterator[ReviewPage]:
        """Yield the pages in a fixed random order that visits every directory, then every file, before repeating."""
        random = Random(0)
        paths_by_directory = defaultdict(list)
        for path in random.sample(self._paths, len(self._paths)):
            paths_by_directory[path.parent].append(path)
        source = Source("images")
        label_loader = LabelLoader(source, self.root)
        remaining_pages = []
        for path in _interleave(list(paths_by_directory.values())):
            pages = self._list_pages(path, source, label_loader)
            random.shuffle(pages)
            yield from pages[:1]
            remaining_pages += [pages[1:]] if len(pages) > 1 else []
        yield from _interleave(remaining_pages)

    def _list_pages(self, path: Path, source: Source, label_loader: LabelLoader) -> list[ReviewPage]:
        name = Path(replace_surrogates(path.relative_to(self.root).as_posix()))
        if not (self._omitted_names.isdisjoint(map(Path.as_posix, name.parents)) and is_image_or_pdf(path)):
            return []
        page_ids = source.list_page_ids(name.as_posix(), path)
        transcripts = label_loader.load_transcripts([path], len(page_ids))[0] if page_ids else []
        if not transcripts:
            logger.warning("Skipped: %s", source.skipped[-1])
        return [
            ReviewPage(page_ids[index], path, index)
            for index, transcript in enumerate(transcripts)
            if not transcript.text and page_ids[index] not in self._omitted_names
        ]


def _interleave[Item](groups: list[list[Item]]) -> Iterator[Item]:
    return (item for items in zip_longest(*groups) for item in items if item is not None)
