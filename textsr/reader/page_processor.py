"""Recognition or enhancement of one page, one file or one in-memory image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from textsr.enhancement.routing import LayoutChoice
from textsr.errors import EngineError, InvalidImageError
from textsr.imaging.conversion import Page, convert_array, convert_pil_image
from textsr.imaging.image_io import count_pages, describe_ignored_frames, read_page, read_vector_overlay
from textsr.imaging.text_statistics import measure_text
from textsr.imaging.transforms import Pixels, encode_png
from textsr.reader.diagnostics import log_warnings
from textsr.reader.formats import PNG_FORMAT
from textsr.reader.loading import find_required_language_files
from textsr.reader.reader import Reader
from textsr.reader.results import PageText
from textsr.reader.segmentation import apply_segmentation, list_given_lines, load_segmentation
from textsr.reader.spec import ReaderBundle, hash_content
from textsr.reader.stamps import recognize_stamped_page
from textsr.utils.concurrency import get_cpu_count, map_in_threads
from textsr.version import __version__


class SegmentationSource(NamedTuple):
    path: Path  # absolute
    page_index: int = 0
    page_count: int = 1  # the number of pages that the file must have


class PageTask(NamedTuple):
    source_path: Path
    page_index: int
    output_name: str = ""  # relative to the output directory, and without the suffix
    document_name: str = ""  # the same, for an output that holds all pages of the file
    source_name: str = ""  # the input as the user named it, for results and messages
    page_count: int = 1  # of the file
    segmentation: SegmentationSource | None = None

    @property
    def label(self) -> str:
        return f"{self.source_name or self.source_path}, page {self.page_index + 1}"


class EnhancedPage(NamedTuple):
    png_bytes: bytes
    warnings: list[str]


PageResult = PageText | EnhancedPage


@dataclass(frozen=True)
class PageJobConfig:
    """All the settings that determine a page's outputs. It is picklable, for workers on other machines."""

    bundle: ReaderBundle
    layout: LayoutChoice = "auto"
    formats: tuple[str, ...] = (PNG_FORMAT,)  # from `parse_formats`, or the primary branch's preprocessed image alone
    language_files: dict[str, bytes] = field(default_factory=dict)  # for workers that may not have them installed
    verbose: bool = False

    @property
    def key(self) -> str:
        """A hash that is equal for configurations that give equal results in a given format."""
        coefficients = self.bundle.spec.get_confidence_coefficients()
        return hash_content(repr((__version__, self.bundle.key, coefficients, self.layout)).encode())


class PageProcessor:
    """A thread-safe callable that returns the result for a `PageTask`, or the error that prevented it."""

    def __init__(self, config: PageJobConfig, thread_count: int, use_gpu: bool = True) -> None:
        self._config = config
        self._reader = Reader(
            config.bundle, thread_count=thread_count, use_gpu=use_gpu, language_files=config.language_files
        )

    def __call__(self, task: PageTask) -> PageResult | InvalidImageError:
        try:
            page = read_page(task.source_path, task.page_index)
            warnings = [] if task.page_index else describe_ignored_frames(task.source_path)
        except InvalidImageError as error:
            return error
        try:
            if PNG_FORMAT in self._config.formats:
                return EnhancedPage(self._enhance_page(page), warnings)
            return self.recognize_page(page.pixels, task, warnings)
        except (InvalidImageError, EngineError, MemoryError) as error:
            failure = InvalidImageError(f"{task.label}: {error}")
            failure.__cause__ = error
            return failure

    def _enhance_page(self, page: Page) -> bytes:
        layout = measure_text(page.pixels).layout if self._config.layout == "auto" else self._config.layout
        preprocessed = self._reader.preprocess_image(page.pixels, layout, self._reader.spec.primary_branch)
        return encode_png(preprocessed.image, page.dpi * preprocessed.scale if page.dpi else None)

    def recognize_page(self, pixels: Pixels, task: PageTask | None, warnings: Sequence[str] = ()) -> PageText:
        """Return the text of `pixels`, with further `warnings`. `task` is None for an in-memory image."""
        reader, layout = self._reader, self._config.layout
        if task and task.segmentation:
            segmentation = load_segmentation(*task.segmentation, (pixels.shape[1], pixels.shape[0]))
            page = reader.recognize_page(pixels, given_lines=list_given_lines(segmentation))
            page = apply_segmentation(page, segmentation)
        elif task and layout != "line" and (overlay := read_vector_overlay(task.source_path, task.page_index)):
            page = recognize_stamped_page(pixels, overlay.pixels, lambda image: reader.recognize_page(image, "page"))
        else:
            page = reader.recognize_page(pixels, layout)
        if task:
            page = replace(page, source=task.source_name, page=task.page_index + 1)
        return replace(page, warnings=[*page.warnings, *warnings], model_hash=self._config.bundle.key)


def process_locally(
    config: PageJobConfig, tasks: Sequence[PageTask], worker_count: int | None = None
) -> Iterator[PageResult | InvalidImageError]:
    """Yield each task's result or error in order, using `worker_count` CPUs (by default, all)."""
    cpu_count = worker_count or get_cpu_count()
    thread_count = max(1, min(cpu_count, len(tasks)))
    return map_in_threads(PageProcessor(config, cpu_count // thread_count), tasks, thread_count)


def convert_image(image: Pixels | Image.Image) -> Page:
    return convert_pil_image(image) if isinstance(image, Image.Image) else Page(convert_array(image), None)


def recognize_tasks(config: PageJobConfig, tasks: Sequence[PageTask], worker_count: int | None) -> list[PageText]:
    """Return the text of each of `tasks`, and log its warnings. Raise the error of the first page that fails."""
    pages = []
    for result in process_locally(config, tasks, worker_count):
        if isinstance(result, InvalidImageError):
            raise result.__cause__ if isinstance(result.__cause__, EngineError) else result
        assert isinstance(result, PageText)
        log_warnings(result)
        pages.append(result)
    return pages


def read_source(
    source: str | PathLike[str] | Pixels | Image.Image,
    bundle: ReaderBundle,
    layout: LayoutChoice,
    worker_count: int | None = None,
) -> list[PageText]:
    """Recognize every page of `source`, a file or an in-memory image, with `bundle`, and log the pages' warnings."""
    find_required_language_files(bundle)
    config = PageJobConfig(bundle, layout, ())
    if isinstance(source, str | PathLike):
        path = Path(source)
        tasks = [PageTask(path, index, source_name=str(path)) for index in range(count_pages(path))]
        return recognize_tasks(config, tasks, worker_count)
    warnings = describe_ignored_frames(source) if isinstance(source, Image.Image) else []
    processor = PageProcessor(config, worker_count or get_cpu_count())
    page = processor.recognize_page(convert_image(source).pixels, None, warnings)
    log_warnings(page)
    return [page]
