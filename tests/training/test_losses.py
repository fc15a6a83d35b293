import numpy as np
import pytest
import torch
from scipy import ndimage
from support import render_text_image

from textsr.data.synthetic.typesetting import TextSpan
from textsr.models.tesseract_recognizer import TesseractRecognizer
from textsr.training.batch import Batch, adjust_stroke_width, compute_edge_map
from textsr.training.losses import compute_pixel_loss, compute_recognizer_loss
from textsr.training.patch_batches import to_image_tensor
from textsr.training.polarity import estimate_contrast
from textsr.training.settings import LossSettings

LONG_TEXT = "a much longer line beside it"


def test_edge_map_matches_scipy_sobel():
    image = render_text_image()
    expected = np.hypot(*(ndimage.sobel(image.astype(float), axis) for axis in (0, 1))).clip(1, 255)
    expected[[0, -1]] = expected[:, [0, -1]] = 1
    assert np.allclose(255 * compute_edge_map(to_image_tensor(image, 1))[0, 0], expected, atol=1e-3)


@pytest.mark.parametrize(("weighting", "weight"), [("none", 1), ("sqrt", 0.5), ("linear", 0.25), ("square", 0.0625)])
def test_pixel_loss_applies_the_weighting_function(weighting, weight):
    image, edge_map = torch.ones(1, 1, 1, 2), torch.tensor([[[[0.25, 0]]]])
    batch = Batch(image, torch.zeros_like(image), edge_map)
    assert compute_pixel_loss(image, image, batch, LossSettings(weighting=weighting)) == weight / 2


def test_stroke_width_adjustment_is_monotonic():
    image = to_image_tensor(render_text_image(font_size_px=30), 1)
    assert adjust_stroke_width(image, 0.5).mean() < image.mean() < adjust_stroke_width(image, -0.5).mean()


def test_estimate_contrast_detects_the_polarity_of_each_line():
    dark_on_light = to_image_tensor(render_text_image(font_size_px=30), 1).flatten()
    contrast = estimate_contrast(torch.stack([dark_on_light, 1 - dark_on_light]), 0.03, 0.97)
    assert contrast.is_dark_on_light.tolist() == [True, False]


@pytest.fixture(scope="module")
def recognizer(english):
    return TesseractRecognizer(english)


def create_text_batch(label, is_inverted=False):
    """Return a batch of the word "harbour", labeled `label`, and a longer line that forces it to be padded."""
    images, text_spans = torch.ones(2, 1, 60, 500), []
    for index, (text, line_label) in enumerate([("harbour", label), (LONG_TEXT, LONG_TEXT)]):
        line = render_text_image(text, 30, border_em=0)
        height, width = line.shape
        images[index, 0, 10 : 10 + height, 10 : 10 + width] = torch.from_numpy(line / 255)
        text_spans.append((index, TextSpan(line_label, 10, 10, 10 + width, 10 + height)))
    if is_inverted:
        images = 1 - images
    return Batch(images, images, images, text_spans)


@pytest.mark.parametrize(("is_clean", "is_inverted"), [(True, False), (False, False), (False, True)])
def test_recognizer_loss_is_low_only_for_the_correct_label(recognizer, is_clean, is_inverted):
    batches = [create_text_batch(label, is_inverted) for label in ("harbour", "harbaur")]
    correct_loss, wrong_loss = (compute_recognizer_loss(batch.target, batch, recognizer, is_clean) for batch in batches)
    assert correct_loss < 0.05 < wrong_loss


def test_recognizer_loss_has_a_gradient(recognizer):
    batch = create_text_batch("harbour")
    images = batch.target.clone().requires_grad_()
    compute_recognizer_loss(images, batch, recognizer, is_clean=True).backward()
    assert images.grad[0].abs().sum() > 0
