"""Real NCCL under PyTorch, through the plugin. The ranks share one GPU, and pose as machines."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support import REPOSITORY, Remote

pytestmark = pytest.mark.gpu

HELPERS = """
import torch, torch.distributed as dist

def data_of(rank, count):
    return torch.randint(1 << 20, (count,), generator=torch.Generator().manual_seed(rank + count)).cuda()

def join(name):
    dist.init_process_group(
        "nccl", f"file://{folder}/{name}", rank=rank, world_size=2, device_id=torch.device("cuda:0")
    )

def check_collectives(count):
    both = torch.stack([data_of(0, count), data_of(1, count)])
    for source in range(2):
        passed = both[rank].clone()
        dist.send(passed, 1 - rank) if rank == source else dist.recv(passed, source)
        assert torch.equal(passed, both[source]), "send/recv"
    total = both[rank].clone()
    dist.all_reduce(total)
    assert torch.equal(total, both.sum(0)), "all-reduce"
    gathered = torch.empty_like(both)
    dist.all_gather_into_tensor(gathered, both[rank])
    assert torch.equal(gathered, both), "all-gather"

def failure_of_an_all_reduce():
    try:
        dist.all_reduce(data_of(rank, 1 << 22), async_op=True).wait()
    except dist.DistError as error:
        return str(error)
"""


@pytest.fixture
def variables(cuda):
    command = os.environ.get("PEERLANE_COMMAND") or shutil.which("peerlane")
    assert command, "set PEERLANE_COMMAND to the command's path"
    return json.loads(subprocess.check_output([command, "nccl-env", "--json"]))


@pytest.fixture
def start_ranks(variables, tmp_path):
    def start(**more):
        ranks = [stack.enter_context(Remote()) for _ in range(2)]
        for number, rank in enumerate(ranks):
            own = {
                "NCCL_HOSTID": f"machine{number}",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_DEBUG": "INFO",
                "NCCL_DEBUG_FILE": str(tmp_path / f"log{number}"),
            }
            rank.start("import os; os.environ.update(variables)", variables=variables | own | more)
            rank.start(HELPERS, rank=number, folder=tmp_path)
        on_each(ranks, "join('store')")
        return ranks

    with ExitStack() as stack:
        yield start


def on_each(ranks, source):
    for rank in ranks:
        rank.start(source)
    for rank in ranks:
        rank.run("pass")


@pytest.mark.parametrize("settings", [{}, {"NCCL_PROTO": "LL128"}, {"PEERLANE_ENCRYPT": "1"}], ids=str)
def test_collectives_give_right_results(start_ranks, tmp_path, settings):
    ranks = start_ranks(**settings)
    for count in (1, 1000, 100_003, 5_000_011):
        on_each(ranks, f"check_collectives({count})")
    on_each(ranks, "dist.destroy_process_group()")
    for number in range(2):
        log = (tmp_path / f"log{number}").read_text()
        assert "via NET/peerlane/0" in log
        assert " takes tcp" in log
        assert "NET/peerlane: " not in "".join(line for line in log.splitlines() if "WARN" in line)


def test_a_later_communicator_has_the_plugin_too(start_ranks):
    ranks = start_ranks()
    on_each(ranks, "check_collectives(100_000); dist.destroy_process_group()")
    on_each(ranks, "join('second'); check_collectives(100_000); dist.destroy_process_group()")


@pytest.mark.parametrize("fate", ["killed", "frozen"])
def test_a_lost_rank_is_an_error(start_ranks, fate):
    # PyTorch would otherwise end the survivor. Its own time limit is ten minutes.
    survivor, victim = ranks = start_ranks(
        TORCH_NCCL_BLOCKING_WAIT="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0", PEERLANE_PEER_TIMEOUT="3"
    )
    on_each(ranks, "check_collectives(1 << 22)")
    with ExitStack() as stack:
        victim.kill() if fate == "killed" else stack.enter_context(victim.frozen())
        message = survivor.get("failure_of_an_all_reduce()")
    assert "remote process exited or there was a network error" in message
    assert "NET/peerlane: peer" in message


def test_the_example(variables):
    # torchrun listens on every interface.
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    example = [REPOSITORY / "examples/nccl_collectives.py", "--pose-as-machines"]
    finished = subprocess.run(
        [REPOSITORY / "scripts/in-own-network", *launcher, *example],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert finished.stdout.count(" is right") == 6
