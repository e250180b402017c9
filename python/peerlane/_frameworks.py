"""What the extension needs to know about NumPy, PyTorch, CuPy and the exchange protocols.

An object can only come from a framework that is already imported, so none is imported here, except NumPy
when an array is asked for.
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from peerlane import _streams

_DLPACK_VERSION = (1, 1)
_DLPACK_HOST_DEVICES = (1, 3)  # Pageable and pinned.
_DLPACK_CUDA_DEVICES = (2, 13)  # Plain and managed.
_FOREIGN_BYTE_ORDERS = (">", "!") if sys.byteorder == "little" else ("<",)
_DLPACK_NO_STREAM = -1
_LOWEST_ADDRESS = 4096
_TYPESTR_KINDS = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


class Memory(NamedTuple):
    """Where a tensor's elements are."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes. Empty means row-major.
    dtype: str
    device: str | None  # None leaves it to the CUDA driver.
    read_only: bool = False
    framework: str | None = None  # Whose current stream orders transfers.
    storage: object = None  # Kept alive beside the tensor.


class _OwnedBytes(bytearray):
    owner: object


def describe(tensor: Any, stream: int) -> object:
    """Returns the `Memory` of a tensor, or else a DLPack capsule or a memoryview of it.

    A producer other than PyTorch and CuPy orders its pending work before `stream`, unless that would break
    a capture.
    """
    # These three are asked directly: their DLPack exports refuse some dtypes, strides and devices.
    if _is_a(tensor, "torch", "Tensor"):
        return _describe_torch(tensor)
    if _is_a(tensor, "numpy", "ndarray"):
        return _describe_numpy(tensor)
    if _is_a(tensor, "cupy", "ndarray"):
        return _describe_cupy(tensor)
    if hasattr(tensor, "__dlpack__"):
        return _dlpack_capsule(tensor, stream or _streams.DEFAULT)
    if type(tensor).__name__ == "PyCapsule":
        return tensor
    if hasattr(tensor, "__cuda_array_interface__"):
        return _describe_cuda_array(tensor.__cuda_array_interface__, stream or _streams.DEFAULT)
    return _buffer(tensor)


def is_gpu_array(value: Any) -> bool:
    """Whether it is a tensor on a GPU, with at least one axis. Touches no stream."""
    if _is_a(value, "torch", "Tensor"):
        return bool(value.is_cuda and value.ndim)
    if _is_a(value, "cupy", "ndarray"):
        return bool(value.shape)
    if hasattr(value, "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES and getattr(value, "ndim", 1) != 0
    return hasattr(value, "__cuda_array_interface__") and bool(value.__cuda_array_interface__["shape"])


def dtype_name(dtype: Any) -> str:
    """The name of a NumPy or PyTorch dtype, or of a NumPy scalar type."""
    if _is_a(dtype, "torch", "dtype"):
        return str(dtype).removeprefix("torch.")
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(dtype, type) and issubclass(dtype, numpy.generic):
        dtype = numpy.dtype(dtype)
    if not _is_a(dtype, "numpy", "dtype"):
        raise TypeError(
            f"dtype must be a name such as 'bfloat16', or a NumPy or PyTorch dtype, not {dtype!r}"
        )
    if not dtype.isnative:
        raise _byte_swapped()
    return str(dtype.name)


def device_name(device: Any) -> str:
    """The name of a `torch.device`."""
    if not _is_a(device, "torch", "device"):
        raise TypeError(f"device must be a name such as 'cuda:0', or a torch.device, not {device!r}")
    if device.type == "cuda" and device.index is None:
        return f"cuda:{sys.modules['torch'].cuda.current_device()}"
    return "cpu" if device.type == "cpu" else str(device)


def event_handle(event: Any) -> int:
    """The `cudaEvent_t` of a PyTorch or CuPy event: 0 for one that PyTorch has not recorded yet."""
    if _is_a(event, "torch.cuda", "Event"):
        return int(event.cuda_event)
    if _is_a(event, "cupy.cuda", "Event"):
        return int(event.ptr)
    raise TypeError(
        "after takes a Transfer, a torch.cuda.Event, a cupy.cuda.Event or a sequence of them, "
        f"not {type(event).__name__}"
    )


def stream_handle(stream: Any) -> tuple[int, int | None]:
    """The `cudaStream_t` of a stream, and its GPU where the stream knows that."""
    if _is_a(stream, "torch.cuda", "Stream"):
        return stream.cuda_stream, stream.device_index
    if _is_a(stream, "cupy.cuda", "Stream") or _is_a(stream, "cupy.cuda", "ExternalStream"):
        return stream.ptr, stream.device_id if stream.device_id >= 0 else None
    if _is_a(stream, "torch", "Stream") and stream.device.type == "cuda":
        identity = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        return stream_handle(sys.modules["torch"].cuda.Stream(**identity))
    handle = stream
    if protocol := getattr(stream, "__cuda_stream__", None):
        version, handle = protocol() if callable(protocol) else protocol  # At first it was a property.
        if version != 0:
            raise ValueError(
                f"version {version} of __cuda_stream__ is unknown: pass the handle as an integer"
            )
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(
            "stream takes a torch.cuda.Stream, a cupy.cuda.Stream, an object with __cuda_stream__ "
            f"or a cudaStream_t as an integer, not {type(handle).__name__}"
        )
    if not (0 <= handle <= _streams.PER_THREAD or _LOWEST_ADDRESS <= handle < 1 << 64):
        raise ValueError(f"{handle} is no cudaStream_t: pass the stream, or its address")
    return handle, None


def current_stream_getter(framework: str) -> Callable[[int], int]:
    """A function from a GPU's index to the `cudaStream_t` that is current for the calling thread."""
    if framework == "cupy":
        return lambda gpu: int(sys.modules["cupy"].cuda.get_current_stream(gpu).ptr)
    torch = sys.modules["torch"]
    # The public call builds a Stream object, which takes several microseconds.
    raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return raw or (lambda gpu: int(torch.cuda.current_stream(gpu).cuda_stream))


def empty_array(shape: tuple[int, ...], dtype: str) -> object:
    """An uninitialised NumPy array."""
    import numpy

    if dtype in numpy.sctypeDict:
        return numpy.empty(shape, dtype)
    same_size = {"bfloat16": "uint16", "complex32": "uint32"}.get(dtype, "uint8")
    problem = f"NumPy has no {dtype}: use .view({same_size!r}).numpy() for the bits"
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"{problem}, or install ml_dtypes") from None
    if not hasattr(ml_dtypes, dtype):
        raise TypeError(problem)
    return numpy.empty(shape, getattr(ml_dtypes, dtype))


def kernel_argument(structure: bytes, owner: object) -> object:
    """A NumPy array of one structure, which is what CuPy passes by value. It keeps `owner` alive."""
    import numpy

    memory = _OwnedBytes(structure)
    memory.owner = owner
    return numpy.frombuffer(memory, [("words", "u8", (len(structure) // 8,))])


def _is_a(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _byte_swapped() -> ValueError:
    return ValueError("the elements are byte-swapped: convert them to this machine's byte order first")


def _describe_torch(tensor: Any) -> Memory:
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested or tensor.is_quantized:
        raise ValueError("a sparse, nested or quantized tensor has no plain elements: make it dense first")
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "the tensor is lazily conjugated or negated, so its memory does not hold its values: "
            "use .resolve_conj() or .resolve_neg()"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"the tensor is on device '{tensor.device}': move it to the CPU or a CUDA GPU")
    if tensor.data_ptr() == 0 and tensor.numel() != 0:
        raise ValueError(f"this {type(tensor).__name__} has no memory of its own: pass the tensor that does")
    return Memory(
        address=tensor.data_ptr(),
        shape=tuple(tensor.shape),
        strides=tuple(stride * tensor.element_size() for stride in tensor.stride()),
        dtype=dtype_name(tensor.dtype),
        device=str(tensor.device),
        framework="torch" if tensor.is_cuda else None,
        storage=tensor.untyped_storage(),  # Assigning to `tensor.data` would otherwise free it.
    )


def _describe_numpy(array: Any) -> Memory:
    address, read_only = array.__array_interface__["data"]
    return Memory(address, array.shape, array.strides, dtype_name(array.dtype), "cpu", read_only)


def _describe_cupy(array: Any) -> Memory:
    device = f"cuda:{array.device.id}"
    return Memory(array.data.ptr, array.shape, array.strides, dtype_name(array.dtype), device, False, "cupy")


def _describe_cuda_array(interface: dict[str, Any], stream: int) -> Memory:
    if interface.get("mask") is not None:
        raise ValueError("a masked array cannot be registered: pass its data")
    typestr = interface["typestr"]
    order, kind, size = typestr[0], typestr[1], typestr[2:]
    if order in _FOREIGN_BYTE_ORDERS and size != "1":
        raise _byte_swapped()
    if kind != "b" and kind not in _TYPESTR_KINDS:
        raise ValueError(f"elements of type '{typestr}' are not supported: view them as integers")
    dtype = "bool" if kind == "b" else f"{_TYPESTR_KINDS[kind]}{8 * int(size)}"
    address, read_only = interface["data"]
    if address and interface.get("stream") not in (None, stream):
        _streams.order(interface["stream"], stream, address)
    strides = tuple(interface.get("strides") or ())
    return Memory(address or 0, tuple(interface["shape"]), strides, dtype, None, bool(read_only))


def _current_streams(gpu: int) -> Iterator[int]:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        yield current_stream_getter("torch")(gpu)
    if "cupy" in sys.modules:
        yield current_stream_getter("cupy")(gpu)


def _dlpack_capsule(tensor: Any, consumer: int) -> object:
    device, index = tensor.__dlpack_device__()
    if device not in _DLPACK_HOST_DEVICES + _DLPACK_CUDA_DEVICES:
        raise ValueError(f"the tensor is on DLPack device type {device}: move it to the CPU or a CUDA GPU")
    stream = None
    if device in _DLPACK_CUDA_DEVICES:
        # The producer makes this stream wait for its own, which must not happen across a capture's edge.
        capturing = any(map(_streams.is_capturing, (consumer, *_current_streams(index))))
        stream = _DLPACK_NO_STREAM if capturing else consumer
    try:
        return tensor.__dlpack__(stream=stream, max_version=_DLPACK_VERSION, copy=False)
    except TypeError:  # A producer from before DLPack 1.0.
        return tensor.__dlpack__(stream=stream)


def _buffer(value: Any) -> memoryview:
    try:
        buffer = memoryview(value)
    except TypeError:
        cure = "; for a token, pass ctx.open(token)" if isinstance(value, str) else ""
        raise TypeError(
            "expected a tensor with DLPack, the buffer protocol or __cuda_array_interface__, "
            f"not {type(value).__name__}{cure}"
        ) from None
    if buffer.format.startswith(_FOREIGN_BYTE_ORDERS):
        raise _byte_swapped()
    return buffer
