"""Two agents of `peerlane.compat.nixl` in one process, and what their memory should hold."""

import numpy as np

from peerlane.compat import nixl
from support import assert_same, eventually, random_array

BLOCKS = 24
PLAIN = ([(BLOCKS, 64)] * 8, lambda array: [array])  # Eight layers, each an allocation.


def new_agent(name, **options):
    return nixl.nixl_agent(name, options={"listen": "127.0.0.1"} | options)


def register(agent, arrays):
    return agent.register_memory([(array.ctypes.data, array.nbytes, 0, "") for array in arrays], "DRAM")


def finish(agent, handle):
    agent.transfer(handle)
    eventually(lambda: agent.check_xfer_state(handle) == "DONE")


def heard(get_new_notifs, sender, count):
    messages = []
    eventually(lambda: messages.extend(get_new_notifs().get(sender, [])) or len(messages) >= count)
    return messages


def same_blocks(rows, blocks):
    return (np.array(rows)[:, None] * BLOCKS + blocks).ravel()


class Side:
    """An agent with allocations, of which `cut` makes the rows of a list: arrays [blocks, bytes]."""

    def __init__(self, name, shapes, cut, **options):
        self.agent = new_agent(name, **options)
        self.arrays = [random_array(shape, "uint8", [ord(name), i]) for i, shape in enumerate(shapes)]
        self.registered = register(self.agent, self.arrays)
        self.expected = [array.copy() for array in self.arrays]
        self.rows, expected_rows = (
            [r for a in arrays for r in cut(a)] for arrays in (self.arrays, self.expected)
        )
        self.expected_blocks = [block for row in expected_rows for block in row]

    def strided(self):
        return np.array([(r.ctypes.data, r.shape[1], 0, r.strides[0], len(r)) for r in self.rows], np.uint64)

    def listed(self):
        return [(block.ctypes.data, len(block), 0) for row in self.rows for block in row]


class Pair:
    def __init__(self, near_layout, far_layout, form=Side.strided, **options):
        self.near, self.far = Side("n", *near_layout, **options), Side("f", *far_layout, **options)
        self.agent, self.form = self.near.agent, form
        self.local = self.agent.prep_xfer_dlist("", form(self.near), "DRAM")
        self.meet()

    def meet(self):
        name = self.agent.add_remote_agent(self.far.agent.get_agent_metadata())
        self.remote = self.agent.prep_xfer_dlist(name, self.form(self.far), "DRAM")

    def make(self, near_ids, far_ids, operation="READ", message=b""):
        return self.agent.make_prepped_xfer(operation, self.local, near_ids, self.remote, far_ids, message)

    def move(self, near_ids, far_ids, operation="READ", message=b""):
        """Checks every byte of both sides, and gives the number of copies."""
        handle = self.make(near_ids, far_ids, operation, message)
        finish(self.agent, handle)
        for near, far in zip(near_ids, far_ids, strict=True):
            blocks = self.near.expected_blocks[near], self.far.expected_blocks[far]
            np.copyto(*(blocks if operation == "READ" else reversed(blocks)))
        self.check()
        return len(handle.routes)

    def check(self):
        for side in (self.near, self.far):
            for array, expected in zip(side.arrays, side.expected, strict=True):
                assert_same(array, expected)
