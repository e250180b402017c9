"""`Tensor.to` and `Module.to`, by peerlane's routes."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

import torch

from peerlane import Context

Movable = TypeVar("Movable", torch.Tensor, torch.nn.Module)

_DEVICE_TYPES = ("cpu", "cuda")
# To or from the host there is no route to verify, and for fewer bytes the driver's own staging is faster.
_LEAST_STAGED = 4 << 20
# As one of these, any dtype can be copied, also one that peerlane has no name for.
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64, 16: torch.complex128}

_logger = logging.getLogger("peerlane")


def to(x: Movable, device: "torch.device | str | int", ctx: Context | None = None) -> Movable:
    """What `x.to(device)` gives, for a tensor or a module. Blocks until the bytes have landed.

    A module moves as one transfer, and stays as it was if that fails. `ctx` gives its routing and counts the
    transfer; the default is a context that lasts for the process.
    """
    if not isinstance(x, torch.Tensor | torch.nn.Module):
        raise TypeError(f"to moves a tensor or a module, not a {type(x).__name__}")
    device = torch.device(device)
    if device.type not in _DEVICE_TYPES:
        return x.to(device)
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _move_tensor(x, device, ctx) if isinstance(x, torch.Tensor) else _move_module(x, device, ctx)


def _move_tensor(tensor: torch.Tensor, device: torch.device, ctx: Context | None) -> torch.Tensor:
    if tensor.device == device:
        return tensor
    if not _is_plain(tensor):
        return _leave_to_pytorch(tensor, device)
    if ctx is None and tensor.nbytes < _LEAST_STAGED and (tensor.is_cpu or device.type == "cpu"):
        return tensor.to(device)
    return _Move.apply(tensor, device, ctx)


class _Move(torch.autograd.Function):  # type: ignore[misc]
    """Gradients flow back the same way."""

    @staticmethod
    def forward(node: Any, tensor: torch.Tensor, device: torch.device, ctx: Context | None) -> torch.Tensor:
        node.way_back = tensor.device, ctx
        return _copies_of([tensor], device, ctx)[id(tensor)]

    @staticmethod
    def backward(node: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return _move_tensor(gradient, *node.way_back), None, None


def _move_module(module: torch.nn.Module, device: torch.device, ctx: Context | None) -> torch.nn.Module:
    """Copies everything first, and only then lets the module take the copies."""
    parameters = list(module.parameters())
    in_place = parameters + [parameter.grad for parameter in parameters if parameter.grad is not None]
    buffers = [buffer for buffer in module.buffers() if not buffer.requires_grad]
    with torch.no_grad():
        originals = {id(tensor): tensor.data for tensor in in_place}
        copies = _copies_of([t for t in in_place + buffers if t.device != device], device, ctx)
    handed_out = []  # So that their ids stay theirs.

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        # An `_apply` of the module's own may bring tensors that are neither parameters nor buffers.
        result = copies[id(tensor)].data if id(tensor) in copies else _move_tensor(tensor, device, ctx)
        originals.setdefault(id(result), tensor)
        handed_out.append(result)
        return result

    try:
        module._apply(moved)
        if type(module).to is not torch.nn.Module.to:
            module.to(device)  # For whatever else it does.
    except BaseException:  # An RNN, for one, allocates again at this point.
        module._apply(lambda tensor: originals.get(id(tensor), tensor))
        raise
    finally:
        # A traceback would otherwise hold their memory while the caller handles the error.
        copies.clear()
        handed_out.clear()
    return module


def _copies_of(
    tensors: Sequence[torch.Tensor], device: torch.device, ctx: Context | None
) -> dict[int, torch.Tensor]:
    """A copy of each tensor, under the tensor's id. Allocates all of them before any byte moves."""
    copies: dict[int, torch.Tensor] = {}
    plain = {id(tensor): tensor for tensor in tensors if _is_plain(tensor)}
    try:
        for tensor in tensors:
            make = torch.empty_like if id(tensor) in plain else _leave_to_pytorch
            copies[id(tensor)] = make(tensor, device=device)
        if plain:
            _fill(copies, plain, ctx or _own_context(os.getpid()))
    except BaseException:
        copies.clear()
        raise
    return copies


def _fill(copies: dict[int, torch.Tensor], sources: dict[int, torch.Tensor], ctx: Context) -> None:
    # Closing the regions lets go of the sources now, so that the caller can reuse their memory.
    with ExitStack() as stack:
        dst = [stack.enter_context(ctx.register_memory(_bits(copies[key]))) for key in sources]
        src = [stack.enter_context(ctx.register_memory(_bits(source))) for source in sources.values()]
        transfer = ctx.copy(dst, src)
        stack.callback(transfer.cancel)
        transfer.wait()


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().view(_BITS[tensor.element_size()])


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory is all that there is to it."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.device.type in _DEVICE_TYPES
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg())
    )


def _leave_to_pytorch(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    _logger.info(
        "PyTorch itself moves a %s to %s, since it is no plain tensor", type(tensor).__name__, device
    )
    return tensor.to(device)


@cache
def _own_context(pid: int) -> Context:
    """One for each process, since a forked child cannot use its parent's."""
    return Context(listen="local", advertise="")
