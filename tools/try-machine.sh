#!/usr/bin/env bash
# Usage: try-machine.sh LOGS [STEP...]. Builds, tests and times fatwood on a machine with a GPU and
# many cores, in one run that needs no network, and leaves a log of each step in the folder LOGS.
#
# It needs cmake, ninja, nvcc, cmocka and dlpack's header, and a `python3` with PyTorch,
# scikit-build-core, pytest and the package's other dependencies.
set -uo pipefail
cd "$(dirname "$0")/.."
logs=$1
shift
steps=(build test_c test_cuda sanitize bench_cuda bench_cpu bench_products bench_models)
[ $# = 0 ] || steps=("$@")
tree=$PWD/build/machine
export PYTHONPATH=$tree/site FATWOOD_CACHE_DIR=$tree/cache PYTHONUNBUFFERED=1
cuda_test=("$tree/tests/cuda/test_cuda" "$tree/site/fatwood/lib/libfatwood_cuda.so")

build() {
    python3 -m pip install -q --no-index --no-deps --no-build-isolation --upgrade \
        --target "$tree/site" -Cbuild-dir="$tree" -Ccmake.define.FATWOOD_TESTS=ON . &&
        python3 -m fatwood build && python3 -m fatwood info && lscpu && nvidia-smi
}

test_c() { ctest --test-dir "$tree" -j "$(nproc)" --output-on-failure -E cuda; }

test_cuda() {
    local pytest=(python3 -m pytest -q -p no:cacheprovider tests/cuda)
    "${cuda_test[@]}" && "${pytest[@]}" && FATWOOD_ISA=portable "${pytest[@]}" -k 'pointwise or slower'
}

sanitize() {
    for tool in memcheck racecheck; do
        compute-sanitizer --tool $tool --error-exitcode 1 "${cuda_test[@]}" || return
    done
}

bench_cuda() { python3 bench/gpu.py; }

on_threads() {
    for threads in ${THREADS:-1 4 $(nproc)}; do
        echo "Threads: $threads"
        OMP_NUM_THREADS=$threads "$@" || return
    done
}

bench_cpu() { on_threads python3 -m fatwood bench --rounds "${ROUNDS:-2}"; }
bench_models() { on_threads python3 bench/models.py --rounds 1 --beside; }

# Naming the tier keeps the products that a rule would leave to PyTorch.
bench_products() {
    FATWOOD_ISA=$(python3 -c 'from fatwood._library import default_tier; print(default_tier())') \
        on_threads python3 -m fatwood bench matmul --rounds "${ROUNDS:-2}"
}

mkdir -p "$logs"
failed=0
for step in "${steps[@]}"; do
    SECONDS=0
    outcome=passed
    "$step" >"$logs/$step.log" 2>&1 || outcome=FAILED failed=1
    echo "$step $outcome in $SECONDS s"
done
exit $failed
