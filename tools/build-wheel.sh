#!/usr/bin/env bash
# Usage: build-wheel.sh PYTHON CACHE [RELEASE...]. Writes a manylinux_2_28 wheel to dist/, with bindings
# for those PyTorch releases, or for the three newest on PyPI. PYTHON has auditwheel and wheel. The
# compilers and PyTorch's wheels are downloaded into the folder CACHE.
set -euo pipefail
python=$1 cache=$2
shift 2
machine=$(uname -m)
conda_platform=linux-${machine/x86_64/64}

# The kernels are tuned for gcc 12. The sysroot keeps out what glibc has gained since 2.28.
toolchain=$cache/toolchain
export CC=$toolchain/bin/$machine-conda-linux-gnu-gcc CXX=$toolchain/bin/$machine-conda-linux-gnu-g++
export CUDAHOSTCXX=$CXX PATH=$PATH:$toolchain/bin
if [ ! -x "$CXX" ]; then
    if ! command -v micromamba >/dev/null; then
        echo "A manylinux wheel needs compilers from conda-forge, which micromamba fetches. It is one file," \
             "and needs no root: see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html" >&2
        exit 1
    fi
    micromamba create -q -y -p "$toolchain" --override-channels -c conda-forge \
        "gxx_impl_$conda_platform=12" "sysroot_$conda_platform=2.28" patchelf
fi

releases=("$@")
if [ $# = 0 ]; then
    newest=$("$python" -m pip index versions --json torch |
             "$python" -c 'import json, sys; print(*json.load(sys.stdin)["versions"][:3])')
    read -ra releases <<<"$newest"
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
echo "Compiling the library. The first time takes minutes."
# Flags from the environment, such as -march=native, have no place in a wheel for every machine.
env -u CFLAGS -u LDFLAGS "$python" -m pip wheel -q --no-deps -Cbuild-dir=build/manylinux -w "$scratch" .
"$python" -m wheel unpack -d "$scratch/unpacked" "$scratch"/*.whl >/dev/null
tree=$(echo "$scratch"/unpacked/*)

for release in "${releases[@]}"; do
    echo "Compiling the binding for PyTorch $release."
    "$python" -m pip download -q --no-deps --only-binary :all: -d "$cache/torch-$release" "torch==$release"
    wheels=("$cache/torch-$release"/*.whl)
    CXX="'$CXX' '-ffile-prefix-map=$tree/='" PYTHONPATH=$tree "$python" -B tools/prebuild_binding.py "${wheels[0]}"
done

"$toolchain/bin/$machine-conda-linux-gnu-strip" "$tree"/fatwood/prebuilt/*.so
# conda's gcc records its own folder as the search path.
patchelf --set-rpath '$ORIGIN/../lib' "$tree"/fatwood/{lib,prebuilt}/*.so

mkdir "$scratch/packed"
"$python" -m wheel pack -d "$scratch/packed" "$tree" >/dev/null
# It fails on any symbol that is newer than the tag allows. PyTorch's libraries come with PyTorch.
"$python" -m auditwheel repair --plat "manylinux_2_28_$machine" --only-plat \
    --exclude libtorch_cpu.so --exclude libc10.so -w dist "$scratch"/packed/*.whl
