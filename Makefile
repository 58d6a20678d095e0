# make demo, make test, make lint, make bench. Each sets up what it needs.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= $(shell nproc)
BIN := $(VENV)/bin

# The builds of the C tests, from CMakePresets.json.
PRESETS := gcc clang gcc-sanitize clang-sanitize
ifeq ($(shell uname -m),x86_64)
PRESETS += emulated-avx512 neon
endif

C_FILES = $(shell find include src tests examples python -name '*.[ch]' -o -name '*.cpp')

.PHONY: demo test test-c test-install test-python lint format bench package system-packages clean
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

demo: package
	$(BIN)/python bench/demo.py

test: test-c test-install test-python

test-c: $(PRESETS:%=test-c-%)

build-%: system-packages
	cmake --preset $* --log-level=WARNING >/dev/null
	cmake --build build/$* -j $(JOBS) >/dev/null

test-c-%: build-%
	ctest --test-dir build/$* -j $(JOBS) --output-on-failure

test-install: build-gcc
	tests/check_install.sh build/gcc

# The second run forces a tier, so that no call is left to PyTorch for the sake of speed.
test-python: package
	$(BIN)/pytest -q
	FATWOOD_ISA=portable $(BIN)/pytest -q $(patsubst %,tests/python/test_%.py,pointwise nearest faults spatial_faults)
	FATWOOD_ISA=portable $(BIN)/pytest -q tests/python/test_opinfo.py -k "lerp or addc or sigmoid or quantile or nearest"

lint: package system-packages
	clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	tools/clang-tidy.sh $(BIN)/python $(JOBS)

format: package
	clang-format -i $(C_FILES)
	$(BIN)/ruff format .

bench: package
	$(BIN)/python bench/operators.py calls first layouts resampling interpolation grids pooling rearranging
	$(BIN)/python bench/opencv.py
	$(BIN)/python bench/models.py

$(BIN)/pip:
	tools/make-venv.sh $(PYTHON) $(VENV)

package: $(BIN)/pip
	@echo "Installing fatwood into $(VENV), with PyTorch if there is none. The first time takes minutes."
	$(BIN)/python -m pip install -q --upgrade 'pip>=24'
	$(BIN)/python -m pip install -q -Cbuild-dir=build/wheel '.[dev]'
	$(BIN)/fatwood build

system-packages:
	tools/system-packages.sh

clean:
	rm -rf build
