PYTHON ?= python3
BIN := .venv/bin
C_SOURCES := $(wildcard cext/*.[ch] cext/*/*.[ch])
# More than CI has cores, since tests of mounts and servers wait much of the time.
WORKERS := --numprocesses 4 --dist loadfile

.PHONY: bytecode demo test test-conda test-wheel wheel lint benchmark clean fuzz sanitize

demo: bytecode
	$(BIN)/python -m benchmarks.demo

test: bytecode
	$(BIN)/python -m pytest $(WORKERS)

# conda-forge's Python is built against an old C library, and lacks some system calls.
# This run also has trees on the backend that `make test` does not choose.
# It leaves a core that the later Python built, which must work on the earlier one too.
test-conda: .venv/installed
	.ci/install-servers --python
	.tools/python/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--editable '.[dev]' --config-settings editable_mode=compat
	.tools/python/bin/python -m compileall -q vhs
	VHS_TEST_BACKEND=fuse .tools/python/bin/python -m pytest $(WORKERS) tests/mount tests/store/s3/end_to_end/test_host_cache.py
	$(BIN)/python -m pytest $(WORKERS) tests/cext tests/restore

# The wheel is built from the source archive, so nothing stale gets in. auditwheel checks it, and gives it its tag.
wheel: .venv/installed
	rm -rf dist build/wheel
	$(BIN)/python -m build --no-isolation --outdir build/wheel >/dev/null
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --wheel-dir dist build/wheel/*.whl

test-wheel: wheel
	.ci/install-servers --python
	.ci/check-wheel .tools/python/bin/python dist/*.whl

fuzz: .venv/fuzzer-installed
	$(BIN)/python -m tests.sanitizers fuzz $(FUZZ)

sanitize: .venv/fuzzer-installed
	printf '%s\n' allocations 'fuzz --seconds 1 --jobs 1' address thread | \
		xargs -L 1 -P 2 $(BIN)/python -m tests.sanitizers

lint: .venv/installed
	BIN=$(BIN) .ci/lint

benchmark: bytecode
	$(BIN)/python -m benchmarks

# An ordinary install has its bytecode. Without it, as under PYTHONDONTWRITEBYTECODE, each command starts slowly.
bytecode: .venv/installed
	$(BIN)/python -m compileall -q vhs

# The default kind of editable install adds an import hook that costs more than all of vhs's own imports.
.venv/installed: pyproject.toml setup.py $(C_SOURCES)
	rm -f vhs/*.so
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]' \
		--config-settings editable_mode=compat
	touch $@

# Not among the `dev` extras, since atheris has wheels for few platforms.
.venv/fuzzer-installed: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check 'atheris>=3'
	touch $@

clean:
	rm -rf .venv build dist vhs/*.so *.egg-info
