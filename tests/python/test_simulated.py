"""Runs some files of tests on the simulated driver, which a process has to choose before it starts."""

import os
from pathlib import Path

import pytest

from support import run_python

SIMULATOR = os.environ.get("PEERLANE_SIM_DIR", "")
needs_simulator = pytest.mark.skipif(
    not (SIMULATOR and Path(SIMULATOR, "libcuda.so.1").exists()),
    reason="PEERLANE_SIM_DIR does not name the folder of the simulated driver",
)


@needs_simulator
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


AFTER_A_TRIAL = """
import peerlane

def kind(**routing):
    return peerlane.Topology.discover().route(1, 0, routing=peerlane.Routing(**routing)).kind

print(kind(), peerlane.try_peer_access(0, 1).outcome, kind(), kind(peer_mode="write"))
peerlane.clear_cache()
print(kind())
"""


@needs_simulator
def test_a_discovered_topology_has_the_verdicts_that_are_kept():
    env = {"LD_LIBRARY_PATH": SIMULATOR, "PEERLANE_SIM_MACHINE": "pcie", "PEERLANE_SIM_FAULTS": "corrupt:0-1"}
    result = run_python("-c", AFTER_A_TRIAL, env=env, timeout=60)
    # The trial ends at its first fault, which is in reading.
    assert result.stdout.split() == ["direct", "corrupted", "staged", "direct", "direct"], result.stderr
