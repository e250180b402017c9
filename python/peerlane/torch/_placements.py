"""Which parts of a tensor this process holds: all of a plain one, and its own shards of a DTensor."""

from functools import reduce
from itertools import accumulate, product
from operator import mul
from typing import Any, NamedTuple

import torch

from peerlane import Context
from peerlane.torch._boxes import Piece, chunk

Runs = list[range]  # The indices of one axis that a process holds, in the order of its memory.


class Cut(NamedTuple):
    """Leaves a rank its share of each group. FSDP on top of tensor parallelism has several groups."""

    groups: int
    ranks: int
    rank: int


def local_tensor(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_local() if _is_distributed(tensor) else tensor


def local_pieces(ctx: Context, tensor: torch.Tensor) -> list[Piece]:
    """Registers this process's part of the tensor. Several pieces come of a strided shard."""
    local = local_tensor(tensor)
    axes = [[range(length)] for length in tensor.shape]
    if _is_distributed(tensor):
        if tensor.device_mesh.get_coordinate() is None:
            return []
        axes = _axes_held(tensor, local)
        if local.numel() == 0:
            local = local.reshape(_shape(axes))
    region = ctx.register_memory(local)
    places = product(*map(_places_in_memory, axes))
    return [Piece(box, region[place]) for box, place in zip(product(*axes), places, strict=True)]


def _is_distributed(tensor: torch.Tensor) -> bool:
    return hasattr(tensor, "device_mesh")  # Importing DTensor is slow, and some builds lack it.


def _axes_held(tensor: torch.Tensor, local: torch.Tensor) -> list[Runs]:
    """FSDP and `distribute_tensor` deal an uneven strided shard differently. The local shape tells which."""
    by_axis = list(zip(tensor.shape, _cuts_by_axis(tensor), strict=True))
    listed = [_after(cuts, length) for length, cuts in by_axis]
    nested = [_after(_as_fsdp_cuts(cuts), length) for length, cuts in by_axis]
    fitting = [axes for axes in (listed, nested) if _fits(axes, local)]
    if not fitting:
        raise ValueError(f"its local shape is {list(local.shape)}, but its placements imply {_shape(listed)}")
    if local.numel() and fitting[0] != fitting[-1]:
        raise ValueError(
            f"PyTorch has two layouts for {tensor.placements} at the shape {list(tensor.shape)}: "
            "pad it so that the ranks divide it"
        )
    return fitting[0]


def _cuts_by_axis(tensor: torch.Tensor) -> list[list[Cut]]:
    mesh = tensor.device_mesh
    cuts: list[list[Cut]] = [[] for _ in tensor.shape]
    for placement, ranks, rank in zip(tensor.placements, mesh.shape, mesh.get_coordinate(), strict=True):
        if not placement.is_replicate():
            _check_is_shard(placement)
            cuts[placement.dim].append(Cut(getattr(placement, "split_factor", 1), ranks, rank))
    return cuts


def _check_is_shard(placement: Any) -> None:
    if not (placement.is_shard() or hasattr(placement, "split_factor")):
        raise ValueError(
            f"under the placement {placement!r} no rank holds a plain part of it: "
            "redistribute it to Shard or Replicate"
        )


def _as_fsdp_cuts(cuts: list[Cut]) -> list[Cut]:
    """FSDP's groups are the shards of later cuts. It makes those first, and then cuts its own one plainly."""
    ordered: list[Cut] = []
    for cut in reversed(cuts):
        shards = list(accumulate((each.ranks for each in ordered), mul, initial=1))
        if cut.groups not in shards:
            return cuts
        ordered.insert(shards.index(cut.groups), cut._replace(groups=1))
    return ordered


def _after(cuts: list[Cut], length: int) -> Runs:
    return reduce(_shard, cuts, [range(length)])


def _shard(runs: Runs, cut: Cut) -> Runs:
    positions = range(sum(map(len, runs)))
    kept = []
    for group in range(cut.groups):
        share = chunk(chunk(positions, cut.groups, group), cut.ranks, cut.rank)
        for run, place in zip(runs, _places_in_memory(runs), strict=True):
            kept.append(run[max(share.start - place.start, 0) : max(share.stop - place.start, 0)])
    return _joined(kept) or [range(0)]


def _joined(runs: Runs) -> Runs:
    """As few as hold the same, so that equal layouts compare equal."""
    joined: Runs = []
    for run in filter(None, runs):
        start = joined.pop().start if joined and joined[-1].stop == run.start else run.start
        joined.append(range(start, run.stop))
    return joined


def _shape(axes: list[Runs]) -> list[int]:
    return [sum(map(len, runs)) for runs in axes]


def _fits(axes: list[Runs], local: torch.Tensor) -> bool:
    return _shape(axes) == list(local.shape) or (0 in _shape(axes) and local.numel() == 0)


def _places_in_memory(runs: Runs) -> list[slice]:
    ends = accumulate(map(len, runs))
    return [slice(end - len(run), end) for run, end in zip(runs, ends, strict=True)]
