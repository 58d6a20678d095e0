# make demo, make test, make lint, make bench. Each sets up what it needs.

PYTHON ?= python3
VENV ?= .venv
FUZZ_SECONDS ?= 1200
JOBS ?= $(shell nproc)
BIN := $(VENV)/bin
EXTRAS := dev

# The builds of the C tests, from CMakePresets.json. The one with emulated AVX-512 is clang's.
PRESETS := gcc gcc-sanitize clang-sanitize
ifeq ($(shell uname -m),x86_64)
PRESETS += emulated-avx512 neon
else
PRESETS += clang
endif

# The tests compile the library twice with gcc, for C and for the wheel.
CHECKS := test lint test-c test-install test-python test-device test-cuda
$(CHECKS): export CMAKE_C_COMPILER_LAUNCHER := ccache
$(CHECKS): export CMAKE_CUDA_COMPILER_LAUNCHER := ccache
$(CHECKS): export CCACHE_BASEDIR := $(CURDIR)
$(CHECKS): WHEEL_OPTIONS := -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=ON -Ccmake.define.CMAKE_C_COMPILER=gcc

C_FILES = $(shell find include src backends tests examples python -name '*.[ch]' -o -name '*.cpp' -o -name '*.cu')

.PHONY: $(CHECKS) demo example-backend check-device check-threads fuzz check-maths check-models check-architectures format docs bench bench-published bench-cuda package system-packages clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

demo: package
	$(BIN)/python bench/demo.py

test: test-c test-install test-python test-device test-cuda

test-c: $(PRESETS:%=test-c-%)

build-%: system-packages
	cmake --preset $* --log-level=WARNING >/dev/null
	cmake --build build/$* -j $(JOBS) >/dev/null

# Each sanitized build runs half the cases, so they take different ones.
test-c-clang-sanitize: export FATWOOD_TEST_SEED ?= 1
test-c-%: build-%
	ctest --test-dir build/$* -j $(JOBS) --output-on-failure -E cuda

test-install: build-gcc
	tests/check_install.sh build/gcc

# The second run forces a tier, so that no call is left to PyTorch for the sake of speed.
test-python: system-packages package
	$(BIN)/pytest -q -n $(JOBS)
	FATWOOD_ISA=portable $(BIN)/pytest -q -n $(JOBS) \
		$(patsubst %,tests/python/test_%.py,accuracy bools pointwise overloads matmul indexing nearest faults everyday_faults spatial_faults)

test-device: system-packages package
	$(BIN)/pytest -q -n $(JOBS) tests/device --backend built-in $(DEVICE_OPTIONS)
	$(BIN)/pytest -q -n $(JOBS) tests/device --backend example $(DEVICE_OPTIONS)

# The kernels on the host, the second time under ASan, and on the GPU if there is one.
test-cuda: CUDA_TESTS := tests/cuda --on-host=build/gcc/tests/cuda/libfatwood_cuda_on_host.so
test-cuda: build-gcc build-gcc-sanitize package
	ctest --test-dir build/gcc --output-on-failure -R cuda
	ctest --test-dir build/gcc-sanitize --output-on-failure -R cuda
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

# It keeps its corpus, and any input that fails, in build/fuzz.
fuzz: build-clang-sanitize
	mkdir -p build/fuzz/corpus
	cd build/fuzz && ../clang-sanitize/tests/fuzz/fuzz_calls corpus -verbosity=0 -print_final_stats=1 \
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
	$(BIN)/pytest -q -n $(JOBS) tests/architectures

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

bench-cuda: build-gcc package
	$(BIN)/python bench/gpu.py
	compute-sanitizer --error-exitcode 1 build/gcc/tests/cuda/test_cuda build/gcc/libfatwood_cuda.so

$(BIN)/pip:
	tools/make-venv.sh $(PYTHON) $(VENV)

package: $(BIN)/pip
	@echo "Installing fatwood into $(VENV), with PyTorch if there is none. The first time takes minutes."
	$(BIN)/python -m pip install -q --upgrade 'pip>=24'
	$(BIN)/python -m pip install -q -Cbuild-dir=build/wheel $(WHEEL_OPTIONS) '.[$(EXTRAS)]'
	$(BIN)/fatwood build

system-packages:
	tools/system-packages.sh

clean:
	rm -rf build
