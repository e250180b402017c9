"""The calls of a context, between two contexts of one process."""

import json
import pickle
import select
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, eventually, random_array


def test_a_finished_transfer(ctx):
    transfer = ctx.copy(ctx.allocate(6, "int32"), random_array(6))
    transfer.wait()
    assert (transfer.done(), transfer.error, transfer.cancel()) == (True, None, False)
    assert (transfer.lane, transfer.nbytes) == ("local", 24)
    assert (transfer.route.lane, transfer.route.fallback) == ("local", False)
    assert transfer.route.method in str(transfer.route)


def test_a_failure_is_raised_by_wait_and_passed_on_by_after(ctx, other):
    token = other.allocate(6, "int32").share()
    far = ctx.open(token)
    other.revoke(token)
    failed = ctx.copy(ctx.allocate(6, "int32"), far)
    eventually(failed.done)
    assert isinstance(failed.error, peerlane.Revoked)
    with pytest.raises(peerlane.Revoked):
        failed.wait()

    untouched = ctx.allocate(6, "int32")
    with pytest.raises(peerlane.Error):
        ctx.copy(untouched, random_array(6), after=failed).wait()
    assert not untouched.numpy().any()


def test_a_bundle_is_a_mapping(ctx, other):
    weight, layers = random_array((2, 3)), [random_array(4, seed=1), random_array(4, seed=2)]
    near = other.register_memory(
        {"weight": weight, "layers": layers, "row": other.register_memory(weight)[1]}
    )
    expected = {"weight": weight, "layers": np.stack(layers), "row": weight[1]}
    for bundle in (near, ctx.open(near.share())):
        assert isinstance(bundle, peerlane.Bundle)
        assert isinstance(bundle, Mapping)
        assert list(bundle) == list(bundle.keys()) == list(dict(bundle)) == list(expected)
        assert (len(bundle), bundle.nbytes) == (3, sum(view.nbytes for view in bundle.values()))
        assert ("row" in bundle, "bias" in bundle, 0 in bundle, bundle.get("bias")) == (
            True,
            False,
            False,
            None,
        )
        for name, view in bundle.items():
            assert_same(view.numpy(), expected[name])
        with pytest.raises(KeyError, match="bias"):
            bundle["bias"]


def test_bundles_match_by_name(ctx):
    a, b = np.zeros(2), np.zeros(3)
    ctx.copy(ctx.register_memory({"a": a, "b": b}), {"b": np.full(3, 2.0), "a": np.ones(2)}).wait()
    assert (a.tolist(), b.tolist()) == ([1, 1], [2, 2, 2])


def test_a_plan_copies_afresh_each_time(ctx, other):
    src, dst = np.zeros(4), np.zeros(4)
    plan = ctx.plan(ctx.register_memory(dst), ctx.open(other.register_memory(src).share()))
    assert (plan.lane, plan.route.lane, plan.nbytes) == ("local", "local", 32)
    for step in (1, 2):
        src[:] = step
        plan.start(notice=bytes([step]), after=()).wait()
        assert_same(dst, src)
        assert other.next_event(PATIENCE).data == bytes([step])


def test_a_plan_raises_once_its_memory_is_closed(ctx):
    with ctx.allocate(4, "float64") as region:
        plan = ctx.plan(region, np.ones(4))
    with pytest.raises(peerlane.Revoked):
        plan.start()


@pytest.mark.parametrize("notice", [b"", b"\0\xff", bytearray(b"ab"), memoryview(b"abc")[1:]], ids=bytes)
def test_notices_make_the_descriptor_readable(ctx, other, notice):
    far = ctx.open(other.allocate(1, "uint8").share(writable=True))
    assert other.next_event(timeout=0) is None
    assert select.select([other], [], [], 0)[0] == []
    ctx.copy(far, b"x", notice=notice).wait()
    assert select.select([other], [], [], PATIENCE)[0] == [other]
    event = other.next_event(timeout=0)
    assert (event.kind, event.data) == ("notice", bytes(notice))


def test_peers_are_hashable(ctx, other):
    peer = ctx.connect(other.address)
    same = ctx.open(other.allocate(1, "uint8").share()).peer
    assert peer.connected
    assert len({peer, same, other.accept(PATIENCE)}) == 2
    assert peer != peer.id


def test_tokens_and_addresses_may_be_pasted_with_whitespace(ctx, other):
    token = other.allocate(3, "uint8").share()
    assert ctx.open(f"  {token}\r\n").peer == ctx.connect(f"\n{other.address} ")
    assert other.revoke(f" {token}\n")


def test_tokens_and_addresses_may_be_bytes(ctx, other):
    token = other.allocate(3, "uint8").share(name="é")
    peer = ctx.connect(other.address.encode())
    assert ctx.open(token.encode()).shape == peer.open("é".encode()).shape == (3,)
    assert other.revoke(token.encode())


@pytest.mark.parametrize("lanes", ["shm,tcp", "tcp, shm", "shm tcp", ["shm", "tcp"]], ids=repr)
def test_ways_to_name_lanes(lanes):
    with peerlane.Context(lanes=lanes) as ctx:
        assert "'shm'" in repr(ctx)
        assert "'tcp'" in repr(ctx)
        assert "cuda_ipc" not in repr(ctx)


def test_a_share_expires(ctx, other):
    token = other.allocate(3, "uint8").share(ttl=0.05)

    def expired():
        try:
            ctx.open(token)
        except peerlane.Revoked:
            return True

    eventually(expired)


@pytest.mark.parametrize("timeout", [0, 0.25])
def test_blocking_calls_time_out(ctx, other, timeout):
    assert ctx.next_event(timeout) is None
    with pytest.raises(peerlane.Timeout):
        ctx.accept(timeout)
    with pytest.raises(peerlane.Timeout):
        ctx.connect(other.address).open("later", timeout)


def test_options_come_from_the_environment_unless_given(monkeypatch):
    monkeypatch.setenv("PEERLANE_LANES", "tcp")
    with peerlane.Context() as ctx, peerlane.Context(lanes="shm") as given:
        assert "['tcp']" in repr(ctx)
        assert "['shm']" in repr(given)


def test_stats(ctx, other):
    far = ctx.open(other.allocate(100, "uint8").share())
    ctx.copy(ctx.allocate(100, "uint8"), far).wait()
    stats = ctx.stats()
    assert json.loads(json.dumps(stats)) == stats
    for tally in (stats["total"], stats["by_lane"]["local"], stats["by_peer"][far.peer.id]):
        assert (tally["bytes"], tally["transfers"], tally["failures"], tally["fallbacks"]) == (100, 1, 0, 0)
        assert 0 < tally["average_bandwidth"] <= tally["peak_bandwidth"] * 1.001


def test_threads_share_a_context(ctx):
    src = random_array((8, 50, 1000))
    dst = ctx.allocate(src.shape, src.dtype)

    def copy_rows(i):
        for j in range(50):
            ctx.copy(dst[i, j], src[i, j]).wait()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(copy_rows, range(8)))
    assert_same(dst.numpy(), src)


def test_reprs_are_useful_and_show_no_secret(ctx, other):
    region = other.allocate((2, 3), "bfloat16")
    token = region.share()
    far = ctx.open(token)
    plan = ctx.plan(ctx.allocate((2, 3), "bfloat16"), far)
    transfer = plan.start(notice=token.encode())
    transfer.wait()

    assert repr(region) == "<peerlane.Region shape=(2, 3) dtype=bfloat16 device=cpu>"
    assert (
        repr(far[0]) == f"<peerlane.View shape=(3,) dtype=bfloat16 device=cpu peer={far.peer.id} read-only>"
    )
    assert repr(transfer) == "<peerlane.Transfer done lane='local' nbytes=12>"
    event, bundle = other.next_event(PATIENCE), other.register_memory({"x": region})
    for value in (other, far.peer, plan, transfer.route, event, bundle):
        assert repr(value).startswith(f"<peerlane.{type(value).__name__} ")
        assert token[5:] not in repr(value)
        assert other.address[5:] not in repr(value)


@pytest.mark.parametrize(
    "name", ["PeerLost", "Timeout", "Cancelled", "Revoked", "StillInUse", "AccessDenied", "Unsupported"]
)
def test_errors_share_a_base_and_cross_processes(name):
    error = pickle.loads(pickle.dumps(getattr(peerlane, name)("why")))
    assert isinstance(error, peerlane.Error)
    assert (type(error).__name__, str(error)) == (name, "why")
