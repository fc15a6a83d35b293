"""An OCRmyPDF plug-in: `ocrmypdf --plugin textsr.ocrmypdf in.pdf out.pdf`.

The reader's words become the text layer. The visible page is not modified.
"""

import logging
from argparse import Action, ArgumentParser, Namespace
from contextlib import suppress
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from ocrmypdf import BadArgsError, OcrEngine, OrientationConfidence, hookimpl
from ocrmypdf.builtin_plugins.pypdfium import _pdfium_lock
from ocrmypdf.builtin_plugins.tesseract_ocr import TesseractOcrEngine
from PIL import Image

from textsr.errors import EngineError, TextsrError
from textsr.imaging.conversion import convert_pil_image
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import rescale_image
from textsr.reader.diagnostics import log_warnings
from textsr.reader.loading import find_required_language_files, load_reader_bundle
from textsr.reader.reader import Reader
from textsr.reader.results import PageText
from textsr.reader.writers.hocr import HOCR_FOOTER, HOCR_HEADER, format_hocr
from textsr.reader.writers.pdf_text_layer import build_text_only_pdf
from textsr.reader.writers.placement import find_page_rotation
from textsr.tracking.model_uri import resolve_model_uri
from textsr.version import __version__

logger = logging.getLogger(__name__)

_MAX_EQUIVALENT_DPI_RATIO = 1.1
_DEFAULT_DPI = 300
_MAX_ORIENTATION_WORD_ERROR = 0.5  # a worse reading is no evidence of the page's orientation
_MIN_RECOGNITION_PAGE_MODE = 3  # lower page segmentation modes only detect the orientation or the layout
_HAS_LANGUAGE_KEY = "textsr_has_language"  # the option that records whether the user chose a language
_WRITES_LAYER_KEY = "textsr_writes_layer"  # the option that records whether the user left the renderer to the plug-in
_SKIPPED_PAGE_TEXT = "[skipped page]"


@cache
def _load_reader(
    model: str | None,
    lang: str | None,
    page_mode: int | None,
    engine: str | None,
    words: str | tuple[str, ...] | None,
    timeout_seconds: float | None,
) -> Reader:
    bundle = load_reader_bundle(resolve_model_uri(model), lang=lang, page_mode=page_mode, engine=engine, words=words)
    find_required_language_files(bundle)
    # Single-threaded, because OCRmyPDF processes one page per core.
    return Reader(bundle, timeout_seconds=timeout_seconds)


def _uses_tesseract_renderer(options: Any) -> bool:
    """Whether the Tesseract program writes the text layer, in which case the plug-in can only enhance its input."""
    return options.pdf_renderer == "sandwich" and not getattr(options, _WRITES_LAYER_KEY, False)


def _get_timeout_seconds(options: Any) -> float | None:
    """Return `--tesseract-timeout`, for which 0 means that no page is recognized."""
    timeout_seconds: float | None = options.tesseract_timeout
    return timeout_seconds


def _get_reader(options: Any) -> Reader:
    words = getattr(options, "textsr_words", None)
    if words is not None:  # made hashable, for the cache
        words = fspath(words) if isinstance(words, str | PathLike) else tuple(words)
    page_mode = options.tesseract_pagesegmode or 0
    return _load_reader(
        getattr(options, "textsr_model", None),
        # OCRmyPDF's default language must not override the model's.
        "+".join(options.languages) if getattr(options, _HAS_LANGUAGE_KEY, True) else None,
        page_mode if page_mode >= _MIN_RECOGNITION_PAGE_MODE else None,
        "tesserocr" if _uses_tesseract_renderer(options) else None,
        words,
        _get_timeout_seconds(options) or None,
    )


def _recognize_page(image_path: Path, text_path: Path, options: Any) -> PageText | None:
    """Recognize `image_path` and write its text to `text_path`. Return None if the page fails or times out."""
    page = None
    if _get_timeout_seconds(options) != 0:
        try:
            page = _get_reader(options).recognize_page(read_page(image_path).pixels, "page")
        except EngineError as error:
            logger.warning("The page gets no text layer, because the OCR engine failed: %s", error)
        else:
            log_warnings(page)
    text_path.write_text(f"{page.text}\n" if page else _SKIPPED_PAGE_TEXT, "utf-8")
    return page


class _TextsrEngine(TesseractOcrEngine):
    """An OCRmyPDF engine that recognizes text with textsr, and inherits skew detection from Tesseract's."""

    @staticmethod
    def creator_tag(options: Any) -> str:
        return f"textsr {__version__}"

    def __str__(self) -> str:
        return f"textsr {__version__}"

    @staticmethod
    def confidence_profile() -> None:  # type: ignore[override]
        """Declare no profile, because textsr's confidences are on neither of the scales that OCRmyPDF knows."""

    @staticmethod
    def get_orientation(input_file: Path, options: Any) -> OrientationConfidence:
        """Return Tesseract's estimate if it is confident, which on small text it rarely is, and else the reader's."""
        engine: OcrEngine = TesseractOcrEngine()
        orientation = engine.get_orientation(input_file, options)
        if orientation.confidence < options.rotate_pages_threshold:
            with suppress(EngineError):
                page = _get_reader(options).recognize_page(read_page(input_file).pixels, "page")
                if page.expected_word_error < _MAX_ORIENTATION_WORD_ERROR and (angle := find_page_rotation(page)):
                    return OrientationConfidence(angle, options.rotate_pages_threshold)
        return orientation

    @staticmethod
    def generate_hocr(input_file: Path, output_hocr: Path, output_text: Path, options: Any) -> None:
        page = _recognize_page(input_file, output_text, options)
        output_hocr.write_text(HOCR_HEADER + format_hocr(page) + HOCR_FOOTER if page else "", "utf-8")

    @staticmethod
    def generate_pdf(input_file: Path, output_pdf: Path, output_text: Path, options: Any) -> None:
        """Write the text layer of `input_file`. OCRmyPDF takes an empty file for a page without one."""
        if _uses_tesseract_renderer(options):
            engine: OcrEngine = TesseractOcrEngine()
            engine.generate_pdf(input_file, output_pdf, output_text, options)
        elif (page := _recognize_page(input_file, output_text, options)) and page.words:
            build_text_only_pdf(page).save(output_pdf)
        else:
            output_pdf.write_bytes(b"")


class _LanguageAction(Action):
    """OCRmyPDF's `-l`, which also records that it was given. OCRmyPDF itself cannot tell `-l eng` from its default."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: str | None = None
    ) -> None:
        namespace.languages = [*namespace.languages, *values.split("+")]
        setattr(namespace, _HAS_LANGUAGE_KEY, True)


@hookimpl
def add_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("textsr", conflict_handler="resolve")
    group.add_argument("--textsr-model", metavar="M", help="A file, a workspace or a bundled model's name.")
    group.add_argument(
        "--textsr-words",
        metavar="FILE|none",
        help="A UTF-8 file of words to add to the word prior, or 'none' to turn the prior off.",
    )
    group.add_argument(
        "-l",
        "--language",
        dest="languages",
        action=_LanguageAction,
        default=[],
        help="Tesseract language codes, such as deu or eng+fra. By default, the model's.",
    )
    parser.set_defaults(**{_HAS_LANGUAGE_KEY: False})


@hookimpl
def check_options(options: Any) -> None:
    # `ocrmypdf.ocr` bypasses the parser. The result is stored because worker processes get a copy with every field set.
    options.extra_attrs.setdefault(_HAS_LANGUAGE_KEY, "languages" in options.model_fields_set)
    # Only the renderer "sandwich" takes an engine's own text layer. The two-stage API exchanges hOCR in a directory.
    uses_hocr_directory = options.output_folder or options.work_folder
    if options.pdf_renderer == "auto" and options.ocr_engine != "none" and not uses_hocr_directory:
        options.pdf_renderer = "sandwich"
        options.extra_attrs[_WRITES_LAYER_KEY] = True
    try:
        _get_reader(options)
    except TextsrError as error:
        raise BadArgsError(str(error)) from error


@hookimpl
def get_ocr_engine(options: Any) -> TesseractOcrEngine | None:
    return None if options and options.ocr_engine == "none" else _TextsrEngine()


def _restore_native_resolution(page: Any, image: Image.Image) -> Image.Image:
    """Return `image`, OCRmyPDF's rendering of `page`, at the resolution of the page's scan.

    OCRmyPDF rasterizes at 400 dpi if a page has any vector graphics, which makes small text look large and blurred.
    """
    options = page.options
    pixels, dpi = convert_pil_image(image)
    with _pdfium_lock:  # OCRmyPDF rasterizes other pages with the same PDFium, which is not thread-safe
        native = read_page(page.origin, page.pageno)
    if not (dpi and native.dpi and dpi > _MAX_EQUIVALENT_DPI_RATIO * native.dpi):
        return image
    is_modified = (
        options.deskew or options.clean or options.rotate_pages or options.remove_vectors or page.pageinfo.has_text
    )
    downscaled = rescale_image(pixels, native.dpi / dpi, "box")
    has_native_size = all(abs(native.pixels.shape[axis] - downscaled.shape[axis]) <= 1 for axis in (0, 1))
    result = Image.fromarray(native.pixels if has_native_size and not is_modified else downscaled)
    result.info["dpi"] = (dpi * result.width / image.width, dpi * result.height / image.height)
    return result


@hookimpl(hookwrapper=True)
def filter_ocr_image(page: Any, image: Image.Image) -> Any:
    # A wrapper, because only the first ordinary implementation of this hook runs, and OCRmyPDF has its own.
    outcome = yield
    if not _uses_tesseract_renderer(page.options):
        return outcome.force_result(_restore_native_resolution(page, image))
    pixels, dpi = convert_pil_image(_restore_native_resolution(page, outcome.get_result() or image))
    reader = _get_reader(page.options)
    preprocessed = reader.preprocess_image(pixels, "page", reader.spec.primary_branch)
    enhanced = Image.fromarray(preprocessed.image)
    enhanced.info["dpi"] = ((dpi or _DEFAULT_DPI) * preprocessed.scale,) * 2
    outcome.force_result(enhanced)
