#!/usr/bin/env python
"""Zhang, Liu and Xiong's study: weighting functions x seeds, each trained by Ray Train."""

from typing import Annotated, Literal

from typer import Option

from textsr.cli.script import reported_search, run_script
from textsr.searching.settings import SearchSettings
from textsr.studies import presets
from textsr.training.settings import LossSettings


def train_vdsr_seeds(
    settings: SearchSettings,
    seeds: Annotated[int | None, Option(min=1, help="Per weighting.  [default: chosen from the budget]")] = None,
    weighting: Annotated[
        list[str] | None, Option(help="square, linear, sqrt or none; repeat for several.  [default: all]")
    ] = None,
    network: Annotated[Literal["auto", "vdsr", "small"], Option(help="auto is VDSR if there is a GPU.")] = "auto",
    paper: Annotated[
        bool, Option("--paper", help="The paper's network, schedule, four seeds and 537/30 split.")
    ] = False,
) -> None:
    """Train a network for each weighting of the squared error and each seed."""
    weightings = [
        LossSettings.model_validate({"weighting": name}).weighting for name in weighting or presets.WEIGHTINGS
    ]
    if paper:
        settings = settings.edited(
            steps=settings.steps or presets.ZHANG_STEPS, data={"validation_count": presets.ZHANG_VALIDATION_LINES}
        )
    with reported_search(settings) as search:
        has_gpu = search.cluster.gpus > 0
        preset = presets.zhang if paper or network == "vdsr" or (network == "auto" and has_gpu) else presets.small
        variants = {f"{name} weighting": preset(name, search.dataset.info.scale) for name in weightings}
        search.grid("vdsr_seeds", variants, seeds, usual_seeds=presets.ZHANG_SEEDS if has_gpu or paper else 3)


if __name__ == "__main__":
    run_script(train_vdsr_seeds)
