PYTHON ?= python3
BIN := .venv/bin
C_SOURCES := $(wildcard cext/*.[ch] cext/*/*.[ch])

.PHONY: demo test lint benchmark clean

demo: .venv/installed
	$(BIN)/python -m benchmarks.demo

test: .venv/installed
	$(BIN)/python -m pytest

lint: .venv/installed
	BIN=$(BIN) .ci/lint

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml setup.py $(C_SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@

clean:
	rm -rf .venv build dist vhs/*.so *.egg-info
