#!/usr/bin/env bash
# Usage: have.sh CHECK NEED... Succeeds if this machine has all that a check needs. Otherwise it notes
# the check in build/skipped.txt, which `make test` prints last. A NEED is a program, a header or one
# of the names below. Under FATWOOD_NO_SKIPS=1 it always succeeds, so that the check runs and fails.
set -uo pipefail
check=$1
shift

links() { "$@" -x c - -o /dev/null <<<'int main(void) { return 0; }'; }

has() {
    case $1 in
        *.h) "${CC:-cc}" -E -x c - <<<"#include <$1>" ;;
        cmocka) links "${CC:-cc}" -lcmocka && has cmocka.h ;;
        cmocka-for-arm64) links aarch64-linux-gnu-gcc -lcmocka ;;
        libasan) links gcc-11 -fsanitize=address,undefined ;;
        libclang-rt) links clang -fsanitize=address,undefined ;;
        python-venv) [ -x "${VENV:-.venv}/bin/pip" ] || "${PYTHON:-python3}" -c 'import ensurepip' ;;
        *) type -P "$1" ;;
    esac >/dev/null 2>&1
}

missing=
for need in "$@"; do
    has "$need" || missing+=", $need"
done
[ -z "$missing" ] && exit 0
if [ "${FATWOOD_NO_SKIPS:-0}" = 1 ]; then
    echo "$check may not be skipped, but it lacks ${missing#, }" >&2
    exit 0
fi
build=${0%/*}/../build
mkdir -p "$build"
echo "  $check: no ${missing#, }" >>"$build/skipped.txt"
exit 1
