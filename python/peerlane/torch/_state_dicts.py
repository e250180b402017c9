"""Publishes sharded state dicts, and pulls them into tensors that are sharded otherwise."""

import json
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from peerlane import Bundle, Context, Plan, Timeout, Transfer, View
from peerlane._frameworks import dtype_name
from peerlane.torch._boxes import Box, Piece, around, box_at, intersection, is_empty, spelled
from peerlane.torch._far_tensor import FarTensor
from peerlane.torch._placements import local_pieces, local_tensor

StateDict = Mapping[str, torch.Tensor]

_MOST_NAMES_SHOWN = 5


def publish(ctx: Context, state_dict: StateDict, name: str | None = None, ttl: float | None = None) -> str:
    """Shares this rank's part of each tensor or DTensor, in place and read-only, and returns the token.

    Readers see the memory as it is when they pull. `ctx.revoke` ends the share.
    """
    # Each entry's name says where it belongs, so the share needs no manifest beside it.
    entries = {
        json.dumps([key, list(state_dict[key].shape), [axis.start for axis in box]]): view
        for key, pieces in _register(ctx, state_dict).items()
        for box, view in pieces
    }
    return ctx.register_memory(entries).share(name=name, ttl=ttl)


def assemble(shares: Iterable[Bundle]) -> dict[str, FarTensor]:
    """The whole state dict, from the opened shares of the ranks that published it.

    Whatever several of them hold is read from the first.
    """
    if isinstance(shares, Bundle):
        raise TypeError("assemble takes a list of shares, even of one: write assemble([share])")
    tensors: dict[str, FarTensor] = {}
    for share in shares:
        if not isinstance(share, Bundle):
            raise TypeError(
                f"assemble takes a list of what ctx.open or peer.open returns, not of {type(share).__name__}"
            )
        for entry, view in share.items():
            key, shape, start = _parse(entry)
            published = FarTensor(shape, view.dtype, [])
            tensor = tensors.setdefault(key, published)
            if (tensor.shape, tensor.dtype) != (published.shape, published.dtype):
                raise ValueError(f"{key!r} was published both as {tensor} and as {published}")
            tensor._pieces.append(Piece(box_at(start, view.shape), view))
    return tensors


def plan_pull(ctx: Context, state_dict: StateDict, source: Mapping[str, FarTensor]) -> Plan:
    """Checks and prepares one copy that fills each tensor or DTensor in place, from its namesake in `source`.

    Of tied tensors, one name is enough. What only `source` has is left alone.
    """
    if isinstance(source, Bundle):
        raise TypeError("the source is an opened share; pass a list of those through assemble() first")
    destinations = _register(ctx, state_dict)
    _check_all_have_sources(state_dict, source)
    parts: dict[str, dict[Box, tuple[View, View]]] = {}
    for key, pieces in destinations.items():
        if key in source:
            _check_alike(key, state_dict[key], source[key])
            parts[key] = {
                box: (piece.view_of(box), holder.view_of(box))
                for piece in pieces
                for box, holder in _cover(key, piece.box, source[key]._pieces)
            }

    # A plan lets the last of tied names win, but only if they are cut alike. The others are left out here.
    last = {_memory_of(state_dict[key]): boxes for key, boxes in parts.items()}
    dst: dict[str, View] = {}
    src: dict[str, View] = {}
    for key, boxes in parts.items():
        if boxes.keys() == last[_memory_of(state_dict[key])].keys():
            for box, views in boxes.items():
                part = key + spelled(box)
                dst[part], src[part] = views
    return ctx.plan(dst, src)


def pull(ctx: Context, state_dict: StateDict, source: Mapping[str, FarTensor], **options: Any) -> Transfer:
    """Starts the copy of `plan_pull`, with the options of `Plan.start`."""
    return plan_pull(ctx, state_dict, source).start(**options)


def progress(transfer: Transfer, interval: float = 0.1) -> Iterator[int]:
    """Waits like `transfer.wait`, and yields the bytes that have landed: at each interval, and at the end."""
    while not transfer.done():
        yield transfer.nbytes_done
        with suppress(Timeout):
            transfer.wait(interval)
    transfer.wait()
    yield transfer.nbytes


def _register(ctx: Context, state_dict: StateDict) -> dict[str, list[Piece]]:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"expected a mapping such as model.state_dict(), not {type(state_dict).__name__}")
    pieces = {}
    for key, tensor in state_dict.items():
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"{key!r} is a {type(tensor).__name__}, not a tensor: leave it out")
        try:
            pieces[key] = local_pieces(ctx, tensor)
        except ValueError as error:
            raise ValueError(f"{key!r}: {error}") from None
    return pieces


def _parse(entry: str) -> tuple[str, tuple[int, ...], list[int]]:
    try:
        key, shape, start = json.loads(entry)
        return key, tuple(shape), start
    except (TypeError, ValueError):
        raise ValueError(f"the share with the entry {entry!r} was not made by publish()") from None


def _memory_of(tensor: torch.Tensor) -> Hashable:
    """Equal for tied tensors."""
    local = local_tensor(tensor)
    return local.device, local.data_ptr(), local.dtype, local.shape, local.stride()


def _check_all_have_sources(state_dict: StateDict, source: Mapping[str, FarTensor]) -> None:
    filled = {_memory_of(tensor) for key, tensor in state_dict.items() if key in source}
    if missing := [key for key, tensor in state_dict.items() if _memory_of(tensor) not in filled]:
        shown = ", ".join(map(repr, missing[:_MOST_NAMES_SHOWN]))
        more = f" and {len(missing) - _MOST_NAMES_SHOWN} more" if missing[_MOST_NAMES_SHOWN:] else ""
        raise ValueError(f"the source lacks {shown}{more}")


def _check_alike(key: str, near: torch.Tensor, far: FarTensor) -> None:
    if not isinstance(far, FarTensor):
        raise TypeError(f"the source of {key!r} is a {type(far).__name__}, not a far tensor from assemble()")
    if tuple(near.shape) != far.shape:
        raise ValueError(f"{key!r} has shape {list(near.shape)}, but its source has {list(far.shape)}")
    if dtype_name(near.dtype) != far.dtype:
        raise ValueError(
            f"{key!r} has dtype {dtype_name(near.dtype)}, but its source has {far.dtype}; "
            "a copy never converts, so publish converted tensors"
        )


def _cover(key: str, wanted: Box, pieces: list[Piece]) -> Iterator[tuple[Box, Piece]]:
    """Cuts `wanted` into boxes that each lie within one of the pieces."""
    gaps = [] if is_empty(wanted) else [wanted]
    for piece in pieces:
        left: list[Box] = []
        for gap in gaps:
            if is_empty(held := intersection(gap, piece.box)):
                left.append(gap)
            else:
                yield held, piece
                left += around(held, gap)
        gaps = left
    if gaps:
        raise ValueError(f"no share holds {spelled(gaps[0])} of {key!r}: assemble those of all the ranks")
