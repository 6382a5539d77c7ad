PYTHON ?= python3
BIN := .venv/bin
# The demo's model, and the tests' tokenizers.
MODELS := openai/whisper-tiny google/flan-t5-small
# Two test processes run at once, and threads that spin as they wait would starve each other.
SHARE_CORES := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE

.PHONY: setup demo test test-unit

setup: .venv/.ready

.venv/.ready: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -c 'import sys; from whisper_ray.hub import ModelFiles; [ModelFiles(name).folder_with_weights() for name in sys.argv[1:]]' $(MODELS)
	touch $@

demo: setup
	$(BIN)/whisper-ray demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(SHARE_CORES) $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-unit: setup
	$(SHARE_CORES) $(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit
