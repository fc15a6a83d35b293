"""The engine registry: how each OCR engine is created, and the capabilities that other code queries.

Code outside an engine's own modules reads a field of its `EngineSpec` and never compares engine names. Importing this
module imports no engine.
"""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from textsr import migrations
from textsr.errors import TextsrError
from textsr.imaging.geometry import box_to_quad, get_image_box
from textsr.imaging.transforms import Layout, Pixels
from textsr.ocr.line_network import languages
from textsr.ocr.rapidocr import charsets
from textsr.ocr.settings import RAPIDOCR_ENGINE, TESSEROCR_ENGINE, TEXTSR_ENGINE, OcrSettings
from textsr.ocr.text import Line, Token

DEFAULT_ENGINE = TESSEROCR_ENGINE
_UNKNOWN_CONFIDENCE = 0.5


class Engine(Protocol):
    """An OCR engine. An instance reads one image at a time; its optional `identity` dict is stored with the scores."""

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        """Return the text lines in `image`, which is one line or a page according to `layout`."""
        ...


# The arguments are the settings, fine-tuned weights by `EngineSpec.get_weights_key`, and the thread count.
EngineFactory = Callable[[OcrSettings, Mapping[str, bytes], int], Engine]


@dataclass(frozen=True)
class EngineSpec:
    """The description of an OCR engine. The defaults suit an engine about which nothing is known.

    Attributes:
        name: The value of `--engine`. `get_engine_spec(engine).name` always equals `engine`.
        factory: Creates an instance. A `module:Class` engine omits it, because the class is the factory.
        short_name: The engine's leaderboard category and the key of its fine-tuned weights. Defaults to `name`.
        display_name: The name in messages and reports. Defaults to `name`.
        supports_language: Tells whether the engine reads a `--lang` value, such as `"eng+deu"`.
        get_alphabet: Returns the characters that the engine can output for a `--lang` value, or None if it has no
            per-language alphabet. Fine-tuned weights stay valid for a language whose alphabet they cover.
        cost: The inference cost in the unit of an enhancer's cost, multiply-adds per input pixel.
        is_default: Whether a search uses the engine when no engine is requested.
        needs_enhancer: Whether the engine is always placed behind an enhancer. If False, it reads low-resolution
            images directly, and a search also evaluates and fine-tunes it without one.
        needs_line_recovery: Whether its layout analysis can drop lines, which the reader must then read again.
        needs_tight_line_crops: Whether a line image with wide margins must be read as a page to locate the text.
        has_text_detector: Whether its line boxes are accurate enough to extract training lines from raw pages.
        has_posteriors: Whether its lines carry `CtcPosteriors`, so that the decoder and the word prior apply.
        has_page_modes: Whether `OcrSettings.page_mode` affects it.
        has_strict_whitelist: Whether its output contains only characters of `OcrSettings.whitelist`.
        uses_language_files: Whether textsr supplies its weights as Tesseract `.traineddata` files, one per language.
        trainable_recognizer: Its `TrainableRecognizer` class, or the import path `"module:Class"` of that class.
    """

    name: str
    factory: EngineFactory | None = None
    short_name: str = ""
    display_name: str = ""
    supports_language: Callable[[str], bool] = lambda lang: True
    get_alphabet: Callable[[str], str | None] = lambda lang: None
    cost: int = 0
    is_default: bool = False
    needs_enhancer: bool = True
    needs_line_recovery: bool = False
    needs_tight_line_crops: bool = False
    has_text_detector: bool = False
    has_posteriors: bool = False
    has_page_modes: bool = False
    has_strict_whitelist: bool = False
    uses_language_files: bool = False
    trainable_recognizer: str | type | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "short_name", self.short_name or self.name)
        object.__setattr__(self, "display_name", self.display_name or self.name)

    @property
    def is_trainable(self) -> bool:
        """Whether the engine has a trainable recognizer."""
        return self.trainable_recognizer is not None

    def get_weights_key(self, lang: str) -> str:
        """Return the key under which a reader for `lang` stores this engine's fine-tuned weights."""
        return lang.partition("+")[0] if self.uses_language_files else self.short_name

    def check_language(self, lang: str) -> None:
        """Raise `TextsrError` if the engine does not support `lang`."""
        if not self.supports_language(lang):
            raise TextsrError(
                f"{self.display_name}'s model lacks the script of '{lang}'; use --engine {DEFAULT_ENGINE}."
            )


_ENGINE_SPECS: dict[str, EngineSpec] = {}


def register_engine(spec: EngineSpec) -> None:
    """Make `spec.name` a valid engine name in the current process.

    Ray workers do not inherit the registration. An engine outside textsr is named as `module:Class` instead.

    Raises:
        ValueError: `spec` has no factory, or its name contains a colon or is already registered.
    """
    if spec.factory is None:
        raise ValueError(f"The EngineSpec of '{spec.name}' has no factory.")
    if ":" in spec.name or spec.name in _ENGINE_SPECS:
        raise ValueError(f"The engine name '{spec.name}' contains a colon or is already registered.")
    _ENGINE_SPECS[spec.name] = spec


def is_registered_engine(engine: str) -> bool:
    """Return whether `engine` is exactly a registered name, so that it names no module or program to run."""
    return engine in _ENGINE_SPECS


def list_engine_specs() -> list[EngineSpec]:
    """Return the specs of the registered engines, in registration order."""
    return list(_ENGINE_SPECS.values())


def get_default_engines(lang: str) -> tuple[str, ...]:
    """Return the engines that a search in `lang` uses when none is requested. `DEFAULT_ENGINE` is the first."""
    return tuple(spec.name for spec in list_engine_specs() if spec.is_default and spec.supports_language(lang))


def get_engine_spec(engine: str) -> EngineSpec:
    """Return the spec of `engine`.

    Args:
        engine: A registered name, `name:ARGUMENT`, or `module:Class`. The last form imports `module`, so a name
            that comes from a model file must first pass `is_registered_engine`.

    Raises:
        TextsrError: `engine` is not registered and cannot be imported.
    """
    registered_spec = _ENGINE_SPECS.get(engine.partition(":")[0])
    if registered_spec:
        return replace(registered_spec, name=engine)
    engine_class = _import_engine_class(engine)
    declared_spec = getattr(engine_class, "spec", None)
    spec = declared_spec if isinstance(declared_spec, EngineSpec) else EngineSpec(engine)
    return replace(
        spec,
        name=engine,
        factory=spec.factory or partial(_create_user_engine, engine_class, spec is declared_spec),
        trainable_recognizer=getattr(engine_class, "trainable_recognizer", spec.trainable_recognizer),
    )


def _import_engine_class(engine: str) -> Any:
    message = f"Unknown engine '{engine}': use {', '.join(_ENGINE_SPECS)}, pytesseract:PROGRAM or module:Class."
    if not engine.partition(":")[2]:
        raise TextsrError(message)
    try:
        return pkgutil.resolve_name(migrations.MOVED_ENGINE_CLASSES.get(engine, engine))
    except (ImportError, AttributeError, ValueError) as error:
        raise TextsrError(message) from error


class _TextEngineAdapter:
    """Adapts an engine whose `read` returns a string. Every word gets the image's box and a confidence of 0.5."""

    def __init__(self, read_text: Callable[[Pixels, Layout], str], identity: Mapping[str, str]) -> None:
        self._read_text = read_text
        self.identity = identity

    def lines(self, image: Pixels, layout: Layout) -> list[Line]:
        box = get_image_box(image)
        return [
            Line(tuple(Token(word, box, _UNKNOWN_CONFIDENCE) for word in text.split()), box_to_quad(box), row=row)
            for row, text in enumerate(self._read_text(image, layout).splitlines(), 1)
        ]


def _create_user_engine(
    engine_class: Any, has_spec: bool, settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int
) -> Engine:
    """Instantiate `engine_class`, which takes the factory's arguments only if it declares a spec (`has_spec`)."""
    instance = engine_class(settings, weights, thread_count) if has_spec else engine_class()
    if hasattr(instance, "lines"):
        engine: Engine = instance
        return engine
    return _TextEngineAdapter(instance.read, getattr(instance, "identity", {"engine": settings.engine}))


def _create_tesserocr(settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int) -> Engine:
    from textsr.ocr.tesseract.api import TesserocrEngine

    return TesserocrEngine(settings, weights)


def _create_rapidocr(settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int) -> Engine:
    from textsr.ocr.rapidocr.engine import RapidOcrEngine

    return RapidOcrEngine(settings, weights.get(RAPIDOCR_ENGINE), thread_count)


def _create_line_network(settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int) -> Engine:
    from textsr.ocr.line_network.engine import LineNetworkEngine

    return LineNetworkEngine(settings, weights.get(TEXTSR_ENGINE), thread_count)


def _create_tesseract_cli(settings: OcrSettings, weights: Mapping[str, bytes], thread_count: int) -> Engine:
    from textsr.ocr.tesseract.cli import TesseractCliEngine

    return TesseractCliEngine(settings, settings.engine.partition(":")[2] or "tesseract")


register_engine(
    EngineSpec(
        TESSEROCR_ENGINE,
        _create_tesserocr,
        short_name="tesseract",
        display_name="Tesseract",
        is_default=True,
        needs_line_recovery=True,
        has_page_modes=True,
        has_strict_whitelist=True,
        uses_language_files=True,
        trainable_recognizer="textsr.training.recognizers.tesseract:TrainableTesseract",
    )
)
register_engine(
    EngineSpec(
        RAPIDOCR_ENGINE,
        _create_rapidocr,
        display_name="RapidOCR",
        supports_language=charsets.is_language_supported,
        get_alphabet=charsets.get_alphabet,
        cost=250_000,  # detector and recognizer together, estimated from their time per page
        is_default=True,
        needs_enhancer=False,
        needs_tight_line_crops=True,
        has_text_detector=True,
        has_posteriors=True,
        trainable_recognizer="textsr.training.recognizers.rapidocr:TrainableRapidOcr",
    )
)
register_engine(
    EngineSpec(
        TEXTSR_ENGINE,
        _create_line_network,
        supports_language=languages.is_language_supported,
        cost=70_000,  # detector and recognizer together, estimated from their time per page
        is_default=True,
        needs_enhancer=False,
        needs_tight_line_crops=True,
        has_text_detector=True,
        has_posteriors=True,
        trainable_recognizer="textsr.training.recognizers.line_network:TrainableLineNetwork",
    )
)
register_engine(EngineSpec("pytesseract", _create_tesseract_cli, has_page_modes=True, has_strict_whitelist=True))
