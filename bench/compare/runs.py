"""A request as contiguous runs of bytes, for peers that take addresses."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from compare.case import ELEMENT_BYTES, Request
from workloads import BLOCK_TOKENS, CACHES, HEAD_SIZE, POOL_BLOCKS, Pool

Integers: TypeAlias = NDArray[np.int64]

PIECE_BYTES = 1 << 20  # Long runs are cut to this, where threads are to share them.


def addresses_of(tensors: list[torch.Tensor]) -> Integers:
    return np.array([tensor.data_ptr() for tensor in tensors], np.int64)


@dataclass(frozen=True)
class Grid:
    """The evenly spaced runs in one layer of a cache that requests choose among."""

    offset: int
    length: int
    stride: int
    per_block: int

    @staticmethod
    def of(pool: Pool) -> "Grid":
        """With runs that are contiguous on both sides."""
        cache = CACHES[pool.workload]
        head = HEAD_SIZE * ELEMENT_BYTES
        wanted = cache.heads * head
        if cache.heads == cache.source_heads:
            return Grid(0, BLOCK_TOKENS * wanted, BLOCK_TOKENS * wanted, per_block=1)
        token = cache.source_heads * head if pool.is_source else wanted
        return Grid(token - wanted, wanted, token, per_block=BLOCK_TOKENS)

    @property
    def count(self) -> int:
        return 2 * POOL_BLOCKS * self.per_block

    def numbers(self, blocks: list[int]) -> Integers:
        """The runs of these blocks: those of K, then those of V."""
        rows = np.add.outer(np.array([0, POOL_BLOCKS]), np.array(blocks))
        numbers: Integers = np.add.outer(rows * self.per_block, np.arange(self.per_block)).ravel()
        return numbers

    def offsets(self, blocks: list[int]) -> Integers:
        return self.offset + self.stride * self.numbers(blocks)


def in_source_order(request: Request) -> Request:
    """The same pairs, so that those that are adjacent on both sides follow each other."""
    pairs = sorted(zip(request.source_blocks, request.destination_blocks, strict=True))
    return Request([source for source, _ in pairs], [destination for _, destination in pairs])


@dataclass(frozen=True)
class Runs:
    """For each run, its tensor, its offsets in that tensor on this side and the other, and its length."""

    tensor: Integers
    near: Integers
    far: Integers
    length: Integers

    @staticmethod
    def of(request: Request, pool: Pool) -> "Runs":
        """As this pool's side sees them, and merged where they are adjacent."""
        shapes = pool.shapes()
        tensors = np.arange(len(shapes))
        if not pool.paged:
            lengths = np.array([np.prod(shape) * ELEMENT_BYTES for shape in shapes])
            return Runs(tensors, np.zeros_like(tensors), np.zeros_like(tensors), lengths)

        request = in_source_order(request)
        near, far = (Grid.of(side).offsets(request.blocks(side)) for side in (pool, pool.other()))
        layer = Runs(np.zeros_like(near), near, far, np.full_like(near, Grid.of(pool).length)).merged()
        near, far, length = (np.tile(each, len(tensors)) for each in (layer.near, layer.far, layer.length))
        return Runs(np.repeat(tensors, len(layer)), near, far, length)

    def __len__(self) -> int:
        return len(self.length)

    def __getitem__(self, which: slice | Integers) -> "Runs":
        return Runs(self.tensor[which], self.near[which], self.far[which], self.length[which])

    def merged(self) -> "Runs":
        gapless = (np.diff(self.near) == self.length[:-1]) & (np.diff(self.far) == self.length[:-1])
        continues = gapless & (np.diff(self.tensor) == 0)
        firsts = np.flatnonzero(np.concatenate(([True], ~continues)))
        return replace(self[firsts], length=np.add.reduceat(self.length, firsts))

    def merged_near(self) -> "Runs":
        """For a message, in which the other side's gaps do not matter."""
        return replace(self, far=self.near).merged()

    def in_pieces(self) -> "Runs":
        counts = -(-self.length // PIECE_BYTES)
        if counts.max() == 1:
            return self
        whole = self[np.repeat(np.arange(len(self)), counts)]
        skipped = PIECE_BYTES * (np.arange(len(whole)) - np.repeat(np.cumsum(counts) - counts, counts))
        length = np.minimum(whole.length - skipped, PIECE_BYTES)
        return Runs(whole.tensor, whole.near + skipped, whole.far + skipped, length)

    def batches(self, most: int) -> list["Runs"]:
        return [self[first : first + most] for first in range(0, len(self), most)]

    def shares(self, threads: int) -> list["Runs"]:
        """Nearly equal parts: one for each thread, or fewer if there is little to share."""
        pieces = self.in_pieces() if threads > 1 else self
        return pieces.batches(-(-len(pieces) // threads))
