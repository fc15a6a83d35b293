"""Fixtures that extract the files of earlier releases from `tests/released/`.

- `format-1.tar.xz`, from commit 54f92b4: a dataset, and a German workspace that was killed in its third trial.
- `format-2.tar.xz`, from commit f9d0abf: rendered sources (`lines/`, `pages/`), a dataset, readers, a workspace that
  was interrupted in its third tuning trial, that commit's `search/` scripts, and the code blocks of its docs.
- `format-2.json`: the keys, digests and texts that commit f9d0abf computed from those files.

Never regenerate these files with newer code: a difference from them is a regression.
"""

import shutil
import tarfile

import pytest
from support import ROOT


def extract_archive(name, directory):
    with tarfile.open(ROOT / "tests" / "released" / name) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="session")
def format_1_directory(tmp_path_factory):
    """Return the extracted format-1 files, which tests share and must not modify."""
    return extract_archive("format-1.tar.xz", tmp_path_factory.mktemp("format-1"))


@pytest.fixture(scope="session")
def format_2_directory(tmp_path_factory):
    """Return the extracted format-2 files, which tests share and must not modify."""
    return extract_archive("format-2.tar.xz", tmp_path_factory.mktemp("format-2"))


@pytest.fixture
def format_2_copy(format_2_directory, tmp_path):
    return shutil.copytree(format_2_directory, tmp_path / "format-2")
