"""Measures the CPU seconds that a gigabyte takes in each of the two processes, on each lane.

    python bench/cpu_cost.py [--workload kv-70b-tp8] [--device cpu] [--json]

Gets follow each other, and the caller blocks in `wait`. The seconds are those of all threads, in the kernel
too.
"""

import argparse
import sys
from time import perf_counter, process_time

import peerlane
from draws import Draws
from owners import Offer, Owner, owner_process
from reports import Row, parser_for, report
from workloads import CACHES, Pool


def measure(args: argparse.Namespace, owner: Owner, offer: Offer) -> Row:
    pool = offer.pool.other()
    tensors = pool.tensors()
    with owner.sharing(offer) as (token,), peerlane.Context(lanes=offer.lane) as ctx:
        draws = Draws(args.workload, ctx.register_memory(tensors), ctx.open(token))
        for _ in range(2):
            ctx.copy(*draws.take()).wait()

        far_start, near_start, start = owner.cpu_seconds(), process_time(), perf_counter()
        gigabytes = 0.0
        while gigabytes == 0 or perf_counter() - start < args.seconds:
            transfer = ctx.copy(*draws.take())
            transfer.wait()
            gigabytes += transfer.nbytes / 1e9
        seconds, near, far = (
            perf_counter() - start,
            process_time() - near_start,
            owner.cpu_seconds() - far_start,
        )
    if not pool.received(tensors, draws.origins()):
        sys.exit(f"Lane {offer.lane} left wrong bytes.")
    return {
        "lane": transfer.lane,
        "memory": "allocate" if offer.mappable else "ordinary" if pool.device == "cpu" else "gpu",
        "gb_per_s": gigabytes / seconds,
        "near_cpu_s_per_gb": near / gigabytes,
        "far_cpu_s_per_gb": far / gigabytes,
    }


def main() -> None:
    parser = parser_for(__doc__, seconds=0.5)
    parser.add_argument("--workload", choices=CACHES, default="kv-70b-tp8")
    args = parser.parse_args()
    on_host, on_device = (Pool(args.workload, True, device, args.shrink) for device in ("cpu", args.device))
    offers = [Offer(on_host, "shm", mappable=True), Offer(on_host, "shm"), Offer(on_host, "tcp")]
    if args.device != "cpu":
        offers += [Offer(on_device, "cuda_ipc"), Offer(on_device, "tcp")]
    with owner_process() as owner:
        report(args, [measure(args, owner, offer) for offer in offers])


if __name__ == "__main__":
    main()
