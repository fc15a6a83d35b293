#!/usr/bin/env python
"""The document-restoration paper's study: GAN variants x seeds, each trained by Ray Train."""

from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Option

from textsr.cli.script import reported_search, run_script
from textsr.searching.settings import SearchSettings
from textsr.studies import presets

VARIANT_NAMES = list(presets.gan_variants(4))
CPU_VARIANTS = ["narrow-document", "narrow-srgan", "narrow-weighted", "narrow-recogniser", "narrow-adversarial"]


def train_gan_variants(
    settings: SearchSettings,
    seeds: Annotated[int | None, Option(min=1, help="Per variant.  [default: chosen from the budget]")] = None,
    variant: Annotated[list[str] | None, Option(help=f"Repeat for several: {', '.join(VARIANT_NAMES)}.")] = None,
    features: Annotated[
        Literal["vgg19", "recogniser", "none"] | None, Option(help="Replaces each variant's feature network.")
    ] = None,
    vgg19: Annotated[
        Path | None, Option(metavar="FILE", help="VGG19's weights.  [default: downloaded if a variant needs them]")
    ] = None,
    color: Annotated[bool, Option("--colour", help="Three channels instead of gray.")] = False,
    paper: Annotated[bool, Option("--paper", help="The paper's GAN, in color, for its whole schedule.")] = False,
) -> None:
    """Train each GAN with the pixel loss, then adversarially, and keep the checkpoint with the lowest OCR error."""
    if unknown_names := set(variant or ()) - set(VARIANT_NAMES):
        raise BadParameter(f"There is no variant '{min(unknown_names)}'; choose from {', '.join(VARIANT_NAMES)}.")
    if paper:
        settings = settings.edited(steps=settings.steps or presets.DOCUMENT_GAN_STEPS, data={"scale": 4})
    with reported_search(settings) as search:
        default_names = CPU_VARIANTS
        if paper:
            default_names = ["document"]
        elif search.cluster.gpus > 0 and (vgg19 or features):  # the full-size GANs would otherwise need a download
            default_names = ["document", "srgan", *CPU_VARIANTS]
        all_variants = presets.gan_variants(search.dataset.info.scale, color or paper)
        variants = {
            name: presets.with_features(all_variants[name], features, vgg19) for name in variant or default_names
        }
        search.grid("gan_variants", variants, seeds, usual_seeds=1 if paper else 3)


if __name__ == "__main__":
    run_script(train_gan_variants)
