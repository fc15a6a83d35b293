"""Creating the trainer for a trial's settings, and timing its steps on a worker."""

import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from textsr.data.line_extraction import TrainingLine
from textsr.data.synthetic.datasets import render_lines
from textsr.distributed.resources import WorkerContext
from textsr.errors import DivergenceError, TextsrError
from textsr.export.onnx_editing import read_weights
from textsr.export.onnx_export import export_network
from textsr.reader.spec import ReaderBundle
from textsr.training.base_trainer import BaseTrainer
from textsr.training.ctc_trainer import CtcTrainer
from textsr.training.device import acquire_device
from textsr.training.pixel_trainer import PixelTrainer
from textsr.training.settings import LineSettings, TrainingDuration, TrainSettings
from textsr.trials.inputs import TrialInputs

ExportFunction = Callable[[str], ReaderBundle]  # takes the model's name, and returns a reader with the current weights

_SYNTHETIC_LINE_COUNT = 200
_TIMING_TOTAL_STEPS = 10**9  # so large that a timing run stays in the phase in which it starts
_TIMING_LAST_PHASE_STEP = _TIMING_TOTAL_STEPS - 10**6
_TIMING_SECONDS = 0.8  # per phase
_GPU_WARMUP_STEPS = 30


@cache
def _render_synthetic_lines() -> list[TrainingLine]:
    samples = render_lines("train", _SYNTHETIC_LINE_COUNT, 2, seed=0)
    return [TrainingLine.from_line_image(sample.lr_image, sample.text or "") for sample in samples]


@contextmanager
def _provide_vgg19_file(settings: TrainSettings, inputs: TrialInputs) -> Iterator[TrainSettings]:
    """Yield `settings` with a temporary file of the VGG19 weights that the driver sent, if its GAN uses them."""
    if not (inputs.vgg19_weights and settings.gan and settings.gan.features == "vgg19" and not settings.gan.vgg19):
        yield settings
        return
    with tempfile.TemporaryDirectory(prefix="textsr-") as directory:
        path = Path(directory, "vgg19.safetensors")
        path.write_bytes(inputs.vgg19_weights.get())
        yield settings.edited(gan={"vgg19": path})


def create_trainer(
    inputs: TrialInputs,
    settings: TrainSettings | LineSettings,
    duration: TrainingDuration,
    initial_bundle: ReaderBundle | None,
    worker: WorkerContext,
    cache_directory: Path | None = None,
) -> tuple[BaseTrainer, ExportFunction]:
    """Create the trainer for `settings`, and the function that exports its current weights as a reader.

    Without `initial_bundle`, an enhancer starts from scratch and a recognizer from its pretrained weights.
    `cache_directory` receives the outputs of a recognizer's frozen layers.
    """
    torch.set_num_threads(inputs.cpus)
    base_bundle = initial_bundle or inputs.pretrained_bundle
    device = acquire_device(inputs.gpus)
    language_file = inputs.context.get().language_files.get(base_bundle.spec.lang.partition("+")[0])
    if isinstance(settings, LineSettings):
        if inputs.lines is None:
            raise TextsrError("There are no labeled lines to train on.")
        synthetic_lines = _render_synthetic_lines() if settings.rendered else []
        ctc_trainer = CtcTrainer(
            settings,
            duration,
            base_bundle,
            inputs.lines.get(),
            synthetic_lines,
            device=device,
            language_file=language_file,
            cache_directory=cache_directory,
        )
        return ctc_trainer, ctc_trainer.export_bundle
    weights = read_weights(base_bundle.enhancer_bytes) if base_bundle.enhancer_bytes else {}
    with _provide_vgg19_file(settings, inputs) as trainer_settings:
        pixel_trainer = PixelTrainer(
            trainer_settings,
            duration,
            inputs.pairs_by_teacher[settings.teacher].get() if settings.rendered.share < 1 else (),
            device=device,
            weights={name: torch.from_numpy(values) for name, values in weights.items()},
            language_file=language_file,
            wrap_module=worker.wrap_module,
            rank=worker.rank,
        )

    def export_bundle(name: str) -> ReaderBundle:
        enhancer = export_network(settings.model, pixel_trainer.model.state_dict(), name)
        return base_bundle.replace_branches(
            ReaderBundle.from_engine(inputs.pretrained_bundle.spec.primary_branch.engine, enhancer)
        )

    return pixel_trainer, export_bundle


class TrainerTiming(NamedTuple):
    step_seconds: float
    setup_seconds: float
    model_cost: int  # multiply-adds per input pixel


class TimingFailure(NamedTuple):
    """The result of a timing run that raised an exception. It has no step time, so it cannot size a grid."""

    traceback: str


def time_trainer(
    inputs: TrialInputs, settings: TrainSettings, initial_bundle: ReaderBundle | None
) -> TrainerTiming | TimingFailure:
    """Time a few real steps of each training phase of `settings`.

    `TextsrError` and `OSError` propagate and end the search, as they do in a trial. Any other exception concerns only
    this variant, and is returned as a `TimingFailure`.
    """
    try:
        return _measure_timing(inputs, settings, initial_bundle)
    except (TextsrError, OSError):
        raise
    except Exception:
        return TimingFailure(traceback.format_exc().strip())


def _measure_timing(inputs: TrialInputs, settings: TrainSettings, initial_bundle: ReaderBundle | None) -> TrainerTiming:
    start_time = time.perf_counter()
    duration = TrainingDuration(steps=_TIMING_TOTAL_STEPS)
    trainer, export_bundle = create_trainer(inputs, settings, duration, initial_bundle, WorkerContext())
    setup_seconds = time.perf_counter() - start_time
    pixel_phase_fraction = settings.gan.begins if settings.gan else 1.0
    phase_fractions = {0: pixel_phase_fraction, _TIMING_LAST_PHASE_STEP: 1 - pixel_phase_fraction}
    warmup_steps = 1 if trainer.device.type == "cpu" else _GPU_WARMUP_STEPS  # the first steps also select kernels
    step_seconds = 0.0
    with closing(trainer):
        for first_step, phase_fraction in phase_fractions.items():
            trainer.step = first_step
            if phase_fraction:
                _measure_step_seconds(trainer, warmup_steps, min_seconds=0)
                step_seconds += phase_fraction * _measure_step_seconds(trainer, 1, _TIMING_SECONDS)
    return TrainerTiming(step_seconds, setup_seconds, export_bundle("probe").enhancer_cost)


def _measure_step_seconds(trainer: BaseTrainer, step_count: int, min_seconds: float) -> float:
    """Train for at least `min_seconds`, doubling `step_count` each time, and return the mean time of a step."""
    start_time = time.perf_counter()
    first_step = trainer.step
    while trainer.step == first_step or time.perf_counter() < start_time + min_seconds:
        try:
            trainer.train_until(trainer.duration.get_progress(trainer.step + step_count, 0))
        except DivergenceError:
            break  # the steps were still timed, and the trial records the divergence
        step_count *= 2
    return (time.perf_counter() - start_time) / (trainer.step - first_step)
