"""A greedy search over the options that need no training: engine, network on or off, scale, polarity and page mode."""

from collections.abc import Callable
from functools import partial

from textsr.budget import TimeBudget
from textsr.export.onnx_editing import invert_input
from textsr.ocr.registry import get_engine_spec
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.spec import ReaderBundle
from textsr.workspace.leaderboard import Leaderboard

_BundleTransform = Callable[[ReaderBundle], ReaderBundle]
_MIN_SCREENING_PAGES = 2


def _set_routing(bundle: ReaderBundle, **routing: object) -> ReaderBundle:
    return bundle.edit_primary_branch(preprocessor=routing)


def _set_page_mode(bundle: ReaderBundle, page_mode: int) -> ReaderBundle:
    return bundle.edit_spec(page_mode=page_mode)


def _invert_enhancer_input(bundle: ReaderBundle) -> ReaderBundle:
    inverted_bundle = ReaderBundle.from_engine(
        bundle.spec.primary_branch.engine, invert_input(bundle.enhancer_bytes or b"")
    )
    preprocessor = bundle.spec.primary_branch.preprocessor.edited(enhancer_key=next(iter(inverted_bundle.artifacts)))
    return bundle.replace_branches(inverted_bundle.edit_primary_branch(preprocessor=preprocessor))


def _get_transforms(includes_page_modes: bool) -> dict[str, _BundleTransform]:
    """Return the changes to try, by name. The most likely improvements come first, because time may run out."""
    transforms: dict[str, _BundleTransform] = {
        "mode-6": partial(_set_page_mode, page_mode=6),
        "network-on": partial(_set_routing, network="on"),
        "negative": _invert_enhancer_input,
        "network-off": partial(_set_routing, network="off"),
        "2x": partial(_set_routing, scale=2),
        "mode-4": partial(_set_page_mode, page_mode=4),
        "mode-11": partial(_set_page_mode, page_mode=11),
        "4x": partial(_set_routing, scale=4),
    }
    return {name: apply for name, apply in transforms.items() if includes_page_modes or not name.startswith("mode-")}


def search_inference_options(leaderboard: Leaderboard, budget: TimeBudget, allows_page_modes: bool) -> None:
    """Apply each change to the best reader so far, and register those that improve it in `leaderboard`.

    On pages, a change is screened on a few images first. `allows_page_modes` permits other page segmentation modes.
    """
    primary_engine, *secondary_engines = leaderboard.engines
    pretrained_bundle = leaderboard.pretrained_bundle
    fast_enhancer = BUNDLED_ENHANCERS["fast"].read_bytes()
    has_pages = leaderboard.evaluator.context.layout == "page"
    image_count = len(leaderboard.validation_samples)
    screening_count = min(image_count, max(_MIN_SCREENING_PAGES, budget.cpu_count)) if has_pages else image_count
    screening_seconds = budget.estimate_wall_seconds(budget.cost_model.enhanced_read_seconds, screening_count)
    deadline = budget.clock() + budget.get_time_limit("untrained")

    def is_improvement(challenger: ReaderBundle, current: ReaderBundle) -> bool:
        for count in (screening_count, image_count):
            if count == screening_count and budget.clock() + screening_seconds > deadline:
                return False
            if leaderboard.score_bundle(challenger, count).error >= leaderboard.score_bundle(current, count).error:
                return False
        return True

    best_bundle = pretrained_bundle.replace_branches(ReaderBundle.from_engine(primary_engine, fast_enhancer))
    best_name = "fast"
    includes_page_modes = allows_page_modes and has_pages and get_engine_spec(primary_engine).has_page_modes
    for name, transform in _get_transforms(includes_page_modes).items():
        challenger = transform(best_bundle)
        if is_improvement(challenger, best_bundle):
            best_bundle, best_name = challenger, f"{best_name}-{name}"
            leaderboard.register_candidate(best_name, "untrained", best_bundle)
    for spec in map(get_engine_spec, secondary_engines):
        if spec.needs_enhancer:
            continue
        direct_bundle = pretrained_bundle.replace_branches(ReaderBundle.from_engine(spec.name))
        enhanced_bundle = pretrained_bundle.replace_branches(ReaderBundle.from_engine(spec.name, fast_enhancer))
        if budget.fits_budget("extra", budget.cost_model.engine_seconds[spec.name], image_count):
            # In an ensemble, its errors differ from those of the fine-tuned readers.
            leaderboard.register_candidate(f"{spec.short_name}-untuned", "shipped", direct_bundle)
        if is_improvement(enhanced_bundle, direct_bundle):
            leaderboard.register_candidate(f"{spec.short_name}-after-fast", "untrained", enhanced_bundle)
