PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test pytest coverage test-gpu lint generated benchmarks

demo: $(READY)
	$(BIN)/migrate convert fixtures/golden/models/resnet-basic.t7 -o build/demo --force

# Side by side, since mypy uses one core.
test: $(READY)
	$(MAKE) -j2 lint pytest

pytest: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal

coverage: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal --cov

test-gpu: $(READY)
	$(BIN)/pytest -q -m cuda --require-gpu

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

generated: $(READY)
	$(BIN)/python docs/generate.py
	$(BIN)/python -m migrate.codemods > docs/codemod-rules.md

benchmarks: $(READY)
	$(BIN)/python -m benchmarks.conversion
	$(BIN)/python -m benchmarks.inference
	$(BIN)/python -m benchmarks.reading
	$(BIN)/python -m benchmarks.correlation
	$(BIN)/python -m benchmarks.ops
	$(BIN)/python -m benchmarks.lua
	$(BIN)/python -m benchmarks.parity

$(READY): pyproject.toml setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $@
