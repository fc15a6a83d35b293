"""The inputs of a study's trials, and the image pairs that pixel trials train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from pathlib import Path

from textsr.data.dataset import Dataset, Sample
from textsr.data.line_extraction import TrainingLine
from textsr.data.training_pairs import TrainingPair, load_training_pairs
from textsr.distributed.tasks import ObjectHandle, WorkerCrashError, run_tasks
from textsr.enhancement.enhancer import Enhancer
from textsr.errors import TextsrError
from textsr.evaluation.evaluator import EvaluationContext
from textsr.imaging.transforms import convert_channels, rescale_image, to_gray
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.spec import ReaderBundle
from textsr.trials.screening import Screening

_PAIRS_PER_TASK = 32
# A clean target is computed from the high-resolution image at this multiple of the low-resolution size. A larger
# multiple takes longer and adds little.
_CLEAN_TARGET_SCALE = 2


@dataclass(frozen=True)
class TrialInputs:
    """Everything that a trial reads. It is sent through Ray, so the workers need no shared disk for it."""

    context: ObjectHandle[EvaluationContext]
    validation_samples: ObjectHandle[Sequence[Sample]]
    pretrained_bundle: ReaderBundle  # the reader that an enhancer trained from scratch is added to
    cpus: int
    gpus: float
    pairs_by_teacher: Mapping[str | None, ObjectHandle[list[TrainingPair]]] = field(default_factory=dict)
    lines: ObjectHandle[list[TrainingLine]] | None = None
    screening: ObjectHandle[Screening] | None = None  # if None, every checkpoint is scored on the whole split
    feature_directory: Path | None = None  # caches the outputs of frozen layers
    vgg19_weights: ObjectHandle[bytes] | None = None  # for a GAN whose settings name no file


def _add_clean_targets(model: ObjectHandle[bytes], pairs: Sequence[TrainingPair]) -> list[TrainingPair]:
    """Compute a glyph mask for each of `pairs`, which real data lacks, by running `model` on the sharper image."""
    enhancer = Enhancer(model.get(), thread_count=1, use_gpu=False)
    results = []
    for pair in pairs:
        factor = _CLEAN_TARGET_SCALE * len(pair.lr_image) / len(pair.hr_image)
        image = rescale_image(to_gray(pair.hr_image), factor, "lanczos")
        results.append(replace(pair, clean_image=enhancer.run_network(image, _CLEAN_TARGET_SCALE)))
    return results


def _add_teacher_targets(model: ObjectHandle[bytes], pairs: Sequence[TrainingPair]) -> list[TrainingPair]:
    """Replace both targets of each of `pairs` with the output of `model`."""
    enhancer = Enhancer(model.get(), thread_count=1, use_gpu=False)
    outputs = (enhancer.run_network(convert_channels(pair.lr_image, enhancer.metadata.channels)) for pair in pairs)
    return [replace(pair, hr_image=output, clean_image=output) for pair, output in zip(pairs, outputs, strict=True)]


def prepare_training_pairs(
    dataset: Dataset, max_pixels: int, needs_clean_targets: bool, task_count: int, teacher: bytes | None = None
) -> ObjectHandle[list[TrainingPair]]:
    """Load training pairs from `dataset`, compute their targets on the cluster, and put them in the object store.

    Args:
        dataset: The source of the pairs.
        max_pixels: The maximum total of low-resolution pixels.
        needs_clean_targets: Whether to add a black-on-white target to each pair.
        task_count: The maximum number of concurrent tasks.
        teacher: An enhancer's ONNX file, whose output replaces both kinds of target.
    """
    pairs: list[TrainingPair] = []
    if teacher or dataset.has_hr_images:
        pairs = load_training_pairs(dataset, max_pixels, require_hr=not teacher)
    if teacher and not pairs:
        raise TextsrError("The dataset has no training image for distillation.")
    if pairs and (teacher or needs_clean_targets):
        model = ObjectHandle.put(teacher or BUNDLED_ENHANCERS["fast"].read_bytes())
        add_targets = _add_teacher_targets if teacher else _add_clean_targets
        tasks = run_tasks(add_targets, [(model, chunk) for chunk in batched(pairs, _PAIRS_PER_TASK)], task_count)
        try:
            pairs = [pair for task in tasks for pair in task.get()]
        except WorkerCrashError as error:
            raise TextsrError(
                f"A task that computes training targets failed: {error}; lower training_pixels."
            ) from error
    return ObjectHandle.put(pairs)
