#!/usr/bin/env python
"""Run `textsr combine` as a job: search the weights of ensembles over every model of a workspace."""

from textsr.cli.script import run_script
from textsr.cli.studies import combine

if __name__ == "__main__":
    run_script(combine)
