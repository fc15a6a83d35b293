"""Mutation fuzzing of manifests and labels: each input is parsed or raises `TextsrError`, never another exception."""

import io
import json
from random import Random

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import save_image

from textsr.data.sources.discovery import open_source
from textsr.errors import TextsrError

MUTATION_COUNT = 80
FUZZ_TOKENS = [
    *(bytes([byte]) for byte in b"\"',;\t|\n\r\f\0<>&/\\.-9 \xff\xe9"),
    b"nan",
    b"1e999",
    b"\xff\xfe",
    b"x" * 300,
]
ROWS = [["image", "high", "text", "split"], ["PNG/a.png", "PNG/a.png", 'Café "noir", 7', "train"]]


def create_workbook():
    workbook = openpyxl.Workbook()
    for row in ROWS:
        workbook.active.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def create_parquet():
    table = pa.table({"image": [{"bytes": b"P5 1 1 255 a", "path": "a.pgm"}], "text": ["words"]})
    buffer = io.BytesIO()
    pq.write_table(table, buffer, compression="none")
    return buffer.getvalue()


VALID_FILES = {
    "labels.csv": 'Title\nimage,high,text,split\nPNG/a.png,PNG/a.png,"Café ""noir"", 7",train\n'.encode(),
    "labels.tsv": "\n".join(map("\t".join, ROWS)).encode(),
    "labels.xlsx": create_workbook(),
    "labels.parquet": create_parquet(),
    "PNG/a.txt": b"0,0,9,0,9,9,0,9,one, two\n1,1,8,1,8,8,1,8,###\n",
    "PNG/a.csv": b'0,0,9,0,9,9,0,9,"one, two"\n1,1,8,1,8,8,1,8,three\n',
    "PNG/a.hocr": b"<meta charset='utf-8'><!DOCTYPE x><div class='ocr_page' title='bbox 0 0 9 9'><span "
    b"class='ocr_line' title='bbox 1 1 8 8'><span class='ocrx_word'>one&#33;</span></span></div>",
    "PNG/a.alto": b'<?xml version="1.0" encoding="ISO-8859-2"?><alto><Page WIDTH="9" HEIGHT="9"><TextLine HPOS="1" '
    b'VPOS="1" WIDTH="7" HEIGHT="7"><String CONTENT="one"/><HYP/></TextLine></Page></alto>',
    "PNG/a.xml": b'<PcGts><Page imageWidth="9" imageHeight="9"><RegionRefIndexed index="0" regionRef="r"/><TextRegion '
    b'id="r"><TextLine><Coords points="1,1 8,8"/><TextEquiv index="1"><Unicode>one</Unicode></TextEquiv></TextLine>'
    b"</TextRegion></Page></PcGts>",
    "JSON/a.json": json.dumps(
        {"metadata": {"original_filename": "r", "original_width": 6, "original_height": 9}, "cells": [{"text": "a"}]}
    ).encode(),
}


def mutate_bytes(file_bytes, random):
    for _ in range(random.randint(1, 3)):
        start = random.randrange(len(file_bytes) + 1)
        insertion = random.choice(
            [b"", random.choice(FUZZ_TOKENS), random.randbytes(1), file_bytes[start // 2 : start]]
        )
        deleted_count = random.choice([0, 1, len(insertion), 5, 50])
        file_bytes = file_bytes[:start] + insertion + file_bytes[start + deleted_count :]
    return file_bytes


def yields_text(source_path, relative_path, file_bytes):
    """Write `file_bytes` into the source, and return whether any item has text. An error must name the file."""
    path = source_path / relative_path
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(file_bytes)
    try:
        with open_source(source_path) as source:
            return any(item.text for item in source.items)
    except TextsrError as error:
        assert path.name in str(error), file_bytes
        return False


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("relative_path", VALID_FILES)
def test_mutated_file_is_parsed_or_named_in_the_error(tmp_path, relative_path):
    save_image(tmp_path / "PNG" / "a.png", np.zeros((9, 9), np.uint8))
    valid_bytes, random = VALID_FILES[relative_path], Random(relative_path)
    assert yields_text(tmp_path, relative_path, valid_bytes)
    results = [yields_text(tmp_path, relative_path, mutate_bytes(valid_bytes, random)) for _ in range(MUTATION_COUNT)]
    assert not all(results), "no mutation reached an error path"
