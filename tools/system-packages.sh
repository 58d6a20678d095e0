#!/usr/bin/env bash
# Makes sure of the Debian or Ubuntu packages that the tests and linters need. As root it installs
# those that are missing; otherwise it says how.
set -euo pipefail

packages=(cmake make ninja-build ccache gcc gcc-11 g++ clang clang-format clang-tidy libclang-rt-dev
          pkg-config libcmocka-dev libdlpack-dev)
cross=false
if [ "$(uname -m)" = x86_64 ]; then
    cross=true
    packages+=(libsimde-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross libcmocka-dev:arm64 qemu-user)
fi

if ! command -v dpkg-query >/dev/null; then
    echo "Some tests and linters need your system's equivalents of: ${packages[*]}" >&2
    exit 0
fi

missing=()
for package in "${packages[@]}"; do
    [[ $package == *:* ]] && name=$package || name=$package:$(dpkg --print-architecture)
    states=$(dpkg-query -W -f '${db:Status-Status} ' "$name" "$package:all" 2>/dev/null || true)
    [[ " $states" == *" installed "* ]] || missing+=("$package")
done
[ ${#missing[@]} = 0 ] && exit 0

if [ "$(id -u)" != 0 ]; then
    printf 'Some tests and linters need: %s\nInstall them with: sudo %s\n' "${missing[*]}" "$0" >&2
    exit 0
fi
$cross && dpkg --add-architecture arm64
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
