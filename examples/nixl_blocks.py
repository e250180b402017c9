"""Reads blocks of a paged cache from another process, with NIXL's calls as vLLM makes them.

python examples/nixl_blocks.py
"""

import multiprocessing
import sys
import time
from multiprocessing.connection import Connection

import numpy as np
from numpy.typing import NDArray

from peerlane.compat import nixl  # The only line that differs from a program for NIXL.

LAYERS, BLOCKS, BLOCK_BYTES = 8, 64, 4096
SHAPE = (LAYERS, BLOCKS, BLOCK_BYTES)


def computed_cache() -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, SHAPE, np.uint8)


def register(agent: nixl.nixl_agent, cache: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Gives a row for each layer's blocks: address, length, device, stride and count."""
    agent.register_memory([(layer.ctypes.data, layer.nbytes, 0, "") for layer in cache], "DRAM")
    return np.array([(layer.ctypes.data, BLOCK_BYTES, 0, BLOCK_BYTES, BLOCKS) for layer in cache], np.uint64)


def in_every_layer(blocks: list[int]) -> NDArray[np.int64]:
    return (np.arange(LAYERS)[:, None] * BLOCKS + blocks).ravel()


def prefill(pipe: Connection) -> None:
    agent, cache = nixl.nixl_agent("prefill"), computed_cache()
    descs = register(agent, cache)
    pipe.send((agent.get_agent_metadata(), descs))
    while not (notifications := agent.get_new_notifs()):
        time.sleep(0.01)
    pipe.send(notifications)
    pipe.recv()


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    pipe, far_end = spawn.Pipe()
    process = spawn.Process(target=prefill, args=(far_end,), daemon=True)
    process.start()
    far_end.close()

    agent, cache = nixl.nixl_agent("decode"), np.zeros(SHAPE, np.uint8)
    metadata, far_descs = pipe.recv()
    local = agent.prep_xfer_dlist("NIXL_INIT_AGENT", register(agent, cache), "DRAM")
    far = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), far_descs, "DRAM")

    ours, theirs = [5, 0, 41], [7, 3, 60]
    handle = agent.make_prepped_xfer(
        "READ", local, in_every_layer(ours), far, in_every_layer(theirs), notif_msg=b"request-1"
    )
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)

    equal = np.array_equal(cache[:, ours], computed_cache()[:, theirs])
    print("blocks:", "equal" if equal else "DIFFERENT")
    print("prefill heard", pipe.recv())
    pipe.send("done")
    process.join()
    sys.exit(0 if equal else 1)


if __name__ == "__main__":
    main()
