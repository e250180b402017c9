"""A paged pull between two processes, on the host and on a GPU if there is one. Needs only peerlane."""

import multiprocessing
import random
from pathlib import Path

import peerlane

BLOCKS, BLOCK_BYTES = 64, 4096
CHOSEN = [7, 3, 9]
CONTENTS = random.Random(1).randbytes(BLOCKS * BLOCK_BYTES)


def owner(pipe, device):
    with peerlane.Context() as ctx:
        cache = ctx.allocate((BLOCKS, BLOCK_BYTES), "uint8", device)
        ctx.copy(cache.reshape(-1), CONTENTS).wait()
        token = cache[CHOSEN].share()
        pipe.send(token)
        assert ctx.next_event(60).data == b"pulled"
        assert ctx.revoke(token)


def pull(device):
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=owner, args=(theirs, device))
    process.start()
    theirs.close()
    with peerlane.Context(strict=True) as ctx:
        cache = ctx.allocate((len(CHOSEN), BLOCK_BYTES), "uint8", device)
        transfer = ctx.copy(cache, ctx.open(ours.recv()), notice=b"pulled")
        transfer.wait(60)
        arrived = bytearray(cache.nbytes)
        ctx.copy(ctx.register_memory(arrived), cache.reshape(-1)).wait()
        process.join(60)
    assert process.exitcode == 0
    assert arrived == b"".join(CONTENTS[block * BLOCK_BYTES :][:BLOCK_BYTES] for block in CHOSEN)
    print(f"{device}: {transfer.route}")


if __name__ == "__main__":
    for device in ["cpu", "cuda:0"][: 1 + peerlane.gpu_count()]:
        pull(device)
    assert peerlane.Topology.discover().numa_nodes
    assert Path(peerlane.include_dir(), "peerlane", "device.cuh").exists()
