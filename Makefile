PYTHON ?= python3
VENV ?= .venv
# The GPU packages are large, so they are installed only where there is a GPU.
GPU_EXTRA ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),gpu,)

.PHONY: serve test lint plugins tools

serve: $(VENV)/installed-$(GPU_EXTRA)
	$(VENV)/bin/fusedet serve --model "$(or $(MODEL),$(FUSEDET_MODEL),engines/yolo11n)" $(ARGS)

test: $(VENV)/installed-test $(GPU_EXTRA:%=$(VENV)/installed-%)
	$(VENV)/bin/pytest $(ARGS)

lint: $(VENV)/installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

plugins:
	cmake -S plugins -B build/plugins $(if $(TensorRT_ROOT),-DTensorRT_ROOT="$(TensorRT_ROOT)")
	cmake --build build/plugins --parallel $(shell nproc)

# The programs that check k8s/ and docker/.
tools: build/tools/bin/kustomize build/tools/bin/promtool
build/tools/bin/kustomize:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/tools --channel conda-forge \
	  kubernetes-server etcd kustomize docker-compose openssl

# From Debian or Ubuntu, unpacked without root: conda-forge's Prometheus lacks promtool.
# Later releases have that in a package of its own.
APT = apt-get -qq -o Dir::State::Lists=$(CURDIR)/build/apt -o APT::Sandbox::User=$(shell id -un)
build/tools/bin/promtool: | build/tools/bin/kustomize
	mkdir -p build/apt/partial && $(APT) update
	cd build/apt && $(APT) download prometheus && { $(APT) download promtool 2>/dev/null || true; }
	for package in build/apt/*.deb; do dpkg -x $$package build/apt/unpacked; done
	cp build/apt/unpacked/usr/bin/prometheus build/apt/unpacked/usr/bin/promtool $(@D)

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "fusedet needs Python 3.10 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)/installed-: pyproject.toml | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@
