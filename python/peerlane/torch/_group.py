"""Connects the ranks of a process group. It uses the group's store, and no collective."""

import json
import os
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch.distributed as dist

from peerlane import Context, Error, Peer, Timeout


def connect(
    group: "dist.ProcessGroup | None" = None, timeout: float | None = None, **options: Any
) -> tuple[Context, list[Peer]]:
    """A new context, and a peer for each rank of `group`, this one included. All its ranks must call this.

    `timeout` defaults to the store's. The options are those of `Context`. Unless they or the environment
    say where to listen, that is "local" if all the ranks are on one machine, and otherwise "auto".
    """
    meeting = _Meeting(group, timeout)
    machines = meeting.exchange("machine", _machine())
    meeting.count()
    if len(set(machines)) > 1:
        options["listen"] = options.get("listen") or os.environ.get("PEERLANE_LISTEN") or "auto"

    with ExitStack() as on_failure:
        try:
            ctx = on_failure.enter_context(Context(**options))
            itself = ctx.connect(ctx.address)
        except Exception as error:
            meeting.post("context", {"error": str(error)})
            raise
        contexts = meeting.exchange("context", {"address": ctx.address, "id": itself.id})
        for rank, context in enumerate(contexts):
            if "error" in context:
                raise Error(f"rank {rank} could not make its context: {context['error']}")
        peers = _join(ctx, contexts, meeting)
        # Every rank has read the addresses, which are secrets, by the time that it has called rank 0.
        if meeting.rank == 0:
            meeting.erase("machine", "context")
        on_failure.pop_all()
    return ctx, peers


class _Meeting:
    """The keys and the deadline of one call to `connect`."""

    def __init__(self, group: "dist.ProcessGroup | None", timeout: float | None) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise ValueError("there is no process group: call torch.distributed.init_process_group first")
        self.rank: int = dist.get_rank(group)
        if self.rank < 0:
            raise ValueError(f"rank {dist.get_rank()} is not in this group, and only its members connect")
        self._size: int = dist.get_world_size(group)
        self._store = (dist.group.WORLD if group is None else group).get_group_store()
        self._call: int = self._store.add(f"peerlane/calls/{self.rank}", 0) + 1
        patience = self._store.timeout.total_seconds() if timeout is None else timeout
        self._deadline: float = time.monotonic() + patience

    def count(self) -> None:
        """Only a call that all the ranks have come to counts, so that one which timed out can be repeated."""
        self._store.add(f"peerlane/calls/{self.rank}", 1)

    def time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.001)  # To a store, zero means no limit.

    def post(self, topic: str, value: object) -> None:
        self._store.set(self._keys(topic)[self.rank], json.dumps(value))

    def exchange(self, topic: str, value: object) -> list[Any]:
        """Posts this rank's value, and returns every rank's."""
        self.post(topic, value)
        keys = self._keys(topic)
        try:
            self._store.wait(keys, timedelta(seconds=self.time_left()))
        except RuntimeError as error:
            if absent := [rank for rank, key in enumerate(keys) if not self._store.check([key])]:
                raise Timeout(f"the ranks {absent} have not called connect in time") from error
        return [json.loads(posted) for posted in self._store.multi_get(keys)]

    def erase(self, *topics: str) -> None:
        for topic in topics:
            for key in self._keys(topic):
                self._store.delete_key(key)

    def _keys(self, topic: str) -> list[str]:
        return [f"peerlane/{self._call}/{topic}/{rank}" for rank in range(self._size)]


def _machine() -> str:
    """Equal for processes that reach each other's Unix sockets."""
    return Path("/proc/sys/kernel/random/boot_id").read_text() + os.readlink("/proc/self/ns/net")


def _join(ctx: Context, contexts: list[dict[str, str]], meeting: _Meeting) -> list[Peer]:
    """Makes one connection for each pair of ranks, from the higher to the lower."""
    ids = [context["id"] for context in contexts]
    peers: dict[str, Peer] = {}
    try:
        for context in contexts[: meeting.rank]:
            peers[context["id"]] = ctx.connect(context["address"], timeout=meeting.time_left())
        while len(peers) < len(ids):
            peer = ctx.accept(meeting.time_left())
            peers[peer.id] = peer
    except Timeout as error:
        absent = [rank for rank, peer_id in enumerate(ids) if peer_id not in peers and rank != meeting.rank]
        raise Timeout(f"rank {meeting.rank} has no connection to the ranks {absent} in time") from error
    return [peers[peer_id] for peer_id in ids]
