"""Verifies the destination by other means than any contender fills it."""

import torch

from compare.case import Request
from workloads import Origins, Pool


def words(tensor: torch.Tensor) -> torch.Tensor:
    """Random bits include NaNs, which equal nothing."""
    return tensor.view(torch.int64)


class Ledger:
    """Knows what a destination that began as zeros should hold.

    `Pool.received` makes both pools anew, which takes too long to do for every variant. This keeps a copy of
    the source instead.
    """

    def __init__(self, pool: Pool, tensors: list[torch.Tensor]) -> None:
        self.paged = pool.paged
        self.pairs = list(zip(map(words, tensors), map(words, pool.other().tensors()), strict=True))
        self.origins: Origins = {}

    def note(self, request: Request) -> None:
        self.origins.update(zip(request.destination_blocks, request.source_blocks, strict=True))

    def settle(self) -> bool:
        """Whether all that was noted has arrived, and nothing else. If so, it leaves zeros again."""
        settle = self.settle_blocks if self.paged else self.settle_whole
        is_right = all(settle(actual, source) for actual, source in self.pairs)
        self.origins.clear()
        return is_right

    def settle_whole(self, actual: torch.Tensor, source: torch.Tensor) -> bool:
        arrived = bool(torch.equal(actual, source))
        actual.zero_()
        return arrived

    def settle_blocks(self, actual: torch.Tensor, source: torch.Tensor) -> bool:
        written, read = torch.tensor([list(self.origins), list(self.origins.values())], device=actual.device)
        expected = source.index_select(1, read)[:, :, :, -actual.shape[3] :]
        arrived = bool(torch.equal(actual.index_select(1, written), expected))
        actual.index_fill_(1, written, 0)
        return arrived and not actual.view(torch.uint8).amax()
