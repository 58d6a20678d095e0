#!/usr/bin/env bash
# Installs the C library from a build directory, and uses it as a C programmer would.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix=$scratch/prefix
have=$(dirname "$0")/../tools/have.sh

cmake --install "$1" --prefix "$prefix" >/dev/null
PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name fatwood.pc)")
export PKG_CONFIG_PATH
libdir=$(dirname "$PKG_CONFIG_PATH")
flags=(-I"$prefix/include" -L"$libdir" -lfatwood)
if "$have" "the installed pkg-config file" pkg-config; then
    read -ra flags <<<"$(pkg-config --cflags --libs fatwood)"
fi

cmake -S examples -B "$scratch" -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
cmake --build "$scratch" >/dev/null
cc -std=c11 -pedantic -Wall -Werror examples/blend.c "${flags[@]}" -Wl,-rpath,"$libdir" -o "$scratch/blend_pkg"
for program in blend blend_static blend_pkg; do
    diff <("$scratch/$program") <(printf '0 3 10 12\n16 15 18 12\n')
done
printf 'P6 4 3 255\n%s' abcdefghijklmnopqrstuvwxyz0123456789 >"$scratch/image.ppm"
# test_export.py compares its odds with PyTorch's.
[ "$("$scratch/classify" tests/stored/vision_1.fw "$scratch/image.ppm" | grep -c '^class [0-9]*: [0-9.]*%$')" = 5 ]
as_cxx() { c++ -pedantic -Wall -Werror -fsyntax-only -I"$prefix/include" -x c++ "$@"; }
if "$have" "the headers as C++" c++; then
    as_cxx "$prefix"/include/fatwood/{fatwood,aten}.h
fi
if "$have" "fatwood/dlpack.h as C++" c++ dlpack/dlpack.h; then
    as_cxx "$prefix/include/fatwood/dlpack.h"
fi
cc -std=c11 -pedantic -Wall -Wextra -Werror -fsyntax-only -I"$prefix/include" -x c - <<<"#include <fatwood/aten.h>"

strip -o "$scratch/stripped.so" "$libdir/libfatwood.so"
size=$(wc -c <"$scratch/stripped.so")
if [ "$size" -ge 15000000 ]; then
    echo "The stripped library has $size bytes, and must stay under 15 MB." >&2
    exit 1
fi

strays=$(
    nm -D --defined-only -j "$libdir/libfatwood.so" | grep -v '^fw_' || true
    nm -g --defined-only -j "$libdir/libfatwood.a" | grep -vE '^(fw_|$)|:$' || true
    readelf -d "$libdir/libfatwood.so" | grep NEEDED | grep -vE '\[(libc|libdl|libm|libpthread|ld-linux[^.]*)\.so' || true
)
if [ -n "$strays" ]; then
    printf 'The library has symbols outside fw_, or needs other libraries:\n%s\n' "$strays" >&2
    exit 1
fi

# What was written to the docs of 0.4.0 still builds without a warning, and works.
strict=(-std=c11 -pedantic -Wall -Wextra -Werror)
cc "${strict[@]}" -shared -fPIC -pthread -I"$prefix/include" backends/example/example.c -o "$scratch/libexample.so"
cc "${strict[@]}" tests/documented.c "${flags[@]}" -Wl,-rpath,"$libdir" -o "$scratch/documented"
(cd "$scratch" && ./documented)
grep -qF '[libfatwood.so.1]' <(readelf -d "$scratch/documented")
echo "The installed library works, and has $((size / 1000000)).$((size / 100000 % 10)) MB when stripped."
