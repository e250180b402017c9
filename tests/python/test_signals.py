"""Signals on the host."""

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, random_array


def test_a_near_signal(ctx):
    signal = ctx.signal()
    first, second, fifth = signal.next(), signal.next(), signal.when(5)
    assert (signal.value, signal.peer, first.done()) == (0, None, False)
    signal.post().wait(PATIENCE)
    first.wait(PATIENCE)
    with pytest.raises(peerlane.Timeout):
        signal.wait(2, timeout=0.15)
    assert (second.done(), fifth.done()) == (False, False)
    signal.post(np.int32(4))
    second.wait(PATIENCE)
    fifth.wait(PATIENCE)
    assert repr(signal) == "<peerlane.Signal value=5>"


def test_a_post_may_follow_a_transfer(ctx):
    first, second = ctx.signal(), ctx.signal()
    second.post(3, after=first.when(1))
    assert second.value == 0
    first.post()
    second.wait(3, PATIENCE)


def test_a_far_signal_can_only_be_raised(ctx, other, peers):
    signal = other.signal()
    for far in (ctx.open(signal.share(name="ready")), peers[0].open("ready")):
        assert isinstance(far, peerlane.Signal)
        assert far.peer == peers[0]
        assert peers[0].id in repr(far)
        far.post(2)
    signal.wait(4, PATIENCE)
    for call in (lambda: far.value, lambda: far.wait(1), lambda: far.when(1), far.next, far.share):
        with pytest.raises(ValueError, match="owner"):
            call()


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_copies_raise_a_far_signal_once_their_bytes_have_landed(ctx, remote, lane):
    received, signal = np.zeros((2, 1 << 18), np.int32), ctx.signal()
    remote.start(
        """
        ctx = peerlane.Context(lanes=lane)
        far, signal = map(ctx.open, tokens)
        values = random_array(far.shape)
        first = ctx.copy(far[0], values[0], signal=signal)
        ctx.plan(far[1], values[1]).start(signal=signal, after=first)
        """,
        lane=lane,
        tokens=(ctx.register_memory(received).share(writable=True), signal.share()),
    )
    expected = random_array(received.shape)
    for row in range(2):
        signal.wait(row + 1, PATIENCE)
        assert_same(received[row], expected[row])


def test_a_wait_fails_when_the_peer_dies(ctx, remote):
    signal = ctx.signal()
    remote.run("ctx = peerlane.Context(); signal = ctx.open(token)", token=signal.share())
    remote.kill()
    with pytest.raises(peerlane.PeerLost):
        signal.wait(1, PATIENCE)


@pytest.mark.parametrize("call", ["post", "wait", "when"])
@pytest.mark.parametrize(
    ("count", "error", "message"),
    [(-1, ValueError, "negative"), (1 << 64, ValueError, "64 bits"), (1.5, TypeError, "float")],
)
def test_bad_counts(ctx, call, count, error, message):
    signal = ctx.signal()
    with pytest.raises(error, match=message):
        getattr(signal, call)(count)
    assert signal.value == 0
