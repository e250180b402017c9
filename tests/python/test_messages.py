"""send, recv, notify and flush on host memory. The C++ suite has the protocol's hard cases."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, eventually, random_array

LARGE = 1 << 20


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_two_processes_both_send_first(remote, lane):
    counts = [0, 1, 1000, LARGE]
    with peerlane.Context(lanes=lane) as ctx:
        remote.start(
            """
            ctx = peerlane.Context()
            peer = ctx.connect(address)
            received = [np.zeros(count, np.int32) for count in counts]
            sends = [peer.send(random_array(count, seed=1)) for count in counts]
            for transfer in sends + [peer.recv(buffer) for buffer in received]:
                transfer.wait()
            """,
            address=ctx.address,
            counts=counts,
        )
        peer = ctx.accept(PATIENCE)
        received = [np.zeros(count, np.int32) for count in counts]
        transfers = [peer.send(random_array(count, seed=2)) for count in counts]
        transfers += [peer.recv(buffer) for buffer in received]
        for transfer in transfers:
            transfer.wait(PATIENCE)

        assert transfers[-1].lane == lane
        for count, here, there in zip(counts, received, remote.get("received"), strict=True):
            assert_same(here, random_array(count, seed=1))
            assert_same(there, random_array(count, seed=2))


@pytest.mark.parametrize("message", [b"", b"abc", bytearray(b"abc"), memoryview(b"abcdef")[::2]], ids=bytes)
def test_bytes_arrive_at_the_start_of_a_larger_buffer(peers, message):
    buffer = bytearray(b"-----")
    peers[0].send(message)
    transfer = peers[1].recv(buffer)
    transfer.wait(PATIENCE)
    assert (transfer.nbytes, buffer) == (len(message), bytes(message).ljust(5, b"-"))


@pytest.mark.parametrize("columns", [10, LARGE], ids=["small", "large"])
def test_views_and_strided_tensors(ctx, other, peers, columns):
    values, received = random_array((3, columns)), np.zeros((3, columns), np.int32)
    peers[0].send(ctx.register_memory(values)[[2, 0]])
    peers[0].send(values[1, ::-1])
    peers[1].recv(other.register_memory(received)[[0, 2]]).wait(PATIENCE)
    peers[1].recv(received[1]).wait(PATIENCE)
    assert_same(received, np.stack([values[2], values[1, ::-1], values[0]]))


def test_torch_tensors(peers, torch):
    sent, received = torch.randn(4, 5).bfloat16(), torch.zeros(5, 4, dtype=torch.bfloat16)
    peers[0].send(sent.T)
    peers[1].recv(received).wait(PATIENCE)
    assert torch.equal(received, sent.T)


def test_each_tag_is_first_in_first_out(peers):
    for tag, message in [(0, b"a"), (1 << 40, b"b"), (0, b"c")]:
        peers[0].send(message, tag)
    buffers = [bytearray(1) for _ in range(3)]
    for tag, buffer in zip([1 << 40, 0, 0], buffers, strict=True):
        peers[1].recv(buffer, tag=tag).wait(PATIENCE)
    assert b"".join(buffers) == b"bac"


def test_contexts_that_each_connected_to_the_other(ctx, other):
    with ThreadPoolExecutor(2) as pool:
        there, back = pool.map(lambda a, b: a.connect(b.address), (ctx, other), (other, ctx))
    buffer = bytearray(2)
    there.send(b"hi")
    back.recv(buffer).wait(PATIENCE)
    assert buffer == b"hi"


def test_too_small_a_buffer_fails_both_sides(peers):
    buffer = bytearray(4)
    for transfer in (peers[0].send(random_array(LARGE)), peers[1].recv(buffer)):
        with pytest.raises(peerlane.Error) as raised:
            transfer.wait(PATIENCE)
        assert raised.type is peerlane.Error
    assert buffer == bytes(4)


def test_after_holds_a_send_and_a_notice_back(ctx, other, peers):
    go, message, buffer = ctx.signal(), bytearray(b"old"), bytearray(3)
    peers[0].send(message, after=go.when(1))
    peers[0].notify(b"sent", after=[go.when(1)])
    received = peers[1].recv(buffer)
    assert other.next_event(0.05) is None
    message[:] = b"new"
    go.post()
    received.wait(PATIENCE)
    event = other.next_event(PATIENCE)
    assert (buffer, event.kind, event.data, event.peer) == (b"new", "notice", b"sent", peers[1])


def test_flush_waits_for_a_large_send(peers):
    sent = peers[0].send(bytes(LARGE))
    with pytest.raises(peerlane.Timeout):
        peers[0].flush(0.25)
    peers[1].recv(bytearray(LARGE))
    peers[0].flush(PATIENCE)
    assert sent.done()


def test_a_receive_holds_its_buffer_until_it_ends(peers):
    buffer = np.zeros(4)
    alive = weakref.ref(buffer)
    transfer = peers[0].recv(buffer)
    del buffer
    with pytest.raises(peerlane.Timeout):
        transfer.wait(0)
    assert alive() is not None
    assert transfer.cancel()
    eventually(lambda: alive() is None)


def test_a_receive_fails_with_its_peer(ctx, remote):
    remote.run("ctx = peerlane.Context()")
    transfer = ctx.connect(remote.get("ctx.address")).recv(bytearray(1))
    remote.kill()
    with pytest.raises(peerlane.PeerLost):
        transfer.wait(PATIENCE)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda ctx, peer: peer.send("text"), TypeError, "not str"),
        (lambda ctx, peer: peer.send(None), TypeError, "not NoneType"),
        (lambda ctx, peer: peer.send(ctx.register_memory({"x": b"x"})), TypeError, "one by one"),
        (lambda ctx, peer: peer.send(b"x", max_sms=-1), ValueError, "max_sms must not be negative"),
        (lambda ctx, peer: peer.send(b"x", max_sms=True), TypeError, "max_sms must be an integer or None"),
        (lambda ctx, peer: peer.send(b"x", tag=-1), ValueError, "tag"),
        (lambda ctx, peer: peer.send(b"x", tag=2**63), ValueError, "a tag must be from 0"),
        (lambda ctx, peer: peer.recv(bytearray(1), tag="a"), TypeError, "tag must be an integer"),
        (lambda ctx, peer: peer.send(b"x", stream="s"), TypeError, "stream takes"),
        (lambda ctx, peer: peer.recv(b"x"), ValueError, "read-only"),
        (lambda ctx, peer: peer.notify("text"), TypeError, "encode"),
        (lambda ctx, peer: peer.notify(bytes(LARGE)), ValueError, "notice"),
    ],
)
def test_a_bad_call_sends_nothing(ctx, other, peers, call, error, message):
    with pytest.raises(error, match=message):
        call(ctx, peers[0])
    buffer = bytearray(4)
    peers[0].send(b"good")
    peers[1].recv(buffer).wait(PATIENCE)
    assert (buffer, other.next_event(0)) == (b"good", None)
