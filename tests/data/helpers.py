"""Builders of small sources, and shortcuts for importing them."""

from support import generate_prose, render_text_image, save_image

from textsr.data.dataset import SPLITS
from textsr.data.importer import import_source
from textsr.data.settings import DataSettings
from textsr.data.sources.discovery import open_source

TEXTS = [f"line number {index}" for index in range(6)]
# Texts that a CSV parser, a spreadsheet or a wrong encoding would corrupt.
SPECIAL_TEXTS = ['Café "noir", 007', "=SUM(A1); 1,50", "NA", "it's 12/03", "plain words"]
DEPARTMENTS = ("HR", "Legal", "Finance", "Café")
LR_FONT_SIZE, HR_FONT_SIZE = 8, 32


def write_lines(directory, texts=TEXTS, *, labeled=False, font_size=LR_FONT_SIZE):
    """Write each of `texts` to `directory` as 0.png, 1.png and so on, with a .txt file if `labeled` is true."""
    for index, text in enumerate(texts):
        save_image(directory / f"{index}.png", render_text_image(text, font_size))
        if labeled:
            (directory / f"{index}.txt").write_text(text, "utf-8")
    return directory


def render_page(seed, font_size):
    return render_text_image(generate_prose(seed, 4, 3), font_size)


def write_pages(directory, font_sizes, *, labeled_count=None):
    """Write one page for each of `font_sizes`, and label the first `labeled_count`, or all of them."""
    for index, font_size in enumerate(font_sizes):
        save_image(directory / f"{index}.png", render_page(index, font_size))
    for index in range(len(font_sizes) if labeled_count is None else labeled_count):
        (directory / f"{index}.txt").write_text(generate_prose(index, 4, 3))
    return directory


def write_departments(directory):
    """Write two labeled lines to a subdirectory for each of `DEPARTMENTS`."""
    for name in DEPARTMENTS:
        write_lines(directory / name, [f"{name} one", f"{name} two"], labeled=True)
    return directory


def write_table(path, rows, delimiter=","):
    """Write `rows` without quoting any cell."""
    path.write_text("".join(delimiter.join(row) + "\n" for row in rows), "utf-8")
    return path


def scan_texts(path):
    """Return the text of each item of the source at `path`."""
    with open_source(path) as source:
        return [item.text for item in source.items]


def scan_skipped(path):
    """Return the messages about the unused inputs of the source at `path`, one per line."""
    with open_source(path) as source:
        return "\n".join(map(source.format_message, source.skipped))


def import_dataset(source_path, **settings):
    """Import `source_path` to imported.parquet in its parent directory."""
    return import_source(source_path, source_path.parent / "imported.parquet", DataSettings(**settings))


def load_samples(dataset):
    return {sample.id: sample for sample in dataset.iter_samples(*SPLITS)}


def load_texts(dataset):
    return [" ".join(sample.text.split()) for sample in dataset.iter_samples(*SPLITS)]


def count_by_split(dataset):
    return [dataset.count_samples(split) for split in SPLITS]
