# Each target that needs Python makes its own environment under build/.
PYTHON ?= python3
PADDLE ?= 3.3.1
NVCC ?= nvcc
SHELL := bash
.SHELLFLAGS := -eo pipefail -c
.DELETE_ON_ERROR:

SOURCES := pyproject.toml CMakeLists.txt $(shell find src csrc -type f -not -name '*.pyc')
CXX_FILES := $(filter %.h %.cc %.cu,$(SOURCES))
environment = build/venv-$(1)-$(PADDLE)
installed = $(call environment,$(1))/installed
bin = $(call environment,$(1))/bin

.PHONY: test test-slow test-gpu-habits test-peers test-wheel test-windows test-huge wheel demo demo-language-model \
	lint bench accuracy sanitize aarch64 cuda cuda-check

PYTEST = $(call bin,test)/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup

test: $(call installed,test)
	$(PYTEST) $(ARGS)

test-slow: $(call installed,test)
	$(PYTEST) -m slow $(ARGS)

# The portable values and gradients again, as a GPU computes them and inside mixed precision.
test-gpu-habits: $(call installed,test)
	for level in O1 O2 OD; do \
		$(PYTEST) --gpu-habits $$level -k "portable-cpu and not (-ast or -sot)" $(ARGS) \
			tests/test_{values,gradients,logits}.py; \
	done

test-peers: $(call installed,bench)
	$(call bin,bench)/python -m pytest -q -m peers tests/test_autograd.py

test-huge: $(call installed,test)
	$(call bin,test)/python -m pytest -q -m huge

wheel:
	$(PYTHON) tools/build_wheels.py

test-wheel: wheel $(call installed,test)
	$(call bin,test)/python -m pytest -q -m wheel tests/test_packaging.py $(ARGS)

test-windows:
	tools/test_windows.sh $(ARGS)

demo-language-model: $(call installed,language-model)
	$(call bin,language-model)/python examples/language_model/distil.py

demo: $(call installed,demo)
	$(call bin,demo)/python examples/quick_start.py
	$(call bin,demo)/python examples/nmf_digits.py

lint: $(call installed,lint)
	$(call bin,lint)/ruff check .
	$(call bin,lint)/ruff format --check .
	$(call bin,lint)/mypy
	$(call bin,lint)/clang-format --dry-run --Werror $(CXX_FILES)
	$(call bin,lint)/python tools/compile_adapter.py cpu build/lint/adapter.so
	$(call bin,lint)/python tools/tables.py | cmp - csrc/scalar/tables.h
	$(call cmake,release)
	$(call bin,lint)/python tools/check_vectorised.py build/release

bench: $(call installed,bench)
	$(call bin,bench)/python -m benchmarks.speed $(ARGS)

accuracy: $(call installed,bench)
	$(call bin,bench)/python -m benchmarks.accuracy $(ARGS)

# The package is built once, and installed as users get it, not in editable mode.
PIP = $(@D)/bin/pip --quiet --disable-pip-version-check

build/package/built: $(SOURCES)
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	rm -f $(@D)/*.whl
	$(PIP) wheel --no-deps --wheel-dir $(@D) .
	touch $@

build/venv-%-$(PADDLE)/installed: build/package/built
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(PIP) install --force-reinstall --no-deps build/package/*.whl
	$(PIP) install "paddlepaddle==$(PADDLE)" "$$(echo build/package/*.whl)[cpu,$*]"
	touch $@

# The kernel library alone: no Paddle and no Python.

cmake = cmake -S . -B build/$(1) --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DPN_WERROR=ON \
	-DPN_CHECKS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON $(2) && cmake --build build/$(1) -j 2 -- --no-print-directory

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# These checks would keep every number of the arithmetic in memory, and make it very slow to compile.
# Alignment stays for the CUDA thread bodies, which rely on it.
NOT_IN_ARITHMETIC := -fno-sanitize-address-use-after-scope;-fno-sanitize=null,pointer-overflow,object-size,vptr

sanitize:
	$(call cmake,sanitize,-DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1 $(SANITIZERS)" \
		-DPN_LOOP_FLAGS="$(NOT_IN_ARITHMETIC);-fno-sanitize=alignment" -DPN_CHECK_FLAGS="$(NOT_IN_ARITHMETIC)")
	build/sanitize/kernels_check

aarch64:
	$(call cmake,release)
	$(call cmake,aarch64,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	build/release/kernels_check | tee build/release/checksum
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/kernels_check | tee build/aarch64/checksum
	cmp build/release/checksum build/aarch64/checksum

# The flags that cuda_build.py uses, for the chips in CUDA_ARCHS, with PTX for later ones.
CUDA_ARCHS ?= 80 90
NEWEST := $(lastword $(CUDA_ARCHS))
CUDA_CODE := $(foreach arch,$(CUDA_ARCHS),-gencode=arch=compute_$(arch),code=sm_$(arch)) \
	-gencode=arch=compute_$(NEWEST),code=compute_$(NEWEST)
CUDA_FLAGS := -std=c++17 -O3 --fmad=false --ftz=false --prec-div=true -Icsrc -Werror=all-warnings

build/cuda/libpn_cuda.so: $(CXX_FILES)
	mkdir -p $(@D)
	$(NVCC) $(CUDA_FLAGS) $(CUDA_CODE) --threads 0 -shared -Xcompiler=-fPIC,-fvisibility=hidden \
		csrc/cuda/launch.cu -o $@

# Built without CMake or Paddle, which a machine with a GPU may lack.
build/cuda/loops.o: $(CXX_FILES)
	mkdir -p $(@D)
	$(CXX) -std=c++17 -O1 -ffp-contract=off -Icsrc -DPN_FIND_LOOPS=find_loops_baseline \
		-c csrc/cpu/loops.cc -o $@

build/cuda/cuda_check: build/cuda/libpn_cuda.so build/cuda/loops.o
	$(NVCC) $(CUDA_FLAGS) -Xcompiler=-ffp-contract=off,-Wall,-Wextra \
		csrc/checks/cuda_check.cc csrc/cpu/driver.cc build/cuda/loops.o \
		-L$(@D) -lpn_cuda -Xlinker=-rpath,$(abspath $(@D)) -o $@

cuda: build/cuda/cuda_check $(call installed,lint)
	$(call bin,lint)/python tools/compile_adapter.py cuda build/cuda/cuda_branch.o

cuda-check: build/cuda/cuda_check
	$<
