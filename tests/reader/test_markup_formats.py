"""ALTO, PAGE XML, hOCR and text with its layout, and recognizing them as unedited output."""

from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from page_results import PAGE_SIZE, create_line, create_page
from support import PUBLIC_DATA_DIRECTORY, SENTENCE, generate_prose, needs_public_data, render_text_image, save_image

import textsr
from textsr.data.sources.label_formats import read_transcripts
from textsr.errors import TextsrError
from textsr.markup.parsing import read_markup
from textsr.reader.formats import OUTPUT_FORMATS
from textsr.reader.provenance import is_unedited_output
from textsr.reader.results import build_page

MARKUP_FORMATS = ["alto", "page", "hocr"]
COLUMNS = 'First <b>&amp; "line"\nof the left one\n\nA new paragraph', "Größe 日本語 😀\nof the right one"
PAGES = {
    "upright": create_page(*COLUMNS),
    "skewed": create_page(*COLUMNS, angle=7),
    "sideways": create_page(*COLUMNS, angle=90),
    "inverted": create_page(*COLUMNS, angle=180),
    "table": create_page("Item     Count\nGloves   9", kind="table"),
    "empty": create_page(),
    "control characters": create_page("text", source="a\x01\udcff<.png"),
}
XLINK_SCHEMA = """<schema xmlns="http://www.w3.org/2001/XMLSchema" targetNamespace="http://www.w3.org/1999/xlink">
<attributeGroup name="simpleLink"/></schema>"""
GIVEN_SEGMENTATION = """<PcGts><Page imageWidth="{width}" imageHeight="{height}">
<ReadingOrder><OrderedGroup>
<RegionRefIndexed index="0" regionRef="lower"/><RegionRefIndexed index="1" regionRef="upper"/>
</OrderedGroup></ReadingOrder>
<TextRegion id="upper" type="heading"><Coords points="0,0 400,0 400,60 0,60"/>
  <TextLine id="first"><Coords points="24,24 200,22 390,24 390,54 24,54"/><Baseline points="24,50 200,51 390,50"/>
    <TextEquiv><Unicode>old text</Unicode></TextEquiv></TextLine></TextRegion>
<TableRegion id="lower"><Coords points="0,60 400,60 400,130 0,130"/>
  <TextRegion id="cell" custom="structure {{type:amount;}}"><Coords points="0,60 400,60 400,130 0,130"/>
    <TextLine id="second"><Coords points="24,62 390,62 390,94 24,94"/></TextLine>
    <TextLine id="3 blank"><Coords points="200,104 390,104 390,114 200,114"/></TextLine></TextRegion></TableRegion>
<ImageRegion id="block_1"><Coords points="0,0 10,0 10,10 0,10"/></ImageRegion>
</Page></PcGts>"""


class XlinkResolver(etree.Resolver):
    def resolve(self, url, public_id, context):
        return self.resolve_string(XLINK_SCHEMA, context) if "xlink" in url else None


@cache
def load_schema(format_name):
    parser = etree.XMLParser(no_network=True)
    parser.resolvers.add(XlinkResolver())
    file_name = {"alto": "alto-4-4.xsd", "page": "page-2019-07-15.xsd"}[format_name]
    return etree.XMLSchema(etree.parse(PUBLIC_DATA_DIRECTORY / "schemas" / file_name, parser))


def write_output(directory, page, format_name):
    path = directory / f"scan{OUTPUT_FORMATS[format_name].suffix}"
    path.write_text(OUTPUT_FORMATS[format_name].format_document(page), "utf-8")
    return path


@needs_public_data
@pytest.mark.parametrize("format_name", ["alto", "page"])
@pytest.mark.parametrize("name", PAGES)
def test_xml_is_valid(tmp_path, name, format_name):
    load_schema(format_name).assertValid(etree.parse(write_output(tmp_path, PAGES[name], format_name)))


@pytest.mark.parametrize("format_name", MARKUP_FORMATS)
@pytest.mark.parametrize("name", PAGES)
def test_markup_imports_to_the_same_text_and_boxes(tmp_path, name, format_name):
    (transcript,) = read_transcripts(write_output(tmp_path, PAGES[name], format_name))
    assert list(transcript.lines) == [(line.text, line.box) for line in PAGES[name].lines]
    assert transcript.page_size == PAGE_SIZE


@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_xml_has_blocks_and_baselines(tmp_path, format_name):
    page = PAGES["skewed"]
    (parsed,) = read_markup(write_output(tmp_path, page, format_name))
    assert [len(region.lines) for region in parsed.regions] == [3, 2]
    for line, expected in zip(parsed.lines, page.lines, strict=True):
        assert sum(line.baseline, ()) == pytest.approx(sum(expected.baseline, ()), abs=0.5)


@pytest.mark.parametrize(
    ("format_name", "confidence"), [("alto", 'WC="0.9'), ("page", 'conf="0.9'), ("hocr", "wconf 90")]
)
def test_markup_has_confidences_and_the_model_hash(format_name, confidence):
    document = OUTPUT_FORMATS[format_name].format_document(PAGES["upright"])
    assert confidence in document and PAGES["upright"].model_hash in document


@pytest.mark.parametrize(("name", "expected"), [("sideways", "textangle 270"), ("inverted", "textangle 180")])
def test_hocr_has_the_text_angle(name, expected):
    assert f"{expected}; baseline 0.0000 -3" in OUTPUT_FORMATS["hocr"].format_page(PAGES[name])


@pytest.mark.parametrize("format_name", MARKUP_FORMATS)
@given(st.lists(st.text(min_size=1, max_size=6).filter(lambda word: word.split() == [word]), max_size=4))
def test_markup_of_any_text_is_recognized_as_unedited(tmp_path_factory, format_name, words):
    assert is_unedited_output(write_output(tmp_path_factory.getbasetemp(), create_page(" ".join(words)), format_name))


@pytest.mark.parametrize("format_name", MARKUP_FORMATS)
@pytest.mark.parametrize(
    ("old", "new", "expected"), [("\n", "\r\n", True), ("200", "199", True), ("new", "old", False)]
)
def test_only_a_changed_word_is_an_edit(tmp_path, format_name, old, new, expected):
    path = write_output(tmp_path, PAGES["upright"], format_name)
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))
    assert is_unedited_output(path) == expected


@pytest.mark.parametrize("angle", [0, 4, 90, 180, 265])
def test_text_layout_keeps_indentation_columns_and_blank_lines(angle):
    page = create_page("    Indented start\nof the left one\n\nItem    Count", "The right one\nis short", angle=angle)
    assert OUTPUT_FORMATS["text-layout"].format_page(page).splitlines() == [
        "    Indented start      The right one",
        "of the left one         is short",
        "",
        "Item    Count",
    ]


@given(st.integers(0, 50), st.floats(0, 360, allow_subnormal=False))
def test_text_layout_loses_no_word(seed, angle):
    page = create_page(generate_prose(seed % 4, 3, 3), "1    22\n\n  333", angle=angle)
    assert sorted(OUTPUT_FORMATS["text-layout"].format_page(page).split()) == sorted(page.text.split())


def test_expected_word_error_is_the_mean_error_probability():
    lines = [create_line("one two three", 0, 0, confidence=0.9), create_line("four", 0, 20, confidence=0.5, row=2)]
    assert build_page("", 1, PAGE_SIZE, lines, []).expected_word_error == pytest.approx(0.2)


def test_expected_word_error_counts_the_words_of_unread_lines():
    line = create_line("this line has just five", 0, 0, confidence=1)
    page = build_page("", 1, PAGE_SIZE, [line], [replace(line, tokens=(), is_unread=True)])
    assert (page.missing_word_count, page.expected_word_error) == (5, 0.5)


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """The directory of an image that was read on a segmentation of twice its size, and the result."""
    directory = tmp_path_factory.mktemp("segmented")
    pixels = render_text_image(f"{SENTENCE}\nPaying by giro is easy", 13, border_em=1)
    (directory / "scan.xml").write_text(GIVEN_SEGMENTATION.format(width=2 * pixels.shape[1], height=2 * len(pixels)))
    path = save_image(directory / "scan.png", pixels)
    (page,) = textsr.read(path, segmentation=directory, out=directory / "output", format=MARKUP_FORMATS)
    return directory, page


def test_given_lines_are_read_in_the_given_order(segmented):
    assert [(line.identifier, line.text) for line in segmented[1].lines] == [
        ("second", "Paying by giro is easy"),
        ("3 blank", ""),
        ("first", SENTENCE),
    ]


@pytest.mark.parametrize("suffix", [".alto.xml", ".page.xml"])
def test_given_regions_and_lines_are_kept(segmented, suffix):
    (page,) = read_markup(segmented[0] / "output" / f"scan{suffix}")
    regions = {
        region.id: (region.kind, region.parent_id, [line.id for line in region.lines]) for region in page.regions
    }
    assert regions == {
        "lower": ("table", "", []),
        "cell": ("table", "lower", ["second", "_3_blank"]),
        "upper": ("text", "", ["first"]),
        "block_1": ("image", "", []),
    }
    assert {region.type for region in page.regions} >= {"heading", "amount"}
    assert page.lines[-1].polygon == ((12, 12), (100, 11), (195, 12), (195, 27), (12, 27))
    assert len(page.lines[-1].baseline) == 3


@needs_public_data
@pytest.mark.parametrize("format_name", ["alto", "page"])
def test_xml_of_a_given_segmentation_is_valid(segmented, format_name):
    load_schema(format_name).assertValid(etree.parse(segmented[0] / "output" / f"scan.{format_name}.xml"))


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("other.xml", "", "there is no segmentation"),
        ("scan.xml", "<PcGts>", "cannot be read as XML"),
        ("scan.xml", "<mets/>", "is not an ALTO"),
        ("scan.xml", GIVEN_SEGMENTATION.format(width=400, height=900), "describes a page of 400 x 900"),
        ("scan.page.xml", GIVEN_SEGMENTATION, "is an input"),
    ],
)
def test_unusable_segmentation_is_an_error(tmp_path, name, content, expected_message):
    (tmp_path / name).write_text(content)
    path = save_image(tmp_path / "scan.png", render_text_image())
    with pytest.raises(TextsrError, match=expected_message):
        textsr.read(path, segmentation=tmp_path, out=tmp_path, format="page", overwrite=True)
