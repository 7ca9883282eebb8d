PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test lint bench

demo: .venv/base
	$(BIN)/probeline demo

test: .venv/dev
	$(BIN)/pytest

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench DATA=rows.jsonl ONLY="training scoring"
bench: .venv/peer
	$(BIN)/python -m benchmarks $(ONLY) $(if $(DATA),--data "$(DATA)")

.venv/base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

.venv/dev: .venv/base
	$(PIP) --editable '.[all,dev]'
	touch $@

.venv/peer: .venv/dev
	$(PIP) --no-deps probelab==0.1.0
	touch $@
