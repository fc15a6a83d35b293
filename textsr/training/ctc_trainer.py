"""Training an enhancer, a recognizer or both on labeled lines, with the CTC loss."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.data.line_extraction import TrainingLine
from textsr.enhancement.enhancer import Enhancer
from textsr.errors import TextsrError
from textsr.export.onnx_editing import read_model_settings, read_weights
from textsr.export.onnx_export import export_network
from textsr.imaging.transforms import Pixels, convert_channels
from textsr.models.super_resolution import SuperResolutionModel
from textsr.ocr.line_network.homoglyphs import unify_scripts
from textsr.ocr.registry import get_engine_spec
from textsr.reader.spec import ReaderBundle
from textsr.training.base_trainer import BaseTrainer
from textsr.training.device import enable_autocast
from textsr.training.feature_cache import FeatureCache
from textsr.training.line_batches import LineBatches, augment_line, to_gray_tensor
from textsr.training.losses import compute_ctc_losses
from textsr.training.moving_average import MovingAverage
from textsr.training.optimizers import ScheduledOptimizer
from textsr.training.recognizers.protocol import RecognizerBatch, RecognizerConfig, get_recognizer_class
from textsr.training.settings import LineSettings, OptimiserSettings, TrainingDuration
from textsr.version import __version__

_MIN_NEW_CHARACTER_COUNT = 3  # occurrences in the labels, for a character to get a new class
_BATCH_CACHE_SIZE = 1000  # recent batches that can be reused
_FIELDS_OUTSIDE_CACHE_KEY = {"start_from", "recogniser_rate", "averaging", "replays", "anchor"}
# The enhancer's input is padded to these multiples, because each new shape costs a convolution execution plan.
_HEIGHT_MULTIPLE_PX = 4
_WIDTH_MULTIPLE_PX = 32
_CHARACTER_CELL_PX = 7  # in input pixels
_FOREGROUND_THRESHOLD = 0.6  # gray level in 0..1
_CONFIDENT_FOREGROUND_LOGIT = -4.0
_LOW_CONTRAST_PENALTY_WEIGHT = 0.05


class CtcTrainer(BaseTrainer):
    """Fine-tunes a reader through the `TrainableRecognizer` of `settings.engine`.

    Args:
        settings: The engine, the learning rates and the batching.
        duration: The length of the run.
        initial_bundle: The single-branch reader whose enhancer and fine-tuned weights are the starting point.
        lines: The dataset's labeled lines.
        synthetic_lines: Lines that make up the fraction `settings.rendered` of the text.
        device: The training device.
        language_file: Tesseract's pretrained file for the reader's first language, if the recognizer needs it.
        cache_directory: Where the outputs of the frozen layers and of a frozen enhancer are cached, for other trainers
            that differ only in their optimization. The cache changes no result.

    Raises:
        TextsrError: The engine is not trainable, the enhancer to train is missing, or no label can be encoded.
    """

    def __init__(
        self,
        settings: LineSettings,
        duration: TrainingDuration,
        initial_bundle: ReaderBundle,
        lines: Sequence[TrainingLine],
        synthetic_lines: Sequence[TrainingLine],
        *,
        device: torch.device,
        language_file: bytes | None,
        cache_directory: Path | None = None,
    ) -> None:
        recognizer_class = get_recognizer_class(settings.engine)
        super().__init__(duration, device, settings.seed, recognizer_class.cudnn_mode)
        self.settings = settings
        self._initial_bundle = initial_bundle
        lang = initial_bundle.spec.lang
        self._weights_key = get_engine_spec(settings.engine).get_weights_key(lang)
        self._initial_weights = initial_bundle.artifacts.get(
            initial_bundle.spec.primary_branch.fine_tuned_keys.get(self._weights_key, "")
        )
        # Labels are scored in NFC. A homoglyph that a transcriber typed by mistake must not become a class.
        lines = [replace(line, text=unify_scripts(unicodedata.normalize("NFC", line.text))) for line in lines]
        characters = _find_frequent_characters(lines) if settings.recogniser_rate else ""
        self._recognizer = recognizer_class(
            RecognizerConfig(settings, lang, device, self._initial_weights, language_file, characters)
        )
        self._recognizer.module.to(device).requires_grad_(settings.recogniser_rate > 0)

        # These dicts are keyed by the component's prefix in checkpoints.
        self._trained_modules: dict[str, nn.Module] = {}
        self._optimizers: dict[str, ScheduledOptimizer] = {}
        self._averages: dict[str, MovingAverage] = {}
        if settings.recogniser_rate:
            self._add_optimizer("recogniser", self._recognizer.module, settings.recogniser_rate)
        self._initial_enhancer: Enhancer | None = None
        if initial_bundle.enhancer_bytes:
            self._initial_enhancer = Enhancer(
                initial_bundle.enhancer_bytes, thread_count=torch.get_num_threads(), use_gpu=False
            )
        if settings.enhancer_rate:
            self._enhancer_model = self._load_enhancer_model()
            self._add_optimizer("enhancer", self._enhancer_model, settings.enhancer_rate)

        # A trained enhancer's output changes at every step, so its batches cannot be reused.
        self._batch_reuse_count = 1 if settings.enhancer_rate else settings.replays
        self._recent_inputs: dict[int, RecognizerBatch] = {}  # by batch index
        lines, synthetic_lines = self._filter_encodable(lines), self._filter_encodable(synthetic_lines)
        if not lines:
            raise TextsrError(f"The recognizer for '{lang}' cannot encode any of the labels; check --lang.")
        self._batches = LineBatches(lines, synthetic_lines, settings.rendered, settings.batch, settings.seed)
        self._feature_cache: FeatureCache | None = None
        has_frozen_layers = settings.depth < 1 or self._initial_enhancer is not None
        if cache_directory and has_frozen_layers and not settings.enhancer_rate:
            self._feature_cache = FeatureCache(cache_directory, self._compute_cache_key([*lines, *synthetic_lines]))

    def export_bundle(self, name: str) -> ReaderBundle:
        """Return the reader with the current weights. `name` is recorded in a trained enhancer's metadata."""
        with ExitStack() as stack:
            for average in self._averages.values():
                stack.enter_context(average.use_averages())
            weights = self._recognizer.export_weights() if self.settings.recogniser_rate else self._initial_weights
            enhancer = self._initial_bundle.enhancer_bytes
            if self.settings.enhancer_rate:
                enhancer = export_network(self._enhancer_model.settings, self._enhancer_model.state_dict(), name)
        weights_by_key = {self._weights_key: weights} if weights else {}
        return self._initial_bundle.replace_branches(
            ReaderBundle.from_engine(self.settings.engine, enhancer, weights_by_key)
        )

    def _load_enhancer_model(self) -> SuperResolutionModel:
        model_bytes, model_name = self._initial_bundle.enhancer_bytes, str(self.settings.start_from)
        if not model_bytes:
            raise TextsrError(f"{model_name} has no enhancer to train.")
        model = SuperResolutionModel(read_model_settings(model_bytes, model_name))
        model.load_state_dict({name: torch.tensor(array) for name, array in read_weights(model_bytes).items()})
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return model

    def _add_optimizer(self, prefix: str, module: nn.Module, learning_rate: float) -> None:
        settings = OptimiserSettings(kind="adam", rate=learning_rate, weight_decay=0)
        self._trained_modules[prefix] = module
        self._optimizers[prefix] = ScheduledOptimizer(module, settings, self.device)
        if self.settings.averaging:
            self._averages[prefix] = MovingAverage(module, self.settings.averaging)

    def _filter_encodable(self, lines: Sequence[TrainingLine]) -> list[TrainingLine]:
        return [line for line in lines if self._recognizer.encode_text(line.text)]

    def _get_stateful_components(self) -> dict[str, Any]:
        optimizers = {f"{prefix} optimiser": optimizer for prefix, optimizer in self._optimizers.items()}
        averages = {f"{prefix} average": average for prefix, average in self._averages.items()}
        return {**self._trained_modules, **optimizers, **averages}

    def _compute_cache_key(self, lines: Sequence[TrainingLine]) -> str:
        digest = hashlib.sha256(self.settings.model_dump_json(exclude=_FIELDS_OUTSIDE_CACHE_KEY).encode())
        digest.update(f"{__version__} {self._initial_bundle.key}".encode())
        for parameter in self._recognizer.module.parameters():  # identifies the pretrained weights
            digest.update(parameter.detach().float().cpu().numpy().tobytes())
        for line in lines:
            digest.update(f"{line.text} {line.pixels.shape}".encode())
            digest.update(line.pixels.tobytes() + line.gray_pixels.tobytes())
        return digest.hexdigest()[:16]

    def _run_step(self) -> Tensor:
        batch_index, reuse_index = divmod(self.step, self._batch_reuse_count)
        if reuse_index:
            oldest_index = max(0, batch_index - _BATCH_CACHE_SIZE + 1)
            batch_index = int(np.random.default_rng(self.step).integers(oldest_index, batch_index + 1))
        if self.settings.enhancer_rate:
            (inputs, width_fractions), consistency_loss = self._prepare_inputs(batch_index)
        else:
            (inputs, width_fractions), consistency_loss = self._get_frozen_inputs(batch_index), 0
        logits = self._recognizer.compute_logits(RecognizerBatch(inputs.float(), width_fractions))
        labels = [self._recognizer.encode_text(line.text) or [] for line in self._batches[batch_index]]
        line_losses = compute_ctc_losses(logits, width_fractions, labels, self._recognizer.blank_index)
        loss = line_losses.sum() / sum(map(len, labels)) + self.settings.anchor * consistency_loss
        loss.backward()
        for optimizer in self._optimizers.values():
            optimizer.apply_schedule(self.progress)
            optimizer.step()
        for average in self._averages.values():
            average.update_averages(self.step)
        return loss.detach()

    def _get_frozen_inputs(self, batch_index: int) -> RecognizerBatch:
        """Return the recognizer's input for batch `batch_index`, from memory or from disk if it is cached."""
        if batch := self._recent_inputs.get(batch_index):
            return batch
        if self._feature_cache and (batch := self._feature_cache.load_batch(batch_index)):
            batch = RecognizerBatch(*(tensor.to(self.device) for tensor in batch))
        else:
            batch, _ = self._prepare_inputs(batch_index)
            if self._feature_cache:
                self._feature_cache.save_batch(batch_index, batch)
        if self._batch_reuse_count > 1:
            self._recent_inputs[batch_index] = batch
            self._recent_inputs.pop(batch_index - _BATCH_CACHE_SIZE, None)
        return batch

    def _prepare_inputs(self, batch_index: int) -> tuple[RecognizerBatch, Tensor | float]:
        """Return the recognizer's input for batch `batch_index`, and the enhancer's consistency loss on it."""
        lines = self._batches[batch_index]
        rng = np.random.default_rng([self.settings.seed, batch_index])
        augmented_images = [
            augment_line(line.gray_pixels if self._initial_enhancer else line.pixels, self.settings.augmentation, rng)
            for line in lines
        ]
        images: Sequence[Pixels | Tensor] = augmented_images
        consistency_loss: Tensor | float = 0
        if self.settings.enhancer_rate:
            images, consistency_loss = self._run_trained_enhancer(augmented_images)
        elif self._initial_enhancer:
            images = [self._run_initial_enhancer(image) for image in augmented_images]
        inputs, width_fractions = self._recognizer.prepare_batch(images, lines, rng)
        dtype = inputs.dtype if inputs.requires_grad else torch.float16  # halves the size of the cache
        return RecognizerBatch(inputs.to(self.device, dtype), width_fractions.to(self.device)), consistency_loss

    def _run_initial_enhancer(self, lr_image: Pixels) -> Tensor:
        enhancer = self._initial_enhancer
        assert enhancer
        return to_gray_tensor(enhancer.run_network(convert_channels(lr_image, enhancer.metadata.channels)), self.device)

    def _run_trained_enhancer(self, lr_images: Sequence[Pixels]) -> tuple[list[Tensor], Tensor]:
        """Return the differentiable output for each of `lr_images`, and its loss against the initial enhancer's."""
        model, scale = self._enhancer_model, self._enhancer_model.settings.scale
        height, width = (max(image.shape[axis] for image in lr_images) for axis in (0, 1))
        height += -height % _HEIGHT_MULTIPLE_PX
        width += -width % _WIDTH_MULTIPLE_PX
        padded_images = [
            np.pad(image, ((0, height - image.shape[0]), (0, width - image.shape[1])), "edge") for image in lr_images
        ]
        inputs = torch.stack([to_gray_tensor(image, self.device) for image in padded_images])[:, None]
        inputs = model.prepare_input(inputs.expand(-1, model.settings.channels, -1, -1))
        with enable_autocast(self.device):
            network_output = model.network(inputs).float()
        outputs = model.to_image(network_output, inputs).mean(1)
        initial_outputs = torch.stack([self._run_initial_enhancer(image) for image in padded_images])
        if model.settings.target == "clean":
            consistency_loss = _compute_clean_consistency_loss(network_output.mean(1), initial_outputs, scale)
        else:
            consistency_loss = F.l1_loss(outputs, initial_outputs)
        cropped_outputs = [
            output[: scale * image.shape[0], : scale * image.shape[1]]
            for output, image in zip(outputs, lr_images, strict=True)
        ]
        return cropped_outputs, consistency_loss


def _find_frequent_characters(lines: Sequence[TrainingLine]) -> str:
    counts = Counter("".join(line.text for line in lines))
    return "".join(character for character, count in counts.items() if count >= _MIN_NEW_CHARACTER_COUNT)


def _compute_clean_consistency_loss(logits: Tensor, initial_outputs: Tensor, scale: int) -> Tensor:
    """Return the cross-entropy of `logits` against `initial_outputs`, plus a penalty on low-contrast characters.

    A recognizer reads gray characters as well as black ones, but at inference a clean-target model suppresses
    foreground that is not near confident foreground. The penalty requires a confident pixel in every character-sized
    cell that has foreground in `initial_outputs`.
    """
    min_logits, min_initial_levels = (
        -F.max_pool2d(-image, _CHARACTER_CELL_PX * scale) for image in (logits, initial_outputs)
    )
    has_foreground = min_initial_levels < _FOREGROUND_THRESHOLD
    penalty = (F.relu(min_logits - _CONFIDENT_FOREGROUND_LOGIT) * has_foreground).mean()
    return F.binary_cross_entropy_with_logits(logits, initial_outputs) + _LOW_CONTRAST_PENALTY_WEIGHT * penalty
