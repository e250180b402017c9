"""GPU memory and stream order through the CUDA driver alone, so that the simulated driver can serve it.

A stand-in plays CuPy. test_gpu.py has the same cases with the real frameworks.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import peerlane
from driver import Event, create, driver, fill, stalled
from support import PATIENCE, assert_same, random_array

pytestmark = pytest.mark.gpu

COUNT = 4096


@pytest.fixture
def dst(ctx):
    return ctx.allocate(COUNT, "uint8", "cuda:0")


@pytest.fixture
def src(gpu_array):
    return gpu_array(COUNT)


@contextmanager
def filled_late(array, stream):
    """Queues a fill with sevens that cannot start until the block ends."""
    with stalled(stream):
        fill(array, 7, stream)
        yield


def by_current_stream(ctx, dst, src, stream):
    return ctx.copy(dst, src)


def by_event(ctx, dst, src, stream):
    sys.modules["cupy.cuda"].get_current_stream = None  # An event replaces the default.
    event = create("cuEventCreate", 0)
    driver("cuEventRecord", event, stream)
    transfer = ctx.copy(dst, src, after=Event(ptr=event.value))
    driver("cuEventDestroy_v2", event)
    return transfer


def by_cuda_array_interface(ctx, dst, src, stream):
    interface = {"shape": src.shape, "typestr": "|u1", "data": (src.data.ptr, False), "stream": stream.value}
    return ctx.copy(dst, SimpleNamespace(__cuda_array_interface__=interface))


@pytest.mark.parametrize("start", [by_current_stream, by_event, by_cuda_array_interface])
def test_a_copy_follows_the_work_that_fills_its_source(ctx, dst, src, stream, start):
    with filled_late(src, stream):
        transfer = start(ctx, dst, src, stream)
        with pytest.raises(peerlane.Timeout):
            transfer.wait(0.05)
    transfer.wait(PATIENCE)
    assert (dst.numpy() == 7).all()


def test_a_share_follows_it_too(ctx, other, dst, src, stream):
    with filled_late(src, stream):
        token = other.register_memory(src).share()
        with pytest.raises(peerlane.Timeout):
            ctx.open(token, timeout=0.05)
    ctx.copy(dst, ctx.open(token)).wait(PATIENCE)
    other.revoke(token)
    assert (dst.numpy() == 7).all()


def test_a_frameworks_error_reaches_the_caller(ctx, dst, src, cupy_cuda):
    cupy_cuda.get_current_stream = lambda gpu: 1 / 0
    with pytest.raises(ZeroDivisionError):
        ctx.copy(dst, src)
    dst.close(timeout=PATIENCE)


def test_allocated_memory_needs_no_framework(ctx, remote):
    values = random_array((6, 1000))
    remote.run("ctx = peerlane.Context(); region = ctx.allocate((6, 1000), 'int32', 'cuda:0')")
    near = ctx.allocate(values.shape, values.dtype, "cuda")
    ctx.copy(near, values).wait()
    far = ctx.open(remote.get("region.share(writable=True)"))
    transfer = ctx.copy(far[[5, 0, 3, 1, 2, 4]], near)
    transfer.wait()

    assert (transfer.lane, far.device, near.__dlpack_device__()) == ("cuda_ipc", "cuda:0", (2, 0))
    assert_same(remote.get("region.numpy()")[[5, 0, 3, 1, 2, 4]], values)


def test_no_call_changes_the_current_context(ctx, dst, stream):
    def use_and_compare():
        before = create("cuCtxGetCurrent").value
        with ctx.allocate(COUNT, "uint8", "cuda:0") as region:
            ctx.copy(region, dst).wait()
            region.share()
            region.numpy()
        return before, create("cuCtxGetCurrent").value

    before, after = use_and_compare()
    assert before is not None
    assert after == before
    with ThreadPoolExecutor(1) as fresh_thread:
        assert fresh_thread.submit(use_and_compare).result() == (None, None)
