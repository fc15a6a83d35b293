"""The suggested commands work as printed, in a workspace that has moved."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from support import ROOT, SENTENCE, render_text_image, save_image
from typer.main import get_command

from textsr.cli.main import app
from textsr.data.settings import DataSettings
from textsr.data.synthetic.datasets import render_builtin_dataset
from textsr.report.next_steps import resolve_command, suggest_next_steps
from textsr.report.summary import Summary, describe_dataset


def suggest_commands(directory=Path(), **fields):
    dataset = {"layout": "page", "splits": {"train": {"with_text": 4, "machine_read": 0}}}
    summary = Summary(**{"dataset": dataset, "engine": {}, "rows": (), **fields})
    steps = suggest_next_steps(summary, "-l eng --psm 7", is_fusion_incomplete=True)
    return [resolve_command(step.command, directory) for step in steps]


@pytest.mark.parametrize(
    ("outcome", "expected_command"),
    [
        ("gain", "textsr read scan.png --model 'my ws/best.textsr'"),
        ("none", "textsr search --out 'my ws' --budget 30m"),
        ("none", "textsr search scans/ --out 'my ws'"),
        ("loss", "textsr read scan.png --lang eng"),
    ],
)
def test_next_steps_depend_on_the_outcome(outcome, expected_command):
    assert expected_command in suggest_commands(Path("my ws"), outcome=outcome)


def test_search_that_could_not_train_gets_no_advice_to_add_labels():
    commands = suggest_commands(outcome="none", training_problem="The machine was busy.")
    assert [command for command in commands if "search" in command] == ["textsr search --out . --budget 30m"]


@pytest.mark.drill
def test_demonstration_suggests_a_new_workspace(tmp_path):
    dataset = describe_dataset(render_builtin_dataset(tmp_path / "dataset.parquet", DataSettings()))
    commands = suggest_commands(outcome="gain", dataset=dataset)
    assert [command for command in commands if "scans/" in command] == ["textsr search scans/ --out scans-workspace"]


@pytest.mark.parametrize("outcome", ["gain", "none", "loss", "interrupted"])
def test_every_command_parses(outcome):
    engine = {"metric": "words", "normalisation": {"ignore_case": True, "ignore_punctuation": True}}
    for command in suggest_commands(Path("-my 'ws'"), outcome=outcome, engine=engine):
        program, name, *arguments = shlex.split(command.partition(" && ")[0])
        context = get_command(app).commands[name].make_context(name, arguments)  # raises for an invalid argument
        assert (program, context.args) == ("textsr", [])


@pytest.mark.drill
@pytest.mark.parametrize(("name", "expected"), [("read", SENTENCE), ("enhance", SENTENCE), ("evaluate", "Test error")])
def test_command_runs_in_a_moved_workspace(tmp_path, name, expected):
    with tarfile.open(ROOT / "tests" / "released" / "format-2.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.move(tmp_path / "ws", tmp_path / "my ws")
    save_image(tmp_path / "scan.png", render_text_image())
    (command,) = (it for it in suggest_commands(Path("my ws"), outcome="gain") if it.startswith(f"textsr {name} "))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    process = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert expected in process.stdout
