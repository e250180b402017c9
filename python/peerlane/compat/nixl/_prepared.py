"""A prepared descriptor list: rows of evenly spaced descriptors, and the views that hold them."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator

import numpy as np

import peerlane
from peerlane.compat.nixl._descriptors import Integers, log, nixl_mem_t, nixlXferDList
from peerlane.compat.nixl._errors import nixlNotFoundError
from peerlane.compat.nixl._lattice import Blocks, find_lattice
from peerlane.compat.nixl._memory import Directory

NO_LATTICE = -1
FEWEST_FOR_A_LATTICE = 16  # Fewer descriptors are as well copied piece by piece.
MOST_SEARCHES = 256
MANY_PIECES = 4096


class Prepared:
    """Descriptors are numbered through the rows. The arrays have an entry for each row."""

    def __init__(self, directory: Directory, memory: nixl_mem_t, table: Integers) -> None:
        """`table` has the columns address, length, device, stride and count."""
        _check_strides(table)
        addresses, self.lengths, devices, self.strides, self.counts = table.T.copy()
        spans = (self.counts - 1) * self.strides + self.lengths
        self.ranges, self.offsets = directory.locate(memory, addresses, spans, devices)
        self.is_dense = self.strides == self.lengths
        self.starts = np.cumsum(self.counts) - self.counts
        self.size = int(self.counts.sum())
        self._bounds = [*self.starts.tolist(), self.size]
        self._directory = directory

        self.lattices: list[peerlane.View] = []
        self.lattice_of = np.full(len(table), NO_LATTICE)
        self.origins = -self.starts  # Added to an id, it gives the block's number in the whole lattice.
        self._find_lattices()

    def rows_of(self, ids: Integers) -> Integers:
        following: Integers = self.starts.searchsorted(ids, side="right")
        return following - 1

    def row_around(self, descriptor: int) -> range:
        following = bisect_right(self._bounds, descriptor)
        return range(self._bounds[following - 1], self._bounds[following])

    def offsets_of(self, ids: Integers, rows: Integers) -> Integers:
        offsets: Integers = self.offsets[rows] + (ids - self.starts[rows]) * self.strides[rows]
        return offsets

    def view_of_range(self, number: int) -> peerlane.View:
        bank, member = map(int, self._directory.members[number])
        return self._directory.banks[bank].view[member]

    def _find_lattices(self) -> None:
        banks, members = self._directory.members[self.ranges].T
        strides = np.where(self.counts == 1, self.lengths, self.strides)
        like_rows = groups(banks, self.lengths, strides, self.counts)
        waiting = deque(sorted(like_rows, key=self._count_descriptors, reverse=True))
        for _ in range(MOST_SEARCHES):
            if not waiting:
                break
            rows = waiting.popleft()
            first = rows[0]
            blocks = Blocks(int(self.lengths[first]), int(strides[first]), int(self.counts[first]))
            if self._count_descriptors(rows) < FEWEST_FOR_A_LATTICE or blocks.length == 0:
                continue
            bank = self._directory.banks[banks[first]].view
            if lattice := find_lattice(bank, members[rows], self.offsets[rows], blocks):
                self.lattice_of[rows] = len(self.lattices)
                self.origins[rows] += lattice.rows * blocks.number
                self.lattices.append(lattice.view)
            elif len(rows) > 1 and blocks.number > 1:
                waiting += np.array_split(rows, 2)

        irregular = int(self.counts[self.lattice_of == NO_LATTICE].sum())
        if irregular >= MANY_PIECES:
            log.warning("%d descriptors of a list follow no pattern, and will be slow to start", irregular)

    def _count_descriptors(self, rows: Integers) -> int:
        return len(rows) * int(self.counts[rows[0]])


def groups(*keys: Integers) -> Iterator[Integers]:
    """The positions at which all the keys are alike, for each of their values."""
    if all((key == key[0]).all() for key in keys):
        yield np.arange(len(keys[0]))
        return
    order = np.lexsort(keys)
    changes = np.diff(np.stack(keys)[:, order]).any(axis=0)
    yield from np.split(order, np.flatnonzero(changes) + 1)


def as_rows(descs: nixlXferDList) -> Integers:
    """A row for each descriptor."""
    return np.column_stack([descs.table, descs.table[:, 1], np.ones(len(descs.table), np.int64)])


def as_joined_rows(descs: nixlXferDList, directory: Directory) -> Integers:
    """A row for every three or more evenly spaced descriptors in one registration, and for each other."""
    addresses, lengths, devices = descs.table.T
    ranges, _ = directory.locate(descs.memory, addresses, lengths, devices)
    steps = np.diff(addresses)
    possible = (np.diff(ranges) == 0) & (np.diff(lengths) == 0) & (steps >= lengths[1:]) & (steps > 0)
    repeats = possible[1:] & possible[:-1] & (steps[1:] == steps[:-1])
    joined = np.zeros(len(steps), bool)
    joined[1:] |= repeats
    joined[:-1] |= repeats
    joined[1:] &= repeats | ~joined[:-1]  # Where two spacings meet, the earlier takes the descriptor.

    firsts = np.flatnonzero(np.append(True, ~joined))
    counts = np.diff(firsts, append=len(addresses))
    strides = np.where(counts > 1, np.append(steps, 0)[firsts], lengths[firsts])
    return np.column_stack([descs.table[firsts], strides, counts])


def check_not_empty(table: Integers) -> None:
    if len(table) == 0 or table[:, 1].min() == 0:
        raise nixlNotFoundError("a strided list needs at least one row, and no row of length 0")


def _check_strides(table: Integers) -> None:
    _, lengths, _, strides, counts = table.T
    # In floating point, where nothing overflows.
    wrong = (lengths < 0) | (strides < lengths) | (counts < 1) | (counts * strides.astype(float) >= 2.0**62)
    if wrong.any():
        raise nixlNotFoundError(f"row {wrong.argmax()} has an impossible length, stride or count")
    if counts.sum(dtype=float) >= 2**31:
        raise nixlNotFoundError("the list has more descriptors than ids of 32 bits can number")
