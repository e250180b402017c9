"""The tensor transport, on a real local Ray."""

from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from isolation import PYTEST, python, run_isolated
from support import REPOSITORY

pytestmark = pytest.mark.skipif(not (find_spec("torch") and find_spec("ray")), reason="needs torch and ray")
on_each_device = pytest.mark.parametrize(
    ("device", "lane"), [("cpu", "shm"), pytest.param("cuda", "cuda_ipc", marks=pytest.mark.gpu)]
)


def run_ray(*arguments, **env):
    with TemporaryDirectory() as folder:  # pytest's are too long for the paths of Ray's sockets.
        return run_isolated(python(*arguments), {"RAY_TMPDIR": folder, **env})


@on_each_device
def test_tensors_pass_between_actors(device, lane):
    cases = Path(__file__).with_name("ray_cases.py")
    assert "skipped" not in run_ray(*PYTEST, cases, TENSOR_DEVICE=device, EXPECTED_LANE=lane)


@on_each_device
def test_the_ray_example(device, lane):
    output = run_ray(REPOSITORY / "examples/ray_actors.py", "--device", device)
    assert f"bytes by lane: {{'{lane}': 4198400}}" in output
