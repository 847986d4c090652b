PYTHON ?= python3
FOR_PYTHON ?= 3.12
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

# The tests start thousands of Pythons, which would each compile rankscope again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-all test-slurm-24 test-gpu gpu-kit lint

demo: .venv/.ready
	$(BIN)/rankscope demo

test: .venv/.ready
	$(PYTEST) -m "not slow"

test-slow: .venv/.ready .venv/.frameworks
	$(PYTEST) -m slow

test-all: test test-slow

test-slurm-24: .venv/.ready .venv/.frameworks
	tools/with-slurm-24.11 $(BIN)/pytest tests/slurm $(ARGS)

# A machine without a network has no .venv, and uses its own Python and torch.
test-gpu:
	$(if $(wildcard .venv/.ready),$(BIN)/python,$(PYTHON)) tests/gpu $(ARGS)

gpu-kit:
	$(PYTHON) tests/gpu/kit.py $(FOR_PYTHON)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/.ready: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

.venv/.frameworks: requirements-frameworks.txt requirements-triton.txt .venv/.ready
	$(BIN)/pip install --quiet --requirement requirements-frameworks.txt
	$(BIN)/pip install --quiet --upgrade --no-deps --target .venv/with-triton \
		--requirement requirements-triton.txt
	cp tools/quick_imports/quick_imports.* .venv/lib/python3*/site-packages
	touch $@
