"""Error rates of the bundled readers and enhancers, compared with RapidOCR alone and with Lanczos upscaling."""

from collections import Counter, defaultdict
from dataclasses import replace
from statistics import geometric_mean

from harness import BenchmarkConfig
from suites import SuiteEvaluator, SuiteResult, format_error_rates, iter_labeled_suites

import textsr
from textsr.data.sources.discovery import open_source
from textsr.evaluation.baselines import RAPIDOCR, create_resize_target
from textsr.evaluation.evaluator import EvaluationTarget
from textsr.evaluation.metrics import Score, count_word_errors
from textsr.imaging.image_io import read_page
from textsr.ocr.pool import EnginePool
from textsr.ocr.rapidocr.charsets import is_language_supported
from textsr.ocr.settings import TEXTSR_ENGINE, OcrSettings
from textsr.reader.loading import BUNDLED_ENHANCERS, load_reader_bundle
from textsr.reader.spec import ReaderBundle, ResizeSpec

_READERS = ("default", "fast")  # for the languages of these suites, `fast` is the engine `textsr` alone
_MAX_HARD_CASE_CER_PERCENT = {"default": 2, "fast": 5}  # by bundled reader
_TESSERACT_LANGUAGES = {"fraktur": "frk", "rendered-russian": "rus", "rendered-greek": "ell"}  # by suite


def format_results(results: dict[str, SuiteResult]) -> list[str]:
    return [
        f"{name}: {format_error_rates(result.error_rates)}, {result.cpu_seconds:.1f} CPU s"
        for name, result in results.items()
    ]


def measure_bundled_readers(config: BenchmarkConfig) -> None:
    """Print the error rates and CPU time of the bundled readers and of RapidOCR on each suite."""
    error_ratios, page_cpu_seconds = defaultdict(list), Counter()
    for evaluator in iter_labeled_suites(config):
        targets = {RAPIDOCR: evaluator.rapidocr_baseline}
        targets |= {name: EvaluationTarget(load_reader_bundle(name, lang=evaluator.suite.lang)) for name in _READERS}
        results = {name: evaluator.evaluate_target(target) for name, target in targets.items()}
        errors = {name: result.error_rates[evaluator.suite.metric_names[0]] for name, result in results.items()}
        for name in _READERS:
            error_ratios[name].append(errors[name] / errors[RAPIDOCR])
        if evaluator.context.layout == "page":
            page_cpu_seconds.update({name: result.cpu_seconds for name, result in results.items()})
        heading = f"{evaluator.name} ({len(evaluator.samples)} {config.split} images)"
        print(
            heading,
            *format_results(results),
            f"default's ratio {error_ratios['default'][-1]:.2f}",
            sep=" | ",
            flush=True,
        )
    for name, ratios in error_ratios.items():
        print(f"Errors of {name} relative to RapidOCR, geometric mean: {geometric_mean(ratios):.3f}")
    for name in _READERS if page_cpu_seconds else ():
        time_ratio = page_cpu_seconds[name] / page_cpu_seconds[RAPIDOCR]
        print(f"CPU time of {name} on pages relative to RapidOCR: {time_ratio:.3f}")


def measure_other_scripts(config: BenchmarkConfig) -> None:
    """Print the error rates on Fraktur, Russian and Greek, beside those of Tesseract's models after Lanczos 2x."""
    for name in config.suite_names or _TESSERACT_LANGUAGES:
        evaluator = SuiteEvaluator(config, name)
        lang, tesseract_lang = evaluator.suite.lang, _TESSERACT_LANGUAGES[name]
        tesseract = create_resize_target(evaluator.context, ResizeSpec(kernel="lanczos", scale=2))
        targets = {RAPIDOCR: evaluator.rapidocr_baseline} if is_language_supported(lang) else {}
        targets |= {
            f"Tesseract {tesseract_lang}": replace(tesseract, bundle=tesseract.bundle.edit_spec(lang=tesseract_lang)),
            "default": EvaluationTarget(load_reader_bundle(lang=lang)),
            TEXTSR_ENGINE: EvaluationTarget(load_reader_bundle(engine=TEXTSR_ENGINE, lang=lang)),
        }
        results = {label: evaluator.evaluate_target(target) for label, target in targets.items()}
        print(
            f"{name} ({len(evaluator.samples)} {config.split} images)", *format_results(results), sep=" | ", flush=True
        )


def measure_bundled_enhancers(config: BenchmarkConfig) -> None:
    """Print the error rates of pretrained Tesseract after each enhancer, and after Lanczos at the suite's scale."""
    for evaluator in iter_labeled_suites(config):
        context = evaluator.context
        if context.layout == "line":
            lanczos = ResizeSpec(kernel="lanczos", scale=3, margin=12)
        else:
            lanczos = ResizeSpec(kernel="lanczos", scale=2 if evaluator.name == "forms" else 4)
        targets = {"Lanczos": create_resize_target(context, lanczos)}
        for name, path in BUNDLED_ENHANCERS.items():
            bundle = ReaderBundle.from_engine(enhancer_bytes=path.read_bytes()).edit_spec(lang=evaluator.suite.lang)
            targets[name] = EvaluationTarget(bundle, context.layout)
        columns = [
            f"{name}: {format_error_rates(evaluator.evaluate_target(target).error_rates)}"
            for name, target in targets.items()
        ]
        print(evaluator.name, *columns, sep=" | ", flush=True)


def measure_high_resolution_pages(config: BenchmarkConfig) -> None:
    """Print the word errors of pretrained Tesseract on the full-resolution pages that any enhancer modifies."""
    engine = EnginePool(OcrSettings())
    enhancers = {name: textsr.load(name) for name in BUNDLED_ENHANCERS}
    for suite_name in ("books", "office"):
        modified_count, error_counts = 0, Counter()
        with open_source(config.data_directory / suite_name) as source:
            for item in source.items:
                original = read_page(item.image_path).pixels
                if all(enhancer.choose_route(original).skips_network for enhancer in enhancers.values()):
                    continue
                modified_count += 1
                images = {"original": original} | {name: enhancer(original) for name, enhancer in enhancers.items()}
                for name, image in images.items():
                    text = " ".join(line.text for line in engine.recognize_lines(image, "page"))
                    error_counts[name] += count_word_errors(text, item.text, "page")
            summary = f"{modified_count} of {len(source.items)} pages modified; word errors: {dict(error_counts)}"
        print(f"{suite_name}: {summary}", flush=True)


def measure_hard_cases(config: BenchmarkConfig) -> None:
    """Print the hard cases that each bundled reader fails. Each is NAME.png or NAME.LANG.png with a .gt.txt file."""
    for model_name, max_cer in _MAX_HARD_CASE_CER_PERCENT.items():
        cer_by_case = {}
        for path in sorted((config.data_directory / "awkward").glob("*.png")):
            (page,) = textsr.read(path, model_name, lang=path.with_suffix("").suffix[1:] or "eng")
            prediction = " ".join(page.text.split())
            reference = " ".join(path.with_suffix(".gt.txt").read_text("utf-8").split())
            cer_by_case[path.stem] = Score.from_texts([prediction], [reference], "page").cer
        failures = {name: round(cer, 1) for name, cer in cer_by_case.items() if cer > max_cer}
        pass_count = len(cer_by_case) - len(failures)
        print(f"{model_name}: {pass_count} of {len(cer_by_case)} within {max_cer} % CER; failures: {failures}")
