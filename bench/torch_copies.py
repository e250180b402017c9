"""Times KV caches and weights between two processes, in memory from one of PyTorch's allocators.

    python bench/torch_copies.py [WORKLOAD...] [--allocator expandable] [--json]

The workloads are those of `peerlane bench`. A transfer is timed with its subscripts, on fresh scattered
blocks each time. The ceiling is PyTorch's copy of as many contiguous bytes and its synchronisation, measured
in turn with the transfers. Afterwards every byte of the destination is verified.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from time import perf_counter

import torch

import peerlane
from owners import Offer, Owner, owner_process
from workloads import Origins, Pool, Registered, random_bytes

ALLOCATORS = {
    "default": "expandable_segments:False",
    "expandable": "expandable_segments:True",
    "async": "backend:cudaMallocAsync",
}
WORKLOADS = ["kv-8b", "kv-70b-tp8", "kv-reshard", "weights"]


def time_copy(
    ctx: peerlane.Context, pool: Pool, dst: Registered, src: Registered, origins: Origins
) -> tuple[float, peerlane.Transfer]:
    if isinstance(dst, peerlane.Bundle) or isinstance(src, peerlane.Bundle):
        start = perf_counter()
        transfer = ctx.copy(dst, src)
    else:
        dst_ids, src_ids = pool.draw_blocks(), pool.draw_blocks()
        origins.update(zip(dst_ids, src_ids, strict=True))
        heads = dst.shape[4]
        start = perf_counter()
        transfer = ctx.copy(dst[:, :, dst_ids], src[:, :, src_ids, :, -heads:])
    transfer.wait()
    return perf_counter() - start, transfer


def make_ceiling(nbytes: int, device: str) -> Callable[[], float]:
    src = random_bytes(nbytes, device, seed=0)
    dst = torch.empty_like(src)
    synchronize = torch.cuda.current_stream(device).synchronize if src.is_cuda else lambda: None

    def time() -> float:
        start = perf_counter()
        dst.copy_(src)
        synchronize()
        return perf_counter() - start

    time()
    return time


@dataclass
class Result:
    workload: str
    op: str
    lane: str
    gb_per_s: float
    spread: float  # Half the distance between the quartiles, as a fraction of the median.
    cold_ms: float
    share: float


def measure(near: Pool, owner: Owner, repetitions: int) -> Result:
    tensors = near.tensors()
    origins: Origins = {}
    with owner.sharing(Offer(near.other())) as (token,), peerlane.Context() as ctx:
        mine, far = near.register(ctx, tensors), ctx.open(token)
        dst, src = (far, mine) if near.is_source else (mine, far)
        cold, transfer = time_copy(ctx, near, dst, src, origins)
        lane, nbytes = transfer.lane, transfer.nbytes
        ceiling = make_ceiling(nbytes, near.device)
        turns = [(ceiling(), time_copy(ctx, near, dst, src, origins)[0]) for _ in range(repetitions)]
        if not (owner.received(origins) if near.is_source else near.received(tensors, origins)):
            sys.exit(f"{near.workload} left wrong bytes.")

    ceilings, times = zip(*turns, strict=True)
    low, median, high = statistics.quantiles(times, n=4, method="inclusive")
    op = "put" if near.is_source else "get"
    share = statistics.median(ceilings) / median
    return Result(
        near.workload, op, lane, nbytes / median / 1e9, (high - low) / 2 / median, cold * 1e3, share
    )


def report(args: argparse.Namespace, results: list[Result]) -> None:
    hardware = "CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    if args.json:
        setting = {"hardware": hardware, "allocator": ALLOCATORS[args.allocator], "shrink": args.shrink}
        print(json.dumps(setting | {"results": [asdict(result) for result in results]}, indent=2))
        return
    print(f"{hardware}, {ALLOCATORS[args.allocator]}, shrunk by {args.shrink}, bytes verified")
    print(f"{'workload':<12}{'op':<5}{'lane':<10}{'GB/s':>8}{'spread':>8}{'cold, ms':>10}{'share':>7}")
    for r in results:
        print(f"{r.workload:<12}{r.op:<5}{r.lane:<10}", end="")
        print(f"{r.gb_per_s:>8.1f}{r.spread:>8.1%}{r.cold_ms:>10.1f}{r.share:>7.0%}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=f"default: {' '.join(WORKLOADS)}")
    parser.add_argument("--allocator", choices=ALLOCATORS, default="expandable")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--repetitions", type=int, default=21)
    parser.add_argument("--shrink", type=int, default=1, help="divides a cache's layers and a weight's rows")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}; choose from {', '.join(WORKLOADS)}")
    if args.repetitions < 2 or args.shrink < 1 or args.shrink.bit_count() != 1:
        parser.error("--repetitions must be at least 2, and --shrink a power of two")
    return args


def allocator_in_use(device: str) -> str:
    _held = torch.empty(1, device=device)
    if torch.cuda.get_allocator_backend() == "cudaMallocAsync":
        return "async"
    return (
        "expandable"
        if any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        else "default"
    )


def main() -> None:
    args = parse_arguments()
    # PyTorch chooses its backend when it is imported, so the process starts again.
    if os.environ.get("PYTORCH_CUDA_ALLOC_CONF") != ALLOCATORS[args.allocator]:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = ALLOCATORS[args.allocator]
        os.execv(sys.executable, [sys.executable, *sys.argv])
    if args.device != "cpu" and (in_use := allocator_in_use(args.device)) != args.allocator:
        sys.exit(f"PyTorch uses the allocator '{in_use}', not '{args.allocator}'.")

    pools = [
        Pool(name, is_put, args.device, args.shrink) for name in args.workloads for is_put in (False, True)
    ]
    with owner_process() as owner:
        report(args, [measure(pool, owner, args.repetitions) for pool in pools])


if __name__ == "__main__":
    main()
