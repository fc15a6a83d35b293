import pytest
from bs4 import BeautifulSoup

from textsr.report.html import ImageExample, render_report
from textsr.report.summary import ResultRow, RoundRow, Summary

MARKUP = '<script>alert("x")</script><img src=x>'


@pytest.fixture(scope="module")
def markup_report():
    """A report in which the names, the notes and the recognized text are all HTML markup."""
    rows = (ResultRow(name=MARKUP, kind="trial"),)
    summary = Summary(dataset={"splits": {}, "source": MARKUP}, engine={}, rows=rows, notes=(MARKUP,))
    example = ImageExample(MARKUP, b"", MARKUP, (MARKUP, f"{MARKUP}!"), (0, 1))
    return BeautifulSoup(render_report(summary, {}, [example]), "html.parser")


def test_markup_adds_no_script(markup_report):
    assert markup_report.find("script") is None


def test_markup_adds_no_image(markup_report):
    assert [image["src"] for image in markup_report.find_all("img")] == ["data:image/png;base64,"]


def test_markup_is_shown_as_text(markup_report):
    assert markup_report.get_text().count(MARKUP) == 7


def test_rounds_are_compared_on_their_own_images():
    counts = {"train": 9, "validation": 2, "test": 3}
    rounds = [
        RoundRow(index=1, image_counts=counts, champion="first", initial_test={"cer": 9}, test={"cer": 4}),
        RoundRow(index=2, image_counts=counts, champion="second", initial_test={"cer": 5}, test={"cer": 3}),
    ]
    summary = Summary(dataset={"splits": {}}, engine={}, rows=[ResultRow(name="second", kind="trial")], rounds=rounds)
    table = BeautifulSoup(render_report(summary, {}, []), "html.parser").find("h2", string="Rounds").find_next("table")
    assert [[cell.get_text() for cell in row("td")] for row in table("tr")[1:]] == [
        ["1", "first", "9/2/3", "9.00", "4.00"],
        ["2", "second", "9/2/3", "5.00", "3.00"],
    ]
