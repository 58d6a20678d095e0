#!/usr/bin/env bash
# Usage: check_wheel.sh PYTHON WHEEL. Installs the wheel in a fresh environment with no compiler on the
# PATH, and runs a model there on each PyTorch release that the wheel has a binding for.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -m venv "$scratch/venv"
bare() { env -u CC -u CXX -u PYTHONPATH PATH="$scratch/venv/bin" FATWOOD_CACHE_DIR="$scratch/cache" "$@"; }

releases=$("$1" -m zipfile -l "$2" | grep -oP 'prebuilt/torch-\K[^-]+')
for release in $releases; do
    bare pip install -q --no-compile --only-binary :all: "$2" numpy "torch==$release"
    bare python "$(dirname "$0")/wheel_model.py"
    if [ -e "$scratch/cache" ]; then
        echo "With PyTorch $release, fatwood wrote to its cache." >&2
        exit 1
    fi
done
bare fatwood info
