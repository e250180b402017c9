"""An ordinary PyTorch program, whose NCCL goes through peerlane. Nothing in it names peerlane.

    vars=$(peerlane nccl-env) && eval "$vars"
    NCCL_DEBUG=INFO torchrun --standalone --nproc-per-node 2 examples/nccl_collectives.py --pose-as-machines

NCCL uses a network only between machines. With --pose-as-machines each rank claims to be one, so that a
single GPU will do. Across real machines, start it with torchrun as usual.

Needs torch and a GPU.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist

COUNT = 4_000_003


def data_of(rank: int) -> torch.Tensor:
    return torch.randint(1 << 20, (COUNT,), generator=torch.Generator().manual_seed(rank)).cuda()


def run_collectives(rank: int, ranks: int) -> dict[str, bool]:
    """Returns whether each gave what it should."""
    everybodys = torch.stack([data_of(each) for each in range(ranks)])
    mine = everybodys[rank]
    before, after = (rank - 1) % ranks, (rank + 1) % ranks

    passed_on = torch.empty_like(mine)
    ring = [dist.P2POp(dist.isend, mine, after), dist.P2POp(dist.irecv, passed_on, before)]
    for request in dist.batch_isend_irecv(ring):
        request.wait()

    total = mine.clone()
    dist.all_reduce(total)

    gathered = torch.empty_like(everybodys)
    dist.all_gather_into_tensor(gathered, mine)

    return {
        "send/recv": torch.equal(passed_on, everybodys[before]),
        "all-reduce": torch.equal(total, everybodys.sum(0)),
        "all-gather": torch.equal(gathered, everybodys),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--pose-as-machines", action="store_true")
    if parser.parse_args().pose_as_machines:
        os.environ.update(NCCL_HOSTID=f"machine{os.environ['RANK']}", NCCL_SOCKET_IFNAME="lo")

    gpu = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(gpu)
    dist.init_process_group("nccl", device_id=gpu)
    rank = dist.get_rank()
    verdicts = run_collectives(rank, dist.get_world_size())
    dist.destroy_process_group()

    for name, is_right in verdicts.items():
        print(f"rank {rank}: {name} is {'right' if is_right else 'WRONG'}\n", end="", flush=True)
    return 0 if all(verdicts.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
