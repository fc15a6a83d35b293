"""Run benchmarks, and print each result beside its baseline from the same run.

Recognition is timed in CPU seconds. Sections that time whole commands report wall time and need an idle machine.
"""

import argparse
import os
import pkgutil
import tempfile
from pathlib import Path

from harness import BenchmarkConfig

# Each section's function. Its module is imported on demand, so `step` runs on a GPU machine without Ray or Tesseract.
SYNTHETIC_SECTIONS = {
    "models": "inference:measure_enhancer_speed",
    "threads": "inference:measure_thread_scaling",
    "start_up": "inference:measure_startup_time",
    "batches": "inference:measure_batch_throughput",
    "interfaces": "interfaces:measure_interfaces",
    "huge_page": "inference:measure_huge_page",
    "step": "training:measure_training_step",
    "large_datasets": "training:measure_large_datasets",
    "long_files": "files:measure_long_files",
    "layout": "page_layout:measure_layout",
    "prior": "word_prior:measure_word_prior",
}
PUBLIC_DATA_SECTIONS = {
    "faithful": "training:measure_faithful_model",
    "core_time": "search:measure_core_utilization",
    "driver": "search:measure_driver_overhead",
    "samplers": "search:compare_samplers",
    "pairs": "fusion:measure_pair_fusion",
    "sets": "fusion:measure_set_fusion",
    "shipped": "accuracy:measure_bundled_readers",
    "scripts": "accuracy:measure_other_scripts",
    "enhanced": "accuracy:measure_bundled_enhancers",
    "sharp": "accuracy:measure_high_resolution_pages",
    "awkward": "accuracy:measure_hard_cases",
    "confidence": "confidence:measure_confidences",
    "pdf_order": "pdf_order:measure_pdf_word_order",
    "searched": "gains:measure_search_gains",
    "exported": "gains:measure_exported_models",
    "second_seed": "gains:measure_second_seed",
    "first_guess": "gains:compare_with_initial_params",
    "variants": "gains:measure_search_variants",
    "curves": "gains:measure_learning_curves",
}
SECTIONS_WITH_SPLIT = ("shipped", "scripts", "enhanced", "prior", "confidence", "pdf_order")


def parse_arguments() -> argparse.Namespace:
    """Parse and validate the command line. If it names no section, `sections` lists all that can run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        help=f"{', '.join(SYNTHETIC_SECTIONS)}; and with --data, {', '.join(PUBLIC_DATA_SECTIONS)}",
    )
    parser.add_argument("--data", type=Path, help="the directory of the public datasets; see docs/results.md")
    parser.add_argument("--keep", type=Path, help="a directory that caches predictions and workspaces between runs")
    parser.add_argument(
        "--suite", action="append", default=[], help="limit shipped, enhanced and searched to this suite; repeatable"
    )
    parser.add_argument(
        "--split",
        choices=("test", "validation"),
        default="test",
        help=f"the split for {', '.join(SECTIONS_WITH_SPLIT)} (default: test); make design choices on validation",
    )
    options = parser.parse_args()
    available_sections = [*SYNTHETIC_SECTIONS, *(PUBLIC_DATA_SECTIONS if options.data else ())]
    options.sections = options.sections or available_sections
    for section in options.sections:
        if section not in available_sections:
            parser.error(f"{section} {'needs --data' if section in PUBLIC_DATA_SECTIONS else 'is not a section'}")
        if options.split != "test" and section not in SECTIONS_WITH_SPLIT:
            parser.error(f"--split {options.split} applies only to {', '.join(SECTIONS_WITH_SPLIT)}, not {section}")
    return options


def main() -> None:
    options = parse_arguments()
    function_paths = SYNTHETIC_SECTIONS | PUBLIC_DATA_SECTIONS
    with tempfile.TemporaryDirectory() as directory_name:
        os.environ["XDG_CACHE_HOME"] = directory_name
        directory = Path(directory_name)
        config = BenchmarkConfig(directory, options.keep or directory, options.data, options.suite, options.split)
        config.cache_directory.mkdir(parents=True, exist_ok=True)
        for section in options.sections:
            print(f"== {section}", flush=True)
            pkgutil.resolve_name(function_paths[section])(config)


if __name__ == "__main__":
    main()
