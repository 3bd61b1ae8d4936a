PYTHON ?= python3
BIN := .venv/bin
PINNED := $(BIN)/python -m pip install -q --no-compile -c constraints.txt

.PHONY: demo test lint pins gpu-check

demo: .venv/runtime-installed
	$(BIN)/python -m runtime.caption examples

test: .venv/dev-installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# After a change to the dependencies. Pins that still fit stay; make pins UPGRADE=--upgrade takes the newest.
pins:
	PATH="$(BIN):$$PATH" uv pip compile -q pyproject.toml --extra dev --extra cuda --universal --python-version 3.10 --no-annotate \
		--custom-compile-command 'make pins' -o constraints.txt $(UPGRADE)

# On a machine with an NVIDIA GPU: make gpu-check DATA=path/to/flickr8k
gpu-check: .venv/dev-installed
	$(if $(DATA),,$(error name a data set: make gpu-check DATA=path/to/flickr8k))
	$(PINNED) -e '.[tensorrt]'
	$(BIN)/python -m pytest -q -rs tests/gpu
	$(BIN)/python -m export.compare --model showtell --data $(DATA) --peers
	$(BIN)/python -m export.compare --model edge --data $(DATA) --peers

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PINNED) -e '.[dev]'
	touch $@
