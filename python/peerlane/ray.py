"""A tensor transport for Ray: the receiver reads the tensors straight from the actor that made them."""

import ipaddress
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import ray
import torch
from ray.experimental import (
    CommunicatorMetadata,
    TensorTransportManager,
    TensorTransportMetadata,
    register_tensor_transport,
)
from ray.experimental.rdt.tensor_transport_manager import FetchRequest

from peerlane import Cancelled, Context, Timeout, Transfer

__all__ = ["context", "register"]

_NAME = "PEERLANE"
_SLICE = 0.1  # Seconds for which a fetch blocks before it looks whether it has been aborted.

_lock = threading.Lock()
_context: Context | None = None


def register() -> None:
    """Makes `tensor_transport="peerlane"` known. Call it, once or more, before an actor class names it."""
    with suppress(ValueError):  # It is known already.
        register_tensor_transport(_NAME, ["cuda", "cpu"], _Transport, torch.Tensor)


def context() -> Context:
    """The context that the transport uses in this process, with its options from `PEERLANE_<OPTION>`."""
    global _context
    with _lock:
        if _context is None:
            listen = os.environ.get("PEERLANE_LISTEN") or ("local" if _is_alone() else "auto")
            _context = Context(listen=listen)
        return _context


def _is_alone() -> bool:
    try:
        return ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
    except ValueError:
        return False  # Ray also takes a host's name for its address.


@dataclass
class _Shared(TensorTransportMetadata):  # type: ignore[misc]
    """What Ray carries in place of an object's tensors."""

    devices: list[str] = field(default_factory=list)  # Types alone, since each actor numbers its own GPUs.
    token: str | None = field(default=None, repr=False)  # None if there are no tensors.


class _Fetch(FetchRequest):  # type: ignore[misc]
    """An object on its way here. Dropped, it is cancelled."""

    def __init__(self, obj_id: str, token: str | None, tensors: list[torch.Tensor]) -> None:
        super().__init__(obj_id, tensors)
        self._token = token
        self._transfer: Transfer | None = None

    def __del__(self) -> None:
        self.cancel()

    def start(self, timeout: float) -> Transfer | None:
        """None while the share does not open: it waits for the GPU work that makes the tensors."""
        if self._token and not self._transfer:
            with suppress(Timeout):
                far = context().open(self._token, timeout)
                self._transfer = context().copy(context().register_memory(_numbered(self.tensors)), far)
        return self._transfer

    def has_landed(self, timeout: float) -> bool:
        if transfer := self.start(timeout):
            with suppress(Timeout):
                transfer.wait(timeout)
            if transfer.done():
                transfer.wait()
                return True
        return not self._token

    def cancel(self) -> None:
        if self._transfer and not self._transfer.done():
            self._transfer.cancel()
        self._transfer = None


class _Transport(TensorTransportManager):  # type: ignore[misc]
    """Ray makes one of these in each process that sends, receives or directs a transfer."""

    def __init__(self) -> None:
        self._tokens: dict[str, str] = {}
        self._aborts: dict[str, threading.Event] = {}  # Of the objects that are being received.

    def tensor_transport_backend(self) -> str:
        return _NAME

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return True

    def actor_has_tensor_transport(self, actor: object) -> bool:
        return True

    def get_communicator_metadata(
        self, src_actor: object, dst_actor: object, backend: str | None = None
    ) -> CommunicatorMetadata:
        return CommunicatorMetadata()

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[torch.Tensor]) -> _Shared:
        # A task that is retried comes with the same object again.
        if rdt_object and obj_id not in self._tokens:
            values = [tensor.resolve_conj().resolve_neg() for tensor in rdt_object]
            self._tokens[obj_id] = context().register_memory(_numbered(values)).share()
        shared = _Shared([(tensor.shape, tensor.dtype) for tensor in rdt_object])
        shared.devices = [tensor.device.type for tensor in rdt_object]
        shared.tensor_device = "cuda" if "cuda" in shared.devices else "cpu"
        shared.token = self._tokens.get(obj_id)
        return shared

    def garbage_collect(self, obj_id: str, tensor_transport_meta: _Shared, tensors: object) -> None:
        if token := self._tokens.pop(obj_id, None):
            context().revoke(token)

    def fetch_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: _Shared,
        communicator_metadata: object,
        target_buffers: list[torch.Tensor] | None = None,
    ) -> _Fetch:
        shared = tensor_transport_metadata
        fetch = _Fetch(obj_id, shared.token, target_buffers or _allocate(shared))
        # If one object of a `ray.get` fails, Ray abandons the others without a word. So the caller's own
        # tensors are written only while Ray waits for them.
        if not target_buffers:
            fetch.start(_SLICE)
        return fetch

    def wait_fetch_complete(self, fetch_request: _Fetch, timeout: float = -1) -> Any:
        return _finish(fetch_request, timeout, threading.Event())

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: _Shared,
        communicator_metadata: object,
        target_buffers: list[torch.Tensor] | None = None,
    ) -> Any:
        aborted = self._aborts.setdefault(obj_id, threading.Event())
        try:
            fetch = self.fetch_multiple_tensors(obj_id, tensor_transport_metadata, None, target_buffers)
            return _finish(fetch, -1, aborted)
        finally:
            self._aborts.pop(obj_id, None)

    def send_multiple_tensors(self, *arguments: object) -> None:
        raise NotImplementedError("the receiver fetches the tensors itself")

    def abort_transport(self, obj_id: str, communicator_metadata: object) -> None:
        if aborted := self._aborts.get(obj_id):
            aborted.set()


def _numbered(tensors: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    return {str(number): tensor for number, tensor in enumerate(tensors)}


def _allocate(shared: _Shared) -> list[torch.Tensor]:
    if "cuda" in shared.devices and not torch.cuda.is_available():
        raise RuntimeError(
            "the object holds GPU tensors, and this process has no GPU: give it one, or call "
            "ray.experimental.set_target_device_for_ref(ref, 'cpu') before ray.get"
        )
    return [
        torch.empty(shape, dtype=dtype, device=device)
        for (shape, dtype), device in zip(shared.tensor_meta, shared.devices, strict=True)
    ]


def _finish(fetch: _Fetch, timeout: float, aborted: threading.Event) -> Any:
    """The tensors. However it ends, nothing writes to them afterwards. A negative timeout means none."""
    deadline = time.monotonic() + (timeout if timeout >= 0 else float("inf"))
    try:
        while not fetch.has_landed(min(_SLICE, max(deadline - time.monotonic(), 0))):
            if aborted.is_set():
                raise Cancelled(f"Ray has aborted the transfer of object {fetch.obj_id}")
            if time.monotonic() >= deadline:
                raise TimeoutError(f"object {fetch.obj_id} has not arrived within {timeout:g} s")
        return fetch.tensors
    finally:
        fetch.cancel()
