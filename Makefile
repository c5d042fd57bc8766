# Each target that needs Python makes its own environment under build/.
PYTHON ?= python3
PADDLE ?= 3.3.1
NVCC ?= nvcc
# For the wheel. What runs on this machine is built for its own GPUs.
CUDA_ARCHS ?= $(if $(filter cuda-check bench-cuda bench-cuda-logits,$(MAKECMDGOALS)),$(OWN_CHIPS),70 80 90)
OWN_CHIPS = $(or $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d . | sort -u),\
	$(error nvidia-smi found no GPU. Set CUDA_ARCHS))
JOBS ?= $(shell nproc)
SHELL := bash
.SHELLFLAGS := -eo pipefail -c
.DELETE_ON_ERROR:

SOURCES := pyproject.toml CMakeLists.txt $(shell find src csrc -type f -not -name '*.pyc')
CXX_FILES := $(filter %.h %.cc %.cu,$(SOURCES)) $(wildcard tests/*/*.cc)
environment = build/venv-$(1)-$(PADDLE)
installed = $(call environment,$(1))/installed
bin = $(call environment,$(1))/bin

.PHONY: test test-slow test-device bench-device test-exhaustive test-amp test-user-settings test-peers test-paddleformers test-wheel test-windows test-huge wheel demo demo-language-model \
	lint bench bench-language-model bench-cuda bench-cuda-logits accuracy sanitize aarch64 cuda cuda-check cuda-for-wheel

PYTEST = $(call bin,test)/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup

test: $(call installed,test)
	$(PYTEST) $(ARGS)

test-slow: $(call installed,test)
	$(call release,pn_simulated_cuda)
	$(PYTEST) -m "slow and not exhaustive" $(ARGS)

# The plug-in device plays a GPU, with the simulated CUDA library as our kernels.
ON_THE_DEVICE = $(call release,pn_simulated_cuda) && $(call bin,test)/python -m tests.stand_in.machines

test-device: $(call installed,test)
	$(ON_THE_DEVICE) -m pytest -q -n auto --maxprocesses 4 -m on_a_gpu $(ARGS)

bench-device: $(call installed,test)
	$(ON_THE_DEVICE) -m benchmarks.device_steps $(ARGS)

test-exhaustive: $(call installed,test)
	$(PYTEST) -m exhaustive $(ARGS)

# The portable values and gradients again, at the level of mixed precision that casts the most.
test-amp: $(call installed,test)
	$(PYTEST) --amp O2 -k "portable-cpu and not (-ast or -sot)" $(ARGS) \
		tests/elementwise/test_{values,gradients}.py tests/logits/test_{values,log_prob,losses}.py

# Values and gradients again: with the flag that the images for Ascend and MLU set, and under
# to_static as a GPU runs it by default. Under that flag a slice is a copy, and never a view.
test-user-settings: $(call installed,test)
	FLAGS_use_stride_kernel=0 $(PYTEST) -k "not (-ast or -sot or -static or still_a_view)" $(ARGS) \
		tests/elementwise/test_{values,gradients,operands}.py tests/logits/test_{values,log_prob,losses,row_mask,pieces}.py
	$(PYTEST) --cinn -m "" -k "((-ast or [ast) and not (float16 or float64)) or test_to_static" $(ARGS) \
		tests/elementwise/test_{values,gradients,known_faults}.py \
		tests/logits/test_{values,options,log_prob,losses}.py tests/training/test_to_static.py

test-peers: $(call installed,bench)
	$(call release,pn_simulated_cuda)
	$(call bin,bench)/python -m pytest -q -m peers tests/training/test_autograd.py \
		tests/elementwise/test_simulated_cuda.py tests/distribution/test_like_pytorch.py

test-paddleformers: $(call installed,paddleformers)
	$(call bin,paddleformers)/python -m tests.programs.paddleformers_models

test-huge: $(call installed,test)
	$(call release,pn_simulated_cuda)
	$(call bin,test)/python -m pytest -q -m huge

wheel: cuda-for-wheel
	$(PYTHON) -m tools.build_wheels $(WHEEL_CUDA)/libpn_cuda.so $(CUDA_ARCHS)

test-wheel: wheel $(call installed,test)
	$(call bin,test)/python -m pytest -q -m wheel tests/package/test_packaging.py $(ARGS)

test-windows:
	tools/test_windows.sh $(ARGS)

demo-language-model: $(call installed,language-model)
	$(call bin,language-model)/python examples/language_model/distil.py

bench-language-model: $(call installed,language-model)
	$(call bin,language-model)/python -m benchmarks.real_logits

demo: $(call installed,demo)
	$(call bin,demo)/python examples/quick_start.py
	$(call bin,demo)/python examples/nmf_digits.py
	$(call bin,demo)/python examples/negative_binomial_regression.py

lint: WARNINGS = --config-settings=cmake.define.PN_WERROR=ON
lint: $(call installed,lint)
	$(call bin,lint)/ruff check .
	$(call bin,lint)/ruff format --check .
	$(call bin,lint)/mypy
	$(call bin,lint)/clang-format --dry-run --Werror $(CXX_FILES)
	$(call bin,lint)/python tools/compile_adapter.py build/lint/adapter.so -Wall -Wextra -Werror
	$(call bin,lint)/python tools/tables.py | cmp - csrc/scalar/tables.h
	cmake -DPN_WERROR=ON --log-level=WARNING build/release && $(call release,all kernels_check pn_simulated_cuda)
	$(call bin,lint)/python tools/check_vectorised.py build/release

bench: $(call installed,bench)
	$(call bin,bench)/python -m benchmarks.speed $(ARGS)

accuracy: $(call installed,bench)
	$(call bin,bench)/python -m benchmarks.accuracy $(ARGS)

# The package is installed as users get it, not in editable mode. Its build folder is kept, so only
# changed C++ is compiled, and lint and the checks of the kernels use the same build.
PIP = $(@D)/bin/pip --quiet --disable-pip-version-check

release = cmake --build build/release --target $(1)

build/package/tools: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(PIP) install "scikit-build-core>=0.12" ninja
	touch $@

build/package/built: $(SOURCES) build/package/tools
	rm -f $(@D)/*.whl
	$(PIP) wheel --no-deps --no-build-isolation --wheel-dir $(@D) $(WARNINGS) \
		--config-settings=build-dir=build/release --config-settings=cmake.define.PN_CHECKS=ON .
	touch $@

build/venv-%-$(PADDLE)/installed: build/package/built
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(PIP) install --force-reinstall --no-deps build/package/*.whl
	$(PIP) install "paddlepaddle==$(PADDLE)" "$$(echo build/package/*.whl)[cpu,$*]"
	touch $@

# The kernel library alone, with no Paddle.

cmake = cmake -S . -B build/$(1) --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -DPN_WERROR=ON \
	-DPN_CHECKS=ON $(2) && cmake --build build/$(1) --target kernels_check -j $(JOBS) -- --no-print-directory

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all
# These checks would keep every number of the arithmetic in memory, and make it very slow to compile.
# Alignment stays for the CUDA thread bodies, which rely on it.
NOT_IN_ARITHMETIC := -fno-sanitize-address-use-after-scope;-fno-sanitize=null,pointer-overflow,object-size,vptr

sanitize:
	$(call cmake,sanitize,-DCMAKE_CXX_FLAGS_RELEASE="-O1 -g1 $(SANITIZERS)" \
		-DPN_LOOP_FLAGS="$(NOT_IN_ARITHMETIC);-fno-sanitize=alignment" -DPN_CHECK_FLAGS="$(NOT_IN_ARITHMETIC)")
	build/sanitize/kernels_check

aarch64: build/package/built
	$(call release,kernels_check)
	$(call cmake,aarch64,-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++)
	build/release/kernels_check | tee build/release/checksum
	qemu-aarch64 -L /usr/aarch64-linux-gnu build/aarch64/kernels_check | tee build/aarch64/checksum
	cmp build/release/checksum build/aarch64/checksum

# The CUDA library: machine code for the chips in CUDA_ARCHS, and PTX for later ones. It is built by
# the wheel's own compilers, or by NVCC to be run on this machine. Neither needs CMake or Paddle.

CHIPS := $(shell printf '%s\n' $(CUDA_ARCHS) | sort -n)
WHEEL_CUDA := build/wheel/sm$(shell printf _%s $(CHIPS))
CUDA := build/cuda/sm$(shell printf _%s $(CHIPS))
CUDA_SOURCES := $(filter %.cu,$(SOURCES))
CUDA_HEADERS := csrc/cuda/nvcc.flags $(filter-out csrc/paddle/%,$(filter %.h,$(SOURCES)))
CUDA_COMMAND = $(NVCC) -ccbin $(CXX) --options-file csrc/cuda/nvcc.flags -Icsrc -Werror=all-warnings \
	$(foreach chip,$(CHIPS),-gencode=arch=compute_$(chip),code=sm_$(chip)) \
	-gencode=arch=compute_$(lastword $(CHIPS)),code=compute_$(lastword $(CHIPS))
with_wheels_compilers = compilers=$$($(PYTHON) -m tools.toolchains); \
	$(MAKE) --no-print-directory -j $(JOBS) $$compilers CUDA=$(WHEEL_CUDA)

$(CUDA)/%.cu.o: csrc/%.cu $(CUDA_HEADERS)
	@mkdir -p $(@D)
	$(CUDA_COMMAND) -c $< -o $@

$(CUDA)/libpn_cuda.so: $(CUDA_SOURCES:csrc/%=$(CUDA)/%.o)
	$(CUDA_COMMAND) -shared -Xlinker=-s $^ -o $@

$(CUDA)/%.cc.o: csrc/%.cc $(CUDA_HEADERS)
	@mkdir -p $(@D)
	$(CUDA_COMMAND) -Xcompiler=-O1,-ffp-contract=off,-Wall,-Wextra \
		-DPN_FIND_LOOPS=find_loops_baseline -DPN_RUN_ROWS=run_rows_baseline -c $< -o $@

$(CUDA)/cuda_check: $(CUDA)/libpn_cuda.so $(patsubst %,$(CUDA)/%.cc.o,checks/cuda_check checks/kinds \
		elementwise/cpu/driver elementwise/cpu/loops rows/cpu/driver rows/cpu/loops tiles/cpu/driver)
	$(CUDA_COMMAND) $(filter %.o,$^) -L$(@D) -lpn_cuda -Xlinker=-rpath,$(abspath $(@D)) -o $@

cuda-for-wheel:
	$(with_wheels_compilers) $(WHEEL_CUDA)/libpn_cuda.so

cuda: cuda-for-wheel
	$(PYTHON) -m tools.check_instructions $(WHEEL_CUDA)/libpn_cuda.so $(ARGS)
	$(with_wheels_compilers) $(WHEEL_CUDA)/cuda_check

cuda-check: $(CUDA)/cuda_check
	$<

# With the PyTorch and JAX that PYTHON has, as they must fit the machine's driver.
bench-cuda: $(CUDA)/libpn_cuda.so
	$(PYTHON) -m benchmarks.cuda $< $(ARGS)

bench-cuda-logits: $(CUDA)/libpn_cuda.so
	$(PYTHON) -m benchmarks.cuda_rows $< $(ARGS)
