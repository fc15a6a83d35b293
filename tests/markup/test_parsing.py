"""ALTO, PAGE XML and hOCR: text, reading order and geometry."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import render_text_image, save_image

from textsr.errors import TextsrError
from textsr.markup.line_order import sort_lines
from textsr.markup.parsing import read_markup
from textsr.markup.types import MarkupLine, MarkupRegion


@pytest.fixture
def parse_page(tmp_path):
    def parse(markup):
        (tmp_path / "page.xml").write_text(markup, "utf-8")
        (page,) = read_markup(tmp_path / "page.xml")
        return page

    return parse


def get_texts(page):
    return [line.text for line in page.lines]


def format_line(text, top=None, attributes=""):
    coordinates = "" if top is None else f'<Coords points="0,{top} 90,{top} 90,{top + 9} 0,{top + 9}"/>'
    return f"<TextLine {attributes}>{coordinates}<TextEquiv><Unicode>{text}</Unicode></TextEquiv></TextLine>"


def format_region(name):
    return f'<TextRegion id="{name}">{format_line(name)}</TextRegion>'


def format_references(*names):
    return "".join(f'<RegionRefIndexed index="{index}" regionRef="{name}"/>' for index, name in enumerate(names))


def format_page(body):
    return f'<PcGts><Page imageWidth="100" imageHeight="200">{body}</Page></PcGts>'


@pytest.mark.parametrize(
    "variables", [["hocr_char_boxes=1"], ["lstm_choice_mode=1"], ["lstm_choice_mode=2", "hocr_char_boxes=1"]]
)
def test_tesseract_character_boxes_and_alternatives_do_not_change_the_text(tmp_path, variables):
    save_image(tmp_path / "line.png", render_text_image("the lazy dog", 32))
    options = [argument for variable in variables for argument in ("-c", variable)]
    command = ["tesseract", "line.png", "line", "--psm", "7", *options, "hocr"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert "ocrx_cinfo" in (tmp_path / "line.hocr").read_text()
    assert get_texts(read_markup(tmp_path / "line.hocr")[0]) == ["the lazy dog"]


@pytest.mark.parametrize(
    "body",
    [
        "<div class='ocr_header'><span class='ocr_line'>hello</span></div>",
        "<span class='ocr_header'><span class='ocrx_word'>hello</span></span>",
        "<span class='ocrx_line'>hello</span>",
        "<span class='ocr_line'><span class='alternatives'><ins>hello</ins><del>hallo</del></span></span>",
    ],
    ids=["line in a header", "header as a line", "ocrx_line", "alternatives"],
)
def test_hocr_line_appears_once(parse_page, body):
    assert get_texts(parse_page(f"<div class='ocr_page'>{body}</div>")) == ["hello"]


def test_page_xml_index_counts_within_its_group(parse_page):
    groups = (
        f'<OrderedGroupIndexed index="1">{format_references("b1", "b2")}</OrderedGroupIndexed>'
        f'<OrderedGroupIndexed index="0">{format_references("a1", "a2")}</OrderedGroupIndexed>'
    )
    regions = "".join(map(format_region, ["b2", "a1", "b1", "a2"]))
    page = parse_page(format_page(f"<ReadingOrder><OrderedGroup>{groups}</OrderedGroup></ReadingOrder>{regions}"))
    assert get_texts(page) == ["a1", "a2", "b1", "b2"]


def test_page_xml_cells_take_the_rank_of_their_table(parse_page):
    order = f"<ReadingOrder><OrderedGroup>{format_references('title', 'table', 'footer')}</OrderedGroup></ReadingOrder>"
    cells = "".join(
        f'<TableCell row="{row}" col="{column}">{format_line(f"{row}{column}")}</TableCell>'
        for column in range(2)
        for row in range(2)
    )
    regions = f'{format_region("footer")}<TableRegion id="table">{cells}</TableRegion>{format_region("title")}'
    page = parse_page(format_page(order + regions))
    assert get_texts(page) == ["title", "00", "01", "10", "11", "footer"]
    assert {(region.kind, region.parent_id) for region in page.regions[2:-1]} == {("table", "table")}


@pytest.mark.parametrize(
    ("lines", "expected_texts"),
    [
        ([format_line("a", 0), format_line("d", 30), format_line("b", 10), format_line("c", 20)], "abcd"),
        ([format_line("a", 20), format_line("b", 10), format_line("c", 0)], "abc"),
        ([format_line("b", 0, 'index="1"'), format_line("a", 10, 'custom="readingOrder {index:0;}"')], "ab"),
    ],
    ids=["misplaced line", "inverted page", "explicit indices"],
)
def test_lines_are_in_reading_order(parse_page, lines, expected_texts):
    assert get_texts(parse_page(format_page(f"<TextRegion>{''.join(lines)}</TextRegion>"))) == list(expected_texts)


@given(st.integers(1, 5), st.integers(1, 5), st.booleans())
def test_sorting_keeps_columns_and_table_rows(row_count, column_count, is_row_major):
    cells = [(row, column) for row in range(row_count) for column in range(column_count)]
    cells.sort(key=lambda cell: cell if is_row_major else cell[::-1])
    lines = [MarkupLine("", "", (100 * x, 10 * y, 100 * x + 90, 10 * y + 12)) for y, x in cells]
    assert list(sort_lines(lines)) == lines


@given(st.lists(st.tuples(*[st.floats(-50, 50, allow_subnormal=False)] * 4), max_size=8))
def test_sorting_keeps_every_line(boxes):
    lines = [MarkupLine(str(index), "", box) for index, box in enumerate(boxes)]
    assert sorted(sort_lines(lines), key=lambda line: line.id) == lines


@pytest.mark.parametrize(
    "markup",
    [
        format_page(
            '<TextRegion id="r" type="header"><Coords points="0,0 50,0 50,40 0,40"/><TextLine id="l"><Coords>'
            '<Point x="1" y="2"/><Point x="41" y="2"/><Point x="41" y="12"/><Point x="1" y="12"/></Coords>'
            '<Baseline points="1,10 41,10"/></TextLine></TextRegion>'
        ),
        '<alto><Tags><OtherTag ID="t" LABEL="header"/></Tags><Layout><Page WIDTH="100" HEIGHT="200"><PrintSpace>'
        '<TextBlock ID="r" TAGREFS="t"><Shape><Polygon POINTS="0 0 50 0 50 40 0 40"/></Shape>'
        '<TextLine ID="l" HPOS="1" VPOS="2" WIDTH="40" HEIGHT="10" BASELINE="10"/></TextBlock></PrintSpace></Page>'
        "</Layout></alto>",
        "<div class='ocr_page' title='image \"bbox 1 1 2 2\"; bbox 0 0 100 200'><div class='ocr_header' id='r' "
        "title='bbox 0 0 50 40'><span class='ocr_line' id='l' title='bbox 1 2 41 12; baseline 0 -2'></span>"
        "</div></div>",
    ],
    ids=["PAGE 2010", "ALTO", "hOCR"],
)
def test_every_format_gives_the_same_geometry(parse_page, markup):
    page = parse_page(markup)
    line = MarkupLine("l", "", (1, 2, 41, 12), ((1, 2), (41, 2), (41, 12), (1, 12)), ((1, 10), (41, 10)))
    assert page.size == (100, 200)
    assert page.regions == (MarkupRegion("r", "text", "header", ((0, 0), (50, 0), (50, 40), (0, 40)), (line,)),)


def test_alto_reading_order_takes_precedence(parse_page):
    order = '<ReadingOrder><OrderedGroup><ElementRef REF="a"/><ElementRef REF="b"/></OrderedGroup></ReadingOrder>'
    blocks = "".join(
        f'<TextBlock ID="{name}"><TextLine><String CONTENT="{name}"/></TextLine></TextBlock>' for name in "ba"
    )
    assert get_texts(parse_page(f"<alto>{order}<Layout><Page>{blocks}</Page></Layout></alto>")) == ["a", "b"]


def test_deep_nesting_is_an_error(parse_page):
    with pytest.raises(TextsrError, match="nested too deeply"):
        parse_page(f"<alto><Page>{'<a>' * 5000}{'</a>' * 5000}</Page></alto>")
