PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-gpu lint

demo: $(READY)
	$(BIN)/migrate convert fixtures/golden/models/resnet-basic.t7 -o build/demo --force

test: lint
	$(BIN)/pytest -q -n auto

test-gpu: $(READY)
	$(BIN)/pytest -q -m cuda --require-gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
