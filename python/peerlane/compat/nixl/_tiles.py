"""Finds the pattern in a request's descriptor ids.

An engine asks for the same blocks of every layer, so its ids are `bases[:, None] + columns`. Only confirming
that looks at every id. All later work is on the two short lists.
"""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from peerlane.compat.nixl._descriptors import Integers
from peerlane.compat.nixl._prepared import Prepared

MOST_TILES = 32  # A hybrid model has one for each group of layers. The rest is taken id by id.
FIRST_LOOK = 1024


class Picks(NamedTuple):
    """Ids into a prepared list, which may be out of range."""

    prepared: Prepared
    ids: Integers

    def at(self, positions: slice | Integers) -> "Picks":
        return Picks(self.prepared, self.ids[positions])

    def columns(self, period: int) -> Integers:
        """The first period's ids, counted from the start of their row."""
        return self.ids[:period] - self.prepared.row_around(int(self.ids[0])).start


class Tile(NamedTuple):
    """Both sides' ids repeat, shifted, with the period. A period of 1 claims no pattern."""

    local: Picks
    remote: Picks
    period: int


def find_tiles(local: Picks, remote: Picks) -> Iterator[Tile]:
    for _ in range(MOST_TILES):
        period = min(_guess_period(local), _guess_period(remote))
        if period > 1:
            size = period * min(_count_repeats(local.ids, period), _count_repeats(remote.ids, period))
        else:
            size = _count_loners(local, remote)
        if size == len(local.ids):
            yield Tile(local, remote, period)
            return
        yield Tile(local.at(slice(size)), remote.at(slice(size)), period)
        local, remote = local.at(slice(size, None)), remote.at(slice(size, None))
    yield Tile(local, remote, 1)


def _guess_period(picks: Picks) -> int:
    """How many ids come before the next layer's, which is as a rule in another row."""
    prepared, ids = picks
    if not 0 <= (first := int(ids[0])) < prepared.size:
        return 1
    row = prepared.row_around(first)
    look = FIRST_LOOK
    while True:
        front = ids[:look]
        if count := int(((front < row.start) | (front >= row.stop)).argmax()):
            return count
        if look >= len(ids):
            return len(ids)
        if period := _period_within_row(front - row.start):
            return period
        look *= 8


def _period_within_row(columns: Integers) -> int | None:
    """Where adjacent layers have become one row, the next begins with a leap past all earlier ids."""
    half = len(columns) // 2
    highest = np.maximum.accumulate(columns[1:half])
    leaps = np.flatnonzero(columns[2 : half + 1] - columns[0] > highest) + 2
    likely = leaps[columns[2 * leaps - 1] - columns[leaps] == columns[leaps - 1] - columns[0]]
    return next((p for p in likely.tolist() if _count_repeats(columns, p) == len(columns) // p), None)


class _Scratch(threading.local):
    """A fresh array of this size would come from the kernel, and its page faults cost more than its use."""

    memory = np.empty(0, np.uint8)

    def array(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        if len(self.memory) < count * np.dtype(dtype).itemsize:
            self.memory = np.empty(count * np.dtype(dtype).itemsize, np.uint8)
        return np.frombuffer(self.memory, dtype, count)


_SHIFTS, _CHANGES = _Scratch(), _Scratch()


def _count_repeats(ids: Integers, period: int) -> int:
    """How many periods are the first one, shifted. NumPy is several times faster on one axis than on two."""
    periods = len(ids) // period
    if periods == 1:
        return 1
    count = (periods - 1) * period
    shifts = np.subtract(ids[period : period + count], ids[:count], out=_SHIFTS.array(count, ids.dtype))
    changes = np.not_equal(shifts[1:], shifts[:-1], out=_CHANGES.array(count - 1, bool))
    changes[period - 1 :: period] = False
    first = int(changes.argmax())
    return first // period + 1 if changes[first] else periods


def _count_loners(local: Picks, remote: Picks) -> int:
    """How many ids come before two neighbours that share their rows, where a pattern may begin."""
    near, far = (prepared.rows_of(ids[:FIRST_LOOK]) for prepared, ids in (local, remote))
    together = np.flatnonzero((near[1:] == near[:-1]) & (far[1:] == far[:-1]))
    return max(int(together[0]), 1) if len(together) else len(local.ids)
