#!/usr/bin/env python
"""Maximize validation OCR accuracy with Ray Tune, Optuna and successive halving, over `[space]` of --config."""

from textsr.cli.script import reported_search, run_script
from textsr.searching.settings import SearchSettings


def tune_ocr(settings: SearchSettings) -> None:
    """Fine-tune recognizers and enhancers, without combining them."""
    with reported_search(settings) as search:
        search.tune()


if __name__ == "__main__":
    run_script(tune_ocr)
