"""Measures what many peers, many runs and a huge transfer cost, in host memory on one machine.

    python bench/scale.py [idle] [peers] [runs] [huge] [--lane shm|tcp] [--peers 256] [--gib 10]

The measured context is in this process, and its peers are contexts of a second one. All bytes are verified.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from numpy.typing import NDArray

import peerlane

MIB, GIB = 1 << 20, 1 << 30
LINK_LIFE = 11  # Seconds until an idle peer's links have been closed.

_kept: list[object] = []  # In the second process.


def pattern(size: int) -> NDArray[np.uint8]:
    return np.frombuffer(np.random.default_rng(1).bytes(size), np.uint8)


def status_mib(field: str) -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(f"{field}:")) / 1024


def check(is_equal: bool) -> None:
    if not is_equal:
        sys.exit("The bytes that arrived are wrong.")


def visit(address: str, count: int, lane: str) -> None:
    """New peers, each of which gets 4 MiB and exchanges a message."""
    expected = pattern(4 * MIB)
    for _ in range(count):
        ctx = peerlane.Context(lanes=lane)
        _kept.append(ctx)
        peer = ctx.connect(address)
        fetched = np.zeros_like(expected)
        ctx.copy(ctx.register_memory(fetched), peer.open("data")).wait()
        check(np.array_equal(fetched, expected))
        peer.send(bytes(8))
        peer.recv(bytearray(8)).wait()


def host(ctx: peerlane.Context, second: ProcessPoolExecutor, count: int, lane: str) -> float:
    """Lets so many peers visit, and gives the seconds that it took."""
    start = time.perf_counter()
    visits = second.submit(visit, ctx.address, count, lane)
    for _ in range(count):
        peer = ctx.accept(60)
        peer.recv(bytearray(8)).wait()
        peer.send(bytes(8))
    visits.result()
    return time.perf_counter() - start


def idle(ctx: peerlane.Context, second: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    ctx.register_memory(pattern(4 * MIB)).share(name="data")
    host(ctx, second, 8, options.lane)
    time.sleep(2)
    start, used = time.perf_counter(), time.process_time()
    time.sleep(10)
    print(f"idle with 8 peers: {(time.process_time() - used) / (time.perf_counter() - start):.3%} of a core")


def peers(ctx: peerlane.Context, second: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    ctx.register_memory(pattern(4 * MIB)).share(name="data")
    memory, descriptors = status_mib("VmRSS"), len(os.listdir("/proc/self/fd"))
    quarter = options.peers // 4
    each = [host(ctx, second, quarter, options.lane) / quarter * 1000 for _ in range(4)]
    print(f"{4 * quarter} peers, by quarter: {', '.join(f'{ms:.1f}' for ms in each)} ms each")
    time.sleep(LINK_LIFE)
    print(
        f"an idle peer: {(status_mib('VmRSS') - memory) / (4 * quarter):.2f} MiB and "
        f"{(len(os.listdir('/proc/self/fd')) - descriptors) / (4 * quarter):.1f} descriptors"
    )


def share_rows(count: int, size: int, lane: str, apart: bool = False) -> str:
    """A pattern of `size` bytes, `count` times over. Unless they are `apart`, the rows share their memory."""
    ctx = peerlane.Context(lanes=lane)
    _kept.append(ctx)
    rows = np.broadcast_to(pattern(size), (count, size))
    return ctx.register_memory(rows.copy() if apart else rows).share()


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def get_blocks(
    ctx: peerlane.Context, near: peerlane.View, far: peerlane.View, ids: NDArray[np.int64]
) -> None:
    ctx.copy(near[:, ids], far[:, ids]).wait()


def runs(ctx: peerlane.Context, second: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    """As in kv-reshard, which has the most: one head of two from each token of scattered blocks."""
    for blocks in (512, 5120):
        shape = (160, blocks, 16, 2, 256)
        layer = blocks * 16 * 2 * 256
        # Or the smaller source would fit into the cache, and the larger one not.
        token = second.submit(share_rows, 160, layer, options.lane, apart=True).result()
        far = ctx.open(token).reshape(shape)
        fetched = np.zeros((160, blocks, 16, 256), np.uint8)
        near, ids = ctx.register_memory(fetched), np.random.default_rng(2).permutation(blocks)
        seconds = statistics.median(
            timed(partial(get_blocks, ctx, near, far[..., 1, :], ids)) for _ in range(5)
        )
        expected = pattern(layer).reshape(shape[1:])[..., 1, :]
        check(all(np.array_equal(row, expected) for row in fetched))
        count = 160 * blocks * 16
        print(f"{count:,} runs of 256 B: {seconds * 1000:.0f} ms, {seconds / count * 1e9:.1f} ns each")


def huge(ctx: peerlane.Context, second: ProcessPoolExecutor, options: argparse.Namespace) -> None:
    """In runs that are short enough to be staged."""
    size, run = 64 * MIB, 256
    expected = pattern(2 * size).reshape(-1, 2, run)[:, 0].copy()
    rows = options.gib * GIB // size
    far = ctx.open(second.submit(share_rows, rows, 2 * size, options.lane).result()).reshape(
        (rows, -1, 2, run)
    )
    fetched = np.ones((rows, *expected.shape), np.uint8)
    near, ours, theirs = ctx.register_memory(fetched), status_mib("VmRSS"), second.submit(reset_peak).result()
    reset_peak()
    seconds = timed(lambda: ctx.copy(near, far[:, :, 0]).wait())
    ours, theirs = status_mib("VmHWM") - ours, second.submit(status_mib, "VmHWM").result() - theirs
    check(all(np.array_equal(row, expected) for row in fetched))
    print(
        f"{options.gib} GiB in one transfer: {fetched.nbytes / seconds / 1e9:.1f} GB/s; "
        f"memory grew by {ours:.0f} MiB here and {theirs:.0f} MiB at the owner"
    )


def reset_peak() -> float:
    with open("/proc/self/clear_refs", "w") as references:
        references.write("5")
    return status_mib("VmRSS")


def main() -> None:
    parts = {part.__name__: part for part in (idle, peers, runs, huge)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; all by default")
    parser.add_argument("--lane", choices=["shm", "tcp"], default="shm")
    parser.add_argument("--peers", type=int, default=256)
    parser.add_argument("--gib", type=int, default=10)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    if options.peers < 4 or options.gib < 1:
        parser.error("it needs 4 peers and 1 GiB at least")
    for name in options.parts or parts:
        second = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with second, peerlane.Context(lanes=options.lane) as ctx:
            second.submit(int).result()
            parts[name](ctx, second, options)


if __name__ == "__main__":
    main()
