"""A tensor whose shards lie in other processes, and the cuts and joins that engines make of weights."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from peerlane.torch._boxes import Piece, box_at, chunk, intersection, is_empty, shifted, with_axis


@dataclass(frozen=True, eq=False)
class FarTensor:
    """A whole published tensor, or one made of parts of such. No method moves a byte."""

    shape: tuple[int, ...]
    dtype: str
    _pieces: list[Piece] = field(repr=False)  # Replicas overlap, and the first one counts.

    def narrow(self, dim: int, start: int, length: int) -> "FarTensor":
        dim = self._axis(dim)
        start += self.shape[dim] if start < 0 else 0
        if not 0 <= start <= start + length <= self.shape[dim]:
            raise IndexError(f"{start}:{start + length} is not within axis {dim} of {list(self.shape)}")
        window = with_axis(box_at([0] * len(self.shape), self.shape), dim, range(start, start + length))
        pieces = [
            Piece(shifted(seen, dim, -start), piece.view_of(seen))
            for piece in self._pieces
            if not is_empty(seen := intersection(piece.box, window))
        ]
        return FarTensor(tuple(map(len, window)), self.dtype, pieces)

    def chunk(self, chunks: int, dim: int = 0) -> "list[FarTensor]":
        """Like `torch.chunk`, but always that many, as for a DTensor: the last ones may be empty."""
        if chunks < 1:
            raise ValueError(f"chunks must be at least 1, not {chunks}")
        indices = range(self.shape[self._axis(dim)])
        return self.split([len(chunk(indices, chunks, number)) for number in range(chunks)], dim)

    def split(self, sizes: int | Sequence[int], dim: int = 0) -> "list[FarTensor]":
        length = self.shape[self._axis(dim)]
        if isinstance(sizes, int):
            if sizes < 1:
                raise ValueError(f"a part's size must be at least 1, not {sizes}")
            sizes = [min(sizes, length - start) for start in range(0, max(length, 1), sizes)]
        if sum(sizes) != length:
            raise ValueError(f"the sizes {list(sizes)} do not add up to axis {dim} of {list(self.shape)}")
        ends = accumulate(sizes)
        return [self.narrow(dim, end - size, size) for size, end in zip(sizes, ends, strict=True)]

    def transpose(self, dim0: int, dim1: int) -> "FarTensor":
        order = list(range(len(self.shape)))
        dim0, dim1 = self._axis(dim0), self._axis(dim1)
        order[dim0], order[dim1] = dim1, dim0
        pieces = [Piece(tuple(box[dim] for dim in order), view.permute(order)) for box, view in self._pieces]
        return FarTensor(tuple(self.shape[dim] for dim in order), self.dtype, pieces)

    def _axis(self, dim: int) -> int:
        if not -len(self.shape) <= dim < len(self.shape):
            raise IndexError(f"a tensor of shape {list(self.shape)} has no axis {dim}")
        return dim % len(self.shape)


def cat(tensors: Sequence[FarTensor], dim: int = 0) -> FarTensor:
    """Like `torch.cat`, for far tensors: the source of a fused weight."""
    if not tensors or not all(isinstance(tensor, FarTensor) for tensor in tensors):
        raise TypeError("cat takes a sequence of one or more far tensors, which come from assemble()")
    first = tensors[0]
    dim = first._axis(dim)
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    pieces: list[Piece] = []
    length = 0
    for tensor in tensors:
        if tensor.dtype != first.dtype or tensor.shape != (*before, tensor.shape[tensor._axis(dim)], *after):
            raise ValueError(f"{first} and {tensor} cannot be joined on axis {dim}")
        pieces += [Piece(shifted(box, dim, length), view) for box, view in tensor._pieces]
        length += tensor.shape[dim]
    return FarTensor((*before, length, *after), first.dtype, pieces)
