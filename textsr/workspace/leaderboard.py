"""The readers of a workspace, ranked by their scores on the same validation images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from textsr.data.dataset import Sample
from textsr.evaluation.baselines import create_pretrained_bundle
from textsr.evaluation.evaluator import EvaluationTarget, Evaluator
from textsr.evaluation.metrics import Score
from textsr.evaluation.significance import run_permutation_test
from textsr.imaging.transforms import encode_png, rescale_image
from textsr.ocr.registry import get_engine_spec
from textsr.reader.loading import BUNDLED_ENHANCERS, load_bundled_reader, resolve_model_path
from textsr.reader.spec import ReaderBundle, ReaderSpec
from textsr.workspace.posterior_cache import extract_branch
from textsr.workspace.records import Candidate, CandidateKind
from textsr.workspace.workspace import MODELS_DIRECTORY, Workspace

# A subset of the leaderboard:
# - "enhancer": one enhancer before the pretrained primary engine, which is what best.onnx holds;
# - "single_branch": every reader that does not vote;
# - an `EngineSpec.short_name`: that engine alone, pretrained or fine-tuned, after one enhancer if it needs one.
ModelCategory = str

_BRANCH_SEPARATOR = " branch "  # between a candidate's name and the index of one of its branches
_RETEST_SCALE = 0.8
_RETEST_ALPHA = 0.02  # adds to the error rate of the first permutation test


def create_candidate(
    name: str,
    kind: CandidateKind,
    file: str,
    bundle: ReaderBundle,
    score: Score,
    members: Mapping[str, float] | None = None,
) -> Candidate:
    """Return the record of `bundle`, which has the validation `score` and is stored in the workspace as `file`."""
    return Candidate(
        name=name,
        kind=kind,
        file=file,
        key=bundle.key,
        cost=bundle.cost,
        validation=score,
        members=dict(members or {}),
        spec=bundle.spec,
    )


@dataclass(frozen=True)
class Leaderboard:
    """Scores readers on the validation split, stores them as candidates, and ranks them.

    Attributes:
        workspace: Stores the candidates.
        evaluator: Scores the readers.
        validation_samples: The images on which every candidate is scored.
        engines: The engines that this search may use. The first is the primary engine, which `best.onnx` is for.
        allows_bundled: Whether the bundled models may become the champion.
        collection_words: The words of the training labels, which the word prior of every reader knows.
    """

    workspace: Workspace
    evaluator: Evaluator
    validation_samples: Sequence[Sample]
    engines: tuple[str, ...]
    allows_bundled: bool = True
    collection_words: Sequence[str] = ()

    @cached_property
    def pretrained_bundle(self) -> ReaderBundle:
        """The pretrained primary engine, with this search's decoder and, for lines, their maximum height."""
        bundle = create_pretrained_bundle(self.evaluator.context.settings).enable_decoder(self.collection_words)
        if self.evaluator.context.layout == "page":
            return bundle
        return bundle.edit_spec(line_height=max(len(sample.lr_image) for sample in self.validation_samples))

    def create_default_bundle(self) -> ReaderBundle:
        """Return the default reader as it is installed, without `collection_words`, for this search's OCR settings."""
        bundle = self.pretrained_bundle.edit_spec(decoder=None)
        return bundle.replace_branches(load_bundled_reader("default", bundle.spec.lang))

    def create_enhancer_bundle(self, enhancer_bytes: bytes) -> ReaderBundle:
        """Return the pretrained engine after the enhancer `enhancer_bytes`, in the best page mode so far."""
        bundle = self.pretrained_bundle
        if best_enhancer := self.get_best_candidate("enhancer"):
            bundle = bundle.edit_spec(page_mode=self.workspace.get_spec(best_enhancer).page_mode)
        return bundle.replace_branches(ReaderBundle.from_engine(bundle.spec.primary_branch.engine, enhancer_bytes))

    def load_named_bundle(self, name: str) -> ReaderBundle:
        """Load the reader that `name` refers to: a candidate or its branch, a bundled enhancer or a model file."""
        candidate_name, separator, branch_index = name.partition(_BRANCH_SEPARATOR)
        for candidate in self.workspace.load_candidates():
            if candidate.name == candidate_name:
                bundle = self.workspace.load_bundle(candidate)
                if separator or len(bundle.spec.branches) == 1:
                    bundle = extract_branch(bundle, int(branch_index or 0))
                return bundle.enable_decoder(self.collection_words)
        path = BUNDLED_ENHANCERS.get(name) or resolve_model_path(name)
        bundle = ReaderBundle.from_bytes(path.read_bytes(), str(path))
        if path.suffix == ".onnx" and bundle.enhancer_bytes:
            return self.create_enhancer_bundle(bundle.enhancer_bytes)
        return self.pretrained_bundle.replace_branches(bundle)

    def find_start_branch(self, engine: str, has_enhancer: bool) -> str | None:
        """Return the name of a branch with a fine-tuned `engine` in a model that the search starts from, if any."""
        for candidate in self.list_candidates():
            for index, branch in enumerate(
                self.workspace.get_spec(candidate).branches if candidate.kind == "start" else ()
            ):
                if branch.engine == engine and branch.fine_tuned_keys and bool(branch.enhancer_key) == has_enhancer:
                    return f"{candidate.name}{_BRANCH_SEPARATOR}{index}"
        return None

    def score_bundle(self, bundle: ReaderBundle, image_count: int | None = None) -> Score:
        """Score `bundle` on the first `image_count` validation images; by default, on all."""
        return self.evaluator.score_target(EvaluationTarget(bundle), self.validation_samples[:image_count])

    @cached_property
    def _downscaled_samples(self) -> list[Sample]:
        return [
            replace(
                sample,
                id=f"{sample.id}, reduced",  # stored in the prediction cache
                lr_png=encode_png(rescale_image(sample.lr_image, _RETEST_SCALE)),
                hr_png=None,
            )
            for sample in self.validation_samples
        ]

    def wins_downscaled_retest(self, challenger: Candidate, default_model: Candidate) -> bool:
        """Return whether `challenger` is significantly better than `default_model` on downscaled validation images.

        A few validation documents may all be too easy to separate two readers. Downscaling makes them harder.
        """
        challenger_score, default_score = (
            self.evaluator.score_target(EvaluationTarget(self.workspace.load_bundle(model)), self._downscaled_samples)
            for model in (challenger, default_model)
        )
        return run_permutation_test([challenger_score], default_score, _RETEST_ALPHA)[0]

    def register_candidate(
        self, name: str, kind: CandidateKind, bundle: ReaderBundle, members: Mapping[str, float] | None = None
    ) -> Candidate:
        """Score `bundle`, and save it as the candidate `name`. `members` are the weights of an ensemble or a vote."""
        file = f"{MODELS_DIRECTORY}/{name}.textsr"
        candidate = create_candidate(name, kind, file, bundle, self.score_bundle(bundle), members)
        self.workspace.save_candidate(candidate, bundle.to_bytes())
        return candidate

    def list_candidates(self, category: ModelCategory | None = None) -> list[Candidate]:
        """Return the candidates in `category` that use only `engines`, sorted by validation error and then by cost."""
        candidates = [
            candidate
            for candidate in self.workspace.load_candidates()
            if self._is_eligible(self.workspace.get_spec(candidate), category)
        ]
        return sorted(candidates, key=lambda candidate: (candidate.validation.error, candidate.cost, candidate.name))

    def get_best_candidate(self, category: ModelCategory | None = None) -> Candidate | None:
        """Return the candidate in `category` with the lowest validation error, or None if there is none."""
        return next(iter(self.list_candidates(category)), None)

    def get_ensemble_pairs(self) -> dict[str, tuple[Candidate, Candidate]]:
        """Return the best "vote" and the best "ensemble", each with the best single model that it competes with."""
        single_models = {
            "vote": self.list_candidates("single_branch"),
            "ensemble": [model for model in self.list_candidates("enhancer") if model.kind != "ensemble"],
        }
        best_by_kind: dict[str, Candidate] = {model.kind: model for model in reversed(self.list_candidates())}
        return {
            kind: (best_by_kind[kind], models[0])
            for kind, models in single_models.items()
            if kind in best_by_kind and models
        }

    def _is_eligible(self, spec: ReaderSpec, category: ModelCategory | None) -> bool:
        # This check comes first, because `get_engine_spec` imports the module that an engine's name refers to.
        if not spec.engines <= set(self.engines):
            return False
        is_single_branch = len(spec.branches) == 1
        match category:
            case None:
                return True
            case "single_branch":
                return is_single_branch
            case "enhancer":
                return spec.is_enhancer_only and spec.primary_branch.engine == self.engines[0]
        engine_spec = get_engine_spec(spec.primary_branch.engine)
        if engine_spec.short_name != category:
            return False
        return spec.is_single_enhancer_branch if engine_spec.needs_enhancer else is_single_branch
