PYTHON ?= python3
VENV ?= .venv
# The GPU packages are large, so they are installed only where there is a GPU. CUDA 13 needs driver 580.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -o '^[0-9]*')
GPU_EXTRA ?= $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo gpu || echo gpu-cu12))
CUDA ?= 13
# Not on a GPU, where a test fills the memory on purpose.
IN_PARALLEL ?= --numprocesses auto --maxprocesses 4 --dist loadfile
# Only when no model is named may DETR stand in for a YOLO11n that cannot be downloaded.
DEFAULT_MODEL = $(if $(findstring --model,$(ARGS)),engines/yolo11n,$$($(VENV)/bin/python -m fusedet.cli.default_model engines/yolo11n))

.PHONY: serve test lint wheel plugins tools

serve: $(VENV)/installed-$(GPU_EXTRA)
	@model="$(or $(MODEL),$(FUSEDET_MODEL),$(DEFAULT_MODEL))" && exec $(VENV)/bin/fusedet serve --model "$$model" $(ARGS)

# With no GPU, kernels are only compiled: here for Turing, and in tests/toolchain for Ampere.
test: $(VENV)/installed-test $(addprefix $(VENV)/installed-,$(or $(GPU_EXTRA),cuda compiler))
	@# The tests start hundreds of processes, which may not be allowed to save their bytecode.
	$(VENV)/bin/python -m compileall -q service
	$(if $(GPU_EXTRA),,CUDAARCHS="$(or $(CUDAARCHS),75-real)") $(VENV)/bin/pytest $(if $(GPU_EXTRA),,$(IN_PARALLEL)) $(ARGS)

lint: $(VENV)/installed-test
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

# With the plugin library in it, for every GPU from Turing on.
wheel: $(VENV)/installed-compiler$(if $(filter 12,$(CUDA)),-cu12)
	$(VENV)/bin/fusedet plugins build --all-gpus --cuda $(CUDA) --output build/wheel/libfusedet_plugins.so
	FUSEDET_WHEEL_LIBRARY=build/wheel/libfusedet_plugins.so $(VENV)/bin/pip wheel --quiet --no-deps --wheel-dir dist .

# Through CMake and the system's nvcc.
plugins:
	cmake -S plugins -B build/plugins $(if $(TensorRT_ROOT),-DTensorRT_ROOT="$(TensorRT_ROOT)")
	cmake --build build/plugins --parallel $(shell nproc)

# The programs that check k8s/ and docker/.
tools: build/tools/bin/kustomize build/tools/bin/promtool
build/tools/bin/kustomize:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/tools --channel conda-forge \
	  kubernetes-server etcd kustomize docker-compose openssl mediamtx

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
