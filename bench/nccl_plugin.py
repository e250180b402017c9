"""Compares NCCL through peerlane's plugin with NCCL's own sockets at the best of several tunings.

    python bench/nccl_plugin.py [--peerlane PATH] [--mib 256] [--repeat 9] [--json]

Two processes share one GPU, pose as two machines, and talk over loopback. They take turns at that GPU,
since NCCL's kernels spin, so no figure here is one of a real network. Each pair of figures has the same
buffer sizes on both sides of the comparison, and the plugin has no tuning.

Needs torch and a GPU.
"""

import argparse
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier
from typing import TypeAlias

import torch
import torch.distributed as dist
from torch.multiprocessing import start_processes

Variables: TypeAlias = dict[str, str]
Rates: TypeAlias = dict[str, list[float]]  # GB/s of each repetition, by operation.
Spans: TypeAlias = dict[str, list[tuple[float, float]]]

MIB = 1 << 20
PATIENCE = 60
WARM_UPS = 2
OPERATIONS = ("send/recv", "all-reduce")
BUFFERS: dict[str, Variables] = {
    "default": {},
    "64 MiB": {"NCCL_BUFFSIZE": str(64 * MIB), "NCCL_P2P_NET_CHUNKSIZE": str(8 * MIB)},
}
SOCKET_TUNINGS = [(0, 0), (2, 1), (4, 1), (4, 4), (8, 1)]  # Threads, and sockets for each.


def own_sockets(threads: int, sockets: int) -> Variables:
    tuning = {"NCCL_SOCKET_NTHREADS": str(threads), "NCCL_NSOCKS_PERTHREAD": str(sockets)}
    return {"NCCL_NET_PLUGIN": "none", "NCCL_NET": "Socket"} | (tuning if threads else {})


def random_data(seed: int, nbytes: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randint(1 << 30, (nbytes // 4,), dtype=torch.int32, device="cuda", generator=generator)


def time_operations(rank: int, barrier: Barrier, nbytes: int, repeat: int) -> Spans:
    both = [random_data(seed, nbytes) for seed in range(2)]
    data = torch.empty_like(both[0])
    calls: dict[str, tuple[Callable[[], object], torch.Tensor]] = {
        "send/recv": (lambda: dist.recv(data, 0) if rank else dist.send(data, 1), both[0]),
        "all-reduce": (lambda: dist.all_reduce(data), both[0] + both[1]),
    }
    spans: Spans = {name: [] for name in OPERATIONS}
    for name, (call, expected) in calls.items():
        for _ in range(WARM_UPS + repeat):
            data.copy_(both[rank])
            torch.cuda.synchronize()
            barrier.wait(PATIENCE)
            start = time.monotonic()
            call()
            torch.cuda.synchronize()
            spans[name].append((start, time.monotonic()))
            barrier.wait(PATIENCE)
            if not torch.equal(data, expected):
                sys.exit(f"{name} gave wrong bytes")
    return spans


def run_rank(
    rank: int,
    variables: Variables,
    store: str,
    barrier: Barrier,
    results: "SimpleQueue[Spans]",
    nbytes: int,
    repeat: int,
) -> None:
    os.environ.update(variables, NCCL_HOSTID=f"machine{rank}", NCCL_SOCKET_IFNAME="lo")
    os.environ["TORCH_NCCL_SHOW_EAGER_INIT_P2P_SERIALIZATION_WARNING"] = "0"
    dist.init_process_group(
        "nccl", f"file://{store}", rank=rank, world_size=2, device_id=torch.device("cuda:0")
    )
    results.put(time_operations(rank, barrier, nbytes, repeat))
    dist.destroy_process_group()


def measure(variables: Variables, nbytes: int, repeat: int) -> Rates:
    """NCCL reads its variables once, so each set of them takes two new processes."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch.distributed"])
    barrier, results = context.Barrier(2), context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder:
        arguments = (variables, f"{folder}/store", barrier, results, nbytes, repeat)
        ranks = start_processes(
            run_rank, arguments, nprocs=2, join=False, daemon=True, start_method="forkserver"
        )
        deadline = time.monotonic() + PATIENCE
        while not ranks.join(timeout=1):
            if time.monotonic() > deadline:
                sys.exit(f"the ranks took more than {PATIENCE} s, with {variables}")
    first, second = results.get(), results.get()
    return {
        name: [
            nbytes / (max(a[1], b[1]) - min(a[0], b[0])) / 1e9
            for a, b in zip(first[name][WARM_UPS:], second[name][WARM_UPS:], strict=True)
        ]
        for name in OPERATIONS
    }


def describe(rates: list[float]) -> str:
    return f"{statistics.median(rates):5.2f} GB/s ({min(rates):.2f} to {max(rates):.2f})"


def print_comparison(buffers: str, by_network: dict[str, Rates]) -> None:
    for operation in OPERATIONS:
        print(f"\n{operation}, {buffers} buffers")
        for network, rates in by_network.items():
            print(f"  {network:28} {describe(rates[operation])}")
        medians = {network: statistics.median(rates[operation]) for network, rates in by_network.items()}
        ours = medians.pop("peerlane")
        print(f"  peerlane is {ours / max(medians.values()):.2f} times the best of those", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peerlane", default="peerlane", help="the command")
    parser.add_argument("--mib", type=int, default=256, help="of each operation")
    parser.add_argument("--repeat", type=int, default=9)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.mib < 1 or args.repeat < 1:
        parser.error("--mib and --repeat must be 1 or more")

    networks = {
        f"sockets, {threads} threads of {sockets}" if threads else "sockets, untuned": own_sockets(
            threads, sockets
        )
        for threads, sockets in SOCKET_TUNINGS
    }
    networks["peerlane"] = json.loads(subprocess.check_output([args.peerlane, "nccl-env", "--json"]))
    report = {}
    for buffers, sizes in BUFFERS.items():
        report[buffers] = {
            name: measure(variables | sizes, args.mib * MIB, args.repeat)
            for name, variables in networks.items()
        }
        if not args.json:
            print_comparison(buffers, report[buffers])
    hardware = f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores"
    nccl = ".".join(map(str, torch.cuda.nccl.version()))
    if args.json:
        print(json.dumps({"hardware": hardware, "nccl": nccl, "gb_per_s": report}, indent=2))
    else:
        print(f"\n{hardware}, NCCL {nccl}. The bytes were verified.")


if __name__ == "__main__":
    main()
