"""`peerlane.compat.nixl` beside the real NIXL, and its example and benchmark."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from support import REPOSITORY, run_python
from test_simulated import SIMULATOR, needs_simulator


def run_isolated(script, *arguments, **env):
    command = [REPOSITORY / "scripts/in-own-network", sys.executable, REPOSITORY / script, *arguments]
    env = os.environ | {"PEERLANE_LISTEN": "127.0.0.1", "UCX_NET_DEVICES": "lo"} | env
    result = subprocess.run(command, capture_output=True, text=True, timeout=250, env=env)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def seen_with_nixl():
    if not find_spec("nixl"):
        pytest.skip("needs nixl")
    return run_isolated("tests/python/nixl_script.py", "nixl", NIXL_LOG_LEVEL="FATAL", UCX_LOG_LEVEL="fatal")


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_one_script_sees_the_same(seen_with_nixl, lane):
    seen = run_isolated("tests/python/nixl_script.py", "peerlane.compat.nixl", PEERLANE_LANES=f"local,{lane}")
    assert seen.splitlines() == seen_with_nixl.splitlines()
    assert "scattered blocks: DONE, 6144 bytes in 12" in seen


@needs_simulator
def test_gpu_memory_on_the_simulated_driver():
    tests = REPOSITORY / "tests/python/test_nixl.py"
    env = {"LD_LIBRARY_PATH": SIMULATOR, "PEERLANE_SIM_MACHINE": "single"}
    result = run_python("-m", "pytest", "-q", tests, "-k", "from_a_gpu", env=env, timeout=250)
    assert "2 passed" in result.stdout, result.stdout + result.stderr


def test_the_example():
    output = run_isolated("examples/nixl_blocks.py")
    assert "blocks: equal" in output
    assert "prefill heard {'decode': [b'request-1']}" in output


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_the_benchmark_verifies_and_reports():
    arguments = ["--device", "cpu", "--blocks", "8", "--repetitions", "2", "--json"]
    report = json.loads(run_isolated("bench/nixl_calls.py", *arguments))
    assert report["lanes"] == ["shm"]
    assert set(report["microseconds"]) == {"native", "strided", "listed"}
