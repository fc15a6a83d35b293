"""The search space of pixel trials, which train an enhancer against target images."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optuna.trial import BaseTrial

from textsr.data.dataset import Dataset
from textsr.data.settings import RenderSettings
from textsr.export.onnx_export import count_multiply_adds
from textsr.imaging.transforms import Layout
from textsr.models.settings import Architecture, Compact, ModelSettings, Padding, Target, UNet, Vdsr
from textsr.studies.presets import LINE_STRIDE
from textsr.studies.settings import SCRATCH, SpaceSettings
from textsr.training.settings import LossSettings, OptimiserSettings, PatchSettings, RenderedSettings, TrainSettings

NETWORK_PRESETS: dict[str, dict[str, Architecture]] = {
    "cpu": {"compact": Compact(), "unet": UNet(), "vdsr": Vdsr(width=32, layers=10)},
    "gpu": {
        "compact": Compact(width=64, blocks=12),
        "unet": UNet(widths=(64, 128, 192), blocks=(1, 2, 4, 2, 1)),
        "vdsr": Vdsr(),
    },
}
_CPU_BATCH_PIXELS = 24_576
_GPU_BATCH_PIXELS = 262_144
# A network does not improve in fewer steps than these.
_MIN_STEPS_FROM_SCRATCH = 1000
_MIN_FINE_TUNING_STEPS = 60


def _get_batch_pixels(has_gpu: bool) -> int:
    return _GPU_BATCH_PIXELS if has_gpu else _CPU_BATCH_PIXELS


def get_batch_settings(
    render: RenderSettings, layout: Layout, has_gpu: bool, synthetic_fraction: float
) -> dict[str, Any]:
    """Return the `rendered` and `patches` fields of `TrainSettings`, with batch sizes for the hardware."""
    synthetic_settings = RenderedSettings(
        **dict(render),
        share=synthetic_fraction,
        lines=1 if layout == "line" else 0.1,
        pixels=_get_batch_pixels(has_gpu),
    )
    patches = PatchSettings(stride=LINE_STRIDE) if layout == "line" else PatchSettings(size=(48, 48))
    return {"rendered": synthetic_settings, "patches": patches.edited(batch=128 if has_gpu else 8)}


def suggest_choice[Choice](trial: BaseTrial, name: str, choices: tuple[Choice, ...]) -> Choice:
    """Call `trial.suggest_categorical`, and keep the element type of `choices`."""
    untyped_choices: Any = choices
    choice: Choice = trial.suggest_categorical(name, untyped_choices)
    return choice


@dataclass(frozen=True)
class PixelSpace:
    """Maps Optuna parameters to `TrainSettings`, among the models that a trial has time to train."""

    settings: SpaceSettings
    dataset: Dataset
    render: RenderSettings
    pretrained_models: Mapping[str, ModelSettings]  # the entries of `settings.starts` other than "scratch"
    has_gpu: bool
    has_recognizer_loss: bool
    estimate_steps: Callable[[int, int], float]  # of a trial, from a network's cost and the pixels in a batch

    def _fits_budget(self, model: ModelSettings, min_steps: int) -> bool:
        return self.estimate_steps(count_multiply_adds(model), _get_batch_pixels(self.has_gpu)) >= min_steps

    @cached_property
    def affordable_networks(self) -> tuple[str, ...]:
        """The networks that a trial has time to train from scratch."""
        target = self.settings.targets[0]
        return tuple(
            name
            for name in self.settings.networks
            if self._fits_budget(self._create_model_settings(name, target), _MIN_STEPS_FROM_SCRATCH)
        )

    @cached_property
    def affordable_starts(self) -> tuple[str, ...]:
        """The entries of `settings.starts` that a trial has time to train from."""
        return tuple(name for name in self.settings.starts if self._is_affordable_start(name))

    def _is_affordable_start(self, name: str) -> bool:
        if name == SCRATCH:
            return bool(self.affordable_networks)
        return self._fits_budget(self.pretrained_models[name], _MIN_FINE_TUNING_STEPS)

    @property
    def _start_choices(self) -> tuple[str, ...]:
        return self.affordable_starts or self.settings.starts[:1]

    @property
    def _network_choices(self) -> tuple[str, ...]:
        return self.affordable_networks or self.settings.networks[:1]

    @property
    def needs_clean_targets(self) -> bool:
        scratch_targets = self.settings.targets if SCRATCH in self.settings.starts else ()
        return "clean" in (*scratch_targets, *(model.target for model in self.pretrained_models.values()))

    def get_initial_params(self) -> list[dict[str, Any]]:
        """Return known good Optuna parameters for the first trial of each start."""
        fine_tuning_params = {"tuning_rate": 1.5e-4, "rendered": 0.25, "stroke": 0.2, "margin": 16}
        scratch_params = {"network": self._network_choices[0], "target": self.settings.targets[-1], "rate": 2e-3}
        shared_params = {"weighting": self.settings.weightings[0], "use_recogniser": False}
        return [
            {"start": name, **(scratch_params if name == SCRATCH else fine_tuning_params), **shared_params}
            for name in self._start_choices
        ]

    def _create_model_settings(self, name: str, target: Target, padding: Padding = "duplicate") -> ModelSettings:
        network = NETWORK_PRESETS["gpu" if self.has_gpu else "cpu"][name]
        scale = 4 if target == "clean" and network.kind != "vdsr" else self.dataset.info.scale
        return ModelSettings(network=network, scale=scale, target=target, padding=padding)

    def suggest_settings(self, trial: BaseTrial, seed: int) -> TrainSettings:
        """Sample the settings of a pixel trial from `trial`. Stored records depend on the parameter names."""
        space, layout = self.settings, self.dataset.info.layout
        start = suggest_choice(trial, "start", self._start_choices)
        if start == SCRATCH:
            model = self._create_model_settings(
                suggest_choice(trial, "network", self._network_choices),
                suggest_choice(trial, "target", space.targets),
                suggest_choice(trial, "padding", space.paddings),
            )
            learning_rate = trial.suggest_float("rate", *space.rate, log=True)
        else:
            model = self.pretrained_models[start]
            learning_rate = trial.suggest_float("tuning_rate", *space.tuning_rate, log=True)
        if layout == "line":
            model = model.model_copy(update={"margin": trial.suggest_int("margin", *space.margin)})
        is_clean = model.target == "clean"
        synthetic_fraction: float = 1
        if self.dataset.has_hr_images:
            synthetic_fraction = trial.suggest_float("rendered", 0, 1, step=0.25) if is_clean else 0
        has_line_labels = synthetic_fraction > 0 or layout == "line"
        return TrainSettings(
            model=model,
            start_from=None if start == SCRATCH else start,
            loss=self._suggest_loss(trial, is_clean, has_line_labels),
            optimiser=OptimiserSettings(rate=learning_rate),
            seed=seed,
            **get_batch_settings(self.render, layout, self.has_gpu, synthetic_fraction),
        )

    def _suggest_loss(self, trial: BaseTrial, is_clean: bool, has_line_labels: bool) -> LossSettings:
        space = self.settings
        recognizer_weight = 0.0
        allows_recognizer_loss = self.has_recognizer_loss and space.recogniser[1] > 0 and has_line_labels
        if allows_recognizer_loss and suggest_choice(trial, "use_recogniser", (False, True)):
            # A squared error is much smaller than a cross-entropy, so the term added to it is scaled down too.
            recognizer_weight = trial.suggest_float("recogniser", *space.recogniser) * (1 if is_clean else 0.1)
        return LossSettings(
            pixel="cross_entropy" if is_clean else suggest_choice(trial, "loss", ("mse", "l1")),
            weighting=suggest_choice(trial, "weighting", space.weightings),
            recogniser=recognizer_weight,
            stroke=trial.suggest_float("stroke", *space.stroke) if is_clean else 0,
        )
