"""Makes NIXL's calls between two processes, and prints what it sees: `python nixl_script.py MODULE`.

The output for `nixl` and for `peerlane.compat.nixl` must be the same.
"""

import hashlib
import importlib
import os
import sys
import time

import numpy as np

from support import PATIENCE, Remote, eventually, random_array

nixl = importlib.import_module(sys.argv[1])

LAYERS, BLOCKS, BLOCK = 4, 32, 512
LAYER = BLOCKS * BLOCK

OWNER = """
    import importlib
    nixl = importlib.import_module(module)
    agent = nixl.nixl_agent("prefill", nixl.nixl_agent_config(num_threads=1))
    layers = [random_array(size, "uint8", seed) for seed in range(count)]
    registered = agent.register_memory([(layer.ctypes.data, size, 0, "") for layer in layers], "DRAM")
"""


def see(what, call, *arguments, **keywords):
    """Prints the result if it is plain data, and otherwise its class. An error shows NIXL's code too."""
    try:
        result = call(*arguments, **keywords)
    except Exception as error:
        code = str(error).partition(":")[0] if str(error).startswith("NIXL_") else ""
        print(f"{what}: raises {type(error).__name__} {code}")
        return None
    is_plain = isinstance(result, int | str | bytes | dict | list | tuple | None)
    print(f"{what}: {result!r}" if is_plain else f"{what}: a {type(result).__name__}")
    return result


def rows(*values):
    return np.array(values, np.uint64)


def strided(bases, length=BLOCK, offset=0):
    return rows(*[(base + offset, length, 0, BLOCK, BLOCKS) for base in bases])


def ids_of(blocks, dtype=np.int32):
    return (np.arange(LAYERS)[:, None] * BLOCKS + blocks).ravel().astype(dtype)


def digest(arrays):
    return hashlib.sha256(np.array(arrays).tobytes()).hexdigest()[:16]


class Decode:
    """The side that starts transfers. Its cache is one allocation, and the owner's layers are one each."""

    def __init__(self, owner):
        self.owner = owner
        self.far_bases = owner.get("[layer.ctypes.data for layer in layers]")
        self.cache = np.zeros((LAYERS, BLOCKS, BLOCK), np.uint8)
        self.bases = [layer.ctypes.data for layer in self.cache]
        config = nixl.nixl_agent_config(backends=[], capture_telemetry=True)
        config.sync_mode = nixl.nixl_thread_sync_t.NIXL_THREAD_SYNC_RW
        self.agent = nixl.nixl_agent("decode", config)

    def finish(self, handle, message=b""):
        deadline = time.monotonic() + PATIENCE
        state = self.agent.transfer(handle, message)
        while state == "PROC" and time.monotonic() < deadline:
            time.sleep(0.001)
            state = self.agent.check_xfer_state(handle)
        return state

    def heard(self, count):
        """What the owner has been told, once that is so many messages."""
        messages = []

        def enough():
            for sender, new in self.owner.get("agent.get_new_notifs()").items():
                messages.extend((sender, text if len(text) < 50 else digest(text)) for text in new)
            return len(messages) >= count

        eventually(enough)
        return messages

    def moves(self, what, handle):
        state = self.finish(handle)
        telemetry = self.agent.get_xfer_telemetry(handle)
        assert 0 <= telemetry.postDuration <= telemetry.xferDuration
        self.agent.release_xfer_handle(handle)
        memory = digest(self.cache), digest(self.owner.get("layers"))
        print(f"{what}: {state}, {telemetry.totalBytes} bytes in {telemetry.descCount}, leaving {memory}")

    def prepare(self, local_descs, far_descs):
        prepare = self.agent.prep_xfer_dlist
        self.local = prepare("NIXL_INIT_AGENT", local_descs, mem_type="DRAM")
        self.far = prepare(self.name, far_descs, mem_type="DRAM")

    def make(self, local_ids, far_ids, operation="READ", **keywords):
        return self.agent.make_prepped_xfer(operation, self.local, local_ids, self.far, far_ids, **keywords)

    def configuring(self):
        agent = self.agent
        see("no name", nixl.nixl_agent, "")
        see("a wrong sync mode", nixl.nixl_agent_config, sync_mode=2)
        see("metadata with no back end", agent.get_agent_metadata)
        see("memory with no back end", agent.register_memory, [(self.bases[0], 8, 0, "")], "DRAM")
        see("an unknown back end", agent.create_backend, "NONE", {})
        see("a back end", agent.create_backend, "UCX", {"num_threads": "1"})
        see("the back end again", agent.create_backend, "UCX", {})

    def describing(self):
        for get, desc in [
            (self.agent.get_reg_descs, (64, 8, 0, "")),
            (self.agent.get_xfer_descs, (64, 8, 0)),
        ]:
            descs = see("tuples", get, [desc, desc], "VRAM")
            print(descs.descCount(), descs.getType().name, get(descs) is descs)
            see("an array", get, rows((64, 8, 0)), "DRAM")
            see("an array of int32", get, np.array([(64, 8, 0)], np.int32), "DRAM")
            see("an array of two columns", get, rows((64, 8)), "DRAM")
            see("nothing", get, [], "DRAM")
            see("no memory type", get, [desc])
            see("an unknown memory type", get, [desc], "TAPE")
            see("a short tuple first", get, [desc[:2]], "DRAM")
            see("a short tuple later", get, [desc, desc[:2]], "DRAM")
            see("a negative length", get, [(64, -8, *desc[2:])], "DRAM")
        see("the other kind of list", self.agent.get_reg_descs, descs)

    def registering(self):
        agent, whole = self.agent, [(self.bases[0], self.cache.nbytes, 0, "")]
        see("with no memory type", agent.register_memory, whole)
        see("as a file", agent.register_memory, whole, "FILE")
        see("with an unknown back end", agent.register_memory, whole, "DRAM", backends=["NONE"])
        self.registered = see("registering", agent.register_memory, whole, "DRAM", backends=["UCX"])
        see("registering twice", agent.register_memory, self.registered)
        see("deregistering once", agent.deregister_memory, self.registered)
        part = agent.get_reg_descs([(self.bases[0], 8, 0, "")], "DRAM")
        see("deregistering a part", agent.deregister_memory, part)

    def meeting(self):
        agent, metadata = self.agent, self.owner.get("agent.get_agent_metadata()")
        see("a stranger's metadata", agent.check_remote_metadata, "prefill")
        see("a stranger's memory", agent.prep_xfer_dlist, "prefill", strided(self.far_bases), "DRAM")
        see("notifying a stranger", agent.send_notif, "prefill", b"hello")
        see("removing a stranger", agent.remove_remote_agent, "prefill")
        see("adding junk", agent.add_remote_agent, b"junk")
        see("adding itself", agent.add_remote_agent, agent.get_agent_metadata())
        self.name = see("adding", agent.add_remote_agent, metadata)
        see("adding again", agent.add_remote_agent, metadata)
        namesake = nixl.nixl_agent("prefill")
        see("adding a namesake", agent.add_remote_agent, namesake.get_agent_metadata())
        see("its metadata", agent.check_remote_metadata, self.name)
        for length in (LAYER, 8 * LAYER):
            descs = agent.get_xfer_descs([(self.far_bases[0], length, 0)], "DRAM")
            see(f"its metadata for {length} bytes", agent.check_remote_metadata, self.name, descs)

    def preparing(self):
        base = self.far_bases[0]
        for what, descs, memory in [
            ("a descriptor", [(base, 8, 0)], "DRAM"),
            ("an empty descriptor", [(base, 0, 0)], "DRAM"),
            ("past the end", [(base + LAYER - 4, 8, 0)], "DRAM"),
            ("another device", [(base, 8, 1)], "DRAM"),
            ("another memory type", [(base, 8, 0)], "VRAM"),
            ("no memory type", [(base, 8, 0)], None),
            ("strides with no memory type", strided([base]), None),
            ("strides of floats", strided([base]).astype(float), "DRAM"),
            ("no strides", np.empty((0, 5), np.uint64), "DRAM"),
            ("strides past the end", strided([base], offset=1), "DRAM"),
            ("a stride under the length", rows((base, 16, 0, 8, 2)), "DRAM"),
            ("a count of 0", rows((base, 16, 0, 16, 0)), "DRAM"),
            ("a length of 0", rows((base, 0, 0, 16, 2)), "DRAM"),
        ]:
            see(f"preparing {what}", self.agent.prep_xfer_dlist, self.name, descs, memory)

    def making(self):
        self.prepare(strided(self.bases), np.vstack([strided(self.far_bases), strided(self.far_bases, 8)]))
        for what, local_ids, far_ids in [
            ("no ids", [], []),
            ("uneven ids", [0], [0, 1]),
            ("an id too large", [0, LAYERS * BLOCKS], [0, 1]),
            ("a late id too large", [*ids_of([1, 2])[:-2], 127, 128], ids_of([1, 2])),
            ("a negative id", [0], [-1]),
            ("unequal lengths", [0], [LAYERS * BLOCKS]),
            ("ids with two axes", np.zeros((1, 1), np.int32), [0]),
            ("a list of floats", [0.5], [0]),
            ("a tuple and a range", (0, 1), range(2)),
            ("other arrays", np.arange(4, dtype=np.uint16)[::2], np.arange(2.0)),
        ]:
            see(f"making with {what}", self.make, local_ids, far_ids)
        see("an unknown operation", self.make, [0], [0], "SWAP")
        see("sides swapped", self.agent.make_prepped_xfer, "READ", self.far, [0], self.local, [0])
        handle = self.make([0], [0])
        see("the state before posting", self.agent.check_xfer_state, handle)
        see("telemetry before posting", self.agent.get_xfer_telemetry, handle)
        see("releasing", self.agent.release_xfer_handle, handle)
        see("releasing again", self.agent.release_xfer_handle, handle)

    def moving(self):
        self.prepare(strided(self.bases), strided(self.far_bases))
        self.moves("scattered blocks", self.make(ids_of([9, 2, 30]), ids_of([4, 17, 1])))
        far_layers = np.array(self.owner.get("layers")).reshape(self.cache.shape)
        assert np.array_equal(self.cache[:, [9, 2, 30]], far_layers[:, [4, 17, 1]])
        neighbours = ids_of([3, 4, 5, 7]), ids_of([10, 11, 12, 13])
        self.moves("neighbours", self.make(*neighbours))
        self.moves("neighbours, not merged", self.make(*neighbours, skip_desc_merge=True))
        self.moves("a write", self.make(ids_of([9, 4]), ids_of([20, 25]), "WRITE"))
        self.moves("a repeated block", self.make(ids_of([6, 8, 6]), ids_of([2, 5, 2])))
        self.moves("no pattern", self.make([100, 3, 64, 37], [1, 127, 40, 90]))

        self.prepare(strided(self.bases, BLOCK // 2), strided(self.far_bases, BLOCK // 2, BLOCK // 2))
        self.moves("half the heads", self.make(ids_of([11, 0]), ids_of([31, 6])))

        listed = [
            [(base + block * BLOCK, BLOCK, 0) for base in bases for block in range(BLOCKS)]
            for bases in (self.bases, self.far_bases)
        ]
        local, far = (self.agent.get_xfer_descs(descs, "DRAM") for descs in listed)
        self.prepare(local, far)
        self.moves("listed blocks", self.make(ids_of([14, 12], np.int64), ids_of([8, 29], np.int64)))

        local = self.agent.get_xfer_descs([(self.bases[0] + 3, 77, 0), (self.bases[2], 1000, 0)], "DRAM")
        far = self.agent.get_xfer_descs(
            [(self.far_bases[3], 77, 0), (self.far_bases[1] + 9, 1000, 0)], "DRAM"
        )
        self.moves("unprepared", self.agent.initialize_xfer("READ", local, far, self.name))
        see("unprepared, to a stranger", self.agent.initialize_xfer, "READ", local, far, "nobody")
        see("unprepared, not as lists", self.agent.initialize_xfer, "READ", listed[0], far, self.name)

        own = self.agent.prep_xfer_dlist("decode", strided(self.bases), "DRAM")
        self.moves("within", self.agent.make_prepped_xfer("READ", self.local, ids_of([21]), own, ids_of([9])))

    def notifying(self):
        see("no news", self.agent.get_new_notifs)
        handle = self.make(ids_of([1, 5]), ids_of([2, 7]), notif_msg="request:1")
        print(self.finish(handle), self.heard(1))
        print(self.finish(handle, b"request:2"), self.finish(handle), self.heard(2))
        for message in (b"", b"HB:a,b", random_array(200_000, "uint8").tobytes()):
            see("a notification", self.agent.send_notif, self.name, notif_msg=message)
            print(self.heard(1))
        see("a number as a notification", self.agent.send_notif, self.name, 5)
        see("a reply to a stranger", self.owner.run, "agent.send_notif('decode', b'hello')")

    def parting(self):
        agent, handle = self.agent, self.make([0], [0])
        see("removing", agent.remove_remote_agent, self.name)
        see("its metadata afterwards", agent.check_remote_metadata, self.name)
        see("posting afterwards", agent.transfer, handle)
        see("adding anew", agent.add_remote_agent, self.owner.get("agent.get_agent_metadata()"))
        see("making with the old list", self.make, [0], [0])
        for handle in (self.far, self.far):
            see("releasing the list", agent.release_dlist_handle, handle)
        self.prepare(strided(self.bases), strided(self.far_bases))
        self.moves("with a new list", self.make(ids_of([15, 19]), ids_of([3, 0])))

    def losing(self):
        handle = self.make(ids_of([15, 19]), ids_of([3, 0]), notif_msg=b"late")
        self.owner.kill()
        see("reading from the dead", self.finish, handle)
        see("releasing that", self.agent.release_xfer_handle, handle)
        see("removing the dead", self.agent.remove_remote_agent, self.name)
        see("deregistering", self.agent.deregister_memory, self.registered)
        see("deregistering again", self.agent.deregister_memory, self.registered)


with Remote() as process:
    process.run(OWNER, module=sys.argv[1], size=LAYER, count=LAYERS)
    decode = Decode(process)
    decode.configuring()
    decode.describing()
    decode.registering()
    decode.meeting()
    decode.preparing()
    decode.making()
    decode.moving()
    decode.notifying()
    decode.parting()
    decode.losing()

sys.stdout.flush()
os._exit(0)  # After all this, NIXL 1.5.2 crashes as the interpreter ends.
