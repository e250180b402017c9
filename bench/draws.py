"""Requests that follow each other with no pause, which drawing their blocks would make."""

import random
from collections.abc import Sequence

import peerlane
from workloads import CACHES, POOL_BLOCKS, Origins


class Draws:
    """Some dozens of a cache's requests, in rotation. Their destinations are among `blocks`."""

    def __init__(
        self,
        workload: str,
        dst: peerlane.View,
        src: peerlane.View | peerlane.Bundle | peerlane.Signal,
        blocks: Sequence[int] = range(POOL_BLOCKS),
    ) -> None:
        assert isinstance(src, peerlane.View)
        count = CACHES[workload].request_blocks
        self.dst, self.src = dst, src[:, :, :, :, -dst.shape[4] :]
        self.ids = [
            (random.sample(blocks, count), random.sample(range(POOL_BLOCKS), count)) for _ in range(64)
        ]
        self.taken = 0

    def take(self) -> tuple[peerlane.View, peerlane.View]:
        dst_ids, src_ids = self.ids[self.taken % len(self.ids)]
        self.taken += 1
        return self.dst[:, :, dst_ids], self.src[:, :, src_ids]

    def origins(self) -> Origins:
        latest = (self.ids[turn % len(self.ids)] for turn in range(self.taken)[-len(self.ids) :])
        return {to: source for ids in latest for to, source in zip(*ids, strict=True)}
