"""Whole pages through the default reader: order, blocks, baselines and warnings."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from layout_pages import generate_columns, generate_table
from PIL import Image, ImageDraw, ImageFont
from support import FONT_PATHS, SENTENCE, generate_prose, render_text_image, save_image
from support import run_textsr as run_command

import textsr
from textsr.evaluation.metrics import count_character_errors
from textsr.imaging.transforms import rescale_image
from textsr.layout.frame import Frame
from textsr.reader.formats import OUTPUT_FORMATS
from textsr.reader.loading import load_bundled_reader
from textsr.reader.reader import Reader

GEORGIAN_TEXT = "მატარებელი რვა საათზე გადის\nბილეთების ყიდვა შენობაშია"


def read_image(image):
    return textsr.read(image)[0]


# Among these are rules, undetected dashes, long text cells, and sideways columns of digits.
@pytest.mark.parametrize("seed", [13, 19, 32, 50, 68])
def test_generated_table_rows_stay_whole(seed):
    table = generate_table(seed)
    page = read_image(table.image)
    assert table.count_whole_rows(page) == len(table.rows)
    assert ([block.kind for block in page.blocks], page.warnings) == (["table"], [])


def test_table_that_passes_for_a_line_is_read_as_a_page():
    page = read_image(generate_table(7027).image)
    assert page.steps["layout"] == "page"
    assert "The" in page.text.split()


@pytest.mark.parametrize("seed", [3, 24])
def test_generated_columns_are_in_order(seed):
    generated = generate_columns(seed)
    page = read_image(generated.image)
    assert generated.is_in_order(page)
    assert {block.kind for block in page.blocks} == {"text"}


def test_skewed_prose_keeps_its_text_and_has_sloped_baselines():
    text = generate_prose(5, 4, 7)
    level = render_text_image(text, 13, border_em=1)
    page = read_image(Frame.from_angle(level, -12).warp_image(level))
    assert count_character_errors(page.text, text) <= 2
    slopes = [np.divide(*np.subtract(*line.baseline)[::-1]) for line in page.lines]
    assert np.degrees(np.arctan(slopes)) == pytest.approx([12] * 4, abs=1)


@pytest.mark.parametrize("model", ["default", "fast"])
def test_blocks_and_baselines_reach_json_and_hocr(model):
    image, font = Image.new("L", (260, 90), 255), ImageFont.truetype(FONT_PATHS["DejaVuSans"], 15)
    for y, text in ((30, SENTENCE), (60, "Paying by giro is easy")):
        ImageDraw.Draw(image).text((10, y), text, 0, font, "ls")
    (page,) = textsr.read(image, model)
    record = json.loads(OUTPUT_FORMATS["json"].format_page(page))
    lines = [line for block in record["blocks"] for line in block["lines"]]
    assert [word for line in lines for word in line["words"]] == record["words"]
    assert [y for line in lines for _, y in line["baseline"]] == pytest.approx([30, 30, 60, 60], abs=1.5)
    spans = ElementTree.fromstring(OUTPUT_FORMATS["hocr"].format_page(page)).findall("div[@class='ocr_carea']/p/span")
    assert [int(span.get("title").split()[-1]) for span in spans] == pytest.approx([0, -3], abs=1.5)


def test_an_inverted_half_is_read_in_its_own_order():
    texts = generate_prose(1, 3), generate_prose(2, 2)
    upper, lower = (render_text_image(text, 14, border_em=1) for text in texts)
    image = np.full((len(upper) + len(lower), max(upper.shape[1], lower.shape[1])), 255, np.uint8)
    image[: len(upper), : upper.shape[1]], image[len(upper) :, : lower.shape[1]] = upper, lower[::-1, ::-1]
    assert read_image(image).text.split() == " ".join(texts).split()


@pytest.mark.parametrize("quarter_turns", [1, 3])
def test_a_rotated_label_is_read_on_an_upright_page(quarter_turns):
    body, label = (
        render_text_image(generate_prose(3, 6), 14, border_em=1),
        np.rot90(render_text_image("Total 1000", 14, border_em=1), quarter_turns),
    )
    page = read_image(np.hstack([np.pad(label, ((0, len(body) - len(label)), (0, 0)), constant_values=255), body]))
    assert ("Total 1000" in page.text, page.steps["turned"]) == (True, 0)


def test_a_small_line_on_an_empty_page_is_found():
    image, line = np.full((1750, 1240), 255, np.uint8), render_text_image(font_size_px=12)
    image[900 : 900 + len(line), 200 : 200 + line.shape[1]] = line
    assert read_image(image).text == SENTENCE


@pytest.mark.parametrize("font_name", ["DejaVuSans", "DejaVuSerif", "STIXGeneral"])
def test_a_cropped_seven_is_not_a_one(font_name):
    assert read_image(render_text_image("7", 20, border_em=0.7, font_name=font_name)).text == "7"


def test_unread_lines_are_reported_on_stderr_and_in_json(tmp_path):
    completed = run_command(
        "read", save_image(tmp_path / "a.png", render_text_image(GEORGIAN_TEXT, 15, border_em=1)), "--format", "json"
    )
    record = json.loads(completed.stdout)
    assert len(record["unread_lines"]) == 2
    assert f"a.png, page 1: {record['warnings'][0]}" in completed.stderr
    assert "2 detected lines" in completed.stderr and "--lang heb" in completed.stderr


def test_the_reader_that_scoring_uses_logs_nothing(caplog):
    image = render_text_image(GEORGIAN_TEXT, 15, border_em=1)
    assert Reader(load_bundled_reader("default")).recognize_page(image).warnings and not caplog.records
    assert read_image(image).warnings == [record.getMessage() for record in caplog.records]


def test_text_that_is_too_small_is_reported():
    image = rescale_image(render_text_image(generate_prose(6, 4, 7), 12, border_em=2), 0.3, "box")
    assert any("too small" in warning for warning in read_image(image).warnings)


def test_a_picture_and_specks_cause_no_warning():
    generator, text = np.random.default_rng(0), render_text_image(generate_prose(7, 3), 13, border_em=1)
    picture = rescale_image(generator.integers(0, 255, (30, text.shape[1]), np.uint8), 4)[:, : text.shape[1]]
    specks = np.where(generator.random(text.shape) < 0.003, 0, 255).astype(np.uint8)
    page = read_image(np.vstack([text, picture, specks]))
    assert (page.warnings, page.text.split()[:15]) == ([], generate_prose(7, 3).split())
