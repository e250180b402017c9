#!/usr/bin/env bash
# Runs the suite on the rdma lane: on this machine's devices if one has an active port, and otherwise on
# Soft-RoCE in a virtual machine. With --here it takes this machine's devices, whatever their state, and
# with --softroce none of them.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${PEERLANE_BUILD:-build/dev}
tests=$build/tests/peerlane_tests
nccl_tests=$build/tests/nccl/peerlane_nccl_tests
export PEERLANE_TEST_LANE=rdma

if [[ ${1:-} == --in-guest ]]; then
  # One device for each side, so that the packets cross the bridge.
  export PEERLANE_NICS=rxe0 PEERLANE_TEST_FAR_NICS=rxe1 PEERLANE_TEST_REQUIRE_NETWORK=1
  "$build/tests/sim/verbs/peerlane_sim_verbs_test"
  # Emulation is slow, so this is the conformance suite, and of the rest only what the queue pairs decide.
  filter=$(printf 'Host/%s.*/rdma_*:' Conformance '*LargeCopy' ViewProperty '*RevokeRace' MessageMatrix MessageOrder \
    FarSignal Loss)
  PEERLANE_TEST_APART=ipv4 "$tests" --gtest_filter="$filter"
  PEERLANE_TEST_APART=ipv4 "$nccl_tests" \
    --gtest_filter='NcclTable.*/11:NcclMessages.ShortOnes*:NcclLoss.AKilled*:NcclClosing.AReceiver*'
  # The bridge loses everything after the first MiB.
  PEERLANE_TEST_CUT="nft 'add table bridge cut; add chain bridge cut through { type filter hook forward priority 0; };
                          add rule bridge cut through quota over 1 mbytes drop'" \
    PEERLANE_TEST_MEND="nft delete table bridge cut" "$tests" --gtest_filter='RealRdma.*'
elif [[ ${1:-} == --here ]] || { [[ ${1:-} != --softroce ]] && grep -qs ACTIVE /sys/class/infiniband/*/ports/*/state; }; then
  status=0
  "$tests" --gtest_filter='*/rdma_*:RealRdma.*' || status=$?
  "$nccl_tests" --gtest_filter='Nccl*'
  exit "$status"
else
  scripts/install-deps.sh rdma
  SOFTROCE_TIMEOUT=${SOFTROCE_TIMEOUT:-1500} scripts/softroce-run scripts/check-rdma.sh --in-guest
fi
