"""Turns two arrays of descriptor ids into a few copies between views.

An engine asks for the same blocks of every layer, so its ids are `heads[:, None] + steps`. Only confirming
that looks at every id, and all later work is on the two short lists.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import peerlane
from peerlane.compat.nixl._descriptors import Integers
from peerlane.compat.nixl._errors import nixlInvalidParamError, translated
from peerlane.compat.nixl._prepared import NO_LATTICE, Prepared, groups

MOST_TILES = 32  # A hybrid model has one for each group of layers. The rest is taken id by id.
FIRST_LOOK = 1024
NO_STEPS = np.zeros(1, np.int64)

Copy = tuple[list[peerlane.View], list[peerlane.View]]  # The local side, and the remote one.


class Picks(NamedTuple):
    """The ids `heads[:, None] + steps` of one list. The heads are known to be in range."""

    prepared: Prepared
    heads: Integers
    steps: Integers
    rows: Integers  # Of the heads.

    def only(self, chosen: Integers) -> "Picks":
        return Picks(self.prepared, self.heads[chosen], self.steps, self.rows[chosen])

    def one_by_one(self) -> "Picks":
        return _picks(self.prepared, (self.heads[:, None] + self.steps).ravel(), 1)

    def view(self) -> peerlane.View | None:
        """[heads, steps, bytes], for heads of one lattice. `None` unless the steps stay within their rows."""
        number = self.prepared.lattice_of[self.rows[0]]
        if number == NO_LATTICE:
            return None
        lattice = self.prepared.lattices[number]
        _, blocks, length = lattice.shape
        positions = self.heads + self.prepared.origins[self.rows]
        # Layers that follow each other in memory may have been joined into one row. This parts them again.
        pitch = int(np.gcd.reduce(positions - positions[0], initial=blocks))
        columns = self.steps + int(positions[0]) % pitch
        if columns.min() < 0 or columns.max() >= pitch:
            return None
        return lattice.reshape(-1, pitch, length)[positions // pitch][:, columns]

    def pieces(self) -> peerlane.View:
        """For heads of one registered range, and no steps."""
        prepared, rows = self.prepared, self.rows
        whole = prepared.view_of_range(prepared.ranges[rows[0]])
        return whole.pieces(prepared.offsets_of(self.heads, rows), prepared.lengths[rows])


class Tile(NamedTuple):
    local: Picks
    remote: Picks

    def copies(self) -> Iterator[Copy]:
        """One for each pair of lattices. Together they would have to be compared for overlap, run by run."""
        local, remote = self
        _check_lengths(local, remote)
        for chosen in groups(local.prepared.lattice_of[local.rows], remote.prepared.lattice_of[remote.rows]):
            near, far = local.only(chosen), remote.only(chosen)
            near_view, far_view = near.view(), far.view()
            if near_view is not None and far_view is not None:
                yield [near_view], [far_view]
            elif len(near.steps) > 1:
                yield from Tile(near.one_by_one(), far.one_by_one()).copies()
            else:
                parts = list(groups(near.prepared.ranges[near.rows], far.prepared.ranges[far.rows]))
                yield [near.only(part).pieces() for part in parts], [far.only(part).pieces() for part in parts]

    def count_descriptors(self, merged: bool) -> int:
        """With `merged`, neighbours in a row that touch on both sides count as one, as NIXL would join them."""
        count = len(self.local.heads) * len(self.local.steps)
        if not merged:
            return count
        touching, dense = np.True_, np.True_
        for prepared, _, steps, rows in self:
            touching = touching & (steps[1:] - steps[:-1] == 1)
            dense = dense & (prepared.strides[rows] == prepared.lengths[rows])
        return count - int(np.count_nonzero(touching) * np.count_nonzero(dense))


class Planned(NamedTuple):
    plans: list[peerlane.Plan]
    # What was asked for, repeats included.
    tiles: list[Tile]
    nbytes: int


def plan_transfer(
    context: peerlane.Context,
    writes: bool,
    local: Prepared,
    local_ids: Integers,
    remote: Prepared,
    remote_ids: Integers,
) -> Planned:
    def plan(tiles: list[Tile]) -> list[peerlane.Plan]:
        copies = (copy for tile in tiles for copy in tile.copies())
        return [context.plan(far, near) if writes else context.plan(near, far) for near, far in copies]

    tiles = _find_tiles(local, local_ids, remote, remote_ids)
    try:
        try:
            plans = plan(tiles)
            return Planned(plans, tiles, sum(each.nbytes for each in plans))
        except ValueError:
            # NIXL lets a destination be repeated, as a padding block is. peerlane writes no byte twice.
            last = _last_writes(remote, remote_ids) if writes else _last_writes(local, local_ids)
            plans = plan(_find_tiles(local, local_ids[last], remote, remote_ids[last]))
            return Planned(plans, tiles, int(local.lengths[_picks(local, local_ids, 1).rows].sum()))
    except ValueError as error:
        raise nixlInvalidParamError(error) from error
    except peerlane.Error as error:
        raise translated(error) from error


def _find_tiles(local: Prepared, local_ids: Integers, remote: Prepared, remote_ids: Integers) -> list[Tile]:
    if len(local_ids) != len(remote_ids) or len(local_ids) == 0:
        raise nixlInvalidParamError(
            f"a transfer needs as many local ids as remote ones, and some; "
            f"it has {len(local_ids)} and {len(remote_ids)}"
        )
    tiles: list[Tile] = []
    while len(local_ids):
        if len(tiles) == MOST_TILES:
            period, size = 1, len(local_ids)
        elif (period := min(_count_in_first_row(local, local_ids), _count_in_first_row(remote, remote_ids))) > 1:
            size = period * min(_count_repeats(local_ids, period), _count_repeats(remote_ids, period))
        else:
            size = _count_loners(local, local_ids, remote, remote_ids)
        tiles.append(Tile(_picks(local, local_ids[:size], period), _picks(remote, remote_ids[:size], period)))
        local_ids, remote_ids = local_ids[size:], remote_ids[size:]
    return tiles


def _last_writes(prepared: Prepared, ids: Integers) -> Integers:
    """The positions of the ids whose descriptors do not come again."""
    _, _, _, rows = _picks(prepared, ids, 1)
    places = prepared.ranges[rows], prepared.offsets_of(ids, rows), prepared.lengths[rows]
    _, from_the_end = np.unique(np.column_stack(places)[::-1], axis=0, return_index=True)
    return np.sort(len(ids) - 1 - from_the_end)


def _picks(prepared: Prepared, ids: Integers, period: int) -> Picks:
    heads = ids[::period].astype(np.int64)
    if heads.min() < 0 or heads.max() >= prepared.size:
        wrong = heads[(heads < 0) | (heads >= prepared.size)][0]
        raise nixlInvalidParamError(f"id {wrong} is out of range for a list of {prepared.size} descriptors")
    steps = ids[:period] - heads[0] if period > 1 else NO_STEPS
    return Picks(prepared, heads, steps, prepared.rows_of(heads))


def _count_in_first_row(prepared: Prepared, ids: Integers) -> int:
    if not 0 <= ids[0] < prepared.size:
        return 1
    row = prepared.rows_of(ids[0])
    start, end = int(prepared.starts[row]), int(prepared.ends[row])
    look = FIRST_LOOK
    while True:
        outside = (ids[:look] < start) | (ids[:look] >= end)
        if first := int(outside.argmax()):
            return first
        if look >= len(ids):
            return len(ids)
        look *= 8


def _count_repeats(ids: Integers, period: int) -> int:
    """How many periods in a row have the steps of the first. Flat arrays are several times the fastest here."""
    periods = len(ids) // period
    if periods == 1:
        return 1
    shifts = ids[period : periods * period] - ids[: (periods - 1) * period]
    changes = shifts[1:] != shifts[:-1]
    changes[period - 1 :: period] = False
    first = int(changes.argmax())
    return first // period + 1 if changes[first] else periods


def _count_loners(local: Prepared, local_ids: Integers, remote: Prepared, remote_ids: Integers) -> int:
    """How many ids come before two in a row that share their rows, where a new tile may begin."""
    near, far = local.rows_of(local_ids[:FIRST_LOOK]), remote.rows_of(remote_ids[:FIRST_LOOK])
    together = np.flatnonzero((near[1:] == near[:-1]) & (far[1:] == far[:-1]))
    return max(int(together[0]), 1) if len(together) else len(local_ids)


def _check_lengths(local: Picks, remote: Picks) -> None:
    near, far = local.prepared.lengths[local.rows], remote.prepared.lengths[remote.rows]
    if (differ := near != far).any():
        at = differ.argmax()
        raise nixlInvalidParamError(
            f"local descriptor {local.heads[at]} has {near[at]} bytes, "
            f"but remote descriptor {remote.heads[at]} has {far[at]}"
        )
