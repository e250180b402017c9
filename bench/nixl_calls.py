"""Times `kv-70b-tp8` between two processes through NIXL's calls, in turn with peerlane's own call.

    python bench/nixl_calls.py [--device cpu] [--one-allocation] [--json]

A request reads half the pool, in fresh scattered blocks: 81,920 runs of 4 KiB, each with a descriptor id.
"strided" prepares its lists as vLLM 0.36 does, and passes int32. "listed" has a descriptor for each block,
and passes int64. Their time covers every call from `make_prepped_xfer` to `release_xfer_handle`, with the
polling and the telemetry. All three send a notification. Afterwards each one's bytes are verified.
"""

import argparse
import json
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from time import perf_counter_ns

import numpy as np
import torch
from numpy.typing import NDArray

import peerlane
from peerlane.compat import nixl
from workloads import random_bytes, synchronize

LAYERS, BLOCK_BYTES = 80, 4096
WARM_UP = 20
NOTIFICATION = b"request-1:1"

Ids = NDArray[np.int64]
Reader = Callable[[Ids, Ids], int]  # Reads far blocks into near ones, and gives the nanoseconds.


def make_pool(args: argparse.Namespace) -> list[torch.Tensor]:
    shape = (2, args.blocks, BLOCK_BYTES)
    layers = [random_bytes(np.prod(shape), args.device, seed).view(shape) for seed in range(LAYERS)]
    return list(torch.stack(layers)) if args.one_allocation else layers


def register(name: str, pool: list[torch.Tensor]) -> tuple[nixl.nixl_agent, NDArray[np.uint64]]:
    """Gives the agent, and a strided descriptor for the K and for the V of each layer."""
    agent = nixl.nixl_agent(name, nixl.nixl_agent_config(capture_telemetry=True), options={"listen": "local"})
    device = pool[0].device.index or 0
    storages = {layer.untyped_storage().data_ptr(): layer.untyped_storage().nbytes() for layer in pool}
    agent.register_memory([(*each, device, "") for each in storages.items()], pool[0].device.type)
    rows = [
        (half.data_ptr(), BLOCK_BYTES, device, BLOCK_BYTES, len(half)) for layer in pool for half in layer
    ]
    return agent, np.array(rows, np.uint64)


def as_listed(strided: NDArray[np.uint64]) -> NDArray[np.uint64]:
    blocks = int(strided[0, 4])
    listed = np.repeat(strided[:, :3], blocks, axis=0)
    listed[:, 0] += np.tile(np.arange(blocks, dtype=np.uint64) * BLOCK_BYTES, len(strided))
    return listed


def owner_process(args: argparse.Namespace, pipe: Connection) -> None:
    pool = make_pool(args)
    synchronize(args.device)
    agent, descs = register("prefill", pool)
    context = peerlane.Context(listen="local")
    pipe.send((agent.get_agent_metadata(), descs, context.register_memory(pool).share()))
    pipe.recv()


def native_reader(context: peerlane.Context, near: peerlane.View, far: peerlane.View) -> Reader:
    def read(near_blocks: Ids, far_blocks: Ids) -> int:
        start = perf_counter_ns()
        context.copy(near[:, :, near_blocks], far[:, :, far_blocks], NOTIFICATION).wait()
        return perf_counter_ns() - start

    return read


def nixl_reader(
    agent: nixl.nixl_agent, lists: list[nixl.nixl_prepped_dlist_handle], starts: NDArray[np.signedinteger]
) -> Reader:
    def read(*blocks: Ids) -> int:
        near_ids, far_ids = ((starts[:, None] + each.astype(starts.dtype)).ravel() for each in blocks)
        start = perf_counter_ns()
        handle = agent.make_prepped_xfer("READ", lists[0], near_ids, lists[1], far_ids, NOTIFICATION)
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        agent.get_xfer_telemetry(handle)
        agent.release_xfer_handle(handle)
        return perf_counter_ns() - start

    return read


def draw_blocks(args: argparse.Namespace) -> tuple[Ids, Ids]:
    near, far = (np.random.default_rng().permutation(args.blocks)[: args.blocks // 2] for _ in range(2))
    return near, far


def verify(args: argparse.Namespace, pool: list[torch.Tensor], read: Reader) -> bool:
    for layer in pool:
        layer.zero_()
    synchronize(args.device)
    near, far = draw_blocks(args)
    read(near, far)
    for layer, source in zip(pool, make_pool(args), strict=True):
        expected = torch.zeros_like(layer)
        expected[:, near] = source[:, far]
        if not torch.equal(layer, expected):
            return False
    return True


def report(args: argparse.Namespace, lanes: list[str], samples: dict[str, list[float]]) -> None:
    figures = {}
    for name, times in samples.items():
        deciles = statistics.quantiles(times[WARM_UP:], n=10, method="inclusive")
        figures[name] = {"median": deciles[4], "p10": deciles[0], "p90": deciles[-1], "first": times[0]}
        figures[name]["to_native"] = deciles[4] / figures["native"]["median"]
    hardware = "CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    if args.json:
        print(json.dumps({"hardware": hardware, "lanes": lanes, "microseconds": figures}, indent=2))
        return
    print(
        f"kv-70b-tp8 on {hardware}, lane {', '.join(lanes)}, {args.repetitions} repetitions, bytes verified"
    )
    print(f"{'microseconds':<14}" + "".join(f"{column:>11}" for column in figures["native"]))
    for name, row in figures.items():
        print(f"{name:<14}" + "".join(f"{value:>11.2f}" for value in row.values()))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda:0" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--one-allocation", action="store_true", help="rather than one for each layer")
    parser.add_argument("--repetitions", type=int, default=300)
    parser.add_argument("--blocks", type=int, default=1024, help="in each pool; 1024 take 640 MiB")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if min(args.repetitions, args.blocks) < 2:
        parser.error("--repetitions and --blocks must be at least 2")
    return args


def main() -> None:
    args = parse_arguments()
    spawn = multiprocessing.get_context("spawn")
    pipe, owner_end = spawn.Pipe()
    owner = spawn.Process(target=owner_process, args=(args, owner_end), daemon=True)
    owner.start()
    owner_end.close()

    pool = make_pool(args)
    synchronize(args.device)
    agent, near_descs = register("decode", pool)
    metadata, far_descs, token = pipe.recv()
    sides = [("NIXL_INIT_AGENT", near_descs), (agent.add_remote_agent(metadata).decode(), far_descs)]
    memory, context = pool[0].device.type, agent.context
    strided = [agent.prep_xfer_dlist(name, descs, memory) for name, descs in sides]
    listed = [agent.prep_xfer_dlist(name, as_listed(descs), memory) for name, descs in sides]
    starts = np.arange(2 * LAYERS) * args.blocks
    readers = {
        "native": native_reader(context, context.register_memory(pool), context.open(token)),
        "strided": nixl_reader(agent, strided, starts.astype(np.int32)),
        "listed": nixl_reader(agent, listed, starts),
    }

    samples: dict[str, list[float]] = {name: [] for name in readers}
    for _ in range(WARM_UP + args.repetitions):
        for name, read in readers.items():
            samples[name].append(read(*draw_blocks(args)) / 1000)
    if wrong := [name for name, read in readers.items() if not verify(args, pool, read)]:
        sys.exit(f"The pool does not hold the bytes that were read by: {', '.join(wrong)}")
    pipe.send("done")
    owner.join()
    report(args, list(context.stats()["by_lane"]), samples)


if __name__ == "__main__":
    main()
