"""Inference with only the packages in textsr/requirements/reading.txt."""

import shutil
import subprocess
import sys
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from support import ROOT, SENTENCE, render_text_image, save_image

import textsr


def link_requirement(specifier, site_directory, installed_names):
    """Link this environment's copy of a package and of its dependencies into `site_directory`."""
    requirement = Requirement(specifier)
    if requirement.name in installed_names or (requirement.marker and not requirement.marker.evaluate({"extra": ""})):
        return
    installed_names.add(requirement.name)
    package = distribution(requirement.name)
    for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
        if (site_directory / name).exists():
            continue
        if name == "cv2":  # OpenCV cannot be imported through a link
            shutil.copytree(package.locate_file(name), site_directory / name)
        else:
            (site_directory / name).symlink_to(package.locate_file(name))
    for dependency in package.requires or ():
        link_requirement(dependency, site_directory, installed_names)


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    (directory / "textsr").symlink_to(ROOT / "textsr")
    installed_names = set()
    for line in (ROOT / "textsr" / "requirements" / "reading.txt").read_text().splitlines():
        if not line.startswith("#"):
            link_requirement(line, directory, installed_names)
    return directory


@pytest.fixture
def pdf_path(tmp_path):
    return save_image(tmp_path / "page.pdf", render_text_image(f"{SENTENCE}\n{SENTENCE}", 8, border_em=2), quality=95)


def run_isolated(site_directory, *arguments):
    command = [sys.executable, "-S", "-E", "-m", "textsr", *arguments]
    return subprocess.run(command, cwd=site_directory, capture_output=True, text=True)


@pytest.mark.parametrize("package", ["torch", "ray", "mlflow", "pyarrow"])
def test_requirements_exclude_training_package(site_directory, package):
    assert not (site_directory / package).exists()


@pytest.mark.parametrize("model", ["default", "fast"])
def test_read_matches_the_full_installation(site_directory, pdf_path, model):
    result = run_isolated(site_directory, "read", pdf_path, "--model", model)
    assert "Invoice 4711" in result.stdout, result.stderr
    assert result.stdout == f"{textsr.read(pdf_path, model)[0].text}\n"


def test_enhance_succeeds(site_directory, pdf_path, tmp_path):
    result = run_isolated(site_directory, "enhance", pdf_path, "--out", tmp_path / "output")
    assert result.returncode == 0, result.stderr


def test_search_reports_the_missing_package(site_directory):
    assert "is not installed" in run_isolated(site_directory, "search").stderr
