#!/usr/bin/env bash
# Measures the speed targets that `peerlane bench` covers, on whatever hardware is present.
#
#   bench/targets.sh [ID...]     of G1 G4 G5 H1 N1 S3; all by default
#
#   PEERLANE_COMMAND   the command (default: the one that `make demo` builds)
#   BENCH_OPTIONS      added to every run, such as --json
#   BENCH_TIMEOUT      seconds for each run (default: 120)

# shellcheck disable=SC2317  # Each target is a function, called by its name.
set -uo pipefail

command=${PEERLANE_COMMAND:-$(dirname "$0")/../build/release/cli/peerlane}
read -ra options <<<"${BENCH_OPTIONS:-}"
all_ids=(G1 G4 G5 H1 N1 S3)
caches=(kv-8b kv-70b-tp8 kv-reshard)
failed=0

bench() {
  local start=$SECONDS
  printf '\n$ peerlane bench %s\n' "$*"
  timeout --kill-after=5 "${BENCH_TIMEOUT:-120}" "$command" bench --quiet "$@" "${options[@]}" || {
    echo "FAILED with status $?"
    failed=1
  }
  echo "($((SECONDS - start)) s)"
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

G1() {
  echo "GPU to GPU, two processes. Must: 85% (kv-reshard: 75%). The run with a busy owner has no target."
  has_gpu || return
  bench "${caches[@]}" weights --device cuda:0 --lane cuda_ipc --op both --repeat 21
  bench "${caches[@]}" --device cuda:0 --lane cuda_ipc --busy-owner --repeat 21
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

H1() {
  echo "Host to host, two processes, memory from allocate. Must: 85% (kv-70b-tp8: 70%)."
  bench kv-8b kv-70b-tp8 --device cpu --memory allocate --lane shm --op both --repeat 9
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
