#!/usr/bin/env bash
# Installs, with apt, whatever is missing for one purpose. Touches nothing if all is there.
# nvcc is optional, and never installed: without it the build is host-only.
set -euo pipefail

purpose=${1:-}
if [[ ! $purpose =~ ^(build|python|test|lint|rdma|fuzz|debootstrap)$ ]]; then
  echo "usage: $0 build|python|test|lint|rdma|fuzz|debootstrap" >&2
  exit 2
fi

missing=()

# program COMMAND PACKAGE
program() {
  command -v "$1" >/dev/null || missing+=("$2")
}

libraries() {
  local package
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
}

# python_part PACKAGE CODE: the code succeeds if the python3 in use has that part.
python_part() {
  python3 -c "$2" 2>/dev/null || missing+=("$1")
}

if [[ $purpose == debootstrap ]]; then
  program debootstrap debootstrap
else
  program make make
  program g++ g++
  program cmake cmake
  program ninja ninja-build
  libraries libssl-dev libfmt-dev libspdlog-dev libcli11-dev nlohmann-json3-dev libhwloc-dev libpugixml-dev
  libraries libibverbs-dev
fi

if [[ $purpose =~ ^(python|test|lint)$ ]]; then
  python_part python3-venv 'import ensurepip'
  python_part python3-dev 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")'
fi

if [[ $purpose =~ ^(test|lint|rdma|fuzz)$ ]]; then
  program ccache ccache
  program pkg-config pkgconf
  libraries libgtest-dev libgmock-dev iproute2 nftables
fi

if [[ $purpose == lint ]]; then
  program clang-format clang-format
  llvm=$(apt-cache show clang-tidy-22 &>/dev/null && echo -22 || true)
  program "run-clang-tidy$llvm" "clang-tidy$llvm"
  program "clang++$llvm" "clang$llvm"
fi

if [[ $purpose == fuzz ]]; then
  program clang++ clang
  compgen -G "$(clang++ -print-runtime-dir 2>/dev/null)/libclang_rt.fuzzer*" >/dev/null || missing+=(libclang-rt-dev)
fi

# For scripts/softroce-run.
if [[ $purpose == rdma ]]; then
  program qemu-system-x86_64 qemu-system-x86
  program cpio cpio
  program xz xz-utils
  libraries busybox-static kmod ibverbs-providers ibverbs-utils
fi

((${#missing[@]} > 0)) || exit 0

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt. Going on, in the hope that it has its own versions of: ${missing[*]}" >&2
  exit 0
fi

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "There is no sudo. Run this as root, and try again: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi

echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq || echo "Some package lists could not be updated; using those at hand." >&2
"${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${missing[@]}"
