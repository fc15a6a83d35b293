"""Reader files: writing, parsing and rejecting them."""

import io
import zipfile
from random import Random

import pytest
from support import SENTENCE, render_text_image

import textsr
from textsr.enhancement.metadata import read_metadata
from textsr.errors import TextsrError
from textsr.export.onnx_editing import update_metadata
from textsr.models.settings import Srgan, UNet, Vdsr
from textsr.reader.loading import BUNDLED_ENHANCERS, create_enhanced_reader, load_bundled_reader, load_reader_bundle
from textsr.reader.spec import ReaderBundle

DIGIT_READER = load_bundled_reader("default", "deu").edit_spec(whitelist="0123456789", page_mode=6)


def save_bundle(bundle, directory):
    path = directory / "reader.textsr"
    path.write_bytes(bundle.to_bytes())
    return path


@pytest.mark.parametrize(
    "bundle", [DIGIT_READER, DIGIT_READER.enable_decoder(["Zwölfaxing"]), create_enhanced_reader("fast")]
)
def test_file_round_trips(tmp_path, bundle):
    assert load_reader_bundle(save_bundle(bundle, tmp_path)) == bundle


def test_whitelisted_text_is_read(tmp_path):
    assert textsr.read(render_text_image("4711", 14), save_bundle(DIGIT_READER, tmp_path))[0].text == "4711"


def test_whitelist_excludes_other_characters(tmp_path):
    assert set(textsr.read(render_text_image(), save_bundle(DIGIT_READER, tmp_path))[0].text) <= set("0123456789 ")


@pytest.mark.parametrize(("name", "value"), [("lang", "fra"), ("page_mode", 4)])
def test_option_overrides_the_stored_value(tmp_path, name, value):
    assert getattr(load_reader_bundle(save_bundle(DIGIT_READER, tmp_path), **{name: value}).spec, name) == value


@pytest.mark.parametrize(
    ("bundle", "expected_format"), [(create_enhanced_reader("fast"), 1), (load_bundled_reader("default"), 2)]
)
def test_only_a_reader_with_a_decoder_has_format_2(bundle, expected_format):
    assert bundle.spec.format == expected_format


@pytest.mark.parametrize(("engine", "changes_key"), [("tesserocr", False), ("rapidocr", True)])
def test_decoder_changes_the_key_only_if_it_has_posteriors(engine, changes_key):
    bundle = ReaderBundle.from_engine(engine)
    assert (bundle.enable_decoder(["word"]).key != bundle.key) == changes_key


@pytest.mark.parametrize("engine", ["faulty_engines:HangingEngine", "pytesseract:/bin/false"])
def test_file_cannot_choose_code_to_run(tmp_path, engine):
    with pytest.raises(TextsrError, match="only when asked"):
        textsr.read(render_text_image(), save_bundle(ReaderBundle.from_engine(engine), tmp_path))


def test_engine_option_replaces_an_unregistered_engine(tmp_path):
    path = save_bundle(ReaderBundle.from_engine("faulty_engines:HangingEngine"), tmp_path)
    assert textsr.read(render_text_image(), path, engine="tesserocr")[0].text == SENTENCE


@pytest.mark.parametrize("newer_format", [3, 99])
def test_newer_format_asks_for_an_upgrade(newer_format):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("reader.json", f'{{"format": {newer_format}}}')
    with pytest.raises(TextsrError, match="upgrade textsr"):
        ReaderBundle.from_bytes(buffer.getvalue(), "next.textsr")


@pytest.mark.parametrize("kind", ["reader", "enhancer"])
def test_corrupted_file_raises_only_errors_that_name_it(kind):
    file_bytes = (
        create_enhanced_reader("fast").to_bytes() if kind == "reader" else BUNDLED_ENHANCERS["fast"].read_bytes()
    )
    random, rejected_count = Random(0), 0
    for iteration in range(150):
        corrupted = bytearray(file_bytes[: random.randrange(len(file_bytes))] if iteration % 3 == 0 else file_bytes)
        for _ in range(3):
            corrupted[random.randrange(-600, 600) % len(corrupted)] = random.randrange(256)
        try:
            ReaderBundle.from_bytes(bytes(corrupted), "model-file")
        except TextsrError as error:
            rejected_count += str(error).startswith("model-file")
    assert rejected_count > 100


def test_enhancer_of_an_unknown_architecture_runs(tmp_path):
    model_bytes = BUNDLED_ENHANCERS["fast"].read_bytes()
    member = read_metadata(model_bytes).members[0].edited(model={"network": {"kind": "custom", "depth": 3}})
    path = tmp_path / "custom.onnx"
    path.write_bytes(update_metadata(model_bytes, members=[member]))
    assert textsr.read(render_text_image(), path)[0].text == SENTENCE


def test_architectures_have_distinct_digests():
    assert len({network().compute_digest() for network in (UNet, Vdsr, Srgan)}) == 3
