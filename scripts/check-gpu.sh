#!/usr/bin/env bash
# What must pass on a real GPU after any change to GPU code. Run `make dev package` first.
# Every step has a time limit. A failure stops no other step, and is listed at the end.
#
#   scripts/check-gpu.sh [STAGE...]     of suite, programs, sanitizer, python; all by default
#
#   PEERLANE_BUILD   the build folder (default: build/dev)
#   PEERLANE_TESTS   the C++ test program (default: that folder's)
#   PYTHON           an interpreter with peerlane, PyTorch, CuPy and transformers (default: .venv's)
#   CHECK_TIMEOUT    seconds for each step (default: 300; twice as many for the Python tests)

# shellcheck disable=SC2317  # Each stage is a function, called by its name.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

build=${PEERLANE_BUILD:-build/dev}
tests=${PEERLANE_TESTS:-$build/tests/peerlane_tests}
limit=${CHECK_TIMEOUT:-300}
all_stages=(suite programs sanitizer python)
failures=()
export PEERLANE_TEST_REQUIRE_GPU=1

step() {
  local name=$1 start=$SECONDS
  echo "--- $name"
  timeout --kill-after=10 "$limit" "${@:2}" || failures+=("$name, with status $?")
  echo "($((SECONDS - start)) s)"
}

# In parts, since a case that hangs ends its program. Each leaves out the earlier ones, and the last is the rest.
suite() {
  local part taken=
  for part in Huge Conformance Channel Graph Message Signal Stream ''; do
    step "suite: ${part:-the rest}" "$tests" --gtest_brief=1 --gtest_filter="Gpu*$part*.*-$taken"
    taken+="Gpu*$part*.*:"
  done
}

# Each of these checks its own bytes.
programs() {
  local peerlane=$build/cli/peerlane memory
  step "channel example" "$build/examples/channel"
  step "channel example, by proxy" "$build/examples/channel" --proxy
  step "channel latency" "$build/bench/channel_latency"
  step "stream latency" "$peerlane" latency --device cuda:0 --repeat 5
  for memory in expandable async; do
    step "$memory memory" "$peerlane" bench kv-reshard --device cuda:0 --memory "$memory" --op both --repeat 2 --quiet
  done
}

# These cases stay in one process. None has a stream or a kernel wait for another, since the tools may run
# kernels one at a time. Failed calls are no findings, since the library learns what works by trying.
sanitizer() {
  local tool cases='Gpu/Conformance.*one_context_gpu_with_gpu:Gpu/LargeCopy.*one_context*gpu'
  cases+=':Gpu/ViewProperty.*one_context*'
  cases+=':Gpu/DirectListCopy.Entries*one_context*:Gpu/DirectListCopy.OtherAxes*one_context*'
  cases+=':Gpu/MessageShuttle.CarriesAnySize*two_contexts*'
  for tool in memcheck racecheck synccheck; do
    step "$tool" compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
      "$tests" --gtest_brief=1 --gtest_filter="$cases"
  done
}

python() {
  limit=$((2 * limit)) step "Python tests" env PEERLANE_COMMAND="${PEERLANE_COMMAND:-$build/cli/peerlane}" \
    "${PYTHON:-.venv/bin/python}" -m pytest -q -m gpu tests/python
}

(($# > 0)) || set -- "${all_stages[@]}"
for stage; do
  if [[ " ${all_stages[*]} " != *" $stage "* || $stage == *" "* ]]; then
    echo "There is no stage '$stage'. Choose from: ${all_stages[*]}" >&2
    exit 2
  fi
done
for stage; do
  echo "=== $stage"
  "$stage"
done

((${#failures[@]} > 0)) || exit 0
printf 'FAILED: %s\n' "${failures[@]}"
exit 1
