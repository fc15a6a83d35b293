"""Manifests in CSV, TSV, Excel and Parquet."""

import csv
import datetime
import io

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.helpers import (
    LR_FONT_SIZE,
    SPECIAL_TEXTS,
    TEXTS,
    import_dataset,
    load_samples,
    load_texts,
    scan_skipped,
    scan_texts,
    write_lines,
    write_table,
)
from support import render_text_image, save_image

from textsr.errors import TextsrError
from textsr.imaging.transforms import encode_png, rescale_image

HEADER = ["image", "text"]
ROWS = [[f"{index}.png", text] for index, text in enumerate(TEXTS)]
SPECIAL_TABLE = [HEADER, *([f"{index}.png", text] for index, text in enumerate(SPECIAL_TEXTS))]


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def format_parquet(columns):
    buffer = io.BytesIO()
    pq.write_table(pa.table(columns), buffer)
    return buffer.getvalue()


def write_workbook(path, rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.create_sheet("Notes").append(["call Ann"])
    workbook.save(path)


TITLED_TABLE = [["My scans"], [], [" Image ", "TEXT", ""], *([*row, ""] for row in SPECIAL_TABLE[1:]), ["", "", ""]]
MANIFEST_VARIANTS = {
    "excel.csv": format_csv(SPECIAL_TABLE).encode("utf-8-sig"),
    "semicolons.csv": format_csv(SPECIAL_TABLE, delimiter=";").encode("cp1252"),
    "utf-16.tsv": format_csv(SPECIAL_TABLE, delimiter="\t").encode("utf-16"),
    "unquoted.tsv": "\n".join("\t".join(row) for row in SPECIAL_TABLE).encode(),
    "titled.csv": format_csv(TITLED_TABLE).encode(),
    "sep-line.csv": ("sep=;\r\n" + format_csv(SPECIAL_TABLE, delimiter=";")).encode(),
    "table.parquet": format_parquet({"image": [row[0] for row in SPECIAL_TABLE[1:]], "text": SPECIAL_TEXTS}),
}


@pytest.fixture
def image_directory(tmp_path):
    return write_lines(tmp_path / "images")


@pytest.fixture(scope="module")
def reference_dataset(tmp_path_factory):
    """The dataset of a plain UTF-8 manifest."""
    directory = tmp_path_factory.mktemp("reference")
    manifest_path = write_lines(directory / "images", SPECIAL_TEXTS) / "plain.csv"
    manifest_path.write_text(format_csv(SPECIAL_TABLE, lineterminator="\n"), "utf-8")
    return import_dataset(manifest_path.parent)


def test_csv_cells_are_imported_verbatim(reference_dataset):
    assert load_texts(reference_dataset) == SPECIAL_TEXTS


@pytest.mark.parametrize("file_name", MANIFEST_VARIANTS)
def test_manifest_variants_give_the_same_dataset(tmp_path, reference_dataset, file_name):
    manifest_path = write_lines(tmp_path, SPECIAL_TEXTS) / file_name
    manifest_path.write_bytes(MANIFEST_VARIANTS[file_name])
    assert import_dataset(manifest_path).info.fingerprint == reference_dataset.info.fingerprint


@pytest.mark.parametrize(
    ("manifest_text", "expected_message"),
    [
        ("image,text\n0.png,one, two\n", "line 2, has more cells"),
        ("image,text,\n0.png,one, two\n", "line 2, has more cells"),
        ("name,words\n0.png,one\n", "no header row"),
        ("image,text,text\n0.png,a,b\n", "two columns for 'text'"),
        ("image,text\n0.png,a\n0.png,b\n", "twice"),
        ('image,text\n0.png,"open\n1.png,b\n', "quotation mark"),
        ('image,text\n0.png,"a\n1.png,b"\n', r"m\.csv, line 2, has a stray quotation mark"),
        pytest.param(f"image,text\n0.png,{'word ' * 30_000}\n", r"m\.csv, line 2, .*more than 131,072", id="long cell"),
        ("image,text,split\n0.png,a,later\n", "the split 'later' is not"),
        ("image,text,group,split\n0.png,a,g,train\n1.png,b,g,test\n", "both train and test"),
    ],
)
def test_invalid_manifest_error_names_the_cause(image_directory, manifest_text, expected_message):
    (image_directory / "m.csv").write_text(manifest_text)
    with pytest.raises(TextsrError, match=expected_message):
        import_dataset(image_directory / "m.csv")


@pytest.mark.parametrize("relative_path", ["m.csv", "."])
def test_unknown_column_is_reported(image_directory, relative_path):
    write_table(image_directory / "m.csv", [["image", "Ground truth", "shelf"], *([*row, "u"] for row in ROWS)])
    assert scan_texts(image_directory / relative_path) == TEXTS
    assert "the column 'shelf' is not used" in scan_skipped(image_directory / relative_path)


def test_table_with_another_name_does_not_override_label_files(tmp_path):
    write_table(write_lines(tmp_path, labeled=True) / "guesses.csv", [HEADER, ["0.png", "guess"]])
    assert scan_texts(tmp_path) == TEXTS
    assert "guesses.csv: it is not used" in scan_skipped(tmp_path)


def test_workbook_rows_are_read_below_a_title(image_directory):
    write_workbook(image_directory / "labels.xlsx", [["Scans"], ["Image", "Text"], *ROWS[:4], ["4.png", 17]])
    assert scan_texts(image_directory) == [*TEXTS[:4], "17"]


@pytest.mark.parametrize("expected_message", ["sheet 'Notes' is not used", "5.png: the manifest does not use it"])
def test_workbook_reports_unused_sheets_and_images(image_directory, expected_message):
    write_workbook(image_directory / "labels.xlsx", [HEADER, *ROWS[:5]])
    assert expected_message in scan_skipped(image_directory)


def test_workbook_text_stored_as_a_date_is_rejected(image_directory):
    write_workbook(image_directory / "labels.xlsx", [HEADER, ["0.png", datetime.date(2024, 3, 12)]])
    with pytest.raises(TextsrError, match=r"row 2.*store that column as text"):
        scan_texts(image_directory)


@pytest.mark.parametrize("cell_type", ["struct", "bytes"])
def test_parquet_manifest_can_embed_images(tmp_path, cell_type):
    images = [*(encode_png(render_text_image(text, LR_FONT_SIZE)) for text in TEXTS), b"not an image"]
    cells = [{"bytes": image, "path": "same.png"} for image in images] if cell_type == "struct" else images
    manifest_path = tmp_path / "embedded.parquet"
    manifest_path.write_bytes(format_parquet({"image": cells, "text": [*TEXTS, "unused"]}))
    dataset = import_dataset(manifest_path)
    assert load_texts(dataset) == TEXTS
    assert dataset.info.skipped[0].startswith(str(manifest_path / "row 7"))


def scan_tsv_cells(directory, cells):
    rows = [HEADER, *([f"{index}.png", cell] for index, cell in enumerate(cells))]
    return scan_texts(write_table(directory / "m.tsv", rows, "\t"))


@pytest.mark.parametrize(
    "cells",
    [
        ['"Hello there,', "he said", 'and left."', "plain", '"Yes"', "other"],
        ['"Yes"', "he said"],
        ['"Well, no"', "he said, sadly"],
    ],
)
def test_tsv_quotation_marks_are_part_of_the_text(image_directory, cells):
    assert scan_tsv_cells(image_directory, cells) == cells


def test_tsv_spreadsheet_quoting_is_removed(image_directory):
    assert scan_tsv_cells(image_directory, ['"""Yes"""', '"two\nlines"', '"a, b"']) == ['"Yes"', "two\nlines", "a, b"]


def test_manifest_can_mix_pairs_and_lr_images(image_directory):
    rows = [[name, "", text] for name, text in ROWS]
    for index in range(3):
        rows[index][1] = f"high{index}.png"
        save_image(
            image_directory / f"high{index}.png", rescale_image(render_text_image(TEXTS[index], LR_FONT_SIZE), 2)
        )
    dataset = import_dataset(write_table(image_directory / "m.csv", [["low", "high", "text"], *rows]))
    assert [sample.id for sample in load_samples(dataset).values() if sample.hr_png] == ["0.png", "1.png", "2.png"]
    assert dataset.info.scale == 2


@pytest.mark.parametrize("cell", [0, 4471.0], ids=["class index", "float"])
def test_parquet_text_stored_as_a_number_is_rejected(image_directory, cell):
    (image_directory / "labels.parquet").write_bytes(format_parquet({"image": ["0.png"], "text": [cell]}))
    with pytest.raises(TextsrError, match="store that column as text"):
        scan_texts(image_directory)


@pytest.mark.parametrize("cell", ["#NAME?", 4111222233334444])
def test_workbook_error_or_rounded_number_is_rejected(image_directory, cell):
    write_workbook(image_directory / "labels.xlsx", [HEADER, ["0.png", cell]])
    with pytest.raises(TextsrError, match="store that column as text"):
        scan_texts(image_directory)
