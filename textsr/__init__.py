"""OCR for low-resolution images."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from textsr.errors import TextsrError, describe_validation_error
from textsr.utils.environment import disable_telemetry
from textsr.version import __version__

if TYPE_CHECKING:
    from PIL import Image

    from textsr.enhancement.enhancer import Enhancer
    from textsr.enhancement.routing import LayoutChoice, NetworkChoice, ScaleChoice
    from textsr.imaging.transforms import Pixels
    from textsr.reader.results import PageText
    from textsr.report.summary import Summary

__all__ = ["TextsrError", "__version__", "load", "read", "search"]

disable_telemetry()


def _check_type(name: str, value: object, expected_type: Any, description: str) -> None:
    if not isinstance(value, expected_type):
        raise TextsrError(f"{name} must be {description}, not {type(value).__name__}.")


def _check_choice(name: str, value: object, literal_type: object) -> None:
    choices = get_args(literal_type)
    if not isinstance(value, str | int) or value not in choices:
        raise TextsrError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def load(model: str | PathLike[str] | None = None) -> Enhancer:
    """Load an enhancer, which upscales images of text for an OCR engine.

    Args:
        model: A model file, a workspace, a bundled model's name (`"default"` or `"fast"`) or an MLflow `models:/`
            URI. For a `.textsr` reader, its first enhancer is loaded. By default, `"default"`.

    Returns:
        A callable that takes a uint8 array or a PIL image, and returns the enhanced image as the same type.

    Raises:
        TextsrError: `model` has the wrong type, does not exist, is damaged or contains no enhancer.

    Example:
        >>> enhancer = textsr.load("fast")
        >>> enhancer(Image.open("scan.png")).save("enhanced.png")
    """
    from textsr.enhancement.enhancer import Enhancer
    from textsr.reader.loading import load_enhancer_bytes
    from textsr.tracking.model_uri import resolve_model_uri

    _check_type("model", model, str | PathLike | None, "a name or a path")
    return Enhancer(*load_enhancer_bytes(resolve_model_uri(model)))


def read(
    source: str | PathLike[str] | Pixels | Image.Image,
    model: str | PathLike[str] | None = None,
    *,
    layout: LayoutChoice = "auto",
    engine: str | None = None,
    lang: str | None = None,
    page_mode: int | None = None,
    network: NetworkChoice = "auto",
    scale: ScaleChoice = "auto",
    words: str | PathLike[str] | Iterable[str] | None = None,
    segmentation: str | PathLike[str] | None = None,
    out: str | PathLike[str] | None = None,
    format: str | Iterable[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
) -> list[PageText]:
    """Recognize the text of an image or a PDF, as `textsr read` does.

    Each page's warnings are in its result, and are also sent to the `textsr` logger.

    Args:
        source: The path of an image file or a PDF, a PIL image, or a uint8 array of shape (height, width) or
            (height, width, channels).
        model: A model file, a workspace, a bundled model's name (`"default"` or `"fast"`) or an MLflow `models:/`
            URI. By default, `"default"`.
        layout: `"line"` if each image is one line of text, `"page"` if it may have several, or `"auto"` to detect it.
        engine: The only engine to use: `"tesserocr"`, `"rapidocr"`, `"pytesseract[:PROGRAM]"` or `"module:Class"`.
            By default, the model's engines.
        lang: Tesseract language codes, such as `"deu"` or `"eng+fra"`. By default, the model's, or else `"eng"`.
        page_mode: Tesseract's page segmentation mode for pages, from 3 to 13. By default, the model's.
        network: `"on"` always runs the enhancer's network, `"off"` interpolates instead, and `"auto"` keeps the
            model's choice.
        scale: The enhancer's upscaling factor, 2 or 4. `"auto"` keeps the model's choice.
        words: Words to add to the word prior: the path of a UTF-8 file, or an iterable of strings. `"none"` turns the
            prior off. By default, the model's prior is used unchanged.
        segmentation: An ALTO, PAGE XML or hOCR file, or a directory that has one with the name of `source`. Its lines
            are read, and its regions become the result's `blocks`. By default, the layout is detected.
        out: A directory in which to write the results as files. Those of an in-memory image are named `image`.
        format: The formats to write in `out`, as a list or separated by commas: `"text"` (the default),
            `"text-layout"`, `"tsv"`, `"json"`, `"hocr"`, `"alto"`, `"page"` or `"pdf"`.
        overwrite: Whether to replace files in `out` whose content differs. Corrected outputs are always kept.
        workers: The number of CPUs to use. By default, all.

    Returns:
        One `PageText` per page, in order. Its `text` is the page's text, and its `words` have boxes and confidences.

    Raises:
        TextsrError: A parameter is invalid, `source` or `model` cannot be read, the data for `lang` is not installed,
            an engine fails, or a file in `out` cannot be written.

    Example:
        >>> for page in textsr.read("scan.pdf", lang="deu"):
        ...     print(page.text)
        >>> pages = textsr.read("scan.tif", out="text", format=["alto", "pdf"])
    """
    from numpy import ndarray
    from PIL import Image
    from pydantic import ValidationError

    from textsr.enhancement.routing import LayoutChoice, NetworkChoice, ScaleChoice
    from textsr.reader.api import read_to_directory
    from textsr.reader.formats import parse_formats
    from textsr.reader.loading import load_reader_bundle
    from textsr.reader.page_processor import PageJobConfig, read_source
    from textsr.tracking.model_uri import resolve_model_uri

    _check_type("source", source, str | PathLike | ndarray | Image.Image, "a path, a uint8 array or a PIL image")
    _check_type("model", model, str | PathLike | None, "a name or a path")
    _check_type("engine", engine, str | None, "a string")
    _check_type("lang", lang, str | None, "a string")
    _check_type("words", words, PathLike | Iterable | None, "a path, 'none' or an iterable of strings")
    _check_type("segmentation", segmentation, str | PathLike | None, "a path")
    _check_type("out", out, str | PathLike | None, "a path")
    _check_type("format", format, Iterable | None, "a string or an iterable of strings")
    _check_type("workers", workers, int | None, "an integer")
    if workers is not None and workers < 1:
        raise TextsrError(f"workers must be at least 1, not {workers}.")
    if format is not None and out is None:
        raise TextsrError("format needs out, the directory in which to write the files.")
    formats = parse_formats("text" if format is None else format)
    _check_choice("layout", layout, LayoutChoice)
    _check_choice("network", network, NetworkChoice)
    _check_choice("scale", scale, ScaleChoice)
    if lang and not re.fullmatch(r"\w+(\+\w+)*", lang):
        raise TextsrError(f"lang must be language codes joined by '+', such as 'eng+fra', not {lang!r}.")
    if words is not None and not isinstance(words, str | PathLike):
        words = list(words)
        for word in words:
            _check_type("Each item of words", word, str, "a string")
    try:
        bundle = load_reader_bundle(
            resolve_model_uri(model),
            engine=engine,
            lang=lang,
            page_mode=page_mode,
            network=network,
            scale=scale,
            words=words,
        )
    except ValidationError as error:
        raise TextsrError(describe_validation_error(error)) from error
    if out is None and segmentation is None:
        return read_source(source, bundle, layout, workers)
    return read_to_directory(
        source,
        PageJobConfig(bundle, layout, formats),
        segmentation_path=None if segmentation is None else Path(segmentation),
        output_directory=None if out is None else Path(out),
        overwrite=overwrite,
        worker_count=workers,
    )


def search(
    data: str | PathLike[str] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    steps: int | None = None,
    start_from: str | PathLike[str] | None = None,
    config: str | PathLike[str] | dict[str, Any] | None = None,
    address: str | None = None,
    seed: int | None = None,
    most_cost: int | None = None,
    engine: str | None = None,
    lang: str | None = None,
    metric: str | None = None,
    ignore_case: bool | None = None,
    ignore_punctuation: bool | None = None,
    scale: int | None = None,
    group_by: str | None = None,
    images: str | None = None,
    reduce: float | None = None,
    dpi: float | None = None,
    corrections: str | PathLike[str] | None = None,
    **settings: object,
) -> Summary:
    """Fine-tune readers on `data`, combine them, and write the best to a workspace, as `textsr search` does.

    A parameter that is None takes its value from `config`, or else the default given below. A Ray instance that is
    already running in this process is used and left running. Repeating a call resumes its study.

    Progress messages go to standard error, unless the `textsr` logger has a handler or a level above INFO.

    Args:
        data: A directory, zip file, manifest or dataset file. By default, the workspace's dataset, or else the
            built-in one.
        out: The workspace directory. By default, `"workspace"`.
        budget: The wall time of this call, in seconds or as a string such as `"90s"` or `"1h30m"`. By default,
            5 minutes, or unlimited if `steps` is given.
        trials: The total number of trials in the study. By default, as many as fit in `budget`, or 8 without one.
        steps: The training steps per trial. With no `budget`, the result is then reproducible.
        start_from: A tuned reader to start from: a file, a workspace or an MLflow `models:/` URI.
        config: The path of a TOML settings file, or a dict with the same content.
        address: The address of a Ray cluster to join. By default, Ray is started on this machine.
        seed: The seed of the trials, 0 by default. It does not affect the split of `data`.
        most_cost: The champion's maximum cost, in multiply-adds per input pixel. By default, there is no limit.
        engine: `"tesserocr"`, `"rapidocr"`, `"pytesseract[:PROGRAM]"` or `"module:Class"`. By default, the
            workspace's engine, or else the first two together.
        lang: Tesseract language codes, such as `"eng+fra"`. By default, the workspace's, or else `"eng"`.
        metric: The error rate to minimize, `"characters"` or `"words"`. By default, the first if labels are in order.
        ignore_case: Whether scoring ignores case. By default, it does if the labels are all in one case.
        ignore_punctuation: Whether scoring and training ignore the labels' punctuation. By default, they do not.
        scale: The ratio of high-resolution to low-resolution image size: 2 or 4.
        group_by: A regular expression. Files whose names give the same match are one document, and share a split.
        images: The resolution of unpaired images: `"auto"` (the default), `"sharp"` or `"low"`.
        reduce: The factor by which high-resolution images are downscaled to make the inputs.
        dpi: The resolution to downscale high-resolution images to, as an alternative to `reduce`.
        corrections: A review directory from `textsr import`, with corrected pseudo-labels.
        **settings: Any other top-level key of the settings file, such as `shipped=False`.

    Returns:
        The content of the workspace's `summary.json`. Its `verdict` states the result in a few sentences.

    Raises:
        TextsrError: A parameter is unknown or invalid, `data` cannot be imported or conflicts with the workspace,
            the workspace is in use, or `budget` is too short.

    Example:
        >>> summary = textsr.search("scans/", out="ws", budget="10m", lang="deu")
        >>> print(summary.verdict)
    """
    start_time = time.time()
    from textsr.report.summary import Summary
    from textsr.searching.finalization import run_search
    from textsr.searching.settings import build_search_settings
    from textsr.utils.logging import log_to_console

    options = {
        "data": data,
        "out": out,
        "budget": budget,
        "trials": trials,
        "steps": steps,
        "start_from": start_from and str(start_from),
        "config": config,
        "address": address,
        "seed": seed,
        "most_cost": most_cost,
        "engine": engine,
        "lang": lang,
        "metric": metric,
        "ignore_case": ignore_case,
        "ignore_punctuation": ignore_punctuation,
        "scale": scale,
        "group_by": group_by,
        "images": images,
        "reduce": reduce,
        "dpi": dpi,
        "corrections": corrections,
    }
    with log_to_console(), run_search(build_search_settings(options | settings), start_time) as session:
        session.everything()
    return Summary.from_workspace(session.workspace)
