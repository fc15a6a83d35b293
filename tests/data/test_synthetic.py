"""Rendering and degrading synthetic text."""

import io
from itertools import islice
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image
from support import FONT_PATHS, recognize_text, render_text_image

from textsr.data.settings import RenderSettings
from textsr.data.synthetic.corpus import Corpus
from textsr.data.synthetic.degradation import SceneBatch, degrade_scenes
from textsr.data.synthetic.image_ops import compress_jpeg
from textsr.data.synthetic.layouts import SceneRenderer
from textsr.data.synthetic.typesetting import OVERSAMPLING_FACTOR, Plane
from textsr.evaluation.metrics import Score
from textsr.imaging.transforms import add_margin

SCENE_SIZES = {"page": (64, 128), "line": (20, 128)}


@pytest.fixture(scope="module")
def renderer():
    return SceneRenderer(RenderSettings())


def render_batch(renderer, layout, seed):
    render_scene = renderer.render_page if layout == "page" else renderer.render_line
    random = Random(seed)
    scenes = [render_scene(*SCENE_SIZES[layout], random) for _ in range(24)]
    return degrade_scenes(SceneBatch.from_scenes(scenes), torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("layout", SCENE_SIZES)
def test_batch_is_determined_by_its_seed(renderer, layout):
    assert torch.equal(render_batch(renderer, layout, 0).lr_images, render_batch(renderer, layout, 0).lr_images)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", SCENE_SIZES)
def test_batch_has_the_documented_shapes_and_range(renderer, layout, seed):
    batch = render_batch(renderer, layout, seed)
    hr_size = tuple(OVERSAMPLING_FACTOR * length for length in SCENE_SIZES[layout])
    values = torch.cat([images.flatten() for images in (batch.lr_images, batch.hr_images, batch.clean_images)])
    assert batch.lr_images.shape[2:] == SCENE_SIZES[layout]
    assert batch.hr_images.shape[2:] == hr_size
    assert batch.clean_images.shape[2:] == hr_size
    assert values.min() >= 0
    assert values.max() <= 1


def test_target_plane_shows_the_scene_text(renderer):
    random = Random(0)
    scenes = [scene for scene in (renderer.render_line(20, 128, random) for _ in range(40)) if scene.text]
    predictions = [recognize_text(add_margin(255 - scene.canvas.planes[Plane.TARGET], 8)) for scene in scenes]
    assert Score.from_texts(predictions, [scene.text for scene in scenes], "line").cer < 8


def test_renderer_uses_a_custom_font_and_corpus(tmp_path):
    (tmp_path / "corpus.txt").write_text("żółw " * 50, "utf-8")
    renderer = SceneRenderer(RenderSettings(fonts=(FONT_PATHS["DejaVuSerif"],), corpus=(tmp_path / "corpus.txt",)))
    assert "żółw" in " ".join(renderer.render_line(20, 128, Random(seed)).text for seed in range(5)).lower()


def test_default_corpus_does_not_depend_on_the_python_version():
    words = islice(Corpus().generate_words("prose", Random(0)), 6)
    assert " ".join(words) == "sharded tensor on transform from existing"


def test_compress_jpeg_matches_libjpeg():
    image = render_text_image()[:16, :128]
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", quality=40)
    expected = np.asarray(Image.open(buffer)).astype(float)
    images = torch.from_numpy(image / np.float32(255))[None, None]
    actual = 255 * compress_jpeg(images, torch.full((1, 1, 1, 1), 40.0)).clamp(0, 1)[0, 0].numpy()
    assert np.abs(actual - expected).mean() < 0.1 * np.abs(image - expected).mean()
