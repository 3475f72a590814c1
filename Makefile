PYTHON ?= python3
VENV ?= .venv
# The GPU packages are large, so they are installed only where there is a GPU.
SERVE_EXTRAS ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),gpu,)

.PHONY: serve test lint plugins

serve: $(VENV)/installed-$(SERVE_EXTRAS)
	$(VENV)/bin/fusedet serve --model "$(or $(MODEL),$(FUSEDET_MODEL),engines/yolo11n)" $(ARGS)

test: $(VENV)/installed-test
	$(VENV)/bin/pytest $(ARGS)

lint: $(VENV)/installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

plugins:
	cmake -S plugins -B build/plugins $(if $(TensorRT_ROOT),-DTensorRT_ROOT="$(TensorRT_ROOT)")
	cmake --build build/plugins --parallel $(shell nproc)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "fusedet needs Python 3.10 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)/installed-: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@
