#!/usr/bin/env bash
# Measures what TLS and delay cost, between two network namespaces of its own. It needs no root, and leaves
# nothing behind.
#
#   bench/network.sh [tls] [delay]     both by default
#
#   PEERLANE_COMMAND   the command (default: the one that `make release` builds)
#   DELAY_LINE         the program that delays packets (default: bench/delay_line of the command's build)
#   BENCH_OPTIONS      added to every `peerlane bench --connect`, such as --threads 8 or --max-memory 200MiB
#   BENCH_TIMEOUT      seconds for each run (default: 300)

set -euo pipefail

command=${PEERLANE_COMMAND:-$(dirname "$0")/../build/release/cli/peerlane}
delay_line=${DELAY_LINE:-$(dirname "$command")/../bench/delay_line}
read -ra options <<<"${BENCH_OPTIONS:-}"
limit=(timeout --foreground --kill-after=5 "${BENCH_TIMEOUT:-300}")
readonly near_address=192.0.2.1 far_address=192.0.2.2

require() {
  command -v "$1" >/dev/null && return
  echo "There is no $1. $2" >&2
  exit 2
}

check_arguments() {
  for part; do
    case $part in
      tls) ;;
      delay) require "$delay_line" "Build the target delay_line, or set DELAY_LINE." ;;
      *)
        echo "There is no part '$part'. Choose from: tls delay" >&2
        exit 2
        ;;
    esac
  done
  require "$command" "Run 'make release', or set PEERLANE_COMMAND."
  require ip "Install iproute2."
}

# Runs a command in the background, which dies with this script. Sets its `pid`, and its `first_line` of output.
start() {
  local output
  exec {output}< <(exec setpriv --pdeathsig KILL "$@")
  pid=$!
  read -r -u "$output" first_line
  exec {output}<&-
}

# The devices `near` and `far` exist. The arguments are settings for both.
set_up_link() {
  ip link set far netns "$far_holder"
  ip address add $near_address/24 dev near
  ip link set near up "$@"
  "${far[@]}" ip address add $far_address/24 dev far
  "${far[@]}" ip link set far up "$@"
}

# The arguments go to both sides.
bench() {
  start "${far[@]}" "$command" bench --listen $far_address --quiet "$@"
  "${limit[@]}" "$command" bench kv-70b-tp8 --device cpu --memory ordinary --lane tcp --op both --quiet \
    --connect - "$@" "${options[@]}" <<<"$first_line"
  wait "$pid"
}

measure_tls() {
  ip link add near type veth peer name far
  set_up_link
  printf '\n=== A veth pair, in clear\n'
  bench
  printf '\n=== A veth pair, with TLS. The ceiling is in clear\n'
  bench --encrypt
  ip link delete near
}

measure_delay() {
  local each_way line
  for each_way in 10 20; do
    start "$delay_line" near far $each_way
    line=$pid
    # Large packets spare the delay line's own time, and a long queue keeps a burst from being dropped.
    set_up_link mtu 65000 txqueuelen 10000
    printf '\n=== %d ms each way, a round trip of %d ms. The goal is 80%%\n' $each_way $((2 * each_way))
    bench
    kill "$line"
    wait "$line" || true
  done
}

if [[ ${1:-} != --inside ]]; then
  (($# > 0)) || set -- tls delay
  check_arguments "$@"
  exec unshare --map-root-user --net "$BASH" "$0" --inside "$@"
fi
shift
if [[ $(ip -oneline address) ]]; then
  echo "--inside is for the script's own use, in a new network namespace." >&2
  exit 2
fi

ip link set lo up
start unshare --net sh -c 'ip link set lo up && echo ready && exec sleep infinity'
far_holder=$pid
far=(nsenter --target "$far_holder" --net)
for part; do "measure_$part"; done
