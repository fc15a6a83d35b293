import numpy as np
import pytest
from support import generate_prose, render_text_image

from textsr.data.line_extraction import TrainingLine
from textsr.imaging.transforms import blur_image
from textsr.training.fusion_surrogate import optimize_fusion_weights


def test_surrogate_selects_one_of_two_conflicting_members(english):
    """The unshifted and the shifted member are equally legible, but their average shows every character twice."""
    texts = [generate_prose(seed, words_per_line=2) for seed in range(4)]
    images = [render_text_image(text, 22) for text in texts]
    lines = [TrainingLine.from_line_image(image, text) for image, text in zip(images, texts, strict=True)]
    member_outputs = [(blur_image(image, 3), image, np.roll(image, 7, 1)) for image in images]
    weights = optimize_fusion_weights(lines, member_outputs, 3, english)
    assert min(weights[1:]) < 0.1
    assert max(weights[1:]) > 0.4
    assert sum(weights) == pytest.approx(1)
