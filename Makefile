PYTHON ?= python$(file <.python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint compose-check install test-install

demo: install
	$(BIN)/kndar demo --out out/demo

# Two test files run in parallel, since many tests block while a process starts.
test: test-install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: test-install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Requires root, podman, debootstrap, micromamba and docker-compose. See docs/production.md.
OFFLINE ?= $(or $(wildcard ../shared/tools/loopback),unshare --net sh -c 'ip link set lo up && exec "$$@"' sh)
compose-check:
	docker/check.sh build $(BUILD_OPTIONS)
	$(OFFLINE) docker/check.sh run

install: $(VENV)/.installed
	$(BIN)/kndar weights fetch

test-install: install $(VENV)/.test-installed
	$(BIN)/kndar weights fetch --config accurate --gaze

$(VENV)/.installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.test-installed: $(VENV)/.installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
