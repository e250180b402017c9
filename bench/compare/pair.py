"""The supervisor's hold on the two processes, which outlives their crashes and hangs."""

import multiprocessing
import re
import signal
import sys
import time
from collections.abc import Callable
from ctypes import c_int64
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, TypeVar

from compare.case import Case
from compare.contender import Contender, Variant
from compare.side import ROLES, Side
from compare.worker import Worker, work
from workloads import Pool

T = TypeVar("T")

ALLOCATION_PATIENCE = 600
LOG_LINES_SHOWN = 12


class Failure(Exception):
    """Why a variant has no figure: one line, without the folders of this machine."""

    def __init__(self, reason: str) -> None:
        super().__init__(re.sub(r"(?<![\w/])/(?:[^\s/]+/)+", "", reason.strip().splitlines()[0]))


class Crash(Failure):
    """An exception, or the death of a process."""


def describe_exit(process: BaseProcess) -> str:
    process.join()
    code = process.exitcode or 0
    return f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with status {code}"


class Pair:
    """A source and a destination, which start when they are needed."""

    def __init__(self, destination: Pool, folder: Path, patience: float) -> None:
        self.pools = (destination.other(), destination)
        self.folder, self.patience = folder, patience
        self.log = folder / "log"
        self.workers: dict[Connection, BaseProcess] = {}
        self.guests: dict[type[Contender], dict[str, str]] = {}  # With the variables that each saw first.

    def start(self) -> None:
        # Forking spares each restart the seconds that importing PyTorch takes.
        fork = multiprocessing.get_context("fork")
        arrivals = fork.RawArray(c_int64, 2)
        self.log.write_bytes(b"")
        for role, pool, other in zip(ROLES, self.pools, fork.Pipe(), strict=True):
            pipe, far_end = fork.Pipe()
            side = Side(pool, [], self.folder, other, arrivals)
            self.workers[pipe] = fork.Process(target=work, args=(side, far_end, self.log), name=role)
            self.workers[pipe].start()
            far_end.close()
        self.ask(Worker.allocate, patience=ALLOCATION_PATIENCE)

    def stop(self) -> None:
        for process in self.workers.values():
            process.kill()
        for pipe, process in self.workers.items():
            process.join()
            pipe.close()
        self.workers.clear()
        self.guests.clear()

    def connect(self, contender: type[Contender], case: Case, variant: Variant) -> None:
        first_seen = self.guests.get(contender, variant.environment)
        if contender.reads_environment_once and first_seen != variant.environment:
            self.stop()
        if not self.workers:
            self.start()
        self.guests.setdefault(contender, variant.environment)
        self.ask(Worker.connect, contender, case, variant)

    def ask(self, step: Callable[..., T], *arguments: object, patience: float | None = None) -> list[T]:
        """Has both sides take a step of `Worker`, and returns their results."""
        patience = patience or self.patience
        deadline = time.monotonic() + patience
        results: dict[Connection, Any] = {}
        try:
            for pipe in self.workers:
                pipe.send((step, arguments))
            while silent := [pipe for pipe in self.workers if pipe not in results]:
                if not (ready := wait(silent, deadline - time.monotonic())):
                    raise Failure(f"hung: '{step.__name__}' took more than {patience:g} s")
                pipe = next(pipe for pipe in silent if pipe in ready)
                results[pipe], error = pipe.recv()
                if error:
                    raise Crash(f"the {self.workers[pipe].name} raised {error}")
        except (EOFError, ConnectionError):
            process = self.workers[pipe]
            raise Crash(f"the {process.name} {describe_exit(process)}") from None
        return [results[pipe] for pipe in self.workers]

    def abandon(self, heading: str) -> None:
        """Ends processes that a failure has left in an unknown state, and shows their last words."""
        self.stop()
        last_words = self.log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]
        print(heading, *last_words, sep="\n  | ", file=sys.stderr)
