"""Every way for memory to come in and go out."""

import array
import ctypes
import mmap

import numpy as np
import pytest

import peerlane
from support import assert_same, random_array, run_program

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMPY_DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
ML_DTYPES = [
    "bfloat16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]


class Producer:
    """A framework that speaks only DLPack."""

    def __init__(self, wrapped):
        self.wrapped = wrapped

    def __dlpack__(self, **options):
        return self.wrapped.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.wrapped.__dlpack_device__()


class LegacyProducer(Producer):
    def __dlpack__(self, stream=None):
        return self.wrapped.__dlpack__(stream=stream)


class CudaArray:
    """The interface names no device, and so can describe host memory too."""

    def __init__(self, wrapped, **changes):
        self.wrapped = wrapped
        self.__cuda_array_interface__ = wrapped.__array_interface__ | changes


def assert_registers_in_place(ctx, tensor, values):
    """`values` is a NumPy array over the tensor's memory."""
    region = ctx.register_memory(tensor)
    assert_same(region.numpy(), values)
    replacement = random_array(values.shape, values.dtype, seed=1)
    ctx.copy(region, replacement).wait()
    assert_same(values, replacement)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, LegacyProducer, CudaArray])
@pytest.mark.parametrize(
    "layout",
    [lambda x: x, np.transpose, lambda x: x[::-2, 1:], lambda x: x[:0], lambda x: x[1, 2, ...]],
    ids=["row-major", "transposed", "reversed", "empty", "0-d"],
)
def test_protocols_and_layouts(ctx, wrap, layout):
    values = layout(random_array((5, 6)))
    assert_registers_in_place(ctx, wrap(values), values)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, CudaArray])
@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_dtypes(ctx, wrap, dtype):
    values = random_array((3, 4), dtype)
    assert_registers_in_place(ctx, wrap(values), values)


@pytest.mark.parametrize("wrap", [np.asarray, memoryview, Producer, CudaArray])
def test_read_only_memory_can_be_a_source(ctx, wrap):
    values = np.broadcast_to(random_array(4), (3, 4))
    region = ctx.register_memory(wrap(values))
    assert not region.writable
    assert_same(region.numpy(), values)
    assert not np.from_dlpack(region).flags.writeable


def test_a_field_of_a_packed_record(ctx):
    values = random_array(7, "u1,i4")["f1"]
    assert_registers_in_place(ctx, values, values)
    with pytest.raises(BufferError, match="strides"):
        ctx.register_memory(values).__dlpack__()


def test_standard_library_buffers(ctx):
    for buffer, dtype in [
        (bytearray(b"abcd"), "uint8"),
        (array.array("d", [1, 2]), "float64"),
        ((ctypes.c_int16 * 3)(1, 2, 3), "int16"),
        (mmap.mmap(-1, 4096), "uint8"),
    ]:
        assert_registers_in_place(ctx, buffer, np.frombuffer(buffer, dtype))
    assert not ctx.register_memory(b"abcd").writable


def test_a_capsule_can_be_used_once(ctx):
    values = random_array(4)
    capsule = values.__dlpack__()
    assert_registers_in_place(ctx, capsule, values)
    with pytest.raises(ValueError, match="used DLPack capsule"):
        ctx.register_memory(capsule)


def test_other_accelerators_are_refused(ctx):
    producer = Producer(np.zeros(2))
    producer.__dlpack_device__ = lambda: (10, 0)
    with pytest.raises(ValueError, match="CUDA"):
        ctx.register_memory(producer)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"typestr": ">i4"}, "byte-swapped"), ({"typestr": "|V4"}, "V4"), ({"mask": object()}, "masked")],
)
def test_refused_cuda_arrays(ctx, changes, message):
    with pytest.raises(ValueError, match=message):
        ctx.register_memory(CudaArray(random_array(2), **changes))


def test_a_pointer_and_a_size(ctx):
    values = random_array(16, "uint8")
    with ctx.register_memory(values.ctypes.data + 3, 5) as region:
        assert_same(region.numpy(), values[3:8])


def test_a_list_may_mix_frameworks_and_strides(ctx):
    first, second, third = random_array((3, 3)), random_array((3, 3), seed=1).T, ctx.allocate((3, 3), "int32")
    stacked = ctx.register_memory((first, Producer(second), third))
    assert_same(stacked.numpy(), np.stack([first, second, np.zeros_like(first)]))
    with pytest.raises(ValueError, match="list"):
        np.from_dlpack(stacked)


@pytest.mark.parametrize("dtype", ML_DTYPES)
def test_ml_dtypes(ctx, dtype):
    values = random_array((3, 4), getattr(pytest.importorskip("ml_dtypes"), dtype))
    assert ctx.register_memory(values).dtype == dtype
    assert_registers_in_place(ctx, values.T, values.T)


def test_bfloat16_without_ml_dtypes():
    output = run_program("""
        import sys
        sys.modules["ml_dtypes"] = None
        import peerlane
        with peerlane.Context() as ctx:
            try:
                ctx.allocate(2, "bfloat16").numpy()
            except TypeError as error:
                print(error)
    """)
    assert ".view('uint16')" in output
    assert "install ml_dtypes" in output


def test_no_framework_is_imported():
    run_program("""
        import sys
        import peerlane
        dst = bytearray(3)
        with peerlane.Context() as ctx:
            ctx.copy(ctx.register_memory(dst)[[2, 1, 0]], b"abc").wait()
        assert dst == b"cba"
        assert not {"numpy", "torch", "cupy", "ml_dtypes"} & set(sys.modules)
    """)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", [*NUMPY_DTYPES, *ML_DTYPES, "complex32", "float4_e2m1fn_x2"])
def test_torch_dtypes_in_and_out(ctx, torch, name):
    dtype = getattr(torch, name)
    bits = torch.from_numpy(random_array((3, 16), "bool" if name == "bool" else "uint8")).view(torch.uint8)
    tensor = bits.view(dtype)
    region = ctx.allocate(tensor.shape, dtype, torch.device("cpu"))
    ctx.copy(region, tensor).wait()

    exported = torch.from_dlpack(region)
    assert (region.dtype, exported.dtype, ctx.register_memory(Producer(tensor)).dtype) == (name, dtype, name)
    assert torch.equal(exported.view(torch.uint8), bits)


def test_torch_strides_and_offsets(ctx, torch):
    tensor = torch.arange(120).reshape(4, 5, 6).permute(2, 0, 1)[1::2, 1:]
    assert_registers_in_place(ctx, tensor, tensor.numpy())


def test_torch_parameters_with_tied_weights(ctx, torch):
    def tied_model():
        model = torch.nn.Sequential(torch.nn.Embedding(5, 3), torch.nn.Linear(3, 5))
        model[1].weight = model[0].weight
        return dict(model.named_parameters(remove_duplicate=False))

    trained, served = tied_model(), tied_model()
    ctx.copy(ctx.register_memory(served), trained).wait()
    assert all(served[name].requires_grad and torch.equal(served[name], trained[name]) for name in trained)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_refused_torch_tensors(ctx, torch):
    for tensor, message in [
        (torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
        (torch.ones(2, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (torch.ones(2).to_sparse(), "sparse"),
        (torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (torch.ones(2, device="meta"), "meta"),
    ]:
        with pytest.raises(ValueError, match=message):
            ctx.register_memory(tensor)


@pytest.mark.parametrize("dtype", ["float32", np.float32, np.dtype("float32")], ids=repr)
def test_allocated_memory_is_zeroed_and_exported_in_place(ctx, dtype):
    region = ctx.allocate((2, 3), dtype)
    exported = np.from_dlpack(region)
    assert_same(exported, np.zeros((2, 3), np.float32))
    exported[1] = 7
    assert_same(region[1].numpy(), np.full(3, 7, np.float32))
    assert region.__dlpack_device__() == (1, 0)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0)])
def test_empty_and_0d_allocations(ctx, shape):
    assert_same(np.from_dlpack(ctx.allocate(shape, "int16")), np.zeros(shape, np.int16))


def test_plain_copy_between_frameworks(torch):
    src, dst = random_array((3, 4)), torch.zeros(4, 3, dtype=torch.int32)
    peerlane.copy(dst, src.T)
    assert_same(dst.numpy(), src.T)
