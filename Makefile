# Every target first installs what it lacks: distribution packages, and .venv with hotloop in it.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
# 1 installs NVIDIA's wheels, which hold the libraries and the headers. No toolkit is needed then.
CUDA_WHEELS ?= $(if $(shell nvidia-smi --list-gpus 2>/dev/null | grep ^GPU),1,0)
# Holds ONNX Runtime's include/ and lib/. If it does not exist, micromamba makes it.
ORT_PREFIX ?= build/onnxruntime
FUZZ_SECONDS ?= 900

BIN := $(VENV)/bin
BUILD := build/venv
SIMULATOR = "$(CURDIR)/$(BUILD)/tests/fake_cuda"
PIP := $(BIN)/pip install --quiet --disable-pip-version-check
CONDA_FORGE := micromamba create --yes --quiet --channel conda-forge --prefix
PYTORCH := build/pytorch
ORT_HINT = ORT_PREFIX="$(abspath $(ORT_PREFIX))"
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
export PATH := $(abspath $(BIN)):$(PATH)
# The name that the CMake preset finds, so that ccache serves both builds.
ifeq ($(origin CXX),default)
export CXX := c++
endif

CXX_FILES = $(shell find include src tests examples -name '*.[ch]pp' -o -name '*.cuh' -o -name '*.cu')
REQUIREMENTS := $(VENV)/build.installed $(VENV)/runtime.installed
ifeq ($(CUDA_WHEELS),1)
# A driver from before 580 cannot use CUDA 13's libraries. The headers are 13's either way.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null)
CUDA_EXTRA ?= $(if $(filter 55% 56% 57%,$(DRIVER)),cuda12,cuda)
REQUIREMENTS += $(VENV)/cuda-headers.installed $(VENV)/$(CUDA_EXTRA).installed
WHEELS = $(shell $(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/nvidia
CUDA_HINT = CUDA_HOME="$(WHEELS)/cu13"
endif

.PHONY: help demo install test test-gpu test-libraries test-abi ort lint format bench check packages
.PHONY: plugin-headers wheel wheels test-packages test-pytorch-libraries test-ray asan tsan fuzz clang
.NOTPARALLEL:

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-23s %s\n", $$1, $$2 }' Makefile

demo: install $(VENV)/test.installed ## Make a small model, run it and time it
	$(BIN)/python examples/demo.py build/demo.onnx
	$(BIN)/hotloop bench build/demo.onnx

# The wheel's build tree is kept, and the C++ tests are built in it from the same library.
install: $(REQUIREMENTS) plugin-headers ## Build hotloop and install it in .venv
	@echo "Building hotloop in $(BUILD); the first build takes a few minutes"
	$(CUDA_HINT) $(ORT_HINT) $(PIP) --no-build-isolation --no-deps --config-settings=build-dir=$(BUILD) \
	  --config-settings=cmake.define.HOTLOOP_TESTS=ON .

test: install $(VENV)/test.installed ## Run the tests; those that need a GPU skip if there is none
	cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error
	$(BIN)/pytest
	@if [ -e $(SIMULATOR)/libcuda.so.1 ]; then echo "On the simulated GPU:"; \
	  LD_LIBRARY_PATH=$(SIMULATOR) HOTLOOP_REQUIRE_GPU=1 $(BIN)/pytest -m simulated -k cuda; fi

test-gpu: ## Run the same tests, and fail if there is no GPU
	HOTLOOP_REQUIRE_GPU=1 $(MAKE) test

# These go in without their dependencies, which name a build of OpenCV that needs a desktop.
test-libraries: install $(VENV)/test.installed $(VENV)/library-needs.installed $(VENV)/converters.installed $(VENV)/plain-libraries.installed ## Run libraries made for ONNX Runtime on both
	$(PIP) --no-deps --ignore-requires-python $$($(BIN)/python tools/requirements.py libraries)
	$(BIN)/pytest tests/libraries -m 'not pytorch'

test-pytorch-libraries: wheel | $(PYTORCH) ## The same for Optimum, genai and sentence-transformers
	$(PYTORCH)/bin/pip install --quiet $$($(BIN)/python tools/requirements.py pytorch-libraries)
	$(PYTORCH)/bin/pip install --quiet --upgrade --no-warn-conflicts --target $(PYTORCH)/model-builder \
	  $$($(BIN)/python tools/requirements.py model-builder)
	$(PYTORCH)/bin/pip install --quiet --force-reinstall --no-deps --no-index --find-links dist hotloop
	LD_LIBRARY_PATH="$(abspath $(PYTORCH))/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}" \
	  $(PYTORCH)/bin/pytest tests/libraries/libraries_test.py tests/libraries/decoders_test.py -m pytorch

# PyPI's PyTorch brings gigabytes of CUDA with it. This one needs the libstdc++ that comes with it.
$(PYTORCH):
	$(CONDA_FORGE) $(abspath $@) pip 'pytorch=*=cpu_generic*' \
	  python=$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')

ort: install ## Build libonnxruntime.so, ONNX Runtime's C ABI, in build/venv/lib
	cmake --build $(BUILD) --target hotloop_ort

test-abi: ort $(VENV)/test.installed $(VENV)/abi.installed | $(ORT_PREFIX) ## Run C++ and C# programs on it and on ONNX Runtime
	@tools/install-packages mono-mcs
	ORT_PREFIX=$(ORT_PREFIX) HOTLOOP_ORT_LIB=$(BUILD)/lib $(BIN)/pytest tests/abi

$(ORT_PREFIX):
	$(CONDA_FORGE) $(abspath $@) 'onnxruntime-cpp=1.24.2=*cpu*'

plugin-headers:
	@test -e $(ORT_PREFIX) || { command -v micromamba >/dev/null && $(MAKE) -s $(ORT_PREFIX); } || \
	  echo "Building without the plug-in for ONNX Runtime. Its headers come from micromamba, or" \
	       "from a release of ONNX Runtime 1.24 or later that ORT_PREFIX names."

wheel: $(REQUIREMENTS) $(VENV)/wheel.installed | $(ORT_PREFIX) ## Build a wheel in dist, with its native libraries
	rm -rf build/unbundled
	$(CUDA_HINT) $(ORT_HINT) $(BIN)/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/unbundled \
	  '--config-settings=build-dir=build/{wheel_tag}' \
	  --config-settings=cmake.define.HOTLOOP_REQUIRE_CUDA=ON \
	  --config-settings=cmake.define.HOTLOOP_REQUIRE_PLUGIN=ON .
	$(BIN)/auditwheel repair --wheel-dir dist build/unbundled/*.whl

wheels: ## Build the wheel for Python 3.11, and the one for 3.12 and later
	$(MAKE) wheel PYTHON=python3.11 VENV=build/python3.11
	$(MAKE) wheel PYTHON=python3.12 VENV=build/python3.12

test-packages: install wheel $(VENV)/test.installed ## Install the wheel, the sdist, a git URL and the C++ library
	$(CUDA_HINT) $(ORT_HINT) $(BIN)/pytest tests/packages

test-ray: install $(VENV)/test.installed $(VENV)/ray.installed ## Run on a Ray cluster of two local nodes
	$(BIN)/pytest tests/ray

asan: clang ## Run the C++ tests on the CPU under AddressSanitizer and UBSan
	cmake --preset asan
	cmake --build build/asan
	ctest --test-dir build/asan --parallel $(JOBS) --output-on-failure --no-tests=error

# The simulated GPU switches stacks, which ThreadSanitizer cannot follow, so the plain one serves.
tsan: clang install ## Run the tests of threads under ThreadSanitizer, on the CPU and the simulated GPU
	cmake --build $(BUILD) --target fake_cuda
	$(CUDA_HINT) cmake --preset tsan
	cmake --build build/tsan --target runtime_test cuda_test
	build/tsan/tests/runtime_test
	LD_LIBRARY_PATH=$(SIMULATOR) HOTLOOP_REQUIRE_GPU=1 TSAN_OPTIONS=suppressions=tests/cuda/tsan.supp \
	  build/tsan/tests/cuda_test --gtest_filter='*Thread*:CopyTeam.*'

fuzz: clang $(VENV)/test.installed ## Fuzz the model and .npy readers, for FUZZ_SECONDS each
	cmake --preset fuzz
	cmake --build build/fuzz --target model_fuzzer npy_fuzzer
	$(BIN)/python tests/fuzz/seeds.py build/corpus
	set -e; for kind in npy model; do build/fuzz/tests/fuzz/$${kind}_fuzzer build/corpus/$$kind \
	  -max_total_time=$(FUZZ_SECONDS) -timeout=30 -artifact_prefix=build/corpus/; done

lint: install $(VENV)/test.installed $(VENV)/lint.installed ## Check format, style and types
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python tools/tidy.py $(BUILD) $(JOBS)

format: $(VENV)/lint.installed ## Format the C++ and the Python
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff format

bench: install $(VENV)/bench.installed ## Time hotloop beside its peers; installs PyTorch
	$(BIN)/python -m bench $(ARGS)

check: install $(VENV)/bench.installed ## Check the benchmark's models against PyTorch in float64
	$(BIN)/python -m bench.check $(ARGS)

packages:
	@tools/install-packages

clang:
	@tools/install-packages clang libclang-rt-dev libomp-dev

$(BIN)/pip: | packages
	$(PYTHON) -m venv $(VENV)

$(VENV)/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python tools/requirements.py $* > $(VENV)/$*.txt
	$(PIP) --requirement $(VENV)/$*.txt
	@touch $@
