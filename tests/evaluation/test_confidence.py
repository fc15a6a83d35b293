"""Word confidences as probabilities: labeling words, fitting the model, and storing it in a reader."""

import numpy as np
import pytest
from support import generate_prose, render_text_image

from textsr.decoding.confidence import predict_confidences
from textsr.evaluation.confidence import (
    LabeledWord,
    calibrate_reader,
    compute_calibration_error,
    fit_coefficients,
    label_words,
    mark_correct_words,
)
from textsr.reader.loading import load_reader_bundle
from textsr.reader.reader import Reader


def test_a_reference_word_confirms_one_word_in_any_order():
    flags = mark_correct_words(
        ["Sum", "the", "cot", "the", "--", "first"], "first sum the cat", lambda text: text.lower().strip("-")
    )
    assert flags == [True, True, False, False, None, True]


@pytest.mark.parametrize("seed", range(4))
def test_fit_is_calibrated_on_new_words_from_any_start(seed):
    random = np.random.default_rng(seed)
    features = [{"intercept": 1, "log_odds": value} for value in random.uniform(-4, 9, 8000).tolist()]
    is_correct = random.random(8000) < predict_confidences(features, {"intercept": -1, "log_odds": 0.5})
    initial = dict(zip(features[0], random.uniform(-4, 4, 2).tolist(), strict=True))
    coefficients = fit_coefficients(list(map(LabeledWord, features[:4000], is_correct)), initial)
    assert compute_calibration_error(predict_confidences(features[4000:], coefficients), is_correct[4000:]) < 0.03


@pytest.mark.parametrize("model", ["default", "fast"])
def test_calibration_changes_only_the_confidences_and_survives_saving(model, tmp_path):
    text = generate_prose(1, line_count=4)
    image, bundle = render_text_image(text, 12, border_em=2), load_reader_bundle(model)
    half_of_text = " ".join(text.split()[::2])
    calibrated = calibrate_reader(
        bundle, 20 * label_words(bundle, Reader(bundle).run_branches(image), half_of_text, str)
    )
    path = tmp_path / "calibrated.textsr"
    path.write_bytes(calibrated.to_bytes())

    before, after = (Reader(it).recognize_page(image) for it in (bundle, load_reader_bundle(path)))
    assert (calibrated.key, after.text) == (bundle.key, before.text)
    assert np.mean([word.confidence for word in before.words]) > 85
    assert np.mean([word.confidence for word in after.words]) == pytest.approx(50, abs=8)
    assert load_reader_bundle(path, page_mode=6).spec.confidence_coefficients is None
