"""Run on each of four ranks, two to a machine, by test_torch_distributed.py."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _StridedShard

import peerlane
from peerlane.torch import assemble, cat, connect, plan_pull, publish, pull
from support import PATIENCE


@pytest.fixture(scope="module", autouse=True)
def rank():
    dist.init_process_group("gloo")
    yield dist.get_rank()
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def line():
    return init_device_mesh("cpu", (4,))


@pytest.fixture(scope="module")
def square():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))


@pytest.fixture
def world():
    ctx, peers = connect(timeout=PATIENCE)
    with ctx:
        yield ctx, peers
        dist.barrier()


def published(world, state_dict):
    ctx, peers = world
    publish(ctx, state_dict, name="weights")
    return assemble(peer.open("weights", PATIENCE) for peer in peers)


def spread(tensor, mesh, placements):
    return distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)


def make_model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(5, 12), torch.nn.Linear(12, 3), torch.nn.LayerNorm(3))


def test_each_rank_reaches_each_by_the_best_lane(world, rank):
    ctx, peers = world
    ctx.register_memory(torch.full((3,), rank)).share(name="rank")
    for other, peer in enumerate(peers):
        fetched, received = torch.zeros(3, dtype=torch.int64), torch.zeros(2, dtype=torch.int64)
        transfer = ctx.copy(ctx.register_memory(fetched), peer.open("rank", PATIENCE))
        transfer.wait(PATIENCE)
        peer.send(torch.tensor([rank, other]))
        peer.recv(received).wait(PATIENCE)
        assert (fetched.tolist(), received.tolist()) == ([other] * 3, [other, rank])
        assert transfer.lane == ("local" if other == rank else "shm" if other // 2 == rank // 2 else "tcp")
    with pytest.raises(peerlane.Timeout):
        ctx.accept(0)


def test_a_group_on_one_machine_has_its_own_ranks_and_stays_private(rank):
    group = dist.new_group([2, 3])
    store = dist.group.WORLD.get_group_store()
    if rank < 2:
        with pytest.raises(ValueError, match="not in this group"):
            connect(group)
        with peerlane.Context() as outsider, pytest.raises(peerlane.PeerLost, match='listens on "local"'):
            outsider.connect(store.get("address"))
        dist.barrier()
        return
    ctx, peers = connect(group, PATIENCE)
    with ctx:
        assert len(peers) == 2
        assert peers[rank - 2].id == ctx.connect(ctx.address).id
        store.set("address", ctx.address)
        dist.barrier()
        assert not group.get_group_store().check([f"peerlane/1/context/{rank - 2}"])


def test_one_ranks_bad_option_fails_all(rank):
    error, message = (ValueError, "threads") if rank == 2 else (peerlane.Error, "rank 2 could not .* threads")
    with pytest.raises(error, match=message):
        connect(timeout=PATIENCE, threads=0 if rank == 2 else 2)


def test_absent_ranks_are_named_and_the_call_can_be_repeated(rank):
    group = dist.new_group([0, 1, 3])
    if rank == 1:
        with pytest.raises(peerlane.Timeout, match=r"ranks \[0, 2\] have not called"):
            connect(group, timeout=0.05)
    dist.barrier()
    if rank != 2:
        ctx, peers = connect(group, PATIENCE)
        with ctx:
            assert len({peer.id for peer in peers}) == 3
            dist.barrier(group)


def test_every_layout_goes_into_every_other(world, line, square):
    layouts = [(line, [Shard(0)]), (line, [Shard(1)]), (line, [Replicate()])]
    layouts += [
        (square, [first, second]) for first in (Replicate(), Shard(0)) for second in (Shard(0), Shard(1))
    ]
    layouts += [(square, [_StridedShard(0, split_factor=2), second]) for second in (Shard(0), Replicate())]
    layouts += [(DeviceMesh("cpu", [1, 2]), [Shard(1)])]
    shapes = [(8, 4), (13, 6), (2, 1), (0, 3)]
    wholes = {shape: torch.arange(1.0, shape[0] * shape[1] + 1).view(shape) for shape in shapes}
    cases = {f"{shape} {n}": (wholes[shape], layout) for shape in shapes for n, layout in enumerate(layouts)}
    weights = published(world, {key: spread(whole, *layout) for key, (whole, layout) in cases.items()})

    for layout in layouts:
        target = {key: spread(torch.zeros_like(whole), *layout) for key, (whole, _) in cases.items()}
        transfer = pull(world[0], target, weights)
        transfer.wait(PATIENCE)
        assert transfer.nbytes == sum(tensor.to_local().nbytes for tensor in target.values())
        for key, (whole, _) in cases.items():
            assert torch.equal(target[key].to_local(), spread(whole, *layout).to_local()), (key, layout)


def test_a_plan_follows_fsdp_over_tensor_parallelism_step_by_step(world, line, square):
    trainer = parallelize_module(
        make_model(0), square["tp"], {"0": ColwiseParallel(), "1": RowwiseParallel()}
    )
    fully_shard(trainer, mesh=square["dp"])
    engine = parallelize_module(make_model(1), line, {"0": ColwiseParallel(), "1": RowwiseParallel()})
    optimizer = torch.optim.SGD(trainer.parameters(), lr=0.1)
    inputs = torch.linspace(-1, 1, 20).view(4, 5)
    update = plan_pull(world[0], engine.state_dict(), published(world, trainer.state_dict()))

    for _ in range(2):
        trainer(inputs)[:, 0].sum().backward()
        optimizer.step()
        expected = trainer(inputs).detach()
        assert not torch.allclose(engine(inputs), expected, atol=1e-4)
        dist.barrier()
        update.start().wait(PATIENCE)
        dist.barrier()
        assert torch.allclose(engine(inputs), expected, atol=1e-5)


def test_a_fused_weight_is_cut_anew_for_another_size(world, square, rank):
    q, k, v = torch.arange(48.0).view(16, 3).split([8, 4, 4])
    halves = torch.cat([part.chunk(2)[half] for half in range(2) for part in (q, k, v)])
    weights = published(world, {"qkv": spread(halves, square, [Replicate(), Shard(0)])})

    parts = weights["qkv"].chunk(2)[rank // 2].split([4, 2, 2])
    quarter = torch.zeros(4, 3)
    pull(world[0], {"qkv": quarter}, {"qkv": cat([part.chunk(2)[rank % 2] for part in parts])}).wait(PATIENCE)
    assert torch.equal(quarter, torch.cat([part.chunk(4)[rank] for part in (q, k, v)]))


def test_a_forgotten_rank_is_noticed_before_any_byte_moves(world, line):
    ctx, peers = world
    publish(ctx, {"w": spread(torch.ones(8, 2), line, [Shard(0)])}, name="weights")
    weights = assemble(peer.open("weights", PATIENCE) for peer in peers[:2] + peers[3:])
    target = torch.zeros(8, 2)
    with pytest.raises(ValueError, match=r"no share holds \[4:6, 0:2\] of 'w'"):
        pull(ctx, {"w": target}, weights)
    assert not target.any()


def test_tensors_that_are_no_plain_shards_are_refused(ctx, line):
    with pytest.raises(ValueError, match=r"'sum': under the placement Partial"):
        publish(ctx, {"sum": DTensor.from_local(torch.ones(2), line, [Partial()])})
    ragged = DTensor.from_local(torch.ones(3), line, [Shard(0)], shape=(8,), stride=(1,))
    with pytest.raises(ValueError, match=r"local shape is \[3\], but its placements imply \[2\]"):
        publish(ctx, {"ragged": ragged})
