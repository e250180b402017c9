"""Turns a request's two arrays of descriptor ids into a few planned copies.

Each pair of lattices gets a copy of its own. Within one copy they would be compared for overlap, run by run.
"""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

import peerlane
from peerlane.compat.nixl._descriptors import Integers
from peerlane.compat.nixl._errors import nixlInvalidParamError, translated
from peerlane.compat.nixl._prepared import NO_LATTICE, Prepared, groups
from peerlane.compat.nixl._tiles import Picks, Tile, find_tiles

MOST_FRAMES = 64

Copy = tuple[list[peerlane.View], list[peerlane.View]]  # The local side, and the remote one.


class Frame(NamedTuple):
    """The rows that a tile spans. An engine asks for the same ones in every request."""

    views: list[tuple[peerlane.View, peerlane.View]]  # Local and remote, [rows, blocks, bytes].
    dense_rows: int  # Those whose blocks touch each other, on both sides.


class Planned(NamedTuple):
    plans: list[peerlane.Plan]
    # The rest tells what was asked for, repeats included.
    nbytes: int
    descriptors: int
    columns: list[tuple[Frame, Integers, Integers]]

    def count_merged(self) -> int:
        """Neighbours in a row that touch on both sides count as one descriptor, as NIXL would join them."""
        count = self.descriptors
        for frame, near, far in self.columns:
            touching = (near[1:] - near[:-1] == 1) & (far[1:] - far[:-1] == 1)
            count -= frame.dense_rows * int(np.count_nonzero(touching))
        return count


class Planner:
    """Plans the transfers with one remote list."""

    def __init__(self, context: peerlane.Context, remote: Prepared) -> None:
        self._prepared = remote
        self._context = context
        self._frames: WeakKeyDictionary[Prepared, dict[bytes, Frame | None]] = WeakKeyDictionary()

    def plan(self, writes: bool, local: Picks, remote_ids: Integers) -> Planned:
        remote = Picks(self._prepared, remote_ids)
        if len(local.ids) != len(remote_ids) or len(remote_ids) == 0:
            raise nixlInvalidParamError(
                f"a transfer needs one or more ids a side, and equally many: "
                f"not {len(local.ids)} and {len(remote_ids)}"
            )
        try:
            try:
                return self._plan(writes, local, remote)
            except ValueError:
                # NIXL lets a destination be repeated, as a padding block is. peerlane writes no byte twice.
                rows, _ = _checked_rows(local, remote)
                last = _last_writes(remote if writes else local)
                planned = self._plan(writes, local.at(last), remote.at(last))
                return planned._replace(nbytes=int(local.prepared.lengths[rows].sum()), descriptors=len(rows))
        except ValueError as error:
            raise nixlInvalidParamError(error) from error
        except peerlane.Error as error:
            raise translated(error) from error

    def _plan(self, writes: bool, local: Picks, remote: Picks) -> Planned:
        copies: list[Copy] = []
        columns = []
        for tile in find_tiles(local, remote):
            if tile.period > 1:
                near, far = tile.local.columns(tile.period), tile.remote.columns(tile.period)
                frame = self._frame(tile, int(near[0]), int(far[0]))
                if frame and (indexed := _indexed(frame, near, far)):
                    copies += indexed
                    columns.append((frame, near, far))
                    continue
            copies += _id_by_id(tile.local, tile.remote)
        plan = self._context.plan
        plans = [plan(theirs, ours) if writes else plan(ours, theirs) for ours, theirs in copies]
        return Planned(plans, sum(each.nbytes for each in plans), len(local.ids), columns)

    def _frame(self, tile: Tile, near_column: int, far_column: int) -> Frame | None:
        local, remote, period = tile
        near = local.ids[::period].astype(np.int64) - near_column
        far = remote.ids[::period].astype(np.int64) - far_column
        known, key = self._frames.setdefault(local.prepared, {}), near.tobytes() + far.tobytes()
        try:
            return known[key]
        except KeyError:
            if len(known) >= MOST_FRAMES:
                known.clear()
            return known.setdefault(key, _find_frame(Picks(local.prepared, near), Picks(self._prepared, far)))


def _find_frame(local: Picks, remote: Picks) -> Frame | None:
    """From a tile's bases. Those need not be among its ids, so it is no error if they are unfit."""
    try:
        near_rows, far_rows = _checked_rows(local, remote)
    except nixlInvalidParamError:
        return None
    near, far = local.prepared.lattice_of[near_rows], remote.prepared.lattice_of[far_rows]
    if NO_LATTICE in near or NO_LATTICE in far:
        return None
    views = [(_rows_view(local.at(group)), _rows_view(remote.at(group))) for group in groups(near, far)]
    dense = local.prepared.is_dense[near_rows] & remote.prepared.is_dense[far_rows]
    return Frame(views, int(dense.sum()))


def _indexed(frame: Frame, near: Integers, far: Integers) -> list[Copy] | None:
    try:
        return [([ours[:, near]], [theirs[:, far]]) for ours, theirs in frame.views]
    except IndexError:
        return None  # The ids go on into the next rows.


def _id_by_id(local: Picks, remote: Picks) -> Iterator[Copy]:
    near_rows, far_rows = _checked_rows(local, remote)
    near, far = local.prepared.lattice_of[near_rows], remote.prepared.lattice_of[far_rows]
    in_pieces = (near == NO_LATTICE) | (far == NO_LATTICE)
    near[in_pieces] = far[in_pieces] = NO_LATTICE
    for group in groups(near, far):
        if not in_pieces[group[0]]:
            yield [_rows_view(local.at(group))[:, 0]], [_rows_view(remote.at(group))[:, 0]]
            continue
        ranges = local.prepared.ranges[near_rows[group]], remote.prepared.ranges[far_rows[group]]
        parts = [group[part] for part in groups(*ranges)]
        yield [_pieces(local.at(part)) for part in parts], [_pieces(remote.at(part)) for part in parts]


def _rows_view(picks: Picks) -> peerlane.View:
    """[ids, blocks, bytes]: each descriptor, with some that follow it in its row. All are in one lattice."""
    prepared, ids = picks
    rows = prepared.rows_of(ids)
    lattice = prepared.lattices[int(prepared.lattice_of[rows[0]])]
    _, blocks, length = lattice.shape
    positions = ids + prepared.origins[rows]
    # Layers that follow each other in memory may have been joined into one row. This parts them again.
    pitch = int(np.gcd.reduce(positions, initial=blocks))
    return lattice.reshape(-1, pitch, length)[positions // pitch]


def _pieces(picks: Picks) -> peerlane.View:
    """All are in one registered range."""
    prepared, ids = picks
    rows = prepared.rows_of(ids)
    whole = prepared.view_of_range(prepared.ranges[rows[0]])
    return whole.pieces(prepared.offsets_of(ids, rows), prepared.lengths[rows])


def _checked_rows(local: Picks, remote: Picks) -> tuple[Integers, Integers]:
    for prepared, ids in (local, remote):
        if len(wrong := ids[(ids < 0) | (ids >= prepared.size)]):
            raise nixlInvalidParamError(f"id {wrong[0]} is out of range for {prepared.size} descriptors")
    near_rows, far_rows = local.prepared.rows_of(local.ids), remote.prepared.rows_of(remote.ids)
    near, far = local.prepared.lengths[near_rows], remote.prepared.lengths[far_rows]
    if (differ := near != far).any():
        at = differ.argmax()
        raise nixlInvalidParamError(
            f"local descriptor {local.ids[at]} has {near[at]} bytes, "
            f"but remote descriptor {remote.ids[at]} has {far[at]}"
        )
    return near_rows, far_rows


def _last_writes(picks: Picks) -> Integers:
    """The positions of the ids whose descriptors do not come again."""
    prepared, ids = picks
    rows = prepared.rows_of(ids)
    places = np.column_stack([prepared.ranges[rows], prepared.offsets_of(ids, rows), prepared.lengths[rows]])
    from_the_end: Integers = np.unique(places[::-1], axis=0, return_index=True)[1]
    return np.sort(len(ids) - 1 - from_the_end)
