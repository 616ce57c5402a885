PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow benchmark lock

demo: .venv/installed
	$(BIN)/nla train out=runs/demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow --numprocesses 2 --dist loadfile

# The peers have an environment of their own, which keeps them out of the pins.
benchmark:
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/pip install --quiet --constraint constraints.txt --editable '.[peers]'
	.venv/peers/bin/python -m benchmarks.speed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# Pin what the environment now holds. torch's local tag is dropped, so that each machine takes its own build.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
