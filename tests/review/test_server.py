"""The pages that a review offers, and the requests that its server accepts."""

import pytest
from data.helpers import import_dataset, load_samples, write_departments, write_lines

from textsr.data.corrections import get_corrections_path
from textsr.errors import TextsrError
from textsr.reader.loading import load_reader_bundle
from textsr.reader.reader import Reader
from textsr.review.pages import PageSource
from textsr.review.server import create_app, serve_review
from textsr.review.session import ReviewSession
from textsr.review.store import CorrectionStore

ORIGIN = {"Origin": "http://localhost"}


def create_session(directory):
    reader = Reader(load_reader_bundle("fast"))
    return ReviewSession(PageSource(directory, None), reader, CorrectionStore(directory, directory))


def create_client(directory):
    session = create_session(directory)
    session.read_pages()
    session.offer_lines()
    return create_app(session, "token").test_client()


@pytest.fixture
def image_path(tmp_path):
    return write_lines(tmp_path / "source", ["line number 0"], font_size=16) / "0.png"


@pytest.mark.parametrize(
    ("path", "headers", "expected_status"),
    [
        ("/other/lines/0", ORIGIN, 404),
        ("/token/lines/0", {}, 403),
        ("/token/lines/0", {"Origin": "http://localhost:8000"}, 403),
        ("/token/lines/0", {"Origin": "null"}, 403),
        ("/token/lines/0", {"Host": "site.invalid", "Origin": "http://site.invalid"}, 400),
        ("/token/lines/1", ORIGIN, 404),
    ],
    ids=["wrong token", "no origin", "other origin", "opaque origin", "other host", "no such line"],
)
def test_foreign_request_saves_nothing(image_path, path, headers, expected_status):
    response = create_client(image_path.parent).post(path, json={"text": "a"}, headers=headers)
    assert response.status_code == expected_status
    assert not get_corrections_path(image_path).exists()


def test_other_site_cannot_read(image_path):
    client = create_client(image_path.parent)
    for path in ("/token/state", "/token/lines/0.png"):
        assert client.get(path).headers["Cross-Origin-Resource-Policy"] == "same-origin"
        assert client.get(path, headers={"Host": "site.invalid"}).status_code == 400
        assert client.get(path, headers={"Origin": "http://site.invalid"}).status_code == 403


@pytest.mark.parametrize("body", [b"", b'{"text": 1}', b'{"text": "\\ud800"}'])
def test_invalid_answer_is_rejected(image_path, body):
    assert create_client(image_path.parent).post("/token/lines/0", data=body, headers=ORIGIN).status_code == 400


def test_answer_labels_a_line_image(image_path):
    create_client(image_path.parent).post("/token/lines/0", json={"text": " a\nb "}, headers=ORIGIN)
    assert create_client(image_path.parent).get("/token/state").json["lines"] == []
    write_departments(image_path.parent)
    assert load_samples(import_dataset(image_path.parent))["0.png"].text == "a b"


def test_damaged_corrections_file_is_never_replaced(image_path):
    client = create_client(image_path.parent)
    get_corrections_path(image_path).write_text("{")
    assert "is damaged" in client.post("/token/lines/0", json={"text": "a"}, headers=ORIGIN).json["error"]
    assert get_corrections_path(image_path).read_text() == "{"


def test_port_in_use_is_an_error(image_path):
    with serve_review(create_session(image_path.parent), 0) as url, pytest.raises(TextsrError, match="in use"):
        serve_review(create_session(image_path.parent), int(url.split(":")[2].split("/")[0])).__enter__()


def test_labeled_pages_and_held_out_documents_are_omitted(tmp_path):
    source_path = write_departments(tmp_path / "source")
    dataset = import_dataset(source_path)
    for directory in source_path.iterdir():
        write_lines(directory / "new", ["unlabeled"])
    expected_ids = {f"{sample.group}/new/0.png" for sample in dataset.iter_samples("train")}
    assert {page.id for page in PageSource(source_path, dataset).iter_pages()} == expected_ids
