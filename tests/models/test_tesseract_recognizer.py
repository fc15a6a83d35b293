"""Tesseract's recognizer in PyTorch, and writing its weights back into a language file."""

import struct
from functools import cache
from random import Random

import numpy as np
import pytest
import torch
from support import generate_prose, recognize_text, render_text_image

from textsr.errors import TextsrError
from textsr.evaluation.metrics import Score
from textsr.imaging.transforms import rescale_image
from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.ocr.pool import EnginePool
from textsr.ocr.settings import OcrSettings
from textsr.ocr.tesseract import traineddata
from textsr.ocr.tesseract.languages import list_installed_languages
from textsr.ocr.tesseract.traineddata import add_characters, replace_weight_matrices

SAMPLE_TEXTS = {"eng": "Quick, 42 foxes!", "fra": "le garçon a mangé où", "deu": "Größe über Bäume"}


@cache
def load_recognizer(language_file):
    """Return the module, and the character of each class that is not part of a multi-class code."""
    codes_by_character = traineddata.parse_lstm_model(language_file).codes
    characters = {codes[0]: character for character, codes in reversed(codes_by_character.items()) if len(codes) == 1}
    return TesseractRecognizer(language_file), characters


def read_with_pytorch(language_file, text):
    """Render `text`, and recognize it by greedy CTC decoding."""
    recognizer, characters = load_recognizer(language_file)
    image = render_text_image(text, 32, border_em=0.12)
    line = torch.from_numpy(rescale_image(image, recognizer.height / len(image)) / np.float32(127.5) - 1)
    class_indices = recognizer(line[None])[0].argmax(-1).unique_consecutive().tolist()
    return "".join(characters.get(index, "") for index in class_indices if index != recognizer.blank_index).strip()


def read_with_tesseract(language_file, text):
    (line,) = EnginePool(OcrSettings(), {"eng": language_file}).recognize_lines(render_text_image(text, 32), "line")
    return line.text


def swap_classes(language_file, characters):
    """Return `language_file` with the classifier rows of the two `characters` exchanged."""
    recognizer = TesseractRecognizer(language_file)
    *matrices, classifier = recognizer.get_weight_matrices()
    rows = [recognizer.encode_text(character)[0] for character in characters]
    classifier[rows] = classifier[rows[::-1]]
    return replace_weight_matrices(language_file, [*matrices, classifier])


def convert_to_float_file(language_file):
    """Return the same model with float64 matrices, the format of the `tessdata_best` files."""
    matrices = [
        (start, end, matrix)
        for layer in traineddata.parse_lstm_model(language_file).network.iter_layers()
        for (start, end), matrix in zip(layer.spans, layer.matrices, strict=True)
    ]
    (component_count,) = struct.unpack_from("<i", language_file)
    offsets = struct.unpack_from(f"<{component_count}q", language_file, 4)
    network_offset, converted = offsets[traineddata.NETWORK_INDEX], bytearray(language_file)
    offset = network_offset + matrices[-1][1]
    offset += 4 + 4 * struct.unpack_from("<i", language_file, offset)[0]  # skips the root layer's learning rates
    converted[offset + 4 + struct.unpack_from("<i", language_file, offset)[0]] &= ~1  # clears the int8 mode flag
    for start, end, matrix in reversed(matrices):
        converted[network_offset + start : network_offset + end] = (
            struct.pack("<Biid", 128, *matrix.shape, 0) + matrix.astype("<f8").tobytes()
        )
    added_size = len(converted) - len(language_file)
    new_offsets = [offset + added_size if offset > network_offset else offset for offset in offsets]
    struct.pack_into(f"<{component_count}q", converted, 4, *new_offsets)
    return bytes(converted)


@pytest.fixture(scope="module", params=SAMPLE_TEXTS)
def lang(request):
    if request.param not in list_installed_languages():
        pytest.skip(f"Tesseract's '{request.param}' data is not installed")
    return request.param


@pytest.fixture(scope="module")
def language_file(lang):
    return list_installed_languages()[lang].read_bytes()


@pytest.fixture(scope="module")
def tesseract_predictions(lang):
    texts = [SAMPLE_TEXTS[lang], *(generate_prose(seed) for seed in range(8))]
    return {text: recognize_text(render_text_image(text, 32), lang=lang) for text in texts}


@pytest.fixture(scope="module", params=["int8", "float64"])
def english_variant(request, english):
    return english if request.param == "int8" else convert_to_float_file(english)


def test_module_agrees_with_tesseract(language_file, tesseract_predictions):
    predictions = [read_with_pytorch(language_file, text) for text in tesseract_predictions]
    assert Score.from_texts(predictions, list(tesseract_predictions.values()), "line").cer < 2


def test_module_reads_language_specific_characters(lang, language_file):
    assert read_with_pytorch(language_file, SAMPLE_TEXTS[lang]) == SAMPLE_TEXTS[lang]


def test_encode_text_returns_none_for_an_unknown_character(language_file):
    assert TesseractRecognizer(language_file).encode_text("漢") is None


def test_alphabet_contains_every_predicted_character(language_file, tesseract_predictions):
    assert set("".join(tesseract_predictions.values())) <= set(traineddata.read_alphabet(language_file))


@pytest.mark.parametrize("read_text", [read_with_tesseract, read_with_pytorch])
def test_both_weight_formats_are_readable(english_variant, read_text):
    assert read_text(english_variant, SAMPLE_TEXTS["eng"]) == SAMPLE_TEXTS["eng"]


def test_tesseract_uses_replaced_weight_matrices(english_variant):
    assert read_with_tesseract(swap_classes(english_variant, "42"), "Quick, 42 foxes!") == "Quick, 24 foxes!"


def test_add_characters_preserves_existing_predictions(english):
    assert read_with_tesseract(add_characters(english, "aŧ"), "42 foxes") == "42 foxes"


def test_tesseract_can_output_an_added_character(english):
    assert read_with_tesseract(swap_classes(add_characters(english, "aŧ"), "ŧx"), "42 foxes") == "42 foŧes"


def test_corrupted_language_file_raises_only_textsr_error(english):
    rng = Random(0)
    (network_offset,) = struct.unpack_from("<q", english, 4 + 8 * traineddata.NETWORK_INDEX)
    error_count = 0
    for _ in range(60):
        corrupted = bytearray(english)
        corrupted[rng.choice([rng.randrange(200), network_offset + rng.randrange(400)])] = rng.randrange(256)
        try:
            traineddata.parse_lstm_model(bytes(corrupted))
        except TextsrError:
            error_count += 1
    assert error_count > 10


@pytest.mark.parametrize("length", [0, 100, 20_000])
def test_truncated_language_file_is_rejected(english, length):
    with pytest.raises(TextsrError, match="cannot be trained"):
        TesseractRecognizer(english[:length])
