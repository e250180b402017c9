"""The CUDA driver through ctypes, real or simulated."""

import ctypes
from contextlib import contextmanager
from types import SimpleNamespace

NON_BLOCKING = 1
GLOBAL_CAPTURE = 0


def driver(function, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments) == 0, function


def create(function, *arguments):
    handle = ctypes.c_void_p()
    driver(function, ctypes.byref(handle), *arguments)
    return handle


@contextmanager
def new_stream():
    driver("cuInit", 0)
    driver("cuCtxPushCurrent_v2", create("cuDevicePrimaryCtxRetain", 0))
    handle = create("cuStreamCreate", NON_BLOCKING)
    try:
        yield handle
    finally:
        driver("cuStreamDestroy_v2", handle)
        create("cuCtxPopCurrent_v2")


def is_busy(stream):
    return ctypes.CDLL("libcuda.so.1").cuStreamQuery(stream) != 0


@contextmanager
def stalled(stream):
    """What the block queues on the stream cannot start until the block ends."""
    libc, semaphore = ctypes.CDLL(None), (ctypes.c_uint64 * 8)()
    libc.sem_init(semaphore, 0, 0)
    driver("cuLaunchHostFunc", stream, libc.sem_wait, semaphore)
    try:
        yield
    finally:
        libc.sem_post(semaphore)
        driver("cuStreamSynchronize", stream)


@contextmanager
def capture(stream):
    """Gives a graph with `launch` and `destroy`, which work after the block. Fails if the capture broke."""
    graph, captured = SimpleNamespace(), ctypes.c_void_p()
    driver("cuStreamBeginCapture_v2", stream, GLOBAL_CAPTURE)
    try:
        yield graph
    finally:
        driver("cuStreamEndCapture", stream, ctypes.byref(captured))
    executable = create("cuGraphInstantiateWithFlags", captured, ctypes.c_ulonglong(0))
    driver("cuGraphDestroy", captured)
    graph.launch = lambda: driver("cuGraphLaunch", executable, stream)
    graph.destroy = lambda: driver("cuGraphExecDestroy", executable)


class Array(SimpleNamespace):
    """Plays `cupy.ndarray`."""


class Event(SimpleNamespace):
    """Plays `cupy.cuda.Event`."""


class Stream(SimpleNamespace):
    """Plays `cupy.cuda.Stream`."""


def fill(array, byte, stream):
    size = array.shape[0] * array.dtype.itemsize
    driver("cuMemsetD8Async", ctypes.c_void_p(array.data.ptr), byte, ctypes.c_size_t(size), stream)
