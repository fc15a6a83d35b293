"""Training settings from the two papers, and smaller variants for a CPU."""

from pathlib import Path
from typing import Literal

from textsr.models.settings import Compact, ModelSettings, Srgan, UNet, Vdsr
from textsr.training.settings import (
    GanSettings,
    LossSettings,
    OptimiserSettings,
    PatchSettings,
    TrainSettings,
    Weighting,
)

Scale = Literal[2, 4]
WEIGHTINGS: tuple[Weighting, ...] = ("square", "linear", "sqrt", "none")
LINE_STRIDE = (4, 2)  # with a row stride of 1, a few tall lines would supply half of all patches
ZHANG_STEPS = 196_640
ZHANG_VALIDATION_LINES = 30
ZHANG_SEEDS = 4
# 300 epochs with MSE, then 3,000 adversarial ones, over 1,000 pages in batches of 16.
DOCUMENT_GAN_STEPS = 3300 * 63
_FEATURE_WEIGHTS = {"vgg19": 2e-6, "recogniser": 0.1, "none": 0}


def zhang(weighting: Weighting, scale: Scale = 2) -> TrainSettings:
    """Return the VDSR settings of Zhang, Liu and Xiong (2017), with the loss `weighting`, at `scale`."""
    return TrainSettings(
        model=ModelSettings(network=Vdsr(), scale=scale, padding="recursive", margin=0),
        loss=LossSettings(weighting=weighting),
        optimiser=OptimiserSettings(
            kind="sgd", rate=1e-2, schedule="quarters", weight_decay=1e-4, clip=0.01, adaptive_clip=True
        ),
        patches=PatchSettings(batch=64, size=(18, 18), stride=(2, 5), padded=False),
    )


def small(weighting: Weighting, scale: Scale = 2) -> TrainSettings:
    """Return the loss of `zhang` with `weighting`, on a small network that runs at input resolution."""
    return TrainSettings(model=ModelSettings(network=Compact(), scale=scale), loss=LossSettings(weighting=weighting))


def faithful(scale: Scale = 2) -> TrainSettings:
    """Return the settings with the best fidelity to the high-resolution image after minutes on one core."""
    return TrainSettings(
        model=ModelSettings(network=UNet(blocks=(2, 2, 1, 1, 3)), scale=scale),
        loss=LossSettings(pixel="l1"),
        optimiser=OptimiserSettings(rate=2.5e-3, weight_decay=0.08),
        patches=PatchSettings(batch=12, stride=LINE_STRIDE, variants=7),
    )


def document_gan(scale: Scale = 4, channels: Literal[1, 3] = 3, vgg19: Path | None = None) -> TrainSettings:
    """Return the document-restoration paper's widened SRGAN, with the learning rates in its authors' code."""
    return TrainSettings(
        model=ModelSettings(network=Srgan(width=128, last_kernel=1), scale=scale, channels=channels),
        optimiser=OptimiserSettings(kind="adam", rate=1e-4, schedule="constant", weight_decay=0, clip=1e3),
        patches=PatchSettings(batch=16, size=(56, 56), stride=(1, 1), padded=False),
        gan=GanSettings(begins=1 / 11, rate=1e-3, rounds=6, adversarial=1, vgg19=vgg19),
    )


def srgan(scale: Scale = 4, channels: Literal[1, 3] = 3, vgg19: Path | None = None) -> TrainSettings:
    """Return Ledig et al.'s generator, discriminator and adversarial weight, with the schedule of `document_gan`."""
    return document_gan(scale, channels, vgg19).edited(
        model={"network": Srgan()},
        gan={"discriminator": "srgan", "adversarial": 1e-3, "rate": 1e-4, "feature_weight": 0.006},
    )


def narrow_gan(settings: TrainSettings) -> TrainSettings:
    """Scale the GAN in `settings` down so that it makes progress in a minute on one core and needs no download."""
    network = settings.model.network
    assert isinstance(network, Srgan)
    return settings.edited(
        model={
            "network": Srgan(width=network.width // 4, blocks=3, last_kernel=min(3, network.last_kernel), residual=True)
        },
        optimiser=OptimiserSettings(rate=3e-3),
        patches={"batch": 8, "size": (24, 24)},
        gan={
            "begins": 0.75,
            "rate": 1e-4,
            "rounds": 1,
            "adversarial": 1e-3,
            "narrowing": 16,
            "features": "none",
            "vgg19": None,
        },
    )


def gan_variants(scale: Scale, color: bool = False) -> dict[str, TrainSettings]:
    """Return the variants of `search/gan_variants.py` by name, at `scale`, with three channels if `color`."""
    channels: Literal[1, 3] = 3 if color else 1
    full_size_variants = {"document": document_gan(scale, channels), "srgan": srgan(scale, channels)}
    narrow_variants = {f"narrow-{name}": narrow_gan(settings) for name, settings in full_size_variants.items()}
    base_settings = narrow_variants["narrow-document"]
    return {
        **full_size_variants,
        **narrow_variants,
        "narrow-weighted": base_settings.edited(loss={"weighting": "sqrt"}),
        "narrow-recogniser": with_features(base_settings, "recogniser", None),
        "narrow-vgg19": base_settings.edited(gan={"features": "vgg19"}),
        "narrow-adversarial": base_settings.edited(gan={"adversarial": 1e-2}),
    }


def with_features(settings: TrainSettings, features: str | None, weights: Path | None) -> TrainSettings:
    """Return `settings` with the feature network of its GAN replaced and resolved.

    Args:
        settings: The settings of a GAN variant.
        features: `"vgg19"`, `"recogniser"` or `"none"`, or None to keep the current feature network.
        weights: VGG19's weights file. If it is None and the variant uses VGG19, the file is downloaded.

    Raises:
        TextsrError: VGG19's weights cannot be downloaded or loaded.
    """
    if features and settings.gan and features != settings.gan.features:
        settings = settings.edited(gan={"features": features, "feature_weight": _FEATURE_WEIGHTS[features]})
    if not (settings.gan and settings.gan.features == "vgg19"):
        return settings
    from textsr.models.vgg import resolve_vgg19_weights  # imports PyTorch

    path = resolve_vgg19_weights(weights)
    # The path of a download is valid on one machine only, so it stays out of the settings, which identify the study.
    return settings.edited(gan={"vgg19": path if weights else None})
