PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The tests' models are too small to use a second thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n logical --maxprocesses 4 --dist worksteal
GPU_BENCHMARKS := pretrain-mini pretrain-base pretrain-paper pretrain-causal \
	intervene-paper intervene-shared trajectory finetune batches
BENCHMARK_OPTIONS ?= --tokenizer from-corpus

.PHONY: install demo test test-slow test-all lint gpu-check

install: $(VENV)/installed

# torch comes first, so that nothing else pulls in another build of it.
$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt torch
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

demo: install
	$(BIN)/dsprobe study

test: install
	$(PYTEST) -m 'not slow and not exhaustive'

test-slow: install
	$(PYTEST) -m 'slow and not exhaustive'

test-all: install
	$(PYTEST)

# It installs nothing and needs no network: without .venv it takes the python on PATH.
gpu-check: export DS_ACCELERATOR = cuda
gpu-check: export PATH := $(abspath $(BIN)):$(PATH)
gpu-check:
	python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no GPU here.")'
	OMP_NUM_THREADS=2 python -m pytest -n logical --maxprocesses 8 --dist worksteal -m gpu
	python -m benchmarks $(GPU_BENCHMARKS) $(BENCHMARK_OPTIONS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
