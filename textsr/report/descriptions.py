"""Plain descriptions of the models and baselines, whose names are only identifiers."""

from collections.abc import Mapping
from functools import cache

from textsr.evaluation.baselines import BEST_RESIZE, BICUBIC, DEFAULT_READER, RAPIDOCR
from textsr.ocr.registry import get_engine_spec, is_registered_engine
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.spec import Branch, EnhancerSpec, ReaderSpec, hash_content
from textsr.workspace.records import Candidate

_DEFAULT_READER_DESCRIPTION = "textsr's default reader, as installed"
_DEFAULT_PAGE_MODE = ReaderSpec.model_fields["page_mode"].default


@cache
def _get_bundled_enhancer_names() -> dict[str, str]:
    return {hash_content(path.read_bytes()): name for name, path in BUNDLED_ENHANCERS.items()}


def _get_engine_name(engine: str) -> str:
    # `get_engine_spec` would import the module that any other name refers to.
    registered_name = engine.partition(":")[0]
    return get_engine_spec(registered_name).display_name if is_registered_engine(registered_name) else engine


def _describe_branch(branch: Branch, enhancer_description: str = "a trained enhancer") -> str:
    """Describe `branch`. `enhancer_description` is used for an enhancer that is not bundled."""
    engine = f"{'fine-tuned' if branch.fine_tuned_keys else 'pretrained'} {_get_engine_name(branch.engine)}"
    preprocessor = branch.preprocessor
    if not isinstance(preprocessor, EnhancerSpec):
        if branch.is_stretched:
            return f"{engine} on {'widened' if preprocessor.stretch > 1 else 'narrowed'} lines"
        return f"{engine} after {preprocessor}" if preprocessor.scale > 1 else engine
    if preprocessor.network == "off":
        enhancer_description = "interpolation with no network"
    elif bundled_name := _get_bundled_enhancer_names().get(preprocessor.enhancer_key):
        enhancer_description = f"the bundled {bundled_name} enhancer"
    scale = "" if preprocessor.scale == "auto" else f" at {preprocessor.scale}x"
    routing = " on every image" if preprocessor.network == "on" else ""
    return f"{engine} after {enhancer_description}{scale}{routing}"


def _describe_enhancer(candidate: Candidate) -> str:
    """Describe the enhancer of `candidate`, given that it is not a bundled one."""
    match candidate.kind:
        case "ensemble":
            weights = ", ".join(f"{100 * weight:.0f} % {name}" for name, weight in candidate.members.items())
            return f"an average of the images of {len(candidate.members)} enhancers ({weights})"
        case "negative":
            return "an enhancer whose input is inverted"
        case "untrained" if "negative" in candidate.name.split("-"):
            return "a bundled enhancer whose input is inverted"
        case "shipped" | "untrained":
            return "a bundled enhancer"
        case "interpolation":
            return "Lanczos interpolation"
    return "a trained enhancer"


def _describe_spec(spec: ReaderSpec, enhancer_description: str) -> str:
    if len(spec.branches) > 1:
        total_weight = sum(branch.weight for branch in spec.branches)
        branches = [f"{_describe_branch(it)} ({100 * it.weight / total_weight:.0f} %)" for it in spec.branches]
        return f"a weighted combination of {', '.join(branches[:-1])} and {branches[-1]}"
    engine = spec.primary_branch.engine
    description = _describe_branch(spec.primary_branch, enhancer_description)
    if spec.page_mode != _DEFAULT_PAGE_MODE and is_registered_engine(engine) and get_engine_spec(engine).has_page_modes:
        description += f", in page segmentation mode {spec.page_mode}"
    return description


def describe_candidate(candidate: Candidate) -> str:
    """Return a noun phrase that says what `candidate` is, and names no other model unless it averages them."""
    spec, enhancer_description = candidate.spec, _describe_enhancer(candidate)
    if candidate.name == DEFAULT_READER:
        return _DEFAULT_READER_DESCRIPTION
    if spec is None:  # format 1
        return f"the pretrained engine after {enhancer_description}"
    description = _describe_spec(spec, enhancer_description)
    if candidate.kind == "average":
        return f"{description}, with the weights of {len(candidate.members)} trials averaged"
    if candidate.kind == "decoder" and spec.decoder:
        return f"{description}, with a word prior of weight {spec.decoder.prior_weight:g}"
    if candidate.kind == "start":
        return f"a model that the search started from: {description}"
    return description


def describe_baseline(name: str, detail: str, engine_settings: Mapping[str, object]) -> str:
    """Return a noun phrase for the baseline `name`, whose row has `detail`, in a search with `engine_settings`."""
    engine = f"pretrained {_get_engine_name(str(engine_settings.get('engine', 'engine')))}"
    descriptions = {
        BEST_RESIZE: f"{engine} after the best interpolation ({detail})",
        BICUBIC: f"{engine} after bicubic interpolation",
        "untouched": f"{engine} on the unprocessed image",
        "original": f"{engine} on the high-resolution image",
        RAPIDOCR: "the RapidOCR package with its default settings, after Lanczos 2x",
        DEFAULT_READER: _DEFAULT_READER_DESCRIPTION,
    }
    return descriptions.get(name, detail)
