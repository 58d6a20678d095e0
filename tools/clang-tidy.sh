#!/usr/bin/env bash
# Usage: clang-tidy.sh PYTHON JOBS. Lints all C and C++; PYTHON supplies PyTorch's headers.
set -euo pipefail
python=$1 jobs=$2
tidy=(clang-tidy --quiet --extra-arg=-fno-caret-diagnostics)

# The compilation database lists each template once per variant. A few of those reach all its lines,
# and one of AVX-512's is enough to cover that tier's header.
cmake --preset clang >/dev/null
mkdir -p build/tidy
"$python" -c '
import json, re, sys
kept = r"fatwood_(?!portable|avx|neon)|(avx2|neon)_(f32|i32|i64)|portable_(f64|u8)|avx512_f32.*(gather|bfloat16|triples)"
json.dump([entry for entry in json.load(sys.stdin)
           if "/tests/" in entry["file"] or re.search(kept, entry["command"].split(" -o ")[1])], sys.stdout)
' <build/clang/compile_commands.json >build/tidy/compile_commands.json

mapfile -t includes < <("$python" -c '
from fatwood._toolchain import imported_torch
print(*(f"-isystem{path}" for path in imported_torch().includes), sep="\n")')
# The binding is the slowest, and so runs beside the rest.
"${tidy[@]}" python/fatwood/binding/*.cpp -- \
    -std=c++20 -Wall -Wextra -DAT_PER_OPERATOR_HEADERS -DFATWOOD_DISTRIBUTED -Iinclude "${includes[@]}" &
binding=$!
find src tests backends -name '*.c' | xargs -P "$jobs" -n 1 "${tidy[@]}" -p build/tidy

c_flags=(-std=c11 -D_GNU_SOURCE -Iinclude -Isrc)
"${tidy[@]}" examples/*.c -- "${c_flags[@]}" -Ibuild/clang/generated
if [ "$(uname -m)" = x86_64 ]; then
    variant=(src/loops/gather_tmpl.c -- "${c_flags[@]}" -DFW_REAL=f32 -DFW_REAL_f32)
    "${tidy[@]}" "${variant[@]}" --target=aarch64-linux-gnu -DFW_ISA=neon -DFW_ISA_neon
    "${tidy[@]}" "${variant[@]}" -mavx2 -mfma -mf16c -Wno-psabi -DFW_ISA=avx512 -DFW_ISA_avx512 \
        -include tests/c/emulated_avx512.h
fi
wait "$binding"
