"""Layout analysis with the default reader: tables, columns, skew, newspapers and memory."""

import zipfile
from collections.abc import Iterator
from itertools import pairwise, product
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from harness import TEXTSR_COMMAND, BenchmarkConfig, run_command
from layout_pages import generate_columns, generate_table
from PIL import Image

import textsr
from textsr.evaluation.metrics import Score
from textsr.imaging.image_io import read_page
from textsr.imaging.transforms import Pixels, rescale_image, to_gray
from textsr.layout.frame import Frame
from textsr.reader.results import PageText

TABLE_SEEDS, COLUMN_SEEDS = range(7000, 7200), range(8000, 8100)  # no threshold was tuned on these
BOOK_SCAN_DPI, BOOK_DPIS = 300, (75, 50)
BOOK_ANGLES_DEGREES = (0, 5, -15)


def read_image(image: Pixels | Path, lang: str = "eng") -> PageText:
    return textsr.read(image, lang=lang)[0]


def compute_character_error(predictions: list[str], references: list[str]) -> float:
    return Score.from_texts(
        *([" ".join(text.split()) for text in texts] for texts in (predictions, references)), "page"
    ).cer


def measure_generated_pages(config: BenchmarkConfig) -> None:
    counts = np.zeros(3)
    for table in map(generate_table, TABLE_SEEDS):
        result = read_image(table.image)
        counts += len(table.rows), table.count_whole_rows(result), table.count_exact_rows(result)
    whole, exact = 100 * counts[1:] / counts[0]
    print(f"{len(TABLE_SEEDS)} tables: {whole:.1f} % of {counts[0]:.0f} rows whole, {exact:.1f} % exact", flush=True)
    ordered_count = sum(page.is_in_order(read_image(page.image)) for page in map(generate_columns, COLUMN_SEEDS))
    print(f"{len(COLUMN_SEEDS)} pages in columns: {ordered_count} in order", flush=True)


def measure_hard_cases(config: BenchmarkConfig) -> None:
    errors, reported = {}, []
    for path in sorted((config.data_directory / "hard-cases").glob("*.png")):
        result = read_image(path, path.with_suffix("").suffix[1:] or "eng")
        errors[path.stem] = compute_character_error([result.text], [path.with_suffix(".gt.txt").read_text("utf-8")])
        reported += [path.stem] * bool(result.unread_lines)
    missed = {name: round(error, 1) for name, error in errors.items() if error > 2 and name not in reported}
    print(f"Hard cases: {len(errors) - len(missed)} of {len(errors)}; reported as unread: {reported}; missed: {missed}")


def measure_rotated_books(config: BenchmarkConfig) -> None:
    """The last page of each book is rotated at its full resolution, and then downscaled."""
    paths = {path.name[0]: path for path in sorted((config.data_directory / "books").glob("*.tif"))}.values()
    pages = [to_gray(read_page(path).pixels) for path in paths]
    references = [path.with_suffix(".txt").read_text("utf-8") for path in paths]
    for dpi, angle in product(BOOK_DPIS, BOOK_ANGLES_DEGREES):
        images = (
            rescale_image(Frame.from_angle(page, angle).warp_image(page), dpi / BOOK_SCAN_DPI, "box") for page in pages
        )
        error = compute_character_error([read_image(image).text for image in images], references)
        print(
            f"{len(pages)} book pages at {dpi} dpi and {angle} degrees: {error:.2f} % of characters wrong", flush=True
        )


def parse_regions(page_xml: bytes) -> Iterator[list[np.ndarray]]:
    """Yield the polygons of the transcribed lines of each text region of a PAGE XML file."""
    for region in ElementTree.fromstring(page_xml).iterfind(".//{*}TextRegion"):
        yield [
            np.array([point.split(",") for point in line.find("{*}Coords").get("points").split()], np.float32)
            for line in region.iterfind("{*}TextLine")
            if line.findtext("{*}TextEquiv/{*}Unicode", "").strip()
        ]


def list_line_pairs(regions: list[list[np.ndarray]], result: PageText) -> list[tuple[int, int, bool]]:
    """For each two consecutive lines of a region, return their indices and whether they are consecutive in `result`.

    A word belongs to the polygon that its center lies deepest in. A line with no word is in no consecutive pair.
    """
    polygons = [polygon for region in regions for polygon in region]
    sequence: list[int] = []
    for word in result.words:
        center = np.reshape(word.box, (2, 2)).mean(0).tolist()
        depths = [cv2.pointPolygonTest(polygon, center, True) for polygon in polygons]
        if max(depths) >= 0:
            sequence.append(int(np.argmax(depths)))
    transitions, starts = set(pairwise(sequence)), np.cumsum([0, *map(len, regions)]).tolist()
    pairs = (pair for start, end in pairwise(starts) for pair in pairwise(range(start, end)))
    return [(*pair, pair in transitions) for pair in pairs]


def measure_newspapers(config: BenchmarkConfig) -> None:
    """The labels of a table have a region for each column, so its pairs are not consecutive when read row by row."""
    pair_count, failure_counts = 0, {}
    with zipfile.ZipFile(config.data_directory / "collections" / "fraktur.zip") as archive:
        for name in archive.namelist():
            if "/ONB_" in name and name.endswith(".jpg"):
                result = read_image(np.asarray(Image.open(archive.open(name))), "deu")
                pairs = list_line_pairs(list(parse_regions(archive.read(name.removesuffix("jpg") + "xml"))), result)
                pair_count += len(pairs)
                failure_counts[Path(name).stem] = sum(not is_consecutive for *_, is_consecutive in pairs)
    percentage = 100 - 100 * sum(failure_counts.values()) / pair_count
    print(
        f"Newspapers: {percentage:.1f} % of {pair_count} line pairs are consecutive; not: {failure_counts}", flush=True
    )


def measure_memory(config: BenchmarkConfig) -> None:
    for name, lang in (("cells-10k.png", "eng"), ("chinese-45-lines.png", "chi_sim")):
        _, megabytes = run_command(*TEXTSR_COMMAND, "read", config.data_directory / "faults" / name, "--lang", lang)
        print(f"{name}: {megabytes:.0f} MB at the peak", flush=True)


def measure_layout(config: BenchmarkConfig) -> None:
    measure_generated_pages(config)
    for measure in (
        (measure_hard_cases, measure_rotated_books, measure_newspapers, measure_memory) if config.data_directory else ()
    ):
        measure(config)
