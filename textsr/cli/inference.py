"""The `read`, `enhance` and `languages` commands. They import no PyTorch, Ray or MLflow."""

import logging
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from textsr.errors import InvalidImageError, TextsrError
from textsr.utils.logging import log_paths, open_progress_display

if TYPE_CHECKING:
    from textsr.reader.page_processor import PageJobConfig, PageResult, PageTask

logger = logging.getLogger(__name__)

InputsArgument = Annotated[
    list[Path], Argument(metavar="INPUT...", help="Images, multi-page TIFFs, PDFs, or directories of them.")
]
ModelOption = Annotated[
    str | None, Option(metavar="M", help="A file, a workspace, 'default', 'fast' or a models:/ URI.")
]
LayoutOption = Annotated[Literal["auto", "line", "page"], Option(help="Whether an image is one line of text.")]
ScaleOption = Annotated[
    Literal["auto", "2", "4"], Option(help="The upscaling factor. auto does not upscale large, sharp text.")
]
NetworkOption = Annotated[
    Literal["auto", "on", "off"], Option(help="on always runs the enhancer's network; off interpolates instead.")
]
OverwriteOption = Annotated[
    bool, Option("--overwrite", help="Replace existing outputs whose content differs, except corrected ones.")
]
WorkersOption = Annotated[
    int | None,
    Option("--workers", min=1, metavar="N", help="The number of CPUs to use on this machine.  [default: all]"),
]
AddressOption = Annotated[
    str | None, Option(metavar="RAY", help="Run on this Ray cluster, whose nodes must have access to the inputs.")
]

_SCALES: dict[str, Literal["auto", 2, 4]] = {"auto": "auto", "2": 2, "4": 4}
_STANDARD_INPUT = Path("-")


# Typer names each command after its function.
def enhance(
    inputs: InputsArgument,
    output_directory: Annotated[Path, Option("--out", metavar="DIR", help="The directory for the PNG files.")],
    model: ModelOption = None,
    layout: LayoutOption = "auto",
    scale: ScaleOption = "auto",
    network: NetworkOption = "auto",
    overwrite: OverwriteOption = False,
    worker_count: WorkersOption = None,
    address: AddressOption = None,
) -> None:
    """Write an enhanced PNG for every image or page."""
    from textsr.enhancement.enhancer import Enhancer
    from textsr.reader.loading import load_enhancer_bytes
    from textsr.reader.page_processor import PageJobConfig
    from textsr.reader.spec import ReaderBundle
    from textsr.tracking.model_uri import resolve_model_uri

    if any(path.is_dir() and path.resolve() == output_directory.resolve() for path in inputs):
        raise TextsrError(
            f"{output_directory} is an input directory, where results could overwrite inputs; choose another --out."
        )
    model_bytes, model_path = load_enhancer_bytes(resolve_model_uri(model))
    if model:
        Enhancer(model_bytes, model_path, thread_count=1)  # reports a damaged file before any page is processed
    bundle = ReaderBundle.from_engine(enhancer_bytes=model_bytes).edit_primary_branch(
        preprocessor={"network": network, "scale": _SCALES[scale]}
    )
    process_batch(PageJobConfig(bundle, layout), inputs, output_directory, overwrite, address, worker_count)


def read(
    inputs: InputsArgument,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Write the output files here, instead of standard output.")
    ] = None,
    model: ModelOption = None,
    lang: Annotated[
        str | None, Option(help="Tesseract language codes, such as deu or eng+fra.  [default: the model's, or eng]")
    ] = None,
    engine: Annotated[
        str | None, Option(help="The only engine to use: tesserocr, rapidocr or module:Class.  [default: the model's]")
    ] = None,
    page_mode: Annotated[
        int | None, Option(metavar="N", help="Tesseract's page segmentation mode.  [default: the model's]")
    ] = None,
    words: Annotated[
        str | None,
        Option(
            metavar="FILE|none", help="A UTF-8 file of words to add to the word prior, or 'none' to turn the prior off."
        ),
    ] = None,
    output_formats: Annotated[
        list[str] | None,
        Option(
            "--format",
            metavar="F[,F...]",
            help="The output formats: text, text-layout, tsv, json, hocr, alto, page or pdf.  [default: text]",
        ),
    ] = None,
    segmentation_path: Annotated[
        Path | None,
        Option(
            "--segmentation",
            metavar="DIR",
            help="Read the lines that the ALTO, PAGE or hOCR files in DIR give, and keep their regions and ids.",
        ),
    ] = None,
    layout: LayoutOption = "auto",
    scale: ScaleOption = "auto",
    network: NetworkOption = "auto",
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log the processing steps of each page.")] = False,
    overwrite: OverwriteOption = False,
    worker_count: WorkersOption = None,
    address: AddressOption = None,
) -> None:
    """Recognize the text of every image or page."""
    from textsr.reader.formats import parse_formats
    from textsr.reader.loading import find_required_language_files, load_reader_bundle
    from textsr.reader.page_processor import PageJobConfig
    from textsr.tracking.model_uri import resolve_model_uri

    formats = parse_formats(output_formats or "text")
    bundle = load_reader_bundle(
        resolve_model_uri(model),
        engine=engine,
        lang=lang,
        page_mode=page_mode,
        network=network,
        scale=_SCALES[scale],
        words=words,
    )
    language_paths = find_required_language_files(bundle)
    language_files = {name: path.read_bytes() for name, path in language_paths.items()} if address else {}
    config = PageJobConfig(bundle, layout, formats, language_files, verbose)
    process_batch(config, inputs, output_directory, overwrite, address, worker_count, segmentation_path)


def languages(
    action: Annotated[Literal["add"] | None, Argument()] = None,
    names: Annotated[list[str] | None, Argument(metavar="[L]...")] = None,
) -> None:
    """List Tesseract's installed language data, or download more with `add L`."""
    from textsr.ocr.tesseract.languages import download_language, list_installed_languages

    if action and not names:
        raise TextsrError("Name a language to add, as in `textsr languages add fra`.")
    paths = list_installed_languages()
    if names:
        paths = {code: paths.get(code) or download_language(code) for name in names for code in name.split("+")}
    print(
        "\n".join(f"{code}\t{path}" for code, path in sorted(paths.items()))
        or "No language data is installed; run `textsr languages add eng`."
    )


def _process_tasks(
    config: "PageJobConfig", tasks: Sequence["PageTask"], address: str | None, worker_count: int | None
) -> Iterator["PageResult | InvalidImageError"]:
    from textsr.reader.page_processor import process_locally

    if address:
        from textsr.distributed.batch_inference import process_on_cluster

        return process_on_cluster(config, tasks, address)
    return process_locally(config, tasks, worker_count)


def _log_result(task: "PageTask", result: "PageResult", verbose: bool) -> None:
    from textsr.reader.results import PageText, describe_steps

    for warning in result.warnings:
        logger.warning("%s: %s", task.label, warning)
    if verbose and isinstance(result, PageText):
        logger.info("%s: %s.", task.label, describe_steps(result.steps))


def process_batch(
    config: "PageJobConfig",
    inputs: list[Path],
    output_directory: Path | None,
    overwrite: bool,
    address: str | None,
    worker_count: int | None = None,
    segmentation_path: Path | None = None,
) -> None:
    """Process every page of `inputs`, and write the results to `output_directory`, or else to standard output.

    A page that fails is logged and does not stop the batch; the exit code is then 1.
    """
    from textsr.reader.batch import BatchWriter, DirectoryWriter, StreamWriter
    from textsr.reader.batch_plan import plan_batch
    from textsr.reader.failure_log import FAILURES_FILE, update_failure_log
    from textsr.reader.formats import PDF_FORMAT, PNG_FORMAT

    if PDF_FORMAT in config.formats and not output_directory and sys.stdout.isatty():
        raise TextsrError("--format pdf is binary; give --out DIR, or redirect standard output to a file.")
    failures = []
    with nullcontext() if address else _exit_without_waiting(), _copy_streams(inputs) as stream_copies:
        if stream_copies and address:
            raise TextsrError("A cluster cannot read standard input or a pipe; save it as a file, or omit --address.")

        def restore_stream_names(text: str) -> str:
            for stream_path, copy_path in stream_copies.items():
                text = text.replace(str(copy_path), str(stream_path))
            return text

        def record_failures(errors: Iterable[object]) -> None:
            for error in errors:
                failures.append(restore_stream_names(str(error)))
                logger.error("Error: %s", failures[-1])

        input_paths = [stream_copies.get(path, path) for path in inputs]
        output_suffix = f".{PNG_FORMAT if PNG_FORMAT in config.formats else PDF_FORMAT}"
        tasks, errors, skipped_paths = plan_batch(input_paths, output_directory, [output_suffix], segmentation_path)
        tasks = [task._replace(source_name=restore_stream_names(task.source_name)) for task in tasks]
        writer: BatchWriter
        if output_directory:
            writer = directory_writer = DirectoryWriter(config, tasks, output_directory, overwrite)
            is_output = directory_writer.directory.is_recorded
            skipped_paths = [path for path in skipped_paths if path.name != FAILURES_FILE and not is_output(path)]
        else:
            writer = StreamWriter(config, tasks, _write_standard_output)
        segmentation_paths = {task.segmentation.path for task in tasks if task.segmentation}
        _log_skipped_paths([path for path in skipped_paths if path.absolute() not in segmentation_paths])
        record_failures(errors)
        results = _process_tasks(config, writer.pending_tasks, address, worker_count)
        # A progress bar would corrupt text that goes to the same terminal.
        with open_progress_display() if output_directory or not sys.stdout.isatty() else nullcontext() as progress:
            if progress:
                results = iter(progress.track(results, len(writer.pending_tasks), description="Pages"))
            for result, task in zip(results, writer.pending_tasks, strict=True):
                if isinstance(result, InvalidImageError):
                    record_failures([result, *writer.write_page(task, None)])
                else:
                    _log_result(task, result, config.verbose)
                    record_failures(writer.write_page(task, result))
        writer.finish_batch()
    if output_directory:
        summary = f"{len(tasks)} pages in {output_directory}"
        if finished_count := len(tasks) - len(writer.pending_tasks):
            summary += f", {finished_count} of them finished before"
        if update_failure_log(output_directory, inputs, failures):
            summary += f"; {len(failures)} failures are listed in {FAILURES_FILE}"
        logger.info("%s.", summary)
    if failures:
        raise Exit(1)


@contextmanager
def _exit_without_waiting() -> Iterator[None]:
    """End the process as soon as a signal has unwound the block.

    A normal exit would wait for the threads that are reading pages, which cannot be interrupted.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit) as error:
        exit_code = getattr(error, "code", 128 + signal.SIGINT)
        if not isinstance(exit_code, int):
            raise
        sys.stderr.flush()
        os._exit(exit_code)


def _write_standard_output(output: bytes) -> None:
    sys.stdout.buffer.write(output)
    sys.stdout.buffer.flush()


@contextmanager
def _copy_streams(inputs: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """Yield a temporary file for standard input and for each pipe in `inputs`, because decoders reread their input."""
    copy_paths = {}
    with ExitStack() as stack:
        for path in dict.fromkeys(inputs):
            if path == _STANDARD_INPUT or path.is_fifo():
                directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="textsr-")))
                stream = sys.stdin.buffer if path == _STANDARD_INPUT else stack.enter_context(path.open("rb"))
                copy_paths[path] = directory / ("stdin" if path == _STANDARD_INPUT else path.name)
                with copy_paths[path].open("wb") as file:
                    shutil.copyfileobj(stream, file)
        yield copy_paths


def _log_skipped_paths(skipped_paths: Sequence[Path]) -> None:
    """Log one message per file suffix, so that a rare file type stays visible among many label files."""
    for suffix in sorted({path.suffix.lower() for path in skipped_paths}):
        paths = [path for path in skipped_paths if path.suffix.lower() == suffix]
        log_paths("Skipped, because not an image or a PDF", paths)
