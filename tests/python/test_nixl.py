"""What `peerlane.compat.nixl` does with layouts, failures and threads. NumPy's indexing is the reference."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peerlane.compat import nixl
from support import PATIENCE, assert_same, eventually, random_array

BLOCKS = 24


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


# Eight rows of 64 bytes a block.
REGULAR = {
    "an allocation a layer": ([(BLOCKS, 64)] * 8, lambda a: [a]),
    "K and V in each allocation": ([(2, BLOCKS, 64)] * 4, list),
    "one allocation": ([(8, BLOCKS, 64)], list),
    "layers in reverse": ([(8, BLOCKS, 64)], lambda a: a[::-1]),
    "padded layers": ([(8, BLOCKS * 64 + 40)], lambda a: [row[40:].reshape(BLOCKS, 64) for row in a]),
    "the last heads": ([(8, BLOCKS, 4, 64)], lambda a: a[:, :, 3]),
    "layers within each block": ([(BLOCKS, 8, 2, 64)], lambda a: a[:, :, 1].swapaxes(0, 1)),
    "heads within each token": (
        [(2, BLOCKS, 2, 3, 64)] * 2,
        lambda a: [h[:, t, 2] for h in a for t in (0, 1)],
    ),
}
PLAIN = REGULAR["an allocation a layer"]


def at_odd_places(array):
    return [
        array[at : at + BLOCKS * 64].reshape(BLOCKS, 64) for at in np.arange(8) * 2000 + np.arange(8) ** 2
    ]


def with_no_room_for_the_last_stride(array):
    return np.lib.stride_tricks.as_strided(array, (8, BLOCKS, 64), (BLOCKS * 100, 100, 1))


LAYOUTS = REGULAR | {
    "odd places": ([(16000,)], at_odd_places),
    "no room": ([(8 * BLOCKS * 100 - 36,)], with_no_room_for_the_last_stride),
    "unequal allocations": ([(BLOCKS + i, 64) for i in range(8)], lambda a: [a[:BLOCKS]]),
}


@pytest.mark.parametrize("lane", ["local", "tcp"])
@pytest.mark.parametrize("form", [Side.strided, Side.listed])
@pytest.mark.parametrize("layout", REGULAR)
def test_a_request_is_one_copy_of_two_short_lists(layout, form, lane, monkeypatch):
    monkeypatch.delattr("peerlane.compat.nixl._pairing._id_by_id")
    for pair in (
        Pair(PLAIN, REGULAR[layout], form, lanes=lane),
        Pair(REGULAR[layout], PLAIN, form, lanes=lane),
    ):
        assert pair.move(same_blocks(range(8), [23, 0, 7]), same_blocks(range(8), [4, 5, 23])) == 1
        assert pair.move(same_blocks(range(8), [1, 2]), same_blocks(range(8), [9, 8])) == 1
        assert pair.move(same_blocks([0, 6, 1], [3, 2]), same_blocks([0, 3, 7], [0, 9]), "WRITE") == 1


@st.composite
def requests(draw):
    """Groups of rows with their own blocks, and then loose ids. Nothing is named twice."""
    rows = [draw(st.permutations(range(8))) for _ in range(2)]
    ids = [[], []]
    ends = sorted(draw(st.sets(st.integers(1, 7), min_size=1, max_size=4)))
    for first, last in zip([0, *ends], ends, strict=False):
        count = draw(st.integers(1, BLOCKS))
        for side in range(2):
            ids[side] += list(
                same_blocks(rows[side][first:last], draw(st.permutations(range(BLOCKS)))[:count])
            )
    loose = draw(st.integers(0, (8 - ends[-1]) * BLOCKS))
    for side in range(2):
        ids[side] += draw(st.permutations(sorted(set(range(8 * BLOCKS)) - set(ids[side]))))[:loose]
    return np.array(ids, draw(st.sampled_from([np.int32, np.int64])))


@settings(max_examples=120)
@given(
    layouts=st.tuples(*[st.sampled_from(sorted(LAYOUTS))] * 2),
    form=st.sampled_from([Side.strided, Side.listed]),
    operation=st.sampled_from(["READ", "WRITE"]),
    ids=requests(),
)
def test_any_ids_between_any_layouts(layouts, form, operation, ids):
    Pair(*map(LAYOUTS.get, layouts), form).move(*ids, operation)


def test_steps_that_leave_their_rows():
    ids = np.array([0, 5, 46, 51, 94, 99])
    Pair(PLAIN, REGULAR["the last heads"]).move(ids, ids + 1)


def test_a_hybrid_model_is_a_copy_for_each_kind_of_state_and_one_notification():
    layout = ([(4, BLOCKS, 64)], lambda a: [*a, *(part for row in a for part in (row[:, :16], row[:, 16:]))])
    pair = Pair(layout, layout)
    state, attention = same_blocks(range(4, 12), [9]), same_blocks(range(4), [1, 20, 3])
    ids = np.concatenate([state, attention])
    assert pair.move(ids, ids + 2, message=b"request") == 3
    assert heard(pair.far.agent.get_new_notifs, "n", 1) == [b"request"]


def test_the_ids_may_be_reused_once_the_handle_is_made():
    pair, ids = Pair(PLAIN, PLAIN), same_blocks(range(8), [2, 9])
    handle = pair.make(ids, ids)
    ids[:] = 0
    finish(pair.agent, handle)
    assert_same(np.array(pair.near.arrays)[:, [2, 9]], np.array(pair.far.arrays)[:, [2, 9]])


def test_of_a_repeated_destination_the_last_source_wins():
    Pair(PLAIN, PLAIN).move(same_blocks(range(8), [0, 4, 0]), same_blocks(range(8), [1, 2, 3]))


def test_destinations_that_overlap_in_part_are_refused():
    layout = ([(BLOCKS * 64 + 8,)], lambda a: [a[:-8].reshape(-1, 64), a[8:].reshape(-1, 64)])
    pair = Pair(layout, layout, Side.listed)
    near, far = (pair.agent.get_xfer_descs(side.listed()[::BLOCKS], "DRAM") for side in (pair.near, pair.far))
    with pytest.raises(nixl.nixlInvalidParamError, match="written twice"):
        pair.agent.initialize_xfer("READ", near, far, "f")
    pair.check()


def test_a_long_list_with_no_pattern_is_logged(caplog):
    agent, array = new_agent("a"), np.zeros(1 << 20, np.uint8)
    register(agent, [array])
    offsets = np.cumsum(np.random.default_rng(0).integers(64, 128, 5000))
    agent.prep_xfer_dlist("", [(array.ctypes.data + int(at), 64, 0) for at in offsets], "DRAM")
    assert "follow no pattern" in caplog.text


def test_nothing_is_written_after_deregistering_and_all_works_after_registering_again():
    pair, ids = Pair(PLAIN, PLAIN, lanes="tcp"), same_blocks(range(8), [2, 9])
    handle = pair.make(ids, ids, "WRITE", b"written")
    pair.far.agent.deregister_memory(pair.far.registered)
    with pytest.raises(nixl.nixlNotFoundError, match="deregistered"):
        finish(pair.agent, handle)
    pair.check()
    assert pair.far.agent.get_new_notifs() == {}
    pair.far.agent.register_memory(pair.far.registered)
    pair.meet()
    pair.move(ids, ids, "WRITE")


def test_the_rest_of_a_registration_is_in_the_next_metadata():
    pair = Pair(PLAIN, PLAIN)
    stale = pair.far.agent.get_agent_metadata()
    last = pair.far.rows.pop()
    pair.far.agent.deregister_memory(
        pair.agent.get_reg_descs([(last.ctypes.data, last.nbytes, 0, "")], "DRAM")
    )
    pair.agent.add_remote_agent(stale)
    pair.meet()
    pair.move(same_blocks(range(7), [1, 3]), same_blocks(range(7), [5, 2]))
    with pytest.raises(nixl.nixlNotFoundError, match=f"{last.ctypes.data:#x}"):
        pair.agent.prep_xfer_dlist("f", [(last.ctypes.data, 8, 0)], "DRAM")


def test_a_range_within_another_does_not_hide_it():
    agent, array = new_agent("a"), np.zeros(1000, np.uint8)
    register(agent, [array, array[100:200]])
    assert agent.check_remote_metadata("a", agent.get_xfer_descs([(array.ctypes.data + 150, 800, 0)], "DRAM"))


def test_a_refused_registration_leaves_nothing():
    agent, array = new_agent("a"), np.zeros(64, np.uint8)
    before = agent.get_agent_metadata()
    with pytest.raises(nixl.nixlBackendError, match="not on a GPU"):
        agent.register_memory([(array.ctypes.data, 64, 0, "")], "VRAM")
    assert agent.get_agent_metadata() == before


def test_released_handles_and_missing_telemetry_are_errors():
    pair = Pair(PLAIN, PLAIN)
    handle = pair.make([0], [0])
    finish(pair.agent, handle)
    with pytest.raises(nixl.nixlNoTelemetryError, match="capture_telemetry"):
        pair.agent.get_xfer_telemetry(handle)
    handle.release()
    pair.remote.release()
    for call in (lambda: pair.agent.check_xfer_state(handle), lambda: pair.make([0], [0])):
        with pytest.raises(nixl.nixlInvalidParamError, match="released"):
            call()


@pytest.fixture
def reading(remote):
    """An agent, its array, and a handle that would fill that from another process."""
    remote.run("""
        from peerlane.compat import nixl
        agent, array = nixl.nixl_agent("far", options={"listen": "127.0.0.1"}), np.ones(4096, np.uint8)
        agent.register_memory([(array.ctypes.data, 4096, 0, "")], "DRAM")
    """)
    agent, array = new_agent("near", lanes="tcp", peer_timeout=PATIENCE), np.zeros(4096, np.uint8)
    register(agent, [array])
    name = agent.add_remote_agent(remote.get("agent.get_agent_metadata()"))
    addresses = array.ctypes.data, remote.get("array.ctypes.data")
    sides = (agent.get_xfer_descs([(address, 4096, 0)], "DRAM") for address in addresses)
    return agent, array, agent.initialize_xfer("READ", *sides, name, b"done")


def test_releasing_cancels(remote, reading):
    agent, array, handle = reading
    with remote.frozen():
        assert agent.transfer(handle) == "PROC"
        with pytest.raises(nixl.nixlRepostActiveError):
            agent.transfer(handle)
        agent.release_xfer_handle(handle)
    agent.send_notif("far", b"afterwards")
    assert heard(lambda: remote.get("agent.get_new_notifs()"), "near", 1) == [b"afterwards"]
    assert not array.any()


def test_an_agent_that_dies_fails_its_transfers_and_may_be_replaced(remote, reading):
    agent, _, handle = reading
    metadata = remote.get("agent.get_agent_metadata()")
    with remote.frozen():
        agent.transfer(handle)
        remote.kill()
    with pytest.raises(nixl.nixlRemoteDisconnectError):
        eventually(lambda: agent.check_xfer_state(handle) != "PROC")
    eventually(lambda: not agent.check_remote_metadata("far"))
    for call in (lambda: agent.send_notif("far", b"hello"), lambda: agent.add_remote_agent(metadata)):
        with pytest.raises(nixl.nixlRemoteDisconnectError):
            call()
    successor = new_agent("far")
    agent.add_remote_agent(successor.get_agent_metadata())
    assert agent.check_remote_metadata("far")


def test_long_notifications_from_several_threads_arrive_whole():
    sender, receiver = new_agent("sender"), new_agent("receiver")
    sender.add_remote_agent(receiver.get_agent_metadata())
    messages = [random_array(50_000 * i, "uint8", i).tobytes() for i in range(8)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda message: sender.send_notif("receiver", message), messages))
    assert sorted(heard(receiver.get_new_notifs, "sender", 8), key=len) == messages


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_tensors_between_processes(torch, remote, device):
    if device != "cpu" and not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    far = random_array((4, BLOCKS, 2, 256), "uint8")
    remote.run(
        """
        import torch
        from peerlane.compat import nixl
        agent = nixl.nixl_agent("far", options={"listen": "local"})
        layers = [torch.from_numpy(layer).to(device) for layer in far]
        agent.register_memory(layers)
        """,
        far=far,
        device=device,
    )
    agent, near = new_agent("near"), torch.from_numpy(np.zeros((4, BLOCKS, 256), np.uint8)).to(device)
    registered = agent.register_memory(near)
    name = agent.add_remote_agent(remote.get("agent.get_agent_metadata()"))
    second_heads = remote.get("[(layer.data_ptr() + 256, 256, 0, 512, len(layer)) for layer in layers]")
    theirs = agent.prep_xfer_dlist(name, np.array(second_heads), near.device.type)
    ours = agent.prep_xfer_dlist("", [block for layer in near for block in layer])

    ids = same_blocks(range(4), [7, 1])
    handle = agent.make_prepped_xfer("READ", ours, ids, theirs, ids + 16)
    finish(agent, handle)
    assert [route.lane for route in handle.routes] == ["shm" if device == "cpu" else "cuda_ipc"]
    assert_same(near.cpu().numpy()[:, [7, 1]], far[:, [23, 17], 1])
    finish(agent, agent.make_prepped_xfer("WRITE", ours, ids, theirs, ids))
    far[:, [7, 1], 1] = far[:, [23, 17], 1]
    assert_same(remote.get("torch.stack(layers).cpu().numpy()"), far)
    agent.deregister_memory(registered)
