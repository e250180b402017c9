"""A workload in a setting, and one transfer of it."""

import math
from dataclasses import dataclass

from compare.settings import Setting
from workloads import CACHES, Pool

ELEMENT_BYTES = 2  # bfloat16


@dataclass(frozen=True)
class Request:
    """The blocks that one transfer pairs up. A workload without blocks moves whole."""

    source_blocks: list[int]
    destination_blocks: list[int]

    def blocks(self, pool: Pool) -> list[int]:
        return self.source_blocks if pool.is_source else self.destination_blocks


@dataclass(frozen=True)
class Case:
    setting: Setting
    destination: Pool

    @property
    def blocks(self) -> int:
        """Those of a whole request. A workload without blocks counts as one."""
        return CACHES[self.destination.workload].request_blocks if self.destination.paged else 1

    @property
    def nbytes(self) -> int:
        shapes = self.destination.shapes()
        if self.destination.paged:
            shapes = [(halves, self.blocks, *block) for halves, _, *block in shapes]
        return ELEMENT_BYTES * sum(map(math.prod, shapes))

    def nbytes_of(self, blocks: int) -> int:
        return self.nbytes // self.blocks * blocks

    def draw(self, blocks: int) -> Request:
        if not self.destination.paged:
            return Request([], [])
        return Request(self.destination.draw_blocks()[:blocks], self.destination.draw_blocks()[:blocks])
