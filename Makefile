PYTHON ?= python3
BIN := .venv/bin

.PHONY: install run test lint docs

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

run: install
	$(BIN)/python tools/train.py configs/detr_swin.yaml $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs:
	$(PYTHON) tools/api_reference.py
