PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.ready
	$(BIN)/rankscope demo

test: .venv/.ready .venv/.frameworks
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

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

.venv/.frameworks: requirements-frameworks.txt .venv/.ready
	$(BIN)/pip install --quiet --requirement requirements-frameworks.txt
	touch $@
