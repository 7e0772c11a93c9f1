PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
PYTEST := $(BIN)/pytest -q -n auto --dist worksteal

.PHONY: demo test test-peers test-slow test-wheel lint bench mutation docs

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(PYTEST) -m "not peers and not slow"

test-peers: $(READY)
	$(PYTEST) -m "peers and not slow"

test-slow: $(READY)
	$(PYTEST) -m slow

test-wheel: $(READY)
	BIN=$(abspath $(BIN)) PYTHON=$(PYTHON) .ci/wheel

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p rlspec
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/pytest benchmarks -m "not slow" --benchmark-columns=min,median --benchmark-json=timings.json

mutation: $(READY)
	$(BIN)/python -m mutation

docs: $(READY)
	$(BIN)/python -m tests.operator_pages

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,peers]"
	$(BIN)/pip install --quiet --no-deps tianshou==2.1.0 d3rlpy==2.8.1 gym==0.26.2
	touch $@
