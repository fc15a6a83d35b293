import os
import secrets

import pytest
import torch
from hypothesis import settings

from textsr.data.dataset import DatasetInfo, write_dataset
from textsr.data.synthetic.datasets import render_lines
from textsr.ocr.tesseract.languages import find_language_files

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    torch.set_num_threads(1)  # its idle threads busy-wait, which would slow the other pytest worker
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)  # Ray caches the first token that a process reads
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        os.environ.pop(name, None)


@pytest.fixture(scope="session")
def english():
    return find_language_files("eng")["eng"].read_bytes()


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    counts = {"train": 12, "validation": 10, "test": 10}
    samples = (sample for split, count in counts.items() for sample in render_lines(split, count, 2, seed=1))
    info = DatasetInfo(source="tiny", layout="line", scale=2, max_scored_samples=1000)
    return write_dataset(tmp_path_factory.mktemp("data") / "tiny.parquet", samples, info).path
