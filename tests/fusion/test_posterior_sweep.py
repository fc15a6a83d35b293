"""The sweep of weights over posteriors, and the cache of posteriors, against the reader that users run."""

from dataclasses import replace

import numpy as np
import pytest
from support import generate_prose, render_text_image

from textsr.data.dataset import Sample
from textsr.evaluation.evaluator import EvaluationContext, EvaluationTarget
from textsr.evaluation.metrics import count_character_errors
from textsr.fusion.posterior_sweep import (
    ErrorTable,
    ImageScores,
    SegmentScores,
    create_initial_weights,
    score_image,
    search_combinations,
)
from textsr.imaging.transforms import encode_png
from textsr.ocr.settings import OcrSettings
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle, ResizeSpec
from textsr.studies.posterior_tasks import ReaderVariant, decode_variants
from textsr.studies.views import list_views
from textsr.workspace.posterior_cache import PosteriorCache, create_decoder, extract_branch
from textsr.workspace.trial_store import TrialStore

CONTEXT = EvaluationContext(OcrSettings(), "page")
TEXT = generate_prose(seed=3, line_count=5)
PRIMARY = ReaderBundle.from_engine("textsr").enable_decoder()
BUNDLE = (
    PRIMARY.add_branch(ReaderBundle.from_engine("rapidocr"), 1)
    .add_branch(PRIMARY.edit_primary_branch(preprocessor=ResizeSpec(scale=2)), 1)
    .add_branch(list_views()[0].apply_to(PRIMARY), 1)
)


@pytest.fixture(scope="module")
def page():
    """A page with enough noise that the recognizers disagree."""
    image = render_text_image(TEXT, 7, border_em=2)
    noisy_image = (0.6 * image + 60 + np.random.default_rng(0).normal(0, 19, image.shape)).clip(0, 255)
    return Sample("page", "page", "validation", encode_png(noisy_image.astype(np.uint8)), text=TEXT)


@pytest.fixture(scope="module")
def cache(tmp_path_factory, page):
    cache = PosteriorCache(TrialStore(tmp_path_factory.mktemp("store")))
    cache.read_branches(CONTEXT, extract_branch(BUNDLE, 1), [page])  # as a trial of that recognizer would
    cache.read_branches(CONTEXT, BUNDLE, [page])
    return cache


@pytest.fixture
def outputs(cache, page, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(Reader, "run_branches")  # everything must come from the cache
        return cache.read_branches(CONTEXT, BUNDLE, [page])[0]


@pytest.mark.parametrize(
    "variant",
    [ReaderVariant({0: 1}, 0), ReaderVariant({0: 0.3, 1: 0.5, 2: 0.2}, 1.4), ReaderVariant({0: 0.4, 3: 0.6})],
)
def test_cached_posteriors_decode_to_the_text_of_the_reader(outputs, page, variant):
    expected = CONTEXT.predict_sample(EvaluationTarget(variant.build_bundle(BUNDLE)), page).text
    assert decode_variants(BUNDLE, outputs, [variant]) == [expected]


def test_damaged_cache_file_is_read_again(tmp_path, page):
    cache = PosteriorCache(TrialStore(tmp_path))
    expected = [line.text for line in cache.read_branches(CONTEXT, PRIMARY, [page])[0].primary_lines]
    (path,) = tmp_path.rglob("*.npz")
    path.write_bytes(path.read_bytes()[:1000])
    assert [line.text for line in cache.read_branches(CONTEXT, PRIMARY, [page])[0].primary_lines] == expected


def test_table_estimates_the_errors_of_decoding(outputs):
    reference = CONTEXT.normalize_text(TEXT)
    outputs = replace(outputs, secondary_lines=[{1: lines[1]} for lines in outputs.secondary_lines])
    scores = score_image(
        outputs,
        2,
        create_decoder(BUNDLE).score_word,
        CONTEXT.normalize_text,
        lambda text, _: count_character_errors(text, reference),
    )
    table = ErrorTable([scores], 2)
    cases = [(weight, prior_weight) for weight in (1, 50, 99) for prior_weight in (0, 100)]
    texts = decode_variants(BUNDLE, outputs, [ReaderVariant({0: it, 1: 100 - it}, prior / 100) for it, prior in cases])
    expected = [count_character_errors(CONTEXT.normalize_text(text), reference) for text in texts]
    assert max(expected) - min(expected) > 4
    assert [table.count_errors((it, 100 - it), prior) for it, prior in cases] == pytest.approx(expected, abs=2)


def create_random_table(noise_levels, segment_count=3000, seed=0):
    """Return binary choices on which each source has independent noise, so the best weights are inverse variances."""
    rng = np.random.default_rng(seed)
    margins = 1 + rng.normal(size=(segment_count, len(noise_levels))) * noise_levels
    has_source = np.ones(len(noise_levels), bool)
    segments = [SegmentScores(np.array([it, 0 * it]), has_source, np.zeros(2), np.array([0, 1])) for it in margins]
    return ErrorTable([ImageScores(0, segments)], len(noise_levels))


def test_search_finds_the_best_set_and_omits_a_useless_source():
    result = search_combinations(create_random_table([1, 40, 1, 1.4]), ["textsr"] * 4)
    assert result.best.weights == pytest.approx((40, 0, 40, 20), abs=10)
    assert result.best.weights[1] == 0
    assert sum(result.best.weights) == 100
    assert list(result.pair.errors_by_weight) == list(range(100))
    assert result.best.error_count < result.pair.error_count < result.single.error_count


@pytest.mark.parametrize("seed", range(4))
def test_weights_from_few_segments_generalize(seed):
    noise_levels = [2] * 5
    result = search_combinations(create_random_table(noise_levels, 60, seed), ["textsr"] * 5)
    held_out_table = create_random_table(noise_levels, seed=100)
    min_error_count = held_out_table.count_errors([1] * 5, 100)
    assert held_out_table.count_errors(result.best.weights, 100) < 1.15 * min_error_count


def test_views_of_one_engine_share_their_initial_weight():
    assert create_initial_weights(["textsr", "rapidocr", *["textsr"] * 4], range(5)) == (19, 33, 16, 16, 16, 0)


def test_search_omits_sources_that_are_not_allowed():
    result = search_combinations(create_random_table([1, 1, 1]), ["textsr"] * 3, lambda weights: not weights[1])
    assert (result.best.weights[1], result.pair.weights[1], result.best.source_count) == (0, 0, 2)


def test_search_without_an_allowed_pair_returns_the_primary_source():
    result = search_combinations(create_random_table([1, 1]), ["textsr"] * 2, lambda weights: False)
    assert (result.pair, result.best.weights) == (None, (100, 0))
