"""Sidecar label files: their formats, encodings, locations and line boxes."""

import os
import unicodedata

import pytest
from data.helpers import (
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
from matplotlib.figure import Figure
from PIL import Image
from support import generate_prose, render_text_image, save_image

from textsr.data.dataset import LabeledLine
from textsr.imaging.transforms import rescale_image


def format_hocr(text):
    words = "".join(f"<span class='ocrx_word'>{word}</span>" for word in text.split())
    return f"<html><body><div class='ocr_page'><span class='ocr_line'>{words}</span></div></body></html>"


def format_alto(text):
    words = "".join('<String CONTENT="{}"/>'.format(word.replace('"', "&quot;")) for word in text.split())
    return f'<?xml version="1.0"?><alto><Layout><Page><TextLine>{words}</TextLine></Page></Layout></alto>'


def encode_alto(line_markup, encoding="UTF-8", prefix=""):
    body = (
        f"<{prefix}alto><{prefix}Page><{prefix}TextLine>{line_markup}</{prefix}TextLine></{prefix}Page></{prefix}alto>"
    )
    return f'<?xml version="1.0" encoding="{encoding}"?>{body}'.encode(encoding)


PAGE_XML = (
    b"<PcGts><Page><TextRegion><TextLine><TextEquiv><Unicode>a b</Unicode></TextEquiv></TextLine></TextRegion></Page>"
    b"</PcGts>"
)
# One line at (40, 20, 160, 60) on a page of 200 x 100 pixels, in each format's own units.
LABELS_WITH_BOX = {
    "alto.xml": '<alto xmlns="urn:alto"><Description><MeasurementUnit>mm10</MeasurementUnit></Description><Page '
    'WIDTH="2000" HEIGHT="1000"><TextLine HPOS="400" VPOS="200" WIDTH="1200" HEIGHT="400"><String CONTENT="one,"/>'
    '<SP/><String CONTENT="two"/></TextLine></Page></alto>',
    "hocr": "<div class='ocr_page' title='image \"a\"; bbox 0 0 100 50'>"
    "<span class='ocr_line' title='bbox 20 10 80 30; baseline 0 0'>one, two</span></div>",
    "xml": '<PcGts xmlns="urn:page"><Page imageWidth="400" imageHeight="200"><TextRegion><TextLine><Coords points='
    '"80,44 320,40 316,120 80,116"/><TextEquiv><Unicode>one, two</Unicode></TextEquiv></TextLine>'
    "<TextEquiv><Unicode>one, two</Unicode></TextEquiv></TextRegion></Page></PcGts>",
    "txt": "40,20,160,20,160,60,40,60,one, two\n0,0,9,0,9,9,0,9,###\n",
}


@pytest.mark.parametrize(
    ("suffix", "format_label"), [(".txt", str), (".gt.txt", str), (".hocr", format_hocr), (".xml", format_alto)]
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_label_is_decoded_in_each_format_and_encoding(tmp_path, suffix, format_label, encoding):
    write_lines(tmp_path, SPECIAL_TEXTS)
    for index, text in enumerate(SPECIAL_TEXTS):
        (tmp_path / f"{index}{suffix}").write_bytes(f"{format_label(text)}\r\n".encode(encoding))
    assert scan_texts(tmp_path) == SPECIAL_TEXTS


@pytest.mark.parametrize(
    ("relative_path", "label_bytes", "expected_text"),
    [
        ("0.xml", encode_alto('<String CONTENT="Łódź"/>', "ISO-8859-2"), "Łódź"),
        ("0.xml", encode_alto('<String CONTENT="exam"/><HYP CONTENT="-"/>'), "exam-"),
        ("0.xml", encode_alto('<ns0:String CONTENT="prefixed"/>', prefix="ns0:"), "prefixed"),
        ("page/0.xml", PAGE_XML, "a b"),
        ("../gt/gt_0.txt", b"0,0,9,0,9,9,0,9,a, b\n", "a, b"),
        ("../box/0.csv", b'0,0,9,0,9,9,0,9,"a, b",\n0,0,9,0,9,9,0,9,c,\n,,,,,,,,,\n', "a, b\nc"),
    ],
    ids=["ALTO encoding", "ALTO hyphen", "ALTO namespace", "PAGE XML", "box file", "box file from a spreadsheet"],
)
def test_label_is_found_and_parsed(tmp_path, relative_path, label_bytes, expected_text):
    label_path = write_lines(tmp_path / "images", ["one"]) / relative_path
    label_path.parent.mkdir(exist_ok=True)
    label_path.write_bytes(label_bytes)
    assert scan_texts(tmp_path) == [expected_text]
    assert scan_skipped(tmp_path) == ""


@pytest.mark.parametrize(
    ("file_name", "file_bytes", "expected_reason"),
    [
        ("0.hocr", b"", "0.txt takes precedence"),
        ("1.txt", b" \n", "contains no text"),
        ("2.txt", "no mark".encode("utf-16-le"), "UTF-16"),
        ("3.txt", "Привет".encode("cp1251"), "Windows-1252"),
        ("orphan.txt", b"words", "not the label of any imported image"),
        ("letter.docx", b"PK", "not an image"),
    ],
)
def test_unused_or_suspect_file_is_reported_once(tmp_path, file_name, file_bytes, expected_reason):
    (write_lines(tmp_path, labeled=True) / file_name).write_bytes(file_bytes)
    (message,) = scan_skipped(tmp_path).splitlines()
    assert f"/{file_name}" in message
    assert expected_reason in message


def test_image_with_an_invalid_label_is_skipped(tmp_path):
    (write_lines(tmp_path, labeled=True) / "0.txt").write_bytes("no mark".encode("utf-16-le"))
    assert scan_texts(tmp_path) == TEXTS[1:]


@pytest.mark.parametrize(
    "stored_stem", [unicodedata.normalize("NFD", "café"), os.fsdecode("café".encode("latin-1"))], ids=["NFD", "Latin-1"]
)
@pytest.mark.parametrize("has_manifest", [True, False])
def test_file_names_match_across_encodings(tmp_path, stored_stem, has_manifest):
    directory = write_lines(tmp_path / "source", labeled=True)
    (directory / "0.png").rename(directory / f"{stored_stem}.png")
    (directory / "0.txt").rename(directory / "café.txt")
    if has_manifest:
        other_rows = [[f"{index}.png", text] for index, text in enumerate(TEXTS[1:], 1)]
        write_table(directory / "labels.csv", [["image", "text"], ["café.png", TEXTS[0]], *other_rows])
    assert sorted(load_texts(import_dataset(directory))) == TEXTS


@pytest.mark.parametrize("suffix", LABELS_WITH_BOX)
@pytest.mark.parametrize(
    ("source_kind", "settings", "expected_box"),
    [("lr", {}, (40, 20, 160, 60)), ("hr", {"reduce": 4}, (10, 5, 40, 15)), ("pairs", {}, (20, 10, 80, 30))],
)
def test_line_boxes_are_scaled_to_lr_pixels(tmp_path, suffix, source_kind, settings, expected_box):
    source_path = tmp_path / "source"
    labeled_directory = source_path / "high" if source_kind == "pairs" else source_path
    for index in range(3):
        page = render_text_image(generate_prose(index, 8, 9))[:100, :200]
        save_image(labeled_directory / f"{index}.png", page)
        (labeled_directory / f"{index}.{suffix}").write_text(LABELS_WITH_BOX[suffix])
        if source_kind == "pairs":
            save_image(source_path / "low" / f"{index}.png", rescale_image(page, 0.5))
    sample = load_samples(import_dataset(source_path, **settings))["0.png"]
    assert sample.text == "one, two"
    assert sample.lines == (LabeledLine("one, two", expected_box),)


def test_pdf_text_layer_is_the_label(tmp_path):
    source_path = tmp_path / "source"
    source_path.mkdir()
    texts = [generate_prose(seed, 3) for seed in range(3)]
    for index, text in enumerate(texts):
        figure = Figure((4, 1.5))
        figure.text(0.05, 0.3, text)
        figure.savefig(source_path / f"{index}.pdf")
    dataset = import_dataset(source_path)
    assert load_texts(dataset) == [" ".join(text.split()) for text in texts]
    assert dataset.info.layout == "page"
    assert dataset.info.scale == 4


@pytest.mark.parametrize(
    ("label", "expected_texts"),
    [
        ('4, 4, 30, 18, "one"\n34 4 60 18 "\\"two\\""\n', ['one\n"two"']),
        ("4,4,30,18,one\n34,4,60,18,two\n", ["one\ntwo"]),
        ("9,8,7,6,one\n5,4,3,2,two", ["9,8,7,6,one\n5,4,3,2,two"]),
        ("1 0 0 1 1", ["1 0 0 1 1"]),
        ("0 0.512 0.5 0.25 0.125\n", []),
    ],
    ids=["ICDAR 2013", "unquoted rectangles", "table of numbers", "digits", "YOLO"],
)
def test_coordinates_never_become_text(tmp_path, label, expected_texts):
    (write_lines(tmp_path, ["one"]) / "0.txt").write_text(label)
    assert scan_texts(tmp_path) == expected_texts


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Привет, world", "cp1251"), ("Да", "koi8-r"), ("καλημέρα", "cp1253"), ("Wrocław", "cp1250"), ("你好吗", "gbk")],
)
def test_label_in_another_code_page_is_refused(tmp_path, text, encoding):
    (write_lines(tmp_path, ["one"]) / "0.txt").write_bytes(text.encode(encoding))
    assert scan_texts(tmp_path) == []
    assert "save it as UTF-8" in scan_skipped(tmp_path)


@pytest.mark.parametrize("text", ["créée «à» Größe", "5 m³ à 3 £", "¿Qué? informação", "é", "Pääjärvi……"])
def test_western_label_in_windows_1252_is_read(tmp_path, text):
    (write_lines(tmp_path, ["one"]) / "0.txt").write_bytes(text.encode("cp1252"))
    assert scan_texts(tmp_path) == [text]


@pytest.mark.parametrize(
    ("labels", "expected_texts"),
    [
        ({"scan.txt": "one\f"}, ["one", ""]),
        ({"scan.txt": "one\ftwo\f\n"}, ["one", "two"]),
        ({"scan-002.page.xml": PAGE_XML.decode()}, ["", "a b"]),
    ],
    ids=["blank last page", "trailing form feed", "one file per page"],
)
def test_multi_page_labels(tmp_path, labels, expected_texts):
    page = Image.fromarray(render_text_image("one"))
    page.save(tmp_path / "scan.tif", save_all=True, append_images=[page])
    for name, label in labels.items():
        (tmp_path / name).write_text(label)
    assert scan_texts(tmp_path) == expected_texts
