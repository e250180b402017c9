#!/usr/bin/env bash
# Measures the speed targets on whatever hardware is present.
#
#   bench/targets.sh [ID...]     of G1 G4 G5 G6 G7 H1 H3 N1 N3 N4 S1 S2 S3; all by default
#
#   PEERLANE_COMMAND   the command (default: the one that `make demo` builds)
#   BENCH_OPTIONS      added to every `peerlane bench`, such as --json
#   BENCH_TIMEOUT      seconds for each run (default: 120)
#   PYTHON             an interpreter with peerlane and PyTorch, for N3, S1 and S2; G1 then also runs on PyTorch's tensors
#   CHANNEL_LATENCY    the program for G7 (default: the one that `make dev` builds)
#   UCX_PERFTEST       the program that H3 is compared with (default: ucx_perftest, if it is installed)

# shellcheck disable=SC2317  # Each target is a function, called by its name.
set -uo pipefail

here=$(dirname "$0")
command=${PEERLANE_COMMAND:-$here/../build/release/cli/peerlane}
read -ra options <<<"${BENCH_OPTIONS:-}"
all_ids=(G1 G4 G5 G6 G7 H1 H3 N1 N3 N4 S1 S2 S3)
caches=(kv-8b kv-70b-tp8 kv-reshard)
failed=0

run() {
  local start=$SECONDS
  printf '\n$ %s %s\n' "${1##*/}" "${*:2}"
  timeout --kill-after=5 "${BENCH_TIMEOUT:-120}" "$@" || {
    echo "FAILED with status $?"
    failed=1
  }
  echo "($((SECONDS - start)) s)"
}

bench() {
  run "$command" bench "$@" --quiet "${options[@]}"
}

# The command's default device is a GPU if it can use one.
has_gpu() {
  if [[ ! -v trial ]]; then
    trial=$(timeout 60 "$command" bench contiguous --size 8 --repeat 1 --local --quiet --json) || failed=1
  fi
  [[ $trial == *'"device": "cuda'* ]] && return
  echo "No GPU can be used, so what needs one is skipped."
  return 1
}

has_python() {
  [[ -n ${PYTHON:-} ]] && return
  echo "PYTHON is not set, so this is skipped."
  return 1
}

G1() {
  echo "GPU to GPU, two processes. Must: 85% (kv-reshard: 75%). The runs with a busy owner or async memory have no target."
  has_gpu || return
  bench "${caches[@]}" weights --device cuda:0 --lane cuda_ipc --op both --repeat 21
  bench "${caches[@]}" --device cuda:0 --lane cuda_ipc --busy-owner --repeat 21
  bench "${caches[@]}" weights --device cuda:0 --memory expandable --lane cuda_ipc --op both --repeat 21
  bench "${caches[@]}" --device cuda:0 --memory async --op both --repeat 5
  [[ -z ${PYTHON:-} ]] || run "$PYTHON" "$here/torch_copies.py" --allocator expandable
}

G4() {
  echo "GPU from (get) and to (put) pinned host memory. Must: 90%."
  has_gpu || return
  bench "${caches[@]}" --device cuda:0 --far-device cpu --memory pinned --local --op both --repeat 7
}

G5() {
  echo "GPU from (get) and to (put) pageable memory, 8 threads. Must: 500% for get, 250% for put."
  has_gpu || return
  bench contiguous --size 1GiB --device cuda:0 --far-device cpu --memory ordinary --local --threads 8 --op both --repeat 5
}

G6() {
  echo "64 KiB on streams, two contexts of one process. Must: within 1.5 times the bare stream operations."
  has_gpu || return
  run "$command" latency --device cuda:0
}

G7() {
  echo "8 bytes over a device channel, one process. Must: within 2 times two bare spinning kernels."
  has_gpu || return
  run "${CHANNEL_LATENCY:-$here/../build/dev/bench/channel_latency}"
}

H1() {
  echo "Host to host, two processes, memory from allocate. Must: 85% (kv-70b-tp8: 70%)."
  bench kv-8b kv-70b-tp8 --device cpu --memory allocate --lane shm --op both --repeat 9
}

H3() {
  echo "8 bytes between two processes. Must: within 1.5 times UCX's tag_lat in its thread-safe mode."
  run "$command" latency
  if command -v "${UCX_PERFTEST:-ucx_perftest}" >/dev/null; then
    run python3 "$here/ucx_latency.py" --peerlane "$command"
  else
    echo "There is no ucx_perftest, so the comparison is skipped."
  fi
}

over_tcp() {
  local common=("${caches[@]}" --device "$1" --memory ordinary --lane tcp)
  bench "${common[@]}" --threads 1 --repeat 3
  bench "${common[@]}" --threads 4 --repeat 3
  bench "${common[@]}" --threads 8 --repeat 5 --op both
}

N1() {
  echo "TCP on loopback, 1 to 8 sockets. Must: 85% on 16 cores; on 2 cores, 75% (kv-reshard: 55%)."
  over_tcp cpu
  has_gpu && over_tcp cuda:0
}

N3() {
  echo "NCCL through the plugin, 256 MiB. Must: 0.95 times NCCL's own sockets at their best tuning."
  has_python && has_gpu && run "$PYTHON" "$here/nccl_plugin.py" --peerlane "$command"
}

N4() {
  echo "RDMA between two processes. Must: at most 8 work requests for each MiB."
  # Only a usable port has no obstacle.
  if [[ $(timeout 60 "$command" topo --json) != *'"obstacle": null'* ]]; then
    echo "There is no usable RDMA port, so this is skipped."
    return
  fi
  bench kv-70b-tp8 --device cpu --memory ordinary --lane rdma --op both --repeat 3
  has_gpu && bench kv-70b-tp8 --device cuda:0 --lane rdma --op both --repeat 3
}

at_scale() {
  has_python || return
  for lane in shm tcp; do run "$PYTHON" "$here/scale.py" "$@" --lane $lane; done
}

S1() {
  echo "An idle context with 8 peers. Must: under 1% of a core."
  at_scale idle
}

S2() {
  echo "256 peers, ten times the runs, 10 GiB. Must: linear time, under 2 MiB an idle peer, 256 MiB of staging."
  at_scale peers runs huge
}

S3() {
  echo "Set-up. Must: 200 µs to open a new token, and 50 ms for a first kv-short from a new peer."
  bench setup --device cpu --memory allocate
  has_gpu && bench setup --device cuda:0
}

(($# > 0)) || set -- "${all_ids[@]}"
for id; do
  if [[ " ${all_ids[*]} " != *" $id "* || $id == *" "* ]]; then
    echo "There is no target '$id'. Choose from: ${all_ids[*]}" >&2
    exit 2
  fi
done
if ! command -v "$command" >/dev/null; then
  echo "There is no $command. Run 'make release', or set PEERLANE_COMMAND." >&2
  exit 2
fi

for id; do
  printf '\n=== %s: ' "$id"
  "$id"
done
exit $failed
