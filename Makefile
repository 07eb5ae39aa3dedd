BIN := .venv/bin
PYTHON := python$(shell cat .python-version)
# A file's tests share fixtures, so they stay in one process. Each process takes a few GB.
IN_PARALLEL := --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow lint constraints

demo: .venv/installed
	$(BIN)/evenvoice demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest $(IN_PARALLEL) -m "not slow"

# xdist would start with the files that have the most tests, and end with one process on a few long ones.
test-slow: .venv/installed
	$(BIN)/pytest $(IN_PARALLEL) --no-loadscope-reorder -m slow

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Moves constraints.txt to the newest releases. The next `make test` installs and tries them.
constraints: | $(BIN)/$(PYTHON)
	$(BIN)/python .ci/newest-versions >.venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

# An environment of another Python is replaced.
$(BIN)/$(PYTHON):
	$(PYTHON) -m venv --clear .venv

# Unlike --constraint, these reach the build backend too: the first in older pips, and the second in newer ones.
.venv/installed: export PIP_CONSTRAINT += constraints.txt
.venv/installed: export PIP_BUILD_CONSTRAINT += constraints.txt
.venv/installed: pyproject.toml constraints.txt | $(BIN)/$(PYTHON)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
