"""The tensor transport, on a real Ray."""

import json
import os
import secrets
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from isolation import PYTEST, SECOND_MACHINE, python, run_isolated
from support import REPOSITORY

pytestmark = pytest.mark.skipif(not (find_spec("torch") and find_spec("ray")), reason="needs torch and ray")


def run_ray(*commands, **env):
    with TemporaryDirectory() as folder:  # pytest's are too long for the paths of Ray's sockets.
        # Without a token, `ray start` fails and `ray.init` leaves one in the home folder.
        own = {"RAY_TMPDIR": folder, "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        return run_isolated("\n".join(commands), own | env)


def node(address, roles, *options):
    """The command that starts a node, for the actors that have those roles."""
    resources = json.dumps(dict.fromkeys(roles, 1))
    options += (f"--node-ip-address={address}", f"--resources={resources}")
    return python(
        "-m", "ray.scripts.scripts", "start", "--num-cpus=0", "--object-store-memory=100000000", *options
    )


def head(address, roles):
    return node(address, roles, "--head", "--port=6379", "--include-dashboard=false")


def run_cases(*nodes, address, device, lane):
    output = run_ray(
        *nodes,
        python(*PYTEST, Path(__file__).with_name("ray_cases.py")),
        RAY_ADDRESS=f"{address}:6379",
        TENSOR_DEVICE=device,
        EXPECTED_LANE=lane,
        PEERLANE_PEER_TIMEOUT="600",  # So that an actor which is frozen is not given up.
        PYTHONPATH=os.pathsep.join(sys.path),  # The actors import the cases too.
    )
    assert "skipped" not in output


def test_actors_on_two_machines():
    hosts = "(cat /etc/hosts; echo 192.0.2.2 second) > /run/hosts; mount --bind /run/hosts /etc/hosts"
    second = "$second " + node("second", ["receiver"], "--address=192.0.2.1:6379")  # It goes by a name.
    nodes = [SECOND_MACHINE, hosts, head("192.0.2.1", ["sender"]), second]
    run_cases(*nodes, address="192.0.2.1", device="cpu", lane="tcp")


@pytest.mark.gpu
def test_actors_on_a_gpu(cuda):
    run_cases(head("127.0.0.1", ["sender", "receiver"]), address="127.0.0.1", device="cuda", lane="cuda_ipc")


@pytest.mark.parametrize(
    ("device", "lane"), [("cpu", "shm"), pytest.param("cuda", "cuda_ipc", marks=pytest.mark.gpu)]
)
def test_the_ray_example(device, lane):
    output = run_ray(python(REPOSITORY / "examples/ray_actors.py", "--device", device))
    assert f"bytes by lane: {{'{lane}': 4198400}}" in output
