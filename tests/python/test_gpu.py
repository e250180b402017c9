"""GPU memory of PyTorch and CuPy, and the order of their streams."""

from contextlib import contextmanager

import numpy as np
import pytest

import peerlane
from support import PATIENCE, Remote, assert_same, random_array

pytestmark = pytest.mark.gpu

COUNT = 1 << 18
GATE_SOURCE = """
extern "C" __global__ void gate(volatile int* open) {
  for (long long start = clock64(); *open == 0 && clock64() - start < 20000000000LL;) {}
}
"""


@pytest.fixture(scope="module")
def gpu_process(cuda):
    """One for all tests, since importing PyTorch takes seconds."""
    with Remote() as process:
        process.start("import torch")
        yield process


@pytest.fixture(scope="module")
def held(torch, cupy):
    """`with held(stream):` keeps a slow kernel running on a `cudaStream_t` until the block ends."""
    kernel = cupy.RawKernel(GATE_SOURCE, "gate")
    flag = torch.zeros(1, dtype=torch.int32).pin_memory()
    gate = flag.numpy()
    # A kernel's first launch would wait for the gate, so the ones that the tests queue behind it load now.
    torch.zeros(COUNT, dtype=torch.int32, device="cuda").fill_(7)
    cupy.zeros(COUNT, "int32").fill(7)

    @contextmanager
    def hold(stream):
        torch.cuda.synchronize()
        gate[0] = 0
        with cupy.cuda.ExternalStream(stream) if stream else cupy.cuda.Stream.null:
            kernel((1,), (1,), (np.uint64(flag.data_ptr()),))
        try:
            yield
        finally:
            gate[0] = 1

    return hold


@pytest.fixture
def src(torch, cuda):
    return torch.zeros(COUNT, dtype=torch.int32, device="cuda")


@pytest.fixture
def dst(ctx):
    return ctx.allocate(COUNT, "int32", "cuda:0")


def assert_waiting(transfer):
    with pytest.raises(peerlane.Timeout):
        transfer.wait(0.05)


def assert_filled(transfer, view):
    transfer.wait(PATIENCE)
    assert_same(view.numpy(), np.full(COUNT, 7, np.int32))


@pytest.mark.parametrize("default_stream", [False, True], ids=["own stream", "default stream"])
@pytest.mark.parametrize("planned", [False, True], ids=["copy", "plan"])
def test_a_copy_follows_torchs_current_stream(ctx, cuda, held, src, dst, planned, default_stream):
    region, stream = ctx.register_memory(src), cuda.default_stream() if default_stream else cuda.Stream()
    plan = ctx.plan(dst, region)
    with held(stream.cuda_stream), cuda.stream(stream):
        src.fill_(7)
        transfer = plan.start() if planned else ctx.copy(dst, region)
        assert_waiting(transfer)
    assert_filled(transfer, dst)


def test_a_copy_follows_cupys_current_stream(ctx, cupy, held, dst):
    src, stream = cupy.zeros(COUNT, "int32"), cupy.cuda.Stream(non_blocking=True)
    with held(stream.ptr), stream:
        src.fill(7)
        transfer = ctx.copy(dst, src)
        assert_waiting(transfer)
    assert_filled(transfer, dst)


def test_registering_and_an_empty_after_wait_for_nothing(ctx, cuda, held, src, dst):
    stream = cuda.Stream()
    with held(stream.cuda_stream), cuda.stream(stream):
        ctx.copy(dst, ctx.register_memory(src), after=()).wait(PATIENCE)
        assert not stream.query()


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_after_takes_events(ctx, cuda, cupy, held, src, dst, framework):
    stream, never_recorded = cuda.Stream(), cuda.Event()
    with held(stream.cuda_stream):
        with cuda.stream(stream):
            src.fill_(7)
        if framework == "torch":
            after = stream.record_event()
        else:
            after = [cupy.cuda.ExternalStream(stream.cuda_stream).record(), never_recorded]
        transfer = ctx.copy(dst, src, after=after)
        del after
        assert_waiting(transfer)
    assert_filled(transfer, dst)


def test_a_stream_is_no_event(ctx, cuda, cupy, src, dst):
    for stream in (cuda.Stream(), cupy.cuda.Stream()):
        with pytest.raises(TypeError, match="Event"):
            ctx.copy(dst, src, after=stream)


@pytest.mark.parametrize("protocol", ["dlpack", "cuda_array_interface"])
def test_other_producers_pending_work_comes_first(ctx, cuda, held, src, dst, protocol):
    stream = cuda.Stream()
    if protocol == "dlpack":
        members = {"__dlpack__": src.__dlpack__, "__dlpack_device__": src.__dlpack_device__}
    else:
        interface = src.__cuda_array_interface__ | {"version": 3, "stream": stream.cuda_stream}
        members = {"__cuda_array_interface__": interface}
    with held(stream.cuda_stream):
        with cuda.stream(stream):
            src.fill_(7)
            region = ctx.register_memory(type("Producer", (), members)())
        transfer = ctx.copy(dst, region)
        assert_waiting(transfer)
    assert region.device == "cuda:0"
    assert_filled(transfer, dst)


def test_a_share_takes_effect_after_the_current_stream(ctx, cuda, held, src, remote):
    remote.run("ctx = peerlane.Context()")
    stream = cuda.Stream()
    with held(stream.cuda_stream), cuda.stream(stream):
        src.fill_(7)
        token = ctx.register_memory(src).share()
        with pytest.raises(peerlane.Timeout):
            remote.get("ctx.open(token, timeout=0.3).shape", token=token)
    assert_same(remote.get("ctx.open(token).numpy()"), np.full(COUNT, 7, np.int32))


def test_allocated_memory_is_exported_in_place(ctx, torch, cupy):
    region = ctx.allocate((3, 4), torch.float32, torch.device("cuda"))
    tensor, array = torch.from_dlpack(region), cupy.from_dlpack(region)
    assert tensor.is_cuda
    assert tensor.data_ptr() == array.data.ptr
    assert not tensor.any()
    tensor[1] = 7
    assert_same(region[1].numpy(), np.full(4, 7, np.float32))


def test_strided_tensors_and_gpu_indices(ctx, torch, cupy):
    values = random_array((6, 5, 4))
    src = cupy.asarray(values).transpose(2, 0, 1)[::-1]
    dst = torch.zeros(4, 5, 6, dtype=torch.int32, device="cuda").transpose(1, 2)
    to, source = torch.tensor([5, 0], device="cuda"), cupy.asarray([1, 3])
    ctx.copy(ctx.register_memory(dst)[:, to], ctx.register_memory(src)[:, source]).wait()

    expected = np.zeros((4, 6, 5), np.int32)
    expected[:, [5, 0]] = values.transpose(2, 0, 1)[::-1][:, [1, 3]]
    assert_same(dst.cpu().numpy(), expected)


@pytest.mark.parametrize("pinned", [True, False], ids=["pinned", "pageable"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_host_tensors_to_the_gpu_and_back(ctx, torch, cuda, pinned, dtype):
    bits = torch.from_numpy(random_array((8, 4096), "uint8"))
    host, back = (x.pin_memory() if pinned else x for x in (bits, torch.zeros_like(bits)))
    dtype = getattr(torch, dtype)
    gpu = torch.empty_like(host.view(dtype), device="cuda")
    peerlane.copy(gpu, host.view(dtype))
    region = ctx.register_memory(back.view(dtype))
    ctx.copy(region[range(7, -1, -1)], gpu).wait()

    assert region.device == "cpu"
    assert torch.equal(back.flip(0), bits)


@pytest.mark.parametrize("lane", ["cuda_ipc", "shm", "tcp"])
def test_the_opening_example_and_a_put(ctx, torch, gpu_process, lane):
    gpu_process.run(
        """
        bits = random_array((32, 2, 12, 16, 8, 128), "int16")
        layers = [torch.from_numpy(layer).cuda().view(torch.bfloat16) for layer in bits]

        ctx = peerlane.Context(lanes=None if lane == "cuda_ipc" else [lane])
        cache = ctx.register_memory(layers)
        token = cache[:, :, [7, 3, 9]].share(writable=True)
        """,
        lane=lane,
    )
    layers = [torch.zeros(2, 4, 16, 2, 128, dtype=torch.bfloat16, device="cuda") for _ in range(32)]
    cache = ctx.register_memory(layers)
    far = ctx.open(gpu_process.get("token"))
    get = ctx.copy(cache[:, :, [0, 1, 2]], far[..., 2:4, :], notice=b"req-42")
    put = ctx.copy(far[..., 6:8, :], cache[:, :, [0, 1, 2]], after=get)
    put.wait()

    assert (get.lane, put.lane, get.route.fallback) == (lane, lane, False)
    assert gpu_process.get("ctx.next_event().data, ctx.revoke(token)") == (b"req-42", True)
    expected = random_array((32, 2, 12, 16, 8, 128), "int16")
    moved = expected[:, :, [7, 3, 9], :, 2:4]
    expected[:, :, [7, 3, 9], :, 6:8] = moved
    assert_same(torch.stack(layers).view(torch.int16).cpu().numpy()[:, :, :3], moved)
    assert_same(gpu_process.get("torch.stack(layers).view(torch.int16).cpu().numpy()"), expected)


def test_allocations_that_touch_are_copied_apart(ctx, cuda):
    torch = pytest.importorskip("torch")
    cuda.empty_cache()
    tensors = [torch.zeros(64 << 20, dtype=torch.uint8, device="cuda") for _ in range(4)]
    tensors.sort(key=torch.Tensor.data_ptr)
    # The first puts the end of each allocation into the middle of a staging slice.
    tensors.insert(0, torch.zeros(1000, dtype=torch.uint8, device="cuda"))
    sources = [torch.randint_like(tensor, 256).cpu() for tensor in tensors]
    ctx.copy(list(map(ctx.register_memory, tensors)), sources).wait(PATIENCE)
    assert all(map(torch.equal, (tensor.cpu() for tensor in tensors), sources))
