"""Runs torchrun and Ray where they reach no network, and where all their processes end with them."""

import os
import shlex
import subprocess
import sys

import pytest

from support import REPOSITORY

UNSHARE = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
ENVIRONMENT = {
    "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
PYTEST = ["-m", "pytest", "-qx", "--tb=short", "-p", "no:cacheprovider"]

SECOND_MACHINE = """
mount -t tmpfs none /run
ip netns add second
ip link add eth0 type veth peer name eth0 netns second
second="nsenter --net=/run/netns/second"
$second ip link set lo up
$second ip link set eth0 up
$second ip address add 192.0.2.2/24 dev eth0
ip link set eth0 up
ip address add 192.0.2.1/24 dev eth0
export GLOO_SOCKET_IFNAME=eth0
"""


def python(*arguments):
    return shlex.join([sys.executable, *map(str, arguments)])


def torchrun(ranks, *arguments, master="127.0.0.1"):
    options = [f"--nproc-per-node={ranks}", f"--master-addr={master}", "--master-port=29511"]
    return python("-m", "torch.distributed.run", *options, *arguments)


def torchrun_on_two_machines(ranks_each, *arguments):
    first, second = (
        torchrun(ranks_each, "--nnodes=2", f"--node-rank={node}", *arguments, master="192.0.2.1")
        for node in range(2)
    )
    return f"{SECOND_MACHINE}\n$second {second} &\n{first}\nwait $!"


def run_isolated(script, env=None):
    """Runs a shell script, which must succeed. Returns its output."""
    if subprocess.run([*UNSHARE, "--map-root-user", "--net", "true"], capture_output=True).returncode != 0:
        lack = pytest.fail if os.environ.get("PEERLANE_TEST_REQUIRE_NETWORK") else pytest.skip
        lack("this user may not make namespaces")
    result = subprocess.run(
        # Ray takes a process whose id is 1 for init, so the shell stays.
        [REPOSITORY / "scripts/in-own-network", *UNSHARE, "sh", "-ec", f"{script}\nexit"],
        capture_output=True,
        text=True,
        timeout=280,
        env=os.environ | ENVIRONMENT | (env or {}),
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
