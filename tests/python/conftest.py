import pytest
from hypothesis import HealthCheck, settings

import peerlane
from support import Remote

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


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cuda(torch):
    """`torch.cuda`, for the tests that the simulated driver cannot serve."""
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    return torch.cuda
