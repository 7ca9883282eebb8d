PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test test-litellm test-vllm test-vllm-matrix bench-vllm lint bench

demo: .venv/base
	$(BIN)/probeline demo

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-litellm: .venv/dev .venv-litellm/ready
	tests/serving/vllm/isolated $(BIN)/pytest tests/serving/through_litellm.py

test-vllm: .venv-vllm/ready
	tests/serving/vllm/isolated .venv-vllm/bin/pytest tests/serving/vllm/test_engine.py tests/serving/vllm/test_agent.py

# make test-vllm-matrix ONLY="gemma3 or extraction"
test-vllm-matrix: .venv-vllm/ready
	.venv-vllm/bin/hf download --quiet ibm-granite/granite-4.0-350m
	tests/serving/vllm/isolated .venv-vllm/bin/pytest tests/serving/vllm/test_matrix.py -k "$(ONLY)"

# make bench-vllm FLAGS="--eight --eager"
bench-vllm: .venv-vllm/ready
	.venv-vllm/bin/python -m benchmarks.vllm --download
	tests/serving/vllm/isolated .venv-vllm/bin/python -m benchmarks.vllm $(FLAGS)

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

# LiteLLM's proxy is large, and only one file of tests starts it.
.venv-litellm/ready:
	$(PYTHON) -m venv .venv-litellm
	.venv-litellm/bin/pip install --quiet 'litellm[proxy]==1.108.36'
	touch $@

# vLLM pins other versions than the rest is tested with, so it has an environment of its own.
.venv-vllm/ready: pyproject.toml tests/serving/vllm/requirements.txt
	$(PYTHON) -m venv .venv-vllm
	.venv-vllm/bin/pip install --quiet --no-compile --no-deps --requirement tests/serving/vllm/requirements.txt
	.venv-vllm/bin/pip install --quiet --no-compile --no-warn-conflicts --editable .
	touch $@
