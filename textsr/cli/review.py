"""The `review` command. It imports its dependencies when it runs, which keeps `--help` fast."""

import os
import shlex
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from textsr.errors import TextsrError

if TYPE_CHECKING:
    from textsr.data.dataset import Dataset

_MAX_SPECIAL_CHARACTERS = 9  # one for each digit key


def review(
    source_path: Annotated[Path, Argument(metavar="INPUT", help="A directory of images and PDFs, or one such file.")],
    model: Annotated[
        str | None, Option(metavar="M", help="A file, a workspace, 'default', 'fast' or a models:/ URI.")
    ] = None,
    lang: Annotated[
        str | None, Option(help="Tesseract language codes, such as deu or eng+fra.  [default: the model's, or eng]")
    ] = None,
    output_directory: Annotated[
        Path | None, Option("--out", metavar="DIR", help="Save the corrections here, instead of beside the images.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1. 0 picks a free one.")] = 0,
    opens_browser: Annotated[bool, Option("--browser/--no-browser", help="Whether to open the page.")] = True,
) -> None:
    """Correct, in a browser, the lines from which a search would learn the most."""
    import webbrowser

    from textsr.data.dataset import DATASET_FILE, Dataset, has_dataset
    from textsr.reader.loading import BUNDLED_ENHANCERS, find_required_language_files, load_reader_bundle
    from textsr.reader.reader import Reader
    from textsr.review.pages import PageSource
    from textsr.review.server import serve_review
    from textsr.review.session import ReviewSession
    from textsr.review.store import CorrectionStore
    from textsr.tracking.model_uri import resolve_model_uri
    from textsr.utils.concurrency import get_cpu_count
    from textsr.utils.files import create_output_directory

    workspace = Path(model) if model and model not in BUNDLED_ENHANCERS and has_dataset(Path(model)) else None
    dataset = Dataset(workspace / DATASET_FILE) if workspace else None
    pages = PageSource(source_path, dataset)
    bundle = load_reader_bundle(resolve_model_uri(model), lang=lang)
    find_required_language_files(bundle)  # raises if one is missing
    try:
        create_output_directory(output_directory or pages.root)
    except TextsrError as error:
        raise TextsrError(f"{error} Choose a directory for the corrections with --out.") from error
    reader = Reader(bundle, thread_count=get_cpu_count())
    session = ReviewSession(pages, reader, CorrectionStore(pages.root, output_directory or pages.root))
    with serve_review(session, port, _list_special_characters(dataset)) as url, suppress(KeyboardInterrupt):
        print(f"Review at {url}\nEach line is saved at once. Press Ctrl-C to stop.", flush=True)
        if opens_browser and sys.stdout.isatty() and _has_display():
            webbrowser.open(url)
        threading.Event().wait()

    command = ["textsr", "search", str(source_path)]
    command += ["--corrections", str(output_directory)] if output_directory else []
    command += ["--out", str(workspace)] if workspace else ["--lang", bundle.spec.lang]
    print(f"\nLines saved: {session.saved_count}. To train on them, run: {shlex.join(command)}")


def _has_display() -> bool:
    """Return False where `webbrowser` would start a text-mode browser in this terminal, as over SSH."""
    return sys.platform != "linux" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


def _list_special_characters(dataset: "Dataset | None") -> list[str]:
    """Return the most frequent characters of the training labels that few keyboards have."""
    from textsr.data.characters import count_characters, is_unprintable

    counts = count_characters(dataset.load_labels("train").values() if dataset else ())
    characters = [it for it, _ in counts.most_common() if not (it.isascii() or is_unprintable(it))]
    return characters[:_MAX_SPECIAL_CHARACTERS]
