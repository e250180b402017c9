"""Measures the latency of `kv-short` with 32 gets in flight from 8 peers, alone and beside gets of 1 GiB.

    python bench/tail.py [--lane tcp] [--device cpu] [--json]

The peers are 8 contexts of one other process. Each get is followed at once by another, so the latency is
mostly that of waiting in line. It runs from before the subscripts until this thread, which polls, sees the
get done.
"""

import argparse
import os
import random
import statistics
import sys
from collections.abc import Sequence
from time import perf_counter

import peerlane
from draws import Draws
from owners import Offer, owner_process
from reports import Row, parser_for, report
from workloads import POOL_BLOCKS, Pool, synchronize

PEERS, IN_FLIGHT = 8, 32


class Requester:
    """Has one get in flight at a time, into blocks that no other uses."""

    def __init__(self, ctx: peerlane.Context, draws: Draws) -> None:
        self.ctx, self.draws = ctx, draws
        self.latencies: list[float] = []

    def start(self) -> None:
        self.started = perf_counter()
        self.transfer = self.ctx.copy(*self.draws.take(), after=())

    def restart_if_done(self) -> bool:
        if not self.transfer.done():
            return False
        self.latencies.append(perf_counter() - self.started)
        self.transfer.wait()
        self.start()
        return True


def keep_busy(requesters: Sequence[Requester], seconds: float) -> None:
    """Goes on until each has had two gets end, at least."""
    for requester in requesters:
        requester.latencies.clear()
        requester.start()
    deadline = perf_counter() + seconds
    while perf_counter() < deadline or any(len(requester.latencies) < 2 for requester in requesters):
        if not sum(requester.restart_if_done() for requester in requesters):
            os.sched_yield()
    for requester in requesters:
        requester.transfer.wait()


def measure(shorts: Sequence[Requester], bulk: Requester | None, seconds: float) -> Row:
    keep_busy([*shorts, bulk] if bulk else shorts, seconds)
    latencies = [latency for short in shorts for latency in short.latencies]
    percentiles = statistics.quantiles(latencies, n=100, method="inclusive")

    def rate(requester: Requester) -> float:
        return requester.transfer.nbytes / statistics.mean(requester.latencies) / 1e9

    return {
        "lane": shorts[0].transfer.lane,
        "in_flight": len(shorts),
        "gets": len(latencies),
        "p50_ms": percentiles[49] * 1000,
        "p99_ms": percentiles[98] * 1000,
        "short_gb_per_s": sum(map(rate, shorts)),
        "bulk_gb_per_s": rate(bulk) if bulk else 0.0,
    }


def measure_all(args: argparse.Namespace, pool: Pool, tokens: Sequence[str]) -> list[Row]:
    tensors = pool.tensors()
    blocks = random.sample(range(POOL_BLOCKS), POOL_BLOCKS)
    with peerlane.Context(lanes=args.lane) as ctx:
        dst = ctx.register_memory(tensors)

        def requester(token: str, workload: str, room: int) -> Requester:
            return Requester(ctx, Draws(workload, dst, ctx.open(token), [blocks.pop() for _ in range(room)]))

        bulk = requester(tokens[0], "kv-8b", POOL_BLOCKS // 2)
        shorts = [
            requester(tokens[i % PEERS], "kv-short", POOL_BLOCKS // 2 // IN_FLIGHT) for i in range(IN_FLIGHT)
        ]
        synchronize(args.device)
        keep_busy([*shorts, bulk], 0)
        rows = [
            measure(some, beside, args.seconds) for some in (shorts[:1], shorts) for beside in (None, bulk)
        ]
    origins = {to: source for each in [*shorts, bulk] for to, source in each.draws.origins().items()}
    if not pool.received(tensors, origins):
        sys.exit("The destination does not hold the bytes that were sent.")
    return rows


def main() -> None:
    parser = parser_for(__doc__, seconds=1)
    parser.add_argument("--lane", choices=["cuda_ipc", "shm", "tcp"], help="default: the fastest that works")
    args = parser.parse_args()
    pool = Pool("kv-8b", False, args.device, args.shrink)
    with owner_process() as owner, owner.sharing(Offer(pool.other(), args.lane, PEERS)) as tokens:
        report(args, measure_all(args, pool, tokens))


if __name__ == "__main__":
    main()
