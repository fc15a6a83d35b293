"""textsr as pip installs it, in a new virtual environment outside the checkout."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest
from support import COMMAND_TIMEOUT_SECONDS, ROOT, SENTENCE, assert_trials_complete, render_text_image, save_image

pytestmark = pytest.mark.drill

PIP_COMMAND = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
OFFLINE_OPTIONS = ["--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, cwd):
    process = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, cwd=cwd, timeout=COMMAND_TIMEOUT_SECONDS
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def build_wheel(directory):
    """Build from a copy of the working tree, because setuptools writes into the source directory."""
    source_directory = directory / "source"
    shutil.copytree(ROOT / "textsr", source_directory / "textsr", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source_directory)
    run_command(*PIP_COMMAND, "wheel", *OFFLINE_OPTIONS, source_directory, cwd=directory)
    shutil.rmtree(source_directory)
    (wheel_path,) = directory.glob("*.whl")
    return wheel_path


def install_package(requirement, environment_directory):
    """Install `requirement` in a new environment that links to this one's dependencies. Return its site-packages."""
    venv.create(environment_directory, symlinks=True)
    (site_directory,) = environment_directory.glob("lib/python*/site-packages")
    # Python does not process the .pth files in the linked directory, so the editable checkout stays invisible.
    (site_directory / "dependencies.pth").write_text(f"{Path(np.__file__).parent.parent}\n")
    pip_command = [environment_directory / "bin" / "python", *PIP_COMMAND[1:]]
    options = [*OFFLINE_OPTIONS, "--ignore-installed", "--no-compile"]
    run_command(*pip_command, "install", *options, requirement, cwd=environment_directory)
    return site_directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_reads_and_searches(source, tiny_dataset, tmp_path, monkeypatch):
    """The git URL installs the last commit, without the changes in the working tree."""
    monkeypatch.delenv("PYTHONPATH", raising=False)
    requirement = build_wheel(tmp_path) if source == "wheel" else f"git+{ROOT.resolve().as_uri()}"
    site_directory = install_package(requirement, tmp_path / "venv")
    committed_names = run_command("git", "ls-tree", "-r", "--name-only", "HEAD", "textsr", cwd=ROOT).splitlines()
    assert [name for name in committed_names if (ROOT / name).exists() and not (site_directory / name).exists()] == []

    executable, image_path = tmp_path / "venv" / "bin" / "textsr", tmp_path / "line.png"
    save_image(image_path, render_text_image(font_size_px=14))
    assert run_command(executable, "read", image_path, cwd=tmp_path).strip() == SENTENCE
    (tmp_path / "search.toml").write_text(
        "most_cost = 600000\ncluster.cpus = 1\nfusion = { library = 2, negatives = 1 }\n"
    )
    options = ["--out", "ws", "--trials", 1, "--steps", 2, "--config", "search.toml"]
    run_command(executable, "search", tiny_dataset, *options, cwd=tmp_path)
    assert_trials_complete(tmp_path / "ws", 1)
    assert run_command(executable, "read", image_path, "--model", "ws", cwd=tmp_path).strip() == SENTENCE
