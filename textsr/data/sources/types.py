"""The contents of a source, before any image is decoded."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from textsr.data.corrections import Correction
from textsr.data.dataset import Split
from textsr.data.sources.label_formats import Transcript
from textsr.errors import InvalidImageError
from textsr.imaging.conversion import Page, check_image_size
from textsr.imaging.image_io import count_pages, read_page
from textsr.imaging.transforms import resize_image

ImageKind = Literal["auto", "sharp", "low"]  # the values of `DataSettings.images`

SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class SourceItem:
    """One line or page. If `hr_path` is set, `image_path` is its LR image; otherwise that may be LR or HR."""

    id: str
    group: str  # the source document
    image_path: Path
    page_index: int = 0
    hr_path: Path | None = None
    pseudo_label_image_path: Path | None = None  # set if the source has a higher resolution than that of `hr_path`
    text: str | None = None
    split: Split | None = None
    image_kind: ImageKind = "auto"  # as the source's directory or column names imply
    transcript: Transcript | None = None  # `text` with its line boxes
    annotated_path: Path | None = None  # the image to which those boxes refer
    aspect_ratio: float | None = None  # the true width over height, if the image file is stretched
    corrections: tuple[Correction, ...] = ()  # lines of the page that have text and corners

    @property
    def label_length(self) -> int:
        """The number of characters in the label and in the corrected lines."""
        return len(self.text or "") + sum(len(line.text or "") for line in self.corrections)

    def read_image(self) -> Page:
        """Decode the page at `image_path`, and upscale one axis to restore `aspect_ratio` if that is set."""
        page = read_page(self.image_path, self.page_index)
        if self.aspect_ratio is None:
            return page
        stored_height, stored_width = page.pixels.shape[:2]
        height = max(stored_height, round(stored_width / self.aspect_ratio))
        width = max(stored_width, round(stored_height * self.aspect_ratio))
        check_image_size(width, height)
        return Page(resize_image(page.pixels, height, width, "lanczos"), None)


@dataclass
class Source:
    """The items of a source, and a message for each input that is not used."""

    kind: str  # "images", "pairs", "manifest" or the name of a public dataset
    items: list[SourceItem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    handled_paths: set[Path] = field(default_factory=set)  # files that supplied text or are reported in `skipped`
    archive_root: str = ""  # the top-level directory of a zip archive, if the item ids omit it
    format_message: Callable[[str], str] = str  # replaces temporary paths in a message with the source's path

    @property
    def is_plain_directory(self) -> bool:
        """Whether the items come from a directory of images, and not from a manifest or a public dataset."""
        return self.kind in ("images", "pairs")

    @property
    def image_paths(self) -> set[Path]:
        """The image files of all items."""
        paths = (path for item in self.items for path in (item.image_path, item.hr_path, item.pseudo_label_image_path))
        return set(filter(None, paths))

    def report_skipped(self, path: Path, reason: str) -> None:
        """Record that `path`, or a part of it, is not used because of `reason`."""
        self.skipped.append(f"{path}: {reason}.")
        self.handled_paths.add(path)

    def list_page_ids(self, name: str, path: Path) -> list[str]:
        """Return an id, based on `name`, for each page of `path`. An invalid file is reported and has no pages."""
        try:
            page_count = count_pages(path)
        except InvalidImageError as error:
            self.skipped.append(str(error))
            self.handled_paths.add(path)
            return []
        return [name] if page_count == 1 else [f"{name}#{index + 1}" for index in range(page_count)]
