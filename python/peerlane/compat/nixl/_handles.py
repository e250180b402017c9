"""The handles that an agent gives out: for a prepared list, and for a transfer."""

from dataclasses import dataclass
from time import monotonic_ns
from typing import NamedTuple

import peerlane
from peerlane.compat.nixl import _notices
from peerlane.compat.nixl._errors import (
    nixlInvalidParamError,
    nixlNotPostedError,
    nixlRepostActiveError,
    translated,
)
from peerlane.compat.nixl._pairing import Planned, Planner
from peerlane.compat.nixl._prepared import Prepared
from peerlane.compat.nixl._remotes import Remote


class RemoteList(NamedTuple):
    remote: Remote
    planner: Planner


class nixl_prepped_dlist_handle:
    def __init__(self, content: Prepared | RemoteList) -> None:
        self._content: Prepared | RemoteList | None = content

    def as_local(self) -> Prepared:
        if not isinstance(self._content, Prepared):
            raise nixlInvalidParamError("the local list is released, or was not prepared for NIXL_INIT_AGENT")
        return self._content

    def as_remote(self) -> RemoteList:
        if not isinstance(self._content, RemoteList):
            raise nixlInvalidParamError(
                "the remote list is released, or was not prepared for an agent's name"
            )
        return self._content

    def release(self) -> None:
        self._content = None


@dataclass(frozen=True)
class nixlXferTelemetry:
    """Times are in microseconds. A transfer lasts until it is seen to be done."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int


@dataclass
class Request:
    """What a transfer is to do, each time it is posted."""

    remote: Remote
    planned: Planned
    notification: bytes
    merges: bool


class nixl_xfer_handle:
    def __init__(self, request: Request) -> None:
        self._request: Request | None = request
        self._transfers: list[peerlane.Transfer] = []
        self._error: Exception | None = None
        self._started = self._posted = self._finished = 0

    @property
    def request(self) -> Request:
        if self._request is None:
            raise nixlInvalidParamError("the transfer handle has been released")
        return self._request

    @property
    def routes(self) -> list[peerlane.Route]:
        """The path of each copy that the transfer consists of. NIXL has no such thing."""
        return [plan.route for plan in self.request.planned.plans]

    def post(self, mailbox: _notices.Mailbox) -> None:
        request = self.request
        request.remote.check_loaded()
        if self._is_running():
            raise nixlRepostActiveError("the transfer is still in progress")
        self._started, self._finished = _now(), 0
        self._transfers, self._error = [], None
        notices = mailbox.pack(request.notification) if request.notification else []
        attached = notices.pop() if len(notices) == len(request.planned.plans) == 1 else None
        try:
            # As in NIXL, it follows no stream: the caller has seen to it that the blocks are ready.
            for plan in request.planned.plans:
                self._transfers.append(plan.start(attached, after=()))
            self._transfers += _notices.send(request.remote.peer, notices, after=self._transfers)
        except peerlane.Error as error:
            self._error = error
        self._posted = _now()

    def state(self) -> str:
        """A failure is raised only once nothing touches the memory any more."""
        self._check_posted()
        if self._is_running():
            return "PROC"
        self._finished = self._finished or _now()
        for error in [*[transfer.error for transfer in self._transfers], self._error]:
            if error:
                raise translated(error) from error
        return "DONE"

    def telemetry(self) -> nixlXferTelemetry:
        self._check_posted()
        request = self.request
        return nixlXferTelemetry(
            startTime=self._started,
            postDuration=self._posted - self._started,
            xferDuration=max(self._finished - self._started, 0),
            totalBytes=request.planned.nbytes,
            descCount=request.planned.count_merged() if request.merges else request.planned.descriptors,
        )

    def release(self) -> None:
        """Cancels what is still running, and blocks until that has let go of the memory."""
        for transfer in reversed(self._transfers):
            transfer.cancel()
        self._request, self._transfers = None, []

    def _is_running(self) -> bool:
        return not all(map(peerlane.Transfer.done, self._transfers))

    def _check_posted(self) -> None:
        if self.request and not self._started:
            raise nixlNotPostedError("the handle has not been passed to transfer()")


def _now() -> int:
    return monotonic_ns() // 1000
