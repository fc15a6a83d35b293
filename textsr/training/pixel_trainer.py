"""Training an enhancer with a pixel loss, on the dataset's image pairs, on synthetic text, or on both."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from textsr.data.training_pairs import TrainingPair
from textsr.errors import TextsrError
from textsr.models.super_resolution import SuperResolutionModel
from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.training.base_trainer import BaseTrainer
from textsr.training.batch import Batch
from textsr.training.device import CudaGraphStep, enable_autocast
from textsr.training.gan import GanLoss, ModuleWrapper
from textsr.training.losses import compute_pixel_loss, compute_recognizer_loss
from textsr.training.optimizers import ScheduledOptimizer
from textsr.training.patch_batches import PatchBatches
from textsr.training.settings import TrainingDuration, TrainSettings
from textsr.training.synthetic_batches import SyntheticBatches


class PixelTrainer(BaseTrainer):
    """Trains `model`, a `SuperResolutionModel`.

    Args:
        settings: The model, the loss, the optimizer and the data.
        duration: The length of the run.
        pairs: The dataset's image pairs. They are unused if `settings.rendered.share` is 1.
        device: The training device.
        weights: The initial state dict of `model`. By default, training starts from scratch.
        language_file: A Tesseract language file, required if `settings.needs_recognizer`.
        wrap_module: Wraps a network for data-parallel training.
        rank: The data-parallel rank. Each rank gets different batches.

    Raises:
        TextsrError: `pairs` or `language_file` is required but missing.
    """

    def __init__(
        self,
        settings: TrainSettings,
        duration: TrainingDuration,
        pairs: Sequence[TrainingPair] = (),
        *,
        device: torch.device,
        weights: Mapping[str, Tensor] | None = None,
        language_file: bytes | None = None,
        wrap_module: ModuleWrapper | None = None,
        rank: int = 0,
    ) -> None:
        super().__init__(duration, device, settings.seed, "benchmark")
        self.settings = settings
        self.model = SuperResolutionModel(settings.model)
        if weights:
            self.model.load_state_dict(weights)
        data_seed = settings.seed * 1009 + rank
        self._patch_batches: PatchBatches | None = None
        self._synthetic_batches: SyntheticBatches | None = None
        if settings.rendered.share < 1:
            self._patch_batches = PatchBatches(pairs, self.model, settings, device, data_seed << 20)
        if settings.rendered.share > 0:
            self._synthetic_batches = SyntheticBatches(self.model, settings, device, data_seed)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._recognizer: TesseractRecognizer | None = None
        if settings.needs_recognizer:
            if not language_file:
                raise TextsrError("The recognizer loss needs a Tesseract language file.")
            self._recognizer = TesseractRecognizer(language_file).to(device)
        self._network = wrap_module(self.model.network) if wrap_module else self.model.network
        self._optimizer = ScheduledOptimizer(self.model.network, settings.optimiser, device)
        self.gan_loss: GanLoss | None = None
        if settings.gan:
            channels, height, width = self.get_batch().target.shape[1:]
            self.gan_loss = GanLoss(settings.gan, (channels, height, width), self._recognizer, device, wrap_module)
        self._graph_step: CudaGraphStep | None = None
        if device.type == "cuda" and not (wrap_module or settings.gan or settings.loss.recogniser):
            self._graph_step = CudaGraphStep()

    @property
    def is_adversarial_phase(self) -> bool:
        """Whether the current step includes the GAN losses."""
        return self.settings.gan is not None and self.progress >= self.settings.gan.begins

    def get_batch(self) -> Batch:
        """Return the batch of the current step. Synthetic batches are interleaved evenly with the dataset's."""
        synthetic_fraction = self.settings.rendered.share
        synthetic_count = math.ceil(self.step * synthetic_fraction)
        if self._synthetic_batches and math.ceil((self.step + 1) * synthetic_fraction) > synthetic_count:
            return self._synthetic_batches.get_batch(synthetic_count)
        assert self._patch_batches is not None
        return self._patch_batches.get_batch(self.step - synthetic_count)

    def close(self) -> None:
        """Stop the processes that render synthetic batches, and release the CUDA graphs."""
        self._graph_step = None
        if self._synthetic_batches:
            self._synthetic_batches.close()

    def _train_on_batch(self, batch: Batch) -> Tensor:
        settings = self.settings
        with enable_autocast(self.device):
            network_output = self._network(batch.inputs).float()
        image = self.model.to_image(network_output, batch.inputs)
        loss = compute_pixel_loss(network_output, image, batch, settings.loss)
        if settings.optimiser.kind == "sgd":
            # The SGD learning rate and clip assume Caffe's Euclidean loss, which is half the sum over a patch.
            loss = loss * batch.target[0].numel() / 2
        if self._recognizer and settings.loss.recogniser:
            is_clean = settings.model.target == "clean"
            loss = loss + settings.loss.recogniser * compute_recognizer_loss(image, batch, self._recognizer, is_clean)
        if self.gan_loss and self.is_adversarial_phase:
            masked_image = torch.where(batch.edge_map > 0, image, 0)
            self.gan_loss.update_discriminator(masked_image, batch.target)
            # The papers' images are in -1..1, where a squared error is 4 times as large as in 0..1.
            loss = 4 * loss + self.gan_loss.compute_loss(masked_image, batch.target)
        self._optimizer.minimize_loss(loss)
        return loss.detach()

    def _run_step(self) -> Tensor:
        self._optimizer.apply_schedule(self.progress)
        if self.gan_loss and self.is_adversarial_phase:
            for optimizer in (self._optimizer, self.gan_loss.optimizer):
                optimizer.set_learning_rate(self.gan_loss.get_learning_rate(self.progress))
        batch = self.get_batch()
        return self._graph_step(self._train_on_batch, batch) if self._graph_step else self._train_on_batch(batch)

    def _get_stateful_components(self) -> dict[str, Any]:
        components: dict[str, Any] = {"model": self.model, "optimiser": self._optimizer}
        if self.gan_loss:
            components |= {"discriminator": self.gan_loss.discriminator, "adversary": self.gan_loss.optimizer}
        return components
