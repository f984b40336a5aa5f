# Each target sets up what it needs in .venv and build/.

PYTHON ?= python3
BUILD := build/cmake
export PATH := $(CURDIR)/.venv/bin:$(PATH)
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h' '*.cuh')

.PHONY: build demo test test-gpu test-package lint format

.venv/%.installed: pyproject.toml | .venv
	pip install --quiet --group $*
	touch $@

.venv:
	$(PYTHON) -m venv .venv
	pip install --quiet 'pip>=25.1'

build: .venv/build.installed
	pip install --quiet --no-build-isolation -C build-dir=$(BUILD) -C cmake.define.WOOTZ_TESTS=ON .

demo: build
	wootz demo

test: build .venv/test.installed test-package
	CUDA_VISIBLE_DEVICES= $(BUILD)/tests/cpp/wootz_tests
	pytest -q -n auto

# Each worker takes half a gigabyte of the GPU for its context.
test-gpu: build .venv/test.installed
	$(BUILD)/tests/cpp/wootz_tests
	OPENBLAS_NUM_THREADS=1 pytest -q -n auto --maxprocesses 12 --device gpu

# Builds the C++ example against an installed copy, as a user's project would.
test-package: build
	cmake --install $(BUILD) --prefix build/package > /dev/null
	cmake -S examples/cpp -B build/example -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/package > /dev/null
	cmake --build build/example
	build/example/softmax

lint: build .venv/lint.installed
	@echo clang-format
	@clang-format --dry-run --Werror $(CXX_FILES)
	ruff format --check
	ruff check
	mypy
	@echo clang-tidy
	@printf '%s\n' $(filter %.cpp,$(CXX_FILES)) | xargs -P $$(nproc) -n 1 clang-tidy --quiet -p $(BUILD) --extra-arg=-fno-caret-diagnostics

format: .venv/lint.installed
	clang-format -i $(CXX_FILES)
	ruff format
