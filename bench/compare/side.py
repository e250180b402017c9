"""What a contender is given in each of the two processes."""

import os
from ctypes import Array, c_int64
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

import torch

from workloads import Pool

Role = Literal["source", "destination"]
ROLES: tuple[Role, Role] = ("source", "destination")


@dataclass
class Side:
    pool: Pool
    tensors: list[torch.Tensor]
    folder: Path  # For temporary files. Both sides have the same one.
    other: Connection
    arrivals: "Array[c_int64]"  # In shared memory: how often each side has called `meet`.

    @property
    def is_source(self) -> bool:
        return self.pool.is_source

    @property
    def rank(self) -> int:
        return 0 if self.is_source else 1

    @property
    def role(self) -> Role:
        return ROLES[self.rank]

    def exchange(self, mine: object = None) -> Any:
        """Returns what the other side passes to its own call, and sleeps until then."""
        if self.is_source:
            self.other.send(mine)
            return self.other.recv()
        theirs = self.other.recv()
        self.other.send(mine)
        return theirs

    def meet(self) -> None:
        """Spins until the other side is here too, so that both go on within microseconds."""
        self.arrivals[self.rank] += 1
        while self.arrivals[1 - self.rank] < self.arrivals[self.rank]:
            os.sched_yield()
