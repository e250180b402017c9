"""`stream=`, graphs, GPU index lists and device handles, through the CUDA driver alone.

The simulated driver can serve these. test_gpu_streams.py and test_gpu_allocators.py use the real frameworks.
"""

import asyncio
import ctypes
import os
import threading
import weakref
from pathlib import Path
from signal import SIGINT, default_int_handler
from signal import signal as set_handler
from types import SimpleNamespace

import numpy as np
import pytest

import peerlane
from driver import Stream, capture, driver, fill, is_busy, new_stream, stalled
from support import PATIENCE, assert_same, eventually, random_array, run_program

pytestmark = pytest.mark.gpu

COUNT = 1 << 17


def assert_filled(ctx, array, byte):
    assert_same(ctx.register_memory(array).numpy(), np.full(COUNT, byte, np.uint8))


@pytest.mark.parametrize(
    "wrap",
    [
        int,
        lambda handle: Stream(ptr=handle, device_id=0),
        lambda handle: Stream(ptr=handle, device_id=-1),
        lambda handle: SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
        lambda handle: SimpleNamespace(__cuda_stream__=(0, handle)),
    ],
    ids=["integer", "cupy", "cupy of any gpu", "protocol", "protocol as a property"],
)
def test_a_copy_lies_between_the_streams_earlier_and_later_work(ctx, gpu_array, cupy_cuda, stream, wrap):
    src, dst = gpu_array(COUNT), ctx.allocate(COUNT, "uint8", "cuda:0")
    cupy_cuda.get_current_stream = lambda gpu: SimpleNamespace(ptr=0)
    with stalled(stream):
        fill(src, 7, stream)
        transfer = ctx.copy(dst, src, stream=wrap(stream.value))
        fill(src, 9, stream)
        assert (transfer.done(), transfer.captured) == (False, False)
    transfer.wait(PATIENCE)
    assert (dst.numpy() == 7).all()


@pytest.mark.parametrize("max_sms", [None, 0, 2])
def test_a_plan_on_a_stream_raises_a_signal_and_can_be_awaited(ctx, gpu_array, stream, max_sms):
    src, dst, signal = gpu_array(COUNT), gpu_array(COUNT), ctx.signal()
    plan = ctx.plan(ctx.register_memory(dst), src)

    async def main():
        with stalled(stream):
            fill(src, 7, stream)
            task = asyncio.ensure_future(plan.start(stream=stream.value, signal=signal, max_sms=max_sms))
            await asyncio.sleep(0.02)
            assert (task.done(), signal.value) == (False, 0)
        await asyncio.wait_for(task, PATIENCE)

    asyncio.run(main())
    signal.wait(1, PATIENCE)
    assert_filled(ctx, dst, 7)


def test_a_receive_holds_its_stream_until_the_send(ctx, peers, gpu_array, stream):
    src, dst = gpu_array(COUNT), gpu_array(COUNT)
    with new_stream() as receiving:
        received = peers[1].recv(dst, stream=receiving.value)
        with stalled(stream):
            fill(src, 7, stream)
            sent = peers[0].send(src, stream=stream.value)
            fill(src, 9, stream)
            assert is_busy(receiving)
        eventually(lambda: not is_busy(receiving))
        received.wait(PATIENCE)
        sent.wait(PATIENCE)
    assert_filled(ctx, dst, 7)


def test_signals_and_notices_on_a_stream(ctx, other, peers, stream):
    go, went = ctx.signal(), ctx.signal()
    go.next(stream.value)
    went.post(stream=stream.value)
    go.when(2, stream=stream.value)
    peers[0].notify(b"second", stream=stream.value)
    with pytest.raises(peerlane.Timeout):
        went.wait(1, 0.05)
    go.post()
    went.wait(1, PATIENCE)
    assert other.next_event(0.05) is None
    go.post()
    assert other.next_event(PATIENCE).data == b"second"


def test_a_graph_replays_a_copy_and_holds_its_tensor(ctx, gpu_array, stream):
    src, dst = gpu_array(COUNT), ctx.allocate(COUNT, "uint8", "cuda:0")
    temporary = type(src)(**vars(src))
    alive = weakref.ref(temporary)
    with capture(stream) as graph:
        transfer = ctx.copy(dst, temporary, stream=stream.value)
    del temporary
    for byte in (7, 9):
        fill(src, byte, stream)
        graph.launch()
        driver("cuStreamSynchronize", stream)
        assert (dst.numpy() == byte).all()

    assert (transfer.captured, transfer.done(), transfer.error) == (True, False, None)
    assert "captured" in repr(transfer)
    with pytest.raises(peerlane.Unsupported):
        asyncio.run(asyncio.wait_for(transfer, PATIENCE))
    assert alive() is not None
    graph.destroy()
    eventually(lambda: transfer.done() and alive() is None)


def test_a_producers_stream_is_waited_for_but_never_across_a_capture(ctx, gpu_array, stream):
    src, dst = gpu_array(COUNT), ctx.allocate(COUNT, "uint8", "cuda:0")
    with new_stream() as producing:
        interface = {"shape": src.shape, "typestr": "|u1", "data": (src.data.ptr, False)}
        foreign = SimpleNamespace(__cuda_array_interface__=interface | {"stream": producing.value})
        with stalled(producing):
            fill(src, 7, producing)
            transfer = ctx.copy(dst, foreign, stream=stream.value)
            with pytest.raises(peerlane.Timeout):
                transfer.wait(0.05)
        transfer.wait(PATIENCE)
        assert (dst.numpy() == 7).all()
        with capture(stream) as graph:
            ctx.copy(dst, foreign, stream=stream.value)
        graph.destroy()


def test_a_dlpack_producer_is_given_no_stream_during_a_capture(ctx, cupy_cuda, stream):
    src, dst = (ctx.allocate(COUNT, "uint8", "cuda:0") for _ in range(2))
    given = []

    def export(stream, **_):
        given.append(stream)
        return src.__dlpack__()

    foreign = SimpleNamespace(__dlpack__=export, __dlpack_device__=src.__dlpack_device__)
    ctx.copy(dst, foreign).wait(PATIENCE)
    ctx.copy(dst, foreign, stream=stream.value).wait(PATIENCE)
    with capture(stream) as graph:
        ctx.register_memory(foreign)
        ctx.copy(dst, foreign, stream=stream.value)
    graph.destroy()
    assert given == [1, stream.value, -1, -1]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_gpu_index_list_is_read_at_each_replay(ctx, gpu_array, stream, dtype):
    values, ids = random_array((6, 100)), gpu_array(2, dtype)
    src, dst = ctx.allocate((6, 100), "int32", "cuda:0"), ctx.allocate((2, 100), "int32", "cuda:0")
    ctx.copy(src, values).wait()
    with capture(stream) as graph:
        transfer = ctx.copy(dst, src[ids], stream=stream.value)

    def replay(rows):
        peerlane.copy(ids, np.array(rows, dtype))
        graph.launch()
        driver("cuStreamSynchronize", stream)
        return dst.numpy()

    assert_same(replay([5, 1]), values[[5, 1]])
    assert_same(replay([0, 4]), values[[0, 4]])
    assert transfer.error is None
    assert_same(replay([6, 2]), values[[0, 2]])
    eventually(lambda: transfer.error is not None)
    graph.destroy()


def test_device_handles_are_structures_that_hold_their_owners(ctx, other, peers, stream):
    memory = ctx.allocate(4096, "uint8", "cuda:0")
    channel = peers[0].channel(memory[:1024], tag=3)
    with pytest.raises(peerlane.Timeout):
        channel.device_handle(timeout=0.15)
    with peers[1].channel(other.allocate(2048, "uint8", "cuda:0"), tag=3, proxy=True):
        handle = channel.device_handle(PATIENCE)
        version, _, near_bytes, far_bytes = handle["words"][0, :4]
        assert (handle.size, version, near_bytes, far_bytes) == (1, 1, 1024, 2048)
        assert (channel.route().lane, channel.error) == ("local", None)

    signal = ctx.signal()
    handles, owners = [handle, signal.device_handle()], [weakref.ref(channel), weakref.ref(signal)]
    del handle, channel, signal
    assert None not in [owner() for owner in owners]
    handles.clear()
    assert [owner() for owner in owners] == [None, None]


def test_ctrl_c_interrupts_the_close_of_a_channel_that_a_kernel_holds(ctx, other, peers, stream):
    ends = [
        peer.channel(owner.allocate(64, "uint8", "cuda:0"))
        for peer, owner in zip(peers, (ctx, other), strict=True)
    ]
    counters = int(ends[0].device_handle(PATIENCE)["words"][0, 5])

    def set_threads_inside(count):
        gate = ctypes.c_void_p(counters + 128)
        driver("cuMemsetD8Async", gate, count, ctypes.c_size_t(1), stream)
        driver("cuStreamSynchronize", stream)

    set_threads_inside(1)
    with pytest.raises(peerlane.StillInUse):
        ends[0].close(timeout=0.05)
    set_handler(SIGINT, default_int_handler)  # A background job starts with it ignored.
    threading.Timer(0.2, os.kill, (os.getpid(), SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        ends[0].close()
    set_threads_inside(0)
    ends[0].close()


PROGRAM = f"""
        import os, signal, sys, threading
        sys.path.insert(0, {str(Path(__file__).parent)!r})
        import peerlane
        from driver import capture, new_stream
        ctx, other = peerlane.Context(peer_timeout=3600), peerlane.Context(peer_timeout=3600)
        peer = ctx.connect(other.address)
        a, b = (ctx.allocate({COUNT}, "uint8", "cuda:0") for _ in range(2))
        owner = new_stream()
        stream = owner.__enter__()
"""


def test_exit_is_quiet_with_a_live_graph_and_a_waiting_stream():
    run_program(f"""{PROGRAM}
        with capture(stream) as graph:
            ctx.copy(a, b, stream=stream.value)
            peer.recv(a, stream=stream.value)
        graph.launch()
        peer.recv(b, tag=1, stream=stream.value)
    """)


@pytest.mark.parametrize("call", ["peer.channel(a).device_handle()", "peer.channel(a).route()"])
def test_ctrl_c_interrupts_a_wait(call):
    output = run_program(f"""{PROGRAM}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            {call}
        except KeyboardInterrupt:
            print("interrupted")
    """)
    assert output == "interrupted\n"
