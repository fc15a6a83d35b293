"""An invalid argument stops a command before any work, with a message that names the cause."""

import sys

import pytest

from textsr.cli.main import main


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--lang", "yid"], "textsr languages add yid"),
        (["--budget", "soon"], "90s, 5m or 1h30m"),
        (["--scale", "3"], "data.scale"),
        (["--engine", "magic"], "Unknown engine"),
        (["--config", "typo.toml"], "space.weigthings: there is no such setting"),
        (["nowhere"], "no file or directory at nowhere"),
        (["junk.zip"], "cannot be unpacked"),
        (["tiny.parquet", "--budget", "5s"], "Use --budget 1m"),
    ],
)
def test_search_rejects_invalid_argument(tmp_path, tiny_dataset, monkeypatch, capsys, arguments, expected_message):
    (tmp_path / "typo.toml").write_text("[space]\nweigthings = []\n")
    (tmp_path / "junk.zip").write_text("junk")
    (tmp_path / "tiny.parquet").symlink_to(tiny_dataset)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["textsr", "search", *arguments])
    monkeypatch.setattr("signal.signal", lambda *arguments: None)  # keeps pytest's SIGTERM handler
    monkeypatch.setattr("textsr.cli.script._import_time", None)  # the budget starts now, not at test collection
    with pytest.raises(SystemExit, match=r"^1$"):
        main()
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "workspace" / "mlflow.db").exists()
