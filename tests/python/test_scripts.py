"""The inference example and the benchmark, run as their users run them."""

import json
import os
from importlib.util import find_spec

import pytest

from support import REPOSITORY, run_python

pytestmark = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("transformers")), reason="needs torch and transformers"
)


def infer(*arguments, env=None):
    return run_python(REPOSITORY / "examples/disaggregated_inference.py", *arguments, env=env, timeout=280)


def assert_all_equal(result, lane):
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"on lane {lane}\n" in result.stdout
    assert "after the notice b'request-1'" in result.stdout
    for name in ("KV bytes", "logits", "tokens"):
        assert f"{name}: equal" in result.stdout


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_a_pretrained_model_decodes_from_the_fetched_cache(lane):
    assert_all_equal(infer("--device", "cpu", "--lane", lane), lane)


@pytest.mark.gpu
def test_the_same_on_a_gpu(cuda):
    # For machines that cannot download the model.
    weights = ["--random-weights"] if os.environ.get("PEERLANE_TEST_RANDOM_WEIGHTS") == "1" else []
    assert_all_equal(infer("--device", "cuda:0", *weights), "cuda_ipc")


def test_one_spoiled_block_is_noticed(tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    result = infer("--device", "cpu", "--random-weights", "--spoil-block", env=offline)
    assert result.returncode == 1
    assert "KV bytes: DIFFERENT" in result.stdout, result.stderr
    assert "logits: DIFFERENT" in result.stdout


def test_the_benchmark_verifies_and_reports():
    arguments = ["--device", "cpu", "--blocks", 16, "--repetitions", 2, "--json"]
    result = run_python(REPOSITORY / "bench/kv_short.py", *arguments, timeout=280)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["lanes"] == ["shm"]
    assert {"contiguous", "get", "put", "get subscripts", "put wait()"} <= set(report["microseconds"])
