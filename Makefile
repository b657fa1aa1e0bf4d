PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
LOWEST := build/lowest
SITE := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

.PHONY: demo quick test pytest test-lowest coverage test-gpu gpu lint generated benchmarks

demo: $(READY)
	$(BIN)/migrate convert fixtures/golden/models/resnet-basic.t7 -o build/demo --force

# Side by side, since mypy uses one core.
test: $(READY)
	$(MAKE) -j2 lint pytest

quick: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow"

pytest: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal

test-lowest: $(LOWEST)/.ready
	MIGRATE_TEST_LOWEST=1 $(LOWEST)/bin/python -m pytest -q tests/test_smoke.py

coverage: $(READY)
	$(BIN)/pytest -q -n auto --dist worksteal --cov

test-gpu: $(READY)
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal -m cuda --require-gpu

# All that needs a GPU. The benchmark also needs torchvision.
gpu: test-gpu demo
	$(BIN)/migrate check fixtures/golden/models/resnet-basic.safetensors build/demo --device cuda
	$(BIN)/python -m benchmarks.gpu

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

# It finds torch, pytest and this package through .venv, after its own old versions of the rest.
$(LOWEST)/.ready: $(READY) pyproject.toml tests/lowest.py
	$(BIN)/python -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --no-compile $$($(BIN)/python tests/lowest.py)
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" > "$$($(LOWEST)/bin/python $(SITE))/rest.pth"
	touch $@
