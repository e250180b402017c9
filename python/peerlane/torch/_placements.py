"""Which parts of a tensor this process holds: all of a plain one, and its own shards of a DTensor."""

from itertools import accumulate, product
from typing import Any

import torch

from peerlane import Context
from peerlane.torch._boxes import Piece, chunk

Runs = list[range]  # The indices of one axis that a process holds, in the order of its memory.


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_local() if _is_distributed(tensor) else tensor


def local_pieces(ctx: Context, tensor: torch.Tensor) -> list[Piece]:
    """Registers this process's part of the tensor. Several pieces come of a strided shard."""
    axes = [[range(length)] for length in tensor.shape]
    if _is_distributed(tensor):
        mesh = tensor.device_mesh
        if (coordinate := mesh.get_coordinate()) is None:
            return []
        for placement, ranks, rank in zip(tensor.placements, mesh.shape, coordinate, strict=True):
            if not placement.is_replicate():
                _check_is_shard(placement)
                groups = getattr(placement, "split_factor", 1)
                axes[placement.dim] = _shard(axes[placement.dim], groups, ranks, rank)

    local, shape = local_tensor(tensor), [sum(map(len, runs)) for runs in axes]
    if 0 in shape and local.numel() == 0:
        local = local.reshape(shape)
    if list(local.shape) != shape:
        raise ValueError(f"its local shape is {list(local.shape)}, but its placements imply {shape}")
    region = ctx.register_memory(local)
    places = product(*map(_places_in_memory, axes))
    return [Piece(box, region[place]) for box, place in zip(product(*axes), places, strict=True)]


def _is_distributed(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # Importing DTensor is slow, and some builds lack it.


def _check_is_shard(placement: Any) -> None:
    if not (placement.is_shard() or hasattr(placement, "split_factor")):
        raise ValueError(
            f"under the placement {placement!r} no rank holds a plain part of it: "
            "redistribute it to Shard or Replicate"
        )


def _shard(runs: Runs, groups: int, ranks: int, rank: int) -> Runs:
    """A rank's share of each group. FSDP on top of tensor parallelism has several groups."""
    positions = range(sum(map(len, runs)))
    kept = []
    for group in range(groups):
        share = chunk(chunk(positions, groups, group), ranks, rank)
        for run, place in zip(runs, _places_in_memory(runs), strict=True):
            kept.append(run[max(share.start - place.start, 0) : max(share.stop - place.start, 0)])
    return [run for run in kept if run] or [range(0)]


def _places_in_memory(runs: Runs) -> list[slice]:
    ends = accumulate(map(len, runs))
    return [slice(end - len(run), end) for run, end in zip(runs, ends, strict=True)]
