"""Compares `peerlane latency` with UCX's `tag_lat` in its thread-safe mode, in alternating runs.

    python bench/ucx_latency.py [--peerlane PATH] [--ucx-perftest PATH] [--json]

Both send 8 bytes back and forth between two processes, and a run yields the median one-way time.
`ucx_perftest` listens on every interface, so everything runs in a new network namespace that has only
loopback. That needs `unshare`, and permission to make a user namespace.
"""

import argparse
import fcntl
import json
import os
import shutil
import socket
import statistics
import struct
import subprocess
import sys
import time
from pathlib import Path

BYTES = 8
PORT = 13337
PATIENCE = 60
BUILT_COMMAND = Path(__file__).resolve().parents[1] / "build/release/cli/peerlane"


def output_of(command: list[str]) -> str:
    finished = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    if finished.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{finished.stdout}{finished.stderr}")
    return finished.stdout


def raise_loopback() -> None:
    set_interface_flags, up = 0x8914, 1
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, set_interface_flags, struct.pack("16sH22x", b"lo", up))


def time_peerlane(args: argparse.Namespace) -> float:
    command = [args.peerlane, "latency", "--size", str(BYTES), "--repeat", str(args.round_trips), "--json"]
    return float(json.loads(output_of(command))["figures"][0]["seconds"]["median"]) * 1e6


def wait_until_listening(server: subprocess.Popen[bytes]) -> None:
    """Reads the kernel's table, since the server would take a trial connection for its client."""
    listening = f":{PORT:04X} 00000000:0000 0A "
    deadline = time.monotonic() + PATIENCE
    while listening not in Path("/proc/net/tcp").read_text():
        if server.poll() is not None or time.monotonic() > deadline:
            sys.exit("The server of ucx_perftest did not start.")
        time.sleep(0.01)


def time_ucx(args: argparse.Namespace) -> float:
    command = [args.ucx_perftest, "-p", str(PORT), "-t", "tag_lat", "-M", "multi", "-s", str(BYTES)]
    command += ["-n", str(args.round_trips), "-f", "-v"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until_listening(server)
            last_row = output_of([*command, "127.0.0.1"]).splitlines()[-1]
        finally:
            server.kill()
    _iterations, median, *_ = last_row.split(",")
    return float(median)


def report(args: argparse.Namespace, runs: dict[str, list[float]]) -> None:
    medians = {name: statistics.median(times) for name, times in runs.items()}
    ratio = medians["peerlane"] / medians["ucx"]
    if args.json:
        print(json.dumps({"microseconds": runs, "medians": medians, "ratio": ratio}, indent=2))
        return
    print(f"{BYTES} bytes one way, {args.runs} runs of {args.round_trips} round trips each")
    print(f"{'microseconds':<14}{'median':>10}{'fastest':>10}{'slowest':>10}")
    for name, times in runs.items():
        print(f"{name:<14}{medians[name]:>10.3f}{min(times):>10.3f}{max(times):>10.3f}")
    print(f"peerlane takes {ratio:.2f} times as long as UCX.")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--peerlane", default=os.environ.get("PEERLANE_COMMAND", str(BUILT_COMMAND)))
    parser.add_argument("--ucx-perftest", default=os.environ.get("UCX_PERFTEST", "ucx_perftest"))
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--round-trips", type=int, default=200_000)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.runs < 1 or args.round_trips < 1:
        parser.error("--runs and --round-trips must be at least 1")
    for program in (args.peerlane, args.ucx_perftest, "unshare"):
        if not shutil.which(program):
            parser.error(f"there is no program {program}")
    return args


def main() -> None:
    args = parse_arguments()
    if not args.in_namespace:
        os.execvp(
            "unshare", ["unshare", "--map-root-user", "--net", sys.executable, *sys.argv, "--in-namespace"]
        )
    raise_loopback()

    runs: dict[str, list[float]] = {"peerlane": [], "ucx": []}
    for _ in range(args.runs):
        runs["ucx"].append(time_ucx(args))
        runs["peerlane"].append(time_peerlane(args))
    report(args, runs)


if __name__ == "__main__":
    main()
