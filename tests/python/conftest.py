import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import peerlane
from driver import Array, Event, Stream, create, driver, fill, new_stream
from support import PATIENCE, Remote

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and peerlane.gpu_count() == 0:
        pytest.skip("no GPU here, or peerlane was built without nvcc")


@pytest.fixture
def ctx():
    with peerlane.Context() as context:
        yield context


@pytest.fixture
def other():
    """A second context of this process."""
    with peerlane.Context() as context:
        yield context


@pytest.fixture
def remote():
    with Remote() as process:
        yield process


@pytest.fixture
def peers(ctx, other):
    """The peer that `ctx` has in `other`, and the reverse."""
    return ctx.connect(other.address), other.accept(PATIENCE)


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cuda(torch):
    """`torch.cuda`, for the tests that the simulated driver cannot serve."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return torch.cuda


@pytest.fixture(scope="session")
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def stream():
    """A stream of the CUDA driver, with its context current."""
    with new_stream() as handle:
        yield handle


@pytest.fixture
def cupy_cuda(monkeypatch, stream):
    """A stand-in for CuPy, whose current stream is `stream`."""
    module = SimpleNamespace(
        Event=Event, Stream=Stream, get_current_stream=lambda gpu: SimpleNamespace(ptr=stream.value)
    )
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(ndarray=Array, cuda=module))
    monkeypatch.setitem(sys.modules, "cupy.cuda", module)
    return module


@pytest.fixture
def gpu_array(stream, cupy_cuda):
    """Makes zeroed arrays of the stand-in, with one axis."""
    pointers = []

    def make(count, dtype="uint8"):
        dtype = np.dtype(dtype)
        pointers.append(create("cuMemAlloc_v2", ctypes.c_size_t(count * dtype.itemsize)))
        data, device = SimpleNamespace(ptr=pointers[-1].value), SimpleNamespace(id=0)
        array = Array(data=data, device=device, shape=(count,), strides=(dtype.itemsize,), dtype=dtype)
        fill(array, 0, stream)
        driver("cuStreamSynchronize", stream)
        return array

    yield make
    for pointer in pointers:
        driver("cuMemFree_v2", pointer)
