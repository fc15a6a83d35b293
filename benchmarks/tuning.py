"""Error rates of the trainable recognizers on whole pages, after the same CPU time of fine-tuning on one core.

Each recognizer trains with the settings of its first trial in a search, on the same lines of the training split.
With --enhancer it is frozen instead, and its loss trains the `fast` enhancer in front of it.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
from harness import BenchmarkConfig
from optuna.trial import FixedTrial
from suites import SUITES, SuiteEvaluator, format_error_rates

from textsr.data.dataset import Dataset
from textsr.data.importer import build_dataset
from textsr.data.line_extraction import LineLabels, TrainingLine, UnreliableLabelFields, label_lines
from textsr.data.synthetic.datasets import render_lines
from textsr.evaluation.evaluator import EvaluationTarget, is_single_case
from textsr.ocr.settings import RAPIDOCR_ENGINE, TEXTSR_ENGINE
from textsr.reader.loading import create_enhanced_reader
from textsr.reader.reader import Reader
from textsr.reader.spec import ReaderBundle
from textsr.studies.search_space import ENHANCER_BATCH_WIDTH, ENHANCER_INITIAL_PARAMS
from textsr.studies.settings import SpaceSettings
from textsr.training.ctc_trainer import CtcTrainer
from textsr.training.recognizers.protocol import get_recognizer_class
from textsr.training.settings import LineSettings, TrainingDuration
from textsr.utils.files import write_atomically

_SYNTHETIC_LINE_COUNT = 200


def create_pretrained_reader(engine: str, lang: str) -> ReaderBundle:
    return ReaderBundle.from_engine(engine).edit_spec(lang=lang).enable_decoder()


def load_training_lines(config: BenchmarkConfig, evaluator: SuiteEvaluator) -> list[TrainingLine]:
    """Return the lines of the suite's training split. Their boxes and labels are cached."""
    dataset_path = config.cache_directory / f"{evaluator.name}-train.parquet"
    if not dataset_path.exists():
        build_dataset(evaluator.source_path, dataset_path, evaluator.suite.data_settings, ["train"])
    samples, layout = list(Dataset(dataset_path).iter_samples("train", with_text=True)), evaluator.context.layout
    labels_path = dataset_path.with_suffix(".jsonl")
    if not labels_path.exists():
        reader = Reader(create_pretrained_reader(TEXTSR_ENGINE, evaluator.suite.lang))
        unreliable_fields = UnreliableLabelFields(case=is_single_case(sample.text for sample in samples))
        rows = [label_lines(sample, layout, reader, unreliable_fields).model_dump_json() for sample in samples]
        write_atomically(labels_path, "\n".join(rows))
    labels = map(LineLabels.model_validate_json, labels_path.read_bytes().splitlines())
    return [line for sample, it in zip(samples, labels, strict=True) for line in it.crop_lines(sample, layout)]


def get_initial_settings(engine: str, seed: int) -> LineSettings:
    """Return the settings of the first trial of `engine`."""
    recognizer_class = get_recognizer_class(engine)
    kind = recognizer_class.trial_kinds[0]
    params = recognizer_class.get_initial_params(kind, None)
    fields = recognizer_class.suggest_params(FixedTrial(params), kind, SpaceSettings().model_dump())
    return LineSettings(engine=engine, augmentation=params["augmentation"], seed=seed, **fields)


def get_enhancer_settings(engine: str, seed: int) -> LineSettings:
    """Return the settings of the first trial that trains an enhancer through `engine`."""
    rate, anchor = ENHANCER_INITIAL_PARAMS["tuning_rate"], ENHANCER_INITIAL_PARAMS["anchor"]
    return LineSettings(engine=engine, enhancer_rate=rate, anchor=anchor, batch=ENHANCER_BATCH_WIDTH, seed=seed)


def measure_tuning(
    config: BenchmarkConfig, suite_name: str, engines: list[str], seconds: float, seed: int, trains_enhancer: bool
) -> None:
    """Print the error rates of each of `engines` with the word prior, before and after `seconds` of CPU time."""
    evaluator = SuiteEvaluator(config, suite_name)
    lines = load_training_lines(config, evaluator)
    synthetic_lines = [
        TrainingLine.from_line_image(sample.lr_image, sample.text or "")
        for sample in render_lines("train", _SYNTHETIC_LINE_COUNT, 2, seed=0)
    ]
    print(f"{suite_name}: {len(lines)} training lines, {len(evaluator.samples)} {config.split} images", flush=True)
    for engine in engines:
        pretrained = create_pretrained_reader(engine, evaluator.suite.lang)
        if trains_enhancer:
            pretrained = pretrained.replace_branches(create_enhanced_reader("fast", engine=engine))
        trainer = CtcTrainer(
            (get_enhancer_settings if trains_enhancer else get_initial_settings)(engine, seed),
            TrainingDuration(seconds=seconds),
            pretrained,
            lines,
            synthetic_lines,
            device=torch.device("cpu"),
            language_file=None,
        )
        trainer.clock = time.process_time
        trainer.train_until(1)
        bundles = {"pretrained": pretrained, f"tuned for {trainer.step} steps": trainer.export_bundle(engine)}
        for label, bundle in bundles.items():
            error_rates, cpu_seconds = evaluator.evaluate_target(EvaluationTarget(bundle))
            print(f"{engine}, {label}: {format_error_rates(error_rates)}, read in {cpu_seconds:.1f} CPU s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory of the public datasets")
    parser.add_argument("--keep", type=Path, help="a directory that caches datasets, lines and predictions")
    parser.add_argument("--suite", choices=[name for name in SUITES if name != "office"], default="typewritten-deu")
    parser.add_argument("--split", choices=("test", "validation"), default="test", help="the split to score")
    parser.add_argument("--engine", action="append", choices=(TEXTSR_ENGINE, RAPIDOCR_ENGINE), help="repeatable")
    parser.add_argument("--seconds", type=float, default=200, help="CPU seconds of training (default: 200)")
    parser.add_argument("--enhancer", action="store_true", help="train an enhancer through the frozen recognizer")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        config = BenchmarkConfig(directory, options.keep or directory, options.data, [options.suite], options.split)
        config.cache_directory.mkdir(parents=True, exist_ok=True)
        engines = options.engine or [TEXTSR_ENGINE, RAPIDOCR_ENGINE]
        measure_tuning(config, options.suite, engines, options.seconds, options.seed, options.enhancer)


if __name__ == "__main__":
    main()
