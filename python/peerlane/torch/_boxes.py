"""Rectangular parts of a tensor that is spread over processes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from peerlane import View

Box = tuple[range, ...]  # The indices that it covers on each axis.


class Piece(NamedTuple):
    """Memory, and the part of the whole tensor that it holds."""

    box: Box
    view: View

    def view_of(self, inner: Box) -> View:
        return self.view[slices(inner, [axis.start for axis in self.box])]


def box_at(start: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(range(first, first + length) for first, length in zip(start, shape, strict=True))


def slices(box: Box, origin: Sequence[int]) -> tuple[slice, ...]:
    return tuple(slice(axis.start - zero, axis.stop - zero) for axis, zero in zip(box, origin, strict=True))


def with_axis(box: Box, dim: int, indices: range) -> Box:
    return (*box[:dim], indices, *box[dim + 1 :])


def shifted(box: Box, dim: int, by: int) -> Box:
    return with_axis(box, dim, range(box[dim].start + by, box[dim].stop + by))


def is_empty(box: Box) -> bool:
    return not all(box)


def intersection(one: Box, other: Box) -> Box:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(one, other, strict=True))


def around(inner: Box, outer: Box) -> Iterator[Box]:
    """Disjoint boxes that cover the rest of `outer`."""
    for dim, (hole, axis) in enumerate(zip(inner, outer, strict=True)):
        for side in (range(axis.start, hole.start), range(hole.stop, axis.stop)):
            if side:
                yield (*inner[:dim], side, *outer[dim + 1 :])


def spelled(box: Box) -> str:
    return f"[{', '.join(f'{axis.start}:{axis.stop}' for axis in box)}]"


def chunk(indices: range, count: int, number: int) -> range:
    """One of `count` parts, cut as `torch.chunk` does. The last ones may be short or empty."""
    length = -(-len(indices) // count)
    return indices[number * length : (number + 1) * length]
