"""PyTorch's and CuPy's streams, graphs, index lists and kernels, within one process."""

import threading
from contextlib import contextmanager

import numpy as np
import pytest

import peerlane
from support import PATIENCE, assert_same, eventually, random_array

pytestmark = pytest.mark.gpu

KERNELS = """
#include "peerlane/device.cuh"

extern "C" __global__ void give(peerlane::DeviceChannel channel, int* ok) {
  *ok = peerlane::block::put(channel, 0, 0, channel.near_bytes) && peerlane::block::signal(channel);
}

extern "C" __global__ void take(peerlane::DeviceChannel channel, peerlane::DeviceSignal go, int* seen) {
  if (!peerlane::block::wait(go, 1) || !peerlane::block::wait(channel, 1)) return;
  const volatile int* near = reinterpret_cast<const volatile int*>(channel.near);
  for (unsigned i = threadIdx.x; i < channel.near_bytes / sizeof(int); i += blockDim.x) seen[i] = near[i];
}
"""


@pytest.fixture
def values():
    return random_array((16, 1024))


@pytest.fixture
def pool(torch, cuda, values):
    return torch.from_numpy(values).cuda()


@contextmanager
def held(ctx, cuda, stream):
    """Holds the stream until the block ends. A call that waits for it fails the test instead of hanging."""
    cuda.synchronize()
    go = ctx.signal()
    rescue = threading.Timer(10, go.post)
    go.next(stream)
    rescue.start()
    try:
        yield
        assert go.value == 0, "a call waited for the stream"
    finally:
        rescue.cancel()
        go.post()
        cuda.synchronize()


@pytest.mark.parametrize("kind", ["torch", "torch default", "torch generic", "cupy", "cupy null", "integer"])
def test_kinds_of_stream(ctx, torch, cuda, cupy, pool, values, kind):
    stream = cuda.default_stream() if kind in ("torch default", "cupy null") else cuda.Stream()
    given = {"cupy null": cupy.cuda.Stream.null, "integer": stream.cuda_stream}.get(kind, stream)
    if kind == "cupy":
        given = cupy.cuda.Stream(non_blocking=True)
        stream = cuda.ExternalStream(given.ptr)
    elif kind == "torch generic":
        given = torch.Stream(stream.stream_id, stream.device_index, stream.device_type)
    src, dst, seen = (torch.zeros_like(pool) for _ in range(3))
    region = ctx.register_memory(dst)
    with held(ctx, cuda, given), cuda.stream(stream):
        src.copy_(pool)  # These copies launch no kernel, so there is none to load first.
        transfer = ctx.copy(region, src, stream=given)
        seen.copy_(dst)
        assert (stream.query(), transfer.done()) == (False, False)
    transfer.wait(PATIENCE)
    assert_same(seen.cpu().numpy(), values)


@pytest.mark.parametrize("framework", ["torch", "cupy", "view"])
def test_a_gpu_index_list_is_read_when_the_copy_runs(ctx, torch, cuda, cupy, pool, values, framework):
    ids, later = torch.tensor([0, 0, 0], device="cuda"), torch.tensor([9, 2, 15], device="cuda")
    given = {"torch": ids, "cupy": cupy.from_dlpack(ids), "view": ctx.register_memory(ids)}[framework]
    src, dst, stream = ctx.register_memory(pool), ctx.allocate((3, 1024), "int32", "cuda:0"), cuda.Stream()
    with held(ctx, cuda, stream), cuda.stream(stream):
        selected = src[given]
        ids.copy_(later)
        transfer = ctx.copy(dst, selected, stream=stream)
    transfer.wait(PATIENCE)
    assert_same(dst.numpy(), values[[9, 2, 15]])


def test_gpu_tensors_that_are_no_index_lists(ctx, torch, pool):
    view = ctx.register_memory(pool)
    assert view[torch.tensor(3, device="cuda")].shape == (1024,)
    with pytest.raises(TypeError, match="masks"):
        view[torch.ones(16, dtype=torch.bool, device="cuda")]
    with pytest.raises(TypeError, match="one axis"):
        view[pool]
    with pytest.raises(ValueError, match="int32"):
        view[torch.zeros(2, device="cuda")]


def test_one_graph_serves_changing_blocks(ctx, torch, cuda, pool, values):
    tables = np.random.default_rng(0).integers(0, 16, (1000, 3), np.int32)
    queued, ids = torch.from_numpy(tables).cuda(), torch.zeros(3, dtype=torch.int32, device="cuda")
    dst, seen = torch.zeros_like(pool[:3]), pool.new_zeros(1000, 3, 1024)
    graph = cuda.CUDAGraph()
    with cuda.graph(graph):
        near, src = ctx.register_memory(dst), ctx.register_memory(pool)
        transfer = ctx.copy(near, src[ids], stream=cuda.current_stream())
    for table, result in zip(queued, seen, strict=True):
        ids.copy_(table)
        graph.replay()
        result.copy_(dst)
    assert_same(seen.cpu().numpy(), values[tables])
    assert (transfer.captured, transfer.error) == (True, None)

    ids.copy_(torch.tensor([1, 16, -1]))
    graph.replay()
    assert_same(dst.cpu().numpy(), values[[1, *tables[-1, 1:]]])
    eventually(lambda: transfer.error is not None)
    with pytest.raises(peerlane.StillInUse):
        near.close(timeout=0.05)
    graph.reset()
    near.close(timeout=PATIENCE)


def test_what_cannot_be_captured_leaves_the_capture_intact(ctx, torch, cuda, pool, values):
    dst, graph, earlier = torch.zeros_like(pool), cuda.CUDAGraph(), ctx.signal().post()
    region = ctx.register_memory(dst)
    foreign = type(
        "Producer", (), {"__dlpack__": pool.__dlpack__, "__dlpack_device__": pool.__dlpack_device__}
    )
    with cuda.graph(graph):
        with pytest.raises(peerlane.Unsupported, match="stream"):
            ctx.copy(region, pool)
        with pytest.raises(peerlane.Unsupported, match="after"):
            ctx.copy(region, pool, stream=cuda.current_stream(), after=earlier)
        ctx.copy(region, foreign(), stream=cuda.current_stream())
    graph.replay()
    assert_same(dst.cpu().numpy(), values)
    graph.reset()


@pytest.mark.parametrize("proxy", [False, True], ids=["direct", "proxy"])
def test_raw_kernels_use_a_channel_and_a_signal(ctx, other, peers, cupy, values, proxy):
    options = ("--std=c++17", f"-I{peerlane.include_dir()}")
    give, take = (cupy.RawKernel(KERNELS, name, options) for name in ("give", "take"))
    give.compile()
    take.compile()
    src, dst = cupy.asarray(values), cupy.zeros(values.shape, "int32")
    ok, seen, go = cupy.zeros(1, "int32"), cupy.zeros_like(dst), other.signal()
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()

    with (
        peers[0].channel(ctx.register_memory(src), proxy=proxy) as giving,
        peers[1].channel(other.register_memory(dst), proxy=proxy) as taking,
        stream,
    ):
        handles = giving.device_handle(PATIENCE), taking.device_handle(PATIENCE), go.device_handle()
        give((1,), (256,), (handles[0], ok))
        take((1,), (256,), (*handles[1:], seen))
        waiting = not stream.done
        go.post()
        eventually(lambda: stream.done)
        assert (waiting, giving.error, taking.error) == (True, None, None)
    assert ok.get().tolist() == [1]
    assert_same(seen.get(), values)
