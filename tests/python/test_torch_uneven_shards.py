"""FSDP over tensor parallelism, on more ranks than torchrun_cases.py has. This process is each in turn."""

from contextlib import contextmanager

import pytest

from support import PATIENCE

torch = pytest.importorskip("torch")

import torch.distributed as dist  # noqa: E402
from torch.distributed.device_mesh import init_device_mesh  # noqa: E402
from torch.distributed.fsdp import fully_shard  # noqa: E402
from torch.distributed.tensor import distribute_tensor  # noqa: E402
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module  # noqa: E402
from torch.testing._internal.distributed.fake_pg import FakeStore  # noqa: E402

from peerlane.torch import assemble, publish, pull  # noqa: E402


@contextmanager
def mesh_of(rank, dp, tp):
    """Sharding needs no collective, so PyTorch's group that has none will do."""
    dist.init_process_group("fake", rank=rank, world_size=dp * tp, store=FakeStore())
    try:
        # With equal names, PyTorch's caches would hand one rank the mesh of another.
        yield init_device_mesh("cpu", (dp, tp), mesh_dim_names=(f"dp{rank}", f"tp{rank}"))
    finally:
        dist.destroy_process_group()


def by_fsdp(whole, mesh):
    layer = torch.nn.Linear(1, 1, bias=False)
    layer.weight.data = whole.clone()
    dp, tp = (mesh[name] for name in mesh.mesh_dim_names)
    parallelize_module(layer, tp, ColwiseParallel(), src_data_rank=None)
    return fully_shard(layer, mesh=dp).state_dict()["weight"]


def by_distribute_tensor(whole, mesh):
    return distribute_tensor(whole.clone(), mesh, by_fsdp(whole, mesh).placements, src_data_rank=None)


@pytest.mark.parametrize("shard", [by_fsdp, by_distribute_tensor])
@pytest.mark.parametrize("rows", [9, 50257])
def test_either_of_pytorchs_layouts_is_published_and_filled(ctx, shard, rows):
    whole, tokens = torch.arange(1.0, 2 * rows + 1).view(rows, 2), []
    for rank in range(8):
        with mesh_of(rank, 4, 2) as mesh:
            tokens.append(publish(ctx, {"w": shard(whole, mesh)}))
    weights, gathered = assemble(map(ctx.open, tokens)), torch.zeros_like(whole)
    pull(ctx, {"w": gathered}, weights).wait(PATIENCE)
    assert torch.equal(gathered, whole)

    with mesh_of(7, 4, 2) as mesh:
        target = shard(-whole, mesh)
        pull(ctx, {"w": target}, weights).wait(PATIENCE)
        assert torch.equal(target.to_local(), shard(whole, mesh).to_local())


def test_a_shard_that_fits_both_layouts_and_differs_between_them_is_refused(ctx):
    with mesh_of(14, 4, 4) as mesh, pytest.raises(ValueError, match="'w': PyTorch has two layouts"):
        publish(ctx, {"w": by_fsdp(torch.ones(38, 2), mesh)})
