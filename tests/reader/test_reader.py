"""The bundled readers, and the options beside a model."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from hard_cases import CASE_GENERATORS, generate_hard_case
from PIL import Image, ImageDraw, ImageFont
from support import (
    FONT_PATHS,
    SENTENCE,
    generate_prose,
    needs_languages,
    render_text_image,
    run_textsr,
    save_image,
)

import textsr
from textsr.errors import EngineError, TextsrError
from textsr.evaluation.metrics import Score
from textsr.layout.segmentation import detect_boxes
from textsr.ocr.rapidocr.detection import get_shared_detector
from textsr.ocr.tesseract.languages import list_installed_languages
from textsr.ocr.tesseract.line_recovery import recover_missed_lines
from textsr.reader.loading import create_enhanced_reader, load_bundled_reader, load_reader_bundle
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle, ResizeSpec
from textsr.version import __version__

FAILING_ENGINE = "faulty_engines:RaisingEngine"


def compute_cer(predicted_text, reference_text):
    return Score.from_texts([" ".join(predicted_text.split())], [" ".join(reference_text.split())], "page").cer


@pytest.mark.parametrize("kind", CASE_GENERATORS)
def test_default_reader_reads_hard_case(kind):
    image, text = generate_hard_case(kind, seed=7)
    assert compute_cer(textsr.read(image)[0].text, text) <= 2


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_page_is_read_upright(quarter_turns):
    text = generate_prose(2, 4)
    (page,) = textsr.read(np.rot90(render_text_image(text, 13, border_em=2), -quarter_turns))
    assert compute_cer(page.text, text) < 1
    assert page.steps["turned"] == 90 * quarter_turns


def test_columns_are_read_in_order():
    texts = ["\n".join(line[:30].strip() for line in generate_prose(seed, 5, 9).splitlines()) for seed in (0, 1)]
    columns = [render_text_image(text, 12, border_em=1.5, font_name="DejaVuSansMono") for text in texts]
    height = min(map(len, columns))
    (page,) = textsr.read(np.hstack([column[:height] for column in columns]))
    assert compute_cer(page.text, " ".join(texts)) < 2


@pytest.mark.parametrize("model", ["default", "fast"])
@pytest.mark.parametrize("size", [(1, 1), (24, 200), (200, 200)])
def test_blank_image_gives_no_text(model, size):
    blank_image = np.random.default_rng(0).normal(225, 4, size).astype(np.uint8)
    assert textsr.read(blank_image, model)[0].words == []


@needs_languages
@pytest.mark.parametrize("lang", ["deu", "fra"])
def test_clearly_printed_foreign_letters_are_kept(lang):
    assert textsr.read(render_text_image("Größe über Bäume", 14), lang=lang)[0].text == "Größe über Bäume"


@pytest.mark.parametrize(
    ("font_size_px", "model", "network"), [(11, "fast", "off"), (60, "fast", "on"), (11, "default", "on")]
)
def test_network_option_overrides_routing(font_size_px, model, network):
    (page,) = textsr.read(Image.fromarray(render_text_image(font_size_px=font_size_px)), model, network=network)
    assert page.text == SENTENCE
    assert page.steps["network"] == (network == "on")


@pytest.mark.parametrize("engine", ["tesserocr", "rapidocr"])
def test_engine_option_selects_one_engine(engine):
    (page,) = textsr.read(render_text_image(), engine=engine)
    assert page.text == SENTENCE
    assert set(page.steps["engines"]) == {engine}


@pytest.mark.parametrize("options", [{"layout": "column"}, {"lang": "zzz"}, {"engine": "rapidocr", "lang": "ara"}])
def test_invalid_option_is_rejected(options):
    with pytest.raises(TextsrError):
        textsr.read(render_text_image(), **options)


def test_failing_secondary_engine_leaves_the_primary_text(caplog):
    bundle = ReaderBundle.from_engine("rapidocr").add_branch(ReaderBundle.from_engine(FAILING_ENGINE), 1)
    page = Reader(bundle.edit_spec(fallback_threshold=1)).recognize_page(render_text_image())
    assert page.text == SENTENCE
    assert "the engine crashed" in caplog.text


def test_failing_primary_engine_raises():
    with pytest.raises(EngineError, match="the engine crashed"):
        Reader(ReaderBundle.from_engine(FAILING_ENGINE)).recognize_page(render_text_image())


def test_verbose_command_describes_the_steps(tmp_path):
    image_path = save_image(tmp_path / "café.png", render_text_image())
    result = run_textsr("read", image_path, "--model", "fast", "--engine", "tesserocr", "--verbose", "--format", "json")
    assert "café.png, page 1: line; network at 4x; " in result.stderr
    assert json.loads(result.stdout)["steps"]["scale"] == 4


def test_hocr_names_its_image(tmp_path):
    image_path = save_image(tmp_path / "café.png", render_text_image())
    hocr = ElementTree.fromstring(run_textsr("read", image_path, "--model", "fast", "--format", "hocr").stdout)
    assert f'image "{image_path}"' in next(div.get("title") for div in hocr.iter() if div.get("class") == "ocr_page")


def test_version_option_prints_the_version():
    assert run_textsr("--version").stdout == f"textsr {__version__}\n"


def test_right_to_left_text_is_in_logical_order():
    if "heb" not in list_installed_languages():
        pytest.skip("Tesseract's Hebrew data is not installed")
    text = "שלום לכל העולם"
    image = Image.new("L", (260, 50), 255)
    font = ImageFont.truetype(FONT_PATHS["DejaVuSans"], 28, layout_engine=ImageFont.Layout.BASIC)
    ImageDraw.Draw(image).text((12, 8), text[::-1], 0, font)
    assert textsr.read(image, lang="heb")[0].text == text


def test_recovered_line_is_inserted_in_reading_order():
    reader, texts = Reader(create_enhanced_reader("fast")), generate_prose(4, 3).splitlines()
    page = render_text_image("\n".join(texts), 14, border_em=2)
    first, second, third = reader.recognize_lines(page)
    quads = [box.quad for box in detect_boxes(page, get_shared_detector(1))]
    lines = recover_missed_lines([first, third], quads, lambda quad: second)
    assert [(line.text, line.row) for line in lines] == list(zip(texts, (1, 2, 3), strict=True))


@pytest.mark.parametrize(
    ("model", "lang", "expected_engines"),
    [
        ("default", "eng", ["rapidocr", "textsr"]),
        ("default", "jpn", ["rapidocr", "tesserocr"]),
        ("default", "deu+rus", ["textsr", "tesserocr"]),
        ("default", "heb", ["tesserocr"]),
        ("fast", "eng", ["textsr"]),
        ("fast", "ell", ["textsr"]),
        ("fast", "chi_sim", ["tesserocr"]),
    ],
)
def test_bundled_reader_has_the_engines_that_read_its_language(model, lang, expected_engines):
    assert [branch.engine for branch in load_bundled_reader(model, lang).spec.branches] == expected_engines


def test_network_option_gives_fast_its_own_enhancer():
    assert load_reader_bundle("fast", network="on").enhancer_bytes == create_enhanced_reader("fast").enhancer_bytes


@pytest.mark.parametrize("preprocessor", [ResizeSpec(stretch=1.25), ResizeSpec(scale=2, stretch=0.85, margin=8)])
def test_stretched_branch_gives_boxes_in_the_input_image(preprocessor):
    image = np.asarray(render_text_image("Seven barges left\nthe harbor at noon", 14, border_em=2))
    bundle = ReaderBundle.from_engine("textsr")
    expected, tokens = (
        [token for line in Reader(it).recognize_lines(image) for token in line.tokens]
        for it in (bundle, bundle.edit_primary_branch(preprocessor=preprocessor))
    )
    assert [token.text for token in tokens] == [token.text for token in expected]
    np.testing.assert_allclose([token.box for token in tokens], [token.box for token in expected], atol=4)


def test_engine_option_does_not_put_tesseract_after_a_stretched_view(tmp_path):
    primary = ReaderBundle.from_engine("textsr").enable_decoder()
    ensemble = primary.add_branch(primary.edit_primary_branch(preprocessor=ResizeSpec(stretch=1.25)), 1)
    (path := tmp_path / "ensemble.textsr").write_bytes(ensemble.to_bytes())
    (branch,) = load_reader_bundle(path, engine="tesserocr").spec.branches
    assert branch.enhancer_key
