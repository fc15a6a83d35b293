"""`textsr.read`, `textsr.load` and the description of their results."""

import inspect
from dataclasses import fields
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image
from support import SENTENCE, render_text_image, save_image

import textsr
from textsr.errors import TextsrError
from textsr.imaging.image_io import read_text_layer
from textsr.reader.results import Block, PageText, TextLine, Word, describe_steps


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"source": b"PNG"}, "source must be a path, a uint8 array or a PIL image, not bytes"),
        ({"source": np.zeros((8, 8))}, "uint8"),
        ({"source": "missing.png"}, "missing.png"),
        ({"model": ["fast"]}, "model must be a name or a path, not list"),
        ({"layout": "word"}, "layout must be one of 'auto', 'line', 'page', not 'word'"),
        ({"scale": 3}, "scale must be one of 'auto', 2, 4, not 3"),
        ({"network": True}, "network must be one of"),
        ({"lang": "en-US"}, "lang must be language codes"),
        ({"lang": ["eng"]}, "lang must be a string"),
        ({"lang": "nonexistent"}, "nonexistent"),
        ({"engine": "magic"}, "Unknown engine"),
        ({"page_mode": 99}, "page_mode"),
        ({"format": "alto"}, "format needs out"),
        ({"format": [], "out": "unused"}, "format must be one or more of"),
        ({"workers": 0}, "workers must be at least 1"),
        ({"segmentation": "missing"}, "The segmentation missing does not exist"),
        ({"words": 5}, "words must be a path"),
        ({"words": [5]}, "Each item of words must be a string"),
        ({"words": "missing.txt"}, "missing.txt"),
    ],
)
def test_read_rejects_invalid_parameter(options, expected_message):
    with pytest.raises(TextsrError, match=expected_message):
        textsr.read(**{"source": render_text_image()} | options)


@pytest.mark.parametrize(("model", "expected_message"), [(2, "model must be"), ("missing.onnx", "missing.onnx")])
def test_load_rejects_invalid_model(model, expected_message):
    with pytest.raises(TextsrError, match=expected_message):
        textsr.load(model)


@pytest.mark.parametrize(
    "create_words", [lambda: "none", lambda: ["Invoice"], lambda: iter(["Invoice"])], ids=["none", "list", "iterator"]
)
def test_read_accepts_words(create_words):
    assert textsr.read(render_text_image(), words=create_words())[0].text == SENTENCE


@pytest.mark.parametrize("function", [textsr.read, textsr.load])
def test_docstring_describes_every_parameter(function):
    assert [name for name in inspect.signature(function).parameters if f" {name}: " not in function.__doc__] == []


@pytest.mark.parametrize("result_class", [Word, TextLine, Block, PageText])
def test_docstring_describes_every_field(result_class):
    assert [field.name for field in fields(result_class) if f" {field.name}: " not in result_class.__doc__] == []


@pytest.mark.parametrize(
    ("engines", "expected_suffix"),
    [
        (["rapidocr"], ""),
        (["rapidocr", "tesserocr"], "; 2 read again by tesserocr, and 1 changed"),
        (["rapidocr", "rapidocr"], "; 2 read again with different preprocessing, and 1 changed"),
    ],
)
def test_describe_steps_names_secondary_branches(engines, expected_suffix):
    steps = {"layout": "page", "network": False, "scale": 1, "turned": 0, "lines": 9, "read_again": 2, "changed": 1}
    expected = f"page; no upscaling; 9 lines read by rapidocr{expected_suffix}"
    assert describe_steps(steps | {"engines": engines}) == expected


def test_read_writes_files_for_an_in_memory_image(tmp_path):
    (page,) = textsr.read(render_text_image(), out=tmp_path, format="text,pdf", workers=1)
    assert (tmp_path / "image.txt").read_text() == f"{page.text}\n"
    assert read_text_layer(tmp_path / "image.pdf", 0) == SENTENCE


@pytest.mark.parametrize(("name", "is_opened"), [("a.gif", False), ("a.webp", False), ("a.tif", True)])
def test_frames_that_are_not_read_are_named(tmp_path, name, is_opened):
    pixels = render_text_image()
    path = save_image(tmp_path / name, pixels, save_all=True, append_images=[Image.fromarray(255 - pixels)])
    (page,) = textsr.read(Image.open(path) if is_opened else path)
    assert "Only the first frame" in page.warnings[0]


@pytest.mark.parametrize("font_name", ["DejaVuSans", "DejaVuSerif", "STIXGeneral"])
def test_word_boxes_do_not_touch(font_name):
    (page,) = textsr.read(
        render_text_image("members questioned of timber, cement and ill will", 9, font_name=font_name)
    )
    assert min(word.box[0] - previous.box[2] for previous, word in pairwise(page.words)) > 0
