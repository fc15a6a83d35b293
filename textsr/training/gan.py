"""The adversarial phase of GAN training: the discriminator's update, and the generator's extra loss terms."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from textsr.models.discriminators import Discriminator
from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.models.vgg import Vgg19Features, download_vgg19_weights
from textsr.training.device import enable_autocast
from textsr.training.optimizers import ScheduledOptimizer
from textsr.training.settings import GanSettings, OptimiserSettings

ModuleWrapper = Callable[[nn.Module], nn.Module]  # such as DistributedDataParallel
_DECAY_START_FRACTION = 0.7  # the paper lowers the learning rate after 350 of every 500 epochs


class GanLoss:
    """The adversarial and perceptual losses, with the discriminator and its optimizer.

    Args:
        settings: The settings of the adversarial phase.
        image_shape: The channels, height and width of the generator's output.
        recognizer: The feature extractor if `settings.features` is `"recogniser"`.
        device: The training device.
        wrap_module: Wraps the discriminator for data-parallel training.

    Raises:
        TextsrError: VGG19's weights are needed, and cannot be downloaded or loaded.
    """

    def __init__(
        self,
        settings: GanSettings,
        image_shape: tuple[int, int, int],
        recognizer: TesseractRecognizer | None,
        device: torch.device,
        wrap_module: ModuleWrapper | None,
    ) -> None:
        self._settings, self._device, self._recognizer = settings, device, recognizer
        self.discriminator = Discriminator(settings.discriminator, settings.narrowing, image_shape[0], image_shape[1:])
        self.discriminator.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._wrapped_discriminator = wrap_module(self.discriminator) if wrap_module else self.discriminator
        optimizer_settings = OptimiserSettings(kind="adam", weight_decay=0, clip=1e3)
        self.optimizer = ScheduledOptimizer(self.discriminator, optimizer_settings, device)
        if settings.features == "vgg19":
            self._vgg = Vgg19Features.from_file(settings.vgg19 or download_vgg19_weights()).to(device)

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate of both networks at the completed fraction `progress` of the whole run."""
        settings = self._settings
        phase_progress = (progress - settings.begins) / (1 - settings.begins)
        cycle_progress = phase_progress * settings.rounds % 1
        return settings.rate * (0.1 if cycle_progress >= _DECAY_START_FRACTION else 1)

    def update_discriminator(self, image: Tensor, target: Tensor) -> None:
        """Train the discriminator for one step to distinguish the generated `image` from `target`."""
        real_loss = self._compute_classification_loss(self._wrapped_discriminator, target, is_real=True)
        fake_loss = self._compute_classification_loss(self._wrapped_discriminator, image.detach(), is_real=False)
        self.optimizer.minimize_loss(real_loss + fake_loss)

    def compute_loss(self, image: Tensor, target: Tensor) -> Tensor:
        """Return the weighted sum of the adversarial loss of `image` and its perceptual loss against `target`."""
        settings = self._settings
        self.discriminator.requires_grad_(False)
        loss = settings.adversarial * self._compute_classification_loss(self.discriminator, image, is_real=True)
        self.discriminator.requires_grad_(True)
        if settings.features != "none":
            perceptual_loss = F.mse_loss(self._extract_features(image), self._extract_features(target))
            loss = loss + settings.feature_weight * perceptual_loss
        return loss

    def _compute_classification_loss(self, discriminator: nn.Module, image: Tensor, is_real: bool) -> Tensor:
        with enable_autocast(self._device):
            logits = discriminator(image).float()
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, float(is_real)))

    def _extract_features(self, image: Tensor) -> Tensor:
        if self._settings.features == "vgg19":
            with enable_autocast(self._device):
                features: Tensor = self._vgg(image).float()
            return features
        assert self._recognizer
        height = self._recognizer.height
        gray = image.mean(1, keepdim=True)
        if gray.shape[2] < height:
            gray = F.interpolate(gray, (height, gray.shape[3]), mode="bilinear")
        horizontal_strips = gray[:, 0].unfold(1, height, height).transpose(2, 3).flatten(0, 1)
        return self._recognizer.extract_features(2 * horizontal_strips - 1)
