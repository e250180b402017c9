"""Two real processes, on each lane that needs no GPU. test_gpu.py has the rest."""

import logging
import threading

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, eventually, random_array

SHAPE = (3, 2, 40, 16, 64)


@pytest.fixture(params=["shm", "tcp"])
def lane(request):
    return request.param


@pytest.fixture
def far(ctx, remote):
    """A writable view of the second process's `values`, on a lane that stands still while that is frozen."""
    remote.run("ctx = peerlane.Context(lanes='tcp'); values = random_array(shape)", shape=SHAPE)
    return ctx.open(remote.get("ctx.register_memory(values).share(writable=True)"))


def test_the_opening_example(ctx, remote, lane, torch):
    # The prefill process
    remote.run(
        """
        import ml_dtypes
        layers = [random_array((2, 12, 16, 8, 128), ml_dtypes.bfloat16, seed) for seed in range(32)]

        ctx = peerlane.Context(lanes=[lane])
        cache = ctx.register_memory(layers)
        token = cache[:, :, [7, 3, 9]].share()
        """,
        lane=lane,
    )
    token = remote.get("token")
    remote.start("event = ctx.next_event(); ctx.revoke(token)")

    # The decode process, which holds a quarter of the heads
    layers = [torch.zeros(2, 4, 16, 2, 128, dtype=torch.bfloat16) for _ in range(32)]
    cache = ctx.register_memory(layers)
    far = ctx.open(token)
    transfer = ctx.copy(cache[:, :, [0, 1, 2]], far[..., 2:4, :], notice=b"req-42")
    transfer.wait()

    assert (far.shape, far.dtype, far.device) == ((32, 2, 3, 16, 8, 128), "bfloat16", "cpu")
    assert transfer.lane == lane
    assert remote.get("event.kind, event.data") == ("notice", b"req-42")
    fetched = torch.stack(layers).view(torch.int16).numpy()
    assert_same(fetched[:, :, :3], remote.get("np.stack(layers).view(np.int16)[:, :, [7, 3, 9], :, 2:4]"))
    assert not fetched[:, :, 3].any()
    with pytest.raises(peerlane.Revoked):
        far.numpy()


@pytest.mark.parametrize(
    "memory", ["ctx.allocate(shape, 'int32')", "ctx.register_memory(np.empty(shape, 'i4'))"]
)
def test_get_and_put(ctx, remote, lane, memory):
    remote.run(
        f"""
        ctx = peerlane.Context(lanes=lane)
        region = {memory}
        values = np.from_dlpack(region)
        values[...] = random_array(shape)
        """,
        lane=lane,
        shape=SHAPE,
    )
    far = ctx.open(remote.get("region.share(writable=True)"))
    theirs, ours = random_array(SHAPE), random_array(SHAPE, seed=1)
    near, expected = ctx.register_memory(ours), ours.copy()

    get = ctx.copy(near[:, :, [9, 1, 30]], far[:, :, [5, 5, 39]])
    put = ctx.copy(far[:, :, [0, 20]], near[:, :, [30, 2]], notice=b"put", after=get)
    put.wait()

    expected[:, :, [9, 1, 30]] = theirs[:, :, [5, 5, 39]]
    theirs[:, :, [0, 20]] = expected[:, :, [30, 2]]
    assert (get.lane, put.lane) == (lane, lane)
    assert_same(ours, expected)
    assert remote.get("ctx.next_event().data") == b"put"
    assert_same(remote.get("values"), theirs)


def test_a_bundle_is_opened_by_name_before_it_is_shared(ctx, remote, lane):
    remote.run("ctx = peerlane.Context()")
    peer = ctx.connect(remote.get("ctx.address"), lanes=[lane])
    with pytest.raises(peerlane.Timeout):
        peer.open("weights", timeout=0)
    remote.start("""
        ctx.accept()
        ctx.register_memory({"w": random_array((5, 7)), "b": random_array((), "f8")}).share(name="weights")
    """)
    weights = {"b": np.zeros(()), "w": np.zeros((5, 7), np.int32)}
    transfer = ctx.copy(ctx.register_memory(weights), peer.open("weights"))
    transfer.wait()

    assert transfer.lane == lane
    assert_same(weights["w"], random_array((5, 7)))
    assert_same(weights["b"], random_array((), "f8"))
    assert remote.get("ctx.revoke('weights')")


def test_a_killed_peer_is_lost(ctx, remote, lane):
    remote.run("ctx = peerlane.Context(lanes=lane)", lane=lane)
    far = ctx.open(remote.get("ctx.register_memory(np.ones(9)).share()"))
    remote.kill()

    event = ctx.next_event(PATIENCE)
    assert (event.kind, event.peer, far.peer.connected) == ("lost", far.peer, False)
    with pytest.raises(peerlane.PeerLost):
        ctx.copy(ctx.allocate(9, "float64"), far).wait()


def test_no_lane_in_common(remote):
    remote.run("ctx = peerlane.Context(lanes='tcp')")
    with (
        peerlane.Context(lanes="shm") as ctx,
        pytest.raises(peerlane.Unsupported, match=r"shm.*tcp|tcp.*shm"),
    ):
        ctx.open(remote.get("ctx.allocate(1, 'uint8').share()"))


def test_a_timeout_leaves_the_transfer_running(ctx, remote, far):
    near = ctx.allocate(SHAPE, "int32")
    with remote.frozen():
        transfer = ctx.copy(near, far)
        with pytest.raises(peerlane.Timeout):
            transfer.wait(0.25)
        assert (transfer.done(), transfer.error) == (False, None)
    transfer.wait()
    assert_same(near.numpy(), random_array(SHAPE))


def test_after_holds_a_transfer_until_it_is_cancelled(ctx, remote, far):
    near, untouched = ctx.allocate(SHAPE, "int32"), ctx.allocate(4, "uint8")
    with remote.frozen():
        first = ctx.copy(near, far)
        held = ctx.copy(untouched, b"late", after=[first])
        assert held.cancel()
    first.wait()
    assert isinstance(held.error, peerlane.Cancelled)
    assert not untouched.numpy().any()


def test_wait_lets_other_threads_run(ctx, remote, far):
    with remote.frozen():
        transfer = ctx.copy(ctx.allocate(SHAPE, "int32"), far)
        waiter = threading.Thread(target=transfer.wait)
        waiter.start()
        waiter.join(0.3)
        assert waiter.is_alive()
    waiter.join()
    assert transfer.error is None


def test_a_dropped_transfer_logs_its_failure(ctx, remote, far, caplog):
    with caplog.at_level(logging.WARNING, "peerlane"), remote.frozen():
        ctx.copy(ctx.allocate(SHAPE, "int32"), far)
        remote.kill()
        eventually(lambda: any("transfer" in record.message for record in caplog.records))
    assert {record.name for record in caplog.records} == {"peerlane"}
