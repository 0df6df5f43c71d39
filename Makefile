PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Tests on real servers mostly wait, so this may exceed the cores.
WORKERS ?= 3
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup --no-loadscope-reorder
# Where deploy.local.install puts Redis if it comes from conda-forge or Debian.
export PATH := $(PATH):$(CURDIR)/.cache/conda-redis-server/bin:$(CURDIR)/.cache/apt-redis-server/launchers
# Tests start hundreds of processes. Where an image sets this, each would compile all its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install servers demo test test-slow test-operator lint bench bench-simulated bench-resources bench-fleet faults month timings lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 15) and \
		"Python 3.15 or later is needed. Name one, as in: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -r requirements-dev.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps -e .
	touch $@

servers: install
	$(BIN)/python -m deploy.local.install

demo: servers
	$(BIN)/python -m deploy.local.demo $(if $(filter-out 0,$(STAY)),--stay)

test: servers
	$(PYTEST)

test-slow: servers
	$(PYTEST) -m slow

# See docs/deployment.md. Each worker runs a Kubernetes cluster and an operator of its own.
test-operator: servers
	$(if $(and $(OPERATOR_CLASSPATH),$(OPERATOR_CRDS)),,$(error Set OPERATOR_CLASSPATH to the \
		Flink Kubernetes Operator's classpath, and OPERATOR_CRDS to its Helm chart's crds directory))
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m "" tests/operator $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: servers
	$(BIN)/python -m benchmarks.real $(ARGS)

bench-simulated: install
	$(BIN)/python -m benchmarks.simulated

bench-resources: servers
	$(BIN)/python -m benchmarks.resources $(ARGS)

bench-fleet: servers
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.ingest

faults: servers
	$(BIN)/python -m benchmarks.faults

month: servers
	$(BIN)/python -m benchmarks.month

timings: servers
	$(BIN)/python -m benchmarks.timings

LOCK := $(BIN)/uv pip compile pyproject.toml --quiet --universal --python-version 3.15 \
	--generate-hashes --no-annotate --custom-compile-command "make lock"

lock:
	$(LOCK) -o requirements.lock
	$(LOCK) --group dev -c requirements.lock -o requirements-dev.lock
