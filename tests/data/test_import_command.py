"""The files that `textsr import` reads back, preserves and overwrites."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.helpers import TEXTS, count_by_split, load_samples, write_departments, write_lines

from textsr.cli.datasets import import_data
from textsr.data.dataset import DATASET_FILE, Dataset
from textsr.data.import_directory import CHARACTERS_FILE, CONTACT_SHEET_FILE, SKIPPED_FILE
from textsr.data.settings import DataSettings
from textsr.errors import TextsrError
from textsr.searching.settings import SearchSettings

MANIFEST = pa.table({"image": [f"{index}.png" for index in range(len(TEXTS))], "text": TEXTS})


def run_import(source_path, output_directory, overwrite=False, **settings):
    import_data(SearchSettings(source=source_path, data=DataSettings(**settings)), output_directory, overwrite)
    return Dataset(output_directory / DATASET_FILE)


@pytest.fixture
def manifest_path(tmp_path):
    path = write_lines(tmp_path / "source") / DATASET_FILE
    pq.write_table(MANIFEST, path)
    return path


@pytest.mark.parametrize("output_name", [".", "imported"])
def test_output_inside_the_source_is_not_imported(tmp_path, output_name):
    first_info = run_import(write_departments(tmp_path), tmp_path / output_name).info
    second_info = run_import(tmp_path, tmp_path / output_name).info
    assert second_info.fingerprint == first_info.fingerprint
    assert "the output of an import" in " ".join(second_info.skipped)


def test_unrelated_parquet_file_does_not_exclude_its_directory(tmp_path):
    source_path = write_departments(tmp_path / "source")
    pq.write_table(pa.table({"price": [1]}), source_path / "HR" / DATASET_FILE)
    assert sum(count_by_split(run_import(source_path, tmp_path / "imported"))) == 8


def test_input_is_never_overwritten(manifest_path):
    with pytest.raises(TextsrError, match="is the input"):
        run_import(manifest_path, manifest_path.parent, overwrite=True)
    assert pq.read_table(manifest_path) == MANIFEST


def test_unrelated_file_is_preserved_by_default(tmp_path, manifest_path):
    (tmp_path / SKIPPED_FILE).write_text("unrelated")
    with pytest.raises(TextsrError, match="--overwrite"):
        run_import(manifest_path, tmp_path)
    assert (tmp_path / SKIPPED_FILE).read_text() == "unrelated"


def test_overwrite_replaces_an_unrelated_file(tmp_path, manifest_path):
    (tmp_path / SKIPPED_FILE).write_text("unrelated")
    assert run_import(manifest_path, tmp_path, overwrite=True).count_samples("train") == 4
    assert (tmp_path / SKIPPED_FILE).read_text() != "unrelated"


def test_input_named_like_the_contact_sheet_is_never_overwritten(tmp_path):
    write_lines(tmp_path, labeled=True)
    run_import(tmp_path, tmp_path)
    (tmp_path / "0.png").replace(tmp_path / CONTACT_SHEET_FILE)
    image_bytes = (tmp_path / CONTACT_SHEET_FILE).read_bytes()
    with pytest.raises(TextsrError, match="is the input"):
        run_import(tmp_path, tmp_path, overwrite=True)
    assert (tmp_path / CONTACT_SHEET_FILE).read_bytes() == image_bytes


def test_edited_report_is_preserved_by_default(tmp_path, manifest_path):
    run_import(manifest_path, tmp_path / "imported")
    (tmp_path / "imported" / SKIPPED_FILE).write_text("notes")
    with pytest.raises(TextsrError, match="--overwrite"):
        run_import(manifest_path, tmp_path / "imported")


def test_other_source_replaces_a_dataset_only_with_overwrite(tmp_path, manifest_path):
    first_info = run_import(manifest_path, tmp_path / "imported").info
    other_path = write_lines(tmp_path / "other", [text.upper() for text in TEXTS], labeled=True)
    with pytest.raises(TextsrError, match="other images"):
        run_import(other_path, tmp_path / "imported")
    assert Dataset(tmp_path / "imported" / DATASET_FILE).info == first_info
    assert run_import(other_path, tmp_path / "imported", overwrite=True).info != first_info


def test_characters_are_listed_and_mapped(tmp_path, capsys, caplog):
    source_path = write_lines(tmp_path / "source", labeled=True)
    (source_path / "0.txt").write_text("Geſu\u0364ch\ue8b7", "utf-8")
    run_import(source_path, tmp_path / "imported")
    assert "ſ 1" in capsys.readouterr().out
    assert "U+E8B7" in caplog.text
    assert "PRIVATE USE" in (tmp_path / "imported" / CHARACTERS_FILE).read_text("utf-8")
    character_map = {"ſ": "s", "u": "v", "u\u0364": "ü", "\ue8b7": "", "s": "z"}
    dataset = run_import(source_path, tmp_path / "imported", character_map=character_map)
    assert load_samples(dataset)["0.png"].text == "Gesüch"
