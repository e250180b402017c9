"""The agents of `peerlane.compat.nixl`: registrations, failures, threads and GPUs."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nixl_support import BLOCKS, PLAIN, Pair, finish, heard, new_agent, register, same_blocks
from peerlane.compat import nixl
from support import PATIENCE, assert_same, eventually, random_array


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


@pytest.mark.gpu
@pytest.mark.parametrize("lane", ["local", "tcp"])
def test_reading_from_a_gpu(ctx, gpu_array, lane):
    pair, content = Pair(PLAIN, PLAIN, lanes=lane), random_array((8, BLOCKS, 64), "uint8", 1)
    layers = [gpu_array(BLOCKS * 64) for _ in content]
    ctx.copy(ctx.register_memory(layers), content.reshape(8, -1)).wait()
    pair.far.agent.register_memory([(layer.data.ptr, BLOCKS * 64, 0, "") for layer in layers], "VRAM")
    pair.meet()
    rows = np.array([(layer.data.ptr, 64, 0, 64, BLOCKS) for layer in layers])
    pair.remote = pair.agent.prep_xfer_dlist("f", rows, "VRAM")
    finish(pair.agent, pair.make(same_blocks(range(8), [2, 9]), same_blocks(range(8), [23, 4])))
    assert_same(np.array(pair.near.arrays)[:, [2, 9]], content[:, [23, 4]])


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
