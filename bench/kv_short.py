"""Times a short request's KV cache between two processes, from Python, subscripts included.

    python bench/kv_short.py [--device cpu] [--json]

The request is 128 tokens of Llama-3-8B: 512 runs of 32 KiB, 16 MiB in all, in fresh scattered blocks each
time. The ceiling is PyTorch's copy of as many contiguous bytes and its synchronisation, measured in turn
with the gets and puts. Afterwards every block of both pools is verified.
"""

import argparse
import json
import multiprocessing
import random
import statistics
import sys
from collections import defaultdict
from multiprocessing.connection import Connection
from time import perf_counter_ns

import torch

import peerlane
from workloads import BLOCK_TOKENS, CACHES, HEAD_SIZE, random_bytes

LAYERS, HEADS, _, REQUEST_BLOCKS = CACHES["kv-short"]
BLOCK_BYTES = BLOCK_TOKENS * HEADS * HEAD_SIZE * 2
REQUEST_BYTES = LAYERS * 2 * REQUEST_BLOCKS * BLOCK_BYTES
WARM_UP = 20
PARTS = ("subscripts", "copy()", "wait()")

Checksums = list[tuple[int, ...]]  # For each block, one for its K and its V in every layer.
Samples = dict[str, list[float]]  # In microseconds.


def make_pool(args: argparse.Namespace, seed: int) -> list[torch.Tensor]:
    shape = (2, args.blocks, BLOCK_TOKENS, HEADS, HEAD_SIZE)
    layers = (random_bytes(2 * args.blocks * BLOCK_BYTES, args.device, seed + i) for i in range(LAYERS))
    return [layer.view(torch.bfloat16).view(shape) for layer in layers]


def checksums(pool: list[torch.Tensor]) -> Checksums:
    """Sums of words with odd random weights, which any altered word changes."""
    weights = (random_bytes(BLOCK_BYTES, "cpu", seed=0).view(torch.int64) | 1).to(pool[0].device)
    sums = torch.cat([(layer.flatten(2).view(torch.int64) * weights).sum(-1) for layer in pool])
    return [tuple(block) for block in sums.T.tolist()]


def owner_process(args: argparse.Namespace, pipe: Connection) -> None:
    pool = make_pool(args, seed=1000)
    with peerlane.Context(lanes=args.lane) as ctx:
        before = checksums(pool)
        pipe.send((ctx.register_memory(pool).share(writable=True), before))
        pipe.recv()
        pipe.send(checksums(pool))
        pipe.recv()


class Ceiling:
    def __init__(self, device: str) -> None:
        self.src = random_bytes(REQUEST_BYTES, device, seed=1)
        self.dst = torch.empty_like(self.src)
        self.synchronize = torch.cuda.current_stream(device).synchronize if self.src.is_cuda else lambda: None

    def time(self) -> float:
        dst, src, synchronize = self.dst, self.src, self.synchronize
        start = perf_counter_ns()
        dst.copy_(src)
        synchronize()
        return (perf_counter_ns() - start) / 1000


class Direction:
    """Gets or puts. It moves checksums as the blocks should have moved."""

    def __init__(
        self,
        ctx: peerlane.Context,
        dst: tuple[peerlane.View, Checksums],
        src: tuple[peerlane.View, Checksums],
    ) -> None:
        self.ctx = ctx
        self.dst, self.dst_sums = dst
        self.src, self.src_sums = src

    def draw_blocks(self) -> tuple[list[int], list[int]]:
        dst_ids, src_ids = (random.sample(range(len(self.dst_sums)), REQUEST_BLOCKS) for _ in range(2))
        for to, source in zip(dst_ids, src_ids, strict=True):
            self.dst_sums[to] = self.src_sums[source]
        return dst_ids, src_ids

    def time(self) -> float:
        ctx, dst, src = self.ctx, self.dst, self.src
        dst_ids, src_ids = self.draw_blocks()
        start = perf_counter_ns()
        ctx.copy(dst[:, :, dst_ids], src[:, :, src_ids]).wait()
        return (perf_counter_ns() - start) / 1000

    def time_parts(self) -> tuple[float, float, float]:
        """A repetition of its own, since reading the clock takes time too."""
        dst_ids, src_ids = self.draw_blocks()
        start = perf_counter_ns()
        dst, src = self.dst[:, :, dst_ids], self.src[:, :, src_ids]
        indexed = perf_counter_ns()
        transfer = self.ctx.copy(dst, src)
        started = perf_counter_ns()
        transfer.wait()
        done = perf_counter_ns()
        return (indexed - start) / 1000, (started - indexed) / 1000, (done - started) / 1000


def measure(ceiling: Ceiling, directions: dict[str, Direction], repetitions: int) -> Samples:
    samples: Samples = defaultdict(list)
    for _ in range(repetitions):
        for name, direction in directions.items():
            samples["contiguous"].append(ceiling.time())
            samples[name].append(direction.time())
            for part, elapsed in zip(PARTS, direction.time_parts(), strict=True):
                samples[f"{name} {part}"].append(elapsed)
    return samples


def report(args: argparse.Namespace, lanes: list[str], first_get: float, samples: Samples) -> None:
    figures = {}
    for name, times in samples.items():
        deciles = statistics.quantiles(times, n=10, method="inclusive")
        figures[name] = {"median": statistics.median(times), "p10": deciles[0], "p90": deciles[-1]}
    for name in ("get", "put"):
        figures[name]["over_contiguous"] = figures[name]["median"] - figures["contiguous"]["median"]
    hardware = "CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    if args.json:
        result = {"hardware": hardware, "lanes": lanes, "first_get_us": first_get, "microseconds": figures}
        print(json.dumps(result, indent=2))
        return
    print(f"kv-short on {hardware}, lane {', '.join(lanes)}, {args.repetitions} repetitions, bytes verified")
    print(f"{'microseconds':<18}{'median':>10}{'p10':>10}{'p90':>10}{'over contiguous':>18}")
    for name, row in figures.items():
        label = f"  {name.split()[1]}" if " " in name else name
        over = f"{row['over_contiguous']:>+18.1f}" if "over_contiguous" in row else ""
        print(f"{label:<18}{row['median']:>10.1f}{row['p10']:>10.1f}{row['p90']:>10.1f}{over}")
    print(f"{'first get, cold':<18}{first_get:>10.1f}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--lane", choices=["cuda_ipc", "shm", "tcp"], help="default: the fastest that works")
    parser.add_argument("--repetitions", type=int, default=200)
    parser.add_argument("--blocks", type=int, default=1024, help="in each pool; 1024 take 2 GiB")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if args.repetitions < 2 or args.blocks < REQUEST_BLOCKS:
        parser.error(f"--repetitions must be at least 2, and --blocks at least {REQUEST_BLOCKS}")
    return args


def main() -> None:
    args = parse_arguments()
    spawn = multiprocessing.get_context("spawn")
    pipe, owner_end = spawn.Pipe()
    owner = spawn.Process(target=owner_process, args=(args, owner_end), daemon=True)
    owner.start()
    owner_end.close()

    pool = make_pool(args, seed=2000)
    ceiling = Ceiling(args.device)
    near_sums = checksums(pool)
    token, far_sums = pipe.recv()
    with peerlane.Context(lanes=args.lane) as ctx:
        near, far = (ctx.register_memory(pool), near_sums), (ctx.open(token), far_sums)
        directions = {"get": Direction(ctx, near, far), "put": Direction(ctx, far, near)}
        first_get = directions["get"].time()
        measure(ceiling, directions, WARM_UP)
        samples = measure(ceiling, directions, args.repetitions)
        lanes = list(ctx.stats()["by_lane"])

        pipe.send("verify")
        verified = checksums(pool) == near_sums and pipe.recv() == far_sums
    if not verified:
        sys.exit("The pools do not hold the bytes that were sent.")
    pipe.send("done")
    owner.join()
    report(args, lanes, first_get, samples)


if __name__ == "__main__":
    main()
