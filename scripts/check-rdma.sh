#!/usr/bin/env bash
# Runs the suite on the rdma lane: on this machine's devices if one has an active port, and otherwise on
# Soft-RoCE in a virtual machine.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${PEERLANE_BUILD:-build/dev}
tests=$build/tests/peerlane_tests
export PEERLANE_TEST_LANE=rdma

if [[ ${1:-} == --in-guest ]]; then
  # One device for each side, so that the packets cross the bridge.
  export PEERLANE_NICS=rxe0 PEERLANE_TEST_FAR_NICS=rxe1 PEERLANE_TEST_REQUIRE_NETWORK=1
  "$build/tests/sim/verbs/peerlane_sim_verbs_test" --gtest_brief=1
  # Those that move hundreds of MiB take minutes under emulation.
  PEERLANE_TEST_APART=ipv4 "$tests" --gtest_brief=1 --gtest_filter='Host/*/rdma_*-*Huge.*'
  # The bridge loses everything after the first MiB.
  PEERLANE_TEST_CUT="nft 'add table bridge cut; add chain bridge cut all { type filter hook forward priority 0; };
                          add rule bridge cut all quota over 1 mbytes drop'" \
    PEERLANE_TEST_MEND="nft delete table bridge cut" "$tests" --gtest_brief=1 --gtest_filter='RealRdma.*'
elif grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; then
  "$tests" --gtest_filter='*/rdma_*:RealRdma.*'
else
  scripts/install-deps.sh rdma
  SOFTROCE_TIMEOUT=${SOFTROCE_TIMEOUT:-1500} scripts/softroce-run scripts/check-rdma.sh --in-guest
fi
