"""The examples that need only PyTorch, run as their users run them."""

from importlib.util import find_spec

import pytest

from support import REPOSITORY, run_python

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")


def example(name, *arguments, status=0):
    result = run_python(REPOSITORY / "examples" / f"{name}.py", *arguments, timeout=200)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_two_stages_give_one_processs_outputs(lane):
    output = example("pipeline_parallel", "--device", "cpu", "--lane", lane)
    assert f"received 32 microbatches on lane {lane}\n" in output
    assert "outputs: equal" in output


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "how"), [([], "on lane cuda_ipc"), (["--graph"], "replays of one graph")]
)
def test_two_stages_on_a_gpu(cuda, options, how):
    output = example("pipeline_parallel", "--device", "cuda:0", *options)
    assert how in output
    assert "outputs: equal" in output


def test_a_spoiled_microbatch_is_noticed():
    assert "outputs: DIFFERENT" in example("pipeline_parallel", "--device", "cpu", "--spoil-batch", status=1)


def assert_all_rounds_equal(output, lane):
    assert f"on lane {lane}\n" in output
    assert "served 5 versions" in output
    assert output.count("outputs equal to the trainer's") == 5


@pytest.mark.parametrize("lane", ["shm", "tcp"])
def test_inference_follows_the_trainer(lane):
    assert_all_rounds_equal(example("weight_update", "--device", "cpu", "--lane", lane), lane)


@pytest.mark.gpu
def test_inference_follows_the_trainer_on_a_gpu(cuda):
    assert_all_rounds_equal(example("weight_update", "--device", "cuda:0"), "cuda_ipc")


def test_stale_weights_are_noticed():
    output = example("weight_update", "--device", "cpu", "--skip-round", 3, status=1)
    assert [line[:7] for line in output.splitlines() if "DIFFERENT" in line] == ["round 3"]
