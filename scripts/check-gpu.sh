#!/usr/bin/env bash
# What must pass on a real GPU after any change to GPU code. Run `make dev package` first.
#
#   scripts/check-gpu.sh [STAGE...]     of suite, sanitizer, python; all by default
#
#   PEERLANE_TESTS   the C++ test program (default: the one that `make dev` builds)
#   PYTHON           an interpreter with peerlane, PyTorch, CuPy and transformers (default: .venv's)

# shellcheck disable=SC2317  # Each stage is a function, called by its name.
set -euo pipefail
cd "$(dirname "$0")/.."

tests=${PEERLANE_TESTS:-build/dev/tests/peerlane_tests}
export PEERLANE_TEST_REQUIRE_GPU=1

suite() {
  timeout 300 "$tests" --gtest_brief=1 --gtest_filter='Gpu*'
}

# These cases stay in one process, and reach every path of the kernel.
sanitizer() {
  for tool in memcheck racecheck synccheck; do
    timeout 300 compute-sanitizer --tool "$tool" --error-exitcode 1 "$tests" --gtest_brief=1 \
      --gtest_filter='Gpu/Conformance.*one_context_gpu_with_gpu:Gpu/LargeCopy.*one_context*gpu:Gpu/ViewProperty.*one_context*'
  done
}

python() {
  timeout 600 env "${PYTHON:-.venv/bin/python}" -m pytest -q -m gpu tests/python
}

(($# > 0)) || set -- suite sanitizer python
for stage; do
  echo "=== $stage"
  case $stage in
    suite | sanitizer | python) "$stage" ;;
    *) echo "There is no stage '$stage'. Choose from: suite, sanitizer, python" >&2 && exit 2 ;;
  esac
done
