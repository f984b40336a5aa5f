# Each target sets up what it needs in .venv and build/.

PYTHON ?= python3
# Version 19 or later, with its sanitizers' libraries.
CLANG ?= clang++
FUZZ_SECONDS ?= 300
BUILD := build/cmake
export PATH := $(CURDIR)/.venv/bin:$(PATH)
CXX_FILES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h' '*.cuh')

.PHONY: build demo test test-gpu test-package test-sanitizers test-address test-thread test-old-x86 \
	test-aarch64 sanitize-gpu fuzz wheel lint format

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

# Each worker takes half a gigabyte of the GPU for its context, and a huge test most of its memory.
test-gpu: build .venv/test.installed
	$(BUILD)/tests/cpp/wootz_tests
	OPENBLAS_NUM_THREADS=1 pytest -q -n auto --maxprocesses 12 --device gpu -m 'not huge'
	pytest -q --device gpu -m huge

# Builds the C++ example against an installed copy, as a user's project would.
test-package: build
	cmake --install $(BUILD) --prefix build/package > /dev/null
	cmake -S examples/cpp -B build/example -G Ninja -DCMAKE_PREFIX_PATH=$(CURDIR)/build/package > /dev/null
	cmake --build build/example
	build/example/softmax

# Builds the target $(2) with Clang in build/$(1), with that folder's options.
define build_with_clang
	cmake -S . -B build/$(1) -G Ninja -DCMAKE_CXX_COMPILER=$(CLANG) -DWOOTZ_TESTS=ON $(OPTIONS.$(1)) > /dev/null
	cmake --build build/$(1) --target $(2)
endef
OPTIONS.address := -DWOOTZ_SANITIZE=address,undefined
# TSan sees no access that is wider than the baseline's vectors.
OPTIONS.thread := -DWOOTZ_SANITIZE=thread -DCMAKE_CXX_FLAGS=-DHWY_COMPILE_ONLY_STATIC
OPTIONS.aarch64 := --toolchain tests/aarch64/toolchain.cmake -DCMAKE_SYSROOT=$(CURDIR)/build/sysroot
# Sanitizers cannot follow the driver's memory or OpenBLAS's threads.
SANITIZED := CUDA_VISIBLE_DEVICES= OPENBLAS_NUM_THREADS=1 WOOTZ_NUM_THREADS=3 UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

test-sanitizers: test-address test-thread

test-address test-thread: test-%: .venv/build.installed
	$(call build_with_clang,$*,wootz_tests)
	$(SANITIZED) build/$*/tests/cpp/wootz_tests

# compute-sanitizer comes with the CUDA toolkit.
sanitize-gpu: build .venv/test.installed
	python tests/sanitize_gpu.py

# Each parser keeps its corpus in build/corpus. What fails is left where the C++ tests replay it.
fuzz: $(addprefix fuzz-,npy npz safetensors gguf function einsum)
fuzz-%: .venv/build.installed
	$(call build_with_clang,address,wootz_fuzz)
	mkdir -p build/corpus/$*
	$(SANITIZED) build/address/tests/fuzz/wootz_fuzz --$* build/corpus/$* -max_total_time=$(FUZZ_SECONDS) \
		-max_len=4096 -timeout=10 -malloc_limit_mb=256 -artifact_prefix=tests/fuzz/findings/$*-

# As a CPU without AVX-512, and as one without AVX2.
test-old-x86: test-as-Haswell test-as-Nehalem
test-as-%: build
	CUDA_VISIBLE_DEVICES= qemu-x86_64 -cpu $* $(BUILD)/tests/cpp/wootz_tests

build/sysroot: tests/aarch64/fetch.py | .venv/build.installed
	rm -rf $@ $@.partial
	python $< $@.partial
	mv $@.partial $@

# As a CPU with bfloat16 products, and as one with ARMv8.0 alone.
test-aarch64: build/sysroot
	$(call build_with_clang,aarch64,wootz_tests assume_bfloat16)
	qemu-aarch64 -L $< -cpu max,pauth=off -E LD_PRELOAD=build/aarch64/tests/cpp/libassume_bfloat16.so \
		build/aarch64/tests/cpp/wootz_tests
	qemu-aarch64 -L $< -cpu cortex-a72 build/aarch64/tests/cpp/wootz_tests

# Leaves the source package and a manylinux wheel in dist/, and tries the wheel with nothing on the PATH.
wheel: .venv/wheel.installed
	rm -rf dist build/unrepaired
	python -m build --no-isolation --sdist
	python -m build --no-isolation --wheel -o build/unrepaired -C build-dir=build/wheel -C cmake.define.WOOTZ_MANYLINUX=ON
	AUDITWHEEL_LD_LIBRARY_PATH=$(CURDIR)/build/wheel/dependencies/lib auditwheel repair -w dist build/unrepaired/*.whl
	python -m venv --clear build/wheel-trial
	build/wheel-trial/bin/pip install --quiet dist/*.whl
	env -i PATH= build/wheel-trial/bin/wootz demo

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
