"""The search space of a tuning study: its trial kinds, and the mapping from Optuna parameters to trial settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optuna.trial import BaseTrial

from textsr.enhancement.metadata import read_metadata
from textsr.errors import TextsrError
from textsr.ocr.registry import get_engine_spec, list_engine_specs
from textsr.studies.pixel_space import PixelSpace, suggest_choice
from textsr.studies.settings import ENHANCER_KIND, PIXELS_KIND, RANGE_SETTINGS, SCRATCH, SpaceSettings
from textsr.training.recognizers.protocol import EngineTrialKind, collect_trial_kinds
from textsr.training.settings import LineSettings, TrainSettings
from textsr.workspace.leaderboard import Leaderboard, ModelCategory

ENHANCER_BATCH_WIDTH = 40  # `LineSettings.batch` when an enhancer is trained
_MAX_AUGMENTATION = 0.5
_AUGMENTATION_STEP = 0.25  # coarse, so that trials share cached features
_CONSISTENCY_WEIGHT_RANGE = (0.3, 6)
_START_KINDS = ("trial", "average", "start")  # of the candidates that a trial may continue
_DEFAULT_INITIAL_PARAMS = {"afresh": False, "augmentation": 0.5}
ENHANCER_INITIAL_PARAMS = {"tuning_rate": 2e-4, "anchor": 2.0}


def select_trial_kinds(settings: SpaceSettings, engines: Sequence[str]) -> tuple[str, ...]:
    """Return the trial kinds of `settings` that `engines` support, in order of priority.

    If `settings.kinds` is not set, the kinds that its default lacks, which are those of plug-ins, come first.

    Raises:
        TextsrError: `settings.kinds` has an unknown name, or none that `engines` support.
    """
    supported_kinds = [*collect_trial_kinds(engines), PIXELS_KIND]
    if get_engine_spec(engines[0]).is_trainable:
        supported_kinds.append(ENHANCER_KIND)
    registered_kinds = collect_trial_kinds(spec.name for spec in list_engine_specs())
    known_kinds = {*supported_kinds, *registered_kinds, ENHANCER_KIND}
    if unknown_kinds := set(settings.kinds) - known_kinds:
        raise TextsrError(
            f"space.kinds has the unknown kind '{min(unknown_kinds)}'; choose from {', '.join(sorted(known_kinds))}."
        )
    kinds = [kind for kind in settings.kinds if kind in supported_kinds]
    if "kinds" not in settings.model_fields_set:
        kinds = [kind for kind in supported_kinds if kind not in kinds] + kinds
    if not kinds:
        raise TextsrError(
            f"No kind in space.kinds ({', '.join(settings.kinds)}) can run with --engine {engines[0]}; change the "
            f"engine, or choose from {', '.join(sorted(supported_kinds))}."
        )
    return tuple(kinds)


@dataclass(frozen=True)
class SearchSpace:
    """Samples the settings of every kind of trial. Stored records depend on the Optuna parameter names."""

    settings: SpaceSettings
    leaderboard: Leaderboard
    pixel_space: PixelSpace
    has_lines: bool

    @cached_property
    def _recognizer_kinds(self) -> dict[str, EngineTrialKind]:
        return collect_trial_kinds(self.leaderboard.engines)

    @cached_property
    def kinds(self) -> tuple[str, ...]:
        """The requested kinds that the engines and the data allow. If none is allowed, pixels is the fallback."""
        requested_kinds = select_trial_kinds(self.settings, self.leaderboard.engines)
        if feasible_kinds := tuple(kind for kind in requested_kinds if self._is_feasible(kind)):
            return feasible_kinds
        if PIXELS_KIND in requested_kinds:
            return (PIXELS_KIND,)
        reason = "space.starts names no trained enhancer" if self.has_lines else "there are too few labeled lines"
        raise TextsrError(
            f"No kind in space.kinds ({', '.join(requested_kinds)}) can run, because {reason}. Correct that, or add "
            f'"{PIXELS_KIND}" to space.kinds.'
        )

    def _is_feasible(self, kind: str) -> bool:
        pixel_space = self.pixel_space
        if kind == PIXELS_KIND:
            return bool(pixel_space.affordable_starts) and (pixel_space.dataset.has_hr_images or not self.has_lines)
        return self.has_lines and (bool(pixel_space.pretrained_models) or self._has_optional_enhancer(kind))

    def get_engine(self, kind: str) -> str:
        """Return the engine that reads in the trials of `kind`."""
        return self._recognizer_kinds[kind].engine if kind in self._recognizer_kinds else self.leaderboard.engines[0]

    def _is_enhancer_trained(self, kind: str) -> bool:
        return kind not in self._recognizer_kinds or self._recognizer_kinds[kind].spec.trains_enhancer

    def _has_optional_enhancer(self, kind: str) -> bool:
        return not self._is_enhancer_trained(kind) and not get_engine_spec(self.get_engine(kind)).needs_enhancer

    def get_model_category(self, kind: str) -> ModelCategory:
        """Return the leaderboard category of the models that trials of `kind` produce."""
        return get_engine_spec(self.get_engine(kind)).short_name if kind in self._recognizer_kinds else "enhancer"

    @cached_property
    def main_kinds(self) -> tuple[str, ...]:
        """The kinds that can yield the champion, and so take part in successive halving.

        They fine-tune a recognizer that needs no enhancer, or failing that any recognizer.
        """
        recognizer_kinds = tuple(kind for kind in self.kinds if kind in self._recognizer_kinds)
        return tuple(filter(self._has_optional_enhancer, recognizer_kinds)) or recognizer_kinds or self.kinds

    def is_main_trial(self, params: Mapping[str, Any]) -> bool:
        """Return whether a trial with `params` takes part in successive halving."""
        return params["kind"] in self.main_kinds and params.get("view") != "enhanced"

    def get_fixed_params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return the parameters that define the role of a trial like that of `params`. Optuna samples the others."""
        kind = params["kind"]
        fixed_params = {"kind": kind}
        if self._has_optional_enhancer(kind):
            fixed_params["view"] = params.get("view", "plain")
        if kind != PIXELS_KIND and self.is_main_trial(params):
            fixed_params["afresh"] = False  # the contenders of a kind start from one model
        return fixed_params

    def _has_word_prior(self, kind: str) -> bool:
        return get_engine_spec(self.get_engine(kind)).has_posteriors

    def suggest_prior_weight(self, trial: BaseTrial) -> float | None:
        """Sample the weight of the word prior from `trial`, or return None if its engine gives no posteriors."""
        if not self._has_word_prior(trial.params["kind"]):
            return None
        return round(trial.suggest_float("prior_weight", *self.settings.prior_weight), 2)

    def get_initial_params(self) -> list[dict[str, Any]]:
        """Return known good parameters for the first trials, so that a short search does not depend on sampling."""
        initial_params: list[dict[str, Any]] = []
        for kind in self.kinds:
            if kind == PIXELS_KIND:
                initial_params += [{"kind": kind, **params} for params in self.pixel_space.get_initial_params()]
            else:
                initial_params.append(self._get_initial_line_params(kind))
        if self.pixel_space.pretrained_models:
            initial_params += [
                self._get_initial_line_params(kind) | {"view": "enhanced"}
                for kind in self.kinds
                if self._has_optional_enhancer(kind)
            ]
        for params in initial_params:
            if self._has_word_prior(params["kind"]):
                params["prior_weight"] = 1.0
        return [{name: self._clamp_param(name, value) for name, value in params.items()} for params in initial_params]

    def _get_initial_line_params(self, kind: str) -> dict[str, Any]:
        params: dict[str, Any] = {"kind": kind, **_DEFAULT_INITIAL_PARAMS}
        if self._has_optional_enhancer(kind):
            params["view"] = "plain"
        if kind not in self._recognizer_kinds:
            return params | ENHANCER_INITIAL_PARAMS
        best_candidate = self.leaderboard.get_best_candidate()
        word_error = best_candidate.validation.word_error if best_candidate else None
        entry = self._recognizer_kinds[kind]
        return params | entry.recognizer_class.get_initial_params(entry.spec, word_error)

    def _clamp_param(self, name: str, value: Any) -> Any:
        if name not in RANGE_SETTINGS:
            return value
        minimum, maximum = getattr(self.settings, name)
        return min(max(value, minimum), maximum)

    def suggest_settings(
        self, trial: BaseTrial, seed: int = 0, resolve_start: bool = False
    ) -> TrainSettings | LineSettings:
        """Sample a trial's settings from `trial`. With `resolve_start`, also select the model that it starts from."""
        kind = suggest_choice(trial, "kind", self.kinds)
        if kind == PIXELS_KIND:
            return self.pixel_space.suggest_settings(trial, seed)
        is_independent = suggest_choice(trial, "afresh", (False, True))
        fields: dict[str, Any] = {
            "augmentation": trial.suggest_float("augmentation", 0, _MAX_AUGMENTATION, step=_AUGMENTATION_STEP),
            "seed": seed,
        }
        if self._is_enhancer_trained(kind):
            fields["enhancer_rate"] = trial.suggest_float("tuning_rate", *self.settings.tuning_rate, log=True)
            fields["anchor"] = trial.suggest_float("anchor", *_CONSISTENCY_WEIGHT_RANGE, log=True)
            fields["batch"] = ENHANCER_BATCH_WIDTH
        if entry := self._recognizer_kinds.get(kind):
            fields |= entry.recognizer_class.suggest_params(trial, entry.spec, self.settings.model_dump())
        uses_enhancer = True
        if self._has_optional_enhancer(kind):
            # Behind an enhancer the recognizer makes different errors than on the raw image, which benefits a vote.
            has_enhancer = bool(self.pixel_space.pretrained_models)
            uses_enhancer = has_enhancer and suggest_choice(trial, "view", ("plain", "enhanced")) == "enhanced"
        start_from = self._select_start(kind, is_independent, uses_enhancer) if resolve_start else None
        return LineSettings(engine=self.get_engine(kind), start_from=start_from, **fields)

    def _select_start(self, kind: str, is_independent: bool, uses_enhancer: bool) -> str | None:
        """Return the name of the best earlier trial that `kind` can continue, or else that of a pretrained enhancer.

        An independent trial does not continue from the models of its own category.
        """
        leaderboard = self.leaderboard
        default_start = next(iter(self.pixel_space.pretrained_models), SCRATCH)
        candidates = [] if is_independent else leaderboard.list_candidates(self.get_model_category(kind))
        has_tuned_candidate = any(candidate.kind in _START_KINDS for candidate in candidates)
        start_branch = kind in self._recognizer_kinds and leaderboard.find_start_branch(
            self.get_engine(kind), uses_enhancer
        )
        if start_branch and not (is_independent or has_tuned_candidate):
            return start_branch
        if uses_enhancer and kind != ENHANCER_KIND:
            candidates += leaderboard.list_candidates("enhancer")
        for candidate in candidates:
            enhancer = leaderboard.workspace.load_bundle(candidate).enhancer_bytes
            is_single_network = enhancer is not None and len(read_metadata(enhancer).members) == 1
            is_compatible = is_single_network if uses_enhancer else enhancer is None
            if is_compatible and candidate.name.removeprefix("shipped-") == default_start:
                return default_start
            if is_compatible and candidate.kind in _START_KINDS:
                return candidate.name
        return default_start if uses_enhancer else None


def describe_variant(settings: TrainSettings | LineSettings) -> str:
    """Return the short description of a trial with `settings` that tables and MLflow show."""
    start_parts = [f"from {settings.start_from}"] if settings.start_from else []
    if isinstance(settings, LineSettings):
        recognizer_name = get_engine_spec(settings.engine).display_name
        if not settings.recogniser_rate:
            description = f"enhancer through {recognizer_name}"
        elif settings.enhancer_rate:
            description = f"enhancer and {recognizer_name} fine-tuned"
        else:
            description = f"{recognizer_name} fine-tuned"
        return ", ".join([description, *start_parts])
    parts = start_parts or [settings.model.network.kind, settings.model.target]
    if settings.loss.weighting != "none":
        parts.append(f"{settings.loss.weighting} weighting")
    if settings.loss.recogniser > 0:
        parts.append("recognizer loss")
    return ", ".join(parts)
