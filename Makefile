# make demo, make test, make lint, make bench, make wheel. Each sets up what it needs.

PYTHON ?= python3
VENV ?= .venv
FUZZ_SECONDS ?= 600
JOBS ?= $(shell nproc)
BIN := $(VENV)/bin
EXTRAS := dev
# The PyTorch releases that `make wheel` compiles bindings for. The default is the three newest.
TORCH_RELEASES ?=
WHEEL_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/fatwood-wheel
export PYTHON VENV

# The builds of the C tests, from CMakePresets.json. The one with emulated AVX-512 is clang's.
PRESETS := gcc gcc-sanitize clang-sanitize
ifeq ($(shell uname -m),x86_64)
PRESETS += emulated-avx512 neon
else
PRESETS += clang
endif

# The steps of the tests, and what each needs besides a C compiler, CMake and Python: see tools/have.sh.
steps.test-c := $(PRESETS:%=test-c-%)
steps.test-cuda := test-cuda-nvcc test-cuda-gcc test-cuda-gcc-sanitize test-cuda-python
steps.test := $(steps.test-c) test-install test-python test-device $(steps.test-cuda)
needs.test-c-gcc := gcc cmocka
needs.test-c-gcc-sanitize := gcc-11 libasan cmocka
needs.test-c-clang := clang libclang-rt cmocka
needs.test-c-clang-sanitize := $(needs.test-c-clang)
needs.test-c-emulated-avx512 := clang simde/x86/avx512.h cmocka
needs.test-c-neon := aarch64-linux-gnu-gcc qemu-aarch64 cmocka-for-arm64
needs.test-python := c++ python-venv
needs.test-device := $(needs.test-python)
needs.test-cuda-nvcc := nvcc $(needs.test-c-gcc)
needs.test-cuda-gcc := $(needs.test-c-gcc)
needs.test-cuda-gcc-sanitize := $(needs.test-c-gcc-sanitize)
needs.test-cuda-python := $(needs.test-c-gcc) $(needs.test-python)

# Targets that the caller has made already, which `make test` leaves out.
DONE :=
BUILDS := $(PRESETS:%=build-%)
left_out = $(addprefix -o ,system-packages $(patsubst builds,$(BUILDS),$(DONE)))

found = $(if $(shell command -v $1),$1)

# The tests compile the library twice with gcc, for C and for the wheel.
export CMAKE_C_COMPILER_LAUNCHER = $(call found,ccache)
export CMAKE_CUDA_COMPILER_LAUNCHER = $(call found,ccache)
export CCACHE_BASEDIR := $(CURDIR)
CHECKS := lint package-for-tests test-python test-device test-cuda-python
$(CHECKS): WHEEL_OPTIONS = -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON \
	$(if $(call found,gcc),-Ccmake.define.CMAKE_C_COMPILER=gcc)

# With a worker on each core, an OpenMP thread that spins only holds up another worker.
PARALLEL_PYTEST = OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n $(JOBS)

C_FILES = $(shell find include src backends tests examples python -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu')

.PHONY: $(CHECKS) test test-c test-cuda test-install test-cuda-nvcc skipped builds requirements wheel check-wheel \
	demo example-backend check-device check-threads fuzz check-maths check-models check-architectures format docs bench bench-published bench-cuda package system-packages clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

demo: package
	$(BIN)/python bench/demo.py

# They run the steps that this machine can, and then list the others.
test test-c test-cuda: system-packages
	@rm -f build/skipped.txt
	@$(MAKE) $(left_out) \
		$$($(foreach step,$(steps.$@),tools/have.sh $(step) $(needs.$(step)) && echo $(step);)) skipped

skipped:
	@if [ -s build/skipped.txt ]; then \
		echo "The tests that ran have passed. These were skipped:"; sort -u build/skipped.txt; \
		echo "On Debian or Ubuntu, sudo tools/system-packages.sh installs the tools, except nvcc."; \
	else echo "The tests have passed, and no step was skipped."; fi

builds: $(BUILDS)

# The presets use Ninja. A folder that was first built without it has to keep to make.
generator = $(if $(call found,ninja),$(if $(wildcard build/$*/Makefile),$(use_make)),$(use_make))
use_make := -G 'Unix Makefiles'
build-%: system-packages
	cmake --preset $* $(generator) --log-level=WARNING >/dev/null
	cmake --build build/$* -j $(JOBS) >/dev/null

# Each sanitized build runs half the cases, so they take different ones.
test-c-clang-sanitize: export FATWOOD_TEST_SEED ?= 1
test-c-%: build-%
	@tools/have.sh tests/c/test_calls.c dlpack/dlpack.h || true
	ctest --test-dir build/$* -j $(JOBS) --output-on-failure -E cuda

# It takes the C tests' build if there is one, and otherwise builds the library alone.
test-install: preset = $(shell [ -e build/gcc/libfatwood.so ] && echo gcc || echo library)
test-install: system-packages
	$(MAKE) $(left_out) build-$(preset)
	tests/check_install.sh build/$(preset)

# The second run forces a tier, so that no call is left to PyTorch for the sake of speed.
test-python: system-packages package
	$(PARALLEL_PYTEST)
	FATWOOD_ISA=portable $(PARALLEL_PYTEST) \
		$(patsubst %,tests/python/test_%.py,accuracy bools pointwise overloads matmul indexing nearest faults everyday_faults spatial_faults)

test-device: system-packages package
	$(PARALLEL_PYTEST) tests/device --backend built-in $(DEVICE_OPTIONS)
	$(PARALLEL_PYTEST) tests/device --backend example $(DEVICE_OPTIONS)

test-cuda-nvcc: build-gcc
	cmake --build build/gcc --target fatwood_cuda >/dev/null

# The kernels on the host, and on the GPU if there is one.
test-cuda-%: build-%
	ctest --test-dir build/$* --output-on-failure -R cuda

test-cuda-python: CUDA_TESTS := tests/cuda --on-host=build/gcc/tests/cuda/libfatwood_cuda_on_host.so
test-cuda-python: build-gcc package
	$(BIN)/pytest -q $(CUDA_TESTS)
	FATWOOD_ISA=portable $(BIN)/pytest -q $(CUDA_TESTS) -k 'pointwise or slower'

example-backend: build/libfatwood_example.so
build/libfatwood_example.so: backends/example/example.c $(wildcard include/fatwood/*.h)
	mkdir -p build
	$(CC) -std=c11 -O2 -shared -fPIC -pthread -Iinclude $< -o $@

# All of OpInfo's samples and the eight models, on both back ends. It takes about ten minutes.
check-device: DEVICE_OPTIONS := --all-samples
check-device: test-device example-backend
	$(BIN)/python bench/device.py --rounds 1
	$(BIN)/python bench/device.py --rounds 1 --backend build/libfatwood_example.so

check-threads: test-c-thread-sanitize

# Each keeps its corpus, and any input that fails, in build/fuzz.
fuzz: fuzz-calls fuzz-models
fuzz-%: build-clang-sanitize
	mkdir -p build/fuzz/$*
	cd build/fuzz && ../clang-sanitize/tests/fuzz/fuzz_$* $* -verbosity=0 -print_final_stats=1 \
		-len_control=0 -max_len=400 -timeout=10 -max_total_time=$(FUZZ_SECONDS)

# Each unary function on every float32. It takes about half an hour of processor time.
check-maths: build-gcc
	seq 0 $$(($(JOBS) - 1)) | xargs -P $(JOBS) -I PART build/gcc/tests/c/test_maths PART $(JOBS)

# Four published models against stock. It downloads their weights, about 700 MB.
check-models: EXTRAS := dev,pretrained
check-models: package
	$(BIN)/pytest -q tests/pretrained

# Architectures from timm, torchvision and transformers, compiled, against eager mode.
check-architectures: EXTRAS := dev,pretrained
check-architectures: package
	$(PARALLEL_PYTEST) tests/architectures

lint: system-packages package
	clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/check_layers.py .
	tools/clang-tidy.sh $(BIN)/python $(JOBS)

format: package
	clang-format -i $(C_FILES)
	$(BIN)/ruff format .

docs: package
	$(BIN)/python tools/list_operators.py >docs/operators.md

bench: package
	$(BIN)/fatwood bench
	$(BIN)/python bench/scaling.py
	$(BIN)/python bench/opencv.py
	$(BIN)/python bench/numpy_sort.py
	$(BIN)/python bench/models.py
	$(BIN)/python bench/device.py

# Published models beside ONNX Runtime, OpenVINO and llama.cpp, which takes minutes to install.
bench-published: EXTRAS := dev,bench
bench-published: package
	$(BIN)/python bench/published.py inference --plot docs/published.png
	$(BIN)/python bench/published.py training
	$(BIN)/python bench/language.py
	$(BIN)/python bench/exported.py steps
	$(BIN)/python bench/exported.py starts

bench-cuda: build-gcc package
	$(BIN)/python bench/gpu.py
	compute-sanitizer --error-exitcode 1 build/gcc/tests/cuda/test_cuda build/gcc/libfatwood_cuda.so

wheel: $(BIN)/pip
	$(BIN)/python -m pip install -q --upgrade 'pip>=25.1' 'auditwheel>=6' wheel
	tools/build-wheel.sh $(BIN)/python $(WHEEL_CACHE) $(TORCH_RELEASES)

# The wheel in a fresh environment with no compiler. It downloads each PyTorch whole, several GB.
check-wheel: wheel
	tests/check_wheel.sh $(PYTHON) $$(ls -t dist/*manylinux*.whl | head -n 1)

$(BIN)/pip:
	tools/make-venv.sh $(PYTHON) $(VENV)

# Python compiles the modules that it imports, which are a small part of those installed.
INSTALL = $(BIN)/python -m pip install -q $(if $(PYTHONDONTWRITEBYTECODE),,--no-compile)

package: $(BIN)/pip
	@echo "Installing fatwood into $(VENV), with PyTorch if there is none. The first time takes minutes."
	$(BIN)/python -m pip install -q --upgrade 'pip>=24'
	CC='$(CC)' $(INSTALL) -Cbuild-dir=build/wheel $(WHEEL_OPTIONS) '.[$(EXTRAS)]'
	$(BIN)/fatwood build

package-for-tests: package

# What the package depends on, without building it.
requirements: $(BIN)/pip
	$(BIN)/python -m pip install -q --upgrade pip
	$(INSTALL) --only-deps '.[$(EXTRAS)]'

system-packages:
	tools/system-packages.sh

clean:
	rm -rf build
