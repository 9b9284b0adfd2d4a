PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
LIMITER := src/aliquot/_native/libaliquot.so
NATIVE_SOURCES := $(shell find native -name '*.[ch]' -o -name '*.map') native/build.py
C_SOURCES := $(shell find native tests benchmarks -name '*.[ch]')
# Many tests mostly wait, so there are more workers than two cores. A file stays with one worker,
# because its tests share a cluster, and files go in order, so that the quick ones come last.
WORKERS ?= 3
PYTEST := $(BIN)/pytest -n $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: demo cluster as-root test test-quick test-cluster test-image test-hardware lint format bench clean

demo: $(LIMITER)
	@$(BIN)/aliquot demo

# CMD reaches the shell as it was typed: make expands nothing in it.
unexport CMD
cluster: export CLUSTER_COMMAND := $(value CMD)
cluster: as-root $(VENV)/.test $(LIMITER)
	@exec $(BIN)/python -m tests.cluster.sandbox.shell

as-root:
	@[ "$$(id -u)" = 0 ] || \
		{ echo "A cluster needs root, for its namespaces and containers. make demo does not." >&2; exit 2; }

test: $(VENV)/.test $(LIMITER)
	$(PYTEST) $(ARGS)

test-quick: $(VENV)/.test $(LIMITER)
	$(PYTEST) --quick tests/cli tests/native tests/unit $(ARGS)

test-cluster: $(VENV)/.test $(LIMITER)
	$(PYTEST) --no-skips tests/cluster $(ARGS)

test-image: $(VENV)/.test $(LIMITER)
	$(BIN)/pytest --no-skips tests/image $(ARGS)

# Offline, with the Python that has PyTorch. It needs nothing that the other targets install.
test-hardware:
	PYTHONPATH=src $(PYTHON) -m tests.hardware $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run --Werror $(C_SOURCES) && echo "clang-format: no changes"

format: $(VENV)/.lint
	$(BIN)/python -m charts.generate
	cd src/aliquot/agent/kubelet && $(abspath $(BIN))/python -m grpc_tools.protoc -I. -oapi.binpb api.proto
	$(BIN)/python -m docs.generate
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	@$(BIN)/clang-format -i $(C_SOURCES)

bench: $(VENV)/.test $(LIMITER)
	@$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf $(VENV) build dist src/aliquot/_native

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "aliquot needs Python 3.11 or later: make PYTHON=python3.12" >&2; exit 2; }
	@echo "Setting up $(VENV), which takes a minute the first time..." >&2
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) hatchling editables ziglang
	@$(PIP) --no-build-isolation --editable .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.installed
	@$(PIP) --no-build-isolation --editable '.[$*]'
	@touch $@

$(LIMITER): $(NATIVE_SOURCES) $(VENV)/.installed
	@$(BIN)/python native/build.py $(@D)
