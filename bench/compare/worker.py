"""One of the two processes. It keeps its tensors while contenders come and go."""

import ctypes
import gc
import os
import signal
import time
import traceback
from contextlib import ExitStack
from multiprocessing.connection import Connection
from pathlib import Path
from unittest import mock

import torch

from compare.case import Case, Request
from compare.contender import Contender, Variant
from compare.contenders.ceilings import Ceiling
from compare.ledger import Ledger
from compare.side import Side
from workloads import synchronize

Span = tuple[float, float]  # On a clock that both processes share.


class Worker:
    """Each method is a step that the supervisor asks of both sides at once."""

    contender: Contender

    def __init__(self, side: Side) -> None:
        self.side = side
        self.ledger: Ledger | None = None
        self.session = ExitStack()

    def allocate(self) -> None:
        pool = self.side.pool
        if pool.is_source:
            self.side.tensors = pool.tensors()
        else:
            self.side.tensors = [
                torch.zeros(shape, dtype=torch.bfloat16, device=pool.device) for shape in pool.shapes()
            ]
            self.ledger = Ledger(pool, self.side.tensors)
        synchronize(pool.device)

    def connect(self, contender: type[Contender], case: Case, variant: Variant) -> None:
        self.session.enter_context(mock.patch.dict(os.environ, variant.environment))
        self.contender = contender(self.side, case, variant)
        self.session.enter_context(self.contender.teardown)
        self.contender.connect()

    def transfer(self, request: Request) -> Span | None:
        side, contender = self.side, self.contender
        if self.ledger and not isinstance(contender, Ceiling):
            self.ledger.note(request)
        if not contender.calls:
            side.exchange()
            with contender.serving():
                side.meet()
                side.exchange()
            return None

        move = contender.prepare(request)
        synchronize(side.pool.device)
        side.exchange()
        side.meet()
        start = time.monotonic()
        move()
        end = time.monotonic()
        with contender.serving():
            side.exchange()
        return start, end

    def verify(self) -> bool:
        if not self.ledger:
            return True
        is_right = self.contender.settle() if isinstance(self.contender, Ceiling) else self.ledger.settle()
        synchronize(self.side.pool.device)
        return is_right

    def transport(self) -> str:
        return self.contender.transport

    def disconnect(self) -> None:
        # Some peers stop their threads only once their objects are gone.
        self.session.close()
        del self.contender
        gc.collect()


def die_with_parent() -> None:
    set_parent_death_signal = 1
    ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGKILL)


def work(side: Side, supervisor: Connection, log: Path) -> None:
    """Answers each step with its result, or with the exception as text."""
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with log.open("ab") as file:
        for standard_stream in (1, 2):
            os.dup2(file.fileno(), standard_stream)
    # A collection would land in somebody's time, and need not look at what PyTorch has imported.
    gc.disable()
    gc.freeze()

    worker = Worker(side)
    while True:
        step, arguments = supervisor.recv()
        try:
            supervisor.send((step(worker, *arguments), None))
        except Exception as error:
            traceback.print_exc()
            supervisor.send((None, f"{type(error).__name__}: {error}"))
