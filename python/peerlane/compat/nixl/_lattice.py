"""Rows of evenly spaced blocks, as one view that a request can index by row and by block."""

from typing import NamedTuple

import numpy as np

import peerlane
from peerlane.compat.nixl._descriptors import Integers


class Blocks(NamedTuple):
    """What the rows of a lattice have in common."""

    length: int
    stride: int
    number: int


class Lattice(NamedTuple):
    view: peerlane.View  # [rows, blocks, bytes]. It may have more rows than were asked for.
    rows: Integers  # Where those that were asked for are.


class _Cells(NamedTuple):
    view: peerlane.View
    number: int
    indices: Integers  # The cell of each offset.
    lead: int  # How far into its cell each offset lies.


def find_lattice(bank: peerlane.View, members: Integers, offsets: Integers, blocks: Blocks) -> Lattice | None:
    """Each row begins at an offset in one of the bank's members. `None` if they follow no pattern.

    A member is cut into windows, such as layers, a window into blocks, and a block into slots, such as heads.
    Rows that begin less than a stride apart are slots of one window.
    """
    distinct = np.unique(offsets)
    leaders = distinct[np.diff(distinct, prepend=-blocks.stride) >= blocks.stride]
    leader = leaders[np.searchsorted(leaders, offsets, side="right") - 1]
    in_block = offsets - leader
    width = int(in_block.max()) + blocks.length
    last_block = (blocks.number - 1) * blocks.stride

    windows = _cut(bank, leader, last_block + width)
    if windows is None:
        return None
    strides = _cut(windows.view, np.array([windows.lead, windows.lead + last_block]), width, blocks.stride)
    if strides is None:
        return None
    slots = _cut(strides.view, strides.lead + in_block, blocks.length)
    if slots is None:
        return None
    view = slots.view[..., slots.lead : slots.lead + blocks.length].permute(0, 1, 3, 2, 4)
    rows = (members * windows.number + windows.indices) * slots.number + slots.indices
    return Lattice(view.reshape(-1, blocks.number, blocks.length), rows)


def _cut(view: peerlane.View, offsets: Integers, width: int, pitch: int = 0) -> _Cells | None:
    """Cuts the last axis into equal cells, such that `width` bytes from each offset lie in one."""
    *outer, size = view.shape
    lowest = int(offsets.min())
    pitch = pitch or int(np.gcd.reduce(offsets - lowest)) or size
    indices = (offsets - lowest) // pitch
    number = int(indices.max()) + 1
    # The last cell must end within the axis, for which they may all have to begin before their offsets.
    start = min(lowest, size - number * pitch)
    lead = lowest - start
    if start < 0 or lead + width > pitch:
        return None
    cells = view[..., start : start + number * pitch].reshape(*outer, number, pitch)
    return _Cells(cells, number, indices, lead)
