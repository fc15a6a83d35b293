"""The `import` command. It imports its dependencies when it runs, which keeps `--help` fast."""

import shlex
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from textsr.errors import TextsrError

if TYPE_CHECKING:
    from textsr.data.dataset import Dataset
    from textsr.searching.settings import SearchSettings

_MAX_PRINTED_SKIPS = 20
_MAX_PRINTED_CHARACTERS = 30
_CONTACT_SHEET_IMAGE_COUNTS = {"line": 20, "page": 6}


def import_data(
    settings: "SearchSettings",
    output_directory: Annotated[Path, Option("--to", metavar="DIR", help="The output directory.")] = Path("imported"),
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace another source's dataset, and files that textsr did not write.")
    ] = False,
) -> None:
    """Import DATA, and show its splits, its characters, its skipped files and a contact sheet."""
    from textsr.data.characters import count_characters, format_inventory
    from textsr.data.dataset import SPLITS
    from textsr.data.import_directory import (
        CHARACTERS_FILE,
        CONTACT_SHEET_FILE,
        REVIEW_DIRECTORY,
        SKIPPED_FILE,
        write_reports,
    )
    from textsr.data.pseudo_labels import write_review_files
    from textsr.report.images import encode_dataset_grid
    from textsr.utils.files import create_output_directory

    _check_output_directory(output_directory, settings.source, overwrite)
    create_output_directory(output_directory)
    dataset = _replace_dataset(settings, output_directory, overwrite)
    info = dataset.info
    character_counts = count_characters(text for split in SPLITS for text in dataset.load_labels(split).values())
    samples = list(dataset.iter_samples(*SPLITS, limit=_CONTACT_SHEET_IMAGE_COUNTS[info.layout]))
    reports: dict[str, bytes | str] = {
        SKIPPED_FILE: "".join(f"{reason}\n" for reason in info.skipped),
        CHARACTERS_FILE: format_inventory(character_counts),
        CONTACT_SHEET_FILE: encode_dataset_grid(samples, info.scale),
    }
    write_reports(output_directory, reports)

    _print_split_counts(dataset)
    _print_characters(character_counts, output_directory / CHARACTERS_FILE)
    print(f"Skipped: {len(info.skipped)}", *info.skipped[:_MAX_PRINTED_SKIPS], sep="\n  ")
    if len(info.skipped) > _MAX_PRINTED_SKIPS:
        print(f"  All are in {output_directory / SKIPPED_FILE}.")
    print(f"Look at {output_directory / CONTACT_SHEET_FILE}, then run: textsr search {shlex.quote(str(dataset.path))}")
    review_directory = output_directory / REVIEW_DIRECTORY
    if review_count := write_review_files(dataset, review_directory):
        print(
            f"To check the pseudo-labels, correct the {review_count} .gt.txt files in {review_directory} and import "
            f"again with --corrections {review_directory}."
        )


def _replace_dataset(settings: "SearchSettings", directory: Path, overwrite: bool) -> "Dataset":
    """Import the source of `settings` into `directory`, keeping the splits of the dataset that is there."""
    from textsr.data.dataset import DATASET_FILE, Dataset, has_dataset
    from textsr.data.growth import compare_datasets
    from textsr.data.importer import build_dataset

    path, incoming_path = directory / DATASET_FILE, directory / ".incoming.parquet"
    previous = Dataset(path) if has_dataset(directory) else None
    try:
        dataset = build_dataset(
            settings.source, incoming_path, settings.data, lang=settings.ocr.lang, previous=previous
        )
        changes = compare_datasets(previous, dataset) if previous else None
        if changes and not changes.is_same_source and not overwrite:
            raise TextsrError(f"{path} is the import of other images; choose another --to, or give --overwrite.")
        incoming_path.replace(path)
    finally:
        incoming_path.unlink(missing_ok=True)
    if changes and changes.is_grown:
        print(f"Every image of the earlier import keeps its split. Samples with text added: {changes.added_count}.")
    elif changes and changes.is_same_source:
        print(f"Images in another split than in the earlier import: {len(changes.moved_ids)}.")
    return Dataset(path)


def _print_split_counts(dataset: "Dataset") -> None:
    from textsr.data.dataset import SPLITS

    info = dataset.info
    has_lines = any(dataset.count_samples(split, layout="line") for split in SPLITS)
    layouts = "pages and lines" if info.layout == "page" and has_lines else f"{info.layout}s"
    print(f"{info.source}: {layouts} at {info.scale}x, fingerprint {info.fingerprint}")
    row_format = "{:12}{:>7}{:>7}{:>11}{:>11}{:>16}{:>12}"
    print(row_format.format("", "pages", "lines", "documents", "with text", "pseudo-labeled", "characters"))
    for split in SPLITS:
        counts = (
            dataset.count_samples(split, layout="page"),
            dataset.count_samples(split, layout="line"),
            dataset.document_counts[split],
            dataset.count_samples(split, with_text=True),
            dataset.pseudo_label_counts[split],
            sum(map(len, dataset.load_labels(split).values())),
        )
        print(row_format.format(split, *counts))


def _print_characters(counts: Counter[str], inventory_path: Path) -> None:
    from textsr.data.characters import format_character

    print(f"Distinct characters in the labels: {len(counts)}, listed in {inventory_path}")
    entries = [f"{format_character(it)} {count}" for it, count in counts.most_common() if not it.isascii()]
    if entries:
        ellipsis = ", ..." if len(entries) > _MAX_PRINTED_CHARACTERS else ""
        print(f"  Not ASCII: {', '.join(entries[:_MAX_PRINTED_CHARACTERS])}{ellipsis}")


def _check_output_directory(directory: Path, source_path: Path | None, overwrite: bool) -> None:
    """Raise `TextsrError` if an import into `directory` would replace a file that it must not.

    A user's own files need `overwrite`. A workspace and the files of `source_path` are never replaced.
    """
    from textsr.data.dataset import DATASET_FILE, has_dataset
    from textsr.data.import_directory import REPORT_FILES, is_unedited_report
    from textsr.workspace.workspace import Workspace

    if Workspace(directory).exists:
        raise TextsrError(f"{directory} is a workspace, into which only a search imports; choose another --to.")
    paths = [] if has_dataset(directory) else [directory / DATASET_FILE]
    paths += [directory / name for name in REPORT_FILES if not is_unedited_report(directory / name)]
    paths = [path for path in paths if path.exists() or path.is_symlink()]
    input_paths = _list_input_paths(source_path) if paths and source_path else set()
    for path in paths:
        if path.resolve() in input_paths:
            raise TextsrError(f"{path} is the input, or part of it, and would be overwritten; choose another --to.")
    if paths and not overwrite:
        raise TextsrError(f"{paths[0]} exists and would be replaced; choose another --to, or give --overwrite.")


def _list_input_paths(source_path: Path) -> set[Path]:
    from textsr.data.dataset import is_dataset
    from textsr.data.sources.discovery import open_source

    paths = {source_path}
    if not is_dataset(source_path):
        with open_source(source_path) as source:
            paths |= source.handled_paths | source.image_paths
    return {path.resolve() for path in paths}
