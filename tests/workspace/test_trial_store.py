from textsr.workspace.trial_store import TrialStore


def test_directory_name_may_contain_uri_characters(tmp_path):
    directory = tmp_path / "my%20scans? é#"
    TrialStore(directory).get_substore("inner").write_file("a", b"data")
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [directory / "inner" / "a"]
