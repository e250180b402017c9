"""Runs some files of tests on the simulated driver, which a process has to choose before it starts."""

import os
from pathlib import Path

import pytest

from support import run_python

SIMULATOR = os.environ.get("PEERLANE_SIM_DIR", "")


@pytest.mark.skipif(
    not (SIMULATOR and Path(SIMULATOR, "libcuda.so.1").exists()),
    reason="PEERLANE_SIM_DIR does not name the folder of the simulated driver",
)
@pytest.mark.parametrize(
    ("name", "machine"),
    [
        ("test_driver.py", "single"),
        ("test_driver_streams.py", "single"),
        ("test_several_gpus.py", "cube_mesh"),
    ],
)
def test_on_the_simulated_driver(name, machine):
    tests = Path(__file__).with_name(name)
    env = {"LD_LIBRARY_PATH": SIMULATOR, "PEERLANE_SIM_MACHINE": machine}
    result = run_python("-m", "pytest", "-q", tests, env=env, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
