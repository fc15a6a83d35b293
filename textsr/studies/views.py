"""Views: other preprocessors for one recognizer, with which it makes different errors and so can join an ensemble."""

from functools import cache
from typing import NamedTuple

from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.spec import ReaderBundle, ResizeSpec

_VIEW_ENHANCER = "fast"
# Widening helps narrow type most. A narrowed line is upscaled too, so that it loses no pixels.
_WIDE_SPEC, _NARROW_SPEC = ResizeSpec(stretch=1.25), ResizeSpec(scale=2, stretch=0.85)


class View(NamedTuple):
    label: str  # follows the name of a reader
    bundle: ReaderBundle  # of one branch, of which only the preprocessor is used

    def apply_to(self, reader: ReaderBundle) -> ReaderBundle:
        """Return the single-branch `reader` behind this view's preprocessor."""
        spec = reader.spec.edit_primary_branch(preprocessor=self.bundle.spec.primary_branch.preprocessor)
        return ReaderBundle(spec, {**reader.artifacts, **self.bundle.artifacts})


@cache
def list_views() -> tuple[View, ...]:
    """Return the views, in descending order of their typical gain per second."""
    wide_bundle, narrow_bundle = (
        ReaderBundle.from_engine().edit_primary_branch(preprocessor=spec) for spec in (_WIDE_SPEC, _NARROW_SPEC)
    )
    enhanced_bundle = ReaderBundle.from_engine(enhancer_bytes=BUNDLED_ENHANCERS[_VIEW_ENHANCER].read_bytes())
    return (
        View("widened", wide_bundle),
        View(f"after {_VIEW_ENHANCER}", enhanced_bundle),
        View("narrowed", narrow_bundle),
    )
