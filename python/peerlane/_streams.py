"""Stream order for the exchange protocols. `__cuda_array_interface__` leaves the waiting to the consumer."""

import ctypes
from contextlib import ExitStack

DEFAULT = 1  # CUDA's legacy default stream, to the driver and in both exchange protocols.
PER_THREAD = 2

_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_EVENT_DISABLE_TIMING = 2


def is_capturing(stream: int) -> bool:
    """Asking does not disturb a capture."""
    if stream in (0, DEFAULT):
        return False
    status = ctypes.c_int()
    result = ctypes.CDLL("libcuda.so.1").cuStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(status))
    return bool(result == 0 and status.value != 0)


def order(earlier: int, later: int, address: int) -> None:
    """Makes `later` wait for the work now queued on `earlier`, on the GPU that holds `address`.

    Does nothing while either is capturing, since a wait across the edge of a capture breaks it.
    """
    if is_capturing(earlier) or is_capturing(later):
        return
    ordinal, device, context, event = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    pointer = ctypes.c_uint64(address)
    with ExitStack() as undo:
        _call("cuPointerGetAttribute", ctypes.byref(ordinal), _POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)
        _call("cuDeviceGet", ctypes.byref(device), ordinal)
        _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        undo.callback(_call, "cuDevicePrimaryCtxRelease_v2", device)
        _call("cuCtxPushCurrent_v2", context)
        undo.callback(_call, "cuCtxPopCurrent_v2", ctypes.byref(context))
        _call("cuEventCreate", ctypes.byref(event), _EVENT_DISABLE_TIMING)
        undo.callback(_call, "cuEventDestroy_v2", event)
        _call("cuEventRecord", event, ctypes.c_void_p(earlier))
        _call("cuStreamWaitEvent", ctypes.c_void_p(later), event, 0)


def _call(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise ValueError(f"cannot wait for the array's stream: {function} gave CUDA error {status}")
