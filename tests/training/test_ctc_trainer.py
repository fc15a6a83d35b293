import weakref

import pytest
import torch
from support import render_text_image

from textsr.data.line_extraction import TrainingLine
from textsr.errors import TextsrError
from textsr.reader.loading import BUNDLED_ENHANCERS
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle
from textsr.training.ctc_trainer import CtcTrainer
from textsr.training.device import disable_garbage_collection
from textsr.training.recognizers.protocol import get_recognizer_class
from textsr.training.settings import LineSettings, TrainingDuration

TEXTS = ["ax ox", "xa bx", "oxo ax", "box xa"]


def create_trainer(language_file, steps, initial_bundle=None, cache_directory=None, label="ҩ", **fields):
    """Return a trainer whose labels replace each "x" by `label`, by default a letter that no recognizer has."""
    settings = LineSettings(rendered=0, batch=8, **fields)
    enhancer = BUNDLED_ENHANCERS["fast"].read_bytes() if settings.engine == "tesserocr" else None
    lines = [TrainingLine.from_line_image(render_text_image(text, 10), text.replace("x", label)) for text in TEXTS]
    return CtcTrainer(
        settings,
        TrainingDuration(steps=steps),
        initial_bundle or ReaderBundle.from_engine(settings.engine, enhancer),
        lines,
        [],
        device=torch.device("cpu"),
        language_file=language_file,
        cache_directory=cache_directory,
    )


def train_bundle(language_file, steps, **options):
    trainer = create_trainer(language_file, steps, **options)
    trainer.train_until(1)
    return trainer.export_bundle("test")


def read_line(bundle, text):
    reader = Reader(ReaderBundle.from_bytes(bundle.to_bytes(), "test"))
    return reader.recognize_page(render_text_image(text, 10), "line").text


@pytest.fixture(
    scope="module",
    params=[
        {"steps": 70, "engine": "rapidocr", "recogniser_rate": 0.03, "depth": 0.18},
        {"steps": 140, "engine": "tesserocr", "recogniser_rate": 0.01},
        {"steps": 40, "engine": "textsr", "recogniser_rate": 0.01, "depth": 0.1, "averaging": 0.1},
    ],
    ids=["rapidocr", "tesseract", "textsr"],
)
def tuned_bundle(request, english):
    return train_bundle(english, **request.param)


def test_recognizer_learns_a_new_character(tuned_bundle):
    assert read_line(tuned_bundle, "box ax") == "boҩ aҩ"


def test_tuned_recognizer_keeps_its_weights_and_gets_further_classes(english, tuned_bundle):
    """Every label has the further character, so the trainer would raise an error without a class for it."""
    fields = {"engine": tuned_bundle.spec.primary_branch.engine, "recogniser_rate": 1e-6, "depth": 0.1}
    bundle = train_bundle(english, 1, initial_bundle=tuned_bundle, label="ҏ", **fields)
    assert read_line(bundle, "box ax") == "boҩ aҩ"


def test_average_of_equal_weights_reads_the_same_text(tuned_bundle):
    branch = tuned_bundle.spec.primary_branch
    ((weights_key, artifact_key),) = branch.fine_tuned_keys.items()
    average = get_recognizer_class(branch.engine).average_weights([tuned_bundle.artifacts[artifact_key]] * 2)
    if branch.engine == "tesserocr":
        assert average is None
    else:
        assert read_line(ReaderBundle.from_engine(branch.engine, None, {weights_key: average}), "box ax") == "boҩ aҩ"


class TestJointTraining:
    @pytest.fixture(scope="class")
    @classmethod
    def joint_run(cls, english):
        trainer = create_trainer(english, 16, engine="tesserocr", recogniser_rate=3e-3, enhancer_rate=2e-4)
        initial_state = trainer.state_dict()
        return trainer, initial_state, [trainer.train_until(progress) for progress in (0.25, 0.75, 1)]

    @pytest.mark.parametrize("prefix", ["enhancer/", "recogniser/"])
    def test_component_weights_change(self, joint_run, prefix):
        trainer, initial_state, _ = joint_run
        final_state = trainer.state_dict()
        keys = [key for key in initial_state if key.startswith(prefix)]
        assert any(not torch.equal(initial_state[key], final_state[key]) for key in keys)

    def test_loss_decreases(self, joint_run):
        *_, losses = joint_run
        assert losses[-1] < 0.7 * losses[0]

    def test_bundle_contains_the_language_file(self, joint_run):
        trainer, *_ = joint_run
        assert trainer.export_bundle("test").spec.primary_branch.fine_tuned_keys.keys() == {"eng"}


def test_enhancer_trains_through_the_frozen_textsr_recognizer():
    initial_bundle = ReaderBundle.from_engine("textsr", BUNDLED_ENHANCERS["fast"].read_bytes())
    trainer = create_trainer(None, 2, initial_bundle, label="k", engine="textsr", enhancer_rate=1e-4, anchor=0)
    initial_state = trainer.state_dict()
    trainer.train_until(1)
    final_state = trainer.state_dict()
    changed_keys = [key for key, value in initial_state.items() if not torch.equal(value, final_state[key])]
    assert {key.partition("/")[0] for key in changed_keys} == {"enhancer", "clock"}
    assert not trainer.export_bundle("test").spec.primary_branch.fine_tuned_keys


@pytest.mark.parametrize(
    "fields",
    [{"engine": "tesserocr", "replays": 2}, {"engine": "textsr", "depth": 0.1, "averaging": 0.5}],
    ids=["tesseract", "textsr"],
)
def test_resumed_run_equals_uninterrupted_run(english, fields):
    interrupted, resumed = (create_trainer(english, 4, recogniser_rate=1e-3, **fields) for _ in range(2))
    interrupted.train_until(0.5)
    interrupted.export_bundle("test")  # must leave the training state unchanged
    resumed.load_state_dict(interrupted.state_dict())
    resumed.train_until(1)
    assert resumed.export_bundle("test").key == train_bundle(english, 4, recogniser_rate=1e-3, **fields).key


class TestFeatureCache:
    @pytest.fixture
    def count_cached_batches(self, tmp_path):
        def train_and_count(**changes):
            fields = {"engine": "textsr", "depth": 0.1, "recogniser_rate": 1e-3} | changes
            create_trainer(None, 1, cache_directory=tmp_path, **fields).train_until(1)
            return len(list(tmp_path.iterdir()))

        return train_and_count

    def test_only_trainers_with_equal_batches_share_entries(self, count_cached_batches):
        changes = [{}, {"recogniser_rate": 2e-3}, {"augmentation": 1}, {"depth": 0.2}, {"label": "k"}]
        assert [count_cached_batches(**it) for it in changes] == [1, 1, 2, 3, 4]

    def test_cached_and_truncated_entries_change_no_result(self, tmp_path):
        options = {"engine": "textsr", "depth": 0.1, "recogniser_rate": 1e-3, "cache_directory": tmp_path}
        expected_key = train_bundle(None, 2, **options).key
        truncated_path, intact_path = sorted(tmp_path.iterdir())
        truncated_path.write_bytes(truncated_path.read_bytes()[:-1])
        inode = intact_path.stat().st_ino
        assert train_bundle(None, 2, **options).key == expected_key
        assert intact_path.stat().st_ino == inode  # a cache miss would have replaced the file


def test_closed_trainer_is_freed_without_the_garbage_collector(english):
    with disable_garbage_collection():
        trainer = create_trainer(english, 2, engine="tesserocr", recogniser_rate=1e-3, replays=2, averaging=0.1)
        trainer.train_until(1)
        trainer.close()
        references = weakref.ref(trainer), weakref.ref(next(trainer._recognizer.module.parameters()))
        del trainer
        assert [reference() is None for reference in references] == [True, True]


def test_engine_without_a_trainable_recognizer_is_rejected(english):
    with pytest.raises(TextsrError, match="'pytesseract' has no trainable recognizer"):
        create_trainer(english, 1, engine="pytesseract", recogniser_rate=1e-3)


def test_enhancer_rate_requires_an_enhancer(english):
    with pytest.raises(TextsrError, match="has no enhancer to train"):
        create_trainer(english, 1, engine="rapidocr", enhancer_rate=1e-4)
