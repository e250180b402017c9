"""`nixl_agent`: one peerlane context behind NIXL's calls."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import peerlane
from peerlane.compat.nixl import _notices
from peerlane.compat.nixl._config import BACKEND, nixl_agent_config
from peerlane.compat.nixl._descriptors import (
    MEMORY_TYPES,
    Integers,
    from_array,
    log,
    nixl_mem_t,
    nixlRegDList,
    nixlXferDList,
    required,
    to_ids,
    to_list,
)
from peerlane.compat.nixl._errors import (
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotFoundError,
    nixlRemoteDisconnectError,
    translated,
)
from peerlane.compat.nixl._handles import (
    RemoteList,
    Request,
    nixl_prepped_dlist_handle,
    nixl_xfer_handle,
    nixlXferTelemetry,
)
from peerlane.compat.nixl._memory import Directory, Registry
from peerlane.compat.nixl._pairing import Planner
from peerlane.compat.nixl._prepared import Prepared, as_joined_rows, as_rows, check_not_empty
from peerlane.compat.nixl._remotes import Metadata, Remote, Remotes
from peerlane.compat.nixl._tiles import Picks

WRITES = {"READ": False, "WRITE": True}
Name = str | bytes


class nixl_agent:
    """Any thread may call it. `options` are those of `peerlane.Context`, but `listen` defaults to "auto"."""

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
        *,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        config = nixl_conf or nixl_agent_config()
        defaults: dict[str, Any] = {"listen": os.environ.get("PEERLANE_LISTEN") or "auto"}
        self.name = agent_name
        self.context = peerlane.Context(**(defaults | dict(options or {})))
        self.backends: dict[str, peerlane.Context] = {}
        self._has_telemetry = config.capture_telemetry
        self._mailbox = _notices.Mailbox(self.context, agent_name)
        self._registry = Registry(self.context)
        self._remotes = Remotes(self.context, agent_name)
        for backend in config.backends:
            if backend == BACKEND:
                self.create_backend(backend)
            else:
                log.warning("the back end %r is left out: peerlane stands in for %r only", backend, BACKEND)

    def create_backend(self, backend: str, initParams: Mapping[str, str] | None = None) -> None:
        """The parameters are UCX's, and have no meaning here."""
        if backend != BACKEND:
            raise nixlNotFoundError(f"peerlane stands in for the back end {BACKEND!r}, not {backend!r}")
        if self.backends:
            raise nixlInvalidParamError(f"the back end {backend!r} exists already")
        self.backends[backend] = self.context

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList | None:
        return to_list(nixlRegDList, descs, mem_type)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList | None:
        return to_list(nixlXferDList, descs, mem_type)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixlRegDList:
        """The caller keeps the memory alive. One copy can span the layers that one call registers."""
        descs = required(nixlRegDList, self.get_reg_descs(reg_list, mem_type))
        self._check_backends(backends)
        if not self.backends:
            raise nixlNotFoundError("the agent has no back end")
        self._registry.add(descs)
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Sequence[str] = ()) -> None:
        """Blocks until no peer touches the memory."""
        self._check_backends(backends)
        self._registry.remove(required(nixlRegDList, dereg_list))

    def get_agent_metadata(self) -> bytes:
        """A secret: its holder may read and write all the memory that is registered now."""
        if not self.backends:
            raise nixlInvalidParamError("the agent has no back end")
        banks = {bank.token: bank.ranges for bank in self._registry.directory.banks}
        return Metadata(self.name, self.context.address, banks).encode()

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """Blocks until connected. Gives the agent's name, as bytes like NIXL."""
        return self._remotes.add(metadata).encode()

    def remove_remote_agent(self, agent: Name) -> None:
        self._remotes.remove(agent)

    def check_remote_metadata(self, agent: Name, descs: nixlXferDList | None = None) -> bool:
        """False also once the agent is lost, since its metadata must then be loaded again."""
        try:
            remote = self._remotes[agent]
            if descs is not None:
                self._directory_of(remote).locate(descs.memory, *descs.table.T)
        except nixlNotFoundError:
            return False
        return remote.peer.connected

    def prep_xfer_dlist(
        self, agent_name: Name, xfer_list: Any, mem_type: str | None = None, backends: Sequence[str] = ()
    ) -> nixl_prepped_dlist_handle:
        """Takes what `get_xfer_descs` does, or an array of (address, length, device, stride, count)."""
        self._check_backends(backends)
        remote = None if agent_name in ("NIXL_INIT_AGENT", "") else self._remotes[agent_name]
        if isinstance(xfer_list, np.ndarray) and xfer_list.shape[1:] == (5,):
            if mem_type is None:
                raise ValueError("strided descriptors need a memory type")
            memory, rows = MEMORY_TYPES[mem_type], from_array(xfer_list)
            check_not_empty(rows)
        else:
            descs = required(nixlXferDList, self.get_xfer_descs(xfer_list, mem_type))
            memory, rows = descs.memory, as_joined_rows(descs, self._directory_of(remote))
        return self._prepare(remote, memory, rows)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Sequence[int] | Integers,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Sequence[int] | Integers,
        notif_msg: bytes | str = b"",
        backends: Sequence[str] = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        if (writes := WRITES.get(operation)) is None:
            raise KeyError(f"an operation is 'READ' or 'WRITE', not {operation!r}")
        self._check_backends(backends)
        local = Picks(local_xfer_side.as_local(), to_ids(local_indices))
        remote, planner = remote_xfer_side.as_remote()
        remote.check_loaded()
        planned = planner.plan(writes, local, to_ids(remote_indices))
        return nixl_xfer_handle(Request(remote, planned, _notices.to_bytes(notif_msg), not skip_desc_merge))

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: Name,
        notif_msg: bytes | str = b"",
        backends: Sequence[str] = (),
    ) -> nixl_xfer_handle:
        def whole(descs: nixlXferDList, remote: Remote | None) -> tuple[nixl_prepped_dlist_handle, Integers]:
            rows = as_rows(required(nixlXferDList, descs))
            return self._prepare(remote, descs.memory, rows), np.arange(len(rows))

        local, far = whole(local_descs, None), whole(remote_descs, self._remotes[remote_agent])
        return self.make_prepped_xfer(operation, *local, *far, notif_msg, backends)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes | str = b"") -> str:
        """Gives "DONE" or "PROC". A message replaces the handle's, for later posts too."""
        if notif_msg:
            handle.request.notification = _notices.to_bytes(notif_msg)
        handle.post(self._mailbox)
        return handle.state()

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        return handle.state()

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        if not self._has_telemetry:
            raise nixlNoTelemetryError("the agent was not configured with capture_telemetry=True")
        return handle.telemetry()

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        handle.release()

    def send_notif(self, remote_agent_name: Name, notif_msg: bytes | str, backend: str | None = None) -> None:
        self._check_backends([backend] if backend else [])
        notices = self._mailbox.pack(_notices.to_bytes(notif_msg))
        remote = self._remotes[remote_agent_name]
        if not remote.peer.connected:
            raise nixlRemoteDisconnectError(f"the agent {remote.name!r} is lost")
        try:
            _notices.send(remote.peer, notices, after=[])
        except peerlane.Error as error:
            raise translated(error) from error

    def get_new_notifs(self, backends: Sequence[str] = ()) -> dict[str, list[bytes]]:
        self._check_backends(backends)
        return self._mailbox.collect()

    def _prepare(
        self, remote: Remote | None, memory: nixl_mem_t, rows: Integers
    ) -> nixl_prepped_dlist_handle:
        prepared = Prepared(self._directory_of(remote), memory, rows)
        content = RemoteList(remote, Planner(self.context, prepared)) if remote else prepared
        return nixl_prepped_dlist_handle(content)

    def _directory_of(self, remote: Remote | None) -> Directory:
        return self._registry.directory if remote is None or remote.name == self.name else remote.directory

    def _check_backends(self, backends: Sequence[str]) -> None:
        for backend in backends:
            if backend not in self.backends:
                raise KeyError(backend)
