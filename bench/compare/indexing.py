"""`index_select` and `index_copy_` at their fastest: whole rows of a matrix, in the widest elements."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from compare.case import Request
from compare.runs import Grid, in_source_order
from workloads import Pool

WIDEST = torch.complex128  # The kernels move one element at a time, whatever its size.


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The threads of one operation on the host."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    yield
    torch.set_num_threads(before)


class Rows:
    """One side's layers, and a request's rows in each of them."""

    def __init__(self, pool: Pool, tensors: list[torch.Tensor]) -> None:
        self.pool = pool
        self.grid = Grid.of(pool)
        if self.grid.stride == self.grid.length:  # This side's blocks have no gaps, so each is one row.
            block = self.grid.length * self.grid.per_block
            self.grid = Grid(0, block, block, per_block=1)
        self.layers = [self.shaped(tensor.view(-1)) for tensor in tensors]

    def index(self, request: Request) -> torch.Tensor:
        offsets = self.grid.offsets(in_source_order(request).blocks(self.pool))
        return torch.from_numpy(offsets // self.grid.length).to(self.pool.device)

    def shaped(self, buffer: torch.Tensor) -> torch.Tensor:
        """The bytes of a buffer as such rows."""
        return buffer.view(WIDEST).view(-1, self.grid.length // WIDEST.itemsize)
