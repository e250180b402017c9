"""Stream order for `__cuda_array_interface__`, which leaves the waiting to the consumer."""

import ctypes
from contextlib import ExitStack

DEFAULT = 1  # CUDA's legacy default stream, to the driver and in both exchange protocols.

_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
_EVENT_DISABLE_TIMING = 2


def order_before_default(stream: int, address: int) -> None:
    """Makes the default stream of the GPU that holds `address` wait for the work now queued on `stream`."""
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
        _call("cuEventRecord", event, ctypes.c_void_p(stream))
        _call("cuStreamWaitEvent", ctypes.c_void_p(DEFAULT), event, 0)


def _call(function: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise ValueError(f"cannot wait for the array's stream: {function} gave CUDA error {status}")
