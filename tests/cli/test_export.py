"""`textsr export` replaces a file with other content only if it is told to."""

import tarfile

import pytest
from support import ROOT

from textsr.cli.studies import export
from textsr.errors import TextsrError

FIRST_TRIAL, SECOND_TRIAL = "tune_ocr-942c40-001", "tune_ocr-942c40-002"


@pytest.mark.parametrize("file_name", ["model.textsr", "model.onnx"])
def test_export_replaces_another_model_only_with_overwrite(tmp_path, file_name):
    with tarfile.open(ROOT / "tests" / "released" / "format-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    workspace_directory, output_path = tmp_path / "ws", tmp_path / file_name
    export(FIRST_TRIAL, workspace_directory, output_path)
    first_bytes = output_path.read_bytes()
    export(FIRST_TRIAL, workspace_directory, output_path)
    with pytest.raises(TextsrError, match="--overwrite"):
        export(SECOND_TRIAL, workspace_directory, output_path)
    assert output_path.read_bytes() == first_bytes
    export(SECOND_TRIAL, workspace_directory, output_path, overwrite=True)
    assert output_path.read_bytes() != first_bytes
