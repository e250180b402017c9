"""Runs the test_driver files on the simulated driver, which a process has to choose before it starts."""

import os
from pathlib import Path

import pytest

from support import run_python

SIMULATOR = os.environ.get("PEERLANE_SIM_DIR", "")


@pytest.mark.skipif(
    not (SIMULATOR and Path(SIMULATOR, "libcuda.so.1").exists()),
    reason="PEERLANE_SIM_DIR does not name the folder of the simulated driver",
)
@pytest.mark.parametrize("name", ["test_driver.py", "test_driver_streams.py"])
def test_on_the_simulated_driver(name):
    tests = Path(__file__).with_name(name)
    result = run_python("-m", "pytest", "-q", tests, env={"LD_LIBRARY_PATH": SIMULATOR}, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout
