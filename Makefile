PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= build/oldest
CORE_TESTS ?= tests/test_pipeline.py $(addprefix tests/,data decide graphs methods search targets training)

.PHONY: demo test test-oldest lint gpu

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/pytest

# The core tests, on the lowest version of each dependency that pyproject.toml admits.
test-oldest: $(OLDEST)/.dev
	$(OLDEST)/bin/pytest $(CORE_TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Uses $(PYTHON) as it is, since a GPU machine has its own builds of torch and FAISS.
gpu:
	$(PYTHON) -c "import torch; assert torch.cuda.is_available(), 'torch sees no CUDA device'"
	$(PYTHON) -m pytest -m cuda $$(grep -rl device tests --include "test_*.py")
	PYTHONPATH=. $(PYTHON) benchmarks/gpu.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[cpu,examples]'
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@

# pyarrow is named so that it is old too: its new releases need NumPy 2 without declaring it.
$(OLDEST)/.dev: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/pip install uv
	$(OLDEST)/bin/uv pip install --python $(OLDEST) --resolution lowest-direct -e '.[dev]' 'pyarrow>=15'
	touch $@
