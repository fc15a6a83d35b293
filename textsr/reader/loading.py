"""Resolving a model's name or path, and the options beside it, to a reader bundle or an enhancer."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from textsr.enhancement.routing import NetworkChoice, ScaleChoice
from textsr.errors import TextsrError
from textsr.ocr.registry import DEFAULT_ENGINE, get_engine_spec, is_registered_engine
from textsr.ocr.settings import RAPIDOCR_ENGINE, TEXTSR_ENGINE, OcrSettings
from textsr.reader.spec import Branch, ReaderBundle, ResizeSpec

BUNDLED_ENHANCERS = {
    name: Path(__file__).parents[1] / "enhancement" / "weights" / f"{name}.onnx" for name in ("default", "fast")
}
BEST_ENHANCER_FILE, BEST_READER_FILE = "best.onnx", "best.textsr"
NO_WORDS = "none"  # the value of `words` that turns the word prior off

# Of the default reader's second branch, selected on the validation splits.
_RECOGNIZER_WEIGHT, _TESSERACT_WEIGHT = 0.75, 0.7
_MAX_WORD_FILE_BYTES = 100 << 20

WordSource = str | PathLike[str] | Iterable[str]


def resolve_enhancer_path(model: str | PathLike[str] | None) -> Path:
    """Return the file for `model`: a bundled model's name, a file, a workspace, or None for the default."""
    if model is None or model in BUNDLED_ENHANCERS:
        return BUNDLED_ENHANCERS[str(model or "default")]
    path = Path(model).expanduser()
    if path.is_dir():
        path /= BEST_ENHANCER_FILE
    if not path.is_file():
        raise TextsrError(
            f"There is no model at {path}; name a file, a workspace, or a bundled model "
            f"({', '.join(BUNDLED_ENHANCERS)})."
        )
    return path


def resolve_model_path(model: str | PathLike[str]) -> Path:
    """Return the reader's or the enhancer's file for `model`. For a workspace, that is its champion."""
    champion_path = Path(model).expanduser() / BEST_READER_FILE
    return champion_path if champion_path.is_file() else resolve_enhancer_path(model)


def load_enhancer_bytes(model: str | PathLike[str] | None) -> tuple[bytes, str]:
    """Return the ONNX file of the enhancer `model`, or of the first enhancer in the reader `model`, and its path."""
    path = resolve_enhancer_path(model)
    file_bytes = path.read_bytes()
    if not file_bytes.startswith(b"PK"):
        return file_bytes, str(path)
    if enhancer_bytes := ReaderBundle.from_bytes(file_bytes, str(path)).enhancer_bytes:
        return enhancer_bytes, str(path)
    raise TextsrError(f"The reader {path} has no enhancer; the {BEST_ENHANCER_FILE} of its workspace is one.")


def create_enhanced_reader(name: str, lang: str = "eng", engine: str = DEFAULT_ENGINE) -> ReaderBundle:
    """Return a reader for `lang` of the bundled enhancer `name`, followed by the pretrained `engine`."""
    return ReaderBundle.from_engine(engine, BUNDLED_ENHANCERS[name].read_bytes()).edit_spec(lang=lang)


def _create_direct_reader(engine: str, lang: str) -> ReaderBundle:
    return ReaderBundle.from_engine(engine).edit_spec(lang=lang).enable_decoder()


def load_bundled_reader(name: str, lang: str = "eng") -> ReaderBundle:
    """Return the reader `name`, which is "default" or "fast", for `lang`."""
    engines = [RAPIDOCR_ENGINE, TEXTSR_ENGINE] if name == "default" else [TEXTSR_ENGINE]
    primary_engine = next((engine for engine in engines if get_engine_spec(engine).supports_language(lang)), None)
    if primary_engine is None:
        return create_enhanced_reader(name, lang).edit_spec(recovers_missed_lines=name == "default")
    bundle = _create_direct_reader(primary_engine, lang)
    if name == "fast":
        return bundle
    if primary_engine == RAPIDOCR_ENGINE and get_engine_spec(TEXTSR_ENGINE).supports_language(lang):
        secondary = ReaderBundle.from_engine(TEXTSR_ENGINE).edit_primary_branch(reads_other_scripts=True)
        return bundle.add_branch(secondary, _RECOGNIZER_WEIGHT)
    return bundle.add_branch(create_enhanced_reader("fast"), _TESSERACT_WEIGHT)


def load_reader_bundle(
    model: str | PathLike[str] | None = None,
    *,
    engine: str | None = None,
    lang: str | None = None,
    page_mode: int | None = None,
    network: NetworkChoice = "auto",
    scale: ScaleChoice = "auto",
    words: WordSource | None = None,
) -> ReaderBundle:
    """Load `model`, and apply the options of `textsr read` to it. An option that is not given keeps the model's value.

    Raises:
        TextsrError: `model` is missing or damaged, or it cannot be combined with the options.
    """
    name = str(model) if model in BUNDLED_ENHANCERS else "default"
    if model is None or model in BUNDLED_ENHANCERS:
        bundle = load_bundled_reader(name, lang or "eng")
        if engine and get_engine_spec(engine).needs_enhancer:
            bundle = create_enhanced_reader(name, lang or "eng", engine)
        elif engine == TEXTSR_ENGINE:  # a bundled reader's enhancer is there only for Tesseract
            bundle = _create_direct_reader(engine, lang or "eng")
        elif engine:
            bundle = bundle.enable_decoder()
    else:
        bundle = _load_reader_file(resolve_model_path(model), is_engine_named=bool(engine))
    loaded_key = bundle.key
    if lang and lang != bundle.spec.lang:
        bundle = _change_language(bundle, lang)
    if engine:
        bundle = _restrict_to_engine(bundle, engine)
    if page_mode is not None:
        bundle = bundle.edit_spec(page_mode=page_mode)
    if words is not None:
        bundle = _apply_words(bundle, words)
    bundle = _override_routing(bundle, network, scale, name)
    if bundle.key != loaded_key:  # the confidences were fitted to the reader as it was
        bundle = ReaderBundle(bundle.spec.remove_confidence_coefficients(), bundle.artifacts)
    bundle.spec.get_ocr_settings(DEFAULT_ENGINE)  # validates `lang` and `page_mode`
    return bundle


def find_required_language_files(bundle: ReaderBundle) -> dict[str, Path]:
    """Return the installed `.traineddata` files that `bundle` needs, or raise `TextsrError` if one is missing."""
    names = {
        name
        for branch in bundle.spec.branches
        if get_engine_spec(branch.engine).uses_language_files
        for name in bundle.spec.lang.split("+")
        if name not in branch.fine_tuned_keys
    }
    if not names:
        return {}
    from textsr.ocr.tesseract.languages import find_language_files

    return find_language_files("+".join(sorted(names)))


def _load_reader_file(path: Path, is_engine_named: bool) -> ReaderBundle:
    bundle = ReaderBundle.from_bytes(path.read_bytes(), str(path))
    # Any other engine would run a program or import a module of the file's choosing.
    unregistered = sorted(engine for engine in bundle.spec.engines if not is_registered_engine(engine))
    if unregistered and not is_engine_named:
        raise TextsrError(
            f"{path} reads with '{unregistered[0]}', which textsr runs only when asked; name it, or another, "
            "with --engine."
        )
    return bundle


def _change_language(bundle: ReaderBundle, lang: str) -> ReaderBundle:
    """Return `bundle` for `lang`, without the branches and the fine-tuned weights that cannot read it."""
    OcrSettings(lang=lang)  # validates `lang`
    branches = []
    for branch in bundle.spec.branches:
        if not is_registered_engine(branch.engine):
            branches.append(branch)
            continue
        spec = get_engine_spec(branch.engine)
        trained_alphabet, alphabet = spec.get_alphabet(bundle.spec.lang), spec.get_alphabet(lang)
        valid_names = set(lang.split("+"))
        if trained_alphabet is None or (alphabet is not None and set(alphabet) <= set(trained_alphabet)):
            valid_names.add(spec.short_name)
        if spec.supports_language(lang):
            keys = {name: key for name, key in branch.fine_tuned_keys.items() if name in valid_names}
            branches.append(branch.edited(fine_tuned_keys=keys))
    return bundle.edit_spec(branches=branches, lang=lang) if branches else load_bundled_reader("default", lang)


def _restrict_to_engine(bundle: ReaderBundle, engine: str) -> ReaderBundle:
    """Keep the branches of `bundle` that have `engine`, or else put the pretrained `engine` after its preprocessor."""
    engine_spec = get_engine_spec(engine)
    engine_spec.check_language(bundle.spec.lang)
    if branches := [branch for branch in bundle.spec.branches if branch.engine == engine]:
        return bundle.edit_spec(branches=branches)
    # A stretched view serves only an ensemble.
    preprocessors = (it.preprocessor for it in bundle.spec.branches if not it.is_stretched)
    preprocessor = next((it for it in preprocessors if it != ResizeSpec()), None)
    if preprocessor or not engine_spec.needs_enhancer:
        return bundle.edit_spec(branches=[Branch(preprocessor=preprocessor or ResizeSpec(), engine=engine)])
    return bundle.replace_branches(create_enhanced_reader("default", engine=engine))


def _apply_words(bundle: ReaderBundle, words: WordSource) -> ReaderBundle:
    """Turn the word prior of `bundle` off if `words` is NO_WORDS, and otherwise add `words` or that file's to it."""
    if words == NO_WORDS:
        return bundle.enable_decoder(prior_weight=0) if bundle.spec.decoder else bundle
    if not get_engine_spec(bundle.spec.primary_branch.engine).has_posteriors:
        raise TextsrError(
            f"--words needs an engine that gives CTC posteriors, and this model reads with "
            f"{bundle.spec.primary_branch.engine}."
        )
    text = _read_word_file(Path(words)) if isinstance(words, str | PathLike) else " ".join(words)
    return bundle.enable_decoder(text.split(), bundle.spec.decoder.prior_weight if bundle.spec.decoder else 1.0)


def _read_word_file(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_WORD_FILE_BYTES:
            raise TextsrError(f"{path} is past the limit of {_MAX_WORD_FILE_BYTES >> 20} MB for --words.")
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise TextsrError(f"The --words file {path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise TextsrError(f"The --words file {path} is not UTF-8 text; save it in that encoding.") from error


def _override_routing(
    bundle: ReaderBundle, network: NetworkChoice, scale: ScaleChoice, enhancer_name: str
) -> ReaderBundle:
    """Apply `network` and `scale` to every enhancer.

    A primary branch without one interpolates by `scale` or, if `network` is "on", gets another branch's enhancer or
    else the bundled one called `enhancer_name`.
    """
    changes = {name: choice for name, choice in (("network", network), ("scale", scale)) if choice != "auto"}
    if not changes:
        return bundle
    if network == "on" and not bundle.spec.primary_branch.enhancer_key:
        enhancer_bytes = bundle.enhancer_bytes or BUNDLED_ENHANCERS[enhancer_name].read_bytes()
        enhanced = ReaderBundle.from_engine(enhancer_bytes=enhancer_bytes)
        spec = bundle.spec.edit_primary_branch(preprocessor=enhanced.spec.primary_branch.preprocessor)
        bundle = ReaderBundle(spec, {**bundle.artifacts, **enhanced.artifacts})
    if scale != "auto" and not bundle.spec.primary_branch.enhancer_key:
        bundle = bundle.edit_primary_branch(preprocessor={"scale": scale})
    branches = [
        branch.edited(preprocessor=changes) if branch.enhancer_key else branch for branch in bundle.spec.branches
    ]
    return bundle.edit_spec(branches=branches)
