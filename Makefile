PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
ICDAR ?= ../shared/data/icdar2015-textsr.zip

.PHONY: run test lint drills docs benchmarks gpu-check setup cluster cluster-stop

run: setup
	$(BIN)/textsr search

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

drills: setup
	$(BIN)/pytest -m drill

docs: .venv/installed
	$(BIN)/python docs/generate_reference.py

benchmarks: setup
	$(BIN)/python benchmarks/run.py

gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py --icdar "$(ICDAR)"

setup: .venv/installed
	@$(BIN)/textsr languages add eng

.venv/installed: .python-version pyproject.toml constraints.txt $(wildcard textsr/requirements/*.txt)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

cluster: setup
	$(BIN)/python clusters/local.py start

cluster-stop:
	$(BIN)/python clusters/local.py stop
